"""Derivatives at poles, roots, ties and tails, and of decompositions at repeated values."""

import math

import numpy as np
import pytest
import scipy.linalg
import scipy.special as sp
from numpy.testing import assert_allclose

import pijit

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TIMES, ZERO = np.arange(3.0), np.zeros(2)
TURN = np.linalg.qr(np.random.default_rng(4).normal(size=(3, 3)))[0]
TARGET = np.random.default_rng(0).normal(size=(3, 3))


def one_by_one(function):
    def total(x):
        found = 0.0
        for k in range(len(x)):
            found += function(x[k])
        return found

    return total


# Each has a point, and the gradient there.
FIRST = {
    "squared norm": (lambda x: np.linalg.norm(x) ** 2 + x[0], ZERO, [1, 0]),
    "cubic norm": (lambda x: np.linalg.norm(x, 3), ZERO, [0, 0]),
    "deviation of equals": (lambda x: x.std(), np.ones(2), [0, 0]),
    "root from time zero": (lambda x: np.sqrt(x[0] * TIMES).sum(), np.ones(1), [0.5 + 0.5**0.5]),
    "power from time zero": (lambda x: ((x[0] * TIMES[:2]) ** 0.25).sum(), np.ones(1), [0.25]),
    "rate from zero": (
        lambda x: np.exp(-1 / (x[0] * TIMES[:2])).sum(),
        np.ones(1),
        [1 / math.e],
    ),
    "logistic": (one_by_one(lambda v: 1 / (1 + np.exp(-v))), np.array([-800.0, 0]), [0, 0.25]),
    "secant": (one_by_one(lambda v: 1 / np.cosh(v) ** 2), np.array([800.0, -800]), [0, 0]),
    "square of a root": (lambda x: (np.sqrt(x) ** 2).sum(), ZERO, [1, 1]),
    "cosine of a root": (one_by_one(lambda v: math.cos(math.sqrt(v))), ZERO, [-0.5, -0.5]),
    "square of an angle": (lambda x: (np.arccos(x) ** 2).sum(), np.ones(2), [-2, -2]),
    "on a branch cut": (lambda x: np.arcsin(x + 0j).imag.sum(), np.array([1.25]), [4 / 3]),
    "reciprocal gamma": (lambda x: sp.rgamma(x).sum(), np.array([0.0, -3]), [1, -6]),
    "large log sum": (lambda x: np.logaddexp(x, x).sum(), np.array([1e17, -1e300]), [1, 1]),
    "normal tail": (lambda x: sp.log_ndtr(x).sum(), np.array([-1e9, 40]), [1e9, 0]),
    "scaled tail": (lambda x: sp.erfcx(x[0]), np.array([1e9]), [-1e-18 / math.sqrt(math.pi)]),
    "Dawson's tail": (lambda x: sp.dawsn(x[0]), np.array([-1e9]), [-0.5e-18]),
    "large beta": (lambda x: sp.betaln(x[0], 2.0), np.array([1e12]), [-2e-12]),
    "far angle": (lambda x: np.arctan2(x[0], x[1]), np.full(2, 1e200), [5e-201, -5e-201]),
    "near the peak of sinc": (lambda x: np.sinc(x[0]), np.array([1e-12]), [-(math.pi**2) / 3e12]),
}


@pytest.mark.parametrize("name", FIRST)
def test_a_smooth_function_has_its_derivative_in_both_modes(name):
    function, x, wanted = FIRST[name]
    direction = np.arange(1.0, len(x) + 1)

    def both(x):
        return pijit.grad(function)(x), pijit.jvp(function, (x,), (direction,))[1]

    gradient, tangent = pijit.jit(both, fullgraph=True)(x)
    assert_allclose(gradient, wanted, rtol=1e-9, atol=1e-300, equal_nan=False)
    assert_allclose(tangent, np.dot(wanted, direction), rtol=1e-9, atol=1e-300, equal_nan=False)


