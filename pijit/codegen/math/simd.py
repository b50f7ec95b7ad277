"""One representation for scalars and vectors, and how it moves to and from memory.

`lanes` is None for a scalar, or a power of two for a vector; `<1 x T>` is a vector too. A bool is
`i1` in a register and `i8` in memory. A complex number is a Python tuple of its real and
imaginary parts, each a scalar or a vector.
A mask is a vector of `i1`; lanes that are off are neither read nor written, and load as zero.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit.codegen import llvm
from pijit.codegen.function import from_parts, part_type, parts_of
from pijit.codegen.llvm import I1, I8, I32, I64, VOID
from pijit.codegen.llvm.builder import Builder
from pijit.ir.types import DType

Value = Any
Lanes = int | None


def part_dtype(dtype: DType) -> DType:
    """The dtype of the real part of a complex dtype."""
    return np.dtype(f"f{dtype.itemsize // 2}")


def widened(element: llvm.Type, lanes: Lanes) -> llvm.Type:
    return element if lanes is None else llvm.vector(element, lanes)


def register_type(dtype: DType, lanes: Lanes = None) -> llvm.Type:
    """The type of a value, or of each part of a complex one."""
    return widened(part_type(dtype), lanes)


def lanes_of(value: Value) -> Lanes:
    return parts_of(value)[0].type.count or None


def constant(dtype: DType, number: Any, lanes: Lanes = None) -> Value:
    kind = register_type(dtype, lanes)
    return (kind(number.real), kind(number.imag)) if dtype.kind == "c" else kind(number)


def splat(builder: Builder, value: Value, lanes: Lanes) -> Value:
    """A scalar in every lane. Integer division by the result is quick, if used as it is."""
    if lanes is None:
        return value
    if isinstance(value, tuple):
        return tuple(splat(builder, part, lanes) for part in value)
    empty = llvm.vector(value.type, lanes).poison
    vector = builder.shuffle(builder.insert_element(empty, value, 0), empty, [0] * lanes)
    vector.uniform = value
    return vector


def select(builder: Builder, condition: Value, chosen: Value, other: Value) -> Value:
    """`builder.select`, for complex vectors too."""
    pairs = zip(parts_of(chosen), parts_of(other), strict=True)
    return from_parts(builder.select(condition, a, b) for a, b in pairs)


def permuted(builder: Builder, value: Value, picks: Sequence[int]) -> Value:
    """These lanes of a vector, which may be complex."""
    return from_parts(builder.shuffle(part, part, picks) for part in parts_of(value))


def halves(builder: Builder, value: Value) -> list[Value]:
    half = parts_of(value)[0].type.count // 2
    return [permuted(builder, value, range(start, start + half)) for start in (0, half)]


def any_lane(builder: Builder, bits: Value) -> Value:
    """Whether any lane of a bool is true, as one `i1`."""
    lanes = lanes_of(bits)
    return bits if lanes is None else builder.is_nonzero(builder.bitcast(bits, llvm.integer(lanes)))


def from_memory(builder: Builder, stored: Value, dtype: DType) -> Value:
    """The register form of elements as memory holds them, with complex parts interleaved."""
    if dtype.kind == "b":
        return builder.is_nonzero(stored)
    if dtype.kind != "c":
        return stored
    if stored.type.fields:
        return builder.unpack(stored)
    return tuple(permuted(builder, stored, range(n, stored.type.count, 2)) for n in (0, 1))


def to_memory(builder: Builder, value: Value, dtype: DType) -> Value:
    lanes = lanes_of(value)
    if dtype.kind == "b":
        return builder.zext(value, widened(I8, lanes))
    if dtype.kind != "c":
        return value
    if lanes is None:
        return builder.pack(*value)
    picks = [n // 2 + n % 2 * lanes for n in range(2 * lanes)]
    return builder.shuffle(value[0], value[1], picks)


def memory_type(dtype: DType, lanes: Lanes = None) -> llvm.Type:
    if dtype.kind == "c":
        part = part_type(dtype)
        return widened(part, 2 * lanes) if lanes else llvm.struct(part, part)
    return widened(I8, lanes) if dtype.kind == "b" else register_type(dtype, lanes)


def _memory_mask(builder: Builder, mask: Value, dtype: DType) -> Value:
    if dtype.kind != "c":
        return mask
    return builder.shuffle(mask, mask, [n // 2 for n in range(2 * mask.type.count)])


def load(
    builder: Builder, pointer: Value, dtype: DType, lanes: Lanes = None, mask: Value = None
) -> Value:
    """One element, or `lanes` adjacent ones."""
    kind = memory_type(dtype, lanes)
    if mask is None:
        stored = builder.load(kind, pointer, dtype.alignment)
    else:
        operands = pointer, I32(dtype.alignment), _memory_mask(builder, mask, dtype)
        name = f"llvm.masked.load.{kind.tag}.p0"
        stored = builder.invoke(name, kind, [*operands, kind(0)])
    return from_memory(builder, stored, dtype)


def store(
    builder: Builder, value: Value, pointer: Value, dtype: DType, mask: Value = None
) -> Value:
    """Write one element, or adjacent ones, and give the instruction."""
    stored = to_memory(builder, value, dtype)
    if mask is None:
        return builder.store(stored, pointer, align=dtype.alignment)
    operands = stored, pointer, I32(dtype.alignment), _memory_mask(builder, mask, dtype)
    return builder.invoke(f"llvm.masked.store.{stored.type.tag}.p0", VOID, operands)


def scatter(
    builder: Builder, value: Value, base: Value, offsets: Value, dtype: DType, mask: Value
) -> None:
    """Write elements at a vector of byte offsets from `base`. The last lane wins a tie."""
    if dtype.kind == "c":
        starts = base, builder.gep(base, I64(dtype.itemsize // 2))
        for part, start in zip(value, starts, strict=True):
            scatter(builder, part, start, offsets, part_dtype(dtype), mask)
        return
    stored, pointers = to_memory(builder, value, dtype), builder.gep(base, offsets)
    active = widened(I1, offsets.type.count)(1) if mask is None else mask
    name = f"llvm.masked.scatter.{stored.type.tag}.{pointers.type.tag}"
    builder.invoke(name, VOID, [stored, pointers, I32(dtype.alignment), active])
