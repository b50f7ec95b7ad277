"""Control-flow analysis: predecessors, the dominator tree and natural loops.

Dominators are found by the iterative algorithm of Cooper, Harvey and Kennedy. An irreducible cycle
is not a loop here, so loop optimisations leave it alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import field
from functools import cached_property
from typing import NamedTuple, TypeVar

from pijit.ir.graph import Block, Edge, Graph, Value
from pijit.records import dataclass

Node = TypeVar("Node")


def depth_first(starts: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """The starts and all that can be reached from them, in an order that no address decides."""
    found, pending = dict[Node, None](), list(starts)
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = None
            pending += neighbours(node)
    return list(found)


def reach(starts: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
    return set(depth_first(starts, neighbours))


def resolve(links: dict[Node, Node], node: Node) -> Node:
    """The end of the chain of links from a node. Each look shortens the chain for the next."""
    while node in links:
        links[node] = links.get(links[node], links[node])
        node = links[node]
    return node


class Incoming(NamedTuple):
    source: Block
    edge: Edge


@dataclass(eq=False)
class Loop:
    """A natural loop. `blocks` is in reverse postorder, header first, inner loops included."""

    header: Block
    entries: list[Incoming]
    back_edges: list[Incoming]
    members: set[Block]
    blocks: list[Block]
    parent: Loop | None = None
    children: list[Loop] = field(default_factory=list)

    def __contains__(self, block: object) -> bool:
        return block in self.members

    @property
    def exits(self) -> list[Incoming]:
        """The edges that leave the loop."""
        return [Incoming(b, e) for b in self.blocks for e in b.edges if e.target not in self]

    @property
    def preheader(self) -> Block | None:
        """The one block that enters the loop, if it does nothing else."""
        source = self.entries[0].source
        return source if len(self.entries) == 1 == len(source.edges) else None

    @property
    def has_one_exit(self) -> bool:
        """Whether only the header's test ends the loop, short of a deoptimisation."""
        return all(
            source is self.header or edge.target.terminator.name == "leave"
            for source, edge in self.exits
        )

    def start_of(self, parameter: Value) -> Value:
        """What the first entry passes for a parameter of the header."""
        return self.entries[0].edge.arguments[self.header.parameters.index(parameter)]

    def next_of(self, parameter: Value) -> list[Value]:
        """What each back edge passes for a parameter of the header."""
        position = self.header.parameters.index(parameter)
        return [edge.arguments[position] for _, edge in self.back_edges]


