"""Inside a derivative, a library function gives its own result, raises its error, or is refused."""

import math

import numpy as np
import pytest
from scipy import integrate, linalg, signal, special

import pijit

X = np.random.default_rng(0).normal(size=(3, 4))
SHARES = np.sin(np.arange(1.0, 100.0))
GAPS = np.where(np.eye(3, 4) > 0, np.nan, 0)
FALLING = np.array([4, 3, 1, 0], np.uint8)


def weighted(function):
    def total(x):
        flat = np.ravel(function(x))
        return np.sum(np.sin(flat) * SHARES[: flat.size])

    return total


def stack(x):
    return x[:, :3, None] * x[None, :, 1:] + 2 * np.eye(3)


def tripled_through(subscripts, array):
    view = np.einsum(subscripts, array, optimize=True)
    view[...] = view * 3
    return array


def viewed_before_a_write(x):
    array = x * 1
    view = np.einsum("ij->ji", array, optimize=True)
    array *= 3
    return view


def transformed_along_no_axis(x):
    array = x * 1
    same = np.fft.fftn(array, axes=())
    array *= 3
    return same


RIGHT = {
    "write to a diagonal": lambda x: tripled_through("ii->i", x[:, :3] * 1),
    "write under a view": viewed_before_a_write,
    "einsum of no axes": lambda x: np.einsum("->", np.array(x[0, 0])),
    "einsum of a list": lambda x: np.einsum("i,i", [1.0, 2, 3, 4], x[0], optimize=True),
    "blocks": lambda x: np.block([[x, x * 2], [x[0], x[1]]]),
    "a chain of products": lambda x: np.linalg.multi_dot([x[:, 0], x, x.T, x]),
    "quantiles of NaN": lambda x: np.nan_to_num(np.quantile(x + GAPS, [0.3, 0.1], axis=0)),
    "a huge term of no weight": lambda x: special.logsumexp(
        x + np.array([0, 0, 0, 1000.0]), 1, np.array([1, 1, 1, 0.0])
    ),
    "unsigned coordinates": lambda x: np.gradient(x[0], FALLING),
    "a cutoff past one": lambda x: np.linalg.lstsq(x.T, x[0] ** 2, 2.0)[0],
    "repeated points": lambda x: integrate.simpson(x[0], np.array([0, 1, 1, 3.0])),
    "a Hermitian diagonal": lambda x: linalg.solve(x[:, :3] * (1 + 1j), x, assume_a="her").imag,
    "the other triangle of a factor": lambda x: linalg.cho_factor(x @ x.T + np.eye(3))[0],
    "a distance that drops a part": lambda x: math.dist(x[0] + 1j * x[1], x[2]),
    "a definite matrix": lambda x: linalg.solve(x @ x.T + np.eye(3), x, assume_a="pos"),
    "an exact sum of a generator": lambda x: math.fsum(v * v for v in x[0]),
}
REFUSED = {
    "a conjugated copy": lambda x: linalg.toeplitz(x[0] + 1j * x[1]).imag,
    "a transform that is a view": transformed_along_no_axis,
    "write to a stack's diagonal": lambda x: tripled_through("iij->ij", stack(x)),
    "blocks three deep": lambda x: np.block([[[x, x]]]),
    "a product of stacks": lambda x: np.linalg.multi_dot([stack(x), stack(x)]),
    "no such transpose": lambda x: linalg.solve_triangular(x[::-1, :3], x, 4),
    "a mode by number": lambda x: np.convolve(x[0], x[1, :2], 0),
    "a stack of right sides": lambda x: linalg.solve_banded((1, 1), x[:, :3], stack(x)),
}
MISTAKES = {
    "one factor": lambda x: np.linalg.multi_dot([x]),
    "a negative quantile": lambda x: np.quantile(x, [-0.3, 0.2]),
    "a sum of rows": lambda x: math.fsum(x),
    "points of two spaces": lambda x: math.dist(x[0], x[1, :1]),
    "no such mode": lambda x: np.convolve(x[0], x[1], "other"),
    "no such norm": lambda x: np.linalg.norm(x, 3),
    "no such structure": lambda x: linalg.solve(x[:, :3], x, assume_a="other"),
    "an indefinite matrix": lambda x: linalg.solve(x[:, :3] - 9, x, assume_a="pos"),
    "neither fits the other": lambda x: signal.convolve(x, x.T, "valid"),
    "images of one axis": lambda x: signal.convolve2d(x[0], x[1]),
    "a matrix with NaN": lambda x: linalg.solve((x + GAPS)[:, :3], x),
    "an infinite right side": lambda x: linalg.cho_solve((np.eye(3), True), x + np.inf),
    "too few points": lambda x: integrate.cumulative_trapezoid(x[0], x[1, :2]),
}


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("name", RIGHT)
def test_value_and_gradient_are_the_library_s(oracle, name):
    oracle.reverse(weighted(RIGHT[name]), X)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: math.fsum([1e17, x[0, 2], -1e17]),
        lambda x: linalg.cho_factor(x @ x.T)[0],
        lambda x: linalg.expm(x[:, :3]),
        lambda x: linalg.eigh(x[:, :3])[1],
    ],
)
def test_the_value_is_the_library_s_to_the_last_bit(function):
    whole = np.rint(X * 3)
    value, pullback = pijit.vjp(function, whole)
    np.testing.assert_array_equal(value, function(whole))
    assert pullback(value)[0].any()


@pytest.mark.parametrize("name", REFUSED)
def test_a_form_that_is_not_covered_is_refused(name):
    function = weighted(REFUSED[name])
    assert np.isfinite(function(X))
    with pytest.raises(pijit.GradientError):
        pijit.grad(function)(X)


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_raises_the_library_s_error(name):
    function = weighted(MISTAKES[name])
    with pytest.raises((ValueError, TypeError)) as plain:
        function(X)
    with pytest.raises(plain.type) as derived:
        pijit.grad(function)(X)
    assert derived.type is plain.type


def test_a_contraction_with_an_infinity_has_numpys_value():
    def f(w, v):
        return np.einsum("i,ij,j->", w, np.ones((2, 2)), v)

    both, w = pijit.value_and_grad(f), np.array([2.0, -1.0])
    assert np.isnan(both(w, np.array([np.inf, 1.0]))[0])
    value, gradient = both(w, np.array([3.0, 1.0]))
    assert (value, gradient.tolist()) == (4, [4, 4])


@pytest.mark.parametrize(
    "largest", [np.fmax, np.fmin, lambda a, b: np.fmax.reduce(np.stack([a, b]), axis=0)]
)
def test_zeros_that_tie_have_numpys_signs(largest):
    def f(w, zeros):
        chosen = largest(zeros, -zeros)
        return (np.copysign(1, chosen) * w).sum() + largest(w * zeros, -zeros).sum()

    zeros = np.tile([0.0, -0.0, -0.0], 7)
    gradient = pijit.grad(f)(np.ones(21), zeros)
    np.testing.assert_array_equal(gradient, np.copysign(1, largest(zeros, -zeros)))
