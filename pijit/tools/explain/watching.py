"""The policies under which a function, and each unit beneath it, is recorded as it is compiled."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pijit.bytecode.start import Start
from pijit.capture.entry import Capture
from pijit.driver.artifact import Estimate
from pijit.driver.dispatcher import Dispatcher
from pijit.driver.function import Jit
from pijit.driver.journal import Event, Journal
from pijit.driver.options import Options
from pijit.driver.policy import Built, Policy
from pijit.errors import Error, Reason
from pijit.tools.explain.recording import Recording, Unit


class Watching(Policy):
    """Takes every decision as `pijit.jit` does."""

    def __init__(self, options: Options, journal: Journal, recording: Recording) -> None:
        super().__init__(options, journal)
        self._recording, self._unit = recording, Unit(journal)

    def beneath(self) -> Policy:
        plain = super().beneath()
        watching = Watching(plain.options, plain.journal, self._recording)
        vars(watching).update(vars(plain))
        return watching

    def admits(self, table: Any, start: Start, arguments: tuple[Any, ...]) -> bool:
        self._unit = self._recording.unit_of(start.code, self.journal)
        return super().admits(table, start, arguments)

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        with self._recording.timing_compile(), super().compiling():
            yield

    def repays(self, estimate: Estimate, start: Start) -> bool:
        if not start.index:
            self._unit.estimate = estimate
        return super().repays(estimate, start)

    def report(self, event: Event, site: object = None) -> None:
        if event.reason is Reason.LIMIT:
            self._unit.estimate = None
        super().report(event, site)

    def skip(self, captured: Capture) -> Built:
        self._recording.add_unbuilt(captured)
        return super().skip(captured)

    def load(self, code: Any) -> Any:
        executable = super().load(code)
        self._unit.is_built = True
        self._recording.note_loaded(executable)
        return executable


class Explaining(Watching):
    """For a single call. It compiles the function without waiting to see its types, and goes on
    after a break where `fullgraph` would raise, so that every break is found."""

    def __init__(self, options: Options, journal: Journal, recording: Recording) -> None:
        super().__init__(replace(options, fullgraph=False), journal, recording)
        self._always_builds, self._usually_waits = options.fullgraph, not self.is_eager
        self.is_tiered, self.is_eager = self.is_tiered and not options.fullgraph, True
        self._first: tuple[Any, Start, tuple[Any, ...]] | None = None

    def admits(self, table: Any, start: Start, arguments: tuple[Any, ...]) -> bool:
        if self._first is None:
            self._first, self._start = (table, start, arguments), start
        return super().admits(table, start, arguments)

    def repays(self, estimate: Estimate, start: Start) -> bool:
        return super().repays(estimate, start) or self._always_builds

    def settle(self, dispatcher: Dispatcher) -> None:
        """Compile, but do not run, what a second call would, with what the first has taught."""
        first = self._first
        if first and not (first[0].runs_in_cpython or dispatcher.variants.of(first[0])):
            # The call may have changed its arguments, so that they break their declarations.
            with contextlib.suppress(Error):
                dispatcher.miss(*first)
        self._first = None

    def is_built_only_to_show(self, dispatcher: Dispatcher) -> bool:
        """Whether `pijit.jit` would never have built the function's code. The policy is spent."""
        self.is_eager = not self._usually_waits
        entries = (variant for variant in dispatcher.variants if type(variant.table) is Jit)
        estimates = [variant.artifact.estimate for variant in entries if variant.executable]
        waits = (dispatcher.tier.wait_to_build(self._start, each) for each in estimates)
        return bool(estimates) and all(wait == math.inf for wait in waits)
