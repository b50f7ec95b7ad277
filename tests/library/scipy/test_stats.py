"""The distributions of `scipy.stats` give SciPy's values, dtypes and warnings."""

import warnings

import numpy as np
import pytest
from scipy import stats
from scipy.stats._distr_params import distcont, distdiscrete

import pijit
from pijit.tools.compare import difference

POINTS = np.array([-np.inf, -2.5, -1, 0, 0.125, 0.5, 1, 2, 7, np.nan])
COMMON = {
    **dict.fromkeys(("norm", "expon", "halfnorm", "uniform", "laplace", "logistic"), ()),
    **dict.fromkeys(("cauchy", "halfcauchy", "gumbel_r"), ()),
    **dict.fromkeys(("t", "gamma", "chi2", "invgamma", "lognorm", "weibull_min", "poisson"), (3,)),
    **{"beta": (2, 0.5), "binom": (5, 0.3), "nbinom": (2.5, 0.3), "geom": (0.3,)},
    "bernoulli": (0.3,),
}


def method_of(distribution, name):
    return getattr(type(distribution), name), distribution


def densities(distribution):
    return ("logpdf", "pdf") if hasattr(distribution, "pdf") else ("logpmf", "pmf")


@pytest.mark.parametrize("name", COMMON)
def test_the_common_log_densities_are_generated(agrees, name):
    distribution, shapes = getattr(stats, name), COMMON[name]
    call = method_of(distribution, densities(distribution)[0])
    agrees(*call, POINTS, *shapes, loc=-1, ulps=64, modes=("inputs",))
    agrees(*call, 1, *shapes, ulps=64, modes=("constants", "either"))
    agrees(*call, POINTS[:, None], *(np.full(2, n) for n in shapes), ulps=64, modes=("dynamic",))


@pytest.mark.parametrize("method", ["cdf", "sf", "logcdf", "logsf"])
def test_tails(agrees, method):
    agrees(*method_of(stats.lognorm, method), POINTS, 0.5, scale=2.0, ulps=64, modes=("inputs",))


def test_every_distribution_is_right_or_declines(may_decline):
    for name, shapes in (*distcont, *distdiscrete):
        if type(name) is str:
            distribution = getattr(stats, name)
            for method in (densities(distribution)[0], "sf"):
                call = method_of(distribution, method)
                may_decline(*call, POINTS[1:], *shapes, ulps=4096, modes=("inputs",))


def test_parameters_that_are_not_valid_are_left_to_scipy(declines):
    declines(*method_of(stats.gamma, "pdf"), POINTS, -1.0)
    declines(*method_of(stats.norm, "cdf"), POINTS, scale=0.0)
    declines(*method_of(stats.binom, "logpmf"), 2, 4.5, 0.5)
    declines(*method_of(type(stats.norm)(a=0.0), "pdf"), POINTS)


def test_a_sampler_s_density_runs_natively(native_runs):
    def density(x, scale):
        prior = stats.gamma.logpdf(scale, 2) + stats.poisson.logpmf(3, scale)
        return prior + stats.t.logpdf(x, 4, 0.5, scale), stats.expon.sf(x, scale=scale)

    compiled = pijit.jit(density, fullgraph=True)
    with warnings.catch_warnings(action="error"):
        for scale in (1.5, 0.25):
            assert difference(density(POINTS, scale), compiled(POINTS, scale)) is None
    assert (native_runs(), compiled.stats().side_exits) == (2, 0)
