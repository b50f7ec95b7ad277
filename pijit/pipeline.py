"""From a captured graph to native code: the passes, fusion, LLVM and the disk cache."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from pijit import settings
from pijit.codegen import Program, generate
from pijit.errors import CompilerError
from pijit.ir.graph import Graph
from pijit.ir.verifier import verify
from pijit.passes import PASSES
from pijit.runtime import _native, engine
from pijit.schedule import schedule

# Told the name of each stage, and the graph as that stage left it.
Watcher = Callable[[str, Graph], None]


@dataclass(frozen=True)
class Built:
    program: Program
    executable: _native.Executable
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
    for step in PASSES:
        step(graph)
        _after(step.__name__, graph, watch)


def build(graph: Graph, watch: Watcher | None = None) -> Built:
    """Native code for a graph that `optimise` has been through."""
    schedule(graph)
    _after("schedule", graph, watch)
    program, hits = generate(graph), []
    executable = engine.load(program.llvm, program.objects, on_disk_hit=lambda: hits.append(True))
    return Built(program, executable, bool(hits))
