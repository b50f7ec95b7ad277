"""When a loop goes to native code can change its last bits, so that never depends on a clock."""

import itertools
import time

import numpy as np
import pytest

import pijit

X = np.random.default_rng(0).normal(size=500)
TABLE = {key: float(key) for key in range(1, 3000)}
library = {"__name__": "numpy.installed", "np": np}  # so never inlined
exec(compile("def turned(x): return np.roll(x, 1)", np.__file__, "exec"), library)
turned = library["turned"]


def after_a_side_exit(x, every):
    totals = []
    for turn in range(3000):
        try:
            scale = TABLE[turn % every]
        except KeyError:
            scale = 0.5
        totals.append(np.exp(x * (1 / scale)).sum())
    return totals


def with_results_of_unknown_type(x, every):
    totals = []
    for _ in range(3000):
        x = turned(x)
        totals.append((x * x[every]).sum())
    return totals


@pytest.mark.parametrize("function", [after_a_side_exit, with_results_of_unknown_type])
def test_a_slow_machine_gives_the_bits_of_a_fast_one(function, monkeypatch, native_runs):
    outcomes = []
    for tick in (0.0, 1.0):
        with monkeypatch.context() as patch:
            patch.setattr(time, "perf_counter", itertools.count(1.0, tick).__next__)
            compiled = pijit.jit(function)
            outcomes.append((compiled(X, 40), compiled.stats().compiles))
    assert outcomes[0] == outcomes[1]
    assert outcomes[0][1] > 1 and native_runs()


@pytest.mark.parametrize(("every", "keeps_coming_back"), [(1, False), (1000, True)])
def test_counted_work_says_whether_a_loop_repays_its_exits(every, keeps_coming_back):
    def lookups(count):
        total = 0.0
        for turn in range(count):
            try:
                total += TABLE[turn % every]
            except KeyError:
                total *= 0.5
        return total

    compiled = pijit.jit(lookups)
    assert compiled(60 * 1000) == lookups(60 * 1000)
    assert (compiled.stats().side_exits > 50) is keeps_coming_back
