"""Writes out as loops the ops whose derivatives are simplest so: products and sorts of lists."""

from __future__ import annotations

from typing import Any

from pijit.ir.edit import replace_op
from pijit.ir.graph import Op
from pijit.ir.ops.arrays import EXTREMES
from pijit.ir.terms import Emitter, Term, is_array
from pijit.ir.types import INT, List, Record


def sort_by_moves(emitter: Emitter, op: Op) -> None:
    """Sort constant copies of the items, each with its position, and then move the items."""
    (values,) = op.operands
    assert isinstance(values.type, List)
    item = values.type.item
    with emitter.before(emitter.block, op):
        keys = emitter.value("list_new", type=List(Record((*item.fields, INT), f"({item.form}n)")))
        old = emitter.value("list_new", type=values.type)
        count = emitter.term("list_length", values)
        with emitter.repeat(0, count) as at:
            fields = emitter.do("list_get", values, at)
            emitter.do("list_append", old, *fields)
            emitter.do("list_append", keys, *(emitter.term("stop_gradient", x) for x in fields), at)
        emitter.do("list_sort", keys, **op.attrs)
        with emitter.repeat(0, count) as at:
            source = emitter.do("list_get", keys, at)[-1]
            emitter.do("list_set", values, at, *emitter.do("list_get", old, source))
    replace_op(emitter.graph, emitter.block, op)


def is_recurrence(op: Op) -> bool:
    """Whether the op is differentiated as a loop, which has no trouble with zeros or ties."""
    kinds = {"reduce": ("multiply",), "scan": ("multiply", *EXTREMES)}.get(op.name, ())
    return op.attrs.get("kind") in kinds


def _combine(total: Term, axis: int, at: Any, kind: str, left: Term, right: Term) -> None:
    emitter, combined = total.emitter, total.emitter.term(kind, left, right)
    if total.ndim == 1:
        emitter.do("store", total, combined, at)
    else:
        emitter.do("assign", total.at(axis, at), combined)


def make_loop(emitter: Emitter, op: Op) -> None:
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
        if is_array(op.result):
            whole = emitter.conform(result, op.result, copy=True)
        else:
            whole = result.sum()
    replace_op(emitter.graph, emitter.block, op, whole.value)
