"""Records a whole program: its decorated functions, or else each of its own that computes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from types import FunctionType
from typing import Any

from pijit import settings
from pijit.deopt.resume import is_prelude
from pijit.driver.dispatcher import Dispatcher
from pijit.driver.function import Jit, on_decorated
from pijit.runtime import _native
from pijit.tools.bench.workloads import PREFIX
from pijit.tools.explain.calls import explain, location_of
from pijit.tools.explain.recording import Recording
from pijit.tools.explain.report import Report
from pijit.tools.run.adoption import adopt
from pijit.tools.run.frames import is_plain
from pijit.tools.run.outlines import outline
from pijit.tools.run.program import Program


class _Targets(dict[FunctionType, Any]):
    """The hook asks this about each function that it has not met."""

    def __init__(self, meet: Callable[[FunctionType], None]) -> None:
        super().__init__({vars(Dispatcher)["miss"]: True})
        self._meet = meet

    def __missing__(self, function: FunctionType) -> None:
        self[function] = None
        self._meet(function)


class Observer:
    def __init__(self, program: Program, word: str) -> None:
        self._program, self._word = program, word
        self._targets = _Targets(self._meet)
        self._recordings: list[tuple[Jit[..., Any], Recording]] = []
        self._seen: set[tuple[str, int, str]] = set()
        self._is_adopting = self._has_decorators = False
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
            self._is_adopting = True
            adopt(function, self._targets)
            self._is_adopting = False

    def _on_decorated(self, function: Jit[..., Any]) -> None:
        code = function.__wrapped__.__code__
        is_users = self._program.is_users(function.__wrapped__.__globals__, code.co_filename)
        self._has_decorators |= is_users and not self._is_adopting
        self._seen.add((code.co_filename, code.co_firstlineno, code.co_name))
        self._recordings.append((function, Recording(function._journal)))

    def run(self) -> None:
        on_decorated.append(self._on_decorated)
        _native.watch(self._targets, 1)
        try:
            self._program.run()
        finally:
            _native.watch(None, 0)
            on_decorated.remove(self._on_decorated)
        for name, build in list(vars(self._program.main).items()):
            if name.startswith(PREFIX) and self._word in name and not self._recordings:
                if isinstance(build, FunctionType) and not build.__code__.co_argcount:
                    function, arguments, *_ = build()
                    self._workloads.append(explain(function, *arguments))

    def reports(self) -> list[Report]:
        reports = list(self._workloads)
        for function, recording in self._recordings:
            where = location_of(function)
            if is_prelude(function.__wrapped__.__globals__):
                where = replace(where, function=where.function.lstrip("_"))
            if (recording.graphs or recording.journal.events) and self._word in where.function:
                reports.append(Report(where, recording, function._options.parallel is not None))
        return reports
