"""Makes the captured weights of a region into inputs that it watches, however it reaches them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit.autodiff.analysis.activity import is_from_heap
from pijit.autodiff.analysis.calls import sparse_use
from pijit.autodiff.heap.slot_tracking import assumed
from pijit.autodiff.jvp import record_of
from pijit.autodiff.regions import after, extent, users_of
from pijit.ir.builder import constant
from pijit.ir.edit import block_of, insert_after, make, remove
from pijit.ir.graph import Block, Edge, Graph, Op, Value
from pijit.ir.terms import Emitter, is_array, is_inexact, where
from pijit.ir.traits import uses_in
from pijit.ir.types import List, may_be
from pijit.runtime.reachability import ArraySet


def watch_weights(graph: Graph, opening: Op) -> list[Value]:
    """Replace the region's `weight` ops. This must come before any pass moves a use out of it."""
    token = opening.result
    marks = users_of(graph, token, "weight")
    if not marks:
        return []
    remove(graph.blocks(), marks.__contains__)
    keys = {mark.operands[1]: mark.attrs["key"] for mark in reversed(marks)}
    watches = {value: make("watch", value, token, key=key) for value, key in keys.items()}
    inside, edges = extent(graph, opening, users_of(graph, token, "derived"))
    inside = [op for op in inside if not (op.name == "watch" and op.operands[1] is token)]
    older = _older_arrays(inside, edges, token)
    for edge in edges:
        edge.arguments = tuple(watches[v].result if v in watches else v for v in edge.arguments)
    for op in inside:
        # An object that holds weights matters only to a call, which reads them unseen.
        is_call = op.name in ("call", "call_pure", "make_tuple", "make_list")
        op.operands = tuple(
            watches[v].result if v in watches and (is_call or is_array(v)) else v
            for v in op.operands
        )
    insert_after(block_of(graph, opening), opening, *watches.values())
    watched = [op.result for op in watches.values() if is_array(op.result)]
    view_checks = _ViewChecks(graph, opening, [*filter(is_array, watches)])
    view_checks.check_before(opening, [value for value in older if value not in watches])
    for op in inside:
        if op.name == "unbox" and _is_inexact_array(op.result) and is_from_heap(op.result):
            view_checks.check_before(op, op.operands)
            _recognise(graph, op, watched)
        elif op.name == "call" and (use := sparse_use(op)):
            view_checks.check_before(op, [use[2]])
    return _without_idle_aliases(graph, watched)


def _without_idle_aliases(graph: Graph, watched: Sequence[Value]) -> list[Value]:
    """A weight is reached both from `weights` and from the function. Each needs only one watch."""
    used = {value for block in graph.blocks() for value in uses_in(block)}
    aliases: dict[int, list[Value]] = {}
    for value in watched:
        assert value.op
        aliases.setdefault(value.op.attrs["key"], []).append(value)
    return [
        v for alike in aliases.values() for v in [*filter(used.__contains__, alike)] or alike[:1]
    ]


def _is_inexact_array(value: Value) -> bool:
    return is_array(value) and is_inexact(value.type)


def _older_arrays(ops: Sequence[Op], edges: Sequence[Edge], token: Value) -> list[Value]:
    """The arrays from before the region whose elements it may read."""
    used = [v for op in ops if op.name not in ("size", "recheck") for v in op.operands]
    used += [value for edge in edges for value in edge.arguments]
    made = {value for op in ops for value in op.results}
    made.update(parameter for edge in edges for parameter in edge.target.parameters)
    older = (v for v in dict.fromkeys(used) if _is_inexact_array(v) and v not in made)
    return [v for v in older if not (v.op and v.op.name == "watch" and v.op.operands[1] is token)]


def _are_whole_or_apart(weights: ArraySet, *values: Any) -> bool:
    """Whether each array is a weight or is apart from them. So must a sparse matrix's be."""
    for value in values:
        array = value if isinstance(value, np.ndarray) else getattr(value, "data", None)
        near = [*weights.overlapping(array)]
        if near and not any(value is weight for weight in near):
            return False
    return True


class _ViewChecks(Emitter):
    """Checks that nothing which the region takes for a constant is part of a weight."""

    def __init__(self, graph: Graph, opening: Op, weights: Sequence[Value]) -> None:
        super().__init__(graph)
        self._opening, self._weights = opening, weights

    @functools.cached_property
    def _weight_set(self) -> Value:
        with self.before(block_of(self.graph, self._opening), self._opening):
            return self.call(ArraySet, *self._weights)

    def check_before(self, op: Op, values: Sequence[Value]) -> None:
        if values:
            weights = self._weight_set
            with self.before(block_of(self.graph, op), op):
                holds = self.holds(_are_whole_or_apart, weights, *values)
                self.check(holds, "the function reads a view of a weight, and not the weight")


def _recognise(graph: Graph, unbox: Op, watched: Sequence[Value]) -> None:
    """An array that is found at run time may be a weight, for which the watched one stands."""
    type = unbox.result.array
    by_key = {value.op.attrs["key"]: value for value in watched if value.op}
    candidates = [value for value in by_key.values() if may_be(value.array, type)]
    if not candidates:
        return
    emitter = Emitter(graph)
    last = max(candidates, key=watched.index).op
    assert last
    with after(emitter, last):
        table = emitter.value("list_new", type=List(record_of([type])))
        for value in candidates:
            emitter.emit("list_append", table, assumed(emitter, value, type))
        objects = [emitter.value("box", value.op.operands[0]) for value in candidates if value.op]
    found, rest = Block(), Block([chosen := Value(type)])
    graph.replace({unbox.result: chosen})
    with after(emitter, unbox):
        position = emitter.wrap(constant(-1))
        for number, known in enumerate(objects):
            position = where(emitter.term("same", unbox.operands[0], known), number, position)
        emitter.branch((position >= 0).value, Edge(found), Edge(rest, (unbox.result,)))
        emitter.block = found
        emitter.go_on_in(rest, emitter.term("list_get", table, position).value)
