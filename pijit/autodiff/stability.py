"""Finds the arrays that the backward run may read as they are, with no copy."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

from pijit.autodiff.calls import is_opaque
from pijit.autodiff.families import Families, Lifetimes, item_of, root_of
from pijit.autodiff.lending import boxed_arrays, lenders
from pijit.autodiff.regions import Region, blocks_between, may_precede
from pijit.ir.graph import Op, Value
from pijit.ir.ops import OPS, Effect
from pijit.ir.terms import is_array


class Stability:
    """Says whether an array still holds, when the backward run starts, what it held after an op."""

    def __init__(self, region: Region, users: Sequence[Op]) -> None:
        ends = [block for block in region.flow.blocks if block.ops[0] in users]
        blocks = blocks_between(region.flow, region.first, ends)
        self.lifetimes = Lifetimes(blocks)
        families, ops = self.lifetimes.families, [op for block in blocks for op in block.ops]
        made = {value for op in ops if Effect.FRESH in OPS[op.name].effect for value in op.results}
        used = [value for op in ops for value in op.operands]
        used += [value for block in blocks for edge in block.edges for value in edge.arguments]
        own = made.union(*(block.parameters for block in blocks), *map(_taken_by, ops))
        foreign = [v for v in used if is_array(v) and root_of(v) not in own]
        self.foreign = {families.of(value) for value in foreign}
        self._boxed = {families.of(value) for op in ops for value in boxed_arrays(op)}
        self._before_opaque = may_precede(region.flow, blocks, is_opaque)
        self._tainted = set(_written_by_another_name(families, ops))
        # The region's inputs were checked not to overlap, but arrays found in objects were not.
        unboxed = {families.of(op.result) for op in ops if op.name == "unbox"}
        if families.written & self.foreign:
            self._tainted |= unboxed
        if families.written & unboxed:
            self._tainted |= self.foreign
        self._ops = set(ops)

    def __call__(self, op: Op, array: Value) -> bool:
        family = self.lifetimes.families.of(array)
        if op not in self._ops or family in self._tainted:
            return False
        if self._before_opaque(op) and (family in self.foreign or family in self._boxed):
            return False
        return not self.lifetimes.is_written_after(op, array)


def _taken_by(op: Op) -> list[Value]:
    """Arrays that come from a container, whose families say where they were made."""
    return [value for value in item_of(op) if value.op is op]


def _written_by_another_name(families: Families, ops: Sequence[Op]) -> Iterator[Hashable]:
    """What a call gives may be a view of its argument, though the two are of different families."""
    for op in ops if families.written else ():
        for lender in lenders(op.result) if op.name == "unbox" and is_array(op.result) else ():
            if families.is_written(lender):
                yield families.of(op.result)
            if families.is_written(op.result):
                yield families.of(lender)
