"""Dead-code elimination, by mark and sweep. An op that can write, exit or warn is live."""

from __future__ import annotations

from pijit.ir.analysis.control_flow import control_flow, reach
from pijit.ir.edit import keep_parameters, remove
from pijit.ir.graph import Graph, Op, arguments_in
from pijit.ir.ops import Effect
from pijit.ir.traits import can_warn, effect_bits, has_effect

_PINNED = Effect.PINNED.value


def _is_observable(op: Op) -> bool:
    is_marker = effect_bits(op) == _PINNED and not op.results  # terminators are among these
    return bool(op.exit) or is_marker or can_warn(op) or has_effect(op)


def remove_dead_code(graph: Graph) -> None:
    flow = control_flow(graph)
    arguments = arguments_in(flow.blocks)
    observable = {op for block in flow.blocks for op in block.ops if _is_observable(op)}
    snapshots = {op.exit.snapshot for op in observable if op.exit}
    used = [value for op in observable for value in op.operands]
    used += [value for snapshot in snapshots for value in snapshot.values]
    live = reach(used, lambda value: value.op.operands if value.op else arguments.get(value, ()))
    remove(flow.blocks, lambda op: op not in observable and live.isdisjoint(op.results))
    keep_parameters(flow, live.__contains__)
