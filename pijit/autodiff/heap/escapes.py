"""Instruments a region to tell a `Taint` where its differentiated values go, and what it calls.

A region in which none can reach Python unseen is left as it is, so most pay nothing.
"""

from __future__ import annotations

import types
from collections.abc import Iterator
from typing import Any

from pijit.autodiff.analysis.activity import Activity, container_of_item, is_from_heap
from pijit.autodiff.analysis.calls import (
    LEND,
    callee_of,
    describe,
    fills,
    is_known_to_write,
    is_log,
    is_opaque,
    is_output,
    moves,
    number_boxed_by,
    sparse_use,
)
from pijit.autodiff.heap.taint import Taint
from pijit.autodiff.regions import Region, after, may_follow
from pijit.errors import Reason
from pijit.ir.builder import constant_object
from pijit.ir.graph import Block, Const, Op, Value
from pijit.ir.matching import made_by
from pijit.ir.terms import Emitter, is_array, is_inexact, refusal
from pijit.ir.traits import slot_loaded, slot_stored, writes_elements

_ADVICE = "give it a rule with pijit.custom_vjp, or cut the value off with pijit.stop_gradient"
_LOGGED = "the function reads an object where a logging handler may keep a differentiated value"
_ALIASED = "the function writes to an array that Python gives it under another name too"


def watch_escapes(region: Region, activity: Activity) -> None:
    escapes = _Escapes(region, activity)
    is_seen = escapes.exposed or escapes.logs or escapes.are_results_aliased
    if is_seen or any(map(is_opaque, escapes.given)):
        escapes.instrument()
        region.refresh()


def _is_users_call(op: Op) -> bool:
    """Whether it is a call that the function makes, and not one that the compiler does."""
    if op.name not in ("call", "call_pure") or (op.exit and op.exit.reason is Reason.DERIVATIVE):
        return False
    if op.name == "call":
        return callee_of(op)[0] is not types.SimpleNamespace  # a new object, made of its arguments
    return not (fills(op) or moves(op) or number_boxed_by(op))


def _objects_given(values: tuple[Value, ...]) -> Iterator[Value]:
    """The operands that are objects of Python's, and not made of native values for the call."""
    for value in values:
        if sequence := made_by(value, "make_tuple", "make_list"):
            yield from _objects_given(sequence.operands)
        elif not (isinstance(value, Const) or made_by(value, "box")):
            yield value


def _may_be_older(unbox: Op) -> bool:
    """Whether the array may be one that Python has, and not just a view of a call's operands."""
    call = made_by(container_of_item(unbox.operands[0]), "call_pure")
    return call is None or any(_objects_given(callee_of(call)[1]))


