"""A derivative obeys `np.errstate` and warnings filters as the plain function does."""

import contextlib
import warnings

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_equal

import pijit


def logs(x, steps):
    total = 0.0
    for k in range(len(x)):
        steps[k] += 1
        print(k)
        total += np.exp(-x[k] * x[k])
    return total + np.log(x).sum()


@contextlib.contextmanager
def warnings_as_errors():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


@pytest.mark.parametrize(
    ("state", "bad", "error"),
    [
        (lambda: np.errstate(divide="raise"), 0.0, FloatingPointError),
        (lambda: np.errstate(all="raise"), 40.0, FloatingPointError),
        (warnings_as_errors, -1.0, RuntimeWarning),
    ],
)
def test_an_error_is_raised_after_the_same_effects(state, bad, error, capsys):
    outcomes = []
    for function in (logs, pijit.grad(logs)):
        steps = np.zeros(3)
        with state(), pytest.raises(error) as raised:
            function(np.array([1.0, bad, 2.0]), steps)
        outcomes.append((steps, capsys.readouterr().out, str(raised.value)))
    assert_equal(*outcomes)
    with state():
        assert_allclose(pijit.grad(logs)(np.ones(3), steps), 1 - 2 / np.e)
    assert capsys.readouterr().out == "0\n1\n2\n"


def test_a_callback_is_called_once_and_the_derivative_reports_nothing():
    def function(x):
        return np.sqrt(x[1:]).sum() + np.exp(np.log(x[0] * 0)) + x[: len(str(x.size)) + 9].sum()

    kinds = []
    with np.errstate(all="call", call=lambda kind, _: kinds.append(kind)):
        assert_equal(pijit.grad(function)(np.array([1.0, 0, 4])), [1, np.inf, 1.25])
    assert kinds == ["divide by zero"]


def test_the_function_may_set_the_state_itself():
    def function(x):
        with np.errstate(divide="ignore"):
            quiet = np.exp(np.log(x * 0))
        with np.errstate(all="raise"):
            return np.sum(quiet + np.sqrt(x))

    gradient, before = pijit.grad(function), np.geterr()
    with warnings_as_errors():
        assert_allclose(gradient(np.ones(2)), 0.5)
    assert_allclose(gradient(np.ones(2)), 0.5)
    with pytest.raises(FloatingPointError, match="sqrt"):
        gradient(-np.ones(2))
    assert np.geterr() == before


def test_an_error_that_the_function_catches_is_refused():
    def function(x):
        try:
            return np.log(x).sum()
        except FloatingPointError:
            return x.sum()

    with np.errstate(all="raise"), pytest.raises(pijit.GradientError, match="floating-point"):
        pijit.grad(function)(np.zeros(2))


def test_a_derivative_is_refused_where_scipy_would_report_errors():
    gradient, x = pijit.grad(lambda x: scipy.special.gamma(x).sum()), np.array([1.0, 2.0])
    wanted = scipy.special.psi(x)
    assert_allclose(gradient(x), wanted)
    with scipy.special.errstate(all="raise"), pytest.raises(pijit.GradientError, match="errstate"):
        gradient(x - 1)
    assert_allclose(gradient(x), wanted)
