"""Threads share independent iterations, and nothing that a program can see shows it."""

import copy
import math
import signal
import sys
import threading
import time
import warnings

import numpy as np
import pytest

import pijit
from pijit import prange
from pijit.runtime import _native

RANDOM = np.random.default_rng(0)
LONG, WIDE = RANDOM.random(20_000), RANDOM.random((300, 200))


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setenv("PIJIT_NUM_THREADS", "3")


def outcome(function, arguments):
    arguments = copy.deepcopy(arguments)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(*arguments)
        except (ValueError, IndexError) as error:
            result = repr(error)
    arrays = [np.asarray(each).tobytes() for each in (result, *arguments)]
    return type(result), arrays, bool(caught)


def shared(function, *arguments, compiled=None):
    """How many iterations threads ran, in a call that did just what plain Python does."""
    before = _native.loop_counts()[0]
    assert outcome(compiled or pijit.jit(function), arguments) == outcome(function, arguments)
    return _native.loop_counts()[0] - before


def mapped(x, out):
    for i in range(len(x) - 1, -1, -1):
        out[i] += math.exp(-x[i]) * math.log(x[i])


def mandelbrot(out, limit):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            c, z = complex(j / 20 - 2, i / 20 - 1), 0j
            for k in range(limit):  # noqa: B007
                z = z * z + c
                if z.real * z.real + z.imag * z.imag > 4:
                    break
            out[i, j] = k


def recurrence(x, out):
    for i in range(len(x)):
        row = out[i]
        for j in range(1, len(row)):
            row[j] = math.sin(row[j - 1]) + x[i, j]


def pooled(x, out):
    for i in range(out.shape[1]):
        for j in range(out.shape[2]):
            out[:, i, j] = x[:, 2 * i : 2 * i + 2, 2 * j : 2 * j + 2].max(axis=(1, 2))
        out[0, i, 0, 0] = math.log(x[0, i, 0, 0])


def distances(x):
    out = np.empty((len(x), len(x)))
    for i in range(len(x)):
        for j in range(len(x)):
            out[i, j] = np.sqrt(np.sum((x[i] - x[j]) ** 2))
    return out


def paths(z):
    total, hits = 0.0, 0
    for path in z:
        price = 1.0
        for step in path:
            price *= math.exp(step - 0.5)
        if price > 1:
            total += price - 1
            hits += 1
    return total, hits


def with_temporary(x, out):
    for i in range(len(x)):
        work = np.zeros(700)
        for j in range(x.shape[1]):
            work[j + 1] = work[j] + math.cos(x[i, j])
        out[i] = work[7:207]


def collatz(out):
    for i in range(1, len(out)):
        n = i
        while n != 1:
            n = 3 * n + 1 if n % 2 else n // 2
            out[i] += 1


CASES = [
    (mapped, LONG, LONG * 2),
    (mandelbrot, np.zeros((40, 60), int), 30),
    (recurrence, WIDE, WIDE * 2),
    (pooled, RANDOM.random((8, 64, 64, 32)), np.zeros((8, 32, 32, 32))),
    (distances, RANDOM.integers(9, size=(150, 20)) * 1.0),
    (paths, WIDE),
    (with_temporary, WIDE, WIDE * 2),
    (collatz, np.zeros(1000, np.int16)),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].__name__)
def test_independent_iterations_are_shared(case):
    assert shared(*case)


def test_no_iteration_after_a_failure_leaves_a_write():
    compiled, x, undone = pijit.jit(mapped), LONG.copy(), _native.loop_counts()[1]
    x[[3000, 9000]] = -1
    assert 0 < shared(mapped, x, LONG * 2, compiled=compiled) < 11_000
    assert _native.loop_counts()[1] > undone


def test_the_writes_of_kernels_are_undone_too():
    _, x, out = copy.deepcopy(CASES[3])
    x[0, 9, 0, 0] = -1
    assert 0 < shared(pooled, x, out) <= 9


def test_arrays_that_overlap_stay_in_one_thread():
    def shifted(function):
        return lambda x: function(x[:-1], x[1:])

    assert not shared(shifted(recurrence), WIDE, compiled=shifted(pijit.jit(recurrence)))


