"""Makes the captured weights of a region into inputs that it watches, however it reaches them."""

from __future__ import annotations

from collections.abc import Sequence

from pijit.autodiff.activity import is_from_heap
from pijit.autodiff.forward import record_of
from pijit.autodiff.objects import assumed, may_be
from pijit.autodiff.regions import block_of, blocks_between
from pijit.ir.builder import constant
from pijit.ir.dominance import ControlFlow
from pijit.ir.graph import Block, Edge, Graph, Op, Value
from pijit.ir.terms import Emitter, is_array, where
from pijit.ir.types import List
from pijit.passes.editing import make


def watch_weights(graph: Graph, opening: Op) -> list[Value]:
    """Replace the region's `weight` ops. This must come before any pass moves a use out of it."""
    token, flow = opening.result, ControlFlow(graph)
    marks = [op for op in graph.ops() if op.name == "weight" and op.operands[0] is token]
    if not marks:
        return []
    first = next(block for block in flow.blocks if opening in block.ops)
    closings = [op for op in graph.ops() if op.name == "derived" and op.operands[0] is token]
    lasts = [block for block in flow.blocks if any(op in block.ops for op in closings)]
    for block in flow.blocks:
        block.ops = [op for op in block.ops if op not in marks]
    keys = {mark.operands[1]: mark.attrs["key"] for mark in reversed(marks)}
    watches = {value: make("watch", value, token, key=key) for value, key in keys.items()}
    inside = []
    for block in blocks_between(flow, first, lasts):
        start = block.ops.index(opening) if block is first else 0
        stop = next((n for n, op in enumerate(block.ops) if op in closings), None)
        inside += block.ops[start : None if stop is None else stop + 1]
        for edge in block.edges if stop is None else ():
            edge.arguments = tuple(watches[v].result if v in watches else v for v in edge.arguments)
    for op in inside:
        # An object that holds weights matters only to a call, which reads them unseen.
        is_call = op.name in ("call", "call_pure", "make_tuple", "make_list")
        if not (op.name == "watch" and op.operands[1] is token):
            op.operands = tuple(
                watches[v].result if v in watches and (is_call or is_array(v)) else v
                for v in op.operands
            )
    position = first.ops.index(opening) + 1
    first.ops[position:position] = watches.values()
    watched = [op.result for op in watches.values() if is_array(op.result)]
    for op in inside:
        if op.name == "unbox" and is_array(op.result) and is_from_heap(op.result):
            _recognise(graph, op, watched)
    return watched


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
    block = block_of(graph, last)
    with emitter.before(block, block.ops[block.ops.index(last) + 1]):
        table = emitter.value("list_new", type=List(record_of([type])))
        for value in candidates:
            emitter.emit("list_append", table, assumed(emitter, value, type))
        objects = [emitter.value("box", value.op.operands[0]) for value in candidates if value.op]
    block = block_of(graph, unbox)
    found, after = Block(), Block([chosen := Value(type)])
    graph.replace({unbox.result: chosen})
    with emitter.before(block, block.ops[block.ops.index(unbox) + 1]):
        position = emitter.wrap(constant(-1))
        for number, known in enumerate(objects):
            position = where(emitter.term("same", unbox.operands[0], known), number, position)
        emitter.branch((position >= 0).value, Edge(found), Edge(after, (unbox.result,)))
        emitter.block = found
        emitter.go_on_in(after, emitter.term("list_get", table, position).value)
