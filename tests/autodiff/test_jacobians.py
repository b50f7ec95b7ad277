"""A tall Jacobian is made by columns, unless the function cannot be repeated."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pijit
from pijit.autodiff import jacobians

TIMES = np.linspace(0, 1, 40)


@pytest.fixture
def modes(monkeypatch):
    used = []
    for name in ("_by_columns", "_by_rows"):
        real = getattr(jacobians, name)
        monkeypatch.setattr(jacobians, name, lambda *a, f=real, n=name: (used.append(n), f(*a)))
    return used


def test_many_residuals_of_few_parameters(modes, differences):
    def model(p, shift, t):
        curve = np.empty(len(t))
        for k in range(len(t)):
            curve[k] = p[0, 0] * np.exp(-p[0, 1] * t[k]) + shift
        return curve[t > 0.1], p.sum() * shift

    p, jacobian = np.array([[2.0, 0.5]]), pijit.jacobian(model, (0, 1))
    (by_p, by_shift), (last_by_p, last_by_shift) = jacobian(p, 0.25, TIMES)
    assert_allclose(by_p, differences(lambda p: model(p, 0.25, TIMES)[0], p), 1e-6)
    assert (by_shift == np.ones(36)).all() and by_p.flags.c_contiguous
    assert (last_by_p.tolist(), last_by_shift) == ([[0.25, 0.25]], 2.5)
    assert set(modes) == {"_by_columns"}


def test_a_function_that_writes_runs_once(modes):
    def model(p, calls):
        calls += 1
        return p[0] * TIMES + p[1]

    calls = np.zeros(1)
    assert_allclose(pijit.jacobian(model)(np.ones(2), calls), np.c_[TIMES, np.ones(40)])
    assert (calls[0], set(modes)) == (1, {"_by_rows"})


def test_the_derivative_of_a_tall_jacobian():
    tall = pijit.jacobian(lambda p: np.exp(p[0] * TIMES))
    found = pijit.grad(lambda p: tall(p).sum())(np.array([0.5]))
    assert_allclose(found, (TIMES**2 * np.exp(0.5 * TIMES)).sum())
