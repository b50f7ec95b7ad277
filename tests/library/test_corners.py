"""Calls at the edge of what a rule takes. None may answer where NumPy raises."""

import math
import operator

import numpy as np
import pytest

from pijit.library.versions import NUMPY_RELEASE

GRID = np.arange(6.0).reshape(2, 3)
BYTES = np.array([1, 2, 3], np.uint8)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.einsum("i,i->i", x, x + 1),
        lambda x: np.einsum("i,j", x, x + 1),
        lambda x: np.median(x),
        lambda x: np.sum(x[0]),
        lambda x: np.mean(x[0, ...]),
    ],
)
def test_sums_start_from_a_positive_zero(agrees, function):
    assert agrees(function, np.full(2, -0.0), modes=("constants",))


def test_a_quantile_of_one_element_is_that_element(agrees, declines):
    declines(np.quantile, np.array([-0.0]), 0.3)
    agrees(np.quantile, np.array([-0.0, -0.0]), 0.3)


@pytest.mark.parametrize("exponent", [0.5, -1, 2, 1.5, 3])
def test_a_complex_power_follows_the_operator_s_short_cuts(agrees, exponent):
    assert "constants" in agrees(operator.pow, np.array([-1, 1e200 + 1j, -0j]), exponent)


def test_a_mean_without_nans_hides_the_errors_of_its_division(agrees):
    assert agrees(np.nanmean, np.array([np.inf, 1j]))


def test_an_order_of_none_is_the_function_s_default(agrees):
    assert agrees(np.ndarray.copy, GRID.T, None)
    assert agrees(np.copy, GRID.T, None)


@pytest.mark.parametrize(
    ("function", "args", "kwargs"),
    [
        (np.ndarray.sum, ([1, 2],), {}),
        (np.ndarray.fill, (np.float64(1), 2), {}),
        (float.is_integer, (3,), {}),
        (int.bit_count, (np.int64(3),), {}),
        (operator.matmul, ([1, 2], [3, 4]), {}),
        (math.trunc, (np.array(2.5),), {}),
        (complex, (1, None), {}),
        (np.arange, (None, 5), {}),
        (np.arange, (), {"start": 3}),
        (np.empty_like, (), {"a": GRID}),
        (np.ndarray.swapaxes, (GRID,), {"axis1": 0, "axis2": 1}),
        (np.ndarray.any, (GRID, 0, np.ones(3, bool)), {}),
        (operator.truth, (), {}),
        (np.array, (GRID,), {"order": ()}),
        (np.logical_and, (GRID, 2**63), {}),
        (np.pad, (GRID, np.uint8(1)), {}),
        (np.pad, (GRID, 1, "edge"), {"constant_values": 0}),
        (np.select, ([BYTES > 2, BYTES > 1], [BYTES, 7]), {}),
        (np.tril, (GRID, np.uint8(2)), {}),
        (np.sum, (GRID,), {"keepdims": np.True_}),
        (np.array, ([2**63],), {}),
        (np.tile, (GRID, np.int8(100)), {}),
        (np.repeat, (GRID, np.uint64(2)), {}),
        (np.diag, (BYTES, np.int8(-128)), {}),
        (np.tensordot, (GRID, GRID.T, np.uint8(1)), {}),
        (np.var, (GRID,), {"ddof": np.float32(0.1)}),
        (operator.getitem, (GRID, (None,) * 63), {}),
        (type(np.mgrid).__getitem__, (np.mgrid, np.s_[0:3:0, 0:3]), {}),
    ],
)
def test_odd_arguments_are_left_to_the_function(declines, function, args, kwargs):
    declines(function, *args, **kwargs)


def test_a_positional_output_warns_where_numpy_s_does(agrees, declines):
    (agrees if NUMPY_RELEASE < (2, 4) else declines)(np.maximum, GRID, 2, GRID.copy())
    assert agrees(np.maximum, GRID, 2, out=GRID.copy())
    assert agrees(np.add, GRID, 2, GRID.copy())


def test_a_narrow_ddof_does_not_wrap(agrees):
    assert agrees(np.var, np.arange(300, dtype=np.float32), ddof=np.int8(1))
