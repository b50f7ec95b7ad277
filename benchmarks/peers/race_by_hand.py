"""Races pijit, on NumPy and Python as they stand, against their rewrites for Numba and JAX.

    python benchmarks/peers/race_by_hand.py [--suite classic|threads|models] [NAME...]

The two take turns, so that both meet the same noise, and pause between, so that neither meets the
other's idle threads.
"""

import argparse
import copy
import importlib
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import pijit
from pijit.tools import machine
from pijit.tools.bench.workloads import build, load
from pijit.tools.compare import difference, loosened
from pijit.tools.units import duration

BENCHMARKS = Path(__file__).resolve().parent.parent
# The files of each suite's workloads, the module of their rewrites, and the library of those.
SUITES = {
    "classic": ("kernels/*.py", "numba_kernels", "numba"),
    "threads": ("threaded.py", "numba_threaded", "numba"),
    "models": ("models.py", "jax_models", "jax"),
}
ROUNDS, SECONDS, PAUSE = 3, 0.15, 0.1


def call(function, arguments):
    arguments = copy.deepcopy(arguments)
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, loosened((result, [np.asarray(each) for each in arguments]))


def fastest(function, arguments):
    time.sleep(PAUSE)
    times, deadline = [], time.perf_counter() + SECONDS
    while len(times) < 2 or time.perf_counter() < deadline:
        times.append(call(function, arguments)[0])
    return min(times)


def race(workload, by_hand, prepare):
    given = workload.arguments
    rivals = (pijit.jit(workload.function, fullgraph=True), given), (by_hand, prepare(given))
    wanted = call(workload.function, given)[1]
    for rival in rivals:
        # Fast math reorders sums, which some of the kernels magnify.
        if fault := difference(wanted, call(*rival)[1], workload.rtol * 100):
            sys.exit(f"{rival[0]} is wrong: {fault}")
    rounds = [[fastest(*rival) for rival in rivals] for _ in range(ROUNDS)]
    return map(min, zip(*rounds, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--suite", choices=SUITES, default="classic")
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    files, module, library = SUITES[options.suite]
    rewrites = importlib.import_module(module)
    prepare = getattr(rewrites, "prepare", tuple)
    facts = machine.describe(["numpy", "pijit", library])
    print(", ".join(f"{key} {value}" for key, value in facts.items()))
    print(f"{'':22}{'pijit':>10}{'by hand':>10}{'lead':>8}")
    leads = []
    for path in sorted(BENCHMARKS.glob(files)):
        for name in load(path):
            if hasattr(rewrites, name) and name in (options.names or [name]):
                ours, theirs = race(build(path, name), getattr(rewrites, name), prepare)
                leads.append(theirs / ours)
                row = f"{name:22}{duration(ours):>10}{duration(theirs):>10}{leads[-1]:7.2f}x"
                print(row, flush=True)
    print(f"{'geometric mean':42}{statistics.geometric_mean(leads):7.2f}x")


if __name__ == "__main__":
    main()
