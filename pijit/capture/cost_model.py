"""The cost model: guesses what compiling an instruction saves, so that no compile is wasted."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pijit.bytecode.instructions import Opcode
from pijit.capture.values.nodes import ObjectNode, ValueNode
from pijit.ir.graph import Op
from pijit.ir.ops import OPS
from pijit.ir.types import Array

# Nanoseconds that CPython and NumPy take, and that native code takes instead.
_INSTRUCTION, _OPERATION, _ON_NUMPY_SCALARS, _ON_ARRAYS = 3, 20, 70, 400
_PER_ELEMENT, _UNKNOWN_SIZE = 0.2, 20_000
# With no loop, a saving smaller than this for each opaque call would never be noticed.
LOST_BESIDE_OPAQUE_CALL = 1500
_OPERATIONS = (Opcode.APPLY, Opcode.CALL, Opcode.STORE_ITEM, Opcode.FOR_ITER, Opcode.UNPACK)


def saving_of(opcode: Opcode, operands: Sequence[ValueNode], ops: Sequence[Op]) -> float:
    cost = sum(OPS[op.name].nanoseconds for op in ops)
    if opcode not in _OPERATIONS or any(op.name in ("call", "call_pure") for op in ops):
        return _INSTRUCTION - cost
    elements = [_elements(v.type) for op in ops for v in op.results if isinstance(v.type, Array)]
    if elements or any(op.name in ("reduce", "assign", "matmul") for op in ops):
        return _ON_ARRAYS + _PER_ELEMENT * max(elements, default=0) - cost
    is_numpys = any(node.info.dtype is not None for node in operands)
    return (_ON_NUMPY_SCALARS if is_numpys else _OPERATION) - cost


def promise_of(opcode: Opcode, operands: Sequence[ValueNode]) -> float:
    is_unknown = any(isinstance(node, ObjectNode) and node.cls is None for node in operands)
    is_operator = opcode in (Opcode.APPLY, Opcode.STORE_ITEM, Opcode.BRANCH, Opcode.UNPACK)
    return _ON_ARRAYS if is_unknown and is_operator else 0


def _elements(array: Array) -> float:
    return math.prod((_UNKNOWN_SIZE if size is None else size for size in array.shape), start=1.0)
