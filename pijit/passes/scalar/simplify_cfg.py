"""Control-flow simplification: block merging, jump threading and if-conversion."""

from __future__ import annotations

from collections import Counter

from pijit.ir.analysis.control_flow import control_flow
from pijit.ir.edit import append, emit_before, set_jump
from pijit.ir.graph import Block, Const, Edge, Graph, Op, Value
from pijit.ir.ops import OPS
from pijit.ir.traits import is_quiet, uses_in
from pijit.ir.types import Scalar

_LONGEST_ARM = 4
_MOST_SELECTS = 4


def merge_blocks(graph: Graph) -> bool:
    """Merge each block into its only predecessor, where that has no other way to go."""
    blocks = control_flow(graph).blocks
    in_degree = Counter(edge.target for block in blocks for edge in block.edges)
    passed: dict[Value, Value] = {}
    merged: set[Block] = set()
    for block in blocks:
        while block not in merged and len(block.edges) == 1 == in_degree[block.edges[0].target]:
            target = block.edges[0].target
            passed.update(zip(target.parameters, block.edges[0].arguments, strict=True))
            block.ops[-1:], block.edges = target.ops, target.edges
            merged.add(target)
    if passed:
        graph.replace(passed)
    return bool(merged)


def thread_jumps(graph: Graph) -> bool:
    """Skip the merges that only pass control on, or branch on what the incoming edge decides."""
    flow = control_flow(graph)
    # Skipping the head of a cycle would give its loop a second entry.
    merges = [b for b in flow.blocks if len(flow.incoming[b]) > 1 and not flow.heads_a_cycle(b)]
    bare = {block for block in merges if len(block.ops) == 1 and block.edges}
    if not bare:
        return False
    owner = {parameter: block for block in bare for parameter in block.parameters}
    if owner:
        for block in flow.blocks:
            bare -= {owner[v] for v in uses_in(block) if v in owner and owner[v] is not block}
    changed = False
    for block in reversed(flow.blocks):
        for edge in block.edges:
            if edge.target in bare and (onward := _onward(edge)):
                edge.target, edge.arguments, changed = onward.target, onward.arguments, True
    return changed


def _onward(edge: Edge) -> Edge | None:
    """The edge out of this edge's target, if the edge's arguments decide it."""
    block = edge.target
    passed = dict(zip(block.parameters, edge.arguments, strict=True))
    onward = block.edges[0]
    if block.terminator.name == "branch":
        condition = passed.get(block.terminator.operands[0])
        if not isinstance(condition, Const):
            return None
        onward = block.edges[0 if condition.value else 1]
    return Edge(onward.target, tuple(passed.get(value, value) for value in onward.arguments))


def make_selects(graph: Graph) -> bool:
    """Run both short arms of a branch, and choose between their scalars with `where`."""
    blocks = control_flow(graph).blocks
    in_degree = Counter(edge.target for block in blocks for edge in block.edges)
    changed = False
    for block in reversed(blocks):
        if len(block.edges) != 2:
            continue
        (first_ops, first), (second_ops, second) = (_arm(edge, in_degree) for edge in block.edges)
        if first.target is not second.target:
            continue
        pairs = list(zip(first.arguments, second.arguments, strict=True))
        chosen = [a for a, b in pairs if a is not b]
        if len(chosen) > _MOST_SELECTS or not all(isinstance(v.type, Scalar) for v in chosen):
            continue
        (condition,) = block.terminator.operands
        append(block, *first_ops, *second_ops)
        emit = emit_before(block, block.terminator)
        arguments = [a if a is b else emit("where", condition, a, b) for a, b in pairs]
        set_jump(block, Edge(first.target, tuple(arguments)))
        in_degree[first.target] -= 1
        changed = True
    return changed


def _arm(edge: Edge, in_degree: Counter[Block]) -> tuple[list[Op], Edge]:
    """The harmless ops to which only this edge leads, and the edge that follows them."""
    block = edge.target
    if in_degree[block] == 1 == len(block.edges) and not block.parameters:
        ops = block.ops[:-1]
        if len(ops) <= _LONGEST_ARM and all(map(_is_cheap, ops)):
            return ops, block.edges[0]
    return [], edge


def _is_cheap(op: Op) -> bool:
    return OPS[op.name].is_cheap and is_quiet(op) and isinstance(op.result.type, Scalar)
