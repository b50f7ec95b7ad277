"""The numeric builtins, NumPy's scalar classes, and the methods of numbers."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from pijit.errors import Reason
from pijit.ir.builder import constant
from pijit.ir.graph import Value
from pijit.ir.types import BOOL, DTYPES, FLOAT, INT, DType
from pijit.library.coercion import (
    ABSENT,
    UINT64,
    as_number,
    is_number,
    number,
    only_if,
    python_number,
    same_size,
    scalar_of,
    speculate,
    wrap,
)
from pijit.library.folding import folded
from pijit.library.numpy.casts import cast, converted, exact_cast
from pijit.library.operand_types import PYTHON_CLASSES, Number, ScalarClass, Tensor
from pijit.library.protocol import Context, Unsupported, WillRaise, decide
from pijit.library.python import complex_arithmetic
from pijit.library.python.arithmetic import against_zero
from pijit.library.registry import apply, rule
from pijit.library.unpatched_numpy import np


def real_of(context: Context, operand: Any) -> Value:
    value = scalar_of(context, operand).value
    only_if(value.dtype.kind != "c", "a complex number where a real one was expected")
    return value


def float_of(context: Context, operand: Any) -> Value:
    return cast(context, real_of(context, operand), FLOAT.dtype)


def _only_element(context: Context, operand: Any) -> Value:
    if not isinstance(operand, Tensor):
        return as_number(context, operand).value
    for size in context.builder.sizes(operand.value):
        same_size(context, size, 1)
    return context.builder.value("load", operand.value, *[constant(0)] * operand.ndim)


def truncated(context: Context, value: Value) -> Any:
    """A real scalar as a Python int."""
    if value.dtype.kind == "f":
        speculate(context, Reason.DOMAIN)
    elif value.dtype == UINT64:
        return python_number(context, value)
    return python_number(context, exact_cast(context, value, INT.dtype, Reason.DOMAIN))


@rule(operator.truth, bool)
def truth(context: Context, a: Any, /) -> Any:
    if (result := folded(bool, (a,))) is not None:
        return result
    value = _only_element(context, a)
    value = value if value.type == BOOL else against_zero(context, "not_equal", value)
    return python_number(context, value)


@rule(int)
def int_(context: Context, x: Any = 0, /) -> Any:
    if type(x) in (int, float):
        return folded(int, (x,))
    return truncated(context, real_of(context, x))


@rule(operator.index)
def index(context: Context, a: Any, /) -> Any:
    x = scalar_of(context, a)
    if x.dtype.kind not in "iu" and (x.value.type, x.scalar_class) != (BOOL, ScalarClass.PYTHON):
        raise Unsupported("a number that is not an index")
    return truncated(context, x.value)


@rule(float)
def float_(context: Context, x: Any = 0.0, /) -> Any:
    if type(x) in (int, str):
        try:
            return float(x)
        except (OverflowError, ValueError) as error:
            raise WillRaise(str(error)) from None
    return python_number(context, float_of(context, x))


@rule(complex)
def complex_(context: Context, real: Any = 0, imag: Any = ABSENT) -> Any:
    if imag is ABSENT:
        pair = tuple(complex_arithmetic.parts(context, scalar_of(context, real).value))
    else:
        pair = float_of(context, real), float_of(context, imag)
    return python_number(context, context.builder.value("complex", *pair))


@rule(round)
def round_(context: Context, number: Any, ndigits: Any = None) -> Any:
    if (result := folded(round, (number,) if ndigits is None else (number, ndigits))) is not None:
        return result
    x = as_number(context, number)
    only_if(x.dtype.kind not in "bc", "rounding a bool or a complex number")
    if ndigits is None:
        whole = context.builder.value("rint", x.value) if x.dtype.kind == "f" else x.value
        return truncated(context, whole)
    only_if(x.is_numpy, "Python's rounding to decimal digits")
    return apply(context, np.round, x, ndigits)


def _tag(x: Number) -> Value:
    return x.tag or constant(x.is_numpy)


def choose(context: Context, condition: Value, if_true: Any, if_false: Any) -> Any:
    """One of two numbers: a select if a machine type holds both, and otherwise a branch."""
    a, b = as_number(context, if_true), as_number(context, if_false)
    is_plain = a.scalar_class is b.scalar_class and a.tag is b.tag
    can_select = a.value.type == b.value.type and (is_plain or a.value.type in (BOOL, INT, FLOAT))
    if not can_select or context.decided(condition) is not None:
        return if_true if decide(context, condition) else if_false
    value = context.builder.value("where", condition, a.value, b.value)
    if is_plain:
        return number(context, value, a.scalar_class, a.tag)
    tag = context.builder.value("where", condition, _tag(a), _tag(b))
    return number(context, value, ScalarClass.EITHER, tag)


def _extreme(compare: Callable[..., Any], context: Context, a: Any, b: Any, /, *rest: Any) -> Any:
    only_if(all(map(is_number, (a, b, *rest))), "the extreme of values that are not numbers")
    return functools.reduce(functools.partial(_winner, compare, context), (b, *rest), a)


def _winner(compare: Callable[..., Any], context: Context, best: Any, challenger: Any) -> Any:
    if (wins := folded(compare, (challenger, best))) is not None:
        return challenger if wins else best
    x, y = as_number(context, best), as_number(context, challenger)
    are_alike = (x.dtype, x.scalar_class, x.tag) == (y.dtype, y.scalar_class, y.tag)
    if are_alike and x.dtype.kind in "iu":
        name = "maximum" if compare is operator.gt else "minimum"
        return number(context, context.builder.value(name, x.value, y.value), x.scalar_class, x.tag)
    beats = as_number(context, apply(context, compare, challenger, best))
    return choose(context, beats.value, challenger, best)


rule(max)(functools.partial(_extreme, operator.gt))
rule(min)(functools.partial(_extreme, operator.lt))


def _numpy_scalar(dtype: DType, context: Context, value: Any = 0, /) -> Any:
    if isinstance(value, Tensor) and value.ndim:
        only_if(value.dtype != dtype, "a scalar class called on an array of its own dtype")
        return apply(context, np.ndarray.astype, value, dtype)
    return wrap(context, converted(context, scalar_of(context, value), dtype))


for _dtype in DTYPES.values():
    rule(_dtype.type)(functools.partial(_numpy_scalar, _dtype))


@rule(np.generic.item, np.generic.tolist, np.ndarray.item)
def item(context: Context, a: Any, /, *position: Any) -> Any:
    if position:
        if not isinstance(a, Tensor) or len(position) != a.ndim:
            raise Unsupported("an item by its flat position")
        a = a[position]
        only_if(is_number(a), "an item by something other than integers")
    value = _only_element(context, a)
    dtype = UINT64 if value.dtype == UINT64 else np.dtype(PYTHON_CLASSES[value.dtype.kind])
    return python_number(context, cast(context, value, dtype))


@rule(float.is_integer, np.float64.is_integer, np.float32.is_integer)
def is_integer(context: Context, a: Any, /) -> Any:
    value, emit = real_of(context, a), context.builder.value
    fraction = emit("subtract", value, emit("floor", value))
    return python_number(context, against_zero(context, "equal", fraction))


@rule(int.bit_count)
def bit_count(context: Context, a: Any, /) -> Any:
    return truncated(context, context.builder.value("bitwise_count", real_of(context, a)))


@rule(int.bit_length)
def bit_length(context: Context, a: Any, /) -> Any:
    emit = context.builder.value
    bits = cast(context, emit("absolute", real_of(context, a)), UINT64)
    for shift in (1, 2, 4, 8, 16, 32):
        bits = emit("bitwise_or", bits, emit("right_shift", bits, constant(shift, UINT64)))
    return truncated(context, emit("bitwise_count", bits))


@rule(complex.conjugate, float.conjugate, np.generic.conjugate, np.generic.conj)
@rule(np.ndarray.conjugate, np.ndarray.conj)
def conjugate(context: Context, a: Any, /) -> Any:
    if isinstance(a, Tensor):
        return apply(context, np.conjugate, a) if a.dtype.kind == "c" else a
    x = as_number(context, a)
    if x.dtype.kind != "c":
        return a
    return number(context, context.builder.value("conjugate", x.value), x.scalar_class)
