"""Says when a read may be repeated or moved, and when two arrays may become one."""

from __future__ import annotations

from collections.abc import Iterable

from pijit.ir.aliases import Aliases, Place, Places, Root, given_away, has_contents
from pijit.ir.dominance import ControlFlow
from pijit.ir.graph import Block, Graph, Op, Snapshot, Value
from pijit.ir.ops import OPS, Effect
from pijit.ir.traits import can_warn, effect_bits, has_effect
from pijit.ir.types import Array, Scalar
from pijit.passes.counters import counter_of, has_one_exit

NOWHERE: Places = frozenset()

# A loop that may be waiting for another thread or a signal handler must look again after a poll.
_AWAITED: Places = frozenset({"what a loop may wait for"})

# Only code that may run anything writes this place, and such code may change the warning filters.
_FILTERS: Places = frozenset({Place.CLASSES})

_FRESH = Effect.FRESH.value
_UNREPEATABLE = (Effect.WRITES | Effect.WRITES_HEAP | Effect.WORLD | Effect.PINNED).value


def is_repeatable(op: Op) -> bool:
    """Whether the op, given the same operands and memory, does nothing but give equal results."""
    bits = effect_bits(op)
    if bits & _FRESH and not all(isinstance(v.type, Array | Scalar) for v in op.results):
        return False
    return not bits & _UNREPEATABLE


def is_fresh_array(value: Value) -> bool:
    """Whether the value is an array that its op allocates."""
    op = value.op
    return op is not None and isinstance(value.type, Array) and bool(effect_bits(op) & _FRESH)


class Memory:
    """Aliases, with the writes of each block and the arrays whose identity can be seen."""

    def __init__(self, graph: Graph, flow: ControlFlow) -> None:
        self.aliases = Aliases(graph)
        self._waiting = {
            loop.header for loop in flow.loops if not (counter_of(loop) and has_one_exit(loop))
        }
        self._writes: dict[Op, Places] = {}
        self._block_writes: dict[Block, Places] = {}
        shown: set[Value] = set()
        kept: set[Value] = set()
        snapshots: set[Snapshot] = set()
        for block in flow.blocks:
            for op in block.ops:
                if op.exit:
                    snapshots.add(op.exit.snapshot)
                if has_effect(op):
                    self._writes[op] = self.aliases.writes(op)
                elif op.name == "poll" and block in self._waiting:
                    self._writes[op] = _AWAITED
                elif op.name == "return":
                    shown.update(op.operands)
                kept.update(given_away(op))
            self._block_writes[block] = NOWHERE.union(*set(map(self.writes, block.ops)))
            kept.update(*(edge.arguments for edge in block.edges))
        shown.update(*(snapshot.values for snapshot in snapshots))
        self._exposed = shown | kept
        self._shown = self._roots(shown)
        self._distinct = self.written_in(flow.blocks) | self._roots(kept)

    def _roots(self, values: Iterable[Value]) -> set[Root]:
        return {root for v in values if has_contents(v) for root in self.aliases.roots(v)}

    def reads(self, op: Op) -> Places:
        places = self.aliases.reads(op)
        is_shared = places and (Place.OUTSIDE in places or not any(map(has_contents, op.operands)))
        if is_shared and not any(isinstance(v.type, Array) for v in op.results):
            places |= _AWAITED
        return places | _FILTERS if can_warn(op) else places

    def writes(self, op: Op) -> Places:
        return self._writes.get(op, NOWHERE)

    def written_in(self, blocks: Iterable[Block]) -> Places:
        return NOWHERE.union(*{self._block_writes[block] for block in blocks})

    def is_constant(self, array: Value) -> bool:
        """Whether a new array is never written, stored or carried to another block's parameter.

        One such array can then stand for those of all the turns of a loop.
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


def _unite(marked: set[Value] | set[Root], first: Value, second: Value) -> bool:
    """Pass the second's mark to the first, unless both have one."""
    if second in marked:
        if first in marked:
            return False
        marked.add(first)
    return True
