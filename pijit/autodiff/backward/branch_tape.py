"""Records the path that a region's forward run takes, for the backward run to retrace."""

from __future__ import annotations

from pijit.autodiff.regions import Region
from pijit.ir.analysis.control_flow import Loop, reach
from pijit.ir.analysis.induction import step_of
from pijit.ir.builder import constant
from pijit.ir.edit import emit_before, funnel, split_edge
from pijit.ir.graph import Block, Value
from pijit.ir.types import BOOL, INT
from pijit.records import dataclass


@dataclass(frozen=True)
class Progression:
    """An integer that is `start + n * step` in iteration n of the loop with this header."""

    header: Block
    start: Value
    step: int


class BranchTape:
    """Afterwards each loop has one entry and one back edge, and a block on each exit.

    A header's parameter in `iterations` counts from zero. At any other merge, the one in
    `selectors` numbers the edge that was taken; between two edges, it is true for the first.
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
        self.irreducible = self._find_irreducible()
        self.progressions = {
            parameter: Progression(loop.header, loop.start_of(parameter), steps[parameter])
            for loop in self.loops
            for parameter in loop.header.parameters
            if parameter in steps
        }
        self.iterations = {loop.header: self._add_iteration_number(loop) for loop in self.loops}
        self.selectors = {
            block: self._add_selector(block)
            for block in region.blocks
            if len(region.flow.incoming[block]) > 1 and block not in self.iterations
        }

    def is_repeated(self, block: Block) -> bool:
        return block in self.loop_of or block in self.irreducible

    def loops_around(self, block: Block) -> list[Loop]:
        """The region's loops that hold the block, innermost first."""
        return [loop for loop in self.loops if block in loop]

    def _loops(self) -> list[Loop]:
        return [loop for loop in self.region.flow.loops if loop.header in self.region.members]

    def _find_irreducible(self) -> set[Block]:
        """The blocks on cycles that have two entries, and so no header to count iterations."""
        region, flow, found = self.region, self.region.flow, set[Block]()
        for source, edge in flow.irreducible_edges:
            if source in region.members and edge in region.edges(source):
                ahead = reach([edge.target], lambda block: [e.target for e in region.edges(block)])
                found |= ahead.intersection(flow.between(region.first, [source]))
        return found

    def _shape_loops(self) -> None:
        region = self.region
        for edge in {edge: None for loop in self._loops() for _, edge in loop.exits}:
            if edge.target in region.members:
                split_edge(edge)
        region.refresh()
        for loop in self._loops():
            for edges in (loop.entries, loop.back_edges):
                if len(edges) > 1 or len(edges[0].source.edges) > 1:
                    funnel(edges)
        region.refresh()

    def _add_iteration_number(self, loop: Loop) -> Value:
        loop.header.parameters.append(iteration := Value(INT))
        loop.entries[0].edge.arguments += (constant(0),)
        latch, edge = loop.back_edges[0]
        edge.arguments += (emit_before(latch, latch.terminator)("add", iteration, constant(1)),)
        self.progressions[iteration] = Progression(loop.header, constant(0), 1)
        return iteration

    def _add_selector(self, block: Block) -> Value:
        incoming = self.region.flow.incoming[block]
        is_either = len(incoming) == 2
        block.parameters.append(selector := Value(BOOL if is_either else INT))
        for number, (_, edge) in enumerate(incoming):
            edge.arguments += (constant(number == 0 if is_either else number),)
        return selector
