"""Drops the `release` and `keep_alive` ops that cannot be about the last reference to an object.

Capture cannot tell what a block's parameter will hold, nor what a store will overwrite. Once the
graph is whole, each value is traced to its sources. An op is idle if every source is a constant, a
number, an input that the caller holds, or an object that another variable still holds. So is the
release of an object that is:

- stored straight back, as in `self.x += dx` on an array;
- put elsewhere in the same owner by the next store, as in a swap;
- still in the slot from which it was read, as `ray.origin` is in `ray.origin.x`.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence

from pijit.ir.analysis.aliases import heap_reads, heap_writes, sources_of, viewed
from pijit.ir.analysis.control_flow import ControlFlow, control_flow, reach
from pijit.ir.edit import remove
from pijit.ir.graph import Block, Edge, Graph, Op, Value, arguments_in
from pijit.ir.matching import is_immortal, made_by
from pijit.ir.ops import OPS, Effect
from pijit.ir.traits import effect_bits, has_effect, slot_loaded, slot_stored
from pijit.ir.types import Scalar

_RELEASES = ("release", "keep_alive")
_WORLD, _WRITES_HEAP = Effect.WORLD.value, Effect.WRITES_HEAP.value


def drop_idle_releases(graph: Graph) -> bool:
    flow = control_flow(graph)
    if not any(op.name in _RELEASES for block in flow.blocks for op in block.ops):
        return False
    arguments, inputs, idle = arguments_in(flow.blocks), set(graph.inputs), set()

    def is_idle(op: Op, following: Op, later: Iterable[Op]) -> bool:
        (value,) = op.operands
        if op.attrs.get("displaced"):
            if slot_stored(following) and _unboxed(following.operands[-1]) is _unboxed(value):
                return True
            return is_immortal(value) or _is_moved(value, following, later)
        held = {_unboxed(each) for each in op.exit.snapshot.values} if op.exit else set()
        held.discard(_unboxed(value))
        if not op.attrs.get("owns_inputs"):
            held |= inputs
        sources = sources_of(value, arguments)
        return all(is_immortal(source) or _unboxed(source) in held for source in sources)

    for block in flow.blocks:
        numbers: set[Value] = set()
        for at, (op, following) in enumerate(itertools.pairwise(block.ops)):
            if op.name == "unbox" and isinstance(op.result.type, Scalar):
                numbers.add(op.operands[0])
            elif op.name in _RELEASES:
                later = (block.ops[n] for n in range(at + 2, len(block.ops)))
                if op.operands[0] in numbers or is_idle(op, following, later):
                    idle.add(op)
    is_owner = any(op.attrs.get("owns_inputs") for block in flow.blocks for op in block.ops)
    idle |= _InSlots(flow, arguments, idle, set() if is_owner else inputs).releases()
    remove(flow.blocks, idle.__contains__)
    return bool(idle)


class _InSlots:
    """A forward analysis of the values that are surely still where they were read from.

    That is lost at a call, and at a store that may change its slot or that of one of its owners.
    Each value has two bits. A release that is not idle may be its owner's, and clears the first.
    The second is set only if its owners lead back to one that is `held` throughout.
    """

    def __init__(
        self,
        flow: ControlFlow,
        arguments: Mapping[Value, Sequence[Value]],
        idle: set[Op],
        held: set[Value],
    ) -> None:
        self._flow, self._idle, self._held = flow, idle, held
        loads = [op.result for block in flow.blocks for op in block.ops if slot_loaded(op)]
        values = *loads, *(each for each in arguments if not isinstance(each.type, Scalar))
        self._bits = {value: 3 << 2 * number for number, value in enumerate(values)}
        self._first = sum(self._bits.values()) // 3
        dependants = collections.defaultdict[Value, list[Value]](list)
        read_from = collections.defaultdict[Hashable, list[Value]](list)
        for value in values:
            for owner in value.op.operands[:1] if value.op else arguments[value]:
                dependants[_root(owner)].append(value)
            for place in heap_reads(value.op) if value.op else ():
                read_from[place].append(value)
        # The bits that a store to each place clears.
        self._readers = {
            place: sum(map(self._bits.__getitem__, reach(read, dependants.__getitem__)))
            for place, read in read_from.items()
        }

    def releases(self) -> set[Op]:
        """Those of such values."""
        blocks = self._flow.blocks
        entering = dict.fromkeys(blocks, -1) | {blocks[0]: 0}
        found: dict[Block, list[Op]] = {}
        pending = set(blocks)
        while pending:
            for block in filter(pending.__contains__, blocks):
                pending.remove(block)
                kept, found[block] = self._through(block, entering[block])
                for edge in block.edges:
                    if entering[edge.target] & ~(passed := self._across(edge, kept)):
                        entering[edge.target] &= passed
                        pending.add(edge.target)
        return {op for ops in found.values() for op in ops}

    def _through(self, block: Block, kept: int) -> tuple[int, list[Op]]:
        idle = []
        for op in block.ops:
            if op.name in _RELEASES:
                if op in self._idle or op.attrs.get("displaced"):
                    continue
                if kept & self._bits.get(_root(op.operands[0]), 0):
                    idle.append(op)
                else:
                    kept &= ~self._first
            elif slot_loaded(op):
                bits = self._bits[op.result]
                kept = kept & ~bits | bits & (self._first | self._status(op.operands[0], kept))
            elif effect_bits(op) & _WORLD:
                kept = 0
            elif effect_bits(op) & _WRITES_HEAP and not OPS[op.name].drops_nothing:
                for place in heap_writes(op):
                    kept &= ~self._readers.get(place, 0)
        return kept, idle

    def _across(self, edge: Edge, kept: int) -> int:
        passed = kept
        for argument, parameter in edge.bindings():
            if bits := self._bits.get(parameter):
                passed = passed & ~bits | bits & self._status(argument, kept)
        return passed

    def _status(self, value: Value, kept: int) -> int:
        """The value's two bits, repeated in the place of every value's."""
        if is_immortal(value := _root(value)) or value in self._held:
            return -1
        bits = kept & self._bits.get(value, 0)
        return -1 if bits & ~self._first else self._first if bits else 0


def _root(value: Value) -> Value:
    return _unboxed(viewed(value))


def _is_moved(displaced: Value, store: Op, later: Iterable[Op]) -> bool:
    if choice := made_by(displaced, "select_object"):  # None if the store changes nothing
        displaced = choice.operands[-1]
    for op in later:
        if has_effect(op):
            is_put_back = op.name == store.name and op.operands[-1] is displaced
            return is_put_back and op.operands[0] is store.operands[0]
        if op.exit and displaced not in op.exit.snapshot.values:
            return False
    return False


def _unboxed(value: Value) -> Value:
    """One name for an array and for its ndarray."""
    op = made_by(value, "box", "unbox")
    return _unboxed(op.operands[0]) if op else value
