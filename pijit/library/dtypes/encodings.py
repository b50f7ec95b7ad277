"""Values whose dtype the IR lacks, and the conversions of float16 and of the other byte order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pijit.abi import ErrorMode
from pijit.ir.builder import constant
from pijit.ir.graph import Value
from pijit.ir.types import DTYPES, FLOAT, DType, is_native
from pijit.library.coercion import as_number, expect, only_if, settled, wrap
from pijit.library.numpy.broadcasting import elementwise
from pijit.library.numpy.casts import promotion_kind, stored
from pijit.library.operand_types import Number, Tensor
from pijit.library.protocol import Context
from pijit.library.unpatched_numpy import np
from pijit.records import dataclass

HALF = np.dtype(np.float16)
# The same bits as int64, but another class. It is what one duration `//` another gives.
# On Windows the two are one.
_LONG_LONG = "q" if DTYPES["int64"].char != "q" else None
_SINGLE, _WORD, _DOUBLE_WORD = DTYPES["float32"], DTYPES["uint32"], DTYPES["uint64"]
_HALF_OVERFLOWS = 65520.0


@dataclass(frozen=True)
class Encoded:
    """A scalar or an array of this dtype, as the IR value that has the same bits."""

    bits: Value
    dtype: DType


def has_encoding(dtype: DType) -> bool:
    """Whether it is a native dtype, or one that `Encoded` can hold."""
    if dtype.metadata or dtype.kind not in "biufcmM":
        return False
    if dtype.kind in "mM":
        unit, count = np.datetime_data(dtype)
        return dtype.isnative and unit != "generic" and count == 1
    if dtype.isnative:
        return dtype.char in (HALF.char, _LONG_LONG) or is_native(dtype)
    return dtype.kind != "c" and (dtype.char == HALF.char or is_native(in_own_order(dtype)))


def storage_dtype(dtype: DType) -> DType:
    """The IR's dtype for the same bits. A record is represented by its first byte."""
    if dtype.names is not None:
        return np.dtype(np.uint8)
    if dtype.kind in "mM" or dtype.char == _LONG_LONG:
        return np.dtype(np.int64)
    return dtype if dtype.isnative and dtype.char != HALF.char else np.dtype(f"u{dtype.itemsize}")


def in_own_order(dtype: DType) -> DType:
    return np.dtype(dtype.char)


def compute(context: Context, name: str, *operands: Value | float, **attrs: Any) -> Value:
    """An op that wraps and reports no errors. A number takes the dtype of the last IR value."""
    dtype = [each for each in operands if isinstance(each, Value)][-1].dtype
    values = [each if isinstance(each, Value) else constant(each, dtype) for each in operands]
    return elementwise(context, name, *values, **attrs)


