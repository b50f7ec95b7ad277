"""Calls whose meaning differs between releases of NumPy, and releases that were never tested."""

import operator

import numpy as np
import pytest

import pijit
from pijit import library
from pijit.library import versions
from pijit.library.versions import NUMPY_RELEASE

BYTES, SINGLES = np.array([200, 7], np.uint8), np.array([0.1, 3], np.float32)


@pytest.fixture
def until_2_6(agrees, declines):
    """For a call that is generated until NumPy 2.6, which raises or warns."""
    return agrees if NUMPY_RELEASE < (2, 6) else declines


@pytest.mark.parametrize("ufunc", [np.add, np.multiply, np.less])
@pytest.mark.parametrize(
    "operands", [(BYTES, 100), (2.0, SINGLES), (BYTES, np.int64(100)), (np.float32(1), 2), (1, 2.5)]
)
def test_a_number_in_an_outer_product(agrees, ufunc, operands):
    assert {"inputs", "constants"} <= agrees(ufunc.outer, *operands)


def test_an_outer_product_with_a_number_that_does_not_fit(until_2_6):
    until_2_6(np.add.outer, BYTES, 300)


def test_a_number_in_an_unbuffered_update(agrees, declines, until_2_6):
    twice = np.array([0, 0])
    assert agrees(np.add.at, BYTES, twice, 100)
    until_2_6(np.add.at, BYTES, twice, -1)
    (agrees if NUMPY_RELEASE >= (2, 6) else declines)(np.add.at, SINGLES, twice, 0.1)


def test_appending_a_number(agrees, until_2_6):
    assert agrees(np.append, np.ones(2), 1)
    assert agrees(np.append, BYTES, [300])
    until_2_6(np.append, BYTES, 300)
    until_2_6(np.append, 1.0, SINGLES)


def test_a_range_between_equal_ends(agrees):
    assert agrees(np.linspace, 0.0, -0.0, 3, retstep=True)
    assert agrees(np.linspace, np.inf, np.inf, 3)


def test_a_norm_of_negative_order(agrees, until_2_6):
    assert agrees(np.linalg.norm, SINGLES, -2)
    until_2_6(np.linalg.norm, SINGLES * 0, -2)


@pytest.fixture
def untested(monkeypatch):
    monkeypatch.delenv("PIJIT_TRUST_NUMPY")
    monkeypatch.setattr(versions, "NUMPY_RELEASE", (2, versions.NEWEST_TESTED[1] + 1))


@pytest.mark.parametrize(
    "call",
    [
        (np.append, SINGLES, SINGLES),
        (np.linspace, 0, 1),
        (np.ndarray.sum, SINGLES),
        (np.add.outer, BYTES, BYTES),
        (operator.getitem, np.r_, (SINGLES, SINGLES)),
    ],
)
def test_an_untested_numpy_runs_its_own_functions(agrees, declines, untested, monkeypatch, call):
    declines(*call)
    monkeypatch.setenv("PIJIT_TRUST_NUMPY", "1")
    assert agrees(*call)


def test_an_untested_numpy_keeps_operators_ufuncs_and_derivatives(agrees, untested):
    assert agrees(operator.mul, SINGLES, 2)
    assert agrees(operator.getitem, SINGLES, 1)
    assert agrees(np.sqrt, SINGLES)
    assert pijit.grad(lambda x: np.append(x, x).sum())(np.ones(2)).tolist() == [2, 2]


def test_a_loop_is_whole_under_an_untested_numpy(untested):
    def smooth(x):
        out = np.zeros(len(x))
        for i in range(1, len(x)):
            out[i] = out[i - 1] / 2 + np.sort(x)[i] + x.sum()
        return out

    x, compiled = np.arange(9.0), pijit.jit(smooth, fullgraph=True)
    for _ in range(3):
        assert compiled(x).tolist() == smooth(x).tolist()


def test_a_new_function_of_an_untested_numpy_is_not_taken_for_pure(untested, monkeypatch):
    home = {"__name__": "numpy.new", "calls": (calls := [])}
    exec("def log_value(x): calls.append(x)", home)
    monkeypatch.setattr(np, "log_value", home["log_value"], raising=False)
    assert library.look_up(np.log_value).purity
    pijit.jit(lambda x: np.log_value(x + 1))(1.5)
    assert calls == [2.5]
