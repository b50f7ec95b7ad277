"""What was found about one function, as data."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from pijit.driver.journal import Event, Journal, Stats
from pijit.errors import Location, Reason
from pijit.fusion import KernelInfo, describe
from pijit.tools.explain import source
from pijit.tools.explain.line_marks import Mark, Marks, native_marks, sharded_marks
from pijit.tools.explain.loop_threads import LoopInfo, describe_loops
from pijit.tools.explain.node_graph import NodeRow
from pijit.tools.explain.output_shapes import Shape
from pijit.tools.explain.recording import Compiled, Known, Recording
from pijit.tools.explain.timing.costs import LEAST_SHARE, Charges, Cost, LineTime, Timing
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
    def event(self) -> Event:
        return Event(self.reason, self.where, self.detail)

    @property
    def cause(self) -> str:
        return self.event.cause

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
        return _with_advice(f"{self.where}: {self.cause}; {self.frequency}", self.advice)


@dataclass(frozen=True, repr=False)
class Recompile:
    """One that a side exit or a graph break led to has that `event`."""

    cause: str
    event: Event | None = None

    @property
    def advice(self) -> str:
        if not self.cause.startswith("no longer true"):
            return ""
        if "array" in self.cause or "shape" in self.cause:
            return "keep to one dtype and layout, and declare sizes with shapes= or dynamic=True"
        return "keep it the same between calls, or pass it as a number or an array"

    def __repr__(self) -> str:
        return _with_advice(self.cause, self.advice)


@dataclass(frozen=True)
class Entry:
    """What is shown of one event, or of several alike on one line."""

    where: Location | None
    cause: str
    remark: str
    advice: str
    hottest: str = ""


def entry_of(cost: Cost) -> Entry:
    return Entry(cost.where, cost.cause, "", cost.advice, cost.spread)


def _with_advice(text: str, advice: str) -> str:
    return f"{text}; try: {advice}" if advice else text


def recompiles_in(journal: Journal) -> list[Recompile]:
    events = {str(event): event for event in journal.events}
    return [
        Recompile(f"{event.where}: {event.cause}", event)
        if (event := events.get(cause))
        else Recompile(cause)
        for cause in journal.recompiles
    ]


def _findings(recording: Recording) -> list[Finding]:
    counts: dict[Event, int | None] = dict(recording.events)
    for compiled in recording.graphs:
        for event in compiled.graph_breaks():
            counts.setdefault(event, 0 if compiled.is_scheduled else None)
    found = [Finding(e.reason, e.where, e.detail, count) for e, count in counts.items()]
    return sorted(found, key=lambda f: (f.where.file, f.where.line) if f.where else ("", 0))


def _merged(
    findings: list[Finding], recompiled: set[Event | None], is_timed: bool
) -> Iterator[Entry]:
    """In a report that `is_timed`, these took too little time to call for advice."""
    alike = collections.defaultdict(list)
    for each in findings:
        remark = each.frequency + (", and then compiled again" if each.event in recompiled else "")
        is_refusal = each.reason in (Reason.UNPROFITABLE, Reason.LIMIT) and each.count == 1
        alike[each.reason, each.where, "" if is_refusal else remark].append(each)
    for (_, where, remark), group in alike.items():
        merged = replace(group[0], detail="; ".join(filter(None, (e.detail for e in group))))
        yield Entry(where, merged.cause, remark, "" if is_timed and merged.count else merged.advice)


def _counted(recompiles: list[Recompile]) -> Iterator[Entry]:
    for each, count in collections.Counter(recompiles).items():
        yield Entry(None, each.cause, f"{count} times" if count > 1 else "", each.advice)


class ReportData:
    """What became of each line of a function and why, for the terminal and the page to lay out."""

    def __init__(self, where: Location, recording: Recording, is_sharded: bool = False) -> None:
        self.where, self.name, self.is_sharded = where, where.function, is_sharded
        self.graphs: list[Compiled] = recording.graphs
        self.stats: Stats = recording.journal.snapshot()
        self._in_graphs = {event for each in self.graphs for event in each.graph_breaks()}
        findings = [each for each in _findings(recording) if self._still_holds(each)]
        self.breaks: list[Finding] = [each for each in findings if each.reason.is_break]
        self.side_exits: list[Finding] = [each for each in findings if not each.reason.is_break]
        self.recompiles: list[Recompile] = [
            each for journal in recording.journals for each in recompiles_in(journal)
        ]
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
        self.timing: Timing | None = None

    def _still_holds(self, finding: Finding) -> bool:
        """An operation on an object of unknown type is opaque only until the type is learned."""
        if finding.reason is not Reason.OPAQUE:
            return True
        knowing = [each for each in self.graphs if finding.where in each.lines]
        return not knowing or finding.event in self._in_graphs

    def add_timing(self, timing: Timing, charges: Charges, plain: Charges = ()) -> None:
        taken = (each for each in (*self.side_exits, *self.breaks) if (each.count or 0) > 1)
        exits = [each.event for each in sorted(taken, key=lambda each: -(each.count or 0))]
        timing.add_charges(charges, self.loops, exits)
        timing.add_plain(plain)
        self.timing = timing

    @property
    def costs(self) -> list[Cost]:
        return self.timing.costs if self.timing else []

    def time_of(self, line: source.Line) -> LineTime | None:
        return self.timing.lines.get((line.file, line.number)) if self.timing else None

    def sections(self) -> dict[str, list[Entry]]:
        """The events that are not among the `costs`, each once."""
        shown: set[object] = {cost.event for cost in self.costs}
        groups: dict[str, Sequence[Finding | Recompile]] = {
            "Graph breaks": self.breaks,
            "Side exits": [each for each in self.side_exits if each.count],
            "Recompiles": self.recompiles,
            "In earlier calls": self.earlier,
        }
        recompiled = {e.event for e in (*self.recompiles, *self.earlier) if type(e) is Recompile}
        sections = {}
        for title, items in groups.items():
            findings = [e for e in items if isinstance(e, Finding) and e.event not in shown]
            shown |= {each.event for each in findings}
            others = [
                e for e in items if isinstance(e, Recompile) and not {e, e.event or e} & shown
            ]
            shown |= set(others)
            sections[title] = [*_merged(findings, recompiled, bool(self.costs)), *_counted(others)]
        return sections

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
        # These only have their functions listed.
        for line in self.timing.lines.values() if self.timing else ():
            if self.timing and line.seconds >= LEAST_SHARE / 2 * self.timing.seconds:
                yield {line.where: set()}

    @property
    def listings(self) -> Sequence[source.Listing]:
        """The function, and then its helpers with the costliest first."""
        merged: Marks = {}
        for marks in self._marks():
            for where, found in marks.items():
                merged.setdefault(where, set()).update(found)
        leaving = (graph for graph in self.graphs if graph.is_scheduled and graph.may_leave())
        listed = source.listings(merged, {where for graph in leaving for where in graph.lines})
        return [*listed[:1], *sorted(listed[1:], key=self._seconds_in, reverse=True)]

    def _seconds_in(self, listing: source.Listing) -> float:
        return sum(time.seconds for time in map(self.time_of, listing.lines) if time)

    @property
    def summary(self) -> str:
        counts = {
            "kernel": len(self.kernels),
            "graph break": len(self.breaks),
            "side exit": len(self.side_exits),
            "recompile": len(self.recompiles),
        }
        return ", ".join(counted(count, noun) for noun, count in counts.items())
