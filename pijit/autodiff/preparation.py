"""Readies a region for differentiation: loops for products, and checks of what is assumed."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pijit.autodiff.activity import HEAP_READERS, Activity, heap_place, is_from_heap
from pijit.autodiff.calls import callee_of, describe, is_opaque, moves
from pijit.autodiff.families import ARRAY_WRITES, Families, root_of
from pijit.autodiff.identities import follow_identities
from pijit.autodiff.lending import arrays_behind, is_known_to_write
from pijit.autodiff.objects import follow_objects, skip_boxes
from pijit.autodiff.regions import Region
from pijit.ir.aliases import Aliases
from pijit.ir.graph import Block, Const, Op, Value
from pijit.ir.ops.arrays import EXTREMES
from pijit.ir.terms import Emitter, Term, is_array, refusal
from pijit.ir.types import INT, OBJECT, List, Record
from pijit.passes.editing import made_by


def prepare(region: Region, inputs: Sequence[Value]) -> None:
    skip_boxes(region)
    activity = Activity(region, inputs, region.closing.operands[1:])
    if any(op.name in HEAP_READERS for op in region.ops()):
        follow_objects(region, activity)
        activity = Activity(region, inputs, region.closing.operands[1:])
    emitter = Emitter(region.graph)
    _check_objects(region, activity, emitter)
    if follow_identities(region, activity):
        activity = Activity(region, inputs, region.closing.operands[1:])
    _check_overlap(region, emitter)
    # A rewrite gives later ops operands that the analysis has not seen.
    varied = {op for op in region.ops() if any(map(activity.is_varied, op.operands))}
    active = {op for op in region.ops() if any(value in activity for value in op.operands)}
    borrowed = {op for op in region.ops() if _is_written_result(op, activity)}
    for block in region.blocks:
        emitter.block = block
        for op in list(block.ops):
            if is_opaque(op) and op in varied:
                _check_unchanged(emitter, op)
            elif op in borrowed:
                _check_own_memory(emitter, op)
            elif op.name == "list_sort" and op.operands[0] in activity:
                _sort_by_moves(emitter, op)
            elif _is_recurrence(op) and op in active:
                _make_loop(emitter, op)
    region.refresh()


def _after(block: Block, op: Op) -> tuple[Block, Op]:
    return block, block.ops[block.ops.index(op) + 1]


def _check_unchanged(emitter: Emitter, call: Op) -> None:
    """Opaque Python may read differentiated arrays, but what it wrote would have no derivative."""
    why = f"{describe(call)} wrote to an array, and has no derivative"
    # A write may leave the values as they were, as all do at zero.
    if is_known_to_write(call):
        raise refusal(call, why)
    if moves(call):
        return
    with emitter.before(emitter.block, call):
        arrays = [emitter.wrap(array) for array in arrays_behind(call) if array.dtype.kind in "fc"]
        copies = [array.copy() for array in arrays]
    with emitter.before(*_after(emitter.block, call)):
        emitter.where = call.where
        for new, old in zip(arrays, copies, strict=True):
            is_same = new.equals(old) | (np.isnan(new) & np.isnan(old))
            holds = emitter.term("reduce", is_same, kind="logical_and", axes=tuple(range(new.ndim)))
            emitter.check(holds, why)


def _is_written_result(op: Op, activity: Activity) -> bool:
    """Whether the op takes an array from Python, which is written and may have a derivative."""
    if op.name != "unbox" or not activity.families.is_written(op.result):
        return False
    return activity.is_varied(op.result) and bool(arrays_behind(op))


def _check_own_memory(emitter: Emitter, unbox: Op) -> None:
    """No tangent would follow a write through a view that a call has made."""
    with emitter.before(*_after(emitter.block, unbox)):
        emitter.where = unbox.where
        why = "the function writes through a view that has no derivative"
        _check_apart(emitter, [unbox.result], arrays_behind(unbox), why)


def _check_apart(emitter: Emitter, firsts: list[Value], others: list[Value], why: str) -> None:
    apart = emitter.call(_are_apart, len(firsts), *firsts, *others)
    emitter.check(emitter.term("same", apart, emitter.boxed(True)), why)


def _check_objects(region: Region, activity: Activity, emitter: Emitter) -> None:
    """A differentiated value may be logged in an object, if nothing reads it by another name."""
    homes = region.homes()
    writes = [op for op in region.ops() if op.name in HEAP_READERS and op.operands[0] not in homes]
    writes = [op for op in writes if activity.is_varied(op.operands[-1])]
    given = [v for op in region.ops() if moves(op) and is_opaque(op) for v in callee_of(op)[1][:1]]
    holders = [op.operands[0] for op in writes]
    holders += [value for value in given if value not in homes and activity.is_varied(value)]
    for block in region.blocks if holders else ():
        for op in list(block.ops):
            pairs = [(a, b) for b in _opened_by(op) if not activity.is_varied(b) for a in holders]
            if op.name in HEAP_READERS.values():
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
    return not any(itertools.starmap(np.shares_memory, pairs))


def _check_overlap(region: Region, emitter: Emitter) -> None:
    """Older arrays are taken to be distinct, which matters only if one of them is written."""
    used = {root_of(value) for op in region.ops() for value in op.operands}
    used |= {root_of(v) for block in region.blocks for e in block.edges for v in e.arguments}
    older = [op.result for op in region.watches() if op.result in used]
    older += dict.fromkeys(map(root_of, region.outside_values()))
    older = [value for value in older if is_array(value)]
    families = Families(region.blocks)
    written = [value for value in older if families.is_written(value)]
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

    last = (region.watches() or [region.opening])[-1]
    writes = (op for op in region.ops() if op.name in ARRAY_WRITES)
    where = next(
        op.where for op in writes if families.of(op.operands[0]) == families.of(written[0])
    )
    with emitter.before(*_after(region.first, last)):
        emitter.where = where
        check(written, [value for value in older if value not in written])
    for block in region.blocks:
        for op in [op for op in block.ops if op.name == "unbox" and is_array(op.result)]:
            if is_from_heap(op.result):
                with emitter.before(*_after(block, op)):
                    check([op.result], written)


def _sort_by_moves(emitter: Emitter, op: Op) -> None:
    """Sort constant copies of the items, each with its position, and then move the items."""
    (values,) = op.operands
    assert isinstance(values.type, List)
    item = values.type.item
    with emitter.before(emitter.block, op):
        keys = emitter.value("list_new", type=List(Record((*item.fields, INT), f"({item.form}n)")))
        old, count = (
            emitter.value("list_new", type=values.type),
            emitter.term("list_length", values),
        )
        with emitter.repeat(0, count) as at:
            fields = emitter.do("list_get", values, at)
            emitter.do("list_append", old, *fields)
            emitter.do("list_append", keys, *(emitter.term("stop_gradient", x) for x in fields), at)
        emitter.do("list_sort", keys, **op.attrs)
        with emitter.repeat(0, count) as at:
            source = emitter.do("list_get", keys, at)[-1]
            emitter.do("list_set", values, at, *emitter.do("list_get", old, source))
    emitter.block.ops.remove(op)


def _is_recurrence(op: Op) -> bool:
    """Whether the op is differentiated as a loop, which has no trouble with zeros or ties."""
    kinds = {"reduce": ("multiply",), "scan": ("multiply", *EXTREMES)}.get(op.name, ())
    return op.attrs.get("kind") in kinds


def _combine(total: Term, axis: int, at: Any, kind: str, left: Term, right: Term) -> None:
    emitter, combined = total.emitter, total.emitter.term(kind, left, right)
    if total.ndim == 1:
        emitter.do("store", total, combined, at)
    else:
        emitter.do("assign", total.at(axis, at), combined)


def _make_loop(emitter: Emitter, op: Op) -> None:
    result, kind = emitter.wrap(op.operands[0]), op.attrs["kind"]
    with emitter.before(emitter.block, op):
        if op.name == "scan":
            source, result, axis = result, result.copy(), op.attrs["axis"]
            with emitter.repeat(1, source.sizes[axis]) as at:
                _combine(result, axis, at, kind, result.at(axis, at - 1), source.at(axis, at))
        for axis in sorted(op.attrs.get("axes", ()), reverse=True):
            source, sizes = result, result.sizes
            kept = [*sizes[:axis], emitter.plain(1), *sizes[axis + 1 :]]
            product = emitter.number(1, source.dtype).filled(kept)
            with emitter.repeat(0, sizes[axis]) as at:
                _combine(product, axis, 0, kind, product.at(axis, 0), source.at(axis, at))
            result = product.at(axis, 0)
        whole = (
            emitter.conform(result, op.result, copy=True) if is_array(op.result) else result.sum()
        )
    emitter.block.ops.remove(op)
    emitter.graph.replace({op.result: whole.value})