def test_a_negative_index_is_not_taken_for_another_element():
    def wrapping(x, out, start):
        for i in range(start, len(x)):
            out[i] = math.exp(-out[i]) + math.sin(i)

    compiled = pijit.jit(wrapping)
    assert shared(wrapping, LONG, LONG * 2, 5, compiled=compiled)
    for _ in range(2):
        shared(wrapping, LONG, LONG * 2, -len(LONG), compiled=compiled)


def test_a_variable_that_an_empty_inner_loop_leaves_alone():
    def stale(out, n):
        k = -1
        for i in range(len(out)):
            for k in range(n):
                if math.sin(i + k) > 0.9:
                    break
            out[i] = k
            k = i
        return k

    compiled = pijit.jit(stale)
    assert shared(stale, LONG, 5, compiled=compiled)
    assert not shared(stale, LONG, 0, compiled=compiled)


def test_a_sum_that_overflows_warns():
    def total(x, out):
        found = 0.0
        for i in range(len(x)):
            out[i] += math.exp(x[i])
            found += x[i] * 3e304
        return found

    assert 0 < shared(total, LONG, LONG * 2) < len(LONG)


def test_the_greatest_and_least_floats_are_those_of_a_sequential_run():
    def extremes(x, start):
        best, low = start * 1.0, 0.0
        for i in range(len(x)):
            best = max(best, x[i] * math.cos(i))
            if i % 3 and (term := math.sin(x[i])) < low:
                low = term
        return best, low, type(best) is float

    def with_its_place(x):
        best, place = 0.0, 0
        for i in range(len(x)):
            if (term := math.sin(x[i])) > best:
                best, place = term, i
        return best, place

    compiled, gaps = pijit.jit(extremes), np.where(LONG < 0.1, np.nan, LONG - 0.5)
    for best in (0.0, 9.0, math.nan):
        assert shared(extremes, gaps, best, compiled=compiled)
    assert not shared(with_its_place, LONG)


def sweep(x):
    for i in range(1, len(x)):
        x[i] = math.sin(x[i - 1])


def running(x):
    last = 0.0
    for i in range(len(x)):
        x[i] = last = math.sin(last + x[i])


def nested_sum(x):
    total = 0.0
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            total += math.log(x[i, j])
    return total


@pytest.mark.parametrize(
    ("function", "x", "cause"),
    [
        (sweep, LONG, "another iteration may use an element"),
        (running, LONG, "needs a variable from the one before"),
        (nested_sum, WIDE, "must keep its order"),
        (sweep, LONG[:100], "too little work"),
    ],
)
def test_explain_says_why_a_loop_stays_in_one_thread(function, x, cause):
    assert not shared(function, x)
    assert cause in str(pijit.explain(function, x.copy()))


def test_a_reassociated_sum_is_the_same_for_any_number_of_threads(monkeypatch):
    assert pijit.jit(nested_sum)(WIDE) == nested_sum(WIDE)
    compiled, before = pijit.jit(nested_sum, reassociate=True), _native.loop_counts()[0]
    wanted = 0.0
    for row in WIDE:
        wanted += nested_sum(row[None])
    for threads in "123":
        monkeypatch.setenv("PIJIT_NUM_THREADS", threads)
        assert compiled(WIDE) == wanted != nested_sum(WIDE)
    assert _native.loop_counts()[0] > before


def test_a_reassociated_sum_is_whole_at_an_exit():
    def guarded(x):
        total = 0.0
        try:
            for i in range(x.shape[0]):
                for j in range(x.shape[1]):
                    total += math.log(x[i, j])
        except ValueError:
            return total
        return None

    x = WIDE.copy()
    x[200, 100] = -1
    assert pijit.jit(guarded, reassociate=True)(x) == pytest.approx(guarded(x), rel=1e-12)


@pytest.mark.parametrize("steps", [range, prange])
def test_a_sum_that_may_be_reordered_becomes_a_kernel(steps):
    def dot(x):
        total = 0.0
        for i in steps(len(x)):
            if x[i] > 0.5:
                total -= x[i] * x[i]
        return total

    compiled = pijit.jit(dot, reassociate=steps is range)
    assert compiled(LONG) == pytest.approx(dot(LONG), rel=1e-12)
    assert type(compiled(LONG)) is np.float64
    assert type(compiled(LONG * 0)) is float
    assert pijit.explain(compiled, LONG).kernels


