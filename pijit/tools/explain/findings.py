"""What was found about one function, as data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pijit.driver.journal import Event, Stats
from pijit.errors import Location, Reason
from pijit.fusion import KernelInfo, describe
from pijit.tools.explain import source
from pijit.tools.explain.line_marks import Mark, Marks, native_marks, sharded_marks
from pijit.tools.explain.loop_threads import LoopInfo, describe_loops
from pijit.tools.explain.node_graph import NodeRow
from pijit.tools.explain.output_shapes import Shape
from pijit.tools.explain.recording import Compiled, Known, Recording
from pijit.tools.units import counted

if TYPE_CHECKING:
    from pijit.sharding.plan.traffic import Exchange


@dataclass(frozen=True, repr=False)
class Finding:
    """A graph break or a side exit. A `count` of 0 is one on a path that was not taken, and None
    one in a graph that was not worth running.
    """

    reason: Reason
    where: Location | None
    detail: str
    count: int | None

    @property
    def cause(self) -> str:
        return f"{self.reason.cause} ({self.detail})" if self.detail else self.reason.cause

    @property
    def advice(self) -> str:
        return self.reason.advice

    @property
    def frequency(self) -> str:
        if self.count is None:
            return "in code that CPython runs anyway"
        if not self.count:
            return "not taken"
        # Native code does not count its calls of opaque Python.
        return "taken" if self.count == 1 else f"taken {self.count:,} times"

    def __repr__(self) -> str:
        return f"{self.where}: {self.cause}; {self.frequency}; try: {self.advice}"


@dataclass(frozen=True, repr=False)
class Recompile:
    cause: str

    @property
    def advice(self) -> str:
        if not self.cause.startswith("no longer true"):
            return "nothing: it happens once, as pijit learns"
        if "array" in self.cause or "shape" in self.cause:
            return "keep to one dtype and layout, and declare sizes with shapes= or dynamic=True"
        return "keep it the same between calls, or pass it as a number or an array"

    def __repr__(self) -> str:
        return f"{self.cause}; try: {self.advice}"


def _findings(recording: Recording) -> list[Finding]:
    counts: dict[Event, int | None] = dict(recording.journal.events)
    for compiled in recording.graphs:
        for event in compiled.graph_breaks():
            counts.setdefault(event, 0 if compiled.is_scheduled else None)
    found = [Finding(e.reason, e.where, e.detail, count) for e, count in counts.items()]
    return sorted(found, key=lambda f: (f.where.file, f.where.line) if f.where else ("", 0))


class ReportData:
    """What became of each line of a function and why, for the terminal and the page to lay out."""

    def __init__(self, where: Location, recording: Recording, is_sharded: bool = False) -> None:
        self.where, self.name, self.is_sharded = where, where.function, is_sharded
        self.graphs: list[Compiled] = recording.graphs
        self.stats: Stats = recording.journal.snapshot()
        findings = [each for each in _findings(recording) if self._still_holds(each)]
        self.breaks: list[Finding] = [each for each in findings if each.reason.is_break]
        self.side_exits: list[Finding] = [each for each in findings if not each.reason.is_break]
        self.recompiles: list[Recompile] = list(map(Recompile, recording.journal.recompiles))
        self.guards: list[str] = [guard for each in self.graphs for guard in each.guards]
        self.facts: list[Known] = [fact for each in self.graphs for fact in each.facts]
        self.nodes: list[NodeRow] = [row for each in self.graphs for row in each.nodes]
        self.shapes: dict[Location, str] = {
            place: shape for each in self.graphs for place, shape in each.shapes.items()
        }
        self.kernels: list[KernelInfo] = [k for each in self.graphs for k in describe(each.graph)]
        scheduled = (each.graph for each in self.graphs if each.is_scheduled)
        self.loops: list[LoopInfo] = [loop for g in scheduled for loop in describe_loops(g)]
        self.output_shapes: list[Shape] = []
        self.exchanges: list[Exchange] = []
        self.earlier: list[Finding | Recompile] = []
        self.notes: list[str] = []

    def _still_holds(self, finding: Finding) -> bool:
        """An operation on an object of unknown type is opaque only until the type is learned."""
        if finding.reason is not Reason.OPAQUE:
            return True
        event = Event(finding.reason, finding.where, finding.detail)
        knowing = [each for each in self.graphs if finding.where in each.lines]
        return not knowing or any(event in each.graph_breaks() for each in self.graphs)

    @property
    def ir(self) -> str:
        """Each graph, as it was when code was generated from it."""
        return "\n".join(each.stages[-1].text for each in self.graphs if each.stages)

    def _marks(self) -> Iterator[Marks]:
        yield {self.where: set()}
        for each in self.graphs:
            if each.is_scheduled or self.is_sharded:
                yield {where: {Mark.NATIVE} for where in each.lines}
                yield each.loops
                yield (sharded_marks if self.is_sharded else native_marks)(each.graph)
        yield {each.where: {Mark.THREADED} for each in self.loops if each.threaded}
        yield {each.where: {Mark.PYTHON} for each in self.breaks if each.where}

    @property
    def listings(self) -> Sequence[source.Listing]:
        """The function and those compiled into it, line by line."""
        merged: Marks = {}
        for marks in self._marks():
            for where, found in marks.items():
                merged.setdefault(where, set()).update(found)
        is_native = self.is_sharded or any(each.is_scheduled for each in self.graphs)
        leaves = any(each.reason is not Reason.OPAQUE for each in self.breaks) or any(
            op.name == "leave" and op.exit and op.exit.reason is not Reason.RAISE
            for each in self.graphs
            for op in each.graph.ops()
        )
        return source.listings(merged, Mark.UNREACHED if is_native and not leaves else Mark.PYTHON)

    @property
    def summary(self) -> str:
        counts = {
            "kernel": len(self.kernels),
            "graph break": len(self.breaks),
            "side exit": len(self.side_exits),
            "recompile": len(self.recompiles),
        }
        return ", ".join(counted(count, noun) for noun, count in counts.items())