class _Escapes(Emitter):
    """`given` are the calls that are handed a differentiated value, and `exposed` those that may
    come after one was left where Python could find it. `logs` hand one to `logging`."""

    def __init__(self, region: Region, activity: Activity) -> None:
        super().__init__(region.graph)
        self.region, self.activity = region, activity
        ops, class_of = [*region.ops()], activity.classes.of
        self.unboxes = [op for op in ops if op.name == "unbox" and is_array(op.result)]
        self.unboxes = [op for op in self.unboxes if _may_be_older(op)]
        self.older = region.older_arrays()
        visible = set(map(class_of, [*self.older, *(op.result for op in self.unboxes)]))
        writes = [op for op in ops if writes_elements(op) and class_of(op.operands[0]) in visible]
        writes = [op for op in writes if activity.is_varied(op.operands[0])]
        self.written = {class_of(op.operands[0]) for op in writes}
        self.stores = [o for o in ops if slot_stored(o) and self._is_varied(o.operands[1:])]
        calls = [op for op in ops if _is_users_call(op)]
        self.given = {op for op in calls if self._is_given(op)}
        self.logs = {op for op in calls if is_log(op) and self._is_varied(self._call_of(op))}
        leaks = {*writes, *self.stores, *self.given, *self.logs}
        follows = may_follow(region.blocks, leaks.__contains__)
        self.exposed = {op for op in calls if follows(op) and self._may_read(op)}
        is_result = [not is_from_heap(op.result) for op in self.unboxes]
        self.are_results_aliased = bool(self.written) and any(is_result)

    def _is_varied(self, values: tuple[Value, ...]) -> bool:
        return any(map(self.activity.is_varied, values))

    def _is_given(self, op: Op) -> bool:
        return (is_opaque(op) or is_output(op)) and self._is_varied(self._call_of(op))

    def _may_read(self, op: Op) -> bool:
        if is_opaque(op):
            return True
        return self._is_needed(op) and bool(self._constants_of(op) or op.name == "call")

    def _is_needed(self, op: Op) -> bool:
        if self.activity.is_result_used(op):
            return True
        return is_opaque(op) and not moves(op) and self.activity.reads_heap_after_calls

    def _constants_of(self, op: Op) -> list[Value]:
        objects = _objects_given(callee_of(op)[1])
        return [value for value in objects if not self.activity.is_varied(value)]

    def _call_of(self, op: Op) -> tuple[Value, ...]:
        """The callee and its arguments."""
        return op.operands[-1 - len(callee_of(op)[1]) :]

    def instrument(self) -> None:
        region = self.region
        lent = [op for op in (*self.given, *self.exposed) if is_opaque(op)] + [*self.logs]
        follows_log = may_follow(region.blocks, self.logs.__contains__)
        self.read_later = self._read_after(may_follow(region.blocks, set(lent).__contains__))
        with region.at_start(self):
            self.taint = self.call(Taint)
            for array in self.older:
                self._use(array, is_result=False)
        unboxes, stores = set(self.unboxes), set(self.stores)
        for block in region.blocks:
            for op in list(block.ops):
                if op in unboxes:
                    with after(self, op, block):
                        self.where = op.where
                        self._use(op.result, is_result=not is_from_heap(op.result))
                elif op.name == "box" and is_array(op.operands[0]):
                    with after(self, op, block):
                        self._protect(op.operands[0], op.result)
                elif op in stores:
                    with after(self, op, block):
                        self._store(op)
                elif slot_loaded(op) and follows_log(op):
                    self._watch_read(block, op)
                elif op in self.given or op in self.exposed or op in self.logs:
                    self.block = block
                    self._watch_call(op)

    def _read_after(self, follows: Any) -> set[Any]:
        """The alias classes of the arrays whose elements matter after a call that may write."""
        region = self.region
        ops = [op for op in region.ops() if follows(op) and op.name not in ("size", "recheck")]
        used = [value for op in ops for value in op.operands]
        used += [value for b in region.blocks for e in region.edges(b) for value in e.arguments]
        arrays = (value for value in used if is_array(value) and is_inexact(value.type))
        return {self.activity.classes.of(v) for v in arrays if self.activity.is_useful(v)}

    def _tell(self, method: Any, *arguments: Any, why: str = _ALIASED) -> Value:
        operands = map(self.boxed, (method, self.taint, *arguments))
        return self.value("call_pure", *operands, exit=self.failure(why))

    def _use(self, array: Value, *, is_result: bool) -> None:
        is_written = self.activity.classes.of(array) in self.written
        if self.written and (is_written or self.activity.is_useful(array)):
            self._tell(Taint.use, array, is_written, is_result)
        self._protect(array, array)

    def _protect(self, array: Value, boxed: Value) -> None:
        if self.activity.classes.of(array) in self.read_later:
            self._tell(Taint.protect, boxed)

    def _store(self, op: Op) -> None:
        box = made_by(op.operands[-1], "box")
        is_number = box is not None and not is_array(box.operands[0])
        key = op.operands[1] if op.name == "object_put" else None
        self._tell(Taint.store, op.operands[0], key, is_number)

    def _watch_read(self, block: Block, op: Op) -> None:
        if self.activity.is_useful(op.result):
            key = op.operands[1] if op.name == "object_lookup" else None
            with self.before(block, op):
                self._tell(Taint.check_unlogged, op.operands[0], key, why=_LOGGED)

    def _watch_call(self, op: Op) -> None:
        name, block = describe(op), self.block
        reads = f"{name} can reach a differentiated value, and has no derivative; {_ADVICE}"
        writes = f"{name} wrote to an array, or asked to, and has no derivative"
        if op in self.given and is_opaque(op) and is_known_to_write(op):
            raise refusal(op, writes)
        if op.name == "call_pure" or sparse_use(op):
            with self.before(block, op):
                self._tell(Taint.check, *self._constants_of(op), why=reads)
            return
        call = self._call_of(op)
        with self.before(block, op):
            method = Taint.before_move if moves(op) else Taint.before_call
            method = Taint.before_log if op in self.logs else method
            facts = f"{op.where}: {writes}", op in self.given, self._is_needed(op)
            loan = self._tell(method, *facts, *call, why=reads)
        op.operands = constant_object(LEND), loan, *op.operands
        with after(self, op, block):
            self._tell(Taint.after_call, loan, op.result, call[0])
