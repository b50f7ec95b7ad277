"""Derivatives through SciPy's distributions, splines, solvers and integrators."""

import itertools
import logging
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, interpolate, linalg, optimize, sparse, special, stats
from scipy.sparse.linalg import spsolve

import pijit
from pijit.capture.prelude.libraries import purity

X = np.array([0.3, 0.7, 1.1, 1.9])
TIMES = np.linspace(0, 2, 5)
STACK = np.random.default_rng(0).normal(size=(3, 2, 4))
SPLINE = interpolate.make_interp_spline(TIMES, np.cos(TIMES))
TIGHT = {"rtol": 1e-11, "atol": 1e-12}


def densities(x):
    reals = stats.t.logpdf(x, x[0] + 2, x[1], x[2]) + stats.gamma.pdf(x - 1, x[0] + 2, scale=x[2])
    counts = stats.binom.logpmf(2, 5, x / 2) + stats.poisson.cdf(3, x)
    return (reals + counts + stats.beta(x[0], 2).pdf(x / 2) + stats.t.sf(x, 3)).sum()


def normals(x):
    return stats.multivariate_normal(x * x, np.eye(4) + np.outer(x, x)).logpdf(STACK[0]).sum()


def bessels(x):
    return (special.ive(1, x) + special.kve(1, x) + special.yn(1, x) + special.k1e(x)).sum()


def rare_forms(x):
    return (np.dot(2.0, x) * np.vstack(STACK[0] * x)).sum() + np.hstack(STACK * x)[1, 2]


def equations(x):
    a, q = x.reshape(2, 2) / 4, np.outer(x[:2], x[2:])
    steady = linalg.solve_continuous_lyapunov(a, q) + linalg.solve_discrete_lyapunov(a, q)
    return (STACK[0, :, :2] * (steady + linalg.solve_sylvester(a, a.T + 1, q))).sum()


def spline(x):
    fitted = interpolate.CubicSpline(TIMES[1:], x * x, bc_type="natural")
    return (SPLINE(x) * fitted(x, 1)).sum()


def roots(x):
    return optimize.root(lambda y: y**3 + y[::-1] * x[2] / 9 - x[:2], np.ones(2), tol=1e-12).x[0]


def tail(x):
    return integrate.quad(lambda u, a: np.exp(-a * u * u), -np.inf, x[3], args=(x[0],))[0]


def decay(x):
    def rates(y, t, k):
        return [-k[0] * y[0], y[0] * k[1] - y[1] * t]

    return integrate.odeint(rates, x[2:], TIMES * x[0], args=(x,), **TIGHT)[:, 1].sum()


def triplets(x):
    matrix = sparse.coo_array((x * x, ([0, 1, 1, 1], [2, 0, 2, 2])), shape=(2, 4)).tocsr()
    return (matrix @ x)[1] + (matrix.T @ STACK[0])[2, 1] + matrix.toarray()[1, 2]


def conduction(x):
    matrix = sparse.diags([-x[1:], 3 + x, -1.0], [-1, 0, 1], (4, 4), format="csr")
    return spsolve(matrix, np.sin(x))[2]


def shares(x):
    return stats.dirichlet.logpdf(x[:3] / 5, x + 1)


def more_forms(x):
    cube = STACK[:2] * x
    spectrum = abs(np.fft.fft(cube, n=len(x) + int(x[3]))).sum()
    repeated = np.einsum(cube, (0, 0, 1), x, (1,), ()) + np.trace(cube, 1, 1, 2)[1]
    return spectrum + repeated + np.linalg.norm(cube * (1 + x * 1j), "nuc", (2, 0))[1]


@pytest.mark.parametrize(
    "function",
    [
        *(densities, normals, shares, bessels, rare_forms, more_forms, spline),
        *(equations, roots, tail, decay, triplets, conduction),
    ],
)
def test_against_differences(function, differences):
    value, gradient = pijit.value_and_grad(function)(X)
    assert_allclose(value, function(X), 1e-12)
    assert_allclose(gradient, differences(function, X), 1e-5, 1e-5)


def test_a_root_has_a_second_derivative():
    def cube_root(c):
        return optimize.brentq(lambda y: y**3 - c, 0, 9, xtol=1e-14)

    assert_allclose(pijit.grad(pijit.grad(cube_root))(8.0), -2 / 9 * 8 ** (-5 / 3))


