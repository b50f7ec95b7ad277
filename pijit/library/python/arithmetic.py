"""Python's arithmetic on real scalars. An `int` is int64, or uint64 once it is known to be wide.

An op that exits for OVERFLOW never stands for a Python error, so a pass may let it wrap when only
the low bits of its result are used. With `strict`, an op also exits wherever NumPy's scalars would
warn or round differently, so that one computation serves both scalar classes.
"""

from __future__ import annotations

from typing import Any

from pijit.errors import Reason
from pijit.ir.builder import constant
from pijit.ir.graph import Const, Value
from pijit.ir.types import BOOL, FLOAT, INT, DType
from pijit.library.coercion import UINT64, check, speculate
from pijit.library.numpy.casts import cast, exact_cast
from pijit.library.numpy.ufuncs import BITWISE, COMPARISONS, compare_integers
from pijit.library.protocol import Context, Unsupported, WillRaise, decide

_SHIFTS = ("left_shift", "right_shift")
_EXACT_IN_FLOAT = 2**53


def known(value: Value) -> Any | None:
    return value.value.item() if isinstance(value, Const) else None


def exiting(context: Context, reason: Reason, op: str, /, *values: Value, **attrs: Any) -> Value:
    """An op that deoptimises in place of overflowing or making a floating-point error."""
    return context.builder.value(op, *values, errors="exit", exit=context.exit(reason), **attrs)


def _unbounded(context: Context, name: str, *values: Value) -> Value:
    speculate(context, Reason.OVERFLOW)
    return exiting(context, Reason.OVERFLOW, name, *values)


def _retyped(context: Context, value: Value, dtype: DType) -> Value:
    if value.dtype.kind != "b" and value.dtype != dtype and not isinstance(value, Const):
        speculate(context, Reason.OVERFLOW)
    return exact_cast(context, value, dtype, Reason.OVERFLOW)


def against_zero(context: Context, name: str, value: Value) -> Value:
    return context.builder.value(name, value, constant(0, value.dtype))


def check_divisor(context: Context, divisor: Value) -> None:
    check(context, against_zero(context, "not_equal", divisor), Reason.ZERO_DIVISION)


def _is_exact_in_float(value: Value) -> bool:
    number = known(value)
    return value.dtype.kind in "bf" or (number is not None and float(number) == number)


def as_float(context: Context, value: Value) -> Value:
    return cast(context, value, FLOAT.dtype)


def exact_float(context: Context, value: Value) -> Value:
    """A number as a float, on the speculation that this does not round it."""
    if not _is_exact_in_float(value):
        speculate(context, Reason.OVERFLOW)
        size = context.builder.value("absolute", value)
        small = context.builder.value("less_equal", size, constant(_EXACT_IN_FLOAT, value.dtype))
        if isinstance(small, Const) and not small.value:
            raise Unsupported("an integer that a float cannot hold")
        check(context, small, Reason.OVERFLOW)
    return cast(context, value, FLOAT.dtype)


def _compare(context: Context, name: str, a: Value, b: Value, strict: bool) -> Value:
    emit = context.builder.value
    if FLOAT not in (a.type, b.type):
        return compare_integers(context, name, a, b)
    if strict or (_is_exact_in_float(a) and _is_exact_in_float(b)):
        return emit(name, exact_float(context, a), exact_float(context, b))
    whole, real = (b, a) if a.type == FLOAT else (a, b)
    rounded = [as_float(context, value) for value in (a, b)]
    if (limit := known(real)) is not None and abs(limit) < _EXACT_IN_FLOAT:
        return emit(name, *rounded)
    # Rounding keeps the order, except that it can make a tie. The low bits break that exactly.
    low = emit("bitwise_and", whole, constant(0xFFFF, whole.dtype))
    high = cast(context, emit("bitwise_xor", whole, low), FLOAT.dtype)
    parts = [as_float(context, low), emit("subtract", real, high)]
    exact = emit(name, *(parts if whole is a else parts[::-1]))
    return emit("where", emit("equal", *rounded), exact, emit(name, *rounded))


def _float_binary(context: Context, name: str, a: Value, b: Value, strict: bool) -> Value:
    if name in BITWISE or name in _SHIFTS:
        raise WillRaise("floats have no bits to operate on")
    a, b = as_float(context, a), as_float(context, b)
    if name == "power":
        speculate(context, Reason.DOMAIN)
        if known(b) == 2:
            return exiting(context, Reason.DOMAIN, "multiply", a, a)
        return exiting(context, Reason.DOMAIN, "libm", a, b, name="pow")
    if name in ("divide", "floor_divide", "remainder"):
        check_divisor(context, b)
    if strict:
        return exiting(context, Reason.DOMAIN, name, a, b)
    return context.builder.value(name, a, b)


