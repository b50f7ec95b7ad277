"""Programs whose gradient could be silently wrong: each is either right or refused."""

import collections
import math
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.ndimage
import scipy.sparse
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose

import pijit
from pijit.autodiff.backward import checkpoints

X = np.array([0.3, -0.7, 1.1, 0.5, -1.3, 0.9])
DATA = np.array([0.5, 1.0, np.nan, -2.0, 0.25, 3.0])
SHARES = np.sin(np.arange(1.0, 40.0))


def weighted(function):
    def total(x):
        flat = np.ravel(function(x))
        return np.sum(flat * SHARES[: flat.size])

    return total


def constant_written_through_a_view(x):
    factor = np.arange(6.0)
    product = factor * x
    factor.ravel("K")[:] = 1
    return product


def view_of_a_constant_written_later(x):
    factor = np.arange(6.0)
    product = factor.ravel("K") * x
    factor += 1
    return product


def keys_of_a_dict(x):
    table = {}
    for value in x:
        table[2 * value] = 1
    return sum([key * key for key in table])


def into_buffers(x):
    matrix, product = np.ones((6, 6)), np.zeros(6)
    np.fill_diagonal(matrix, x)
    np.dot(matrix, x, out=product)
    return product


RIGHT = {
    "into_buffers": into_buffers,
    "uneven_gradient": lambda x: np.gradient(x, np.cumsum(x * x)),
    "chebval": lambda x: np.polynomial.chebyshev.chebval(x, x[:4]),
    "legval": lambda x: np.polynomial.legendre.legval(x, x[:4]),
    "svd": lambda x: scipy.linalg.svd(x.reshape(2, 3), full_matrices=False)[1],
    "svdvals": lambda x: scipy.linalg.svdvals(x.reshape(2, 3)),
    "pinv": lambda x: scipy.linalg.pinv(x.reshape(2, 3)),
    "eigvalsh": lambda x: scipy.linalg.eigvalsh(np.outer(x, x) + np.diag(x)),
    "nansum": lambda x: np.nansum((x - DATA) ** 2),
    "nanstd": lambda x: np.nanstd(x * DATA),
    "masked": lambda x: ((x[0] * DATA) ** 2)[~np.isnan(DATA)],
    "sliced": lambda x: ((x - DATA) ** 2)[3:],
    "far_from_the_log": lambda x: np.where(x > 0, np.tanh(2 * np.log(x) + 1) ** 2, 0),
    "one_axis": lambda x: scipy.fft.fftn(x.reshape(2, 3), axes=0).real,
    "one_length": lambda x: scipy.fft.fftn(x.reshape(2, 3), s=4, axes=1).imag,
    **{
        function.__name__: function
        for function in (
            constant_written_through_a_view,
            view_of_a_constant_written_later,
            keys_of_a_dict,
        )
    },
}


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", RIGHT)
def test_agrees_with_differences(name):
    function = weighted(RIGHT[name])
    wanted = [(function(X + step) - function(X - step)) / 2e-6 for step in np.eye(6) * 1e-6]
    assert_allclose(pijit.grad(function)(X), wanted, atol=1e-7, equal_nan=False)


def through_flat(y, x):
    y += x
    y.flat[::2] = 0.0


def through_nditer(y, x):
    y += x
    for element in np.nditer(y, op_flags=["readwrite"]):
        element *= 2


WRITES = {
    "output": lambda y, x: scipy.ndimage.convolve1d(x, np.ones(3), output=y),
    "place": lambda y, x: np.place(y, DATA > 0, x),
    "shuffle": lambda y, x: np.random.default_rng(0).shuffle(np.add(x, y, out=y)),
    "as_strided": lambda y, x: np.add(x, 1, out=as_strided(y, (6,), (8,))),
    "flat": through_flat,
    "nditer": through_nditer,
}


@pytest.mark.parametrize("name", WRITES)
def test_a_write_with_no_derivative_is_refused_even_if_it_changes_no_value(name):
    write = WRITES[name]

    def function(x):
        y = np.zeros(6)
        write(y, x)
        return y @ X

    with pytest.raises(pijit.GradientError, match=r"wrote to an array|through a view"):
        pijit.grad(function)(np.zeros(6))


def test_padding_by_value_is_refused():
    with pytest.raises(pijit.GradientError, match="this form of pad"):
        pijit.grad(lambda x: np.pad(x, 2, mode="maximum").sum())(X)


