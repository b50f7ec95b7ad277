"""Writes a loop's other counters, such as `enumerate`'s, in terms of its index."""

from __future__ import annotations

from pijit.ir.builder import constant
from pijit.ir.dominance import ControlFlow
from pijit.ir.graph import Graph, Value
from pijit.ir.types import INT
from pijit.passes.counters import counter_of, step_of
from pijit.passes.editing import make, number

_LARGEST = 1 << 31


def merge_counters(graph: Graph) -> bool:
    replaced: dict[Value, Value] = {}
    for loop in ControlFlow(graph).loops:
        counter, header = counter_of(loop), loop.header
        if counter is None or (first := number(counter.start)) is None:
            continue
        for parameter, start in zip(header.parameters, loop.entries[0].edge.arguments, strict=True):
            if parameter is counter.index or parameter.type != INT:
                continue
            step, begin = step_of(loop, parameter), number(start)
            if step is None or begin is None or step % counter.step:
                continue
            scale = step // counter.step
            if max(abs(scale), abs(first), abs(begin)) < _LARGEST:
                where = header.terminator.where
                scaled = make("multiply", counter.index, constant(scale), where=where)
                shifted = make("add", scaled.result, constant(begin - first * scale), where=where)
                header.ops[:0] = scaled, shifted
                replaced[parameter] = shifted.result
    if replaced:
        graph.replace(replaced)
    return bool(replaced)
