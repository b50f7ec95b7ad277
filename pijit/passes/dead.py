"""Removes ops and parameters that nothing needs. What can write, exit or warn is needed."""

from __future__ import annotations

from pijit.ir.dominance import control_flow
from pijit.ir.graph import Graph, Op, Snapshot, Value
from pijit.ir.ops.control import TERMINATORS
from pijit.ir.traits import can_warn, has_effect
from pijit.passes.parameters import arguments_of, keep_parameters

_PINNED = (*TERMINATORS, "numpy_if", "keep_alive")


def remove_dead_code(graph: Graph) -> None:
    flow = control_flow(graph)
    needed: set[Op] = set()
    snapshots: set[Snapshot] = set()
    pending: list[Value] = []
    arguments = arguments_of(flow)
    for block in flow.blocks:
        for op in block.ops:
            if op.exit or op.name in _PINNED or can_warn(op) or has_effect(op):
                needed.add(op)
                pending += op.operands
                if op.exit and op.exit.snapshot not in snapshots:
                    snapshots.add(op.exit.snapshot)
                    pending += op.exit.snapshot.values
    live: set[Value] = set()
    while pending:
        value = pending.pop()
        if value.op is not None:
            if value.op not in needed:
                needed.add(value.op)
                pending += value.op.operands
        elif value in arguments and value not in live:
            live.add(value)
            pending += arguments[value]
    for block in flow.blocks:
        block.ops = [op for op in block.ops if op in needed]
    if len(live) < len(arguments):
        keep_parameters(flow, live.__contains__)
