"""On-stack replacement (OSR): a resumed frame goes back to native code, if that pays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from pijit import settings
from pijit.bytecode.cfg import after_yields
from pijit.bytecode.decode import decode
from pijit.bytecode.start import Start
from pijit.deopt import iterators, resume
from pijit.deopt.fake_frames import call_site
from pijit.driver.tiering.budget import NEVER
from pijit.runtime import _native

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
    """A frame comes here when its `loop` counter says so, or at once if this is no loop's header.

    One that `is_framed` runs beneath a fake frame, for a signal handler or a thread to find.
    """

    def __init__(
        self,
        start: Start,
        loop: _native.LoopCounter | None,
        miss: Miss,
        fall_back: FallBack,
        is_framed: bool,
    ) -> None:
        self._start, self._loop, self._compile, self._fall_back = start, loop, miss, fall_back
        self._count, self._brief_visits = len(start.names or ()), 0
        self.table = _native.Entry(self._miss)
        self.table.fallback, self.table.runs_under_tracers = self._in_cpython, settings.strict()
        table: Callable[..., Any] = self.table
        if is_framed:
            site = call_site([(start.code, start.globals, start.code.co_firstlineno)])
            table = functools.partial(site, table)
        # A stretch is too short to repay taking its iterators apart, and putting them together.
        is_stretch = start.index in after_yields(decode(start.code))
        self.enter: Callable[..., Any] = holding_signals(functools.partial(table))
        if not is_stretch:
            self.enter = holding_signals(iterators.taking_apart(self.enter, self._count))

    def note_exit(self, table: Any, work: int) -> None:
        """A loop that keeps leaving at once, as one that lives on exceptions, stays in CPython."""
        if table is not self.table or self._loop is None:
            return
        is_brief = work * _WORK_SECONDS < _BRIEF_SECONDS
        self._brief_visits = self._brief_visits + 1 if is_brief else self._brief_visits // 2
        if self._brief_visits > _MOST_BRIEF_VISITS:
            self.table.runs_in_cpython, self._loop.has_code, self._loop.threshold = (
                True,
                False,
                NEVER,
            )

    def _miss(self, table: Any, arguments: tuple[Any, ...]) -> bool:
        return self._compile(table, self._start, arguments)

    @holding_signals
    def _in_cpython(self, *values: Any) -> _native.Continue:
        start, slots = self._start, map(iterators.put_together, values[self._count :])
        stack = [resume.NULL if is_null else next(slots) for is_null in start.nulls]
        named = zip(start.names or (), values, strict=False)
        variables = {name: value for name, value in named if value is not resume.NULL}
        frame = resume.Frame(start.code, start.globals, start.index, variables, stack)
        # Unless the loop has been told to wait, it would only be turned away again.
        frame.stays = bool(self._loop and not self._loop.spent < self._loop.threshold < NEVER)
        return self._fall_back([frame])
