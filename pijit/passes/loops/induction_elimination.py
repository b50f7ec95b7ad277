"""Induction-variable elimination: a loop's other counters are computed from its index.

    loop %i in range(0, %n), %rank = 1:             loop %i in range(0, %n):
      ... %rank ...                         ->        %rank = add %i, 1
      %next = add %rank, 1                            ... %rank ...

Range analysis then knows how they are related. It needs constant starts, and a step that is a
multiple of the index's.
"""

from __future__ import annotations

from pijit.ir.analysis.control_flow import control_flow
from pijit.ir.analysis.induction import induction_of, step_of
from pijit.ir.builder import constant
from pijit.ir.edit import emit_before
from pijit.ir.graph import Block, Graph, Value
from pijit.ir.matching import number
from pijit.ir.types import INT
from pijit.passes.scalar.dce import remove_dead_code

_LARGEST = 1 << 31


def merge_inductions(graph: Graph) -> None:
    replaced: dict[Value, Value] = {}
    for loop in control_flow(graph).loops:
        induction, header = induction_of(loop), loop.header
        if induction is None or (first := number(induction.start)) is None:
            continue
        for parameter, start in zip(header.parameters, loop.entries[0].edge.arguments, strict=True):
            if parameter is induction.index or parameter.type != INT:
                continue
            step, begin = step_of(loop, parameter), number(start)
            if step is None or begin is None or step % induction.step:
                continue
            scale = step // induction.step
            if max(abs(scale), abs(first), abs(begin)) < _LARGEST:
                replaced[parameter] = _scaled(header, induction.index, scale, begin - first * scale)
    if replaced:
        graph.replace(replaced)
        remove_dead_code(graph)


def _scaled(header: Block, index: Value, scale: int, offset: int) -> Value:
    """`index * scale + offset`, at the start of the header."""
    emit, value = emit_before(header, header.ops[0]), index
    if scale != 1:
        value = emit("multiply", value, constant(scale))
    return emit("add", value, constant(offset)) if offset else value
