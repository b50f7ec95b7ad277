"""Races pijit against Numba on records, dates and `np.vectorize`, and against JAX on a Jacobian.

    python benchmarks/peers/race_libraries.py [--cpu] [NAME...]

The rivals take turns. `--cpu` counts CPU time, for a machine that is busy.
"""

import math
import sys
import time
import warnings
from pathlib import Path

import numba
import numpy as np

import pijit
from pijit.tools import machine
from pijit.tools.bench.workloads import build
from pijit.tools.compare import difference, loosened
from pijit.tools.units import duration

LIBRARIES = Path(__file__).resolve().parent.parent / "libraries.py"
ROUNDS = 40
CLOCK = time.process_time if "--cpu" in sys.argv else time.perf_counter


def unchanged(name):
    workload = build(LIBRARIES, name)
    function = workload.function
    return pijit.jit(function), numba.njit(function), workload.arguments


def records():
    return unchanged("particle_records")


def events():
    def thin(stream, kept, last, pause):
        count = 0
        for i in range(len(stream)):
            event = stream[i]
            if event["t"] - last[event["x"], event["y"]] > pause:
                kept[count] = event
                count += 1
            last[event["x"], event["y"]] = event["t"]
        return count

    rng, stream = np.random.default_rng(0), np.zeros(50_000, [(name, "i4") for name in "xytp"])
    stream["x"], stream["y"] = rng.integers(0, 32, (2, len(stream)))
    stream["t"] = rng.integers(0, 20, len(stream)).cumsum()
    arguments = stream, np.zeros_like(stream), np.zeros((32, 32), np.int32), 5000
    return pijit.jit(thin), numba.njit(thin), arguments


def dates():
    return unchanged("irregular_average")


def sessions():
    def count(times, gap):
        found, longest, start = 1, times[0] - times[0], times[0]
        for i in range(1, len(times)):
            if times[i] - times[i - 1] > gap:
                found, start = found + 1, times[i]
            elif times[i] - start > longest:
                longest = times[i] - start
        return found, longest

    steps = np.random.default_rng(0).integers(1, 600, 100_000).cumsum().astype("m8[s]")
    arguments = np.datetime64("2020-01-01", "s") + steps, np.timedelta64(9, "m")
    return pijit.jit(count), numba.njit(count), arguments


def vectorize():
    def calibrate(v):
        if v < 0.1:
            return 0.0
        return 1.0 - 0.5 * v + 0.25 * v * v

    readings = np.random.default_rng(0).random(400_000)
    readings[::1000] = np.nan
    calibrated = np.vectorize(calibrate, otypes=[float])
    return pijit.jit(lambda x: calibrated(x)), numba.vectorize(["f8(f8)"])(calibrate), (readings,)


def signature():
    def drawdown(row):
        peak, worst = -math.inf, 0.0
        for price in row:
            peak = max(peak, price)
            worst = max(worst, peak - price)
        return worst

    compiled = numba.njit(drawdown)

    @numba.guvectorize(["f8[:], f8[:]"], "(n)->()")
    def theirs(row, out):
        out[0] = compiled(row)

    drawdowns = np.vectorize(drawdown, signature="(n)->()")
    prices = np.random.default_rng(0).normal(size=(20_000, 20)).cumsum(1)
    return pijit.jit(lambda x: drawdowns(x)), theirs, (prices,)


def jacobian():
    import jax

    jax.config.update("jax_enable_x64", True)
    times = np.linspace(0, 4, 20_000)

    def model(xp):
        return lambda p: p[0] * xp.exp(-p[1] * times) * xp.cos(p[2] * times + p[3])

    theirs = jax.jit(jax.jacfwd(model(jax.numpy)))
    return pijit.jacobian(model(np)), lambda p: np.asarray(theirs(p)), (np.array([2, 0.5, 3, 0.1]),)


def call(function, arguments):
    """Arrays of floats are only read, and a copy of a large one would leave the allocator cold."""
    arguments = [x.copy() if np.ndim(x) and x.dtype.kind != "f" else x for x in arguments]
    start = CLOCK()
    result = function(*arguments)
    return CLOCK() - start, (result, arguments)


def main():
    warnings.simplefilter("ignore", RuntimeWarning)
    facts = machine.describe(["numpy", "pijit", "numba", "jax"])
    print(", ".join(f"{key} {value}" for key, value in facts.items()))
    print(f"{'':12}{'pijit':>10}{'rival':>10}{'lead':>8}")
    names = [name for name in sys.argv[1:] if name != "--cpu"]
    for case in (records, events, dates, sessions, vectorize, signature, jacobian):
        if case.__name__ in (names or [case.__name__]):
            *rivals, arguments = case()
            rounds = [[call(rival, arguments)[0] for rival in rivals] for _ in range(ROUNDS)]
            if fault := difference(
                *(loosened(call(rival, arguments)[1]) for rival in rivals), 1e-9
            ):
                sys.exit(f"{case.__name__} differs: {fault}")
            ours, theirs = map(min, zip(*rounds, strict=True))
            row = f"{case.__name__:12}{duration(ours):>10}{duration(theirs):>10}"
            print(f"{row}{theirs / ours:7.2f}x", flush=True)


if __name__ == "__main__":
    main()
