"""Follows values through any Python objects that only hold them, such as a list of particles.

A table maps the identity of each object that the region boxes to the value that it was made from,
and what is unboxed is looked up there. An object that is not found is older than the region, so it
counts as a constant. That is sound only if no call has computed it from a differentiated value.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from pijit.autodiff.analysis.activity import Activity, is_from_heap
from pijit.autodiff.analysis.calls import (
    CARRY,
    Moves,
    are_plain,
    callee_of,
    carries,
    describe,
    moves,
    number_boxed_by,
)
from pijit.autodiff.heap.slot_tracking import assumed
from pijit.autodiff.jvp import record_of
from pijit.autodiff.regions import Region, after
from pijit.ir.builder import constant_object
from pijit.ir.edit import block_of
from pijit.ir.graph import Block, Const, Edge, Op, Value
from pijit.ir.ops.objects import array_matches
from pijit.ir.terms import Emitter, is_inexact
from pijit.ir.traits import holds_operands
from pijit.ir.types import INT, OBJECT, Array, Dict, Type, fits, may_be


def follow_identities(region: Region, activity: Activity) -> bool:
    """Afterwards the unboxings in `region.followed` give constants. False if there are none."""
    unboxes = [op for op in region.ops() if _can_follow(op, activity)]
    writes = any(activity.classes.is_written(op.result) for op in unboxes)
    if not (writes or any(op.result in activity for op in unboxes)):
        return False
    boxes, tables = [*_stored_boxes(region)], _Tables(region, unboxes)
    for op in [op for op in region.ops() if moves(op) and activity.is_varied(op.result)]:
        if moves(op) is Moves.ITEMS:
            tables.check_plain(op)
        if op.name == "call" and not carries(op):
            op.operands = constant_object(CARRY), *op.operands
    for op, value in boxes:
        with after(tables, op):
            tables.enter(op.result, value)
    older = region.older_arrays() if writes else None
    for op in unboxes:
        tables.look_up(op, older)
    region.refresh()
    return True


def _can_follow(op: Op, activity: Activity) -> bool:
    if op.name != "unbox" or not is_inexact(op.result.type):
        return False
    source = op.operands[0]
    is_shared = is_from_heap(op.result) and activity.is_varied(op.result)
    return (activity.is_varied(source) or is_shared) and not activity.is_computed(source)


def _stored_boxes(region: Region) -> Iterator[tuple[Op, Value]]:
    """Each op that makes an object which may be found again, and the value that it stands for."""
    kept = {v for op in region.ops() if holds_operands(op) or moves(op) for v in op.operands}
    kept.update(v for block in region.blocks for edge in block.edges for v in edge.arguments)
    for op in region.ops():
        value = op.operands[0] if op.name == "box" else number_boxed_by(op)
        if value and is_inexact(value.type) and op.result in kept:
            yield op, value


def _stands_alone(array: Any, *others: Any) -> bool:
    return array.base is None and not any(np.shares_memory(array, other) for other in others)


class _Tables(Emitter):
    """One table for each type that is unboxed. It keeps its objects alive, and so distinct."""

    def __init__(self, region: Region, unboxes: list[Op]) -> None:
        super().__init__(region.graph)
        self.region = region
        with self.before(region.first, region.first.ops[1]):
            self.tables = {
                type: self.value("dict_new", type=Dict(record_of([INT]), record_of([OBJECT, type])))
                for type in dict.fromkeys(op.result.type for op in unboxes)
            }

    def _identity(self, boxed: Value) -> Value:
        return self.value("unbox", self.call(id, boxed), type=INT, python=True, exit=self.failure())

    def check_plain(self, call: Op) -> None:
        """An array, or an object with methods of its own, would make new numbers for its items."""
        if given := [value for value in callee_of(call)[1] if not isinstance(value, Const)]:
            with self.before(block_of(self.graph, call), call):
                self.check(self.holds(are_plain, *given), f"{describe(call)} has no derivative")

    def enter(self, boxed: Value, value: Value) -> None:
        types = [type for type in self.tables if may_be(value.type, type)]
        identity = self._identity(boxed) if types else boxed
        for type in types:
            if fits(value.type, type):
                self.emit("dict_put", self.tables[type], identity, boxed, value)
                continue
            with self.only_if(self.holds(array_matches, boxed, type)):
                exact = assumed(self, value, type)
                self.emit("dict_put", self.tables[type], identity, boxed, exact)

    def look_up(self, unbox: Op, others: list[Value] | None) -> None:
        """The op stays, as the check of the type. `others` is given if some array is written."""
        (boxed,), type = unbox.operands, unbox.result.type
        found, new, rest = Block(), Block(), Block([chosen := Value(type)])
        self.graph.replace({unbox.result: chosen})
        with after(self, unbox):
            self.where = unbox.where
            position = self.term("dict_find", self.tables[type], self._identity(boxed))
            self.branch((position >= 0).value, Edge(found), Edge(new))
            self.block = found
            self.jump(rest, self.do("dict_entry", self.tables[type], position)[-1].value)
            self.block = new
            self.go_on_in(rest, self._older(unbox, type, others))

    def _older(self, unbox: Op, type: Type, others: list[Value] | None) -> Value:
        (boxed,) = unbox.operands
        value = self.value("unbox", boxed, exit=self.failure(), **unbox.attrs)
        self.region.followed |= {unbox, self.block.ops[-1]}
        if isinstance(type, Array) and others is not None:
            why = "the function writes to arrays in objects, and this one may overlap another"
            self.check(self.holds(_stands_alone, boxed, *others), why)
            self.enter(boxed, value)
        return value
