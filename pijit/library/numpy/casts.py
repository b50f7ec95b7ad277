"""Changes of dtype: NumPy's casts, and its stricter conversions of Python numbers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from pijit.errors import Reason
from pijit.ir.builder import fold
from pijit.ir.graph import Const, Value
from pijit.ir.types import FLOAT, Array, DType
from pijit.library.coercion import as_dtype, as_number, expect, python_number, settled, wrap
from pijit.library.operand_types import Number, Tensor
from pijit.library.protocol import Context, Unsupported, WillRaise
from pijit.library.unpatched_numpy import np

_WEAK: dict[str, type] = {"i": int, "u": int, "f": float, "c": complex}


def ordered(order: Sequence[int]) -> dict[str, Any]:
    """The attribute that lays out a new array, where there is a choice."""
    return {"order": tuple(order)} if len(order) > 1 else {}


def _can_warn(source: DType, target: DType) -> bool:
    if source.kind not in "fc" or target.kind == "b":
        return False
    return target.kind in "iu" or np.finfo(target).bits < np.finfo(source).bits


def copy_as(context: Context, value: Value, dtype: DType, order: Sequence[int] | None) -> Value:
    """NumPy's unsafe cast. An array is always copied, in its own order unless another is given."""
    if value.dtype.kind == "c" and dtype.kind not in "cb":
        raise Unsupported("a cast that discards an imaginary part")
    attrs: dict[str, Any] = {"errors": "warn"} if _can_warn(value.dtype, dtype) else {}
    if isinstance(value.type, Array):
        if not value.type.ndim:
            item = cast(context, context.builder.value("load", value), dtype)
            return context.builder.value("full", item)
        attrs |= ordered(value.type.order if order is None else order)
    if value.dtype.kind == "f" and dtype == np.uint32:
        # What any other float becomes depends on where in NumPy's loop it comes.
        real = wrap(context, value)
        expect(context, (real > -1) & (real < 2.0**32))
    return context.builder.value("cast", value, dtype=dtype, **attrs)


def cast(context: Context, value: Value, dtype: DType) -> Value:
    return value if value.dtype == dtype else copy_as(context, value, dtype, None)


def expect_written(context: Context, value: Value, dtype: DType, counts: Iterable[Value]) -> None:
    """NumPy casts a value as it writes it, and so does not warn if one of these counts is zero."""
    if not _can_warn(value.dtype, dtype):
        return
    if isinstance(value, Const) and fold("cast", [value], {"dtype": dtype, "errors": "warn"}):
        return
    for count in counts:
        expect(context, python_number(context, count) > 0, Reason.SHAPE)


def exact_cast(context: Context, value: Value, dtype: DType, reason: Reason) -> Value:
    """A real scalar as an integer, exiting if its whole part does not fit."""
    if np.can_cast(value.dtype, dtype):
        return cast(context, value, dtype)
    if isinstance(value, Const):
        limits = np.iinfo(dtype)
        if not limits.min - 1 < value.value.item() < limits.max + 1:
            error = Unsupported if reason is Reason.OVERFLOW else WillRaise
            raise error(f"a number does not fit {dtype}")
    exit = context.exit(reason)
    return context.builder.value("cast", value, dtype=dtype, errors="exit", exit=exit)


def from_python(context: Context, value: Value, dtype: DType) -> Value:
    """A Python number converted as NumPy does it: it must fit, and reaches floats as a double."""
    if dtype.kind in "iu" and value.dtype.kind != "c":
        return exact_cast(context, value, dtype, Reason.DOMAIN)
    if dtype.kind in "fc" and value.dtype.kind in "iu":
        value = cast(context, value, FLOAT.dtype)
        return value if dtype == FLOAT.dtype else context.builder.value("cast", value, dtype=dtype)
    return cast(context, value, dtype)


def converted(context: Context, operand: Number | Tensor, dtype: DType) -> Value:
    """An argument of a NumPy function, in the dtype in which the function computes."""
    if isinstance(operand, Number) and operand.tag and _scalar_class_matters(operand, dtype):
        operand = settled(context, operand)
    if isinstance(operand, Number) and operand.is_python:
        return from_python(context, operand.value, dtype)
    return cast(context, operand.value, dtype)


def _scalar_class_matters(operand: Number, dtype: DType) -> bool:
    if np.can_cast(operand.dtype, dtype) or dtype.kind == "b":
        return False
    return dtype.kind in "iu" or operand.dtype.kind in "iu"


def stored(context: Context, operand: Any, dtype: DType) -> Value:
    """A number as `array[i] = number` converts it. A signed array is strict with NumPy's too."""
    scalar = as_number(context, operand)
    if dtype.kind == "i":
        return from_python(context, scalar.value, dtype)
    return converted(context, scalar, dtype)


def promotion_kind(operand: Number | Tensor, *, either_is_weak: bool) -> DType | type:
    """An operand's dtype, or the class of a Python number, which adapts to its partners."""
    if isinstance(operand, Tensor) or operand.is_numpy or (operand.tag and not either_is_weak):
        return operand.dtype
    return _WEAK.get(operand.dtype.kind, operand.dtype)


def common_dtype(context: Context, operands: Sequence[Number | Tensor]) -> DType:
    """What `np.result_type` gives."""

    def promote(weak: bool) -> DType:
        kinds = [promotion_kind(operand, either_is_weak=weak) for operand in operands]
        return np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds))

    if promote(True) != promote(False):
        return common_dtype(context, [settled(context, operand) for operand in operands])
    return as_dtype(promote(True))
