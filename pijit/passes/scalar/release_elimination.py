"""Drops the `release` and `keep_alive` ops that cannot be about the last reference to an object.

Capture cannot tell what a block's parameter will hold, nor what a store will overwrite. Once the
graph is whole, each value is traced to its sources. An op is idle if every source is a constant, a
number, an input that the caller holds, or an object that another variable still holds. So is the
release of an object that is stored straight back, as in `self.x += dx` on an array, or that the
next store puts elsewhere in the same owner, as in a swap, or that is still in the slot from which
it was read, as `ray.origin` is in `ray.origin.x`.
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
from pijit.ir.types import Array, Scalar

_RELEASES = ("release", "keep_alive")
_OF_ONE_ELEMENT = ("load", "store", "size", "unbox")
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
    idle |= _InSlots(flow, arguments, idle).releases()
    remove(flow.blocks, idle.__contains__)
    return bool(idle)


class _InSlots:
    """A forward analysis of the values that are surely still where they were read from.

    Each has a bit. It is lost at a store that may change its slot or that of one of its owners,
    wherever Python may run, and at a release that is not idle, which may be its owner's.
    """

    def __init__(
        self, flow: ControlFlow, arguments: Mapping[Value, Sequence[Value]], idle: set[Op]
    ) -> None:
        self._flow, self._idle = flow, idle
        loads = [op.result for block in flow.blocks for op in block.ops if slot_loaded(op)]
        values = *loads, *(each for each in arguments if not isinstance(each.type, Scalar))
        self._bits = {value: 1 << number for number, value in enumerate(values)}
        self._readers: dict[Hashable, int] = collections.defaultdict(int)

        def owners(value: Value) -> Iterable[Value]:
            if value.op:
                return map(_root, value.op.operands[:1] if slot_loaded(value.op) else ())
            return map(_root, arguments.get(value, ()))

        for value, bit in self._bits.items():
            for owner in reach([value], owners):
                for place in heap_reads(owner.op) if owner.op and slot_loaded(owner.op) else ():
                    self._readers[place] |= bit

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
                    kept = 0
            elif slot_loaded(op):
                kept |= self._bits[op.result]
            elif kept and _may_pause(op):
                kept = 0
            elif effect_bits(op) & _WRITES_HEAP and not OPS[op.name].drops_nothing:
                for place in heap_writes(op):
                    kept &= ~self._readers[place]
        return kept, idle

    def _across(self, edge: Edge, kept: int) -> int:
        passed = kept
        for argument, parameter in edge.bindings():
            bit = self._bits.get(parameter, 0)
            is_kept = is_immortal(argument) or kept & self._bits.get(_root(argument), 0)
            passed = passed | bit if is_kept else passed & ~bit
        return passed


def _may_pause(op: Op) -> bool:
    """Whether the program's Python may run, if only in another thread during a kernel."""
    if effect_bits(op) & _WORLD or op.name in ("poll", "call_pure"):
        return True
    values = () if op.name in _OF_ONE_ELEMENT else (*op.operands, *op.results)
    return any(isinstance(value.type, Array) for value in values)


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
