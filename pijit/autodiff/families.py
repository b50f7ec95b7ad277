"""Groups the arrays that may share memory, and finds which of them behave as plain values."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

from pijit.autodiff.regions import passed_along
from pijit.ir.graph import Block, Edge, Op, Value
from pijit.ir.ops import OPS, Effect
from pijit.ir.terms import is_array
from pijit.ir.traits import loads_record, stores_record, writes_elements
from pijit.ir.types import Dict, List, Scalar, Type


def is_view(op: Op | None) -> bool:
    """A `watch` starts a new history, so it is not followed."""
    return op is not None and Effect.VIEW in OPS[op.name].effect and op.name != "watch"


def root_of(value: Value) -> Value:
    while value.op and is_view(value.op):
        value = value.op.operands[0]
    return value


def is_container(value: Value) -> bool:
    return isinstance(value.type, List | Dict)


def field_types(container: Value | Type) -> tuple[Type, ...]:
    """The fields of a list's items, or of a dict's values."""
    type = container.type if isinstance(container, Value) else container
    assert isinstance(type, List | Dict)
    return type.item.fields if isinstance(type, List) else type.value.fields


def item_of(op: Op) -> Sequence[Value]:
    """The fields that an op puts in a container or takes from it."""
    if not (stores_record(op) or loads_record(op)):
        return ()
    values = op.operands if stores_record(op) else op.results
    return values[len(values) - len(field_types(op.operands[0])) :]


class Families:
    """Values are of one family if one is a view of the other, or may become it by way of an edge
    or of a container's field."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._parents: dict[Hashable, Hashable] = {}
        self._fields: dict[Hashable, dict[int, Hashable]] = {}
        members = set(blocks)
        edges = [edge for block in blocks for edge in block.edges if edge.target in members]
        for argument, parameter in (pair for edge in edges for pair in passed_along(edge)):
            if not isinstance(parameter.type, Scalar):
                self._unite(self.of(argument), self.of(parameter))
        ops = [op for block in blocks for op in block.ops]
        for op in ops:
            for position, value in enumerate(item_of(op)):
                if not isinstance(value.type, Scalar):
                    self._unite(self.field(op.operands[0], position), self.of(value))
        self.written = {self.of(op.operands[0]) for op in ops if writes_elements(op)}

    def of(self, value: Value) -> Hashable:
        return self._find(root_of(value))

    def field(self, container: Value, position: int) -> Hashable:
        return self.field_of(self.of(container), position)

    def field_of(self, family: Hashable, position: int) -> Hashable:
        fields = self._fields.setdefault(family, {})
        return self._find(fields.setdefault(position, (family, position)))

    def is_written(self, value: Value) -> bool:
        return is_array(value) and self.of(value) in self.written

    def _find(self, member: Hashable) -> Hashable:
        while (parent := self._parents.get(member)) is not None:
            self._parents[member] = self._parents.get(parent, parent)
            member = parent
        return member

    def _unite(self, first: Hashable, second: Hashable) -> None:
        if first != second:
            self._parents[second] = first
            # Containers that may be one may hold the same things.
            for position, field in self._fields.pop(second, {}).items():
                self._unite(self.field_of(self._find(first), position), self._find(field))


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
            doomed |= {root_of(value) for value, name in passed_along(edge) if name in ahead}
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
            for argument, name in passed_along(edge):
                root = root_of(argument)
                has_two_names = root in kept or passed.count(root) > 1
                if has_two_names and (name in doomed or (root in kept and root in doomed)):
                    yield root