def test_prange_is_believed():
    def scattered(x, order, out):
        for i in prange(len(x)):
            out[order[i]] = math.exp(x[i])

    order = RANDOM.permutation(len(LONG))
    assert shared(scattered, LONG, order, LONG * 0)
    order[12_345] = len(LONG)
    assert shared(scattered, LONG, order, LONG * 0)
    assert pijit.explain(scattered, LONG, order % 9, LONG * 0).loops


def resumed_by_name(x, order, out, big):
    big *= big  # overflows, so CPython starts the loop
    for i in prange(len(x)):
        out[order[i]] = math.exp(x[i])


def resumed_by_module(x, order, out, big):
    big *= big
    for i in pijit.prange(1, min(len(x), big) - 1):
        out[order[i]] = math.exp(x[i])


def resumed_without_promise(x, order, out, big):
    big *= big
    for i in range(len(prange(len(x)))):
        out[order[i]] = math.exp(x[i])


@pytest.mark.parametrize("function", [resumed_by_name, resumed_by_module, resumed_without_promise])
def test_a_prange_that_cpython_started_keeps_its_promise(function):
    x = RANDOM.random(200_000)
    count = shared(function, x, RANDOM.permutation(len(x)), x * 0, 2**40)
    assert (0 < count < len(x) - 2) == (function is not resumed_without_promise)


def test_iterations_of_a_prange_may_write_through_different_masks():
    def labelled(labels):
        out = np.zeros(len(labels))
        for k in prange(300):
            out[labels == k] = k
        return out

    assert not shared(labelled, RANDOM.integers(300, size=5000))


def test_prange_is_range_elsewhere():
    def several(n):
        return list(prange(n)), prange(2, n, 3), [i for i in prange(n) if i % 2], len(prange(n))

    assert prange(1, 9, 2) == range(1, 9, 2)
    assert pijit.jit(several)(40) == several(40)
    assert pijit.grad(lambda x: sum(x[i] ** 2 for i in prange(len(x))))(np.ones(50))[7] == 2
    with pytest.raises(TypeError, match="reassociate"):
        pijit.jit(several, reassociate=1)


def test_ctrl_c_leaves_a_prefix_of_the_iterations():
    def endless(out, started, n):
        for i in range(len(out)):
            out[i] = 1
            started[i] = 1
            for _ in range(n if i >= 5 else 0):
                out[i] = math.cos(out[i])

    def interrupt():
        while not started[5:].any():
            time.sleep(0)
        # On a busy machine, a second thread may come too late to be given an iteration.
        deadline = time.monotonic() + 2
        while not started[6:].any() and time.monotonic() < deadline:
            time.sleep(0)
        signal.raise_signal(signal.SIGINT)

    compiled, out, started = pijit.jit(endless), np.zeros(1000), np.zeros(1000)
    compiled(out.copy(), started.copy(), 2)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        compiled(out, started, 10**15)
    count = np.count_nonzero(started)
    assert count <= 6
    assert started[:count].all()
    assert not out[count:].any()


def test_a_long_loop_runs_while_another_thread_holds_the_gil():
    def count(cells):
        while not cells[1]:
            cells[0] += 1
        return cells.sum()

    compiled, cells = pijit.jit(count), np.array([0, 1])
    compiled(cells)
    cells[1], interval = 0, sys.getswitchinterval()
    (thread := threading.Thread(target=compiled, args=(cells,), daemon=True)).start()
    try:
        while not cells[0]:
            pass
        # From here on this thread gives up the GIL only when it sleeps.
        sys.setswitchinterval(100)
        for _ in range(2000):
            threading.Event().wait(0.001)
            before = cells[0]
            if has_moved := any(cells[0] != before for _ in range(20_000)):
                break
    finally:
        cells[1] = 1
        sys.setswitchinterval(interval)
    thread.join()
    assert has_moved
