"""Edits of a graph that is already built. `Graph.replace` redirects the uses of values.

No edit need tell anyone about itself: `control_flow` notices when an edge has changed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from pijit.errors import Location
from pijit.ir.analysis.control_flow import ControlFlow, Incoming
from pijit.ir.builder import fold
from pijit.ir.graph import Block, Edge, Exit, Graph, Op, Value
from pijit.ir.ops.table import OPS, quiet


class Emit(Protocol):
    """Adds an op that has one result at the place being rewritten."""

    def __call__(self, name: str, /, *operands: Value, **attrs: Any) -> Value: ...


def make(
    name: str,
    /,
    *operands: Value,
    exit: Exit | None = None,
    where: Location | None = None,
    **attrs: Any,
) -> Op:
    """A typed op that is in no block yet."""
    op = Op(name, operands, attrs, exit=exit, where=where)
    op.results = tuple(Value(type, op) for type in OPS[name].infer(operands, attrs))
    return op


def change(op: Op, name: str, /, *operands: Value, **attrs: Any) -> None:
    """Make the op into another that gives the same results, which keep their types and uses."""
    op.name, op.operands, op.attrs = OPS[name].name, operands, attrs


def stop_failing(op: Op) -> None:
    """Mark an elementwise op as one that neither exits nor warns."""
    op.attrs, op.exit = quiet(op), None


def block_of(graph: Graph, op: Op) -> Block:
    return next(block for block in graph.blocks() if op in block.ops)


def insert_before(block: Block, op: Op, *new: Op) -> None:
    position = block.ops.index(op)
    block.ops[position:position] = new


def insert_after(block: Block, op: Op, *new: Op) -> None:
    position = block.ops.index(op) + 1
    block.ops[position:position] = new


def append(block: Block, *new: Op) -> None:
    """Put ops at the end of a block, before its terminator."""
    block.ops[-1:-1] = new


def emit_before(block: Block, op: Op, note: Callable[[Op], None] = lambda new: None) -> Emit:
    """Inserts ops, unless they fold, before this one and with its line. `note` is shown each."""

    def emit(name: str, /, *operands: Value, **attrs: Any) -> Value:
        if folded := fold(name, operands, attrs):
            return folded
        insert_before(block, op, new := make(name, *operands, where=op.where, **attrs))
        note(new)
        return new.result

    return emit


def remove(blocks: Iterable[Block], is_removed: Callable[[Op], object]) -> None:
    for block in blocks:
        block.ops = [op for op in block.ops if not is_removed(op)]


def replace_op(graph: Graph, block: Block, op: Op, *values: Value) -> None:
    """Remove an op, and let other values stand for its results."""
    block.ops.remove(op)
    if op.results:
        graph.replace(dict(zip(op.results, values, strict=False)))


def refill(block: Block) -> Iterator[Op]:
    """Empty a block and give its old ops, for a builder to append to it those that are kept."""
    ops, block.ops = block.ops, []
    return iter(ops)


def set_jump(block: Block, edge: Edge) -> None:
    block.ops[-1], block.edges = Op("jump", (), where=block.terminator.where), [edge]


def set_branch(block: Block, condition: Value, if_true: Edge, if_false: Edge) -> None:
    block.ops[-1] = Op("branch", (condition,), where=block.terminator.where)
    block.edges = [if_true, if_false]


def split_before(graph: Graph, op: Op) -> Block:
    """Make the op the first of a block that has no parameters and one incoming edge."""
    block = block_of(graph, op)
    position = block.ops.index(op)
    rest = Block([], block.ops[position:], block.edges)
    block.ops[position:], block.edges = [Op("jump", (), where=op.where)], [Edge(rest)]
    return rest


def isolate(graph: Graph, op: Op) -> Block:
    """Give the op a block of its own."""
    block = split_before(graph, op)
    split_before(graph, block.ops[1])
    return block


def funnel(edges: Sequence[Incoming]) -> Block:
    """Lead edges that have one target through a new block."""
    target = edges[0].edge.target
    parameters = [Value(parameter.type) for parameter in target.parameters]
    block = Block(parameters, [Op("jump", ())], [Edge(target, tuple(parameters))])
    for _, edge in edges:
        edge.target = block
    return block


def split_edge(edge: Edge) -> Block:
    """Put an empty block on the edge."""
    block = Block([], [Op("jump", ())], [Edge(edge.target, edge.arguments)])
    edge.target, edge.arguments = block, ()
    return block


def keep_parameters(flow: ControlFlow, is_kept: Callable[[Value], bool]) -> None:
    """Drop the other parameters, and their arguments. The graph's inputs stay."""
    for block in flow.blocks[1:]:
        kept = [n for n, parameter in enumerate(block.parameters) if is_kept(parameter)]
        if len(kept) < len(block.parameters):
            block.parameters = [block.parameters[n] for n in kept]
            for _, edge in flow.incoming[block]:
                edge.arguments = tuple(edge.arguments[n] for n in kept)


def copy_op(op: Op, operands: Iterable[Value]) -> Op:
    copy = Op(op.name, tuple(operands), dict(op.attrs), exit=op.exit, where=op.where)
    copy.results = tuple(Value(result.type, copy) for result in op.results)
    return copy


def copy_graph(graph: Graph, inputs: Mapping[Value, Value]) -> list[Block]:
    """Copies of the blocks, entry first, that use other values in place of the inputs."""
    values = dict(inputs)
    copies = {block: Block() for block in graph.blocks()}
    for block, copy in copies.items():
        if block is not graph.entry:
            copy.parameters = [values.setdefault(p, Value(p.type)) for p in block.parameters]
        for op in block.ops:
            copy.ops.append(copy_op(op, (values.get(value, value) for value in op.operands)))
            values.update(zip(op.results, copy.ops[-1].results, strict=True))
        copy.edges = [
            Edge(copies[edge.target], tuple(values.get(value, value) for value in edge.arguments))
            for edge in block.edges
        ]
    return list(copies.values())
