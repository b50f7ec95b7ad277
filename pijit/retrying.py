"""The compiler of a derivative: where a speculation fails, it compiles again and starts afresh."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Hashable
from typing import Any

from pijit.bytecode.start import Start
from pijit.capture.graphs import Capture
from pijit.capture.snapshots import rebuild
from pijit.compiler import HOT_EXITS, MOST_VARIANTS, Compiler, Variant
from pijit.deopt import resume
from pijit.errors import GradientError, Reason
from pijit.errstate import check_errors
from pijit.ir.evaluator import exited
from pijit.ir.graph import Exit, Graph
from pijit.ir.ops.derivatives import raise_if_underivable
from pijit.journal import Event
from pijit.pipeline import Watcher, optimise
from pijit.recording import Reading, guarded_readings, record_effects
from pijit.runtime import _native
from pijit.undoing import running


class RetryingCompiler(Compiler):
    """An exit that teaches nothing is left to CPython, so that the function can raise its error."""

    def __init__(self, *args: Any, checks_errors: bool) -> None:
        super().__init__(*args)
        self.feedback.checks_errors = checks_errors
        self._guarded: list[Reading] = []
        # A run must do just what the one before it did, up to that one's exit. It would not if it
        # went on past an object of unknown type, whose methods the next compile may inline.
        self.feedback.calls_opaque = self.feedback.calls_derivatives = True
        self.feedback.learns_first = True
        self._recording: weakref.WeakSet[Variant] = weakref.WeakSet()
        # Failed speculations: those new since the last compile, and those that a derivative needs.
        self._doubted: set[tuple[Hashable, Reason]] = set()
        self._needed: set[tuple[Hashable, Reason]] = set()

    def _repays(self, captured: Capture, start: Start) -> bool:
        return True

    def _stop_compiling(self, table: Any) -> None:
        """CPython is no way to a derivative, so the next call tries again."""

    def _compile(self, table: Any, start: Start, arguments: tuple[Any, ...]) -> None:
        if len(self.variants) == MOST_VARIANTS:
            self._drop(self.variants[0], Reason.LIMIT.cause)
        doubted, self._doubted = self._doubted, set()
        try:
            super()._compile(table, start, arguments)
        except GradientError:
            if not doubted:
                raise
            # One bad input, such as a singular matrix, must not cost the others their derivative.
            self.feedback.failed -= doubted
            self._needed |= doubted
            self._compile(table, start, arguments)

    def _capture(self, start: Start, arguments: tuple[Any, ...]) -> Capture:
        captured = super()._capture(start, arguments)
        self._guarded = guarded_readings(captured)
        return captured

    def _optimise(self, variant: Variant, graph: Graph, watch: Watcher | None) -> None:
        checks_errors = variant.guards.any_errstate = self.feedback.checks_errors
        if checks_errors:
            check_errors(graph)
        optimise(graph, watch)  # whatever its size, since CPython cannot stand in
        guarded, self._guarded = self._guarded, []
        if record_effects(graph, guarded, reports_errors=checks_errors):
            self._recording.add(variant)

    def _on_exit(self, variant: Variant, raw: _native.Exit, arguments: Any) -> _native.Continue:
        exit = variant.exits[raw.number]
        raise_if_underivable(exit, raw.error)
        values = exited(exit, raw.values, raw.error).values
        self.journal.note(event := Event(exit.reason, exit.where, exit.detail))
        if raw.error is None and self._learn(variant, exit, values, HOT_EXITS):
            self._drop(variant, str(event))
            if self._take_back(variant):
                return self._afresh(variant, arguments)
        return resume.resume(rebuild(exit.snapshot.state, values), raw.error, None)

    def _learn(self, variant: Variant, exit: Exit, values: tuple[Any, ...], count: int) -> bool:
        before = set(self.feedback.failed)
        if not (variant.guards.any_errstate or _native.fp_quiet()):
            # The function has itself made floating-point errors raise.
            self.feedback.checks_errors = is_stale = True
        elif exit.reason is Reason.BOUNDS:
            # A slice that is cut short by the end of its array is no error, so it must be compiled.
            self.feedback.failed.add((exit.site, exit.reason))
            is_stale = (exit.site, exit.reason) in variant.assumed
        else:
            is_stale = super()._learn(variant, exit, values, count)
        doubted = self.feedback.failed - before
        if doubted & self._needed:
            self.feedback.failed -= doubted
            return False
        if is_stale:
            self._doubted |= doubted
        return is_stale

    def _take_back(self, variant: Variant) -> bool:
        if variant not in self._recording:
            return True
        return running.record is not None and running.record.rewind()

    def _afresh(self, variant: Variant, arguments: tuple[Any, ...]) -> _native.Continue:
        count, flags = self.function.__code__.co_argcount, self.function.__code__.co_flags
        named = arguments[-1] if flags & inspect.CO_VARKEYWORDS else {}
        again = functools.partial(variant.table, **named)
        return _native.Continue(again, (*arguments[:count], *arguments[count]))