def _mask(context: Context, a: Value, b: Value) -> Value:
    """`a & b`. With a wide operand the result is not negative, so the other may simply wrap."""
    if UINT64 not in (a.dtype, b.dtype):
        return context.builder.value("bitwise_and", *(cast(context, v, INT.dtype) for v in (a, b)))
    result = context.builder.value("bitwise_and", *(cast(context, v, UINT64) for v in (a, b)))
    is_narrow = any(isinstance(v, Const) and 0 <= v.value.item() < 2**63 for v in (a, b))
    return cast(context, result, INT.dtype) if is_narrow else result


def _shift(context: Context, name: str, a: Value, count: Value) -> Value:
    if count.dtype.kind == "i":
        check(context, against_zero(context, "greater_equal", count))
    a = a if a.dtype == UINT64 else cast(context, a, INT.dtype)
    steps = cast(context, count, UINT64) if a.dtype == UINT64 else _retyped(context, count, a.dtype)
    if name == "left_shift":
        return _unbounded(context, name, a, steps)
    result = context.builder.value(name, a, steps)
    return cast(context, result, INT.dtype) if known(count) else result


def _integer_power(context: Context, a: Value, b: Value, strict: bool) -> Value:
    is_whole = against_zero(context, "greater_equal", b)
    if not strict and (isinstance(b, Const) or context.has_failed(Reason.DOMAIN)):
        if not decide(context, is_whole):
            base, exponent = (as_float(context, value) for value in (a, b))
            return exiting(context, Reason.DOMAIN, "libm", base, exponent, name="pow")
    elif known(is_whole) is False:
        raise Unsupported("a negative power of an integer")
    else:
        check(context, is_whole)
    return _unbounded(context, *(("multiply", a, a) if known(b) == 2 else ("power", a, b)))


def _integer_binary(context: Context, name: str, a: Value, b: Value, strict: bool) -> Value:
    if name in BITWISE and a.type == b.type == BOOL:
        return context.builder.value(name, a, b)
    if name == "bitwise_and":
        return _mask(context, a, b)
    if name in _SHIFTS:
        return _shift(context, name, a, b)
    if name in ("divide", "floor_divide", "remainder"):
        check_divisor(context, b)
    if name == "divide":
        # Dividing by a power of two adds no rounding to that of the dividend.
        convert = as_float if (known(b) or 0).bit_count() == 1 else exact_float
        return context.builder.value(name, convert(context, a), convert(context, b))
    is_narrow_divisor = b.dtype != UINT64
    dtype = UINT64 if UINT64 in (a.dtype, b.dtype) else INT.dtype
    a, b = _retyped(context, a, dtype), _retyped(context, b, dtype)
    if name == "power":
        return _integer_power(context, a, b, strict)
    if name == "remainder":
        result = context.builder.value(name, a, b)
        return cast(context, result, INT.dtype) if is_narrow_divisor else result
    if name in BITWISE or (name == "floor_divide" and known(b) not in (None, -1)):
        return context.builder.value(name, a, b)
    return _unbounded(context, name, a, b)


def binary(context: Context, name: str, a: Value, b: Value, *, strict: bool = False) -> Value:
    """The operator whose ufunc has this name."""
    if name in COMPARISONS:
        return _compare(context, name, a, b, strict)
    if FLOAT in (a.type, b.type):
        return _float_binary(context, name, a, b, strict)
    return _integer_binary(context, name, a, b, strict)


def unary(context: Context, name: str, a: Value) -> Value:
    """negative, positive, absolute or invert."""
    if a.type == FLOAT:
        if name == "invert":
            raise WillRaise("floats have no bits to operate on")
        return a if name == "positive" else context.builder.value(name, a)
    if a.type == BOOL and name == "invert":
        raise Unsupported("`~` on a bool, which newer Pythons warn of")
    if name == "positive" or (name == "absolute" and a.type != INT):
        return cast(context, a, INT.dtype) if a.type == BOOL else a
    a = _retyped(context, a, INT.dtype)
    return context.builder.value(name, a) if name == "invert" else _unbounded(context, name, a)
