"""Deoptimises before an allocation that cannot succeed, so that the MemoryError is the real one.

Native code could only raise it past the function's handlers, and might have fused the array away.
With no limit on the process, an allocation fails only if it is about as large as the machine's
memory, which a check of its size finds. Under a limit any may fail, so code that allocates inside a
`try` or `with` does not run natively at all.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from pijit.ir.builder import Builder, constant, known_size
from pijit.ir.graph import Const, Value
from pijit.ir.ops import OPS, Effect
from pijit.ir.ops.table import Size, SizeOf
from pijit.ir.types import FLOAT, Array
from pijit.runtime import _native

_CONSTRUCTORS = ("empty", "full", "iota")
_ALLOCATING = Effect.FRESH | Effect.WRITES | Effect.WRITES_HEAP
# These have such an effect, and need no memory of native code's own.
_IN_PLACE = ("store", "list_set", "list_pop", "draw", "call_pure")
_MEASURES = ("size", "list_length", "object_length")
_MODEST = ("add", "subtract", "minimum", "maximum", "floor_divide", "where")


def _most_bytes() -> float:
    """A power of two, so that alike machines generate the same code."""
    return 2.0 ** (_native.memory_size().bit_length() - 1)


def _is_measured(size: Size, depth: int = 6) -> bool:
    """Whether it is about as large as something that exists already."""
    if not isinstance(size, Value) or size.dtype.kind == "b":
        return True
    if size.op is None or not depth:
        return isinstance(size, Const) and abs(size.value) < 2**20
    if size.op.name in _MODEST:
        return all(_is_measured(operand, depth - 1) for operand in size.op.operands)
    return size.op.name in _MEASURES


def fits_in_memory(
    builder: Builder, itemsize: int, sizes: Sequence[Size], is_handled: bool
) -> Value:
    """Whether an allocation may succeed. It is constant if a check at run time is not worth it."""
    sizes = [known_size(*size) if isinstance(size, SizeOf) else size for size in sizes]
    numbers = [int(size.value) if isinstance(size, Const) else size for size in sizes]
    varying = [size for size in numbers if not isinstance(size, int)]
    fixed = math.prod((size for size in numbers if isinstance(size, int)), start=float(itemsize))
    # An array that exists may be a broadcast one, or a mapped file, of any size.
    if not fixed or (varying and all(map(_is_measured, varying)) and not is_handled):
        return constant(True)
    # In floats, the product cannot overflow.
    total: Value = constant(fixed)
    for size in varying:
        value = builder.size(*size) if isinstance(size, SizeOf) else size
        total = builder.value("multiply", total, builder.value("cast", value, dtype=FLOAT.dtype))
    return builder.value("less", total, constant(_most_bytes()))


def may_allocate(name: str, operands: Sequence[Value]) -> bool:
    row = OPS[name]
    if row.elementwise:
        return any(isinstance(value.type, Array) for value in operands)
    return name not in _IN_PLACE and bool(row.effect & _ALLOCATING)


def allocation_to_check(
    name: str, operands: Sequence[Value], attrs: dict[str, Any], is_handled: bool
) -> tuple[int, Sequence[Size]] | None:
    """The item size and the sizes of an op's result, if they must be checked.

    Outside a `try` or `with`, fusion is left to make what it can of a huge intermediate.
    """
    row = OPS[name]
    if row.sizes and (is_handled or name in _CONSTRUCTORS):
        result = row.infer(operands, attrs)[0]
        if isinstance(result, Array):
            return result.dtype.itemsize, row.sizes(operands, attrs)
    return None
