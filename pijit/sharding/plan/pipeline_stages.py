"""Cuts a call's nodes into consecutive stages of similar cost."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pijit.ir.ops import OPS
from pijit.ir.ops.table import ROUTINE_WORK
from pijit.sharding.graph.nodes import VIEWS, Node

# The time for one element of an elementwise op that calls a routine, in additions.
_ROUTINE = 8
_PRODUCTS_PER_ADDITION = 4


def cost(node: Node) -> float:
    """Work that is not split runs once, and so counts for nothing beside the shards'."""
    if not node.domain or node.name in VIEWS or node.name == "joined":
        return 0
    if node.name == "loop" and node is not node.companions[0]:
        return 0
    if node.name == "matmul":
        return math.prod(node.shape) * node.operands[0].shape[-1] / _PRODUCTS_PER_ADDITION
    elements = max(math.prod(each.shape) for each in (node, *node.operands))
    row = OPS.get(node.name)
    is_routine = row and row.elementwise and row.work >= ROUTINE_WORK
    return elements * (_ROUTINE if is_routine else 1)


def assign_stages(nodes: Sequence[Node], count: int) -> None:
    """Keeps each array that a later stage reads. The nodes are in the order of the program."""
    costs = [cost(node) for node in nodes]
    total, spent, stage = sum(costs), 0.0, 0
    for node, price in zip(nodes, costs, strict=True):
        if price:
            stage = min(int((spent + price / 2) * count / total), stage + 1 if spent else 0)
        node.stage, spent = stage, spent + price
        for source in (operand.beneath_views() for operand in node.operands) if price else ():
            source.is_kept |= source.is_split and source.stage < stage
