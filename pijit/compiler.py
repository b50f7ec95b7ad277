"""Decides when a function is compiled, compiled again, or left to CPython."""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from pijit import declarations, pipeline, settings
from pijit.bytecode.decode import decode
from pijit.bytecode.instructions import Opcode
from pijit.bytecode.start import Start
from pijit.capture.feedback import Expectation, Feedback
from pijit.capture.graphs import Capture, capture
from pijit.capture.snapshots import rebuild
from pijit.capture.tracer import Declined
from pijit.deopt import resume
from pijit.errors import (
    CompilerError,
    Error,
    GradientError,
    GraphBreakError,
    OpaqueCall,
    Reason,
)
from pijit.ir.evaluator import exited
from pijit.ir.graph import Exit, Graph
from pijit.ir.ops.derivatives import raise_if_underivable
from pijit.journal import Event, Journal
from pijit.options import Options
from pijit.reentry import Reentry
from pijit.runtime import _native
from pijit.runtime.guards import Guards
from pijit.runtime.locking import compile_lock

if TYPE_CHECKING:
    from pijit.deopt.resume_code import Reenter

MOST_VARIANTS = 16
MOST_COMPILES = 64
# LLVM's time to allocate registers grows much faster than this count, and past it is minutes.
MOST_HELD_VALUES = 40_000
_MOST_OBSERVING_COMPILES = 10
# An exit taken this often drops its speculation.
HOT_EXITS = 3
# The nanoseconds that native code must save to repay leaving it and coming back.
_COST_OF_AN_EXIT = 20_000
# After each so many times through one exit, it is asked whether the variant is worth its exits.
_EXITS_PER_REVIEW = 1000
_SPECULATIONS = (
    Reason.OVERFLOW,
    Reason.SHAPE,
    Reason.MISSING,
    Reason.TYPE,
    Reason.DOMAIN,
    Reason.ALIASING,
)


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    """One compile at a time, with the collector paused: it would only walk the growing graph."""
    with compile_lock():
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()
                # Collected later, a graph's weak references would run callbacks in the midst of
                # the program, and those drop a signal's exception.
                gc.collect(0)


@dataclass(eq=False)
class Variant:
    """Native code for the calls that its guards admit, or the decision to run them in CPython."""

    table: Any
    guards: _native.Guards
    tests: list[str]
    executable: _native.Executable | None = None
    exits: tuple[Exit, ...] = ()
    saving: float = 0
    observes: bool = False
    is_volatile: bool = False
    assumed: set[tuple[Hashable, Reason]] = field(default_factory=set)
    taken: collections.Counter[int] = field(default_factory=collections.Counter)


