"""One representation for scalars and vectors, and how it moves to and from memory.

`lanes` is None for a scalar, or a power of two for a vector; `<1 x T>` is a vector too. A bool is
`i1` in a register and `i8` in memory. A complex number is a Python tuple of its real and
imaginary parts, each a scalar or a vector.
A mask is a vector of `i1`; lanes that are off are neither read nor written, and load as zero.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from pijit.codegen.context import F32, I1, I8, I32, I64, PTR, VOID, part_type
from pijit.ir.types import DType

Value = Any
Lanes = int | None


def part_dtype(dtype: DType) -> DType:
    """The dtype of the real part of a complex dtype."""
    return np.dtype(f"f{dtype.itemsize // 2}")


def widened(element: ir.Type, lanes: Lanes) -> ir.Type:
    return element if lanes is None else ir.VectorType(element, lanes)


def register_type(dtype: DType, lanes: Lanes = None) -> ir.Type:
    """The type of a value, or of each part of a complex one."""
    return widened(part_type(dtype), lanes)


def lanes_of(value: Value) -> Lanes:
    kind = (value[0] if isinstance(value, tuple) else value).type
    return kind.count if isinstance(kind, ir.VectorType) else None


def element_of(kind: ir.Type) -> ir.Type:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def literal(kind: ir.Type, text: str) -> Value:
    """A constant in LLVM's own syntax. llvmlite would make an object for every lane."""
    made = ir.Constant(I8, 0)
    made.type, made.constant = kind, text
    made.get_reference = lambda: text
    return made


def filled(kind: ir.Type, number: float) -> Value:
    """The constant of a real or integer LLVM type that has `number` in every lane."""
    element = element_of(kind)
    if isinstance(element, ir.IntType):
        half = 1 << (element.width - 1)
        scalar = ir.Constant(element, (int(number) + half) % (2 * half) - half)
    else:
        with np.errstate(over="ignore"):
            rounded = float(np.float32(number) if element == F32 else number)
        scalar = literal(element, "0x" + struct.pack(">d", rounded).hex())
        scalar.constant = rounded
    if element is kind:
        return scalar
    vector = literal(kind, f"splat ({element} {scalar.get_reference()})")
    vector.uniform = scalar
    return vector


def constant(dtype: DType, number: Any, lanes: Lanes = None) -> Value:
    kind = register_type(dtype, lanes)
    if dtype.kind != "c":
        return filled(kind, number)
    return filled(kind, number.real), filled(kind, number.imag)


def splat(builder: ir.IRBuilder, value: Value, lanes: Lanes) -> Value:
    """A scalar in every lane. Integer division by the result is quick, if used as it is."""
    if lanes is None:
        return value
    if isinstance(value, tuple):
        return tuple(splat(builder, part, lanes) for part in value)
    empty = literal(ir.VectorType(value.type, lanes), "poison")
    vector = shuffle(builder, builder.insert_element(empty, value, I32(0)), empty, [0] * lanes)
    vector.uniform = value
    return vector


def shuffle(builder: ir.IRBuilder, first: Value, second: Value, picks: Sequence[int]) -> Value:
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(picks))(list(picks)))


def select(builder: ir.IRBuilder, condition: Value, chosen: Value, other: Value) -> Value:
    """`builder.select`, for complex vectors too."""
    if not isinstance(chosen, tuple):
        return builder.select(condition, chosen, other)
    both = zip(chosen, other, strict=True)
    return tuple((builder.select(condition, a, b) for a, b in both))


def any_lane(builder: ir.IRBuilder, bits: Value) -> Value:
    """Whether any lane of a bool is true, as one `i1`."""
    lanes = lanes_of(bits)
    if lanes is None:
        return bits
    word = ir.IntType(lanes)
    return builder.icmp_unsigned("!=", builder.bitcast(bits, word), word(0))


def mangled(kind: ir.Type) -> str:
    """How the name of an overloaded intrinsic spells a type."""
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{mangled(kind.element)}"
    return "p0" if isinstance(kind, ir.PointerType) else str(kind.intrinsic_name)


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *operands: Value) -> Value:
    """Call an intrinsic, or a C library routine, by its full name."""
    module = builder.module
    callee = module.globals.get(name)
    if callee is None:
        callee = ir.Function(module, ir.FunctionType(result, [x.type for x in operands]), name)
    return builder.call(callee, operands)


