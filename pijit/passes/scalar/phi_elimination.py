"""Trivial phi elimination: removes block parameters that hold one value, or equal a neighbour."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

from pijit.ir.analysis.control_flow import control_flow, resolve
from pijit.ir.edit import keep_parameters
from pijit.ir.graph import Const, Graph, Value, arguments_in
from pijit.ir.types import Scalar

Node = TypeVar("Node", bound=Hashable)


class Constants:
    """Gives one object for all equal constants, so that they compare by identity."""

    def __init__(self) -> None:
        self._by_content: dict[Hashable, Const] = {}

    def __call__(self, value: Value) -> Value:
        if not isinstance(value, Const):
            return value
        held = value.value
        key = (held.dtype, held.tobytes()) if isinstance(value.type, Scalar) else id(held)
        return self._by_content.setdefault(key, value)


def collapse(merges: Mapping[Node, Sequence[Node]]) -> dict[Node, Node]:
    """Map each merge whose sources are only itself and one other node to that node."""
    found: dict[Node, Node] = {}
    pending = list(merges)
    while True:
        for merge in pending:
            sources = {resolve(found, source) for source in merges[merge]} - {merge}
            if len(sources) == 1:
                found[merge] = sources.pop()
        remaining = [merge for merge in pending if merge not in found]
        if len(remaining) == len(pending):
            return {merge: resolve(found, merge) for merge in list(found)}
        # Sweeping both ways settles nested loops from the inside as fast as from the outside.
        pending = remaining[::-1]


def remove_trivial_parameters(graph: Graph) -> bool:
    flow, intern = control_flow(graph), Constants()
    merges = {
        parameter: [*map(intern, given)] for parameter, given in arguments_in(flow.blocks).items()
    }
    same = collapse(merges)
    for block in (block for block in flow.blocks[1:] if len(block.parameters) > 1):
        seen: dict[Hashable, Value] = {}
        for parameter in (p for p in block.parameters if p not in same):
            sources = tuple(same.get(source, source) for source in merges[parameter])
            if (twin := seen.setdefault((parameter.type, sources), parameter)) is not parameter:
                same[parameter] = twin
    if same:
        keep_parameters(flow, lambda parameter: parameter not in same)
        graph.replace(same)
    return bool(same)