# Each has its Hessian at the origin.
SECOND = {
    "sinc": (lambda x: np.sinc(x).sum(), -(math.pi**2) / 3 * np.eye(2)),
    "magnitudes": (
        lambda x: np.sum(abs(x) ** 2) + abs(x[0] + 1j * x[1]) ** 2,
        4 * np.eye(2),
    ),
    "cosine of a norm": (lambda x: np.cos(np.linalg.norm(x)), -np.eye(2)),
    "softplus": (lambda x: np.sum(np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))), np.eye(2) / 4),
    "two ramps": (lambda x: np.sum(np.maximum(x, 0) ** 2 + np.minimum(x, 0) ** 2), 2 * np.eye(2)),
    "log sum of ties": (lambda x: sp.logsumexp(x), np.eye(2) / 2 - 0.25),
}


@pytest.mark.parametrize("name", SECOND)
def test_second_derivatives_at_zero(name):
    function, wanted = SECOND[name]
    assert_allclose(pijit.hessian(function)(ZERO), wanted, atol=1e-12)


@pytest.mark.parametrize(
    "function", [lambda x: np.sum(1 / (1 / x + 1)), lambda x: np.sum(np.cbrt(x) ** 3)]
)
def test_a_singularity_that_is_undone_is_refused(function):
    with pytest.raises(pijit.GradientError, match="NaN"):
        pijit.grad(function)(ZERO)
    with pytest.raises(pijit.GradientError, match="NaN"):
        pijit.jvp(function, (ZERO,), (ZERO + 1,))


def test_a_large_cutoff_has_no_second_derivative():
    with pytest.raises(pijit.GradientError, match="second derivative"):
        pijit.hessian(lambda a: np.linalg.pinv(a, 0.3).sum())(np.ones((2, 2)))


def test_a_result_that_is_not_finite_may_have_any_derivative():
    assert np.isnan(pijit.grad(lambda x: np.sqrt(x).sum())(ZERO - 1)).all()


def with_values(*values):
    return TURN @ np.diag(values) @ TURN.T


def logarithm(a):
    values, vectors = np.linalg.eigh(a)
    return np.sum((vectors[:, ::-1] * np.log(values[::-1])) @ vectors[:, ::-1].T * TARGET)


def polar_factor(a):
    left, _, right = np.linalg.svd(a)
    return np.sum(left @ right * TARGET)


@pytest.mark.parametrize("function", [logarithm, polar_factor])
def test_vectors_of_values_that_are_too_close_are_refused(function, differences):
    gradient, apart = pijit.grad(function), with_values(2, 2 + 1e-6, 3)
    assert_allclose(gradient(apart), differences(function, apart), atol=1e-6)
    for a in (with_values(2, 2, 3), with_values(2, 2 + 1e-13, 3), np.eye(3)):
        with pytest.raises(pijit.GradientError, match="equal values"):
            gradient(a)


@pytest.mark.parametrize(
    ("function", "a"),
    [
        (lambda a: (np.linalg.eigh(a)[1][:, -1] @ TARGET[0]) ** 2, with_values(0, 0, 3)),
        (lambda a: np.sum(np.linalg.eigvalsh(a) ** 3), with_values(2, 2, 3)),
        (lambda a: scipy.linalg.eigh(a, lower=False)[1][0] ** 2 @ TARGET[0], TARGET),
        (lambda a: np.linalg.eigvalsh(np.stack([a, a * a]))[:, -1].sum(), TARGET),
        (lambda a: np.sum(np.linalg.pinv(a[:2].T, rcond=0.9) * TARGET[1:]), TARGET),
        (lambda a: np.linalg.lstsq(a, a[0] ** 2, rcond=0.4)[0] @ TARGET[1], TARGET),
    ],
)
def test_other_parts_of_a_decomposition_keep_their_derivative(function, a, differences):
    assert_allclose(pijit.grad(function)(a), differences(function, a), atol=1e-6)
