"""Dead-code elimination, by mark and sweep. An op that can write, exit or warn is live."""

from __future__ import annotations

from pijit.ir.analysis.control_flow import control_flow
from pijit.ir.edit import keep_parameters, remove
from pijit.ir.graph import Graph, Op, Snapshot, Value, arguments_in
from pijit.ir.ops import Effect
from pijit.ir.traits import can_warn, effect_bits, has_effect

_PINNED = Effect.PINNED.value


def _is_observable(op: Op) -> bool:
    is_marker = effect_bits(op) == _PINNED and not op.results  # terminators are among these
    return bool(op.exit) or is_marker or can_warn(op) or has_effect(op)


def remove_dead_code(graph: Graph) -> None:
    flow = control_flow(graph)
    needed: set[Op] = set()
    snapshots: set[Snapshot] = set()
    pending: list[Value] = []
    arguments = arguments_in(flow.blocks)
    for block in flow.blocks:
        for op in block.ops:
            if _is_observable(op):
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
    remove(flow.blocks, lambda op: op not in needed)
    if len(live) < len(arguments):
        keep_parameters(flow, live.__contains__)
