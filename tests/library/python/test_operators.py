"""Operators, builtins and `math` on Python's numbers, NumPy's scalars and arrays."""

import cmath
import math
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pijit.ir.ops.elementwise import POWER_TAKES_ROOTS, UFUNCS
from pijit.ir.types import DTYPES

MANY = settings(max_examples=3 * settings().max_examples)
INTEGERS = [0, 1, -1, 2, 3, -7, 63, 64, 255, 300, 2**31, 2**53 + 1, 2**63 - 1, -(2**63), 2**64 - 1]
FLOATS = [0.0, -0.0, 0.5, -1.0, 2.0, -2.5, 0.1, 1e300, 2.0**53, 2.0**63, math.inf, math.nan]
COMPLEXES = [0j, 1 + 2j, -3.5 + 0.25j, complex(-4, -0.0), 1e200 + 1e200j]
PYTHON = st.sampled_from([True, False, *INTEGERS, *FLOATS, *COMPLEXES])
BINARY = [
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"),
    *("lshift", "rshift", "and_", "or_", "xor"),
]
OPERATORS = [
    *(getattr(operator, name) for name in (*BINARY, "lt", "le", "gt", "ge", "eq", "ne")),
    *(divmod, min, max),
]


def as_dtype(values, dtype):
    with np.errstate(all="ignore"):
        array = np.array(values)
        return (array if dtype.kind == "c" else array.real).astype(dtype)


DTYPE = st.sampled_from([*DTYPES.values(), *[np.dtype("f8"), np.dtype("i8")] * 4])
NUMPY = st.builds(lambda value, dtype: as_dtype(value, dtype)[()], PYTHON, DTYPE)
ARRAYS = st.builds(
    lambda values, dtype, shape: np.resize(as_dtype(values, dtype), shape).copy(),
    st.one_of(*(st.lists(st.sampled_from(v), min_size=3, max_size=3) for v in (INTEGERS, FLOATS))),
    DTYPE,
    st.sampled_from([(), (0,), (1,), (3,), (3,), (2, 1), (2, 3)]),
)


def slack(function, *args):
    """NumPy's complex scalars and its loops round differently, and `x**2` may be `x*x`."""
    is_complex = any(np.iscomplexobj(x) and type(x) is not complex for x in args)
    return 4 if is_complex or function in (operator.pow, operator.ipow, np.power) else 0


@MANY
@given(st.sampled_from(OPERATORS), PYTHON, PYTHON)
def test_python_numbers(may_decline, function, a, b):
    may_decline(function, a, b)


@MANY
@given(st.sampled_from(OPERATORS), NUMPY, PYTHON | NUMPY, st.booleans())
def test_numpy_scalars(may_decline, function, a, b, swap):
    may_decline(function, *((b, a) if swap else (a, b)), ulps=slack(function, a, b))


@MANY
@given(st.sampled_from(OPERATORS), ARRAYS, ARRAYS | PYTHON | NUMPY, st.booleans())
def test_arrays(may_decline, function, a, b, swap):
    may_decline(function, *((b, a) if swap else (a, b)), ulps=slack(function, a, b))


@given(st.sampled_from(BINARY), ARRAYS, ARRAYS | PYTHON | NUMPY)
def test_in_place(may_decline, name, a, b):
    function = getattr(operator, "i" + name.rstrip("_"))
    may_decline(function, a, b, ulps=slack(function, a, b))


UNARY = [
    *(operator.neg, operator.pos, operator.invert, operator.truth, operator.index),
    *(abs, bool, int, float, complex, round, np.real, np.imag, np.round),
    *(np.int8, np.uint8, np.int64, np.uint64, np.float32, np.bool_, np.complex64),
]


@MANY
@given(st.sampled_from(UNARY), PYTHON | NUMPY | ARRAYS)
def test_one_operand(may_decline, function, a):
    may_decline(function, a)


@MANY
@given(st.sampled_from(list(UFUNCS.values())), st.data())
def test_ufuncs(may_decline, ufunc, data):
    args = [data.draw(ARRAYS | PYTHON | NUMPY) for _ in range(ufunc.nin)]
    options = data.draw(st.fixed_dictionaries({}, optional={"out": ARRAYS, "dtype": DTYPE}))
    may_decline(ufunc, *args, **options, ulps=slack(ufunc, *args))


@given(ARRAYS | PYTHON, ARRAYS | PYTHON | NUMPY, ARRAYS | PYTHON | NUMPY)
def test_where(may_decline, condition, a, b):
    may_decline(np.where, condition, a, b)


@given(ARRAYS | NUMPY, st.none() | PYTHON | NUMPY, st.none() | PYTHON)
def test_clip(may_decline, a, low, high):
    may_decline(np.clip, a, low, high)


UNARY_MATH = """sqrt exp expm1 log log2 log10 log1p sin tan acos atanh cosh cbrt erf floor ceil
trunc fabs isnan isinf isfinite degrees radians isqrt"""
BINARY_MATH = "pow atan2 fmod log copysign hypot gcd isclose"
REALS = st.sampled_from([True, *INTEGERS, *FLOATS]) | st.floats(-9, 9) | NUMPY.filter(np.isrealobj)


