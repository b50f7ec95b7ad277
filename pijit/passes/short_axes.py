"""Multiversioning: gives a function a second copy for the sizes that its short axes had at first.

An axis of a few elements is unrolled only if its size is known, and a loop over it wastes most of
each vector. So where `dynamic=True` left it open, the entry tests for the size that was seen:

    b0(%x: float64[?, ?]):              b0(%x: float64[?, ?]):
      %s = reduce %x {axes=(1)}   =>      branch (size %x {axis=1}) == 3, short(), any()
                                        short():
                                          %y: float64[?, 3] = narrow %x, %n, 3
                                          %s = reduce %y {axes=(1)}

Value numbering then carries the constant through the copy. The original serves every other size,
so there is still one compile. A graph that is long, or that calls Python, is left alone.
"""

from __future__ import annotations

import functools
from dataclasses import replace

from pijit.ir import edit
from pijit.ir.builder import Builder, constant
from pijit.ir.graph import Block, Edge, Graph, Snapshot, Value
from pijit.ir.ops import OPS, Effect
from pijit.ir.ops.derivatives import MARKS

_MOST_OPS = 600


def version_short_axes(graph: Graph) -> bool:
    if not (graph.likely_sizes and _is_worth_copying(graph)):
        return False
    original = Block([], graph.entry.ops, graph.entry.edges)
    narrowing, tests = Builder(graph, Block()), Builder(graph, Block())
    values, conditions = dict[Value, Value](), []
    for array, likely in graph.likely_sizes.items():
        sizes = tests.sizes(array)
        for axis, size in likely.items():
            conditions.append(tests.value("equal", sizes[axis], constant(size)))
            sizes[axis] = constant(size)
        values[array] = narrowing.value("narrow", array, *sizes)
    narrowing.jump(_copied(graph, values))
    is_likely = functools.reduce(functools.partial(tests.value, "logical_and"), conditions)
    tests.branch(is_likely, Edge(narrowing.block), Edge(original))
    graph.entry.ops, graph.entry.edges = tests.block.ops, tests.block.edges
    graph.likely_sizes = {}
    return True


def _is_worth_copying(graph: Graph) -> bool:
    ops = list(graph.ops())
    calls_python = any(Effect.WORLD in OPS[op.name].effect for op in ops)
    awaits_derivative = any(op.name in MARKS for op in ops)
    return len(ops) <= _MOST_OPS and not (calls_python or awaits_derivative)


def _copied(graph: Graph, values: dict[Value, Value]) -> Block:
    """The entry of a copy of all the blocks, with snapshots of its own."""
    copies = edit.copy_graph(graph, values)
    for block, copy in zip(graph.blocks(), copies, strict=True):
        defined = block.definitions()[len(graph.inputs) if block is graph.entry else 0 :]
        values.update(zip(defined, copy.definitions(), strict=True))
    snapshots: dict[Snapshot, Snapshot] = {}
    for op in (op for copy in copies for op in copy.ops):
        if op.exit:
            old = op.exit.snapshot
            if old not in snapshots:
                snapshots[old] = replace(old, values=tuple(values.get(v, v) for v in old.values))
            op.exit = replace(op.exit, snapshot=snapshots[old])
    graph.independent |= {values[index] for index in graph.independent if index in values}
    return copies[0]
