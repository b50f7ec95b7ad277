"""Sliding windows, long convolutions and stacks of small matrices, in native code."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view as windows

import pijit
from pijit.tools.compare import difference

RANDOM = np.random.default_rng(0)


def native(function, *args, dynamic=None, rtol=1e-11):
    """Compares with NumPy, and checks that nothing was left to it."""
    compiled, ops = pijit.jit(function, fullgraph=True, dynamic=dynamic), []

    def watch(stage, graph):
        ops[:] = [op.name for op in graph.ops()]

    compiled._journal.on_capture = lambda capture: watch
    ours, theirs = ([np.copy(x) if np.ndim(x) else x for x in args] for _ in range(2))
    assert difference((function(*theirs), theirs), (compiled(*ours), ours), rtol) is None
    assert not {"call", "call_pure", "linalg", "matmul"} & set(ops)
    assert not compiled.stats().side_exits


def slope(function, x):
    steps = np.eye(x.size).reshape(-1, *x.shape) * 1e-6
    return np.reshape([(function(x + h) - function(x - h)) / 2e-6 for h in steps], x.shape)


def test_windows_have_numpy_s_strides(agrees, declines):
    x = RANDOM.random((5, 6))
    for array, shape, axis in [(x[0], 3, None), (x, (2, 3), None), (x.T, 5, -1), (x[::-2], 1, 0)]:
        assert "inputs" in agrees(windows, array, shape, axis)
    for shape, axis in [(0, 0), (6, 0), (-1, 1), (2, None), ((2, 2), (0, 0))]:
        declines(windows, x, shape, axis)


@pytest.mark.parametrize("dynamic", [None, True])
def test_rolling_statistics(dynamic):
    def rolling(x, k):
        v = windows(x, k)
        return v, v.std(1), v.max(-1), v.argmin(1), v[::3].sum(1), v[2, 1]

    x = RANDOM.random(90)
    x[70] = np.nan
    native(rolling, x, 19, dynamic=dynamic)


def test_windows_follow_writes_to_their_array():
    def smooth(x, image):
        v = windows(x, 20)
        x[3] = 7
        x[10:-9] = v.mean(1)
        x[:20] = v[5]
        return v.sum(0), np.einsum("ijkl->ij", windows(image, (3, 2)))

    native(smooth, RANDOM.random(64), RANDOM.random((6, 9)))


def test_neither_axis_of_a_window_is_the_inner_one():
    doubled = pijit.jit(lambda x: (windows(x, 3) * 2, windows(x, 3).T * 2), fullgraph=True)
    assert all(array.flags.c_contiguous for array in doubled(np.arange(8.0)))


def test_windows_are_read_only():
    def spoil(x):
        windows(x, 2)[0] = 1

    with pytest.raises(ValueError, match="read-only"):
        pijit.jit(spoil)(np.zeros(4))


@pytest.mark.parametrize(("dynamic", "dtype"), [(None, "f8"), (True, "f8"), (None, "i2")])
def test_long_and_varying_kernels(dynamic, dtype):
    def filters(x, h):
        return np.convolve(x, h), np.convolve(x[::2], h, "same"), np.correlate(x, h)

    x, h = ((RANDOM.random(n) * 300).astype(dtype) for n in (101, 24))
    native(filters, x, h, dynamic=dynamic)


def test_kernels_of_any_length_agree():
    compiled = pijit.jit(lambda x, h: np.correlate(x, h, "same"), fullgraph=True, dynamic=True)
    x = RANDOM.random(300)
    for count in (2, 1, 33, 256, 257, 400):
        h = RANDOM.random(count)
        np.testing.assert_allclose(compiled(x, h), np.correlate(x, h, "same"), rtol=1e-12)


def test_gradients_through_windows():
    def loss(x):
        pooled = windows(x.reshape(5, 8), (2, 3))
        filtered = np.convolve(x, x[:18], "same")
        return (filtered**2).sum() + (pooled[1:] ** 3).sum() + windows(x, 4)[2, 1]

    x = RANDOM.random(40)
    np.testing.assert_allclose(pijit.grad(loss)(x), slope(loss, x), rtol=1e-6)


def positive(*shape):
    a = RANDOM.normal(size=shape)
    return a @ a.mT + np.eye(shape[-1])


@pytest.mark.parametrize("stack", [(37,), (2, 1, 5), (1,)])
def test_stacks_of_small_matrices(stack):
    def factorise(a, b):
        solved = np.linalg.solve(a, b), np.linalg.solve(a, b[:, 0]), np.linalg.solve(b[:2], a)
        return solved, np.linalg.inv(a), np.linalg.det(a), np.linalg.cholesky(a)

    native(factorise, positive(*stack, 2, 2), positive(2, 2), rtol=1e-9)


def test_one_singular_matrix_in_a_stack_is_left_to_numpy():
    inverse, a = pijit.jit(lambda a: np.linalg.inv(a)), RANDOM.normal(size=(50, 3, 3))
    for count in (50, 21, 0, 9):
        np.testing.assert_allclose(inverse(a[:count]), np.linalg.inv(a[:count]), rtol=1e-8)
    a[17, 1] = 0
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        inverse(a)


def test_gradients_through_stacks():
    def loss(a):
        solved = np.linalg.solve(a, a[0, 0]) ** 2
        return (solved.sum() + (np.linalg.inv(a) * np.linalg.cholesky(a)).sum()) * sum(
            np.linalg.det(a)
        )

    a = positive(3, 2, 2)
    np.testing.assert_allclose(pijit.grad(loss)(a), slope(loss, a), rtol=1e-5)
