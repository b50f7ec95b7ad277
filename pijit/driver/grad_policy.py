"""The policy for a derivative, which CPython cannot finish.

Where a speculation fails, the call's effects are taken back, and it is compiled and made again. An
exit that teaches nothing is left to CPython, so that the function can raise its own error.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pijit.autodiff.replay import undo_log
from pijit.bytecode.start import Start
from pijit.driver.artifact import Artifact, Estimate
from pijit.driver.journal import Journal
from pijit.driver.options import Options
from pijit.driver.policy import Policy
from pijit.errors import Reason
from pijit.profiling.learning import HOT_EXITS, TakenExit
from pijit.profiling.profile import Assumption, Profile, Speculation, UnknownResults
from pijit.runtime import _native

if TYPE_CHECKING:
    from pijit.capture.entry import Capture
    from pijit.driver.pipeline import Watcher


class GradPolicy(Policy):
    evicts = True

    def __init__(self, journal: Journal) -> None:
        super().__init__(Options(), journal)
        self.gives_up = self.retires = self.uses_osr = self.is_tiered = False
        self.refuted = Speculation.NO_OPAQUE_CALL, Speculation.INLINED_DERIVATIVE
        # Failed checks: those new since the last compile began, those that it tried to do
        # without, and those that a derivative needs.
        self._doubted: set[Assumption] = set()
        self._tried: set[Assumption] = set()
        self._needed: set[Assumption] = set()

    @property
    def unknown_results(self) -> UnknownResults:
        """A run must do just what the one before it did, up to that one's exit. It would not if it
        went on past an object of unknown type, whose methods the next compile may inline."""
        return UnknownResults.EXIT

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        """What another thread doubts meanwhile is kept for the compile after this one."""
        self._tried, self._doubted = self._doubted, set()
        yield

    def retreat(self, profile: Profile) -> bool:
        """One bad input, such as a singular matrix, must not cost the others their derivative."""
        profile.failed -= self._tried
        self._needed |= self._tried
        return bool(self._tried)

    def repays(self, estimate: Estimate, start: Start) -> bool:
        return True

    def optimise(self, captured: Capture, profile: Profile, watch: Watcher | None) -> None:
        from pijit.autodiff.replay.instrumentation import guarded_readings, record_effects
        from pijit.driver import pipeline

        graph = captured.graph
        guarded = guarded_readings(graph, captured.inputs.guards)
        pipeline.optimise(graph, watch)  # whatever its size, since CPython cannot stand in
        record_effects(graph, guarded, reports_errors=bool(graph.error_mode))

    def learn(
        self,
        profile: Profile,
        artifact: Artifact[Any],
        exit: TakenExit,
        values: tuple[Any, ...],
        count: int,
    ) -> bool:
        before = set(profile.failed)
        if exit.reason is Reason.BOUNDS:
            # A slice that is cut short by the end of its array is no error, so it must be compiled.
            profile.refute(Reason.BOUNDS, exit.site)
            is_stale = (exit.site, Reason.BOUNDS) in artifact.assumptions
        else:
            is_stale = super().learn(profile, artifact, exit, values, HOT_EXITS)
        doubted = {(site, kind) for site, kind in profile.failed - before if type(kind) is Reason}
        if not self._needed.isdisjoint(doubted):
            profile.failed -= doubted
            return False
        if is_stale:
            self._doubted |= doubted
        return is_stale

    def restart(
        self, table: Any, artifact: Artifact[Any], arguments: tuple[Any, ...]
    ) -> _native.Continue | None:
        assert artifact.code
        if any(type(each) is undo_log.Begin for each in artifact.code.objects):
            record = undo_log.running.record
            if record is None or not record.rewind():
                return None
        code = table.__wrapped__.__code__
        named = arguments[-1] if code.co_flags & inspect.CO_VARKEYWORDS else {}
        positional, starred = arguments[: code.co_argcount], arguments[code.co_argcount]
        return _native.Continue(functools.partial(table, **named), (*positional, *starred))