def _reversed_bytes(context: Context, bits: Value) -> Value:
    """Swaps neighbouring bytes, then pairs, then halves. LLVM knows this for one instruction."""
    size = bits.dtype.itemsize
    for run in (run for run in (1, 2, 4) if run < size):
        mask = int.from_bytes((b"\xff" * run + bytes(run)) * (size // run // 2), "little")
        low = compute(context, "left_shift", compute(context, "bitwise_and", bits, mask), 8 * run)
        high = compute(context, "bitwise_and", compute(context, "right_shift", bits, 8 * run), mask)
        bits = compute(context, "bitwise_or", low, high)
    return bits


def unswapped(context: Context, value: Encoded) -> Encoded | Value:
    """In this machine's byte order, and as a plain value if the IR then has its dtype."""
    if value.dtype.isnative:
        return value
    bits, dtype = _reversed_bytes(context, value.bits), in_own_order(value.dtype)
    return Encoded(bits, dtype) if dtype == HALF else compute(context, "bitcast", bits, dtype=dtype)


def swapped(context: Context, number: Any, dtype: DType) -> Value:
    """The bits that an element of the other byte order gets from this number."""
    own = in_own_order(dtype)
    only_if(own != HALF and not dtype.isnative, f"a store of a number as {dtype}")
    unsigned = DTYPES[f"uint{8 * dtype.itemsize}"]
    bits = compute(context, "bitcast", stored(context, number, own), dtype=unsigned)
    return _reversed_bytes(context, bits)


def _widened(context: Context, half: Value) -> Value:
    """The float32 of the same value. The product moves the exponent's bias from 15 to 127."""
    bits = compute(context, "cast", half, dtype=_WORD)
    sign = compute(context, "left_shift", compute(context, "bitwise_and", bits, 0x8000), 16)
    rest = compute(context, "left_shift", compute(context, "bitwise_and", bits, 0x7FFF), 13)
    scaled = compute(
        context, "multiply", compute(context, "bitcast", rest, dtype=_SINGLE), 2.0**112
    )
    finite = compute(context, "bitcast", scaled, dtype=_WORD)
    special = compute(context, "bitwise_or", rest, 0x7F800000)
    size = compute(context, "where", compute(context, "less", rest, 0x7C00 << 13), finite, special)
    return compute(context, "bitcast", compute(context, "bitwise_or", size, sign), dtype=_SINGLE)


def decoded(context: Context, operand: Any) -> Any:
    """An operand with the same values in a dtype of the IR's, which for float16 is float32."""
    if not isinstance(operand, Encoded):
        return operand
    only_if(operand.dtype.kind not in "mM", "a date where a number was expected")
    plain = operand.bits if is_long_long(operand) else unswapped(context, operand)
    return wrap(context, _widened(context, plain.bits) if isinstance(plain, Encoded) else plain)


def is_half(operand: Any) -> bool:
    return isinstance(operand, Encoded) and operand.dtype.char == HALF.char


def is_long_long(operand: Any) -> bool:
    return isinstance(operand, Encoded) and operand.dtype.char == _LONG_LONG


def narrowed(context: Context, operand: Any) -> Encoded:
    """The nearest float16. NumPy is called for a finite number that is too large, and warns."""
    value = operand.value if isinstance(operand, Tensor) else as_number(context, operand).value
    only_if(value.dtype.kind in "biuf", f"a cast of {value.dtype} to float16")
    only_if(ErrorMode.UNDERFLOW not in context.builder.graph.error_mode, "underflow to report")
    real = compute(context, "cast", value, dtype=FLOAT.dtype)
    size, is_finite = (compute(context, name, real) for name in ("absolute", "isfinite"))
    size = compute(context, "where", is_finite, size, 0.0)
    expect(context, compute(context, "less", size, _HALF_OVERFLOWS))
    # Adding 2**42 times the number's power of two leaves ten bits of its fraction, rounded.
    bits = compute(context, "bitcast", size, dtype=_DOUBLE_WORD)
    exponent = compute(context, "maximum", compute(context, "right_shift", bits, 52), 1023 - 14)
    rounder = compute(context, "left_shift", compute(context, "add", exponent, 42), 52)
    total = compute(context, "add", size, compute(context, "bitcast", rounder, dtype=FLOAT.dtype))
    steps = compute(
        context, "subtract", compute(context, "bitcast", total, dtype=_DOUBLE_WORD), rounder
    )
    scale = compute(context, "left_shift", compute(context, "subtract", exponent, 1023 - 14), 10)
    finite = compute(context, "add", scale, steps)
    infinite, missing = constant(0x7C00, _DOUBLE_WORD), constant(0x7E00, _DOUBLE_WORD)
    special = compute(context, "where", compute(context, "isnan", real), missing, infinite)
    top = compute(context, "right_shift", compute(context, "bitcast", real, dtype=_DOUBLE_WORD), 48)
    sign = compute(context, "bitwise_and", top, 0x8000)
    half = compute(
        context, "bitwise_or", compute(context, "where", is_finite, finite, special), sign
    )
    return Encoded(compute(context, "cast", half, dtype=storage_dtype(HALF)), HALF)


def gives_half(context: Context, operands: Sequence[Any]) -> bool:
    """Whether NumPy promotes these to float16."""
    if not any(map(is_half, operands)):
        return False
    others = (_typed(context, decoded(context, each)) for each in operands if not is_half(each))
    weak = (promotion_kind(each, either_is_weak=False) for each in others)
    kinds = (kind() if isinstance(kind, type) else kind for kind in weak)
    return bool(np.result_type(HALF, *kinds) == HALF)


def _typed(context: Context, operand: Any) -> Any:
    is_typed = isinstance(operand, Tensor | Encoded)
    return operand if is_typed else settled(context, as_number(context, operand))


def promoted(context: Context, operands: Sequence[Any], gives_truth: bool) -> list[Any]:
    """Decoded operands on which a ufunc gives the same result, or float32 in place of float16."""
    if any(map(is_long_long, operands)) and not gives_truth:
        kinds = [_typed(context, each).dtype.kind for each in operands]
        only_if("f" in kinds, "a result of longlong")
    if gives_half(context, operands):
        typed = (_typed(context, each) for each in operands)
        is_weak = [isinstance(each, Number) and each.is_python for each in typed]
        operands = [
            narrowed(context, x) if weak else x for x, weak in zip(operands, is_weak, strict=True)
        ]
    return [decoded(context, each) for each in operands]
