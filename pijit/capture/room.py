"""Leaves to CPython an allocation that cannot succeed, so that the MemoryError is the real one.

Native code could only raise it past the function's handlers, and might have fused the array away.
With no limit on the process, an allocation fails only if it is about as large as the machine's
memory, which a check of its size finds. Under a limit any may fail, so code that allocates inside a
`try` or `with` does not run natively at all.
"""

from __future__ import annotations

import math
import os
import resource
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pijit.errors import Reason
from pijit.ir.builder import constant, known_size
from pijit.ir.graph import Const, Value
from pijit.ir.ops import OPS, Effect
from pijit.ir.ops.table import Size, SizeOf
from pijit.ir.types import FLOAT, Array
from pijit.runtime.conditions import Condition

if TYPE_CHECKING:
    from pijit.capture.tracer import Tracer

_CONSTRUCTORS = ("empty", "full", "iota")
_ALLOCATING = Effect.FRESH | Effect.WRITES | Effect.WRITES_HEAP
# These have such an effect, and need no memory of native code's own.
_IN_PLACE = ("store", "list_set", "list_pop", "draw", "call_pure")
_MEASURES = ("size", "list_length", "object_length")
_MODEST = ("add", "subtract", "minimum", "maximum", "floor_divide", "where")


def _most_bytes() -> float:
    """A power of two, so that alike machines generate the same code."""
    most = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    allowed = resource.getrlimit(resource.RLIMIT_AS)[0]
    return 2.0 ** ((allowed if 0 < allowed < most else most).bit_length() - 1)


def _is_measured(size: Size, depth: int = 6) -> bool:
    """Whether it is about as large as something that exists already."""
    if not isinstance(size, Value) or size.dtype.kind == "b":
        return True
    if size.op is None or not depth:
        return isinstance(size, Const) and abs(size.value) < 2**20
    if size.op.name in _MODEST:
        return all(_is_measured(operand, depth - 1) for operand in size.op.operands)
    return size.op.name in _MEASURES


def _may_check(t: Tracer) -> bool:
    """A check in a generator's callee makes the generator real, which only a handler is worth."""
    in_generator = any(frame.generator for frame in t.state.frames)
    return t.can_exit or (in_generator and t.state.checkpoint is None and t.state.is_handled)


def check_room(t: Tracer, itemsize: int, sizes: Sequence[Size]) -> None:
    sizes = [known_size(*size) if isinstance(size, SizeOf) else size for size in sizes]
    numbers = [int(size.value) if isinstance(size, Const) else size for size in sizes]
    varying = [size for size in numbers if not isinstance(size, int)]
    fixed = math.prod((size for size in numbers if isinstance(size, int)), start=float(itemsize))
    if not (fixed and t.inputs.is_in_one_memory and _may_check(t)):
        return
    # An array that exists may be a broadcast one, or a mapped file, of any size.
    if varying and all(map(_is_measured, varying)) and not t.state.is_handled:
        return
    # In floats, the product cannot overflow.
    total: Value = constant(fixed)
    for size in varying:
        value = t.builder.size(*size) if isinstance(size, SizeOf) else size
        total = t.value("multiply", total, t.value("cast", value, dtype=FLOAT.dtype))
    t.check(t.value("less", total, constant(_most_bytes())), Reason.MEMORY)


def _may_allocate(name: str, operands: Sequence[Value]) -> bool:
    row = OPS[name]
    if row.elementwise:
        return any(isinstance(value.type, Array) for value in operands)
    return name not in _IN_PLACE and bool(row.effect & _ALLOCATING)


def check_result(t: Tracer, name: str, operands: Sequence[Value], attrs: dict[str, Any]) -> None:
    """Outside a `try` or `with`, fusion is left to make what it can of a huge intermediate."""
    is_handled = _may_allocate(name, operands) and t.state.is_handled
    # A derivative has no other way to run.
    if is_handled and not t.is_differentiating:
        t.inputs.guards.require(Condition.MEMORY_UNLIMITED)
    row = OPS[name]
    if row.sizes and (is_handled or name in _CONSTRUCTORS):
        result = row.infer(operands, attrs)[0]
        if isinstance(result, Array):
            check_room(t, result.dtype.itemsize, row.sizes(operands, attrs))
