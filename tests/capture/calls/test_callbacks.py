"""The functions that SciPy's drivers call back run natively, with the decorator further out."""

import math

import numpy as np
import pytest

import pijit

integrate, ndimage, optimize = (
    pytest.importorskip(f"scipy.{name}") for name in ("integrate", "ndimage", "optimize")
)

IMAGE = np.random.default_rng(0).uniform(0, 200, (5, 6))
WEIGHTS = np.arange(20.0) / 190


def weighted(window, scale=1):
    return scale * (window @ WEIGHTS[: len(window)])


@pytest.mark.parametrize(
    ("image", "options"),
    [
        (IMAGE[0], {"size": 4}),
        (IMAGE[:, 0].astype(np.uint8), {"size": 2, "mode": "mirror"}),
        (IMAGE[0].astype(np.float32), {"size": 6, "mode": "wrap", "extra_arguments": (2,)}),
        (IMAGE.reshape(5, 3, 2), {"size": (4, 1, 2), "mode": "constant", "cval": 7}),
        (IMAGE, {"footprint": np.eye(3, 2), "mode": "nearest"}),
    ],
)
def test_a_generic_filter_is_one_loop(agrees, image, options):
    assert not agrees(lambda x: ndimage.generic_filter(x, weighted, **options), (image,)).side_exits


def test_a_filter_s_surprises_are_left_to_scipy(agrees):
    def run(x, scale):
        return ndimage.generic_filter(x, weighted, 3, mode="constant", extra_arguments=(scale,))

    small = IMAGE[0].astype(np.uint8)
    agrees(run, (small, 1.0), (small, 900.0), (small[:2], 1.0), whole=False)


def test_a_filter_sees_what_its_callback_writes():
    def run(x):
        def spoil(window):
            x[-1] += 1
            return window.sum()

        return ndimage.generic_filter(x, spoil, 3)

    assert pijit.jit(run)(IMAGE[0].copy()).tolist() == run(IMAGE[0].copy()).tolist()


def integrals(count, pole):
    def bump(x, width, power=2):
        return math.exp(-(x**power) / width) * math.log(pole - x) / (1 + x * x)

    return [integrate.quad(bump, 0, 50, (1.0 + n,)) for n in range(count)]


def test_quad_enters_its_integrand_s_unit(native_runs):
    compiled = pijit.jit(integrals)
    assert compiled(900, 60.0) == integrals(900, 60.0)
    assert native_runs() > 10_000
    with pytest.raises(ValueError, match=r"math domain error|expected a positive") as caught:
        compiled(1, 40.0)
    assert caught.traceback[-1].name == "bump"
    assert compiled(3, 60.0) == integrals(3, 60.0)


def test_a_root_finder_s_wrapper_is_compiled_with_its_function(native_runs):
    def anomalies(means):
        return [optimize.brentq(lambda e, m=m: e - 0.4 * np.sin(e) - m, 0, 7) for m in means]

    compiled, means = pijit.jit(anomalies), np.linspace(0.1, 6, 2000)
    assert compiled(means) == anomalies(means)
    assert native_runs() > 1000
    with pytest.raises(ValueError, match="is NaN"):
        compiled(means * np.nan)


def test_runge_kutta_steps_are_compiled_with_their_rates(native_runs):
    def solve(start):
        path = integrate.solve_ivp(lambda t, y, k: [y[1], -k * y[0]], (0, 500), start, args=(2,))
        return path.y[:, -1], path.nfev

    (found, calls), (wanted, count) = pijit.jit(solve)([1.0, 0]), solve([1.0, 0])
    np.testing.assert_allclose(found, wanted, 1e-7)
    assert calls == count and 100 < native_runs() < count / 2


def test_a_function_s_attributes(agrees):
    def noted(x):
        noted.calls += 1
        return x * noted.calls

    def run(n):
        noted.calls = 0
        return [noted(k) for k in range(n)], noted.calls

    noted.calls = 0
    assert not agrees(run, (5,)).side_exits
