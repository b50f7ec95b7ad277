"""The block before a loop, as a place to which passes move ops and add checks."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from pijit.errors import Location, Reason
from pijit.ir.analysis.control_flow import Loop
from pijit.ir.analysis.induction import induction_of
from pijit.ir.builder import fold
from pijit.ir.edit import append, make, stop_failing
from pijit.ir.graph import Block, Exit, Graph, Op, Value
from pijit.ir.traits import has_effect
from pijit.passes.range_analysis.analysis import Ranges


def anchor_of(loop: Loop) -> Op | None:
    """The deoptimisation point whose snapshot still holds at the end of the loop's preheader."""
    for op in reversed(loop.preheader.ops if loop.preheader else []):
        if op.name == "anchor":
            return op
        if has_effect(op):
            break
    return None


class Preheader:
    """`anchor` is None if no check may be added: there is no snapshot, or one has failed."""

    def __init__(self, graph: Graph, loop: Loop, ranges: Ranges, homes: dict[Value, Block]) -> None:
        assert loop.preheader is not None
        self.loop, self.block = loop, loop.preheader
        self.ranges, self._homes = ranges, homes
        self.induction = induction_of(loop)
        self.anchor = anchor_of(loop) if graph.speculative else None
        self.has_new_ops = False

    def is_invariant(self, value: Value) -> bool:
        return self._homes.get(value) not in self.loop.members

    @cached_property
    def is_entered(self) -> bool:
        """Whether the header's test, if the loop is counted, is sure to pass the first time."""
        if (induction := self.induction) is None:
            return True
        if not self.is_invariant(induction.limit):
            return False
        margin = self.ranges.margin(induction.test, induction.start, induction.limit)
        return self.ranges.after(self.block).proves(margin)

    def exit(self, where: Location | None) -> Exit:
        assert self.anchor is not None and self.anchor.exit is not None
        return Exit(self.anchor.exit.snapshot, Reason.HOISTED, where, self.anchor.exit.site)

    def adopt(self, op: Op) -> None:
        """Put an op at the end of the block. Its exit, if it has one, becomes the anchor's."""
        if op.exit:
            op.exit = self.exit(op.exit.where or op.where)
        append(self.block, op)
        self.note(op, self.block)

    def note(self, op: Op, block: Block) -> None:
        """Keep the analyses up to date with an op that is new in this block."""
        self._homes.update(dict.fromkeys(op.results, block))
        self.ranges.learn(op, block)

    def emit(self, name: str, /, *operands: Value, **attrs: Any) -> Value:
        if folded := fold(name, operands, attrs):
            return folded
        where = self.block.terminator.where
        exit = self.exit(where) if attrs.get("errors") == "exit" else None
        self.adopt(op := make(name, *operands, exit=exit, where=where, **attrs))
        self.has_new_ops = True
        if exit and op in self.ranges.exact:
            stop_failing(op)
        return op.result

    def check(self, condition: Value, where: Location | None) -> None:
        self.has_new_ops = True
        self.adopt(make("check", condition, exit=self.exit(where), where=where))
