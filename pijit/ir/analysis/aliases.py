"""Alias analysis: which arrays and containers may share memory, and what an op may read or write.

It is flow-insensitive, and rests on one graph of the ways in which memory gets a second name:

    %v = slice %a, ...              %v is %a                            `viewed`
    jump b1(%a)                     %a -> the parameter of b1           `edge_flows`
    list_append %l, %a              %a -> Field(%l, 0)                  `op_flows`
    %b = list_get %l, %i            %b <- Field(%l, 0)                  `op_flows`
    %o = box %a                     %a -> ESCAPED                       `op_flows`
    struct_set %s, %a               %a -> ESCAPED                       `op_flows`
    %r = call %f, %o else ...       %r may be a view of %a              `arrays_behind`

There is no other way, which is why the analysis is sound. The graph is read in two manners.

`Aliases` follows the arrows, as a points-to analysis by allocation site does. Each value has a set
of roots: the ops that may have allocated its memory, or `OUTSIDE` for all that the graph did not.
Whatever is taken from an object, struct or container has the root `ESCAPED`, which stands for every
root that was ever put in one.

    b0(%a: float64[4], %f: object):         %a        {OUTSIDE}
      %t = full 0.0, 4                      %t        {%t}
      %v = slice %t, 1, 2, 1 {axis=0}       %v        {%t}
      %u = full 1.0, 4                      %u        {%u}
      %boxed = box %u                                 %u has escaped
      %r = call %f, %boxed else ...                   may write %a and %u, but not %t
      %w = unbox %r {type=...} else ...     %w        {OUTSIDE, ESCAPED}, which includes %u

Python's heap is divided only by kind of `Place`, and attributes by name. Two ops conflict if the
places that one writes meet those that the other reads or writes.

`AliasClasses` ignores the arrows' directions and takes the connected components, after Steensgaard.
That is an equivalence, so a derivative can keep one fact for each class.

Neither tells apart the parts of one array, or the arrays that one op makes in different iterations.
Fusion and the vectoriser test for overlap at run time where that matters.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pijit.ir.analysis.control_flow import depth_first, reach, resolve
from pijit.ir.graph import Block, Const, Graph, Op, Value
from pijit.ir.matching import array_in, made_by
from pijit.ir.ops import OPS, Effect
from pijit.ir.ops.table import HEAP, Place
from pijit.ir.traits import (
    effect_bits,
    is_fresh,
    loads_record,
    slot_stored,
    stores_member,
    stores_record,
    writes_elements,
)
from pijit.ir.types import Array, Dict, List, Scalar, Type


class Foreign(enum.IntEnum):
    """The roots of arrays and containers that the graph may not have allocated."""

    OUTSIDE = -1
    ESCAPED = -2


OUTSIDE, ESCAPED = Foreign
Root = Value | Foreign
# Roots, kinds of `Place` in the heap, the names of attributes, and the members of structs.
Places = frozenset[Hashable]

_READS, _WRITES = Effect.READS.value, Effect.WRITES.value
_READS_HEAP, _WRITES_HEAP = Effect.READS_HEAP.value, Effect.WRITES_HEAP.value
_VIEW, _WORLD = Effect.VIEW.value, Effect.WORLD.value

NOWHERE: Places = frozenset()
_ONLY_OUTSIDE: frozenset[Root] = frozenset({OUTSIDE})
_ANYTHING: frozenset[Root] = frozenset(Foreign)
_PARTING = ("box", "make_tuple", "make_list", "make_instance", "return", "leave")


# The flow graph


class Field(NamedTuple):
    """One field of all the items of a list, or of all the values of a dict."""

    container: Value
    position: int


def has_contents(value: Value) -> bool:
    return isinstance(value.type, (Array, List, Dict))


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


def viewed(value: Value) -> Value:
    """The value at the start of a chain of views."""
    while value.op is not None and effect_bits(value.op) & _VIEW:
        value = value.op.operands[0]
    return value


def is_view(op: Op | None) -> bool:
    """For a derivative, whose `watch` starts a new history and so is not taken for a view."""
    return op is not None and bool(effect_bits(op) & _VIEW) and op.name != "watch"


def root_of(value: Value) -> Value:
    """As `viewed`, but it stops at a `watch`."""
    while value.op and is_view(value.op):
        value = value.op.operands[0]
    return value


def edge_flows(blocks: Sequence[Block]) -> Iterator[tuple[Value, Value]]:
    """Each argument with its parameter, on the edges among these blocks. Scalars are left out."""
    members = set(blocks)
    for edge in (edge for block in blocks for edge in block.edges if edge.target in members):
        yield from (pair for pair in edge.bindings() if not isinstance(pair[1].type, Scalar))


def op_flows(op: Op) -> Iterator[tuple[Value, Field | Foreign]]:
    """Each value that the op puts in a container or an object, or takes from a container."""
    if op.name == "box" and isinstance(op.operands[0].type, Array):
        yield op.operands[0], ESCAPED
    if stores_member(op) and has_contents(op.operands[1]):
        yield op.operands[1], ESCAPED
    for position, value in enumerate(item_of(op)):
        if not isinstance(value.type, Scalar):
            yield value, Field(op.operands[0], position)


def given_away(op: Op) -> list[Value]:
    """The operands to which something other than an IR value may refer after this op."""
    if not (op.name == "box" or stores_record(op) or stores_member(op)):
        return []
    return [value for value, _ in op_flows(op) if has_contents(value)]


def arrays_behind(objects: Iterable[Value]) -> list[Value]:
    """The arrays whose memory Python may reach from these objects, as from `a.flat`."""

    def parts(value: Value) -> Sequence[Value]:
        return value.op.operands if value.op and OPS[value.op.name].passes_on else ()

    return list(dict.fromkeys(filter(None, map(array_in, depth_first(objects, parts)))))


def lenders(array: Value) -> set[Value]:
    """The arrays of which one that a call gave may be a view."""

    def behind(each: Value) -> Sequence[Value]:
        return arrays_behind(op.operands) if (op := made_by(root_of(each), "unbox")) else ()

    return reach(behind(array), behind)


def sources_of(value: Value, arguments: Mapping[Value, Sequence[Value]]) -> set[Value]:
    """The values that this one may be or may view, given the arguments of each block parameter."""
    found = reach([viewed(value)], lambda each: map(viewed, arguments.get(each, ())))
    return {each for each in found if each not in arguments}


# Points-to sets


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
        self._everywhere = self._reachable | HEAP

    def _follow_edges(self, blocks: Sequence[Block]) -> None:
        flows = [(p, viewed(argument)) for argument, p in edge_flows(blocks) if has_contents(p)]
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
            roots = self._roots[value] = frozenset({value}) if is_fresh(value.op) else _ANYTHING
        return roots

    def places(self, value: Value) -> Places:
        """The roots, with `ESCAPED` spelled out."""
        roots = self.roots(value)
        if ESCAPED not in roots:
            return roots
        return self._reachable if roots is _ANYTHING else self._reachable | roots

    def may_alias(self, a: Value, b: Value) -> bool:
        return not self.places(a).isdisjoint(self.places(b))

    def may_alias_in_scope(self, a: Value, b: Value, birth: Callable[[Value], int | None]) -> bool:
        """Sharper, for two values that are in scope at once: a new array is none of the older ones,
        not even what the same op made in an earlier iteration. `birth` orders the definitions."""
        if not self.may_alias(a, b):
            return False
        first, second = viewed(a), viewed(b)
        first_birth, second_birth = birth(first), birth(second)
        if first_birth is None or second_birth is None or first_birth == second_birth:
            return True
        return not is_fresh(first.op if first_birth > second_birth else second.op)

    def is_visible(self, value: Value) -> bool:
        """Whether Python, and so another thread, may have it while the graph runs."""
        return not self.places(value).isdisjoint(self._reachable)

    def reads(self, op: Op) -> Places:
        effect, row = effect_bits(op), OPS[op.name]
        places = NOWHERE
        if effect & (_READS_HEAP | _WORLD):
            places = heap_reads(op) if row.reads else self._everywhere
        if effect & _READS:
            for operand in filter(has_contents, op.operands):
                places = places | self.places(operand) if places else self.places(operand)
        return places

    def writes(self, op: Op) -> Places:
        effect = effect_bits(op)
        if effect & _WORLD:
            return self._everywhere
        places = self.places(op.operands[0]) if effect & _WRITES else NOWHERE
        if effect & _WRITES_HEAP:
            places |= heap_writes(op)
        return places


def heap_reads(op: Op) -> Places:
    return _in_heap(op, OPS[op.name].reads, OPS[op.name].loads)


def heap_writes(op: Op) -> Places:
    return _in_heap(op, OPS[op.name].writes, slot_stored(op))


def _in_heap(op: Op, kinds: Sequence[Place], slot: Place | None) -> Places:
    """An access to one attribute is told from others by its name, if that is a constant."""
    if Place.MEMBERS in kinds:
        return frozenset({op.attrs["member"]})
    if Place.BUFFERS in kinds:
        return frozenset({*kinds, OUTSIDE})
    if slot is Place.DICTS and isinstance(key := op.operands[1], Const) and type(key.value) is str:
        # An entry with a constant name, such as a global, is accessed as an attribute is.
        return frozenset({Place.DICTS if OPS[op.name].loads else Place.ATTRIBUTES, key.value})
    if slot is not Place.ATTRIBUTES:
        return HEAP.intersection(kinds)
    name = op.operands[1]
    if not isinstance(name, Const):
        return HEAP
    # A load does not meet the stores to other attributes. A store still meets lookups in dicts.
    others = [kind for kind in kinds if kind is not slot] if OPS[op.name].loads else kinds
    return frozenset({*others, name.value})


# Alias classes


class AliasClasses:
    """The connected components of the flows among some blocks, with a class for each field.

    The arrays from before the blocks or from Python are taken to be distinct, which a derivative
    checks at run time.
    """

    def __init__(self, blocks: Sequence[Block]) -> None:
        self._parents: dict[Hashable, Hashable] = {}
        self._fields: dict[Hashable, dict[int, Hashable]] = {}
        for argument, parameter in edge_flows(blocks):
            self._unite(self.of(argument), self.of(parameter))
        ops = [op for block in blocks for op in block.ops]
        for value, holder in (flow for op in ops for flow in op_flows(op)):
            if isinstance(holder, Field):
                self._unite(self.field(*holder), self.of(value))
        self.written = {self.of(op.operands[0]) for op in ops if writes_elements(op)}

    def of(self, value: Value) -> Hashable:
        return resolve(self._parents, root_of(value))

    def field(self, container: Value, position: int) -> Hashable:
        return self.field_of(self.of(container), position)

    def field_of(self, alias_class: Hashable, position: int) -> Hashable:
        fields = self._fields.setdefault(alias_class, {})
        return resolve(self._parents, fields.setdefault(position, (alias_class, position)))

    def is_written(self, value: Value) -> bool:
        return isinstance(value.type, Array) and self.of(value) in self.written

    def _unite(self, first: Hashable, second: Hashable) -> None:
        if first != second:
            self._parents[second] = first
            # Containers that may be one may hold the same things.
            for position, field in self._fields.pop(second, {}).items():
                ours = self.field_of(resolve(self._parents, first), position)
                self._unite(ours, resolve(self._parents, field))
