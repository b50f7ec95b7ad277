"""Alias classes: a partition of arrays and containers by the memory that they may share.

This is alias analysis by unification, after Steensgaard, with a class for each field of a
container. It is coarser than `Aliases`, but an equivalence, so a derivative can keep one fact for
each class. It covers only the blocks that it is given, and takes the arrays from before them or
from Python to be distinct, which a derivative checks at run time.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from pijit.ir.graph import Block, Op, Value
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


class AliasClasses:
    """Values are of one class if one is a view of the other, or may become it by way of an edge
    or of a container's field."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._parents: dict[Hashable, Hashable] = {}
        self._fields: dict[Hashable, dict[int, Hashable]] = {}
        members = set(blocks)
        edges = [edge for block in blocks for edge in block.edges if edge.target in members]
        for argument, parameter in (pair for edge in edges for pair in edge.bindings()):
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

    def field_of(self, alias_class: Hashable, position: int) -> Hashable:
        fields = self._fields.setdefault(alias_class, {})
        return self._find(fields.setdefault(position, (alias_class, position)))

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
