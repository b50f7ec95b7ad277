"""Finds the arrays that the backward run may read as they are, with no copy."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

from pijit.autodiff.calls import is_opaque
from pijit.autodiff.families import Families, item_of, root_of
from pijit.autodiff.lending import boxed_arrays, lenders
from pijit.autodiff.regions import Region, may_precede
from pijit.ir.graph import Block, Edge, Op, Value
from pijit.ir.terms import is_array
from pijit.ir.traits import is_fresh, writes_elements


class Lifetimes:
    """Says whether an array will be written again, and which families are `shared`.

    In a family that is not shared, an array that is written has one name at a time: it changes
    name on an edge only as the old one dies. Each root can then be treated as a value of its own.
    """

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.families = Families(blocks)
        self.shared: set[Hashable] = set()
        self._members = set(blocks)
        self._live: dict[Block, set[Value]] = {block: set() for block in blocks}
        self._doomed: dict[Block, set[Value]] = {block: set() for block in blocks}
        self._doomed_after: dict[Op, frozenset[Value]] = {}
        while self.families.written and any([*map(self._update, reversed(blocks))]):
            pass
        for block in blocks if self.families.written else ():
            self.shared.update(map(self.families.of, self._unsafe_aliases(block)))

    def is_written_after(self, op: Op, array: Value) -> bool:
        if not self.families.is_written(array):
            return False
        return self.families.of(array) in self.shared or root_of(array) in self._doomed_after[op]

    def is_shared(self, value: Value) -> bool:
        return is_array(value) and self.families.of(value) in self.shared

    def _edges(self, block: Block) -> list[Edge]:
        return [edge for edge in block.edges if edge.target in self._members]

    def _tracked(self, values: Sequence[Value]) -> list[Value]:
        return [root_of(value) for value in values if self.families.is_written(value)]

    def _update(self, block: Block) -> bool:
        """Find the roots that may be read, and those that may be written, from a block's start."""
        live: set[Value] = set()
        doomed: frozenset[Value] = frozenset()
        for edge in self._edges(block):
            ahead = self._doomed[edge.target]
            live |= self._live[edge.target].difference(edge.target.parameters)
            live.update(self._tracked(edge.arguments))
            doomed |= ahead.difference(edge.target.parameters)
            doomed |= {root_of(value) for value, name in edge.bindings() if name in ahead}
        for op in reversed(block.ops):
            self._doomed_after[op] = doomed
            live.difference_update(op.results)
            live.update(self._tracked(op.operands))
            if writes_elements(op):
                doomed |= {root_of(op.operands[0])}
            elif not doomed.isdisjoint(op.results):
                doomed = doomed.difference(op.results)
        changed = live != self._live[block] or doomed != self._doomed[block]
        self._live[block], self._doomed[block] = live, set(doomed)
        return changed

    def _unsafe_aliases(self, block: Block) -> Iterator[Value]:
        """The arrays that get a second name here, and are later written by either."""
        for op in block.ops:
            yield from self._doomed_after[op].intersection(self._tracked(item_of(op)))
        for edge in self._edges(block):
            doomed, names = self._doomed[edge.target], edge.target.parameters
            kept, passed = self._live[edge.target].difference(names), self._tracked(edge.arguments)
            for argument, name in edge.bindings():
                root = root_of(argument)
                has_two_names = root in kept or passed.count(root) > 1
                if has_two_names and (name in doomed or (root in kept and root in doomed)):
                    yield root


class Stability:
    """Says whether an array still holds, when the backward run starts, what it held after an op."""

    def __init__(self, region: Region, users: Sequence[Op]) -> None:
        ends = [block for block in region.flow.blocks if block.ops[0] in users]
        blocks = region.flow.between(region.first, ends)
        self.lifetimes = Lifetimes(blocks)
        families, ops = self.lifetimes.families, [op for block in blocks for op in block.ops]
        made = {value for op in ops if is_fresh(op) for value in op.results}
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
