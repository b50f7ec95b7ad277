"""Corners of the contract: failed allocations, identity, overflow, warnings and tracebacks."""

import collections
import math
import traceback
import warnings

import numpy as np
import pytest

import pijit

HUGE = 10**13


def falls_back(n):
    try:
        return np.ones(n).sum()
    except MemoryError as error:
        return str(error)


def fused_away(n):
    return (np.arange(n) * 2).sum()


def all_pairs(n):
    column = np.broadcast_to(1.0, n)
    try:
        return (column[:, None] - column)[0, :2]
    except MemoryError:
        return None


def doubled(x):
    try:
        return (x * 2)[:2]
    except MemoryError:
        return None


def test_an_array_may_be_too_large_to_copy():
    compiled = pijit.jit(doubled, fullgraph=True, dynamic=True)
    assert compiled(np.broadcast_to(1.0, 20)).tolist() == [2, 2]
    assert compiled(np.broadcast_to(1.0, HUGE)) is None and compiled.stats().side_exits == 1


def repeats(n):
    try:
        return len([0.5] * n)
    except MemoryError:
        return -1


def counts(n):
    return sum(list(range(n)))


@pytest.mark.parametrize(
    ("function", "size"),
    [(falls_back, HUGE), (fused_away, HUGE), (all_pairs, 10**7), (repeats, HUGE), (counts, HUGE)],
)
def test_an_impossible_allocation_fails_as_in_python(agrees, function, size):
    agrees(function, (20,), (30,), (size,))


def changes_a_deque(n, at):
    queue, other, total = collections.deque(range(n)), collections.deque(), 0
    for item in queue:
        other.append(item)
        total += item
        if item == at:
            queue.append(queue.popleft())
    return total, len(other)


def test_a_deque_that_changes_under_its_iterator_raises(agrees):
    assert not agrees(changes_a_deque, (5, 9)).side_exits
    agrees(changes_a_deque, (5, 2), (5, 4), always_exits=True)


def seeks(a, x):
    found, last = [], 0.0
    for item in a:
        last = float(item) * x
        found.append(last)
    return last in found, found.count(last), last * 1.5 in found


def seeks_in_parts(a, x):
    y = x * 2
    a[0] = 1
    return y in [1.0, y], (y, 1) == (y, 1), x * 3 in [y]


@pytest.mark.parametrize("function", [seeks, seeks_in_parts])
def test_a_list_finds_the_very_nan_that_it_holds(agrees, function, monkeypatch):
    monkeypatch.setattr("pijit.driver.tiering.tier._EAGER_LOOP", 0)
    monkeypatch.setattr("pijit.driver.osr._BRIEF_SECONDS", 0)
    assert not agrees(function, (np.arange(40.0), 2.0)).side_exits
    agrees(function, (np.arange(40.0), 2.0), (np.arange(40.0), math.nan))


def test_an_argument_that_is_nan_keeps_its_identity():
    compiled, x = pijit.jit(lambda x, xs: x in xs, fullgraph=True), float("nan")
    assert [compiled(x, [1.0, y]) for y in (x, float("nan"))] == [True, False]


def stores_a_view(a, log, n):
    view = a[1:]
    if n > 1:
        log.append(view)
    for _ in range(n):
        view[0] += 1
        log.append(view)
    return view


@pytest.mark.parametrize("n", [1, 3])
def test_a_view_is_one_object_wherever_it_is_stored(n):
    view = pijit.jit(stores_a_view, fullgraph=True)(np.zeros(4), log := [], n)
    assert [each is view for each in log] == [True] * (n + (n > 1))
    assert view[0] == n


@pytest.mark.parametrize(
    "function",
    [
        lambda h, a: ((h * 6364136223846793005) ^ a[0]) & 0xFFFF,
        lambda h, a: (h * 6364136223846793005 + 1 | 4) & np.int64(255),
        lambda h, a: np.int64(h << 62) & 255,
    ],
)
def test_no_mask_excuses_an_overflow_that_numpy_meets(agrees, function):
    agrees(function, (1, np.arange(3)), (77, np.arange(3)))


def divides(a, x):
    total = a.sum()
    if x > 1:
        a = np.sqrt(a - x)
    if x == 0:
        total /= x
    return a, total


def warned(function, *args):
    with warnings.catch_warnings(record=True) as found:
        warnings.simplefilter("always")
        function(*args)
        warnings.filterwarnings("ignore", module=__name__)
        eval("function(*args)", {"function": function, "args": args, "__name__": "caller"})
    return [(each.category, each.filename, each.lineno) for each in found]


@pytest.mark.parametrize("x", [0.0, 9.0])
def test_a_warning_names_the_line_and_the_module_of_its_cause(x):
    compiled, a = pijit.jit(divides, fullgraph=True), np.arange(600.0)
    assert warned(compiled, a, x) == warned(divides, a, x) != []
    assert not compiled.stats().side_exits


def inverse(x):
    return 1 // x


@pytest.mark.parametrize(
    "function",
    [
        lambda xs: sum(map(inverse, xs)),
        lambda xs: sorted(xs, key=inverse),
        lambda xs: max(inverse(x) for x in xs),
        lambda xs: [x for x in xs].index(99),
    ],
)
def test_a_traceback_has_no_frame_of_a_builtin(function):
    def frames(function):
        with pytest.raises((ZeroDivisionError, ValueError)) as raised:
            function(list(range(30, -1, -1)))
        return [(frame.name, frame.lineno) for frame in traceback.extract_tb(raised.tb)]

    assert frames(pijit.jit(function, fullgraph=True)) == frames(function)
