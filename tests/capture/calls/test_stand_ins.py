"""Splines, sparse products, frozen distributions and NumPy's checks run natively."""

import numpy as np
import pytest

import pijit
from pijit.tools.compare import difference

interpolate, sparse, stats = (
    pytest.importorskip(f"scipy.{name}") for name in ("interpolate", "sparse", "stats")
)

KNOTS = np.array([0.0, 0.5, 1.25, 2.0, 3.0, 4.0])
HEIGHTS = np.array([1.0, -1.0, 2.0, 0.5, 3.0, 1.0])
POINTS = np.array([[-1.0, 0.0, 0.5, 1.7], [4.0, 5.5, np.nan, 2.9]])
IS_WRAPPED = hasattr(np.testing.assert_array_equal, "__wrapped__")  # as in NumPy 2.2


@pytest.fixture
def is_exact(native_runs):
    def check(function, *args):
        compiled, runs = pijit.jit(function, fullgraph=True), native_runs()
        assert difference(function(*args), compiled(*args), 0) is None
        assert (native_runs() - runs, compiled.stats().side_exits) == (1, 0)
        return compiled

    return check


@pytest.mark.parametrize(
    "spline",
    [
        interpolate.CubicSpline(KNOTS, HEIGHTS, bc_type="periodic"),
        interpolate.PchipInterpolator(KNOTS, np.c_[HEIGHTS, KNOTS], extrapolate=False),
        interpolate.make_interp_spline(KNOTS, HEIGHTS),
    ],
    ids=lambda spline: type(spline).__name__,
)
def test_splines(is_exact, spline):
    is_exact(lambda x: (spline(x), spline(x[0, 3], 2, True)), POINTS)


def test_a_spline_that_is_changed_or_overridden():
    class Doubled(interpolate.CubicSpline):
        def __call__(self, x):
            return 2 * super().__call__(x)

    spline, at = interpolate.CubicSpline(KNOTS, HEIGHTS), pijit.jit(lambda s, x: s(x))
    assert at(spline, 5.0) == spline(5.0)
    spline.extrapolate = False
    assert np.isnan(at(spline, 5.0))
    assert at(Doubled(KNOTS, HEIGHTS), 0.5) == -2


def test_sparse_products(is_exact):
    dense = np.random.default_rng(0).normal(size=(4, 6)) * (np.arange(24).reshape(4, 6) % 5 < 2)
    rows, columns = sparse.csr_matrix(dense), sparse.csc_array(dense)
    compiled = is_exact(lambda x: (rows @ x, rows * x, columns.dot(x)), HEIGHTS)
    large = sparse.eye(60_000, format="csr")
    is_exact(lambda x: large @ (2 * x) + x, np.arange(60_000.0))
    rows.data *= 2
    assert (compiled(HEIGHTS)[0] == rows @ HEIGHTS).all()
    with pytest.raises(ValueError, match="mismatch"):
        pijit.jit(lambda x: rows @ x)(HEIGHTS[1:])


def test_frozen_distributions(agrees):
    prior, counts = stats.gamma(2.0, scale=3.0), stats.poisson(4)
    agrees(lambda x: (prior.logpdf(x), prior.sf(x), counts.pmf(3)), (POINTS,))
    agrees(lambda x, s: stats.t(4, scale=s).logpdf(x), (POINTS, 2.0))
    assert type(pijit.jit(lambda s: stats.norm(s))(1.0)) is type(prior)


def test_checks_that_pass(is_exact):
    def checks(x):
        np.testing.assert_allclose(x / 3 * 3, x, rtol=1e-12)
        if not IS_WRAPPED:
            np.testing.assert_array_equal(x, x + 0)
            np.testing.assert_array_almost_equal(x, x + 1e-7)
        np.testing.assert_equal(len(x), 6)
        np.testing.assert_array_less(x, 4)
        np.testing.assert_almost_equal(x.sum(), 6.5)

    is_exact(checks, HEIGHTS)


@pytest.mark.parametrize(
    "check",
    [
        lambda x: np.testing.assert_allclose(x, x + 1e-3, err_msg="drift"),
        lambda x: np.testing.assert_array_equal(x[None], x),
        lambda x: np.testing.assert_equal(x[1] * 0, 0.0),
        lambda x: np.testing.assert_almost_equal(x[0], 1.001, decimal=4),
    ],
)
def test_checks_that_fail_say_what_numpy_does(check):
    messages = []
    for function in (check, pijit.jit(check)):
        with pytest.raises(AssertionError) as caught:
            function(HEIGHTS)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]
