"""Makes a region's forward run say which way it went, in values for the backward run."""

from __future__ import annotations

from dataclasses import dataclass

from pijit.autodiff.regions import Region
from pijit.ir.builder import constant
from pijit.ir.dominance import Loop, reach
from pijit.ir.edit import emit_before, funnel, split_edge
from pijit.ir.graph import Block, Value
from pijit.ir.induction import step_of
from pijit.ir.types import BOOL, INT


@dataclass(frozen=True)
class Progression:
    """An integer that is `start + turn * step` in each turn of the loop with this header."""

    header: Block
    start: Value
    step: int


class Paths:
    """Afterwards each loop has one way in and one way back, and a block on each way out.

    A header's parameter in `turns` counts from zero. At any other merge, the parameter in `ways`
    numbers the edge that was taken; between two edges, it is true for the first.
    """

    def __init__(self, region: Region) -> None:
        self.region = region
        steps = {
            parameter: step
            for loop in self._loops()
            for parameter in loop.header.parameters
            if parameter.type == INT and (step := step_of(loop, parameter)) is not None
        }
        self._shape_loops()
        self.loops = self._loops()
        self.loop_of = {block: loop for loop in reversed(self.loops) for block in loop.blocks}
        self.tangled = self._find_tangled()
        self.progressions = {
            parameter: Progression(loop.header, loop.start_of(parameter), steps[parameter])
            for loop in self.loops
            for parameter in loop.header.parameters
            if parameter in steps
        }
        self.turns = {loop.header: self._count_turns(loop) for loop in self.loops}
        self.ways = {
            block: self._number_ways(block)
            for block in region.blocks
            if len(region.flow.incoming[block]) > 1 and block not in self.turns
        }

    def is_repeated(self, block: Block) -> bool:
        return block in self.loop_of or block in self.tangled

    def loops_around(self, block: Block) -> list[Loop]:
        """The region's loops that hold the block, innermost first."""
        return [loop for loop in self.loops if block in loop]

    def _loops(self) -> list[Loop]:
        return [loop for loop in self.region.flow.loops if loop.header in self.region.members]

    def _find_tangled(self) -> set[Block]:
        """The blocks on cycles that have two ways in, and so no header to count their turns."""
        region, flow, found = self.region, self.region.flow, set[Block]()
        for source in () if flow.is_reducible else region.blocks:
            for target in (edge.target for edge in region.edges(source)):
                is_backward = flow.number[target] <= flow.number[source]
                if is_backward and not flow.dominates(target, source):
                    ahead = reach([target], lambda block: [e.target for e in region.edges(block)])
                    found |= ahead.intersection(flow.between(region.first, [source]))
        return found

    def _shape_loops(self) -> None:
        region = self.region
        for edge in {edge: None for loop in self._loops() for _, edge in loop.exits}:
            if edge.target in region.members:
                split_edge(edge)
        region.refresh()
        for loop in self._loops():
            for ways in (loop.entries, loop.back_edges):
                if len(ways) > 1 or len(ways[0].source.edges) > 1:
                    funnel(ways)
        region.refresh()

    def _count_turns(self, loop: Loop) -> Value:
        loop.header.parameters.append(turn := Value(INT))
        loop.entries[0].edge.arguments += (constant(0),)
        latch, edge = loop.back_edges[0]
        edge.arguments += (emit_before(latch, latch.terminator)("add", turn, constant(1)),)
        self.progressions[turn] = Progression(loop.header, constant(0), 1)
        return turn

    def _number_ways(self, block: Block) -> Value:
        incoming = self.region.flow.incoming[block]
        is_either = len(incoming) == 2
        block.parameters.append(way := Value(BOOL if is_either else INT))
        for number, (_, edge) in enumerate(incoming):
            edge.arguments += (constant(not number if is_either else number),)
        return way