class Compiler:
    """Serves one decorated function: its own entry, and each point at which a frame comes back."""

    def __init__(self, function: FunctionType, options: Options, journal: Journal) -> None:
        self.function, self.options, self.journal = function, options, journal
        self.feedback = Feedback(self._drop_observers, self._give_up, reached=journal.reached)
        self.variants: list[Variant] = []
        self._entries: dict[Any, Reentry] = {}
        self._cause: str | None = None

    def miss(self, table: Any, start: Start, arguments: tuple[Any, ...]) -> bool:
        """Add a variant for these arguments to the table. False leaves this one call to CPython."""
        if self.options.shapes and not start.index:
            named = dict(zip(decode(start.code).parameters, arguments, strict=True))
            declarations.check_call(self.options, named)
            if not declarations.is_guarded(self.options, named):
                self._refuse(Event(Reason.UNSUPPORTED, start.where, "a declared array's dtype"))
                return False
        before = self.journal.stats.compiles
        with _compiling():
            if self.journal.stats.compiles > before:
                return True  # another thread has compiled meanwhile
            try:
                self._compile(table, start, arguments)
                return True
            except GradientError:
                if self.options.fullgraph or self.feedback.calls_derivatives:
                    raise
                # Compiled by itself, a derivative can learn what it lacks, or fail as it is called.
                self.feedback.calls_derivatives = self.feedback.calls_opaque = True
                return self.miss(table, start, arguments)
            except Declined as declined:
                where = declined.where or start.where
                event = Event(declined.reason, where, declined.detail)
            except Exception as error:
                if isinstance(error, Error) and not isinstance(error, CompilerError):
                    raise
                if settings.strict():
                    raise
                settings.log.debug("compiler fault", exc_info=True)
                event = Event(Reason.FAULT, start.where, f"{type(error).__name__}: {error}")
            self._refuse(event)
            if not self.options.shapes:
                self._stop_compiling(table)
            return False

    def _refuse(self, event: Event) -> None:
        self.journal.note(event)
        if self.options.fullgraph:
            raise GraphBreakError(str(event))

    def _stop_compiling(self, table: Any) -> None:
        """Whatever no variant admits now runs in CPython, with no more misses."""
        kept = [variant for variant in self.variants if variant.table is table]
        table.runs_in_cpython = not any(variant.executable for variant in kept)
        type(table).add(table, Guards().finish(), None, None)
        for variant in kept:
            self._install(variant)

    def _install(self, variant: Variant) -> None:
        """A table's methods are taken from its class, since users set attributes on functions."""
        on_exit = functools.partial(self._on_exit, variant)
        type(variant.table).add(variant.table, variant.guards, variant.executable, on_exit)

    def _note_cause(self, rivals: list[Variant], arguments: tuple[Any, ...]) -> None:
        failure = rivals[-1].guards.first_failure(arguments) if rivals else None
        cause = self._cause if failure is None else f"no longer true: {rivals[-1].tests[failure]}"
        if cause:
            self.journal.note_recompile(cause)
        self._cause = None

    def _capture(self, start: Start, arguments: tuple[Any, ...]) -> Capture:
        options, feedback = self.options, self.feedback
        feedback.observes = self.journal.stats.compiles < _MOST_OBSERVING_COMPILES
        choose_sizes = functools.partial(declarations.choose_sizes, options)
        captured = capture(start, arguments, feedback, options.fullgraph, choose_sizes)
        if not (options.fullgraph or feedback.calls_opaque or captured.returns):
            if captured.exits(Reason.OPAQUE):
                # Every call would break, so there is no need to wait for the first.
                feedback.calls_opaque = True
                captured.inputs.release()
                return self._capture(start, arguments)
        return captured

    def _compile(self, table: Any, start: Start, arguments: tuple[Any, ...]) -> None:
        rivals = [variant for variant in self.variants if variant.table is table]
        most = MOST_VARIANTS * (4 if self.options.dynamic is False else 1)
        if len(rivals) >= most or self.journal.stats.compiles >= MOST_COMPILES + most:
            raise Declined(Reason.LIMIT, f"more than {most} variants of {start.code.co_name}")
        self._note_cause(rivals, arguments)
        captured = self._capture(start, arguments)
        try:
            declarations.guard_declared(self.options, captured.inputs)
            self.journal.stats.compiles += 1
            guards = captured.inputs.guards
            variant = Variant(table, guards.finish(), guards.describe(), saving=captured.saving)
            captured.graph.counts_work = start.is_loop
            if self._repays(captured, start):
                self._build(variant, captured)
            else:
                self.journal.note(Event(Reason.UNPROFITABLE, start.where))
        finally:
            captured.inputs.release()
        self.variants.append(variant)
        self._install(variant)

    def _repays(self, captured: Capture, start: Start) -> bool:
        """A graph that never returns is still the way to the code after its break."""
        if self.options.fullgraph or not (captured.returns or start.index):
            return True
        return captured.saving + captured.promise > (_COST_OF_AN_EXIT / 10 if start.index else 0)

    def _optimise(self, variant: Variant, graph: Graph, watch: pipeline.Watcher | None) -> None:
        pipeline.optimise(graph, watch)
        snapshots = {op.exit.snapshot for op in graph.ops() if op.exit}
        held = sum(len(snapshot.values) for snapshot in snapshots)
        if held > MOST_HELD_VALUES and not self.options.fullgraph:
            raise Declined(Reason.LIMIT, f"more than {MOST_HELD_VALUES} values held for side exits")

    def _build(self, variant: Variant, captured: Capture) -> None:
        watch = self.journal.on_capture(captured)
        self._optimise(variant, captured.graph, watch)
        built = pipeline.build(captured.graph, watch)
        self.journal.stats.disk_hits += built.is_from_disk
        self.journal.stats.native_builds += not built.is_from_disk
        variant.executable, variant.exits = built.executable, built.program.exits
        variant.is_volatile = self.feedback.volatile
        variant.observes, variant.assumed = captured.observes, captured.assumed

    def _drop(self, variant: Variant, cause: str) -> None:
        with compile_lock():
            if variant in self.variants:
                self.variants.remove(variant)
                type(variant.table).remove(variant.table, variant.guards)
                self._cause = cause

    def _drop_observers(self) -> None:
        for variant in [variant for variant in self.variants if variant.observes]:
            self._drop(variant, Reason.LEARNED.cause)

    def _give_up(self, reader: OpaqueCall) -> None:
        """Only real frames serve a callee that reads them in every way, so stop compiling."""
        self.feedback.frame_reader = reader
        for variant in list(self.variants):
            self._drop(variant, Reason.FRAME.cause)

    def _on_exit(self, variant: Variant, raw: _native.Exit, arguments: Any) -> _native.Continue:
        for entry in list(self._entries.values()):
            entry.is_after_exit = True
            if entry.table is variant.table:
                entry.note_exit(raw.work)
        exit, error = variant.exits[raw.number], raw.error
        raise_if_underivable(exit, error)
        values = exited(exit, raw.values, error).values
        if error is not None:
            exit = replace(exit, reason=Reason.RAISE)
        event = Event(exit.reason, exit.where, exit.detail)
        if exit.reason.is_break:
            self._refuse(event)
        else:
            self.journal.note(event)
        variant.taken[raw.number] += 1
        if self._learn(variant, exit, values, variant.taken[raw.number]):
            self._drop(variant, str(event))
        frames = rebuild(exit.snapshot.state, values, raw.inspection and raw.inspection.rebuilder)
        if raw.inspection:
            raw.inspection.write_back(frames)
        if exit.reason.is_break and variant in self.variants:
            self._after_break(variant, frames[-1], variant.taken[raw.number])
        elif variant.taken[raw.number] % _EXITS_PER_REVIEW == 0 and self._mostly_exits(variant):
            self._retire_unless_others_gain(variant)
            if variant.executable is None:
                self.journal.note(Event(Reason.UNPROFITABLE, exit.where, "most calls leave here"))
        return self._resume(frames, error, None if raw.inspection else self.reenter)

    def _resume(
        self, frames: list[resume.Frame], error: BaseException | None, reenter: Reenter | None
    ) -> _native.Continue:
        return resume.resume(frames, error, reenter)

    def _mostly_exits(self, variant: Variant) -> bool:
        if self.options.fullgraph or variant.executable is None or variant not in self.variants:
            return False
        return 2 * variant.taken.total() > variant.executable.runs

    def _retire_unless_others_gain(self, variant: Variant) -> None:
        if not any(v.saving > _COST_OF_AN_EXIT for v in self.variants if v.executable):
            variant.executable = None
            self._install(variant)

    def _learn(self, variant: Variant, exit: Exit, values: tuple[Any, ...], count: int) -> bool:
        """Take note of a failed speculation. True if the code should now be compiled without it."""
        feedback, reason = self.feedback, exit.reason
        if isinstance(exit.site, Expectation):
            is_news = feedback.learn(exit.site, values[-1])
            return is_news or (count == HOT_EXITS and feedback.stop_unboxing(exit.site))
        if reason in (Reason.OPAQUE, Reason.LEARNED):
            feedback.calls_opaque |= reason is Reason.OPAQUE
            return True
        window = exit.where, Reason.BOUNDS
        if reason in (Reason.BOUNDS, Reason.HOISTED) and window in variant.assumed:
            # A slice that the end cuts short, as a last batch is, will be so in every call.
            feedback.failed.add(window)
            return True
        feedback.resumes_speculatively &= reason is not Reason.HOISTED
        if count != HOT_EXITS:
            return False
        if reason is Reason.SHAPE and not feedback.ones_broadcast:
            feedback.ones_broadcast = True
        elif reason in _SPECULATIONS:
            feedback.failed.add((exit.site, reason))
            return (exit.site, reason) in variant.assumed
        elif reason is Reason.CHANGED:
            feedback.volatile = True
            return not variant.is_volatile
        elif reason is Reason.HOISTED:
            feedback.speculative = False
        return reason in (Reason.SHAPE, Reason.HOISTED)

    def _after_break(self, variant: Variant, frame: resume.Frame, count: int) -> None:
        """Capture what follows the break, or stop coming this way if nothing gains by it."""
        instructions = decode(frame.code).instructions
        step = instructions[frame.index]
        # What was loaded may look at this frame when it is called, or be written through.
        is_needed_later = step.opcode is Opcode.LOAD_ATTRIBUTE
        if step.target is None and not is_needed_later and frame.index + 1 < len(instructions):
            frame.reenter_at = frame.index + 1
        if count >= HOT_EXITS:
            self._retire_unless_others_gain(variant)

    def reenter(
        self,
        code: CodeType,
        table: dict[str, Any],
        index: int,
        names: tuple[str, ...],
        nulls: tuple[bool, ...],
    ) -> Callable[..., Any]:
        key = id(code), id(table), index, names, nulls
        if key not in self._entries:
            fall_back = functools.partial(self._resume, error=None, reenter=self.reenter)
            start = Start(code, table, index, names, nulls)
            self._entries[key] = Reentry(start, self.miss, fall_back)
        return self._entries[key].enter
