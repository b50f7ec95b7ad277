"""Calls to `np.vectorize` objects."""

import math
import warnings

import numpy as np
import pytest

import pijit

X = np.linspace(0, 1, 7)


@np.vectorize
def ramp(x, scale):
    return 0 if x < 0.3 else math.sqrt(x) * scale


def test_the_first_result_settles_the_dtype(agrees):
    assert not agrees(lambda x: ramp(x, 3), (X,), (1 - X,)).side_exits


def test_given_types_and_broadcasting(agrees):
    exact = np.vectorize(lambda x, k: x * k + (type(x) is float), otypes=[np.float32])
    agrees(lambda x, k: exact(x[:, None], k), (X, np.arange(3)))
    lettered = np.vectorize(lambda x: 5 * x, otypes="i")
    agrees(lambda x: lettered(x), (X,))


def test_the_function_runs_as_often_as_in_numpy(agrees):
    seen = []
    noted = np.vectorize(lambda x: seen.append(x) or len(seen))

    def run(x):
        seen.clear()
        return noted(x), seen[:]

    agrees(run, (X,))


def test_other_forms_are_left_to_numpy(agrees):
    pair = np.vectorize(lambda x: (x, "low" if x < 0.5 else "higher"))
    agrees(lambda x: pair(x), (X,), (X[:0],), whole=False)
    agrees(lambda x: ramp(x, x[1]), (X,), (np.outer(X, X).T,), whole=False)


@pytest.mark.parametrize("misfit", [10**30, math.nan])
def test_every_call_is_made_before_a_result_is_found_not_to_fit(agrees, misfit):
    seen = []
    weight = np.vectorize(lambda v: seen.append(v) or (1 if v < 2 else misfit))

    def run(x):
        seen.clear()
        try:
            return weight(x)
        except (OverflowError, ValueError) as error:
            return repr(error), error.__context__, seen[:]

    agrees(run, (X,), (5 * X,), whole=False)


def test_python_s_floats_warn_as_the_ufunc_round_them_does(native_runs):
    inverse = np.vectorize(lambda x: 1 / (x * x))
    compiled = pijit.jit(lambda x: inverse(x), fullgraph=True)
    for function in (inverse, compiled):
        with pytest.warns(RuntimeWarning, match="overflow"):
            assert function(np.array([2, 1e200])).tolist() == [0.25, 0]
    assert (native_runs(), compiled.stats().side_exits) == (1, 0)


@pytest.mark.parametrize("gap", [math.nan, math.inf])
@pytest.mark.parametrize("body", [lambda v: 0.0 if v < 0 else v - v, lambda v: v * 2 + 1])
def test_gaps_stay_native_and_warn_as_in_numpy(native_runs, gap, body):
    plain, x = np.vectorize(body, otypes=[float]), np.array([0.5, gap, 2])
    compiled, outcomes = pijit.jit(lambda x: plain(x), fullgraph=True), []
    for function in (plain, compiled):
        with warnings.catch_warnings(record=True, action="always") as caught:
            outcomes.append((function(x), {str(w.message).split()[0] for w in caught}))
    np.testing.assert_equal(*outcomes)
    assert (native_runs(), compiled.stats().side_exits) == (1, 0)


def test_an_error_that_raises_is_numpy_s_own(native_runs):
    square = np.vectorize(lambda x: x * x if x > 0 else 0.0)
    compiled = pijit.jit(lambda x: square(x), fullgraph=True)
    with np.errstate(over="raise"):
        assert compiled(X).tolist() == square(X).tolist()
        assert (native_runs(), compiled.stats().side_exits) == (1, 0)
        with pytest.raises(FloatingPointError, match=r"overflow .*vectorized"):
            compiled(X * 1e200)


def test_a_function_that_writes_to_its_argument_sees_the_old_elements(agrees):
    def run(x):
        global TARGET
        TARGET = x
        return spoil(x)

    agrees(run, (X.copy(),), whole=False)


@np.vectorize(otypes=[float])
def spoil(v):
    TARGET[-1] = 9.0
    return v


GRID = np.arange(24.0).reshape(2, 3, 4)


@pytest.mark.parametrize(
    ("body", "options", "args"),
    [
        (lambda row, k: (row * k).max(), {"signature": "(n),()->()"}, (GRID, np.arange(3))),
        (
            lambda a, b: (a - b, a @ b),
            {"signature": "(n),(n)->(n),()", "otypes": "fi"},
            (GRID, X[:4]),
        ),
        (lambda a: a.sum(0)[1:], {"signature": "(m, n) -> (k)"}, (GRID,)),
    ],
)
def test_signatures(agrees, body, options, args):
    mapped = np.vectorize(body, **options)
    assert not agrees(lambda *given: mapped(*given), args).side_exits


@pytest.mark.parametrize("body", [lambda a: a[1:], lambda a: (a, a)])
def test_results_that_do_not_suit_the_signature(agrees, body):
    seen = []
    mapped = np.vectorize(lambda a: seen.append(1) or body(a), signature="(n)->(n)")

    def run(x):
        seen.clear()
        try:
            return mapped(x), len(seen)
        except ValueError as error:
            return str(error), len(seen)

    agrees(run, (GRID,), (GRID[:0],), whole=False, always_exits=True)


@pytest.mark.parametrize(
    "body", [np.ptp, lambda r, k=2: [r[0], r.sum() * k], lambda r: np.outer(r, r[1:]) > 9]
)
def test_along_an_axis(agrees, body):
    assert not agrees(lambda x: np.apply_along_axis(body, 1, x), (GRID,)).side_exits


@pytest.mark.parametrize("body", [lambda r, k: r[0] / k if r[0] else 0, lambda r, k: str(r[k])])
def test_along_an_axis_the_first_result_settles_the_dtype(agrees, body):
    agrees(lambda x: np.apply_along_axis(body, -1, x, k=3), (GRID,), (GRID[:0],), whole=False)
