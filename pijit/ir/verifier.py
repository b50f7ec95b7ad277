"""Checks that a graph is well formed: its structure, dominance, types and exits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pijit.errors import CompilerError
from pijit.ir.analysis.control_flow import ControlFlow
from pijit.ir.graph import Block, Const, Graph, Op, Snapshot, Value
from pijit.ir.ops import OPS, Effect
from pijit.ir.text import Printer, format_type
from pijit.ir.traits import is_terminator, needs_exit
from pijit.ir.types import Array, fits, may_be


def verify(graph: Graph) -> None:
    """Raise `CompilerError`, with the graph's text, at the first fault."""
    for block, op, fault in _faults(graph):
        printer = Printer()
        text = printer.graph(graph)
        place = printer.label(block) + (f", `{printer.op(op)}`" if op else "")
        raise CompilerError(f"{place}: {fault}\n{text}")


def _faults(graph: Graph) -> Iterator[tuple[Block, Op | None, str]]:
    flow = ControlFlow(graph)
    if flow.incoming[graph.entry]:
        yield graph.entry, None, "an edge leads to the entry"
    defined: set[Value] = set()
    visible: set[Value] = set()
    # A snapshot that was sound where it was last used is sound wherever that use dominates.
    sound: dict[Snapshot, Block] = {}

    def define(values: Sequence[Value], op: Op | None) -> Iterator[str]:
        for value in values:
            if value in defined or value.op is not op or isinstance(value, Const):
                yield "a value is defined twice, or names another op as its own"
            defined.add(value)
            visible.add(value)

    def use(values: Sequence[Value], role: str) -> Iterator[str]:
        for n, value in enumerate(values):
            if value not in visible and not isinstance(value, Const):
                yield f"the definition of {role} {n} does not dominate this use"

    def check(block: Block, op: Op) -> Iterator[str]:
        yield from use(op.operands, "operand")
        if op.exit:
            snapshot = op.exit.snapshot
            if not (snapshot in sound and flow.dominates(sound[snapshot], block)):
                yield from use(snapshot.values, "snapshot value")
                sound[snapshot] = block
        if op.name in OPS and is_terminator(op) != (op is block.terminator):
            yield "a terminator comes last in its block, and only there"
        yield from _op_faults(op)
        yield from define(op.results, op)

    for block, entering in flow.walk():
        if not entering:
            visible.difference_update(block.parameters, *(op.results for op in block.ops))
            continue
        if not block.ops:
            yield block, None, "the block is empty"
        yield from ((block, None, fault) for fault in define(block.parameters, None))
        yield from ((block, op, fault) for op in block.ops for fault in check(block, op))
        for edge in block.edges:
            yield from ((block, None, fault) for fault in use(edge.arguments, "edge argument"))
        yield from ((block, None, fault) for fault in _edge_faults(block))


def _edge_faults(block: Block) -> Iterator[str]:
    if len(block.edges) != OPS[block.terminator.name].edges:
        yield f"`{block.terminator.name}` has {len(block.edges)} edges"
    for edge in block.edges:
        if len(edge.arguments) != len(edge.target.parameters):
            yield f"{len(edge.arguments)} arguments for {len(edge.target.parameters)} parameters"
        for argument, parameter in zip(edge.arguments, edge.target.parameters, strict=True):
            if not fits(argument.type, parameter.type):
                yield f"{format_type(argument.type)} is passed for {format_type(parameter.type)}"


def _op_faults(op: Op) -> Iterator[str]:
    if op.name not in OPS:
        yield "there is no such op"
    row = OPS[op.name]
    if needs_exit(op) and op.exit is None:
        yield "the op can fail and has no exit"
    if unknown := op.attrs.keys() - row.attrs:
        yield f"the op has no attribute {min(unknown)}"
    try:
        types = row.infer(op.operands, op.attrs)
        is_sound = row.accepts is None or row.accepts(op)
    except (AssertionError, LookupError, TypeError, ValueError) as error:
        yield f"the operands or attributes are wrong ({error!r})"
        return
    if not is_sound:
        yield "the operands have the wrong types"
    if len(types) != len(op.results):
        yield f"the op gives {len(types)} results"
    for inferred, result in zip(types, op.results, strict=True):
        # A layout is settled when the op is made, and stays as its operands' types get exacter.
        is_laid_out = isinstance(inferred, Array) and (row.elementwise or Effect.VIEW in row.effect)
        agrees = may_be if is_laid_out else fits
        if not agrees(inferred, result.type):
            yield f"the op gives {format_type(inferred)}"
