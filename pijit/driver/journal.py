"""What has happened to one decorated function: its counts, and each reason for running CPython."""

from __future__ import annotations

import collections
from collections.abc import Callable
from dataclasses import field, replace
from typing import TYPE_CHECKING

from pijit.errors import GraphBreakError, Location, OpaqueCall, Reason
from pijit.records import dataclass
from pijit.runtime import conditions
from pijit.settings import log

if TYPE_CHECKING:
    from pijit.capture.entry import Capture
    from pijit.driver.pipeline import Watcher


@dataclass
class Stats:
    """Graphs captured, runs of LLVM, loads from the disk cache, and handovers to CPython."""

    compiles: int = 0
    native_builds: int = 0
    disk_hits: int = 0
    graph_breaks: int = 0
    side_exits: int = 0


@dataclass(frozen=True)
class Event:
    reason: Reason
    where: Location | None
    detail: str = ""

    @property
    def cause(self) -> str:
        return f"{self.reason.cause} ({self.detail})" if self.detail else self.reason.cause

    def __str__(self) -> str:
        advice = f"; try: {self.reason.advice}" if self.reason.advice else ""
        return f"{self.where}: {self.cause}{advice}"


@dataclass
class Journal:
    """`recompiles` holds the cause of each compile after the first.

    `on_capture` is shown each graph before the passes, and may give a watcher for them.
    """

    stats: Stats = field(default_factory=Stats)
    reached: set[OpaqueCall] = field(default_factory=set)
    _events: collections.Counter[Event] = field(default_factory=collections.Counter)
    recompiles: list[str] = field(default_factory=list)
    last: Event | None = None
    on_capture: Callable[[Capture], Watcher | None] | None = None

    def watcher(self, captured: Capture) -> Watcher | None:
        return self.on_capture(captured) if self.on_capture else None

    @property
    def events(self) -> collections.Counter[Event]:
        """A copy, since other threads may be adding to them.

        An opaque call that native code makes counts once, however often it runs.
        """
        for call in list(self.reached):
            if (event := Event(Reason.OPAQUE, call.where, call.detail)) not in self._events:
                self.note(event)
        return self._events.copy()

    def note(self, event: Event) -> None:
        self.last = event
        if event not in self._events:
            log.info("%s", event)
        self._events[event] += 1

    def note_build(self, is_from_disk: bool) -> None:
        if is_from_disk:
            self.stats.disk_hits += 1
        else:
            self.stats.native_builds += 1

    def note_recompile(self, cause: str) -> None:
        log.info("compiling again: %s", cause)
        self.recompiles.append(cause)

    def note_obstacle(self, where: Location, is_error: bool) -> None:
        """A call is left to CPython for one of the conditions of its code."""
        reason, detail = conditions.obstacle()
        self.note(event := Event(reason, where, detail))
        if is_error:
            raise GraphBreakError(str(event))

    def snapshot(self) -> Stats:
        counts = [(event.reason.is_break, count) for event, count in self.events.items()]
        breaks = sum(count for is_break, count in counts if is_break)
        exits = sum(count for is_break, count in counts if not is_break)
        return replace(self.stats, graph_breaks=breaks, side_exits=exits)
