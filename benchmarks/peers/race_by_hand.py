"""Races pijit, on the classic kernels as they stand, against their rewrites for Numba.

    python benchmarks/peers/race_by_hand.py [NAME...]

The two take turns, so that both meet the same noise, and pause between, so that neither meets the
other's idle threads.
"""

import copy
import statistics
import sys
import time
from pathlib import Path

import numba_kernels

import pijit
from pijit.tools import machine
from pijit.tools.bench.workloads import build, load
from pijit.tools.compare import difference, loosened
from pijit.tools.units import duration

KERNELS = Path(__file__).resolve().parent.parent / "kernels"
ROUNDS, SECONDS, PAUSE = 3, 0.15, 0.1


def call(function, arguments):
    arguments = copy.deepcopy(arguments)
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, loosened((result, arguments))


def fastest(function, arguments):
    time.sleep(PAUSE)
    times, deadline = [], time.perf_counter() + SECONDS
    while len(times) < 2 or time.perf_counter() < deadline:
        times.append(call(function, arguments)[0])
    return min(times)


def race(workload, by_hand):
    rivals = pijit.jit(workload.function, fullgraph=True), by_hand
    wanted = call(workload.function, workload.arguments)[1]
    for rival in rivals:
        # Fast math reorders sums, which some of the kernels magnify.
        if fault := difference(wanted, call(rival, workload.arguments)[1], workload.rtol * 100):
            sys.exit(f"{rival} is wrong: {fault}")
    rounds = [[fastest(rival, workload.arguments) for rival in rivals] for _ in range(ROUNDS)]
    return map(min, zip(*rounds, strict=True))


def main():
    facts = machine.describe(["numpy", "pijit", "numba"])
    print(", ".join(f"{key} {value}" for key, value in facts.items()))
    print(f"{'':22}{'pijit':>10}{'by hand':>10}{'lead':>8}")
    leads = []
    for path in sorted(KERNELS.glob("*.py")):
        for name in load(path):
            if hasattr(numba_kernels, name) and name in (sys.argv[1:] or [name]):
                ours, theirs = race(build(path, name), getattr(numba_kernels, name))
                leads.append(theirs / ours)
                row = f"{name:22}{duration(ours):>10}{duration(theirs):>10}{leads[-1]:7.2f}x"
                print(row, flush=True)
    print(f"{'geometric mean':42}{statistics.geometric_mean(leads):7.2f}x")


if __name__ == "__main__":
    main()
