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
    counts = (rows * 9).astype(np.int32)
    is_exact(lambda x: counts @ x, np.c_[HEIGHTS, KNOTS])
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


@pytest.mark.parametrize(
    "curve",
    [
        interpolate.interp1d(KNOTS, HEIGHTS, bounds_error=False, fill_value=(7, 8)),
        interpolate.interp1d(KNOTS, HEIGHTS, "cubic", fill_value="extrapolate"),
        interpolate.UnivariateSpline(KNOTS, HEIGHTS, s=0),
    ],
)
def test_older_interpolators(agrees, curve):
    assert not agrees(lambda x: curve(x), (POINTS,)).side_exits


def test_draws_from_distributions(is_exact):
    counts = stats.binom(9, 0.4)

    def draws(seed):
        np.random.seed(seed)
        own = stats.gamma.rvs(a=2, scale=3, size=(2, 1), random_state=np.random.default_rng(seed))
        return (
            stats.norm.rvs(1, 2),
            stats.t(3).rvs(2),
            counts.rvs(),
            stats.poisson.rvs(2, 1, 3),
            own,
        )

    found, wanted = pijit.jit(draws), draws(3)
    for _ in range(3):
        assert difference(wanted, found(3), 0) is None
    is_exact(lambda scale: np.random.seed(1) or stats.expon.rvs(1, scale), 2.0)
    with pytest.raises(ValueError, match="Domain error"):
        pijit.jit(lambda scale: stats.norm.rvs(0, scale))(-1.0)


def test_multivariate_normals_and_quantiles(native_runs):
    cov = np.array([[2.0, 0.5], [0.5, 1.0]])
    frozen = stats.multivariate_normal([1, 2], cov)

    def densities(x, cov):
        given = stats.multivariate_normal.logpdf([x[0, 0], 1], x[1], cov)
        return given, frozen.pdf(x), stats.norm.ppf(x[1] / 9), stats.binom.pmf(2, 5, x[1, 1] / 9)

    compiled, points = pijit.jit(densities, fullgraph=True), KNOTS.reshape(3, 2)
    for scale in (1, 3):
        cov *= scale
        assert difference(densities(points, cov), compiled(points, cov), 1e-14) is None
    assert (native_runs(), compiled.stats().side_exits) == (2, 0)
    with pytest.raises(np.linalg.LinAlgError):
        pijit.jit(densities)(points, np.ones((2, 2)))


def test_a_distribution_that_is_frozen_on_the_spot_needs_no_guard_on_its_stand_in():
    report = pijit.explain(lambda x: stats.norm(x, 2.0).logpdf(1.0), 0.5)
    assert any("stats.norm" in guard for guard in report.guards)
    assert not any("Frozen" in guard for guard in report.guards)
