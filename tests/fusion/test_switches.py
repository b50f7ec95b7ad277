"""Each optimisation of fusion and code generation changes the code of a program that it suits, and
the program is right with and without it."""

import copy

import numpy as np
import pytest

import pijit
from pijit.runtime import engine
from pijit.settings import Optimisation
from pijit.target import Target


def numbers(*shape):
    return np.random.default_rng(0).integers(-9, 9, shape).astype(float)


def subtract_first_row(a):
    a -= a[0]
    return a


def smooth(a):
    a[1:-1] = 0.5 * (a[:-2] + a[2:])
    return a


def check_between(x, log, k):
    y = x * 2
    log.append(k)
    return y + x[k]


def clip_temporary(x):
    y = np.cumsum(x)
    y[1:][x[1:] > 0] = 0.0
    return y.max()


def relax(x, steps):
    for _ in range(steps):
        x[1:-1] = 0.5 * (x[2:] + x[:-2])
    return x


def decay(x, steps):
    for _ in range(steps):
        x *= 0.5
    return x


def first_items(rows):
    total = 0.0
    for row in rows:
        total += row[0]
    return total


def recurrence(x):
    for i in range(1, len(x)):
        x[i] += x[i - 1]
    return x


def prefix_maxima(x):
    total = 0.0
    for i in range(1, len(x)):
        total += x[:i].max()
    return total


def sines(x):
    for i in range(len(x)):
        x[i] = np.sin(x[i])
    return x


PROGRAMS = {
    Optimisation.COPY_ELISION: (lambda a, b: a @ b, numbers(50, 40, 20), numbers(20, 20)),
    Optimisation.EDGE_COPIES: (subtract_first_row, numbers(20, 20)),
    Optimisation.IN_PLACE_STENCILS: (smooth, numbers(300, 300)),
    Optimisation.LOOP_FUSION: (lambda x: (x + 1, x * 2), numbers(100)),
    Optimisation.MASK_PREDICATION: (lambda x: x[x > 0].sum(), numbers(100)),
    Optimisation.PRODUCER_FUSION: (lambda x: (x * 2)[::-1] + 1, numbers(100)),
    Optimisation.REMATERIALISATION: (check_between, numbers(100), [], np.int64(2)),
    Optimisation.SHORT_AXIS_UNROLLING: (lambda a, b: a * b, numbers(100, 3), numbers(3)),
    Optimisation.STACKED_MATMUL: (lambda a, b: a @ b, numbers(4, 20, 20), numbers(20, 20)),
    Optimisation.STORE_BLENDING: (clip_temporary, numbers(100)),
    Optimisation.TILE_FUSION: (lambda a: a - a.max(axis=1, keepdims=True), numbers(300, 300)),
    Optimisation.TIME_SKEWING: (relax, numbers(10_000), 20),
    Optimisation.TIME_TILING: (decay, numbers(5000), 20),
    Optimisation.BORROWED_ITEMS: (first_items, numbers(50, 2).tolist()),
    Optimisation.EARLY_EXIT: (lambda x: (x > 7).any(), numbers(5000)),
    Optimisation.INTERLEAVED_ACCESSES: (lambda a: a[:, 0] * a[:, 1], numbers(100, 2)),
    Optimisation.LLVM_LOOP_PASSES: (recurrence, numbers(100)),
    Optimisation.LOOP_COLLAPSING: (lambda a: a * 2 + 1, numbers(20, 20)),
    Optimisation.LOOP_THREADING: (sines, numbers(20_000)),
    Optimisation.MASK_SKIPPING: (lambda x, m: x[m], numbers(5000), numbers(5000) > 7),
    Optimisation.PREFETCHING: (lambda x: x * 2 + 1, numbers(600_000)),
    Optimisation.SHORT_KERNEL_VERSIONING: (prefix_maxima, numbers(50)),
    Optimisation.STACK_ARRAYS: (lambda x: np.cumsum(x).max(), numbers(20)),
    Optimisation.STORE_ALIGNMENT: (lambda x: x * 2 + 1, numbers(5000)),
    Optimisation.UNROLL_AND_JAM: (lambda a: a.sum(axis=0), numbers(300, 300)),
    Optimisation.VECTOR_UNROLLING: (lambda x: x * 2 + 1, numbers(5000)),
}


@pytest.mark.parametrize("switch", PROGRAMS, ids=lambda switch: switch.name.lower())
def test_a_switch_changes_the_code_and_not_the_result(switch, monkeypatch):
    if switch is Optimisation.STORE_ALIGNMENT and not Target.host().avx512:
        pytest.skip("only AVX-512 aligns its stores")
    function, *arguments = PROGRAMS[switch]
    texts, build = [], engine.build

    def build_and_keep(text, *args, **kwargs):
        texts.append(text)
        return build(text, *args, **kwargs)

    monkeypatch.setattr(engine, "build", build_and_keep)
    wanted = function(*copy.deepcopy(arguments))
    dynamic = switch is Optimisation.SHORT_KERNEL_VERSIONING
    for skipped in ("", switch.name.lower()):
        monkeypatch.setenv("PIJIT_SKIP", skipped)
        compiled = pijit.jit(function, fullgraph=True, dynamic=dynamic)
        np.testing.assert_array_equal(compiled(*copy.deepcopy(arguments)), wanted)
    optimised, plain = texts
    assert optimised != plain


def test_several_switches_are_read(monkeypatch):
    monkeypatch.setenv("PIJIT_SKIP", " licm, TIME_TILING ")
    skipped = {switch for switch in Optimisation if not switch.is_on}
    assert skipped == {Optimisation.LICM, Optimisation.TIME_TILING}


def test_an_unknown_switch_is_an_error(monkeypatch):
    monkeypatch.delenv("PIJIT_STRICT")
    monkeypatch.setenv("PIJIT_SKIP", "licm,time_tilling")
    with pytest.raises(pijit.Error, match=r"'time_tilling', which is none of: .*time_tiling"):
        pijit.jit(decay, fullgraph=True)(numbers(10), 3)
