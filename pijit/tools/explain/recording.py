"""Keeps what a journal's hooks are shown: each graph's guards, facts, and text at every stage."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from pijit.driver.journal import Event, Journal
from pijit.errors import Location, Reason
from pijit.ir.graph import Block, Graph, Op
from pijit.ir.text import Printer
from pijit.passes import PASSES
from pijit.passes.range_analysis.symbolic_shapes import infer
from pijit.tools.explain.line_marks import Marks, lines_of, loop_marks
from pijit.tools.explain.node_graph import NodeRow, node_rows
from pijit.tools.explain.output_shapes import Shape, returned_shapes, shapes_by_line

if TYPE_CHECKING:
    from pijit.capture.entry import Capture
    from pijit.driver.pipeline import Watcher


class Row(NamedTuple):
    """A line of compiled code, and the source lines that it came from."""

    text: str
    origins: frozenset[Location] = frozenset()


class Stage(NamedTuple):
    name: str
    rows: list[Row]

    @property
    def text(self) -> str:
        return "".join(f"{row.text}\n" for row in self.rows)


@dataclass(frozen=True)
class Known:
    """The ConstantInfo of one opcode's result."""

    where: Location
    opcode: str
    info: str

    def __str__(self) -> str:
        return f"{self.where}: {self.opcode}: {self.info}"


def _listing(graph: Graph) -> dict[Block | Op, str]:
    """The line of text for each block's heading and each op, in order."""
    printer, lines = Printer(), dict[Block | Op, str]()
    for block, label in [(block, printer.label(block)) for block in graph.blocks()]:
        lines[block] = f"{label}({printer.definitions(block.parameters)}):"
        for op in block.ops:
            lines[op] = printer.op(op, block.edges if op is block.terminator else ())
    return lines


def _rows(graph: Graph) -> list[Row]:
    rows = [Row(f"graph {graph.name}")]
    for item, text in _listing(graph).items():
        rows.append(Row(f"  {text}", lines_of(item)) if isinstance(item, Op) else Row(text))
    return rows


@dataclass(eq=False)
class Compiled:
    """One graph: of the function from its start, or from a point where CPython hands it back."""

    graph: Graph
    guards: list[str]
    facts: list[Known]
    nodes: list[NodeRow]
    lines: list[Location]
    loops: Marks
    stages: list[Stage] = field(default_factory=list)
    shapes: dict[Location, str] = field(default_factory=dict)
    returns: list[list[Shape]] = field(default_factory=list)
    is_scheduled: bool = False

    def watch(self, stage: str, graph: Graph) -> None:
        if graph is not self.graph:
            return
        self.stages.append(Stage(stage, _rows(graph)))
        self.is_scheduled = stage == "schedule"
        if stage == PASSES[-1].__name__:
            shapes = infer(graph)
            self.shapes = shapes_by_line(graph, shapes)
            self.returns = returned_shapes(graph, shapes)

    def graph_breaks(self) -> list[Event]:
        """Where CPython is sure to run, if the path is taken."""
        return [
            Event(op.exit.reason, op.exit.where, op.exit.detail)
            for op in self.graph.ops()
            if op.exit and (op.name == "leave" or op.exit.reason is Reason.OPAQUE)
        ]


class Recording:
    """Of several graphs that start at one point, only the newest is kept."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._newest: dict[Hashable, Compiled] = {}
        journal.on_capture = self._on_capture

    @property
    def graphs(self) -> list[Compiled]:
        return list(self._newest.values())

    def _on_capture(self, capture: Capture) -> Watcher:
        shown = [fact for fact in capture.facts if fact.info and not fact.in_prelude]
        facts = [Known(fact.where, fact.opcode.name, str(fact.info)) for fact in shown]
        lines = list(dict.fromkeys(fact.where for fact in capture.facts))
        compiled = Compiled(
            capture.graph,
            capture.inputs.guards.describe(),
            list(dict.fromkeys(fact for fact in facts if fact.info)),
            node_rows(capture.facts, _listing(capture.graph)),
            lines,
            loop_marks(capture.graph, lines),
        )
        self._newest[tuple((fact.where, fact.opcode) for fact in capture.facts[:1])] = compiled
        return compiled.watch