def test_a_state_at_rest_has_the_sensitivity_of_one_that_moves():
    def response(force):
        path = integrate.solve_ivp(lambda t, y: force * np.cos(40 * t) - y, (0, 3), [0.0])
        return path.y[0, -1], path

    slope, path = pijit.grad(response, has_aux=True)(0.0)
    assert_allclose(slope, (np.cos(120) + 40 * np.sin(120) - np.exp(-3)) / 1601, 1e-3)
    assert path.success and path["nfev"] == response(0.0)[1].nfev


def test_forms_that_have_no_derivative_are_refused():
    def dense(k):
        return integrate.solve_ivp(lambda t, y: -k * y, (0, 1), [1.0], dense_output=True).sol(1)[0]

    with pytest.raises(pijit.GradientError):
        pijit.grad(dense)(1.0)
    with pytest.raises(pijit.GradientError, match="found no root"):
        pijit.grad(lambda c: optimize.fsolve(lambda y: y * y + c, 1.0)[0])(1.0)


def test_other_uses_of_moving_entries_are_refused():
    def squared(x):
        matrix = sparse.csr_array((x, [0, 1, 0, 1], [0, 2, 4]))
        return ((matrix * matrix) @ x[:2]).sum()

    with pytest.raises(pijit.GradientError):
        pijit.grad(squared)(X)


CALLS, SCRATCH, STREAM, TICKS = 0, np.zeros(1), np.random.default_rng(0), itertools.count()


def counts():
    global CALLS
    CALLS += 1
    return 0.0


def fills():
    SCRATCH[0] += 1
    return 0.0


@pytest.mark.parametrize(
    "effect",
    [
        counts,
        fills,
        lambda: 1e-12 * STREAM.random(),
        lambda: 0 * np.random.normal() + 0 * random.random(),
        lambda: 1e-12 * np.random.default_rng().random(),
        lambda: 0 * next(TICKS),
    ],
)
def test_a_callback_with_side_effects_is_noticed(effect):
    with pytest.raises(pijit.GradientError, match="calls its callback again"):
        purity.solved(optimize.brentq, lambda y: y - 1 + effect(), 0, 3)


@pytest.mark.parametrize(
    "solve",
    [
        lambda f: optimize.brentq(f, -9, 9),
        lambda f: integrate.quad(f, 0, 1)[0],
        lambda f: integrate.solve_ivp(lambda t, y: f(y), (0, 1), [1.0]).y[0, -1],
    ],
)
def test_a_callback_that_counts_its_calls_is_refused(solve):
    def counted(k):
        calls = 0

        def callback(y):
            nonlocal calls
            calls += 1
            return k - y

        return solve(callback) * calls

    with pytest.raises(pijit.GradientError, match="side effects"):
        pijit.grad(counted)(1.0)


@pytest.mark.parametrize("report", [print, logging.getLogger(__name__).info])
def test_a_callback_is_refused_only_if_it_gives_output(report):
    def gap(y, k, limit):
        if y > limit:
            report("far")
        return y - k

    slope = pijit.grad(lambda k, limit: optimize.brentq(gap, 0, 9, (k, limit)))
    assert slope(2.0, 10.0) == 1
    with pytest.raises(pijit.GradientError, match="output from a solver's callback"):
        slope(2.0, 1.0)


def test_the_program_is_given_scipy_s_own_objects():
    def made(x):
        matrices = sparse.diags([x[1:], x], [-1, 0]).T, sparse.csr_array((x, [0, 1] * 2, [0, 2, 4]))
        root = optimize.root(lambda y: y - x[0], [0.0])
        return root.x[0], (root, stats.norm(x[0]), interpolate.CubicSpline(X, x), *matrices)

    found, wanted = pijit.grad(made, has_aux=True)(X)[1], made(X)[1]
    assert [*map(type, found)] == [*map(type, wanted)]
    for look in (
        lambda it: [*it[0]["x"], it[0].nfev, it[1].mean(), it[2].integrate(0, 1)],
        lambda it: it[3].toarray(),
        lambda it: it[4].toarray(),
    ):
        assert_allclose(look(found), look(wanted), 1e-14)


@pytest.mark.parametrize(
    "function",
    [
        lambda k: optimize.root(lambda y: y - k, [0.0]).get("x")[0],
        lambda k: (
            s(1.0) if isinstance(s := interpolate.CubicSpline(X, k * X), interpolate.PPoly) else 0.0
        ),
    ],
)
def test_an_object_that_was_made_real_gives_no_silent_zero(function):
    with pytest.raises(pijit.GradientError):
        pijit.grad(function)(1.0)
