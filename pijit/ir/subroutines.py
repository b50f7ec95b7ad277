"""Makes subroutines and calls of them, and inlines such a call again."""

from __future__ import annotations

from collections.abc import Sequence

from pijit.ir.edit import block_of, copy_graph, make, split_before
from pijit.ir.graph import Block, Edge, Exit, Graph, Op, Value
from pijit.ir.ops.subroutines import Subroutine, callee_of, exit_through
from pijit.ir.traits import can_warn


def graph_like(model: Graph, name: str) -> Graph:
    """An empty graph for a subroutine, under the same rules as the model."""
    return Graph(
        name,
        speculative=False,
        has_handlers=model.has_handlers,
        error_mode=model.error_mode,
        reassociates=model.reassociates,
    )


def copy_of(callee: Subroutine) -> Subroutine:
    graph = graph_like(callee.graph, callee.graph.name)
    inputs = {value: Value(value.type) for value in callee.graph.inputs}
    graph.entry = copy_graph(callee.graph, inputs)[0]
    graph.entry.parameters = list(inputs.values())
    return Subroutine(graph, callee.results)


def returning_block(blocks: Sequence[Block]) -> Block | None:
    """The one block that returns, or None if there are more or fewer."""
    found = [block for block in blocks if block.terminator.name == "return"]
    return found[0] if len(found) == 1 else None


def make_call(callee: Subroutine, operands: Sequence[Value], like: Op) -> Op:
    """A call that is in no block yet. It has the line of another op, and its exit if need be."""
    ops = list(callee.graph.ops())
    exit: Exit | None = like.exit if any(op.exit for op in ops) else None
    call = make("invoke", *operands, callee=callee, exit=exit, where=like.where)
    if any(map(can_warn, ops)):
        call.attrs["errors"] = "warn"
    return call


def inline(graph: Graph, call: Op) -> None:
    """Put a copy of the callee's blocks in place of a call."""
    before, body = block_of(graph, call), callee_of(call).graph
    after = split_before(graph, call)
    blocks = copy_graph(body, dict(zip(body.inputs, call.operands, strict=True)))
    after.ops.remove(call)
    after.parameters, before.edges = list(call.results), [Edge(blocks[0])]
    for result in call.results:
        result.op = None
    for block in blocks:
        for op in block.ops:
            op.exit = op.exit and exit_through(call, op.exit)
        if (last := block.terminator).name == "return":
            block.ops[-1] = Op("jump", (), where=last.where)
            block.edges = [Edge(after, last.operands)]
    if len(arrivals := [e for b in blocks for e in b.edges if e.target is after]) == 1:
        results = dict(zip(call.results, arrivals[0].arguments, strict=True))
        after.parameters, arrivals[0].arguments = [], ()
        graph.replace(results)
