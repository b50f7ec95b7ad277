"""Idioms of real programs, compiled whole and compared with plain Python."""

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.spatial import distance

import pijit

GRID = np.arange(24.0).reshape(4, 6) % 7


def assert_alike(ours, theirs):
    assert type(ours) is type(theirs)
    if type(ours) is tuple:
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair)
        return
    np.testing.assert_allclose(ours, theirs, rtol=1e-14, strict=True)
    assert ours.strides == theirs.strides
    assert (ours.base is None) == (theirs.base is None)


def nearest_column(x):
    return x[:, x[0].argmax()] * 2


def owners(x):
    return x.sum(1, keepdims=True), x.T.ravel(), x.T.flatten(), x.repeat(2, 0), x.T.reshape(-1)


def traced_back(x):
    path = [0]
    for row in x:
        path.append(row.argmax())
    return np.array(path[::-1]), np.array(path[1::2]), np.array(path[-4:-1:3])


def seeded(x):
    first, second = np.random.RandomState(1), np.random.RandomState(1)
    third = np.random.Generator(np.random.PCG64(2))
    return first.rand(3), second.rand(2), first.rand(2), third.random(2)


def normal(x):
    tails = stats.norm.cdf(x, 3), stats.norm.sf(x[0, 1], scale=2.0), stats.t.cdf(x, 4)
    return tails, stats.norm.pdf(x.T, x[:, 0], 1.5), stats.norm.logpdf(x, scale=x[0] + 1)


def scipys_long_tail(x):
    return distance.cdist(x, x), integrate.cumulative_trapezoid(x), stats.rankdata(x[0])


def blocks(x):
    return np.block([[x, np.ones((len(x), 1), int)], [x[0], 2]])


@pytest.mark.parametrize(
    "function", [nearest_column, owners, traced_back, seeded, normal, scipys_long_tail, blocks]
)
def test_it_runs_whole(function):
    compiled = pijit.jit(function, fullgraph=True)
    assert_alike(compiled(GRID), function(GRID))
    assert compiled.stats().side_exits == 0


def test_a_transpose_with_a_size_of_one_is_reshaped_in_native_code():
    def shuffle(y, stages):
        for stage in range(stages):
            halves = y.reshape(2**stage, 2, 2 ** (stages - stage - 1))
            y[:] = halves.transpose(1, 0, 2).reshape(-1) + stage
        return y

    compiled = pijit.jit(shuffle, fullgraph=True)
    assert_alike(compiled(np.arange(512.0), 9), shuffle(np.arange(512.0), 9))
    assert (compiled.stats().compiles, compiled.stats().side_exits) == (1, 0)


def test_splitting_the_axes_of_a_crop_needs_no_learning():
    def pool(x):
        rows, columns = x.shape[0] // 2, x.shape[1] // 2
        return x[: 2 * rows, : 2 * columns].reshape(rows, 2, columns, 2).max((1, 3))

    compiled = pijit.jit(pool, fullgraph=True, dynamic=True)
    for x in (GRID, GRID.T.copy(), np.eye(7), np.eye(12)):
        assert_alike(compiled(x), pool(x))
    assert (compiled.stats().compiles, compiled.stats().side_exits) == (1, 0)


def test_overlapping_arguments_are_read_as_they_are_written():
    def copy(target, source):
        target[:] = source

    compiled = pijit.jit(copy, fullgraph=True)
    compiled(np.zeros(6), np.arange(12.0)[::2])
    assert compiled.stats().side_exits == 0
    for _ in range(5):
        ours, theirs = np.arange(12.0), np.arange(12.0)
        compiled(ours[1:7], ours[::2])
        copy(theirs[1:7], theirs[::2])
        np.testing.assert_array_equal(ours, theirs)
    assert compiled.stats().side_exits < 5


def test_an_argument_with_a_stride_of_zero_has_no_say_in_the_order():
    def combine(x, y):
        return x.astype(np.float32), x[:, 1:] + y[:, 1:], x * 2

    compiled, turned = pijit.jit(combine, fullgraph=True), np.asfortranarray(GRID)
    gapped = np.ones((8, 6))[::2]
    gapped.flags.writeable = False
    assert_alike(compiled(gapped, turned), combine(gapped, turned))
    assert compiled.stats().side_exits == 0
    repeated = np.broadcast_to(GRID[0], GRID.shape)
    for _ in range(5):
        assert_alike(compiled(repeated, turned), combine(repeated, turned))


def test_a_write_through_einsum_s_view_reaches_the_gradient():
    def scaled_diagonal(x):
        a = np.outer(x, x)
        diagonal = np.einsum("ii->i", a)
        diagonal *= x
        return a.sum()

    x = np.array([2.0, 3.0])
    value, gradient = pijit.value_and_grad(scaled_diagonal)(x)
    assert value == scaled_diagonal(x)
    np.testing.assert_allclose(gradient, 3 * x**2 + 2 * x[::-1])


@pytest.mark.parametrize("add", [np.logaddexp, np.logaddexp2])
def test_an_impossible_term_in_log_space_has_no_gradient(add):
    gradient = pijit.grad(lambda a: add(add(a[0] - np.inf, -np.inf), a[1]))(np.ones(2))
    np.testing.assert_array_equal(gradient, [0, 1])
