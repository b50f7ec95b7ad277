"""Keeps what a journal's hooks are shown: each graph's guards, facts, and text at every stage."""

from __future__ import annotations

import collections
import contextlib
import functools
import time
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import TYPE_CHECKING, NamedTuple

from pijit.driver import pipeline
from pijit.driver.artifact import Estimate
from pijit.driver.journal import Event, Journal
from pijit.errors import Location, Reason
from pijit.ir.graph import Block, Graph, Op
from pijit.ir.ops.subroutines import with_subroutines
from pijit.ir.text import Printer
from pijit.passes import PASSES
from pijit.passes.range_analysis.symbolic_shapes import infer
from pijit.profiling.learning import HOT_EXITS
from pijit.runtime import _native
from pijit.tools.explain.line_marks import Marks, lines_of, loop_marks
from pijit.tools.explain.node_graph import NodeRow, node_rows
from pijit.tools.explain.output_shapes import Shape, returned_shapes, shapes_by_line
from pijit.tools.explain.timing.positions import Position, number_positions, position_of
from pijit.tools.explain.timing.samples import FunctionName

if TYPE_CHECKING:
    from pijit.capture.entry import Capture
    from pijit.driver.pipeline import Watcher

# A share of CPython's time that native code would be built to save, if the calls were not brief.
_WORTHWHILE = 0.25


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

    start: Hashable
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
    built_at: float = 0
    executable: _native.Executable | None = None

    def watch(self, stage: str, graph: Graph) -> None:
        if graph is not self.graph:
            return
        self.stages.append(
            Stage(stage, [row for each in with_subroutines(graph) for row in _rows(each)])
        )
        self.is_scheduled = stage == "schedule"
        if stage == PASSES[-1].__name__:
            shapes = infer(graph)
            self.shapes = shapes_by_line(graph, shapes)
            self.returns = returned_shapes(graph, shapes)

    def may_leave(self) -> bool:
        """Whether some path goes on in CPython, other than by raising."""
        leaves = (op.exit for op in self.graph.ops() if op.name == "leave" and op.exit)
        return any(exit.reason is not Reason.RAISE for exit in leaves)

    def calls(self) -> list[Position]:
        """Those to libraries and to opaque Python."""
        ops = (op for each in with_subroutines(self.graph) for op in each.ops())
        return [each for each in map(position_of, ops) if each.mark and each.lines]

    def graph_breaks(self) -> list[Event]:
        """Where CPython is sure to run, if the path is taken."""
        return [
            Event(op.exit.reason, op.exit.where, op.exit.detail)
            for op in self.graph.ops()
            if op.exit and (op.name == "leave" or op.exit.reason is Reason.OPAQUE)
        ]


@dataclass
class Unit:
    """What has been decided about one function. `estimate` is of its last capture, if whole."""

    journal: Journal
    estimate: Estimate | None = None
    is_built: bool = False

    @property
    def is_refused(self) -> bool:
        return any(event.reason is Reason.UNPROFITABLE for event in self.journal.events)

    @property
    def saves_too_little(self) -> bool:
        """Another that is refused is only too brief to be worth a call of native code."""
        return self.is_refused and bool(self.estimate and self.estimate.share < _WORTHWHILE)

    @property
    def is_waiting(self) -> bool:
        return bool(self.estimate) and not (self.is_built or self.is_refused)

    def obstacle(self) -> Event | None:
        """The break or exit that has left the function to CPython most often, or else last."""
        calls = {Event(Reason.OPAQUE, call.where, call.detail) for call in self.journal.reached}
        counts = self.journal.events
        events = [
            event
            for event, count in counts.items()
            if event.reason not in (Reason.UNPROFITABLE, Reason.LEARNED)
            if not (event in calls and count == 1)
        ]
        if self.estimate:  # a later capture kept within the limits
            events = [event for event in events if event.reason is not Reason.LIMIT]

        def weight(event: Event) -> tuple[int, bool]:
            """An exit that was taken only until pijit had learned from it counts for little."""
            return max(counts[event], HOT_EXITS), event.reason.is_break

        return max(reversed(events), key=weight, default=None)


