"""`pijit.explain` and `pijit.profile`: they call a private copy of a function, and report on it."""

from __future__ import annotations

import functools
import inspect
import threading
import time
import types
from collections.abc import Callable
from typing import Any

from pijit import settings
from pijit.api.jit import jit
from pijit.capture.grad.primitives import natively
from pijit.driver import background
from pijit.driver.dispatcher import Dispatcher
from pijit.driver.function import Jit
from pijit.driver.journal import Journal
from pijit.driver.tiering.budget import HORIZON
from pijit.errors import Error, Location
from pijit.fusion import KernelInfo
from pijit.tools.explain.findings import Finding, Recompile, recompiles_in
from pijit.tools.explain.output_shapes import actual_shapes, output_shapes
from pijit.tools.explain.recording import Recording
from pijit.tools.explain.report import Report
from pijit.tools.explain.timing.charges import Accountant
from pijit.tools.explain.timing.costs import Timing
from pijit.tools.explain.timing.rounds import Rounds
from pijit.tools.explain.timing.samples import Sampler, call
from pijit.tools.explain.timing.whole_script import running_seconds
from pijit.tools.explain.watching import Explaining, Watching
from pijit.tools.units import counted

# Native code has settled after one round with no compile. What CPython runs may yet get hot, and so
# is given the length of a job and some quiet. All are in seconds.
_QUIET, _LONGEST, _A_COMPILE = 1.5, 30, 0.002
_A_LOSS = 0.9
_UNSAMPLED = "Lines are timed only on Linux, and not if a call is far quicker than that copy."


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
    return [*findings, *recompiles_in(journal)]


class _Trial:
    """A private copy of a function, with its arguments and a recording of its compiles."""

    def __init__(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], kind: type[Watching]
    ) -> None:
        self.function, bound, self._own = _private_copy(function)
        private, self.args = self.function, (*bound, *args)
        # A report is wanted even under a debugger or a coverage tool.
        private.runs_under_tracers = True
        self.recording, self._plan = Recording(private.__wrapped__.__code__, private._journal), None
        self.dispatcher: Dispatcher | None = None
        if private._options.parallel is None:
            policy = kind(private._options, private._journal, self.recording)
            self.dispatcher = private._dispatcher = Dispatcher(policy)
        elif not private.runs_in_cpython:
            from pijit.sharding import function as sharding

            assert isinstance(private, sharding.Sharded)
            self._plan = sharding.plan(private, *self.args, **kwargs)

    def report(self, shapes: list[tuple[int, ...]]) -> Report:
        report = Report(location_of(self.function), self.recording, self._plan is not None)
        returns = [shapes for each in self.recording.graphs for shapes in each.returns]
        report.output_shapes = output_shapes(returns, shapes)
        report.earlier = _history(self._own._journal) if self._own else []
        if plan := self._plan:
            report.exchanges = list(plan.exchanges)
            report.kernels = [
                KernelInfo(each.text.rstrip(), set(), each.text.count(" = "), threaded=True)
                for each in plan.segments
            ]
        if settings.disabled():
            report.notes.append("PIJIT_DISABLE is set, so nothing was compiled.")
        if self.function._options.fullgraph and report.breaks:
            report.notes.append("With fullgraph=True, a call that reaches a break raises an error.")
        return report


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Call a function once, compiled, and report what became of each line, and its time.

    The function may be plain or decorated. A decorated one keeps its options, and its own compiled
    code and `stats()` are left as they were. An exception that the call raises is passed on.
    """
    trial, sampler = _Trial(function, args, kwargs, Explaining), Sampler()
    recording, dispatcher, began = trial.recording, trial.dispatcher, time.perf_counter()
    shapes = actual_shapes(sampler.run(lambda: call(trial.function, trial.args, kwargs)))
    seconds = time.perf_counter() - began - recording.compile_seconds - recording.own_seconds
    if dispatcher is None:
        return trial.report(shapes)
    policy = dispatcher.policy
    assert isinstance(policy, Explaining)
    policy.settle(dispatcher)
    report, charges = trial.report(shapes), Accountant([recording]).charges(sampler.samples)
    seconds = running_seconds(charges) if sampler.samples else seconds
    report.add_timing(Timing("This call took", seconds, recording.compile_seconds), charges)
    if policy.is_built_only_to_show(dispatcher):
        report.notes.append("pijit.jit would leave this function to CPython, as it gains little.")
    report.notes.append("pijit.profile repeats the call, to time the settled code and its gain.")
    return report


def _is_derivative(function: Any) -> bool:
    return isinstance(function, functools.partial) and function.func is natively


def _wait_for_optimiser() -> None:
    for thread in threading.enumerate():
        if thread.name == background.THREAD_NAME:
            thread.join()


def _settle(trial: _Trial, kwargs: dict[str, Any]) -> tuple[Rounds, int, bool]:
    """The rounds since the last compile, the number of all calls, and whether pijit is still
    counting what CPython does."""
    assert trial.dispatcher
    recording, monitor = trial.recording, trial.dispatcher.units.monitor
    rounds, calls, elapsed, runs = Rounds(), 0, 0.0, recording.runs()
    while True:
        compiling, work = recording.compile_seconds, monitor.work
        rounds.add(trial.function, trial.args, kwargs)
        is_counting = monitor.work != work
        if recording.compile_seconds - compiling > _A_COMPILE and elapsed < _LONGEST:
            calls, elapsed = calls + len(rounds.times), elapsed + rounds.elapsed
            rounds, runs = Rounds(), recording.runs()
            _wait_for_optimiser()
            continue
        running = elapsed + rounds.elapsed - recording.compile_seconds - recording.own_seconds
        if not is_counting or elapsed > _LONGEST or (rounds.elapsed > _QUIET and running > HORIZON):
            recording.forget_idle(runs)
            return rounds, calls + len(rounds.times), is_counting


def profile(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Call a function many times, plain and compiled, and report as `explain` does on the code that
    it settles into, with its gain.

    Each call gets a deep copy of the arguments. Any other side effect happens in every call.
    """
    trial, plain = _Trial(function, args, kwargs, Watching), Rounds()
    if trial.dispatcher is None:
        raise Error("pijit.profile cannot time a sharded function; pijit.explain shows its plan")
    original = trial.function.__wrapped__
    has_plain_form = not _is_derivative(getattr(original, "__wrapped__", None))
    if has_plain_form:
        plain.add(original, trial.args, kwargs)
    rounds, calls, is_counting = _settle(trial, kwargs)
    if has_plain_form and plain.elapsed < _QUIET:
        plain.add(original, trial.args, kwargs)  # the first call may have paid for imports
    report, accountant = trial.report(actual_shapes(rounds.result)), Accountant([trial.recording])
    scope, compiling = "A settled call takes", trial.recording.compile_seconds
    timing = Timing(scope, rounds.seconds, compiling, plain.seconds if plain.times else None, True)
    plain_charges = accountant.charges(plain.samples)
    report.add_timing(timing, accountant.charges(rounds.samples), plain_charges)
    made = counted(calls + len(plain.times), "call")
    report.notes.append(f"Measured over {made}, each on a copy of the arguments.")
    if not timing.shares:
        report.notes.append(_UNSAMPLED)
    if timing.gain and timing.gain < _A_LOSS:
        cause = "pijit counts CPython's calls, to find what to compile. " if is_counting else ""
        report.notes.append(f"{cause}As it is, this function is better off with no decorator.")
    return report
