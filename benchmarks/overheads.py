"""Measures pijit's fixed costs: `python benchmarks/overheads.py [NAME...]`.

A measurement yields titled groups of times. Each time is also shown as a multiple of its group's
first, which is the yardstick.
"""

import argparse
import importlib.util
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np

import pijit
from pijit.tools import machine
from pijit.tools.units import duration

HERE = Path(__file__).resolve().parent
PROCESSES, ROUNDS = 5, 9

log = logging.getLogger("overheads")


def best(function, *args, number=1):
    """The fastest time of one warm call."""
    names = {f"arg{i}": arg for i, arg in enumerate(args)}
    timer = timeit.Timer(f"function({', '.join(names)})", globals={"function": function, **names})
    return min(timer.repeat(5, number)) / number


def in_turns(functions, *args, number=1):
    """The best time of each. They take turns, so that all meet the same noise."""
    rounds = [[best(f, *args, number=number) for f in functions.values()] for _ in range(ROUNDS)]
    return dict(zip(functions, map(min, zip(*rounds, strict=True)), strict=True))


def in_new_process(script, **environment):
    """The number that a script prints. It runs here, where no source folder shadows pijit."""
    command = [sys.executable, "-c", script]
    return float(subprocess.check_output(command, cwd=HERE, env=os.environ | environment))


def warm_call():
    def blend(x, y):
        return 2.0 * x + y

    def inner(x, y):
        return x[0] * y[0] + x[3] * y[3]

    x, y = np.arange(4.0), np.ones(4)
    decorators = {"plain NumPy": lambda function: function, "pijit": pijit.jit(fullgraph=True)}
    if importlib.util.find_spec("numba"):
        decorators = {"Numba": importlib.import_module("numba").njit, **decorators}
    for function, result in ((blend, "an array"), (inner, "a number")):
        rivals = {name: jit(function) for name, jit in decorators.items()}
        title = f"Warm call on 4-element arrays, giving {result}"
        yield title, in_turns(rivals, x, y, number=20_000)


FIRST_CALL = """
import time, example, pijit
function, args = example.{}()
compiled = pijit.jit(function)
start = time.perf_counter()
compiled(*args)
print(time.perf_counter() - start)
assert compiled.stats().{}, compiled.stats()
"""


def first_call():
    for work in ("work_wave_packet", "work_drawdown", "work_orbit"):
        empty, filled = [], []
        for _ in range(PROCESSES):
            with tempfile.TemporaryDirectory() as cache:
                for times, counter in ((empty, "native_builds"), (filled, "disk_hits")):
                    script = FIRST_CALL.format(work, counter)
                    times.append(in_new_process(script, PIJIT_CACHE_DIR=cache))
        yield (
            f"First call of {work.removeprefix('work_')} in a new process (median)",
            {"empty cache": statistics.median(empty), "disk cache": statistics.median(filled)},
        )


def logging_loop():
    def quiet(x, turns):
        for _ in range(turns):
            x = 3.7 * x * (1 - x)
        return x

    def only_logs(x, turns):
        for turn in range(0, turns, 1000):
            log.info("turn %d: %g", turn, x)

    def logs(x, turns):
        for turn in range(turns):
            x = 3.7 * x * (1 - x)
            if turn % 1000 == 0:
                log.info("turn %d: %g", turn, x)
        return x

    args = 0.4, 1_000_000
    log.addHandler(logging.FileHandler(os.devnull))
    log.propagate = False
    for level, fate in ((logging.INFO, "written"), (logging.WARNING, "filtered out")):
        log.setLevel(level)
        apart = best(pijit.jit(quiet), *args) + best(only_logs, *args)
        yield (
            f"A million iterations, logging every thousandth (records {fate})",
            {
                "loop and log calls apart": apart,
                "pijit": best(pijit.jit(logs), *args),
                "plain Python": best(logs, *args),
            },
        )


def dynamic_sizes():
    def standardise(x):
        centred = x - x.mean(axis=1, keepdims=True)
        return centred / np.sqrt((centred**2).mean(axis=1, keepdims=True) + 1e-6)

    def smooth(x):
        return 0.25 * (x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2])

    def log_likelihood(x):
        return np.sum(np.log1p(x * x) - x)

    def normal_product(x):
        return (x @ x[0]) @ x

    cases = [(function, (1000, 1000)) for function in (smooth, log_likelihood, normal_product)]
    cases += [(standardise, shape) for shape in ((1000, 1000), (100_000, 3))]
    for function, shape in cases:
        options = {"specialised": {"dynamic": False}, "dynamic": {"dynamic": True}}
        if shape[1] < 10:
            options["short axis declared"] = {"shapes": {"x": (None, shape[1])}}
        rivals = {name: pijit.jit(function, **given) for name, given in options.items()}
        x = np.random.default_rng(0).random(shape)
        yield f"{function.__name__} of a {shape} array", in_turns(rivals, x, number=5)


def threads():
    def blend(x):
        return np.sqrt(x * x + 1) - x

    compiled = pijit.jit(blend, dynamic=True)

    def alone(x):
        os.environ["PIJIT_NUM_THREADS"] = "1"
        return compiled(x)

    def shared(x):
        os.environ["PIJIT_NUM_THREADS"] = str(len(os.sched_getaffinity(0)))
        return compiled(x)

    for size in (10_000, 20_000, 100_000):
        rivals = {"one thread": alone, "all threads": shared}
        yield f"A kernel of {size} elements", in_turns(rivals, np.ones(size), number=50)
    del os.environ["PIJIT_NUM_THREADS"]


IMPORT = "import time; {}; start = time.perf_counter(); import {}; print(time.perf_counter()-start)"


def import_time():
    scripts = {
        "numpy": IMPORT.format("pass", "numpy"),
        "pijit, after numpy": IMPORT.format("import numpy", "pijit"),
        "the compiler, after both": IMPORT.format("import numpy, pijit", "pijit.driver.compiler"),
    }
    yield (
        "Import in a new process",
        {name: min(map(in_new_process, [text] * PROCESSES)) for name, text in scripts.items()},
    )


MEASUREMENTS = {
    measure.__name__: measure
    for measure in (warm_call, first_call, logging_loop, dynamic_sizes, threads, import_time)
}


def main():
    parser = argparse.ArgumentParser(description="Measure pijit's fixed costs.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MEASUREMENTS))
    names = parser.parse_args().names or MEASUREMENTS
    if unknown := set(names) - set(MEASUREMENTS):
        parser.error(f"no such measurement: {', '.join(sorted(unknown))}")
    facts = machine.describe(["numpy", "pijit", "numba"])
    print(", ".join(f"{key} {value}" for key, value in facts.items()))
    for name in names:
        for title, times in MEASUREMENTS[name]():
            print(f"\n{title}")
            yardstick = next(iter(times.values()))
            for what, seconds in times.items():
                print(f"  {what:26}{duration(seconds):>9}{seconds / yardstick:9.2f}x", flush=True)


if __name__ == "__main__":
    main()
