"""Numbers the places in a graph, so that its code can tell the sampler where it is."""

from __future__ import annotations

import zlib
from dataclasses import dataclass

from pijit.codegen.program import suits_llvm_loop_passes
from pijit.errors import Location
from pijit.ir.analysis.control_flow import ControlFlow, Loop
from pijit.ir.graph import Graph, Op
from pijit.ir.ops import OPS
from pijit.ir.ops.subroutines import with_subroutines
from pijit.tools.explain.line_marks import Mark, is_numpys, lines_of, mark_of

_ROUTINES = {
    "matmul": "a matrix product",
    "linalg": "linear algebra",
    "fourier": "a Fourier transform",
    "draw": "random draws",
    "draw_into": "random draws",
}
_QUICK, _FEW_OPS = ("load", "store", "check", "poll", "jump", "branch"), 24
_CALLS = (Mark.PYTHON, Mark.NUMPY, Mark.BUILTIN)


@dataclass(frozen=True)
class Position:
    """It has several `lines` if they were fused, or make a tight loop.

    A call has a `mark` and a `callee`. `loops` are the headings of the loops around it.
    """

    lines: tuple[Location, ...]
    mark: Mark | None = None
    callee: str = ""
    loops: tuple[Location, ...] = ()


def _in_order(lines: frozenset[Location]) -> tuple[Location, ...]:
    return tuple(sorted(lines, key=lambda where: (where.file, where.line)))


def _headings(loop: Loop | None) -> tuple[Location, ...]:
    if loop is None:
        return ()
    where = loop.header.terminator.where
    return (where, *_headings(loop.parent)) if where else _headings(loop.parent)


def position_of(op: Op, loops: tuple[Location, ...] = ()) -> Position:
    lines, mark = _in_order(lines_of(op)), mark_of(op)
    if op.name == "call_pure" and not op.attrs.get("role") and is_numpys(op):
        return Position(lines, Mark.NUMPY, "a step of a function that is otherwise native")
    if mark not in _CALLS or op.name == "leave":
        return Position(lines, loops=loops)
    if op.name in ("call", "call_pure") and op.exit:
        return Position(lines, mark, op.exit.detail)
    return Position(lines, mark, _ROUTINES.get(op.name, op.name.replace("_", " ")))


def _is_one_position(loop: Loop) -> bool:
    """Stores would keep LLVM from vectorising it, or would slow its few instructions."""
    ops = [op for block in loop.blocks for op in block.ops]
    is_quick = all(
        op.name in _QUICK or (OPS[op.name].elementwise and op.name != "libm") for op in ops
    )
    return suits_llvm_loop_passes(loop) or (is_quick and len(ops) <= _FEW_OPS and not loop.children)


def _changes(graph: Graph) -> dict[Op, Position]:
    flow, changes = ControlFlow(graph), {}
    whole = [loop for loop in flow.loops if _is_one_position(loop)]
    for block in flow.blocks:
        if any(block in loop for loop in whole):
            continue
        loops, current = _headings(flow.loop_of.get(block)), None
        for op in block.ops:
            position = position_of(op, loops)
            if position.lines and position != current and op.name != "jump":
                changes[op] = current = position
            current = None if op.name == "invoke" else current
    for loop in whole:
        ops = (op for block in loop.blocks for op in block.ops)
        if lines := _in_order(frozenset().union(*map(lines_of, ops))):
            for source, _ in loop.entries:
                changes[source.terminator] = Position(lines, loops=_headings(loop))
    return changes


def number_positions(graph: Graph, owner: Location) -> dict[int, Position]:
    """The numbers are the same in every run, so that the disk cache can hold the code."""
    positions = {}
    for each in with_subroutines(graph):
        for op, position in _changes(each).items():
            number = zlib.crc32(ascii((owner, position)).encode()) >> 1 or 1
            each.positions[op], positions[number] = number, position
    return positions
