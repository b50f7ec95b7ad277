"""On-stack replacement (OSR): a resumed frame goes back to native code, if that pays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from pijit import settings
from pijit.bytecode.start import Start
from pijit.deopt import iterators, resume
from pijit.deopt.fake_frames import call_site
from pijit.profiling.work import estimated_seconds
from pijit.runtime import _native

# A loop is compiled once CPython has spent this long on it, by a bounded estimate per iteration.
_HOT_SECONDS, _SHORTEST_ITERATION, _LONGEST_ITERATION = 0.01, 0.0001, 0.004
# A visit to native code this short saves less than its exit costs. So many in a row end the visits.
_BRIEF_SECONDS, _MOST_BRIEF_VISITS = 4e-6, 16
# What one simple op of native code is taken to cost.
_WORK_SECONDS = 1e-9

Miss = Callable[[Any, Start, tuple[Any, ...]], bool]
F = TypeVar("F", bound=Callable[..., Any])
FallBack = Callable[[list[resume.Frame]], _native.Continue]


def holding_signals(step: F) -> F:
    """Marks a tail call between CPython and native code, which no signal handler may interrupt."""
    vars(step)["holds_signals"] = True
    return step


class OsrEntry:
    """One that `is_framed` runs beneath a fake frame, for a signal handler or a thread to find."""

    def __init__(self, start: Start, miss: Miss, fall_back: FallBack, is_framed: bool) -> None:
        self._start, self._compile, self._fall_back = start, miss, fall_back
        self._count, self._is_loop = len(start.names or ()), start.is_loop
        self._spent, self._brief_visits = 0.0, 0
        # Whether an exit has come since the last iteration that was counted.
        self._is_after_exit = True
        self.table = _native.Entry(self._miss)
        self.table.fallback, self.table.runs_under_tracers = self._in_cpython, settings.strict()
        table: Callable[..., Any] = self.table
        if is_framed:
            site = call_site([(start.code, start.globals, start.code.co_firstlineno)])
            table = functools.partial(site, table)
        self.enter = holding_signals(iterators.taking_apart(table, self._count))

    def note_exit(self, table: Any, work: int) -> None:
        """A loop that keeps leaving at once, as one that lives on exceptions, stays in CPython."""
        self._is_after_exit = True
        if table is not self.table:
            return
        is_brief = work * _WORK_SECONDS < _BRIEF_SECONDS
        self._brief_visits = self._brief_visits + 1 if is_brief else self._brief_visits // 2
        self.table.runs_in_cpython |= self._is_loop and self._brief_visits > _MOST_BRIEF_VISITS

    @property
    def _is_warming(self) -> bool:
        return self._is_loop and self._spent < _HOT_SECONDS

    def _miss(self, table: Any, arguments: tuple[Any, ...]) -> bool:
        # A point that exits keep leading to is hot, even if CPython takes one iteration each time.
        seconds = _LONGEST_ITERATION if self._is_after_exit else estimated_seconds(arguments)
        self._spent += min(max(seconds, _SHORTEST_ITERATION), _LONGEST_ITERATION)
        self._is_after_exit = False
        return not self._is_warming and self._compile(table, self._start, arguments)

    @holding_signals
    def _in_cpython(self, *values: Any) -> _native.Continue:
        start, slots = self._start, map(iterators.put_together, values[self._count :])
        stack = [resume.NULL if is_null else next(slots) for is_null in start.nulls]
        named = zip(start.names or (), values, strict=False)
        variables = {name: value for name, value in named if value is not resume.NULL}
        frame = resume.Frame(start.code, start.globals, start.index, variables, stack)
        frame.stays = self._is_loop and not (self._spent and self._is_warming)
        return self._fall_back([frame])
