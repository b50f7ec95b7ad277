"""What the backward pass stores: nothing that it can do without, and little for a long loop."""

import subprocess
import sys

import numpy as np
import pytest

import pijit
from pijit.autodiff.backward import checkpoints
from pijit.ir.types import Array

X = np.linspace(-1, 1, 40)


def stored(graph_of, function):
    """The types of all that the gradient puts on tapes."""
    graph = graph_of(lambda x: pijit.grad(function)(x), X)
    return [v.type for op in graph.ops() if op.name == "list_append" for v in op.operands[1:]]


def test_straight_code_has_no_tape_and_no_buffer(graph_of):
    graph = graph_of(lambda x: pijit.grad(lambda x: np.sum(np.tanh(x) * x))(x), X)
    assert not {"list_new", "assign", "store"} & {op.name for op in graph.ops()}


def test_what_can_be_read_again_is_not_stored(graph_of):
    def f(x):
        total = 0.0
        for i in range(1, len(x)):
            total += np.sin(x[i] - x[i - 1]) * 3
        return total

    assert stored(graph_of, f) == []


def test_a_linear_loop_stores_nothing(graph_of):
    def f(x):
        u = x.copy()
        for _ in range(100):
            u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])
        return u @ u

    assert stored(graph_of, f) == []


def test_a_loop_stores_its_state_once(graph_of):
    def f(x):
        for _ in range(100):
            x = x + 0.1 * x * (1 - x) * (x - 0.3)
        return x.sum()

    (only,) = stored(graph_of, f)
    assert isinstance(only, Array)


def carried(x):
    u, v, probes = x, np.zeros(40), []
    for step in range(50):
        v = v - 0.1 * np.sin(u) * x
        if step % 3:
            u = u + 0.1 * v * u
        probes.append(u[3] * v[5])
    return np.sum(u * v) + sum(probes)


def in_place(x):
    u, rate = x.copy(), np.cos(x)
    inner = u[1:-1]
    while u[20] < 2:
        for _ in range(2):
            inner += 0.02 * rate[1:-1] * (1 + np.sin(u[2:] * u[:-2]))
    rate *= 2
    return np.sum(u * rate)


def swapped(x):
    old, new = x.copy(), np.zeros(40)
    if x[0] < 0:
        for _ in range(31):
            new[:] = old + 0.1 * np.sin(old[::-1] * new)
            old, new = new, old
    return old @ new


@pytest.mark.parametrize("function", [carried, in_place, swapped])
def test_a_replayed_loop_gives_the_same_gradient(oracle, graph_of, monkeypatch, function):
    whole = oracle.reverse(function, X)
    monkeypatch.setattr(checkpoints, "SEGMENT_BYTES", 256)
    graph = graph_of(lambda x: pijit.grad(function)(x), X)
    assert any(op.name == "list_pop" for op in graph.ops())
    np.testing.assert_array_equal(oracle.reverse(function, X), whole)
    if function is swapped:
        oracle.second_order(function, X)


_LONG_LOOP = """
import pathlib, numpy as np, pijit

def f(u):
    for _ in range(10_000):
        u = u - 1e-5 * u * u
    return u.sum()

u = np.linspace(0.5, 1, 10_000)
assert np.allclose(pijit.grad(f)(u), 1 / (1 + 0.1 * u) ** 2, rtol=1e-4)
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the peak is read from /proc")
def test_a_long_loop_needs_far_less_than_its_800_megabytes_of_states():
    """`getrusage` would not do: a child starts from its parent's peak."""
    ran = subprocess.run([sys.executable, "-c", _LONG_LOOP], capture_output=True, check=True)
    assert int(ran.stdout) < 400_000
