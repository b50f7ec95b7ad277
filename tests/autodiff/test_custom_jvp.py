"""A `custom_jvp` serves every mode and order of derivative."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import struve

import pijit

X = np.array([0.5, 1.0, 2.0])


@pijit.custom_jvp
def odd_sine(x):
    """Its rule is twice the true one, so that each use of it shows."""
    return np.sin(x)


@odd_sine.defjvp
def _(primals, tangents):
    return odd_sine(*primals), 2 * (np.cos(primals[0]) + odd_sine(*primals) * 0) * tangents[0]


def test_both_modes_use_the_rule():
    assert (odd_sine(X) == pijit.jit(odd_sine)(X)).all()
    assert_allclose(pijit.grad(lambda x: odd_sine(x * x).sum())(X), 4 * X * np.cos(X * X))
    assert_allclose(pijit.jvp(odd_sine, (X,), (X,)), (np.sin(X), 2 * np.cos(X) * X))


def test_each_order_uses_the_rule():
    @pijit.custom_jvp
    def growth(x):
        return np.exp(x)

    growth.defjvps(lambda t, y, x: 3 * y * t)
    assert_allclose(pijit.grad(pijit.grad(growth))(0.5), 9 * np.exp(0.5))
    assert_allclose(pijit.grad(pijit.grad(pijit.grad(growth)))(0.5), 27 * np.exp(0.5))
    assert_allclose(pijit.hessian(lambda x: odd_sine(x).sum())(X), np.diag(-2 * np.sin(X)))


def test_a_function_with_no_derivative_and_its_fixed_arguments():
    @functools.partial(pijit.custom_jvp, nondiff_argnums=(0,))
    def h(order, x, scale=2):
        return scale * struve(order, x)

    @h.defjvp
    def _(order, primals, tangents):
        (x, scale), (dx, dscale) = primals, tangents
        slope = struve(order - 1, x) - order / x * struve(order, x)
        return h(order, x, scale), scale * slope * dx + struve(order, x) * dscale

    wanted = (h(1, X + 1e-6) - h(1, X - 1e-6)) / 2e-6
    assert_allclose(pijit.grad(lambda x: h(1, x).sum())(X), wanted, 1e-6)
    assert_allclose(pijit.grad(lambda s: h(1, 0.5, scale=s))(3.0), struve(1, 0.5))


def test_what_the_function_captures_keeps_its_derivative():
    weight = np.array([3.0])

    @pijit.custom_jvp
    def scaled(x):
        return weight * x

    scaled.defjvp(lambda primals, tangents: (scaled(*primals), -tangents[0]))
    of_x, of_weight = pijit.grad(lambda x: scaled(x).sum(), weights=weight)(X)
    assert_allclose([*of_x, *of_weight], [-1, -1, -1, X.sum()])


def test_a_missing_or_misshapen_rule_is_refused():
    bare, short = pijit.custom_jvp(lambda x: x * x), pijit.custom_jvp(lambda x: x * x)
    short.defjvp(lambda primals, tangents: (short(*primals), tangents[0][1:]))
    with pytest.raises(pijit.GradientError, match="defjvp was not called"):
        pijit.grad(bare)(1.0)
    with pytest.raises(pijit.GradientError):
        pijit.grad(lambda x: short(x).sum())(X)


def test_a_write_to_an_argument_is_not_lost():
    @pijit.custom_jvp
    def doubled(x):
        x *= 2
        return x.sum()

    doubled.defjvps(lambda t, y, x: 2 * t.sum())
    with pytest.raises((pijit.GradientError, ValueError)):
        pijit.grad(lambda x: doubled(x) + x[0])(X.copy())
