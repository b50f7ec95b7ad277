"""Leaves to CPython an allocation that cannot succeed, so that the MemoryError is the real one.

Native code could only raise it past the function's handlers, and might have fused the array away.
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
from pijit.ir.ops import OPS
from pijit.ir.ops.table import Size, SizeOf
from pijit.ir.types import FLOAT, Array

if TYPE_CHECKING:
    from pijit.capture.tracer import Tracer

_CONSTRUCTORS = ("empty", "full", "iota")
# The ops whose results may be far larger than their operands.
ENLARGING = (*_CONSTRUCTORS, "broadcast", "gather", "matmul")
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


def check_room(t: Tracer, itemsize: int, sizes: Sequence[Size]) -> None:
    sizes = [known_size(*size) if isinstance(size, SizeOf) else size for size in sizes]
    numbers = [int(size.value) if isinstance(size, Const) else size for size in sizes]
    varying = [size for size in numbers if not isinstance(size, int)]
    fixed = math.prod((size for size in numbers if isinstance(size, int)), start=float(itemsize))
    is_handled = t.state.is_handled
    if not t.can_exit or not fixed:
        return
    if varying and all(map(_is_measured, varying)) and not (is_handled and len(varying) > 1):
        return
    # In floats, the product cannot overflow.
    total: Value = constant(fixed)
    for size in varying:
        value = t.builder.size(*size) if isinstance(size, SizeOf) else size
        total = t.value("multiply", total, t.value("cast", value, dtype=FLOAT.dtype))
    t.check(t.value("less", total, constant(_most_bytes())), Reason.MEMORY)


def check_result(t: Tracer, name: str, operands: Sequence[Value], attrs: dict[str, Any]) -> None:
    """Outside a `try` or `with`, fusion is left to make what it can of a huge intermediate."""
    if name in _CONSTRUCTORS or t.state.is_handled:
        row = OPS[name]
        (result,) = row.infer(operands, attrs)
        if isinstance(result, Array) and row.sizes:
            check_room(t, result.dtype.itemsize, row.sizes(operands, attrs))
