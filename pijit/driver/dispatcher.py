"""Owns a function's variants and its profile: compiles on a miss, and learns from each exit.

The C extension tries the guards of each variant in a table. If none passes, it calls `miss`. If
native code leaves by a side exit, it calls the variant's `on_exit`, and runs the tail call that
this returns.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any

from pijit import settings
from pijit.bytecode.decode import decode
from pijit.bytecode.instructions import Opcode
from pijit.bytecode.start import Start
from pijit.capture.tracer import Declined
from pijit.deopt import resume
from pijit.deopt.materialise import rebuild, values_of
from pijit.driver.artifact import Artifact
from pijit.driver.compiler import compile
from pijit.driver.journal import Event
from pijit.driver.osr import OsrEntry
from pijit.driver.policy import COST_OF_AN_EXIT, Policy
from pijit.errors import CompilerError, Error, GradientError, Reason
from pijit.ir.ops.derivatives import raise_if_underivable
from pijit.profiling.learning import HOT_EXITS, TakenExit
from pijit.profiling.profile import Profile
from pijit.runtime import _native
from pijit.runtime.guards import Guards
from pijit.runtime.locking import compile_lock

# After each so many times through one exit, it is asked whether the variant is worth its exits.
_EXITS_PER_REVIEW = 1000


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
    """A loaded artifact. With no `executable`, the calls that its guards admit run in CPython.

    A function's own table is the function, which is held weakly so that it can die at once.
    """

    find_table: Callable[[], Any]
    artifact: Artifact[Any]
    guards: _native.Guards
    executable: Any
    taken: collections.Counter[int] = field(default_factory=collections.Counter)

    @property
    def table(self) -> Any:
        return self.find_table()

    def uninstall(self) -> None:
        if (table := self.table) is not None:
            type(table).remove(table, self.guards)


class Dispatcher:
    """Serves one function: the table of its own entry, and that of each OSR entry.

    A table's methods are taken from its class, since users set attributes on functions.
    """

    def __init__(self, policy: Policy) -> None:
        self.policy, self.journal = policy, policy.journal
        self.profile = Profile(self._drop_observers, self._drop_all, self.journal.reached)
        for speculation in policy.refuted:
            self.profile.refute(speculation)
        self.variants: list[Variant] = []
        self._entries: dict[Any, OsrEntry] = {}
        self._cause: str | None = None

    def variants_of(self, table: Any) -> list[Variant]:
        return [variant for variant in self.variants if variant.table is table]

    def miss(self, table: Any, start: Start, arguments: tuple[Any, ...]) -> bool:
        """Add a variant for these arguments to the table. False leaves this one call to CPython."""
        policy = self.policy
        if not policy.admits(table, start, arguments):
            return False
        before = self.journal.stats.compiles
        with _compiling():
            if self.journal.stats.compiles > before:
                return True  # another thread has compiled meanwhile
            try:
                with policy.compiling():
                    self._add(table, start, arguments)
                return True
            except Declined as declined:
                event = Event(declined.reason, declined.where or start.where, declined.detail)
            except Exception as error:
                is_fault = isinstance(error, CompilerError) or not isinstance(error, Error)
                if settings.strict() or not (is_fault and policy.tolerates_faults):
                    raise
                settings.log.debug("compiler fault", exc_info=True)
                event = Event(Reason.FAULT, start.where, f"{type(error).__name__}: {error}")
            policy.report(event)
            if policy.gives_up:
                self._stop_compiling(table)
            return False

    def _add(self, table: Any, start: Start, arguments: tuple[Any, ...]) -> None:
        policy, rivals = self.policy, self.variants_of(table)
        most = policy.most_variants
        if policy.evicts and len(rivals) >= most:
            self.drop(rivals.pop(0), Reason.LIMIT.cause)
        if len(rivals) >= most or self.journal.stats.compiles >= policy.most_compiles:
            raise Declined(Reason.LIMIT, f"more than {most} variants of {start.code.co_name}")
        self._note_cause(rivals, arguments)
        try:
            artifact = compile(start, arguments, self.profile, policy)
        except GradientError:
            if not policy.retreat(self.profile):
                raise
            artifact = compile(start, arguments, self.profile, policy)
        if artifact.code is None:
            self.journal.note(Event(Reason.UNPROFITABLE, start.where))
        executable = artifact.code and policy.load(artifact.code)
        find_table = weakref.ref(table) if isinstance(table, _native.CallTable) else lambda: table
        variant = Variant(find_table, artifact, artifact.guards.load(), executable)
        self.variants.append(variant)
        self._install(variant)

    def _note_cause(self, rivals: list[Variant], arguments: tuple[Any, ...]) -> None:
        cause, self._cause = self._cause, None
        if rivals and (failure := rivals[-1].guards.first_failure(arguments)) is not None:
            cause = f"no longer true: {rivals[-1].artifact.guards.tests[failure]}"
        if cause:
            self.journal.note_recompile(cause)

    def _install(self, variant: Variant) -> None:
        on_exit = functools.partial(self.on_exit, variant)
        if (table := variant.table) is not None:
            type(table).add(table, variant.guards, variant.executable, on_exit)

    def _stop_compiling(self, table: Any) -> None:
        """Whatever no variant admits now runs in CPython, with no more misses."""
        kept = self.variants_of(table)
        table.runs_in_cpython = not any(variant.executable for variant in kept)
        type(table).add(table, Guards().finish().load(), None, None)
        for variant in kept:
            self._install(variant)

    def drop(self, variant: Variant, cause: str | None) -> None:
        with compile_lock():
            if variant in self.variants:
                self.variants.remove(variant)
                variant.uninstall()
                self._cause = cause

    def close(self, function: _native.CallTable) -> None:
        """Let go of the program's objects, which would else wait for the collector.

        The collector may have cleared the weak references to a function that a finaliser revives.
        """
        for variant in self.variants:
            if variant.table is None:
                variant.find_table = lambda: function
            variant.uninstall()
        self.variants.clear()
        self.profile.forget_inputs()

    def _drop_observers(self) -> None:
        for variant in [variant for variant in self.variants if variant.artifact.observes]:
            self.drop(variant, Reason.LEARNED.cause)

    def _drop_all(self) -> None:
        for variant in list(self.variants):
            self.drop(variant, Reason.FRAME.cause)

    def learn(self, variant: Variant, exit: TakenExit, values: tuple[Any, ...], count: int) -> bool:
        """Note the `count`th use of an exit. True if the variant is now stale."""
        return self.policy.learn(self.profile, variant.artifact, exit, values, count)

    def on_exit(self, variant: Variant, raw: _native.Exit, arguments: Any) -> _native.Continue:
        policy = self.policy
        policy.note_exit()
        for entry in list(self._entries.values()):
            entry.note_exit(variant.table, raw.work)
        exit, error = variant.artifact.exits[raw.number], raw.error
        raise_if_underivable(exit.reason, exit.where, exit.detail, error)
        values = values_of(exit, raw.values)
        if error is not None:
            exit = replace(exit, reason=Reason.RAISE)
        event = Event(exit.reason, exit.where, exit.detail)
        if exit.reason.is_break:
            policy.report(event, exit.site)
        else:
            self.journal.note(event)
        variant.taken[raw.number] += 1
        count = variant.taken[raw.number]
        if error is None and self.learn(variant, exit, values, count):
            self.drop(variant, str(event))
            table = variant.table
            if table is not None and (again := policy.restart(table, variant.artifact, arguments)):
                return again
        frames = rebuild(exit.state, values, raw.inspection and raw.inspection.materialiser)
        if exit.reason.is_break and variant in self.variants:
            self._after_break(variant, frames[-1], count)
        elif count % _EXITS_PER_REVIEW == 0 and self._mostly_exits(variant):
            if self._retire_unless_others_gain(variant):
                self.journal.note(Event(Reason.UNPROFITABLE, exit.where, "most calls leave here"))
        if raw.inspection:
            raw.inspection.write_back(frames)
        return self._resume(frames, error, stays=bool(raw.inspection))

    def _resume(
        self, frames: list[resume.Frame], error: BaseException | None = None, stays: bool = False
    ) -> _native.Continue:
        self.policy.before_resuming(frames)
        comes_back = self.policy.uses_osr and not stays
        return resume.resume(frames, error, self.reenter if comes_back else None)

    def _after_break(self, variant: Variant, frame: resume.Frame, count: int) -> None:
        """Capture what follows the break, or stop coming this way if nothing gains by it."""
        if not self.policy.follows_break(frame, count):
            return
        instructions = decode(frame.code).instructions
        step = instructions[frame.index]
        # What was loaded may look at this frame when it is called, or be written through.
        is_needed_later = step.opcode is Opcode.LOAD_ATTRIBUTE
        if step.target is None and not is_needed_later and frame.index + 1 < len(instructions):
            frame.reenter_at = frame.index + 1
        if count >= HOT_EXITS:
            self._retire_unless_others_gain(variant)

    def _mostly_exits(self, variant: Variant) -> bool:
        if self.policy.is_whole or variant.executable is None or variant not in self.variants:
            return False
        return bool(2 * variant.taken.total() > variant.executable.runs)

    def _retire_unless_others_gain(self, variant: Variant) -> bool:
        savings = (each.artifact.saving for each in self.variants if each.executable)
        if not self.policy.retires or any(saving > COST_OF_AN_EXIT for saving in savings):
            return False
        variant.executable = None
        self._install(variant)
        return True

    def reenter(
        self,
        code: CodeType,
        table: dict[str, Any],
        index: int,
        names: tuple[str, ...],
        nulls: tuple[bool, ...],
    ) -> Callable[..., Any]:
        return self.policy.osr_entry(Start(code, table, index, names, nulls), self._entry_at)

    def _entry_at(self, start: Start, is_framed: bool = False) -> OsrEntry:
        key = id(start.code), id(start.globals), start.index, start.names, start.nulls
        if key not in self._entries:
            self._entries[key] = OsrEntry(start, self.miss, self._resume, is_framed)
        return self._entries[key]
