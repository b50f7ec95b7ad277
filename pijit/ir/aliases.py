"""Which arrays and containers may share memory, and which places an op may read or write.

A root is the result of an op that allocates, or `OUTSIDE` for all that was allocated elsewhere.
What comes from a Python object or a container may also be any root that was put in one, and so has
the root `ESCAPED`. An op in a loop is one root for all its turns. Two ops conflict when the places
that one writes meet the places that the other reads or writes.
"""

from __future__ import annotations

import enum
from collections.abc import Hashable, Mapping, Sequence

from pijit.ir.graph import Block, Const, Graph, Op, Value
from pijit.ir.ops import Effect
from pijit.ir.traits import effect_bits
from pijit.ir.types import Array, Dict, List


class Place(enum.IntEnum):
    """Memory that the graph did not allocate. One attribute's place is its name."""

    OUTSIDE = enum.auto()  # the contents of arrays and native containers
    ESCAPED = enum.auto()
    CLASSES = enum.auto()  # classes, and the sizes and flags of ndarrays
    SEQUENCES = enum.auto()
    DICTS = enum.auto()
    ATTRIBUTES = enum.auto()
    CELLS = enum.auto()
    RANDOM = enum.auto()


OUTSIDE = Place.OUTSIDE
Root = Value | Place
Places = frozenset[Hashable]

_READS, _WRITES, _FRESH = Effect.READS.value, Effect.WRITES.value, Effect.FRESH.value
_READS_HEAP, _WRITES_HEAP = Effect.READS_HEAP.value, Effect.WRITES_HEAP.value
_VIEW, _WORLD = Effect.VIEW.value, Effect.WORLD.value

_NOWHERE: Places = frozenset()
_HEAP: Places = frozenset(Place) - {OUTSIDE, Place.ESCAPED}
_ONLY_OUTSIDE: frozenset[Root] = frozenset({OUTSIDE})
_ANYTHING: frozenset[Root] = frozenset({OUTSIDE, Place.ESCAPED})

# An instance's attributes and a module's globals are also the entries of a dict.
_HEAP_PLACES: dict[str, Places] = {
    name: frozenset(places)
    for names, *places in (
        ("unbox has_class", Place.CLASSES),
        ("object_length", Place.SEQUENCES, Place.DICTS, Place.ATTRIBUTES),
        ("object_item object_set_item object_append", Place.SEQUENCES),
        ("object_lookup object_contains is_plain_lookup", Place.DICTS, Place.ATTRIBUTES),
        ("object_put object_attribute", Place.DICTS),
        ("object_set_attribute", Place.ATTRIBUTES),
        ("object_cell object_set_cell", Place.CELLS),
        ("draw draw_into", Place.RANDOM),
    )
    for name in names.split()
}
_PARTING = ("box", "make_tuple", "make_list", "return", "leave")
_BY_NAME = ("object_attribute", "object_set_attribute")


def has_contents(value: Value) -> bool:
    return isinstance(value.type, (Array, List, Dict))


class Aliases:
    """Holds whatever the order of the ops, and extends to values made after it was built."""

    def __init__(self, graph: Graph, blocks: Sequence[Block] | None = None) -> None:
        blocks = blocks or graph.blocks()
        self._roots: dict[Value, frozenset[Root]] = dict.fromkeys(graph.inputs, _ONLY_OUTSIDE)
        self._follow_edges(blocks)
        reachable: set[Root] = {OUTSIDE}
        for block in blocks:
            # What is boxed on the way out, with no op left to look at it, cannot come back.
            can_return = bool(block.edges)
            for op in reversed(block.ops):
                can_return = can_return or op.name not in _PARTING
                if can_return:
                    reachable.update(*map(self.roots, given_away(op)))
        self._reachable: Places = frozenset(reachable)
        self._everywhere = self._reachable | _HEAP

    def _follow_edges(self, blocks: Sequence[Block]) -> None:
        flows = [
            (parameter, viewed(argument))
            for block in blocks
            for edge in block.edges
            for parameter, argument in zip(edge.target.parameters, edge.arguments, strict=True)
            if has_contents(parameter)
        ]
        self._roots.update((parameter, frozenset()) for parameter, _ in flows)
        changed = True
        while changed:
            changed = False
            for parameter, argument in flows:
                if not (roots := self.roots(argument)) <= self._roots[parameter]:
                    self._roots[parameter] |= roots
                    changed = True

    def roots(self, value: Value) -> frozenset[Root]:
        """The allocations that an array or container may be, or be a view of."""
        value = viewed(value)
        if (roots := self._roots.get(value)) is None:
            is_fresh = value.op is not None and effect_bits(value.op) & _FRESH
            roots = self._roots[value] = frozenset({value}) if is_fresh else _ANYTHING
        return roots

    def places(self, value: Value) -> Places:
        """The roots, with `ESCAPED` spelled out."""
        roots = self.roots(value)
        if Place.ESCAPED not in roots:
            return roots
        return self._reachable if roots is _ANYTHING else self._reachable | roots

    def may_alias(self, a: Value, b: Value) -> bool:
        return not self.places(a).isdisjoint(self.places(b))

    def is_visible(self, value: Value) -> bool:
        """Whether Python, and so another thread, may have it while the graph runs."""
        return not self.places(value).isdisjoint(self._reachable)

    def reads(self, op: Op) -> Places:
        effect = effect_bits(op)
        places = _NOWHERE
        if effect & (_READS_HEAP | _WORLD):
            places = self._heap_places(op, self._everywhere)
        if effect & _READS:
            for operand in filter(has_contents, op.operands):
                places = places | self.places(operand) if places else self.places(operand)
        return places

    def writes(self, op: Op) -> Places:
        effect = effect_bits(op)
        if effect & _WORLD:
            return self._everywhere
        places = self.places(op.operands[0]) if effect & _WRITES else _NOWHERE
        return places | self._heap_places(op, _HEAP) if effect & _WRITES_HEAP else places

    def _heap_places(self, op: Op, default: Places) -> Places:
        if op.name not in _BY_NAME:
            return _HEAP_PLACES.get(op.name, default)
        name = op.operands[1]
        return _HEAP_PLACES[op.name] | {name.value} if isinstance(name, Const) else _HEAP


def viewed(value: Value) -> Value:
    """The value at the start of a chain of views."""
    while value.op is not None and effect_bits(value.op) & _VIEW:
        value = value.op.operands[0]
    return value


def given_away(op: Op) -> list[Value]:
    """The operands to which something other than an IR value may refer after this op."""
    if op.name == "box":
        return [value for value in op.operands if isinstance(value.type, Array)]
    if len(op.operands) > 1 and isinstance(op.operands[0].type, (List, Dict)) and op.name != "same":
        return list(filter(has_contents, op.operands[1:]))
    return []


def sources_of(value: Value, arguments: Mapping[Value, Sequence[Value]]) -> set[Value]:
    """The values that this one may be or may view, given the arguments of each block parameter."""
    seen, waiting = set(), [value]
    while waiting:
        if (value := viewed(waiting.pop())) not in seen:
            seen.add(value)
            waiting += arguments.get(value, ())
    return {value for value in seen if value not in arguments}
