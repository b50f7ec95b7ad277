"""Loops whose iterations run tile by tile give what NumPy gives, and others are left alone."""

import copy

import numpy as np
import pytest

import pijit
from pijit.ir.evaluator import evaluate

ROWS = 4500


def uniform(*shapes):
    rng = np.random.default_rng(0)
    return [rng.random(shape) for shape in shapes]


def oscillate_in_place(x, v):
    for _ in range(150):
        x += 0.01 * v
        v -= 0.01 * x


def oscillate(x, v):
    for _ in range(150):
        x = x + 0.01 * v
        v = v - 0.01 * x
    return x, v


def horner(x, factors):
    total = np.zeros_like(x)
    for factor in factors:
        total = total * x + factor
    return total


def nest_columns(a, b):
    for k in range(1, a.shape[-1]):
        a[..., k] = 0.5 * a[..., k - 1] + b[..., k] * k
    for k in range(a.shape[-1] - 2, -1, -1):
        a[..., k] -= a[..., k + 1] * b[..., k]


def normalise_rows(x, scale):
    for _ in range(5):
        x = x * scale
        x = x / x.max(axis=1, keepdims=True)
    return x


def smooth(x, y):
    for _ in range(9):
        y[1:-1] = x[2:] + x[:-2]
        x[1:-1] = 0.5 * y[1:-1]


def chebyshev(x, _):
    before, now = np.ones_like(x), x
    for _ in range(9):
        before, now = now, 2 * x * now - before
    return now


def feed_back(x, y):
    for k in range(9):
        x += x[k] * y


def slide(x, y):
    for k in range(9):
        x[k : k + ROWS - 9] += x[k : k + ROWS - 9] * y[9:]


def share_one_result(x, y):
    for _ in range(9):
        x = y = x - 0.5 * y
    return x, y


def read_a_list(x, y):
    steps = [k % 3 for k in range(len(x) // 100)]
    for k in range(45):
        x += steps[k] * y


def start_as_an_alias(x, y):
    total = x
    for _ in range(9):
        x += y
        total = total * 0.5
    return total


def check(function, *arguments, **options):
    """Says whether some kernel repeats."""
    theirs, ours = copy.deepcopy(arguments), copy.deepcopy(arguments)
    compiled, graphs = pijit.jit(function, fullgraph=True, **options), []
    compiled._journal.on_capture = lambda captured: graphs.append(captured.graph)
    np.testing.assert_equal((compiled(*ours), ours), (function(*theirs), theirs))
    return graphs[0] if " times, adding " in str([op.attrs for op in graphs[0].ops()]) else None


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (oscillate_in_place, [ROWS, ROWS]),
        (oscillate, [(50, 90), (50, 90)]),
        (horner, [ROWS, 70]),
        (nest_columns, [(17, 19, 80), (17, 19, 80)]),
    ],
)
def test_rows_that_keep_to_themselves_repeat_in_tiles(function, shapes, dynamic):
    assert check(function, *uniform(*shapes), dynamic=dynamic)


@pytest.mark.parametrize("function", [smooth, chebyshev, feed_back, slide, share_one_result])
def test_other_loops_keep_their_order(function):
    assert not check(function, *uniform(ROWS, ROWS))


def test_a_loop_may_read_a_list():
    check(read_a_list, *uniform(ROWS, ROWS))


def test_a_reduction_within_each_row_may_repeat():
    check(normalise_rows, *uniform((100, 70), 70))


def test_arrays_that_overlap_are_found_before_a_iteration_is_taken():
    (ours,), (theirs,) = uniform(ROWS + 7), uniform(ROWS + 7)
    pijit.jit(oscillate_in_place)(ours[7:], ours[:-7])
    oscillate_in_place(theirs[7:], theirs[:-7])
    np.testing.assert_array_equal(ours, theirs)
    check(start_as_an_alias, *uniform(ROWS, ROWS))


def test_the_evaluator_repeats_too():
    x, factors = uniform(ROWS, 70)
    graph = check(horner, x, factors)
    given = [x if value.type.shape == x.shape else factors for value in graph.inputs]
    np.testing.assert_array_equal(evaluate(graph, *given)[0], horner(x, factors))


def test_a_scalar_warns_from_inside_a_tile():
    def shift(x, steps):
        for step in steps:
            x += step * 1e300

    with pytest.warns(RuntimeWarning, match="overflow"):
        pijit.jit(shift, fullgraph=True)(np.ones(ROWS), np.full(20, 1e300))
