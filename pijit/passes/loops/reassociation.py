"""Reassociation: where the program allows it, each iteration sums its own terms first.

    loop(%i, %sum):                         loop(%i, %sum):
      inner(%j, %s = %sum):                   inner(%j, %s = -0.0):
        %s = add %s, %x             ->          %s = add %s, %x
      jump loop(%s)                           jump loop(add %sum, %s)

The iterations then need nothing of each other, and the order is the same whether threads share them
or not. A snapshot inside an iteration is given the sum of the two. Products are treated alike.
"""

from __future__ import annotations

from pijit.ir.analysis.carried import Accumulator, Carried
from pijit.ir.analysis.control_flow import Loop, control_flow
from pijit.ir.analysis.induction import induction_of
from pijit.ir.builder import constant
from pijit.ir.edit import append, insert_after, make
from pijit.ir.graph import Graph, Value
from pijit.ir.traits import can_warn
from pijit.ir.types import Scalar
from pijit.passes.scalar.dce import remove_dead_code


def split_sums(graph: Graph) -> None:
    flow = control_flow(graph)
    if graph.error_mode or not flow.is_reducible:
        return
    for loop in reversed(flow.loops):
        induction = induction_of(loop)
        if not (induction and loop.has_one_exit and graph.may_reorder(induction.index)):
            continue
        if any(
            source is not loop.header and len(flow.incoming[edge.target]) > 1
            for source, edge in loop.exits
        ):
            continue
        for variable in loop.header.parameters:
            if isinstance(variable.type, Scalar) and variable.dtype.kind == "f":
                found = Carried(flow, loop, lambda value: False).accumulator(variable)
                if found and not found.is_exact and _leaves_header_alone(loop, found):
                    _split(loop, variable, found)
    remove_dead_code(graph)


def _leaves_header_alone(loop: Loop, found: Accumulator) -> bool:
    """What the header itself adds may be used after the loop."""
    return all(found.totals.isdisjoint(op.results) for op in loop.header.ops)


def _split(loop: Loop, variable: Value, found: Accumulator) -> None:
    identity, where = constant(found.identity, variable.dtype), found.updates[0].where
    # The blocks in which an iteration gives up see its values too.
    blocks = [*loop.blocks, *(edge.target for at, edge in loop.exits if at is not loop.header)]
    ops = [op for block in blocks for op in block.ops]
    whole: dict[Value, Value] = {}
    for block in loop.blocks:
        for value in block.definitions():
            if value in found.totals and value is not variable:
                whole[value] = (total := make(found.kind, variable, value, where=where)).result
                if value.op:
                    insert_after(block, value.op, total)
                else:
                    block.ops.insert(0, total)

    def renamed(value: Value, is_partial: bool) -> Value:
        if is_partial:
            return identity if value is variable else value
        return whole.get(value, value)

    for op in ops:
        is_partial = not found.totals.isdisjoint(op.results)
        op.operands = tuple(renamed(value, is_partial) for value in op.operands)
        if op.exit:
            op.exit.snapshot.values = tuple(whole.get(v, v) for v in op.exit.snapshot.values)
    attrs = {"errors": "warn"} if any(map(can_warn, found.updates)) else {}
    for block in loop.blocks:
        for edge in block.edges:
            arguments = []
            for argument, parameter in edge.bindings():
                if parameter is variable and argument is not variable:
                    append(block, end := make(found.kind, variable, argument, where=where))
                    end.attrs.update(attrs)
                    arguments.append(end.result)
                else:
                    is_partial = parameter in found.totals and parameter is not variable
                    arguments.append(renamed(argument, is_partial))
            edge.arguments = tuple(arguments)
