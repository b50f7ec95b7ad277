"""Assignments in which NumPy reads what it has just written."""

from operator import setitem

import numpy as np
import pytest

import pijit
from pijit.driver import pipeline

NUMBERS = np.arange(12.0)
FLAGS = np.arange(6) == 0


@pytest.mark.parametrize(
    ("function", "array"),
    [
        (lambda x: setitem(x, x >= 0, x[::-1]), NUMBERS),
        (lambda x: setitem(x, x >= 2, x[:10]), NUMBERS),
        (lambda x: setitem(x[1:], x[:-1], True), FLAGS),
        (lambda x: np.copyto(x[1:], True, where=x[:-1]), FLAGS),
        (lambda x: np.copyto(x[1:7], x[::2], where=x[1:7] > 0), NUMBERS),
        (lambda x: setitem(x.ravel(), slice(1, 7), x.ravel()[::2]), NUMBERS.reshape(3, 4)),
        (lambda x: setitem(x[0], slice(1, 4), x.ravel()[:6:2]), NUMBERS.reshape(2, 6)),
        (lambda x: np.fill_diagonal(x, x[0, ::-1]), NUMBERS[:9].reshape(3, 3)),
        (lambda x: setitem(x[:, 1], x[:, 1] >= 0, x[::-1, -1]), NUMBERS.reshape(6, 2)),
        (lambda x: setitem(x[:, 0], x[:, 0] >= 0, x[:, 1][::-1]), NUMBERS.reshape(6, 2)),
        (lambda x: setitem(x[:, 1], x[:, 1] >= 0, x[:, -1][::-1]), NUMBERS.reshape(6, 2)),
    ],
)
def test_the_writes_are_numpy_s(function, array):
    compiled = pijit.jit(function, fullgraph=True)
    for _ in range(5):
        ours, theirs = array.copy(), array.copy()
        compiled(ours)
        function(theirs)
        np.testing.assert_array_equal(ours, theirs)


def test_arguments_are_checked_when_the_call_is_made():
    def put(x, values):
        x[x >= 0] = values

    compiled = pijit.jit(put, fullgraph=True)
    compiled(NUMBERS.copy(), NUMBERS.copy()[::-1])
    assert compiled.stats().side_exits == 0
    ours, theirs = NUMBERS.copy(), NUMBERS.copy()
    compiled(ours, ours[::-1])
    put(theirs, theirs[::-1])
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: setitem(x, x > 3, x[x > 3] * 2),
        lambda x: setitem(flags := x > 3, flags, False),
        lambda x: np.copyto(x, x + 1, where=x > 3),
    ],
)
def test_new_arrays_need_no_check(emitted, function):
    assert "overlaps" not in emitted(function, NUMBERS)[1]


def carried_source(x, levels):
    front = x[: len(x) >> levels]
    for _ in range(levels):
        x[: 2 * len(front) : 2] = front
        front = x[: 2 * len(front)]
    return x


def carried_target_in_a_new_array(x, levels):
    made = x + 1
    target = made[::2]
    for _ in range(levels):
        target[:] = made[: len(target)]
        target = target[::2]
    return made


def kept_in_a_list(x, levels):
    made = x + 1
    views = [made[: 8 << level] for level in range(levels)]
    for view in views:
        made[: 2 * len(view) : 2] = view
        np.copyto(made[1 : 2 * len(view) : 2], view, where=view > 0)
    return made


def of_another_width(x, levels):
    x[:32] = x.view(np.int32)[:32]
    return x


@pytest.mark.parametrize(
    "function", [carried_source, carried_target_in_a_new_array, kept_in_a_list, of_another_width]
)
def test_views_whose_making_is_out_of_sight(function, native_runs):
    compiled = pijit.jit(function, fullgraph=True, dynamic=True)
    for _ in range(14):
        exits = compiled.stats().side_exits
        assert compiled(np.arange(64.0), 3).tolist() == function(np.arange(64.0), 3).tolist()
    assert native_runs() and compiled.stats().side_exits == exits


def test_a_carried_array_that_is_another_needs_no_check(monkeypatch):
    def spread(x, turns):
        out, values = np.zeros(2 * len(x)), x + 1
        for _ in range(turns):
            out[::2] = values
            values = out[1::2] + out[::2]
        return out

    graphs, schedule = [], pipeline.schedule
    monkeypatch.setattr(
        pipeline, "schedule", lambda g, target: graphs.append(g) or schedule(g, target)
    )
    assert (pijit.jit(spread, dynamic=True)(NUMBERS, 50) == spread(NUMBERS, 50)).all()
    assert graphs and "overlaps" not in [op.name for op in graphs[-1].ops()]