class ControlFlow:
    """Facts about a graph's reachable blocks, valid until an edge changes."""

    def __init__(self, graph: Graph) -> None:
        self.blocks = graph.blocks()
        self.number = {block: n for n, block in enumerate(self.blocks)}
        self.incoming: dict[Block, list[Incoming]] = {block: [] for block in self.blocks}
        for block in self.blocks:
            for edge in block.edges:
                self.incoming[edge.target].append(Incoming(block, edge))
        self._edges = self._list_edges()

    def _list_edges(self) -> list[tuple[Block, Edge, Block]]:
        return [(block, edge, edge.target) for block in self.blocks for edge in block.edges]

    def is_current(self, graph: Graph) -> bool:
        return self.blocks[0] is graph.entry and self._edges == self._list_edges()

    def predecessors(self, block: Block) -> list[Block]:
        return [source for source, _ in self.incoming[block]]

    @cached_property
    def dominator(self) -> dict[Block, Block]:
        """Each block's immediate dominator. The entry is its own."""
        parent, number = {self.blocks[0]: self.blocks[0]}, self.number
        changed = True
        while changed:
            changed = False
            for block in self.blocks[1:]:
                common, *others = (s for s, _ in self.incoming[block] if s in parent)
                for other in others:
                    while common is not other:
                        if number[common] > number[other]:
                            common = parent[common]
                        else:
                            other = parent[other]
                if parent.get(block) is not common:
                    parent[block], changed = common, True
        return parent

    @cached_property
    def children(self) -> dict[Block, list[Block]]:
        """The dominator tree, each block's children in reverse postorder."""
        children: dict[Block, list[Block]] = {block: [] for block in self.blocks}
        for block in self.blocks[1:]:
            children[self.dominator[block]].append(block)
        return children

    def walk(self) -> Iterator[tuple[Block, bool]]:
        """Go down the dominator tree, giving each block with True on entry and False on leaving."""
        pending = [(self.blocks[0], True)]
        while pending:
            block, entering = pending.pop()
            yield block, entering
            if entering:
                pending.append((block, False))
                pending.extend((child, True) for child in reversed(self.children[block]))

    @cached_property
    def _spans(self) -> tuple[dict[Block, int], dict[Block, int]]:
        entered: dict[Block, int] = {}
        left: dict[Block, int] = {}
        for time, (block, entering) in enumerate(self.walk()):
            (entered if entering else left)[block] = time
        return entered, left

    def dominates(self, a: Block, b: Block) -> bool:
        """Whether every path to `b` goes through `a`. A block dominates itself."""
        entered, left = self._spans
        return entered[a] <= entered[b] < left[a]

    def between(self, first: Block, lasts: Iterable[Block]) -> list[Block]:
        """The blocks on the paths from one to others that it dominates, in reverse postorder."""
        found = reach([first, *lasts], lambda b: [] if b is first else self.predecessors(b))
        return sorted(found, key=self.number.__getitem__)

    def runs_every_iteration(self, loop: Loop, block: Block) -> bool:
        return all(self.dominates(block, latch) for latch, _ in loop.back_edges)

    @cached_property
    def loops(self) -> list[Loop]:
        """The natural loops, inner before outer. An irreducible cycle is not one."""
        loops: list[Loop] = []
        for header in reversed(self.blocks):
            incoming = self.incoming[header]
            retreating = filter(self._is_retreating, incoming)
            back = [edge for edge in retreating if self.dominates(header, edge.source)]
            if not back:
                continue
            blocks = self.between(header, [edge.source for edge in back])
            members = set(blocks)
            entries = [edge for edge in incoming if edge.source not in members]
            loops.append(Loop(header, entries, back, members, blocks))
        innermost: dict[Block, Loop] = {}
        for loop in reversed(loops):
            if parent := innermost.get(loop.header):
                loop.parent = parent
                parent.children.append(loop)
            innermost.update(dict.fromkeys(loop.blocks, loop))
        return loops

    @cached_property
    def loop_of(self) -> dict[Block, Loop]:
        """The innermost loop around each block that is in one."""
        return {block: loop for loop in reversed(self.loops) for block in loop.blocks}

    @cached_property
    def irreducible_edges(self) -> list[Incoming]:
        """The edges that close a cycle which has two entries, and so is no natural loop."""
        edges = (edge for block in self.blocks for edge in self.incoming[block])
        retreating = filter(self._is_retreating, edges)
        return [each for each in retreating if not self.dominates(each.edge.target, each.source)]

    @property
    def is_reducible(self) -> bool:
        return not self.irreducible_edges

    def heads_a_cycle(self, block: Block) -> bool:
        return any(map(self._is_retreating, self.incoming[block]))

    def _is_retreating(self, incoming: Incoming) -> bool:
        return self.number[incoming.edge.target] <= self.number[incoming.source]

    def homes(self) -> dict[Value, Block]:
        """The block that defines each value. Constants have none."""
        return {value: block for block in self.blocks for value in block.definitions()}


def control_flow(graph: Graph) -> ControlFlow:
    """The graph's control flow, which is worked out again only if an edge has changed."""
    flow = graph.cached_flow
    if not (isinstance(flow, ControlFlow) and flow.is_current(graph)):
        flow = graph.cached_flow = ControlFlow(graph)
    return flow
