"""Rematerialisation: recomputes an array on deoptimisation, so that it need not be in memory.

An array in a snapshot would have to be stored, just in case the exit is taken. So the snapshot
lists the array's inputs instead, with a recipe: a small graph that the evaluator runs at the exit.

    %t = multiply %x, 2.0                   %t = multiply %x, 2.0        (now free to fuse)
    %i = bound %k, n else BOUNDS s0(%t) =>  %i = bound %k, n else BOUNDS s0(%x)
    %y = add %t, 1.0                        %y = add %t, 1.0
                                            recipe of s0(%x): return multiply %x, 2.0

That is sound if nothing writes to the array or its inputs before the snapshot's last exit, and no
op outside a kernel has been given the array by then, which could tell it from a copy.

It leaves alone small arrays, arrays of other blocks, and snapshots that several blocks share.
"""

from __future__ import annotations

from collections.abc import Collection

from pijit.fusion.block_memory import BlockMemory
from pijit.fusion.lower.forms import count, form_of
from pijit.ir import edit
from pijit.ir.analysis.aliases import viewed
from pijit.ir.analysis.control_flow import reach
from pijit.ir.graph import Block, Const, Graph, Op, Snapshot, Value
from pijit.ir.ops import OPS, Effect
from pijit.ir.types import Array
from pijit.target import Target

# Arrays this small live in registers, where they cost no more than their inputs.
_FREE_ELEMENTS = 16


def rematerialise_arrays(
    block: Block, memory: BlockMemory, shared: Collection[Snapshot], target: Target
) -> None:
    """Give a recipe to each snapshot that only this block's side exits use."""
    last_exit: dict[Snapshot, int] = {}
    seen_at: dict[Value, int] = {}
    for position, op in enumerate(block.ops):
        if op.exit:
            last_exit[op.exit.snapshot] = position
        if not (form_of(op, target) or Effect.VIEW in OPS[op.name].effect):
            for operand in op.operands:
                seen_at.setdefault(viewed(operand), position)
    if block.terminator.exit:  # always taken, so a recipe would only put the work off
        del last_exit[block.terminator.exit.snapshot]
    for snapshot, position in last_exit.items():
        if snapshot.recipe is None and snapshot not in shared:
            _write_recipe(snapshot, position, memory, seen_at, target)


def _write_recipe(
    snapshot: Snapshot,
    position: int,
    memory: BlockMemory,
    seen_at: dict[Value, int],
    target: Target,
) -> None:
    def is_recomputed(value: Value) -> bool:
        base = viewed(value)
        op = base.op
        if not isinstance(base.type, Array) or op not in memory.position or op.exit:
            return False
        # Once another op has seen the array, it is in memory, and a copy would not be the same.
        return (
            count(base.type.shape) > _FREE_ELEMENTS
            and seen_at.get(base, position + 1) > position
            and form_of(op, target) is not None
            and memory.is_repeatable(op, position + 1)
        )

    needed = reach(snapshot.values, lambda v: v.op.operands if v.op and is_recomputed(v) else ())
    steps = {value.op for value in needed if value.op and is_recomputed(value)}
    if not steps:
        return
    recipe = Graph("recipe")
    renamed: dict[Value, Value] = {}
    inputs: list[Value] = []

    def rename(value: Value) -> Value:
        if value not in renamed and not isinstance(value, Const):
            inputs.append(value)
            recipe.inputs.append(renamed.setdefault(value, Value(value.type)))
        return renamed.get(value, value)

    for op in sorted(steps, key=memory.position.__getitem__):
        recipe.entry.ops.append(copy := edit.copy_op(op, map(rename, op.operands)))
        renamed[op.result] = copy.result
    recipe.entry.ops.append(Op("return", tuple(map(rename, snapshot.values))))
    snapshot.values, snapshot.recipe = tuple(inputs), recipe