def test_an_older_container_read_by_another_name_is_refused():
    def by_a_method(x, first, second):
        first.append(2 * x)
        return second[-1]

    def by_a_call(x, first, second):
        first[0] = 2 * x
        return math.fsum(second)

    for function, kind in ((by_a_method, collections.deque), (by_a_call, list)):
        gradient, shared = pijit.grad(function), kind([1.0])
        assert gradient(1.0, kind([1.0]), kind([1.0])) == 0
        with pytest.raises(pijit.GradientError, match="read back"):
            gradient(1.0, shared, shared)


def test_a_replay_would_miss_a_write_through_a_view(monkeypatch):
    monkeypatch.setattr(checkpoints, "SEGMENT_BYTES", 64)

    def function(x):
        y, decaying = x * 1, np.ones(6)
        view = decaying.ravel("K")
        for _ in range(20):
            y = y * view
            decaying *= 0.99
        return y.sum()

    assert_allclose(pijit.grad(function)(X), function(np.ones(6)) / 6)


def test_a_view_of_a_weight_is_refused_whenever_it_is_met():
    weight, holder = np.arange(4.0), SimpleNamespace(array=np.ones(2))
    later = pijit.grad(lambda x: holder.array.sum() * weight.sum() * x, weights=weight)
    assert_allclose(later(1.0)[1], 2)
    holder.array, halves = weight[:2], [weight[:2], weight[2:]] * 10
    in_a_list = pijit.grad(lambda x: sum([half.sum() * x for half in halves]), weights=weight)
    matrix = scipy.sparse.eye_array(2, format="csr")
    of_entries = pijit.grad(lambda x: (matrix @ np.full(2, x)).sum(), weights=matrix.data)
    for gradient in (later, in_a_list, of_entries):
        with pytest.raises(pijit.GradientError, match="view of a weight"):
            gradient(1.0)


@pytest.mark.parametrize("kind", [list, lambda arrays: dict(enumerate(arrays))])
def test_weights_in_a_container_outlast_writes_to_other_containers(kind):
    first, second, history, latest = np.ones(2), np.full(2, 3.0), [], {}

    def function(x):
        loss = first @ second * x
        history.append(loss)
        latest["loss"] = loss
        return loss

    _, found = pijit.grad(function, weights=kind([first, second]))(1.0)
    assert_allclose([found[0], found[1]], [second, first])
    assert history == [latest["loss"]] == [6]


def test_an_argument_named_twice_is_refused():
    with pytest.raises(pijit.GradientError, match="twice"):
        pijit.grad(math.sin, (0, -1))(1.0)


def complex_powers(x):
    total = 0.0
    for k in range(len(x)):
        total += abs((x + 1j) ** (k - 1)).sum() + abs((x + 1j) ** (k / 2)).sum()
    return total


def one_column_into_another(x):
    table = np.stack([x, x * x], 1)
    table[:, 0][x < 0] = table[:2, 1]
    return table


def clipped_into_itself(x):
    doubled = x * 2
    return np.maximum(doubled, 0.5, doubled)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "function",
    [
        complex_powers,
        clipped_into_itself,
        one_column_into_another,
        lambda x: np.diag(x[:3], np.int32(1)),
        lambda x: np.var(x, ddof=np.int8(1)),
    ],
)
def test_an_argument_that_numpy_treats_specially_keeps_its_gradient(oracle, function):
    oracle.reverse(weighted(function), X)


@pytest.mark.parametrize(
    ("function", "bad", "error", "wanted"),
    [
        (lambda a: np.linalg.inv(a).sum(), 0.0, np.linalg.LinAlgError, -np.ones((2, 2))),
        (lambda a: np.linalg.cholesky(a)[0, 0], -1.0, np.linalg.LinAlgError, [[0.5, 0], [0, 0]]),
        (lambda a: float(a[0, 0]) ** 3.0, 1e200, OverflowError, [[3, 0], [0, 0]]),
    ],
)
def test_a_bad_input_raises_its_own_error_and_spoils_no_later_call(function, bad, error, wanted):
    gradient = pijit.grad(function)
    for _ in range(2):
        with pytest.raises(error):
            gradient(bad * np.eye(2))
        assert_allclose(gradient(np.eye(2)), wanted)
