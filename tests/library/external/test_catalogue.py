"""What the catalogue takes for pure has no effect, and what has one keeps it in order."""

import importlib
import inspect
import warnings

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.signal
import scipy.special
import scipy.stats
from scipy.spatial.distance import directed_hausdorff

import pijit
from pijit.library.external.catalogue import MODULES, purity_of

MATRIX = np.random.default_rng(0).random((6, 6)) + 6 * np.eye(6)
POLE = np.array([1.0, 0.0])


def test_no_pure_function_takes_a_seed_or_offers_to_print():
    suspects = set()
    for module in map(importlib.import_module, filter(lambda name: "scipy" in name, MODULES)):
        for name, function in vars(module).items():
            known = purity_of(function)
            if known and not known.is_impure and inspect.isfunction(function):
                parameters = inspect.signature(function).parameters
                if parameters.keys() & {"rng", "seed", "random_state", "show", "disp", "verbose"}:
                    suspects.add(name)
    # The `rng` of the first is a range, and the `disp` of the second picks what it returns.
    assert suspects - {"sqrtm"} == {"iqr"}


@pytest.mark.parametrize(
    "call",
    [
        lambda a: scipy.linalg.logm(a)[0, 0],
        lambda a: scipy.linalg.fractional_matrix_power(a, 0.3)[0, 0],
        lambda a: scipy.linalg.clarkson_woodruff_transform(a, 2)[0, 0],
        lambda a: directed_hausdorff(a, a * 2, None)[0],
        lambda a: scipy.integrate.romb(a[0, :5], show=True),
        lambda a: scipy.signal.welch(a[0], window=a[1])[1][0] + a[1, 0],
    ],
)
def test_a_call_that_draws_prints_or_writes_is_made_once(call, capsys):
    def total(a):
        found = 0.0
        for _ in range(3):
            found += call(a) + np.random.rand()
        return found

    seen = []
    for function in (total, pijit.jit(total, fullgraph=True)):
        np.random.seed(0)
        seen.append((function(MATRIX.copy()), capsys.readouterr()))
    assert seen[0] == seen[1]


def outcome(function, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = np.asarray(function(*args)).round(9).tolist()
        except scipy.special.SpecialFunctionError as error:
            result = str(error)
    return repr(result), [str(each.message) for each in caught]


@pytest.mark.parametrize("action", ["raise", "warn"])
@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: scipy.special.gammaln(x) * 2 + 1, POLE),
        (lambda x: (scipy.special.gammaln(x) * 2).max(), np.arange(400_000.0)[::-1].copy()),
        (lambda x: scipy.special.erfc(x) + 1, np.array([30.0])),
        (lambda x: scipy.stats.norm.cdf(x), np.array([-50.0])),
        (lambda x: scipy.special.gammaln(0.0) + x, 1.0),
    ],
)
def test_scipy_s_error_state_is_obeyed(function, x, action):
    warm, cold = pijit.jit(function), pijit.jit(function)
    quiet = outcome(warm, x)
    with scipy.special.errstate(all=action):
        assert outcome(warm, x) == outcome(cold, x) == outcome(function, x) != quiet
    assert outcome(cold, x) == quiet and warm.stats().side_exits == cold.stats().side_exits == 1


@pytest.mark.parametrize("x", [POLE, 0.0])
def test_scipy_s_error_state_may_be_set_inside(x):
    def guarded(x):
        before = scipy.special.gammaln(x * 1.0)
        try:
            with scipy.special.errstate(singular="raise"):
                scipy.special.gammaln(x)
        except scipy.special.SpecialFunctionError:
            return -before
        return before

    compiled = pijit.jit(guarded)
    assert all(outcome(compiled, x) == outcome(guarded, x) for _ in range(5))
    assert scipy.special.geterr()["singular"] == "ignore"


def test_code_with_no_special_function_stays_native_under_that_state():
    compiled = pijit.jit(lambda x: x * 2 + 1)
    with scipy.special.errstate(all="raise"):
        assert compiled(POLE).tolist() == [3, 1] and compiled.stats().side_exits == 0


def test_a_loop_that_warns_by_itself_is_not_run_by_a_kernel():
    def truncated(n):
        return scipy.special.kn(n, 1.0).sum()

    orders = np.ones(100_000)
    orders[-1] = 1.5
    expected = outcome(truncated, orders)
    assert outcome(pijit.jit(truncated, fullgraph=True), orders) == expected and expected[1]


def test_another_backend_of_scipys_transforms_is_called_as_often_as_in_python():
    fft, calls = pytest.importorskip("scipy.fft"), []

    class Counting:
        __ua_domain__ = "numpy.scipy.fft"

        @staticmethod
        def __ua_function__(method, args, kwargs):
            calls.append(method.__name__)
            return np.fft.fft(args[0])

    def f(x):
        total = 0.0
        for _ in range(3):
            fft.fft(x)
            total += abs(fft.fft(x)).sum()
        return total

    early, late = pijit.jit(f), pijit.jit(f)
    assert early(np.ones(8)) == 24
    with fft.set_backend(Counting):
        assert [each(np.ones(8)) for each in (early, late, late)] == [24] * 3
    assert calls == ["fft"] * 18
    assert pijit.jit(f, fullgraph=True)(np.ones(8)) == 24