def from_memory(builder: ir.IRBuilder, stored: Value, dtype: DType) -> Value:
    """The register form of elements as memory holds them, with complex parts interleaved."""
    if dtype.kind == "b":
        return builder.icmp_unsigned("!=", stored, filled(stored.type, 0))
    if dtype.kind != "c":
        return stored
    if isinstance(stored.type, ir.LiteralStructType):
        return builder.extract_value(stored, 0), builder.extract_value(stored, 1)
    count = stored.type.count
    return tuple(shuffle(builder, stored, stored, range(n, count, 2)) for n in (0, 1))


def to_memory(builder: ir.IRBuilder, value: Value, dtype: DType) -> Value:
    lanes = lanes_of(value)
    if dtype.kind == "b":
        return builder.zext(value, widened(I8, lanes))
    if dtype.kind != "c":
        return value
    if lanes is None:
        empty = ir.Constant(memory_type(dtype), ir.Undefined)
        return builder.insert_value(builder.insert_value(empty, value[0], 0), value[1], 1)
    picks = [n // 2 + n % 2 * lanes for n in range(2 * lanes)]
    return shuffle(builder, value[0], value[1], picks)


def memory_type(dtype: DType, lanes: Lanes = None) -> ir.Type:
    if dtype.kind == "c":
        part = part_type(dtype)
        return widened(part, 2 * lanes) if lanes else ir.LiteralStructType([part, part])
    return widened(I8, lanes) if dtype.kind == "b" else register_type(dtype, lanes)


def _memory_mask(builder: ir.IRBuilder, mask: Value, dtype: DType) -> Value:
    if dtype.kind != "c":
        return mask
    return shuffle(builder, mask, mask, [n // 2 for n in range(2 * mask.type.count)])


def load(
    builder: ir.IRBuilder, pointer: Value, dtype: DType, lanes: Lanes = None, mask: Value = None
) -> Value:
    """One element, or `lanes` adjacent ones."""
    kind = memory_type(dtype, lanes)
    if mask is None:
        stored = builder.load(pointer, typ=kind, align=dtype.alignment)
    else:
        operands = pointer, I32(dtype.alignment), _memory_mask(builder, mask, dtype)
        name = f"llvm.masked.load.{mangled(kind)}.p0"
        stored = call(builder, name, kind, *operands, filled(kind, 0))
    return from_memory(builder, stored, dtype)


def store(
    builder: ir.IRBuilder, value: Value, pointer: Value, dtype: DType, mask: Value = None
) -> Value:
    """Write one element, or adjacent ones, and give the instruction."""
    stored = to_memory(builder, value, dtype)
    if mask is None:
        return builder.store(stored, pointer, align=dtype.alignment)
    operands = stored, pointer, I32(dtype.alignment), _memory_mask(builder, mask, dtype)
    return call(builder, f"llvm.masked.store.{mangled(stored.type)}.p0", VOID, *operands)


def _addresses(builder: ir.IRBuilder, base: Value, offsets: Value) -> Value:
    pointers = builder.gep(base, [offsets], source_etype=I8)
    pointers.type = ir.VectorType(PTR, offsets.type.count)
    return pointers


def _part_bases(builder: ir.IRBuilder, base: Value, dtype: DType) -> tuple[Value, Value]:
    return base, builder.gep(base, [I64(dtype.itemsize // 2)], source_etype=I8)


def scatter(
    builder: ir.IRBuilder,
    value: Value,
    base: Value,
    offsets: Value,
    dtype: DType,
    mask: Value = None,
) -> None:
    """Write elements at a vector of byte offsets from `base`. The last lane wins a tie."""
    if dtype.kind == "c":
        for part, start in zip(value, _part_bases(builder, base, dtype), strict=True):
            scatter(builder, part, start, offsets, part_dtype(dtype), mask)
        return
    stored, pointers = to_memory(builder, value, dtype), _addresses(builder, base, offsets)
    active = filled(widened(I1, offsets.type.count), 1) if mask is None else mask
    name = f"llvm.masked.scatter.{mangled(stored.type)}.{mangled(pointers.type)}"
    call(builder, name, VOID, stored, pointers, I32(dtype.alignment), active)
