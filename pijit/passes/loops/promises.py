"""Moves what `prange` promises from hints in the loops to the graph, out of other passes' way."""

from __future__ import annotations

from pijit.ir.analysis.control_flow import control_flow
from pijit.ir.analysis.induction import induction_of
from pijit.ir.edit import remove
from pijit.ir.graph import Graph


def note_promises(graph: Graph) -> None:
    flow = control_flow(graph)
    hints = {op.operands[0] for b in flow.blocks for op in b.ops if op.name == "independent"}
    if hints:
        inductions = filter(None, map(induction_of, flow.loops))
        graph.independent |= hints.intersection(each.index for each in inductions)
        remove(flow.blocks, lambda op: op.name == "independent")
