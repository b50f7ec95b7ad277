"""Whether compiled code is sure to give the very bits that CPython and NumPy give.

Only then may a clock choose between the two, as it does when CPython goes on during a compile.
Each op's row answers for all that later stages may make of the op, and says no unless it is sure.
A library rule that computes by other steps than the real function marks the whole graph.

The sign and payload of a NaN are left out of account.
"""

from __future__ import annotations

from pijit.ir.graph import Graph
from pijit.ir.ops import OPS


def gives_same_bits(graph: Graph) -> bool:
    """For a graph that has just been captured."""
    return not graph.is_restated and all(OPS[op.name].is_exact(op) for op in graph.ops())
