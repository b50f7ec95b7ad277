"""Says what became of each source line, from the ops that a finished graph holds for it."""

from __future__ import annotations

import collections
import enum

import numpy as np

from pijit.codegen.ops.fallback import FALLBACK
from pijit.codegen.writer import rule_for
from pijit.errors import Location, Reason
from pijit.fusion.cpu_schedule import is_threaded
from pijit.ir.analysis.control_flow import ControlFlow
from pijit.ir.graph import Const, Graph, Op
from pijit.ir.ops.objects import Role
from pijit.ir.ops.subroutines import with_subroutines
from pijit.ir.types import Array

_NUMPY_LOOPS = ("matmul", "linalg", "fourier", "draw", "draw_into")
_CALLS = ("call", "call_pure")


class Mark(enum.Enum):
    """In the order shown, which puts first what costs most. Each has its colour in a terminal."""

    PYTHON = "Python", "red"
    NUMPY = "NumPy call", "yellow"
    BUILTIN = "builtin call", "yellow"
    SHARDED = "sharded", "magenta"
    THREADED = "threaded", "magenta"
    FUSED = "fused", "green"
    LOOP = "native loop", "cyan"
    NATIVE = "native", "blue"
    UNREACHED = "not reached", "dim"

    def __init__(self, label: str, colour: str) -> None:
        self.label, self.colour = label, colour


Marks = dict[Location, set[Mark]]


def lines_of(op: Op) -> frozenset[Location]:
    if op.name == "kernel":
        return frozenset(op.attrs["kernel"].lines)
    return frozenset([op.where] if op.where else [])


def is_numpys(op: Op) -> bool:
    """Whether the callee is from NumPy or SciPy, or is given an array."""
    for value in op.operands[1:] if op.attrs.get("framed") else op.operands:
        if not isinstance(value, Const):
            if value.op and value.op.name == "box" and isinstance(value.op.operands[0].type, Array):
                return True
        elif callable(value.value):
            owners = (value.value, *(getattr(value.value, n, None) for n in _OWNERS))
            modules = (str(getattr(owner, "__module__", "")) for owner in owners)
            if isinstance(value.value, np.ufunc) or any(m.startswith(_LIBRARIES) for m in modules):
                return True
    return False


_OWNERS, _LIBRARIES = ("__self__", "__objclass__"), ("numpy", "scipy")


def mark_of(op: Op) -> Mark | None:
    """What sets this op apart from plain native code."""
    if op.name == "kernel":
        return Mark.THREADED if is_threaded(op) else Mark.FUSED
    if op.name == "leave" or (op.exit and op.exit.reason is Reason.OPAQUE):
        return Mark.PYTHON
    if op.attrs.get("role") is Role.PROGRAM:
        return Mark.NUMPY if is_numpys(op) else Mark.BUILTIN
    if op.name in _CALLS:
        return None
    return Mark.NUMPY if op.name in _NUMPY_LOOPS or rule_for(op) is FALLBACK else None


def loop_marks(graph: Graph, lines: list[Location]) -> Marks:
    """A line such as `a = b` gives no op, and is in a loop if the lines around it are."""
    flow, marks = ControlFlow(graph), Marks()
    with_ops = {where for op in graph.ops() for where in lines_of(op)}
    for loop in flow.loops:
        inside = {where for block in loop.blocks for op in block.ops for where in lines_of(op)}
        numbers = collections.defaultdict(list)
        for where in inside:
            numbers[where.file, where.function].append(where.line)
        for where in set(lines) - with_ops:
            around = numbers[where.file, where.function]
            if around and min(around) < where.line < max(around):
                inside.add(where)
        marks |= {where: {Mark.LOOP} for where in inside}
    return marks


def native_marks(graph: Graph) -> Marks:
    """The marks of a scheduled graph."""
    marks: Marks = collections.defaultdict(set)
    for op in (op for each in with_subroutines(graph) for op in each.ops()):
        if mark := mark_of(op):
            for where in lines_of(op):
                marks[where] |= {Mark.FUSED, mark} if mark is Mark.THREADED else {mark}
    return marks


def sharded_marks(graph: Graph) -> Marks:
    """The marks of a graph that is split before it is scheduled."""
    return {
        op.where: {Mark.SHARDED}
        for op in graph.ops()
        if op.where and op.name != "box"
        if any(isinstance(value.type, Array) for value in (*op.operands, *op.results))
    }


def ordered(marks: set[Mark]) -> tuple[Mark, ...]:
    """Plain native code goes without saying beside any other mark."""
    return tuple(mark for mark in Mark if mark in (marks - {Mark.NATIVE} or marks))
