"""Race PyPy on the programs of `benchmarks/objects.py` that do not use NumPy.

    python benchmarks/peers/race_pypy.py [--pypy pypy3] [NAME...]

Each engine runs a program in a process of its own, for a second or two. The table gives CPython's
best time, and its ratio to the best time of each other engine.
"""

import argparse
import copy
import math
import pickle
import runpy
import subprocess
import sys
import time
import types
from pathlib import Path

PROGRAMS = Path(__file__).resolve().parent.parent / "objects.py"
NAMES = (
    "predator_and_discs",
    "tree_code",
    "beads_in_lists",
    "rod_without_numpy",
    "tour_shuffling",
    "recursive_generator",
    "list_of_slots",
)
SECONDS = {"cpython": 0.5, "pijit": 2.5, "pypy": 2.0}
FEWEST_CALLS = 5


def measure(engine, name, function_name, args):
    """The arguments come from CPython, since NumPy makes some of them and PyPy may not have it."""
    if engine == "pypy":
        sys.modules["numpy"] = types.ModuleType("numpy")
    programs = runpy.run_path(str(PROGRAMS))
    function = programs.get(function_name) or programs[f"work_{name}"]()[0]
    if engine == "pijit":
        import pijit

        function = pijit.jit(function)
    times = []
    while len(times) < FEWEST_CALLS or sum(times) < SECONDS[engine]:
        given = copy.deepcopy(args)
        start = time.perf_counter()
        result = function(*given)
        times.append(time.perf_counter() - start)
    return min(times), result


def measure_apart(python, *job):
    command = [python, __file__, "--measure"]
    done = subprocess.run(command, input=pickle.dumps(job, 4), stdout=subprocess.PIPE, check=True)
    return pickle.loads(done.stdout)


def main():
    from pijit.tools.compare import difference

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--pypy", default="pypy3", help="the PyPy to run")
    options = parser.parse_args()
    pythons = {"cpython": sys.executable, "pijit": sys.executable, "pypy": options.pypy}
    programs, gains = runpy.run_path(str(PROGRAMS)), []
    print("| Program | CPython, ms | pijit | PyPy |")
    print("|---|---|---|---|")
    for name in options.names:
        function, args = programs[f"work_{name}"]()
        job = name, function.__name__, args
        runs = [measure_apart(python, engine, *job) for engine, python in pythons.items()]
        (plain, *others), results = zip(*runs, strict=True)
        if fault := difference(results[0], results[1]):
            sys.exit(f"{name}: {fault}")
        gains.append([plain / seconds for seconds in others])
        ratios = " | ".join(f"{gain:.1f}x" for gain in gains[-1])
        print(f"| {name} | {1e3 * plain:.0f} | {ratios} |", flush=True)
    ours, theirs = (math.prod(row[n] for row in gains) ** (1 / len(gains)) for n in (0, 1))
    print(f"| Geometric mean | | {ours:.1f}x | {theirs:.1f}x |")


if __name__ == "__main__":
    if sys.argv[1:] == ["--measure"]:
        pickle.dump(measure(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer, 4)
    else:
        main()
