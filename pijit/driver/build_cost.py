"""Estimates how long a captured graph will take to build, from counts alone.

The model is linear, and was fitted to the CPU time of the passes, fusion, code generation and LLVM
on whole programs. Most of that time goes to loop nests, so an op on arrays costs far more than one
on scalars. No clock is read, so a graph always gets the same estimate.
"""

from __future__ import annotations

from pijit.ir.graph import Graph, Op
from pijit.ir.ops import OPS
from pijit.ir.types import Array

# All in seconds.
_GRAPH, _OP, _SNAPSHOT, _SNAPSHOT_VALUE = 0.026, 0.00021, 0.0011, 0.00006
_CHEAP_ELEMENTWISE, _COSTLY_ELEMENTWISE = 0.0003, 0.0055
_LOOP_NESTS = {"reduce": 0.017, "matmul": 0.009, "assign": 0.004, "copy_into": 0.004}
# The share of that time which is left if LLVM does not optimise.
_OF_BASELINE = 0.45


def build_seconds(graph: Graph) -> float:
    """Usually within a factor of two. It leaves out derivatives and the loading of the compiler."""
    ops = list(graph.ops())
    snapshots = {op.exit.snapshot for op in ops if op.exit}
    held = sum(len(snapshot.values) for snapshot in snapshots)
    exits = _SNAPSHOT * len(snapshots) + _SNAPSHOT_VALUE * held
    optimised = _OP * len(ops) + sum(map(_array_seconds, ops)) + exits
    return _GRAPH + optimised * (_OF_BASELINE if graph.may_be_baseline else 1)


def _array_seconds(op: Op) -> float:
    row = OPS[op.name]
    if row.elementwise and any(isinstance(value.type, Array) for value in op.results):
        return _CHEAP_ELEMENTWISE if row.is_cheap else _COSTLY_ELEMENTWISE
    return _LOOP_NESTS.get(op.name, 0.0)
