"""Run-time checks that nothing is written or read behind the back of the analysis of activity."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from pijit.autodiff.analysis.activity import Activity, heap_place, is_from_heap
from pijit.autodiff.analysis.calls import callee_of, is_opaque, moves
from pijit.autodiff.regions import Region, after
from pijit.ir.analysis.aliases import AliasClasses, Aliases, arrays_behind, root_of
from pijit.ir.graph import Const, Op, Value
from pijit.ir.matching import made_by
from pijit.ir.terms import Emitter, is_array, is_inexact
from pijit.ir.traits import slot_loaded, slot_stored, writes_elements
from pijit.ir.types import OBJECT
from pijit.runtime import _native


def is_written_result(op: Op, activity: Activity) -> bool:
    """Whether the op takes an array from Python, which is written and may have a derivative."""
    if op.name != "unbox" or not activity.classes.is_written(op.result):
        return False
    lenders = arrays_behind(op.operands)
    # Integers that are written may be the bits of a real array.
    is_real = any(map(activity.is_useful, lenders)) and not is_inexact(op.result.type)
    return bool(lenders) and (is_real or activity.is_varied(op.result))


def check_own_memory(emitter: Emitter, unbox: Op) -> None:
    """No tangent would follow a write through a view that a call has made."""
    with after(emitter, unbox, emitter.block):
        emitter.where = unbox.where
        why = "the function writes through a view that has no derivative"
        _check_apart(emitter, [unbox.result], arrays_behind(unbox.operands), why)


def _check_apart(emitter: Emitter, firsts: list[Value], others: list[Value], why: str) -> None:
    emitter.check(emitter.holds(_are_apart, len(firsts), *firsts, *others), why)


def check_objects(region: Region, activity: Activity, emitter: Emitter) -> None:
    """A differentiated value may be logged in an object, if nothing reads it by another name."""
    homes = region.homes()
    writes = [op for op in region.ops() if slot_stored(op) and op.operands[0] not in homes]
    writes = [op for op in writes if activity.is_varied(op.operands[-1])]
    given = [v for op in region.ops() if moves(op) and is_opaque(op) for v in callee_of(op)[1][:1]]
    holders = [op.operands[0] for op in writes]
    holders += [value for value in given if value not in homes and activity.is_varied(value)]
    for block in region.blocks if holders else ():
        for op in list(block.ops):
            pairs = [(a, b) for b in _opened_by(op) if not activity.is_varied(b) for a in holders]
            if slot_loaded(op):
                same_place = (write for write in writes if heap_place(write) == heap_place(op))
                pairs += [(write.operands[0], op.operands[0]) for write in same_place]
            for holder, read in dict.fromkeys(pair for pair in pairs if pair[0] is not pair[1]):
                with emitter.before(block, op):
                    differs = np.logical_not(emitter.term("same", holder, read))
                    emitter.check(differs, "a differentiated value is read back from an object")


def _opened_by(op: Op) -> Iterator[Value]:
    """The objects whose items the op may read."""
    if op.name == "call_pure" or is_opaque(op):
        objects = callee_of(op)[1]
    else:
        objects = op.operands[:1] if op.name in ("object_item", "object_lookup") else ()
    for value in objects:
        if value.type == OBJECT and not (isinstance(value, Const) or made_by(value, "box")):
            yield value


def _are_apart(count: int, *arrays: Any) -> bool:
    """Whether none of the first `count` arrays shares memory with another."""
    pairs = ((a, b) for n, a in enumerate(arrays[:count]) for b in arrays[n + 1 :])
    return not any(np.shares_memory(a, b) or _native.are_mirrors(a, b) for a, b in pairs)


def check_overlap(region: Region, emitter: Emitter) -> None:
    """Older arrays are taken to be distinct, which matters only if one of them is written."""
    used = {root_of(value) for op in region.ops() for value in op.operands}
    used |= {root_of(v) for block in region.blocks for e in block.edges for v in e.arguments}
    older = [op.result for op in region.watches() if op.result in used]
    older += dict.fromkeys(map(root_of, region.outside_values()))
    older = [value for value in older if is_array(value)]
    classes = AliasClasses(region.blocks)
    written = [value for value in older if classes.is_written(value)]
    if not written:
        return
    aliases = Aliases(region.graph)

    def check(firsts: list[Value], others: list[Value]) -> None:
        near = [
            v
            for v in firsts + others
            if any(w is not v and aliases.may_alias(v, w) for w in firsts)
        ]
        if near:
            why = "the function writes to an array that overlaps another"
            _check_apart(emitter, firsts, [value for value in near if value not in firsts], why)

    writes = (op for op in region.ops() if writes_elements(op))
    where = next(op.where for op in writes if classes.of(op.operands[0]) == classes.of(written[0]))
    with region.at_start(emitter):
        emitter.where = where
        check(written, [value for value in older if value not in written])
    for block in region.blocks:
        for op in [op for op in block.ops if op.name == "unbox" and is_array(op.result)]:
            if is_from_heap(op.result):
                with after(emitter, op, block):
                    check([op.result], written)
