"""Memory dependence for GVN and LICM: when a read may be reused or moved, or two arrays merged."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from pijit.ir.analysis.aliases import (
    NOWHERE,
    OUTSIDE,
    Aliases,
    Places,
    Root,
    given_away,
    has_contents,
)
from pijit.ir.analysis.control_flow import ControlFlow
from pijit.ir.analysis.induction import induction_of
from pijit.ir.graph import Block, Graph, Op, Snapshot, Value
from pijit.ir.matching import split_offset
from pijit.ir.ops import OPS, Effect
from pijit.ir.ops.table import Place
from pijit.ir.traits import can_warn, effect_bits, has_effect, is_fresh
from pijit.ir.types import Array, Scalar

# A loop that may be waiting for another thread or a signal handler must reload after a safepoint.
_AWAITED: Places = frozenset({"what a loop may wait for"})

# Only code that may run anything writes this place, and such code may change the warning filters.
_FILTERS: Places = frozenset({Place.CLASSES})

_FRESH = Effect.FRESH.value
_UNNAMED = (Effect.READS_HEAP | Effect.WRITES_HEAP | Effect.WORLD).value
_UNREPEATABLE = (Effect.WRITES | Effect.WRITES_HEAP | Effect.WORLD | Effect.PINNED).value


def is_repeatable(op: Op) -> bool:
    """Whether the op, given the same operands and memory, does nothing but give equal results."""
    bits = effect_bits(op)
    if bits & _FRESH and not all(isinstance(v.type, Array | Scalar) for v in op.results):
        return False
    return not bits & _UNREPEATABLE


def is_fresh_array(value: Value) -> bool:
    """Whether the value is an array that its op allocates."""
    return isinstance(value.type, Array) and is_fresh(value.op)


class Memory:
    """Aliases, with the writes of each block and the arrays whose identity can be seen."""

    def __init__(self, graph: Graph, flow: ControlFlow) -> None:
        self.aliases = Aliases(graph, flow.blocks)
        self._blocks = flow.blocks
        self._writes: dict[Op, Places] = {}
        self._block_writes: dict[Block, Places] = {}
        shown: set[Value] = set()
        kept: set[Value] = set()
        snapshots: set[Snapshot] = set()
        for block in flow.blocks:
            written = NOWHERE
            for op in block.ops:
                if op.exit:
                    snapshots.add(op.exit.snapshot)
                if has_effect(op):
                    self._writes[op] = places = self.aliases.writes(op)
                    written = written if places <= written else written | places
                elif op.name == "poll" and _may_wait(flow, block):
                    self._writes[op], written = _AWAITED, written | _AWAITED
                elif op.name == "return":
                    shown.update(op.operands)
                if op.name == "box" or op in self._writes:
                    kept.update(given_away(op))
            self._block_writes[block] = written
            for edge in block.edges:
                kept.update(edge.arguments)
        shown.update(*(snapshot.values for snapshot in snapshots))
        self.written = self.written_in(flow.blocks)
        self._exposed = shown | kept
        self._shown = self._roots(shown)
        self._distinct = self.written | self._roots(kept)

    def _roots(self, values: Iterable[Value]) -> set[Root]:
        return {root for v in values if has_contents(v) for root in self.aliases.roots(v)}

    def reads(self, op: Op) -> Places:
        places = self.aliases.reads(op)
        if OPS[op.name].loads is Place.MEMBERS:
            return places
        is_shared = places and (OUTSIDE in places or not any(map(has_contents, op.operands)))
        if is_shared and not any(isinstance(v.type, Array) for v in op.results):
            places |= _AWAITED
        return places | _FILTERS if can_warn(op) else places

    def writes(self, op: Op) -> Places:
        return self._writes.get(op, NOWHERE)

    def written_in(self, blocks: Iterable[Block]) -> Places:
        return NOWHERE.union(*{self._block_writes[block] for block in blocks})

    def misses(self, writer: Op, reader: Op) -> bool:
        """Whether a write leaves alone all that is read by an op whose operands dominate it."""
        if self.writes(writer).isdisjoint(self.reads(reader)):
            return True
        if (effect_bits(writer) | effect_bits(reader)) & _UNNAMED or not has_effect(writer):
            return False
        if writer.name == "store" and reader.name == "load" and _are_other_elements(writer, reader):
            return True
        sources = filter(has_contents, reader.operands)
        return not any(self.may_alias(writer.operands[0], source) for source in sources)

    def may_alias(self, a: Value, b: Value) -> bool:
        """For two values that are both in scope."""
        return self.aliases.may_alias_in_scope(a, b, lambda value: self._births.get(value))

    @functools.cached_property
    def _births(self) -> dict[Value, int]:
        defined = (value for block in self._blocks for value in block.definitions())
        return {value: time for time, value in enumerate(defined)}

    def is_constant(self, array: Value) -> bool:
        """Whether a new array is never written, stored or carried to another block's parameter.

        One such array can then stand for those of all the iterations of a loop.
        """
        return array not in self._distinct

    def merge(self, earlier: Op, later: Op) -> bool:
        """Let the results of one op stand for those of an equal op, unless a program could tell."""
        if not later.results or not isinstance(later.results[0].type, Array):
            return True
        first, second = earlier.results[0], later.results[0]
        if is_fresh_array(second):
            if not (self.is_constant(first) and self.is_constant(second)):
                return False
            return _unite(self._shown, first, second)
        return Effect.VIEW not in OPS[later.name].effect or _unite(self._exposed, first, second)


def _may_wait(flow: ControlFlow, header: Block) -> bool:
    loop = flow.loop_of.get(header)
    if loop is None or loop.header is not header:
        return False
    return not (induction_of(loop) and loop.has_one_exit)


def _are_other_elements(store: Op, load: Op) -> bool:
    array = load.operands[0]
    if store.operands[0] is not array or not array.array.is_packed:
        return False
    written, read = map(split_offset, store.operands[2:]), map(split_offset, load.operands[1:])
    return any(
        a[0] is b[0] and (a[1] - b[1]) % (1 << 64) for a, b in zip(written, read, strict=True)
    )


def _unite(marked: set[Value] | set[Root], first: Value, second: Value) -> bool:
    """Pass the second's mark to the first, unless both have one."""
    if second in marked:
        if first in marked:
            return False
        marked.add(first)
    return True
