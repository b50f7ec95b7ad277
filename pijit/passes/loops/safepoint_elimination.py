"""Safepoint elimination: a loop that soon ends need not look for signals and other threads.

A loop qualifies if it is innermost, does light work, and has few iterations or no more than some
sequence has elements. The loops around it keep their safepoints, so an interrupt is only delayed.
"""

from __future__ import annotations

import math

from pijit.ir.analysis.control_flow import ControlFlow, Loop, control_flow
from pijit.ir.analysis.induction import Induction, induction_of
from pijit.ir.edit import remove
from pijit.ir.graph import Graph, Op, Value
from pijit.ir.matching import made_by, number
from pijit.ir.ops import OPS, Effect
from pijit.ir.types import Array
from pijit.passes.scalar.dce import remove_dead_code

_FEW_TRIPS = 1 << 16
_FEW_ELEMENTS = 64
_LENGTHS = ("size", "list_length", "dict_length", "object_length")
_INDEXING = ("bound", "load", "store", "index", "list_get", "object_item", "character")
_ARITHMETIC = ("add", "subtract", "minimum", "maximum", "floor_divide", "right_shift")


def drop_safepoints(graph: Graph) -> None:
    """An innermost loop of light work needs no safepoint if it is short."""
    flow = control_flow(graph)
    for loop in flow.loops:
        induction = None if loop.children else induction_of(loop)
        if induction and is_short(flow, loop, induction):
            ops = [op for block in loop.blocks for op in block.ops]
            moving = {v for op in ops if op.name != "project" for v in op.results}
            moving.update(v for block in loop.blocks for v in block.parameters)
            # The storage of an object that stays the same is taken before the loop.
            ops = [op for op in ops if op.name != "project" or moving.intersection(op.operands)]
            if all(map(_is_light, ops)):
                remove(loop.blocks, lambda op: op.name == "poll")


def drop_anchors(graph: Graph) -> None:
    remove(control_flow(graph).blocks, lambda op: op.name in ("anchor", "numpy_if"))
    remove_dead_code(graph)


def is_short(flow: ControlFlow, loop: Loop, induction: Induction) -> bool:
    """Whether the loop has few iterations, or no more than some sequence has elements."""
    if (count := induction.trip_count) is not None and count <= _FEW_TRIPS:
        return True
    if _is_modest(induction.start) and _is_modest(induction.limit):
        return True
    moving = {induction.index}
    for block in (block for block in loop.blocks if flow.runs_every_iteration(loop, block)):
        for op in block.ops:
            if op.name in ("add", "subtract", "multiply") and moving.intersection(op.operands):
                moving.add(op.result)
            elif op.name in _INDEXING and moving.intersection(_indices(op)):
                return True
    return False


def _indices(op: Op) -> tuple[Value, ...]:
    if op.name == "bound":
        return op.operands[:1]
    return op.operands[2:] if op.name == "store" else op.operands[1:]


def _is_modest(value: Value, depth: int = 3) -> bool:
    """Whether an integer is made of small constants and lengths."""
    if (known := number(value)) is not None:
        return abs(known) <= _FEW_TRIPS
    if op := made_by(value, *_ARITHMETIC):
        return depth > 0 and all(_is_modest(operand, depth - 1) for operand in op.operands)
    return made_by(value, *_LENGTHS) is not None


def _is_light(op: Op) -> bool:
    if op.name in ("call", "call_pure", "project", "list_sort", "heapify"):
        return False
    if op.name in ("load", "store") or not OPS[op.name].effect & (Effect.READS | Effect.WRITES):
        return True
    arrays = [v.type for v in op.operands + op.results if isinstance(v.type, Array)]
    return all(math.prod(n or math.inf for n in a.shape) <= _FEW_ELEMENTS for a in arrays)
