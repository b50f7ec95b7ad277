"""Subroutines: graphs that are compiled once, and that another graph calls natively.

A subroutine writes nothing that is older than its call, reads no object that could change, and each
array that it gives is new. So it needs no snapshots: where one of its ops fails, the call takes its
own exit, for that op's reason, and CPython repeats the whole callee.
"""

from __future__ import annotations

from dataclasses import replace

from pijit.errors import Reason
from pijit.ir.graph import Exit, Graph, Op
from pijit.ir.ops.derivatives import unexpanded
from pijit.ir.ops.table import Effect, NoRule, Row, define, gives
from pijit.ir.types import Type
from pijit.records import dataclass


@dataclass(frozen=True, eq=False)
class Subroutine:
    """`results` are the types of what the graph returns."""

    graph: Graph
    results: tuple[Type, ...]

    def __str__(self) -> str:
        return f"@{self.graph.name}"


def callee_of(op: Op) -> Subroutine:
    callee: Subroutine = op.attrs["callee"]
    return callee


def subroutines_of(graph: Graph) -> list[Subroutine]:
    """All that the graph calls at any depth, each after those that it calls itself."""
    found: dict[Subroutine, None] = {}

    def visit(caller: Graph) -> None:
        for callee in [callee_of(op) for op in caller.ops() if op.name == "invoke"]:
            if callee not in found:
                visit(callee.graph)
                found[callee] = None

    visit(graph)
    return list(found)


def with_subroutines(graph: Graph) -> list[Graph]:
    return [graph, *(callee.graph for callee in subroutines_of(graph))]


def exit_through(call: Op, inner: Exit) -> Exit:
    """The exit that a call takes when its callee takes `inner`."""
    if call.exit is None or Reason.DERIVATIVE in (call.exit.reason, inner.reason):
        return replace(inner, reason=Reason.DERIVATIVE)
    return replace(inner, snapshot=call.exit.snapshot)


_CALLS = Effect.READS | Effect.FRESH | Effect.PINNED

define(
    # Capture puts these two round the ops of an inlined `call` of a `function`. The exit of the
    # first goes back to before the call. `passes/outlining.py` removes them.
    Row("call_begins", gives(), unexpanded, Effect.PINNED, attrs=("call", "function")),
    Row("call_ends", gives(), unexpanded, Effect.PINNED, attrs=("call",)),
    # The evaluator runs the `callee` itself.
    Row(
        "invoke",
        lambda _, attrs: attrs["callee"].results,
        unexpanded,
        _CALLS,
        attrs=("callee", "errors"),
    ),
    # invoke_linear(*tangents, *residuals) gives the tangents of a call's results, of these `types`.
    # It is never run. It takes `count` tangents, and its transpose is the block `backward`.
    Row(
        "invoke_linear",
        lambda _, attrs: attrs["types"],
        unexpanded,
        _CALLS,
        attrs=("backward", "count", "types"),
    ),
    derivative=NoRule.FOLLOWED,
)
