"""Overwrite analysis: finds the arrays that the backward run may read as they are, with no copy."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

from pijit.autodiff.analysis.calls import is_opaque
from pijit.autodiff.regions import Region, may_precede
from pijit.ir.analysis.aliases import AliasClasses, arrays_behind, item_of, lenders, root_of
from pijit.ir.graph import Block, Edge, Op, Value
from pijit.ir.terms import is_array
from pijit.ir.traits import is_fresh, writes_elements


class Overwrites:
    """Says whether an array will be written again, and which alias classes are `shared`.

    In a class that is not shared, an array that is written has one name at a time: it changes
    name on an edge only as the old one dies. Each root can then be treated as a value of its own.
    """

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.classes = AliasClasses(blocks)
        self.shared: set[Hashable] = set()
        self._members = set(blocks)
        self._live: dict[Block, set[Value]] = {block: set() for block in blocks}
        self._overwritten: dict[Block, set[Value]] = {block: set() for block in blocks}
        self._overwritten_after: dict[Op, frozenset[Value]] = {}
        while self.classes.written and any([*map(self._update, reversed(blocks))]):
            pass
        for block in blocks if self.classes.written else ():
            self.shared.update(map(self.classes.of, self._unsafe_aliases(block)))

    def is_written_after(self, op: Op, array: Value) -> bool:
        if not self.classes.is_written(array):
            return False
        return (
            self.classes.of(array) in self.shared or root_of(array) in self._overwritten_after[op]
        )

    def is_shared(self, value: Value) -> bool:
        return is_array(value) and self.classes.of(value) in self.shared

    def _edges(self, block: Block) -> list[Edge]:
        return [edge for edge in block.edges if edge.target in self._members]

    def _tracked(self, values: Sequence[Value]) -> list[Value]:
        return [root_of(value) for value in values if self.classes.is_written(value)]

    def _update(self, block: Block) -> bool:
        """Find the roots that may be read, and those that may be written, from a block's start."""
        live: set[Value] = set()
        overwritten: frozenset[Value] = frozenset()
        for edge in self._edges(block):
            ahead = self._overwritten[edge.target]
            live |= self._live[edge.target].difference(edge.target.parameters)
            live.update(self._tracked(edge.arguments))
            overwritten |= ahead.difference(edge.target.parameters)
            overwritten |= {root_of(value) for value, name in edge.bindings() if name in ahead}
        for op in reversed(block.ops):
            self._overwritten_after[op] = overwritten
            live.difference_update(op.results)
            live.update(self._tracked(op.operands))
            if writes_elements(op):
                overwritten |= {root_of(op.operands[0])}
            elif not overwritten.isdisjoint(op.results):
                overwritten = overwritten.difference(op.results)
        changed = live != self._live[block] or overwritten != self._overwritten[block]
        self._live[block], self._overwritten[block] = live, set(overwritten)
        return changed

    def _unsafe_aliases(self, block: Block) -> Iterator[Value]:
        """The arrays that get a second name here, and are later written by either."""
        for op in block.ops:
            yield from self._overwritten_after[op].intersection(self._tracked(item_of(op)))
        for edge in self._edges(block):
            overwritten, names = self._overwritten[edge.target], edge.target.parameters
            kept, passed = self._live[edge.target].difference(names), self._tracked(edge.arguments)
            for argument, name in edge.bindings():
                root = root_of(argument)
                has_two_names = root in kept or passed.count(root) > 1
                if has_two_names and (
                    name in overwritten or (root in kept and root in overwritten)
                ):
                    yield root


class Stability:
    """Says whether an array still holds, when the backward run starts, what it held after an op."""

    def __init__(self, region: Region, users: Sequence[Op]) -> None:
        ends = [block for block in region.flow.blocks if block.ops[0] in users]
        blocks = region.flow.between(region.first, ends)
        self.overwrites = Overwrites(blocks)
        classes, ops = self.overwrites.classes, [op for block in blocks for op in block.ops]
        made = {value for op in ops if is_fresh(op) for value in op.results}
        used = [value for op in ops for value in op.operands]
        used += [value for block in blocks for edge in block.edges for value in edge.arguments]
        own = made.union(*(block.parameters for block in blocks), *map(_taken_by, ops))
        foreign = [v for v in used if is_array(v) and root_of(v) not in own]
        self.foreign = {classes.of(value) for value in foreign}
        self._boxed = set(map(classes.of, arrays_behind(used)))
        self._before_opaque = may_precede(region.flow, blocks, is_opaque)
        self._tainted = set(_written_by_another_name(classes, ops))
        # The region's inputs were checked not to overlap, but arrays found in objects were not.
        unboxed = {classes.of(op.result) for op in ops if op.name == "unbox"}
        if classes.written & self.foreign:
            self._tainted |= unboxed
        if classes.written & unboxed:
            self._tainted |= self.foreign
        self._ops = set(ops)

    def __call__(self, op: Op, array: Value) -> bool:
        alias_class = self.overwrites.classes.of(array)
        if op not in self._ops or alias_class in self._tainted:
            return False
        if self._before_opaque(op) and (alias_class in self.foreign or alias_class in self._boxed):
            return False
        return not self.overwrites.is_written_after(op, array)


def _taken_by(op: Op) -> list[Value]:
    """Arrays that come from a container, whose alias classes say where they were made."""
    return [value for value in item_of(op) if value.op is op]


def _written_by_another_name(classes: AliasClasses, ops: Sequence[Op]) -> Iterator[Hashable]:
    """What a call gives may be a view of its argument, though the two are of different classes."""
    for op in ops if classes.written else ():
        for lender in lenders(op.result) if op.name == "unbox" and is_array(op.result) else ():
            if classes.is_written(lender):
                yield classes.of(op.result)
            if classes.is_written(op.result):
                yield classes.of(lender)
