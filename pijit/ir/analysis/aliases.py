"""Alias analysis: which arrays and containers may share memory, and what an op may read or write.

This is a flow-insensitive, inclusion-based points-to analysis by allocation site. Each value has a
set of roots: the ops that may have allocated its memory, or `OUTSIDE` for all that the graph did
not allocate. A view has the roots of its base, and a block parameter those of all its arguments.

    b0(%a: float64[4], %f: object):         %a        {OUTSIDE}
      %t = full 0.0, 4                      %t        {%t}
      %v = slice %t, 1, 2, 1 {axis=0}       %v        {%t}
      %u = full 1.0, 4                      %u        {%u}
      %boxed = box %u                                 %u has escaped
      %r = call %f, %boxed else ...                   may write %a and %u, but not %t
      %w = unbox %r {type=...} else ...     %w        {OUTSIDE, ESCAPED}, which includes %u

It is sound because memory gets a second name in only three ways. Views and edges are followed. The
third is to be put in an object or a container, and whatever is taken from one has the root
`ESCAPED`, which stands for every root that was ever put in one. Python's heap is divided only by
kind of `Place`, and attributes by name. Two ops conflict if the places that one writes meet those
that the other reads or writes.

It does not tell apart the graph's inputs, the parts of one array, or the arrays that one op makes
in different iterations. Fusion and the vectoriser test for overlap at run time where that matters.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Mapping, Sequence

from pijit.ir.analysis.control_flow import reach
from pijit.ir.graph import Block, Const, Graph, Op, Value, arguments_in
from pijit.ir.ops import OPS, Effect
from pijit.ir.ops.table import HEAP, Place
from pijit.ir.traits import effect_bits, is_fresh, slot_stored
from pijit.ir.types import Array, Dict, List


class Foreign(enum.IntEnum):
    """The roots of arrays and containers that the graph may not have allocated."""

    OUTSIDE = -1
    ESCAPED = -2


OUTSIDE, ESCAPED = Foreign
Root = Value | Foreign
# Roots, kinds of `Place` in the heap, and the names of attributes.
Places = frozenset[Hashable]

_READS, _WRITES = Effect.READS.value, Effect.WRITES.value
_READS_HEAP, _WRITES_HEAP = Effect.READS_HEAP.value, Effect.WRITES_HEAP.value
_VIEW, _WORLD = Effect.VIEW.value, Effect.WORLD.value

NOWHERE: Places = frozenset()
_ONLY_OUTSIDE: frozenset[Root] = frozenset({OUTSIDE})
_ANYTHING: frozenset[Root] = frozenset(Foreign)
_PARTING = ("box", "make_tuple", "make_list", "return", "leave")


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
        self._everywhere = self._reachable | HEAP

    def _follow_edges(self, blocks: Sequence[Block]) -> None:
        flows = [
            (parameter, viewed(argument))
            for parameter, arguments in arguments_in(blocks).items()
            if has_contents(parameter)
            for argument in arguments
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
            places = _in_heap(op, row.reads, row.loads) if row.reads else self._everywhere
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
            places |= _in_heap(op, OPS[op.name].writes, slot_stored(op))
        return places


def _in_heap(op: Op, kinds: Sequence[Place], slot: Place | None) -> Places:
    """An access to one attribute is told from others by its name, if that is a constant."""
    if slot is not Place.ATTRIBUTES:
        return HEAP.intersection(kinds)
    name = op.operands[1]
    if not isinstance(name, Const):
        return HEAP
    # A load does not meet the stores to other attributes. A store still meets lookups in dicts.
    others = [kind for kind in kinds if kind is not slot] if OPS[op.name].loads else kinds
    return frozenset({*others, name.value})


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
    found = reach([viewed(value)], lambda each: map(viewed, arguments.get(each, ())))
    return {each for each in found if each not in arguments}
