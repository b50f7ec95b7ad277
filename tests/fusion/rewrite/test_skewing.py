"""Stencils that are tiled across time steps give NumPy's bits, and others are left alone."""

import copy
import dataclasses

import numpy as np
import pytest

import pijit
from pijit.ir.evaluator import evaluate
from pijit.target import Target


@pytest.fixture(autouse=True)
def narrow_bands(monkeypatch):
    small = {"band_bits": 2, "skewed_elements": 1, "skewed_vector_elements": 1, "threaded_work": 9}
    target = dataclasses.replace(Target.host(), **small)
    monkeypatch.setattr(Target, "host", lambda: target)
    monkeypatch.setenv("PIJIT_NUM_THREADS", "3")


def two_buffers(u, v, steps):
    for _ in range(steps):
        v[2:-1] = u[:-3] - 0.5 * u[3:]
        u[1:-1] = 0.5 * (v[2:] + v[:-2])


def in_place(u, v, steps):
    for t in range(steps):
        v[1:] += u[:-1]
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, 2:]) + v[2:, 2:] / (t + 1)


def with_boundaries(u, v, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] += 0.1 * (u[:-2, 1:-1] + u[2:, 1:-1] - 2 * u[1:-1, :-2]) - v[1:-1, 1:-1]
        u[:, -1] = u[:, -2]
        u[0] = u[1]
        u[-1] = u[-3]


def with_a_source_and_a_probe(e, h, steps):
    trace = np.zeros(50)
    for t in range(len(trace)):
        h[:-1] += 0.5 * (e[1:] - e[:-1])
        e[1:] += 0.5 * (h[1:] - h[:-1])
        e[40] += 0.01 * t
        trace[t] = e[47]
    return trace


def swapping(u, v, steps):
    for _ in range(steps):
        v[1:-1] = 0.5 * (u[2:] + u[:-2]) - 0.25 * v[1:-1]
        u, v = v, u
    return u


def periodic(u, v, steps):
    for _ in range(steps):
        u[1:-1] = 0.5 * (u[2:] + u[:-2])
        u[0] = u[-2]


def with_a_stale_element(u, v, steps):
    for _ in range(steps):
        old = u[5]
        u[1:-1] = 0.5 * (u[2:] + u[:-2])
        u[6] = old


def driven_by_an_element(u, v, steps):
    for _ in range(steps):
        v[1:-1] = u[2:] - u[:-2] + u[5]
        u[1:-1] = 0.3 * v[2:]


def check(function, shape, **options):
    """Gives the graph, if it is skewed."""
    compiled, graphs = pijit.jit(function, fullgraph=True, **options), []
    compiled._journal.on_capture = lambda captured: graphs.append(captured.graph)
    for steps in (38, 0, 1, 7):
        ours = [*np.random.default_rng(steps).random((2, *shape)), steps]
        theirs = copy.deepcopy(ours)
        np.testing.assert_equal((compiled(*ours), ours), (function(*theirs), theirs))
    assert compiled.stats().side_exits == 0
    kernels = [op for op in graphs[0].ops() if op.name == "kernel"]
    return graphs[0] if any(op.attrs["schedule"].skew for op in kernels) else None


@pytest.mark.parametrize(
    ("function", "shape", "dynamic"),
    [
        (two_buffers, (1001,), False),
        (two_buffers, (300, 9), True),
        (in_place, (333, 11), False),
        (in_place, (333, 11), True),
        (with_boundaries, (300, 13), False),
        (with_a_source_and_a_probe, (500,), False),
        (swapping, (777,), False),
        (swapping, (300, 5), True),
    ],
)
def test_a_band_of_rows_goes_through_many_steps(function, shape, dynamic):
    assert check(function, shape, dynamic=dynamic)


@pytest.mark.parametrize("function", [periodic, with_a_stale_element, driven_by_an_element])
def test_a_row_that_needs_a_distant_one_or_an_old_one_keeps_its_order(function):
    assert not check(function, (500,))


def test_the_evaluator_swaps_too():
    graph, (u, v) = check(swapping, (200,)), np.random.default_rng(1).random((2, 200))
    wanted = swapping(u.copy(), v.copy(), 9)
    np.testing.assert_array_equal(evaluate(graph, u, v, np.int64(9))[0], wanted)


def test_arrays_that_overlap_are_not_skewed():
    ours, theirs = (np.random.default_rng(2).random(1100) for _ in range(2))
    pijit.jit(two_buffers)(ours[:1000], ours[100:], 20)
    two_buffers(theirs[:1000], theirs[100:], 20)
    np.testing.assert_array_equal(ours, theirs)
