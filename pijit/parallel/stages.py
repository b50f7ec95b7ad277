"""Cuts a call's nodes into consecutive stages of similar cost."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pijit.ir.ops import OPS
from pijit.parallel.nodes import VIEWS, Node

# The time for one element, in additions. An elementwise op that is not named calls a routine.
_ROUTINE = 8
_CHEAP = {
    *("add", "subtract", "multiply", "divide", "negative", "absolute", "square", "sqrt", "cast"),
    *("maximum", "minimum", "where", "equal", "not_equal", "less", "less_equal", "greater"),
    *("greater_equal", "bitwise_and", "bitwise_or", "bitwise_xor", "invert"),
    *("logical_and", "logical_or", "logical_not"),
}
_PRODUCTS_PER_ADDITION = 4


def cost(node: Node) -> float:
    """Work that is not split runs once, and so counts for nothing beside the shards'."""
    if not node.domain or node.name in VIEWS or node.name == "joined":
        return 0
    if node.name == "matmul":
        return math.prod(node.shape) * node.operands[0].shape[-1] / _PRODUCTS_PER_ADDITION
    elements = max(math.prod(each.shape) for each in (node, *node.operands))
    is_routine = node.name in OPS and OPS[node.name].elementwise and node.name not in _CHEAP
    return elements * (_ROUTINE if is_routine else 1)


def assign_stages(nodes: Sequence[Node], count: int) -> None:
    """Keeps each array that a later stage reads. The nodes are in the order of the program."""
    costs = [cost(node) for node in nodes]
    total, spent, stage = sum(costs), 0.0, 0
    for node, price in zip(nodes, costs, strict=True):
        if price:
            stage = min(int((spent + price / 2) * count / total), stage + (spent > 0))
        node.stage, spent = stage, spent + price
        for source in (operand.beneath_views() for operand in node.operands) if price else ():
            source.is_kept |= source.is_split and source.stage < stage
