"""Runs the clean-ups that feed one another until the control flow stops changing."""

from __future__ import annotations

from pijit.ir.graph import Graph
from pijit.passes.scalar.dce import remove_dead_code
from pijit.passes.scalar.gvn import number_values
from pijit.passes.scalar.phi_elimination import remove_trivial_parameters
from pijit.passes.scalar.simplify_cfg import make_selects, merge_blocks, thread_jumps

_MOST_ROUNDS = 4


def simplify(graph: Graph) -> None:
    merge_blocks(graph)  # cheap, and it leaves the rest far fewer parameters to look at
    _simplify_cfg(graph)
    for _ in range(_MOST_ROUNDS):
        number_values(graph)
        remove_dead_code(graph)
        if not _simplify_cfg(graph):
            break


def _simplify_cfg(graph: Graph) -> bool:
    """Straighten the graph, and say whether that may have given the ops something new to fold."""
    is_promising = False
    while graph.entry.edges:
        is_fruitful = remove_trivial_parameters(graph) | thread_jumps(graph)
        has_merged = merge_blocks(graph)
        is_fruitful |= make_selects(graph)
        is_promising |= is_fruitful
        if not (is_fruitful or has_merged):
            break
    return is_promising
