"""Records a whole program: its decorated functions, or else each of its own that computes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from types import FunctionType
from typing import Any

from pijit import settings
from pijit.deopt.resume import is_prelude
from pijit.driver.dispatcher import Dispatcher
from pijit.driver.function import Jit, on_decorated
from pijit.runtime import _native
from pijit.tools.bench.workloads import PREFIX
from pijit.tools.explain.calls import explain, location_of, profile
from pijit.tools.explain.recording import Recording
from pijit.tools.explain.report import Report
from pijit.tools.explain.timing.costs import Timing
from pijit.tools.explain.timing.plain_run import Meetings, plain_samples
from pijit.tools.explain.timing.samples import Sample, Sampler, call
from pijit.tools.explain.timing.whole_script import Division, Overview, overview, running_seconds
from pijit.tools.explain.watching import Watching
from pijit.tools.run.adoption import adopt
from pijit.tools.run.frames import is_plain
from pijit.tools.run.outlines import outline
from pijit.tools.run.program import Program


class Observer:
    """If it `repeats`, the program is first run without pijit, and workloads are profiled."""

    def __init__(self, program: Program, word: str, repeats: bool) -> None:
        self._program, self._word = program, word
        self._repeats, self._sampler, self._plain = repeats, Sampler(), list[Sample]()
        self._targets = Meetings(self._meet)
        self._targets[vars(Dispatcher)["miss"]] = True
        self._recordings: list[tuple[Jit[..., Any], Recording]] = []
        self._seen: set[tuple[str, int, str]] = set()
        self._is_adopting = self._has_adopted = self._has_decorators = False
        self._workloads: list[Report] = []

    def _meet(self, function: FunctionType) -> None:
        """Only the first function at each place in the source is taken: closures may be many."""
        code = function.__code__
        is_users = self._program.is_users(function.__globals__, code.co_filename)
        if not (is_users and is_plain(function)):
            return
        shape, key = outline(code), (code.co_filename, code.co_firstlineno, code.co_name)
        if self._word:
            is_wanted = self._word in code.co_name
        else:
            is_anonymous = code.co_name.endswith("comp>")
            is_wanted = shape.is_numeric and not (self._has_decorators or is_anonymous)
        if is_wanted and shape.is_function and key not in self._seen and not settings.disabled():
            self._is_adopting = self._has_adopted = True
            adopt(function, self._targets)
            self._is_adopting = False

    def _on_decorated(self, function: Jit[..., Any]) -> None:
        code = function.__wrapped__.__code__
        is_users = self._program.is_users(function.__wrapped__.__globals__, code.co_filename)
        self._has_decorators |= is_users and not self._is_adopting
        self._seen.add((code.co_filename, code.co_firstlineno, code.co_name))
        self._recordings.append((function, recording := Recording(code, function._journal)))
        if type(function) is Jit:
            policy = Watching(function._options, function._journal, recording)
            function._dispatcher = Dispatcher(policy)
        if self._has_decorators and not (self._has_adopted or self._word):
            _native.watch(None, 0)  # it would only slow the frames that CPython runs

    def run_plain(self) -> None:
        self._plain = plain_samples(self._program)

    def run(self) -> None:
        on_decorated.append(self._on_decorated)
        _native.watch(self._targets, 1)
        try:
            self._sampler.run(lambda: call(self._program.run, (), {}))
        finally:
            _native.watch(None, 0)
            on_decorated.remove(self._on_decorated)
        for name, build in list(vars(self._program.main).items()):
            if name.startswith(PREFIX) and self._word in name and not self._recordings:
                if isinstance(build, FunctionType) and not build.__code__.co_argcount:
                    function, arguments, *_ = build()
                    report_on = profile if self._repeats else explain
                    self._workloads.append(report_on(function, *arguments))

    def _reported(self) -> Iterator[tuple[Report, Recording]]:
        for function, recording in self._recordings:
            where = location_of(function)
            if is_prelude(function.__wrapped__.__globals__):
                where = replace(where, function=where.function.lstrip("_"))
            has_run = recording.graphs or recording.journal.events or recording.compile_seconds
            if has_run and self._word in where.function:
                yield Report(where, recording, function._options.parallel is not None), recording

    def reports(self) -> tuple[Overview | None, list[Report]]:
        """Those of the functions that took longest come first."""
        if not (reported := list(self._reported())):
            return None, self._workloads
        division = Division([recording for _, recording in reported])
        parts = division.divide(self._sampler.samples)
        plain = division.divide(self._plain, is_plain=True)
        for report, recording in reported:
            if (seconds := running_seconds(parts[recording])) and not report.is_sharded:
                plain_seconds = running_seconds(plain[recording]) or None
                timing = Timing("Its calls took", seconds, recording.compile_seconds, plain_seconds)
                report.add_timing(timing, parts[recording], plain[recording])
        reports = [report for report, _ in reported]
        reports.sort(key=lambda report: -report.timing.seconds if report.timing else 0)
        plain_seconds = sum(map(running_seconds, plain.values()))
        return overview(self._program.name, parts, plain_seconds), reports
