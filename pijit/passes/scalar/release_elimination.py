"""Drops the `release` and `keep_alive` ops that cannot be about the last reference to an object.

Capture cannot tell what a block's parameter will hold, nor what a store will overwrite. Once the
graph is whole, each value is traced to its sources. An op is idle if every source is a constant, a
number, an input that the caller holds, or an object that another variable still holds. So is the
release of an object that is stored straight back, as in `self.x += dx` on an array, or that the
next store puts elsewhere in the same owner, as in a swap.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from pijit.ir.analysis.aliases import sources_of
from pijit.ir.analysis.control_flow import control_flow
from pijit.ir.edit import remove
from pijit.ir.graph import Graph, Op, Value, arguments_in
from pijit.ir.matching import is_immortal, made_by
from pijit.ir.traits import has_effect, slot_stored
from pijit.ir.types import Scalar

_RELEASES = ("release", "keep_alive")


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
    remove(flow.blocks, idle.__contains__)
    return bool(idle)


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
