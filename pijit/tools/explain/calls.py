"""`pijit.explain`: makes one call on a private copy of the function, and reports on it."""

from __future__ import annotations

import contextlib
import inspect
import types
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pijit import settings
from pijit.api.jit import jit
from pijit.bytecode.start import Start
from pijit.capture.entry import Capture
from pijit.driver import pipeline
from pijit.driver.artifact import Estimate
from pijit.driver.dispatcher import Dispatcher
from pijit.driver.function import Jit
from pijit.driver.journal import Journal
from pijit.driver.options import Options
from pijit.driver.policy import Built, Policy
from pijit.errors import Error, Location
from pijit.fusion import KernelInfo
from pijit.tools.explain.findings import Finding, Recompile
from pijit.tools.explain.output_shapes import actual_shapes, output_shapes
from pijit.tools.explain.recording import Recording
from pijit.tools.explain.report import Report


class _Explaining(Policy):
    """Goes on after a break where `fullgraph` would raise, so that every break is found."""

    def __init__(self, options: Options, journal: Journal) -> None:
        super().__init__(replace(options, fullgraph=False), journal)
        self._always_builds = options.fullgraph
        self.is_tiered, self.is_eager = self.is_tiered and not options.fullgraph, True
        self._first: tuple[Any, Start, tuple[Any, ...]] | None = None

    def admits(self, table: Any, start: Start, arguments: tuple[Any, ...]) -> bool:
        self._first = self._first or (table, start, arguments)
        return super().admits(table, start, arguments)

    def repays(self, estimate: Estimate, start: Start) -> bool:
        return self._always_builds or super().repays(estimate, start)

    def skip(self, captured: Capture) -> Built:
        pipeline.optimise(captured.graph, self.journal.watcher(captured))
        return super().skip(captured)

    def settle(self, dispatcher: Dispatcher) -> None:
        """Compile, but do not run, what a second call would, with what the first has taught."""
        first = self._first
        if first and not (first[0].runs_in_cpython or dispatcher.variants.of(first[0])):
            # The call may have changed its arguments, so that they break their declarations.
            with contextlib.suppress(Error):
                dispatcher.miss(*first)
        self._first = None


def _private_copy(function: Any) -> tuple[Jit[..., Any], tuple[Any, ...], Jit[..., Any] | None]:
    """A new decorated function, the arguments bound to it, and the user's own if there is one."""
    if isinstance(function, types.MethodType):
        copy, bound, own = _private_copy(function.__func__)
        return copy, (*bound, function.__self__), own
    if isinstance(function, staticmethod):
        return _private_copy(function.__func__)
    if isinstance(function, Jit):
        return type(function)(function.__wrapped__, function._options), (), function
    if not callable(function):
        raise TypeError(f"pijit.explain needs a function, not {type(function).__name__}")
    return jit(function), (), None


def location_of(function: Jit[..., Any]) -> Location:
    code = getattr(inspect.unwrap(function), "__code__", function.__wrapped__.__code__)
    return Location.at_start_of(code)


def _history(journal: Journal) -> list[Finding | Recompile]:
    exits = [(event, n) for event, n in journal.events.items() if not event.reason.is_break]
    findings = [Finding(event.reason, event.where, event.detail, n) for event, n in exits]
    return [*findings, *map(Recompile, journal.recompiles)]


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Call a function once, compiled, and report what became of each line, and why.

    The function may be plain or decorated. A decorated one keeps its options, and its own compiled
    code and `stats()` are left as they were. An exception that the call raises is passed on.
    """
    private, bound, own = _private_copy(function)
    args, options, plan, policy = (*bound, *args), private._options, None, None
    # A report is wanted even under a debugger or a coverage tool.
    private.runs_under_tracers = True
    recording = Recording(private._journal)
    if options.parallel is None:
        private._dispatcher = Dispatcher(policy := _Explaining(options, private._journal))
    elif not private.runs_in_cpython:
        from pijit.sharding import function as sharding

        assert isinstance(private, sharding.Sharded)
        plan = sharding.plan(private, *args, **kwargs)
    actual = actual_shapes(private(*args, **kwargs))
    if policy:
        policy.settle(private._get_dispatcher())
    report = Report(location_of(private), recording, plan is not None)
    returns = [shapes for each in recording.graphs for shapes in each.returns]
    report.output_shapes = output_shapes(returns, actual)
    report.earlier = _history(own._journal) if own else []
    if plan:
        report.exchanges = list(plan.exchanges)
        report.kernels = [
            KernelInfo(each.text.rstrip(), set(), each.text.count(" = "), threaded=True)
            for each in plan.segments
        ]
    if settings.disabled():
        report.notes.append("PIJIT_DISABLE is set, so nothing was compiled.")
    if options.fullgraph and report.breaks:
        report.notes.append("With fullgraph=True, a call that reaches a break raises an error.")
    return report