class Recording:
    """For one function and the units beneath it. Of several graphs that start at one point, only
    the newest is kept, and one that was not built gives way to one that was.

    `compile_seconds` leaves out the time that the recording itself takes.
    """

    def __init__(self, code: CodeType, journal: Journal) -> None:
        self.journal, self.name = journal, FunctionName.of(code)
        self.units = {self.name: Unit(journal)}
        self.journals = [journal]
        self.positions: dict[int, Position] = {}
        self.compile_seconds = self.own_seconds = 0.0
        self._where = Location.at_start_of(code)
        self._all: list[Compiled] = []
        self._idle: list[Compiled] = []
        journal.on_capture = self._on_capture

    @property
    def graphs(self) -> list[Compiled]:
        newest: dict[Hashable, Compiled] = {}
        for each in self._all:
            kept = newest.get(each.start)
            if each not in self._idle and (each.is_scheduled or not (kept and kept.is_scheduled)):
                newest[each.start] = each
        return list(newest.values())

    @property
    def events(self) -> collections.Counter[Event]:
        """A unit that would not gain is no fault of the program's, and is left out."""
        events = self.journal.events
        for journal in self.journals[1:]:
            for event, count in journal.events.items():
                if event.reason is not Reason.UNPROFITABLE:
                    events[event] += count
        return events

    def unit_of(self, code: CodeType, journal: Journal) -> Unit:
        if not any(journal is each for each in self.journals):
            self.journals.append(journal)
        name = FunctionName.of(code)
        if name not in self.units or self.units[name].journal is not journal:
            self.units[name] = Unit(journal)
        return self.units[name]

    def runs(self) -> dict[Compiled, int]:
        """How often each graph's code has been entered."""
        return {each: each.executable.runs for each in self._all if each.executable}

    def forget_idle(self, earlier: dict[Compiled, int]) -> None:
        """Leave out the code that has not been entered since those counts were taken."""
        self._idle = [each for each, runs in self.runs().items() if runs == earlier.get(each)]

    @contextlib.contextmanager
    def timing_compile(self) -> Iterator[None]:
        began = time.perf_counter() - self.own_seconds
        try:
            yield
        finally:
            self.compile_seconds += time.perf_counter() - self.own_seconds - began

    @contextlib.contextmanager
    def _at_own_cost(self) -> Iterator[None]:
        began, before = time.perf_counter(), self.own_seconds
        try:
            yield
        finally:
            self.own_seconds = before + time.perf_counter() - began

    def add_unbuilt(self, capture: Capture) -> None:
        with self._at_own_cost():
            pipeline.optimise(capture.graph, self._on_capture(capture))

    def note_loaded(self, executable: _native.Executable) -> None:
        self._all[-1].executable = executable

    def _on_capture(self, capture: Capture) -> Watcher:
        with self._at_own_cost():
            self._all.append(compiled := _compiled(capture))
        return functools.partial(self._on_stage, compiled)

    def _on_stage(self, compiled: Compiled, stage: str, graph: Graph) -> None:
        with self._at_own_cost():
            compiled.watch(stage, graph)
            if compiled.is_scheduled and graph is compiled.graph:
                self.positions |= number_positions(graph, self._where)
                compiled.built_at = time.perf_counter()


def _compiled(capture: Capture) -> Compiled:
    shown = [fact for fact in capture.facts if fact.info and not fact.in_prelude]
    facts = [Known(fact.where, fact.opcode.name, str(fact.info)) for fact in shown]
    lines = list(dict.fromkeys(fact.where for fact in capture.facts))
    return Compiled(
        tuple((fact.where, fact.opcode) for fact in capture.facts[:1]),
        capture.graph,
        capture.inputs.guards.describe(),
        list(dict.fromkeys(fact for fact in facts if fact.info)),
        node_rows(capture.facts, _listing(capture.graph)),
        lines,
        loop_marks(capture.graph, lines),
    )
