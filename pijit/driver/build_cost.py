"""Estimates how long a captured graph will take to build, from counts alone.

The model is linear, and was fitted to the CPU time of the passes, fusion, code generation and LLVM
on whole programs. Most of that time goes to loop nests, so an op on arrays costs far more than one
on scalars. No clock is read, so a graph always gets the same estimate.
"""

from __future__ import annotations

from pijit.ir.graph import Graph, Op
from pijit.ir.ops import OPS, Effect
from pijit.ir.types import Array

# All in seconds.
_GRAPH, _OP, _EXIT, _SNAPSHOT_VALUE = 0.008, 0.0003, 0.0004, 0.00011
_ELEMENTWISE, _NEW_ARRAY = 0.0017, 0.0027
_LOOP_NESTS = {"reduce": 0.021, "assign": 0.012, "copy_into": 0.012, "matmul": 0.008}


def build_seconds(graph: Graph) -> float:
    """Usually within a factor of two. It leaves out derivatives and the loading of the compiler."""
    ops = list(graph.ops())
    exits = [op.exit for op in ops if op.exit]
    held = sum(len(snapshot.values) for snapshot in {exit.snapshot for exit in exits})
    scalar = _OP * len(ops) + _EXIT * len(exits) + _SNAPSHOT_VALUE * held
    return _GRAPH + scalar + sum(map(_array_seconds, ops))


def _array_seconds(op: Op) -> float:
    row, seconds = OPS[op.name], _LOOP_NESTS.get(op.name, 0.0)
    if not any(isinstance(value.type, Array) for value in op.results):
        return seconds
    if row.elementwise:
        return _ELEMENTWISE
    return seconds + _NEW_ARRAY if Effect.FRESH in row.effect else seconds
