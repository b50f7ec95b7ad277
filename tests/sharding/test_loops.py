"""Loops and calls that need no exchange run whole inside each shard's task."""

import numpy as np
import pytest

import pijit
from pijit.sharding.function import plan

X = np.random.default_rng(0).random((4200, 4))


def on_threads(function, **options):
    return pijit.jit(function, parallel=pijit.Parallel({"x": (3, 1)}, 3), **options)


def swings(x, steps):
    v, stiffness = np.zeros_like(x), np.linspace(1, 2, len(x))[:, None]
    forcing = np.cos(np.arange(steps))
    for i in range(steps):
        v = v - 0.01 * stiffness * x + forcing[i] / len(x)
        x = x + 0.01 * v
    return x, v


def diffuses(x, steps):
    u, t, history = x.copy(), 0.0, np.zeros((steps, len(x)))
    for i in range(steps):
        u[:, 1:-1] += 0.1 * (u[:, 2:] - 2 * u[:, 1:-1] + u[:, :-2]) + t
        if i % 3 == 0:
            u /= u.max(axis=1, keepdims=True)
        history[i] = u[:, 1]
        t += 1e-3
    return u, t, history


def swaps(x, steps):
    old, new, t = x.copy(), x * 2, 0.0
    while t < steps:
        new[:, 1:] = 0.5 * (old[:, 1:] + new[:, :-1])
        old, new, t = new, old, t + 1.5
    return old, new


def leapfrogs(x, steps):
    before = x
    for _ in range(steps):
        x, before = 1.9 * x - before, x
    return x, before


def decays_in_place(x, steps):
    for _ in range(steps):
        x[:, :2] *= 0.999


@pytest.mark.parametrize(
    ("function", "dynamic"),
    [
        *((f, None) for f in (swings, diffuses, swaps, leapfrogs, decays_in_place)),
        (swings, True),
    ],
)
def test_a_long_loop_is_a_loop_in_one_segment(function, dynamic):
    sharded, ours, theirs = on_threads(function, dynamic=dynamic), X.copy(), X.copy()
    np.testing.assert_equal(sharded(ours, 101), function(theirs, 101))
    np.testing.assert_equal(ours, theirs)
    planned = plan(sharded, X, 101)
    assert sum("branch" in segment.text for segment in planned.segments) == 1
    assert {exchange.kind for exchange in planned.exchanges} <= {"combine"}


def centres(x, steps):
    for _ in range(steps):
        x = 0.5 * x + x.max(axis=0)
    return x


def keeps_an_alias(x, steps):
    first = old = x.copy()
    new = x * 2
    for _ in range(steps):
        new[:] = old + 1
        old, new = new, old
    old += 1
    return first, old is first


def grows(x, steps):
    for _ in range(steps):
        x = np.concatenate([x, x[:, :1]], axis=1)
    return x


@pytest.mark.parametrize("function", [centres, keeps_an_alias, grows])
def test_other_loops_give_what_numpy_gives(function):
    np.testing.assert_equal(on_threads(function)(X, 9), function(X, 9))


def test_an_error_in_a_rolled_loop_is_numpys():
    def reads_too_far(x, table):
        for i in range(30):
            x = x + table[i]
        return x

    with pytest.raises(IndexError, match="index 20 is out of bounds"):
        on_threads(reads_too_far)(X, np.ones(20))


def along_rows(x):
    stack = x.reshape(-1, 2, 2) + 3 * np.eye(2)
    return (
        np.median(x, axis=1),
        np.sort(x) * 2,
        np.argsort(x.T, 0),
        np.percentile(x, [10, 90], axis=1),
        np.nanmedian(x, 1, keepdims=True),
        np.fft.rfft(x),
        np.linalg.inv(stack),
    )


def test_work_along_an_axis_that_is_not_split_needs_no_gather(matches):
    sharded = on_threads(along_rows)
    matches(sharded(X), along_rows(X))
    assert plan(sharded, X).exchanges == []


def test_a_singular_matrix_in_one_shard_raises():
    stack = np.tile(np.eye(2), (2000, 1, 1))
    stack[-1] = 0
    with pytest.raises(np.linalg.LinAlgError):
        pijit.jit(lambda x: np.linalg.inv(x), parallel=pijit.Parallel(devices=3))(stack)
