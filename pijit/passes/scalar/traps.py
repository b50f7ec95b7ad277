"""Removes the `trap` ops that have nothing to find, or whose work a later one does.

Capture puts a trap after each instruction that can have a floating-point error. Each keeps the ops
on its two sides from fusing, so as few as possible should stay.

    %a = multiply %x, %x {errors=warn}        %a = multiply %x, %x {errors=warn}
    trap else ERRSTATE s0                     %b = add %a, %y {errors=warn}
    %b = add %a, %y {errors=warn}       =>    trap else ERRSTATE s0
    trap else ERRSTATE s0

A trap may be left to the next in its block if both go back to one snapshot. No effect lies between
them then, and an exit between them drops the errors, for CPython to meet again.
"""

from __future__ import annotations

from pijit.ir.edit import remove
from pijit.ir.graph import Block, Graph, Op, Snapshot
from pijit.ir.traits import can_warn


def merge_traps(graph: Graph) -> None:
    if not graph.error_mode:
        return
    blocks = graph.blocks()
    covered = {op for block in blocks for op in _covered_traps(block)}
    remove(blocks, covered.__contains__)
    needed = _reached_traps(blocks)
    remove(blocks, lambda op: op.name == "trap" and op not in needed)


def _covered_traps(block: Block) -> list[Op]:
    covered = []
    later: Snapshot | None = None
    for op in reversed(block.ops):
        if op.name == "trap" and op.exit:
            if op.exit.snapshot is later:
                covered.append(op)
            later = op.exit.snapshot
        elif op.name == "call_pure":  # it may warn, where NumPy would have raised before it
            later = None
    return covered


def _reached_traps(blocks: list[Block]) -> set[Op]:
    """The traps that are the first to follow, on some path, an op that can have an error."""
    reached: set[Op] = set()
    entered_with_errors: set[Block] = set()
    waiting = list(blocks)
    while waiting:
        block = waiting.pop()
        is_pending = block in entered_with_errors
        for op in block.ops:
            if op.name == "trap" and is_pending:
                reached.add(op)
            is_pending = can_warn(op) or (is_pending and op.name != "trap")
        if is_pending:
            waiting += set(block.successors) - entered_with_errors
            entered_with_errors.update(block.successors)
    return reached