@pytest.mark.parametrize("name", UNARY_MATH.split())
def test_math(may_decline, name):
    scalars = (np.float32(0.1), np.float64(2.5), np.int64(2**62 + 1))
    for x in (*INTEGERS, *FLOATS, *scalars):
        may_decline(getattr(math, name), x)


@MANY
@given(st.sampled_from(BINARY_MATH.split()), REALS, REALS)
def test_math_of_two(may_decline, name, a, b):
    may_decline(getattr(math, name), a, b)


COMPLEX_MATH = [cmath.exp, cmath.sqrt, cmath.phase, cmath.polar, cmath.isnan, abs]


@given(st.sampled_from(COMPLEX_MATH), PYTHON | st.complex_numbers(max_magnitude=50))
def test_cmath(may_decline, function, z):
    may_decline(function, z)


def test_each_operator_and_function_is_generated(agrees):
    whole = np.array([7, 2])
    for function in OPERATORS:
        assert "inputs" in agrees(function, 7, 2) & agrees(function, *whole)
    for function in OPERATORS[:-3]:
        assert "inputs" in agrees(function, whole, whole)
    for name in BINARY:
        target = whole * 1.0 if name == "truediv" else whole
        assert "inputs" in agrees(getattr(operator, "i" + name.rstrip("_")), target, whole)
    for function in UNARY:
        assert "inputs" in agrees(function, 2.5 if function is np.round else 7)
    for name in BINARY_MATH.split():
        assert "inputs" in agrees(getattr(math, name), 7, 2)
    for function in COMPLEX_MATH:
        assert "inputs" in agrees(function, 1 + 2j)


def test_each_ufunc_is_generated(agrees):
    for ufunc in set(UFUNCS.values()) - {np.isnat}:
        assert "inputs" in agrees(ufunc, *[np.array([7, 2])] * ufunc.nin)


@pytest.mark.parametrize("method", [int.bit_length, int.bit_count])
def test_integer_methods(agrees, method):
    assert all("inputs" in agrees(method, n) for n in INTEGERS)


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (operator.truediv, (7, 2)),
        (operator.truediv, (np.float64(1), 0.0)),
        (operator.lt, (2**53 + 1, 2.0**53)),
        (operator.mul, (1j, np.float64(2))),
        (operator.pow, (1 + 2j, 2)),
        (operator.and_, (-5, 2**64 - 1)),
        (pow, (3, 2**63 + 1, 2**61 - 1)),
        (operator.xor, (2**63 + 5, 9)),
        (operator.gt, (np.arange(3, dtype=np.uint8), 300)),
        (operator.add, (np.int8(127), 1)),
        (max, (1, 2.5, np.float32(2))),
        (math.hypot, (0.0, 0.0)),
        (math.dist, ((1.0, 2), (3.5, 4))),
        (round, (np.float32(2.345), 2)),
    ],
)
def test_common_calls_run_whole(agrees, function, args):
    assert {"inputs", "constants"} <= agrees(function, *args)


@pytest.mark.parametrize("ufunc", [np.divide, np.log, np.sqrt])
def test_elements_that_where_skips_do_not_warn(agrees, ufunc):
    x = np.array([[0.0, -1.0, 2.0], [3.0, 0.0, 5.0]])
    assert agrees(ufunc, *[x] * ufunc.nin, out=np.full((2, 3), 7.0), where=x > 0)


@pytest.mark.parametrize("n", [5, 2**53 + 1, 2**64 - 1025, np.uint64(2**64 - 1), 0.3])
def test_division_by_a_wide_power_of_two(may_decline, n):
    for divisor in (2**64, 2**63, 2**70 + 1):
        may_decline(operator.truediv, n, divisor)


def test_scipy_ufuncs(agrees):
    special = pytest.importorskip("scipy.special")
    assert agrees(special.ndtr, np.array([0.5, np.inf], np.float32))
    assert agrees(special.xlogy, np.arange(3), 0.0)


def test_arrays_of_one_shape_need_no_broadcast(emitted):
    _, ops = emitted(lambda x, y: x * y + 2, np.ones((2, 3)), np.ones((2, 3)), mode="constants")
    assert ops == ["multiply", "add"]


@pytest.mark.parametrize("function", [operator.pow, np.power])
@pytest.mark.parametrize("exponent", [0.5, np.float64(0.5), np.float32(0.5), np.int64(2)])
def test_the_short_cuts_of_power_are_those_of_this_numpy(agrees, declines, function, exponent):
    # In NumPy 2.2 the operator has short cuts of its own for NumPy's scalars.
    is_left = not POWER_TAKES_ROOTS and function is operator.pow and type(exponent) is not float
    (declines if is_left else agrees)(
        function, np.array([-0.0, -np.inf, 4.0], np.float32), exponent
    )


def test_a_power_of_two_modulus_is_a_mask(emitted):
    _, ops = emitted(lambda n: n * 31 % 2**64, 5)
    assert ops == ["multiply", "cast", "bitwise_and"]
