"""From a captured graph to native code: the passes, fusion, LLVM and the disk cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pijit import settings
from pijit.codegen import generate
from pijit.codegen.program import Program
from pijit.driver.pullback import Pullback
from pijit.errors import CompilerError
from pijit.fusion import schedule
from pijit.ir.graph import Exit, Graph
from pijit.ir.ops.derivatives import MARKS
from pijit.ir.ops.subroutines import with_subroutines
from pijit.ir.verifier import verify
from pijit.passes import PASSES
from pijit.passes.scalar.store_fusion import fuse_stores
from pijit.runtime import engine
from pijit.target import Target

# Told the name of each stage, and the graph as that stage left it.
Watcher = Callable[[str, Graph], None]


@dataclass(frozen=True)
class Built:
    code: engine.MachineCode
    exits: tuple[Exit, ...]
    is_from_disk: bool


def _after(stage: str, graph: Graph, watch: Watcher | None) -> None:
    if watch:
        watch(stage, graph)
    if settings.strict():
        try:
            verify(graph)
        except CompilerError as error:
            raise CompilerError(f"after {stage}: {error}") from error


def optimise(graph: Graph, watch: Watcher | None = None) -> None:
    _after("capture", graph, watch)
    if any(op.name in MARKS for each in with_subroutines(graph) for op in each.ops()):
        from pijit.autodiff.errstate import check_errors
        from pijit.autodiff.expansion import differentiate

        if graph.error_mode:
            check_errors(graph)

        def simplify(each: Graph) -> None:
            _simplify(each, watch if each is graph else None)

        differentiate(graph, simplify, _compile_pullback)
        _after("differentiate", graph, watch)
    _simplify(graph, watch)


def _simplify(graph: Graph, watch: Watcher | None) -> None:
    for step in PASSES:
        step(graph)
        _after(step.__name__, graph, watch)


def _compile_pullback(graph: Graph) -> Callable[..., Sequence[Any]]:
    optimise(graph)
    count = max(len(op.operands) for op in graph.ops() if op.name == "return")
    built = build(graph)
    failures = tuple((exit.reason, exit.where, exit.detail) for exit in built.exits)
    return Pullback(built.code, count, failures)


def lower(graph: Graph, watch: Watcher | None = None, target: Target | None = None) -> Program:
    """LLVM text for a graph that `optimise` has been through, by default for this processor."""
    target = target or Target.host()
    if settings.Optimisation.STORE_FUSION.is_on:
        fuse_stores(graph)
    schedule(graph, target)
    _after("schedule", graph, watch)
    return generate(graph, target)


def build(graph: Graph, watch: Watcher | None = None, target: Target | None = None) -> Built:
    """The same as machine code."""
    program, hits = lower(graph, watch, target), []
    code = engine.build(
        program.llvm, program.objects, lambda: hits.append(True), graph.may_be_baseline
    )
    return Built(code, program.exits, bool(hits))
