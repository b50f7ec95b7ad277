"""Owns a function's variants and its profile, and finds or compiles a variant on a miss.

The C extension tries the guards of each variant in a table. If none passes, it calls `miss`. If
native code leaves by a side exit, it calls `on_exit`, and runs the tail call that this returns.
Nothing of the compiler is imported until an artifact is missing from the cache.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from pijit import settings
from pijit.bytecode.start import Start
from pijit.driver.artifact import Artifact
from pijit.driver.caching.artifacts import obtain
from pijit.driver.journal import Event
from pijit.driver.policy import Policy
from pijit.driver.tiering.tier import Tier
from pijit.driver.tiering.units import Units
from pijit.driver.variants import Variant, Variants
from pijit.driver.waiting import announcing_delay
from pijit.errors import CompilerError, Error, GradientError, Reason
from pijit.profiling.profile import Profile, Speculation
from pijit.runtime import _native
from pijit.runtime.locking import compile_lock, is_optimising

if TYPE_CHECKING:
    from pijit.driver.exits import Exits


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


def _log(start: Start, artifact: Artifact[Any], wait: float) -> None:
    estimate = artifact.estimate
    bargain = f"{estimate.share:.0%} saved for a build of {estimate.build_seconds:.2f} s"
    verdict = f"{bargain}: built" if artifact.code else f"{bargain}: waits for {wait:.2f} s of work"
    if artifact.refusal:
        verdict = f"stopped: {artifact.refusal.detail or 'it needs a profile'}"
    name, seconds = start.code.co_qualname, artifact.capture_seconds
    settings.log.debug("%s at %d: captured in %.2f s; %s", name, start.index, seconds, verdict)


class Dispatcher:
    """Serves one function: the table of its own entry, and that of each OSR entry.

    A decorated function's dispatcher makes the `units` that those beneath it share.
    """

    def __init__(self, policy: Policy, units: Units | None = None) -> None:
        self.policy, self.journal = policy, policy.journal
        self.units = units or Units(self._make_unit, policy)
        self.profile = Profile(self._drop_observers, self._drop_all, self.journal.reached)
        self.profile.seen, self.profile.iterations = self.units.seen, self.units.iterations
        self.profile.stored, self.profile.forms = self.units.stored, self.units.forms
        for speculation in policy.refuted:
            self.profile.refute(speculation)
        self.variants = Variants(self.on_exit)
        self.tier = Tier(self.units, policy, self.profile, self.variants, self._reenter)
        self._exits: Exits | None = None
        self._definitions: set[int] = set()
        self._misses = 0

    def _make_unit(self, start: Start) -> Tier:
        unit = Dispatcher(self.policy.beneath(), self.units)
        table = _native.Entry(lambda table, arguments: unit.miss(table, start, arguments))
        table.runs_under_tracers = settings.strict()
        unit.variants.silence(table)
        unit.tier.serve(table, start)
        return unit.tier

    def miss(self, table: Any, start: Start, arguments: tuple[Any, ...]) -> bool:
        """Add a variant for these arguments to the table. False leaves this one call to CPython."""
        policy, before = self.policy, self._misses
        if is_optimising() or not policy.admits(table, start, arguments):
            return False
        with _compiling(), announcing_delay(start):
            if self._misses > before:
                return True  # another thread has compiled meanwhile
            if not start.index:
                self.tier.serve(table, start)
            try:
                with policy.compiling(), self.units.budget.metering():
                    return self._add(table, start, arguments)
            except Exception as error:
                is_fault = isinstance(error, CompilerError) or not isinstance(error, Error)
                if settings.strict() or not (is_fault and policy.tolerates_faults):
                    raise
                settings.log.debug("compiler fault", exc_info=True)
                event = Event(Reason.FAULT, start.where, f"{type(error).__name__}: {error}")
            finally:
                self._misses += 1
            return self._refuse(table, start, event)

    def _add(self, table: Any, start: Start, arguments: tuple[Any, ...]) -> bool:
        policy, tier, rivals = self.policy, self.tier, self.variants.of(table)
        is_edited = bool(rivals) and rivals[-1].is_superseded(arguments)
        if wait := tier.wait_to_capture(start, is_edited):
            tier.postpone(table, start, wait)
            return False
        if not self._make_room(rivals, arguments):
            detail = f"more than {policy.most_variants} variants of {start.code.co_name}"
            return self._refuse(table, start, Event(Reason.LIMIT, start.where, detail))
        self._note_cause(rivals, arguments)
        artifact, wait = self._obtain(start, arguments)
        tier.charge(start, artifact)
        _log(start, artifact, wait)
        if artifact.refusal:
            return self._after_refusal(table, start, artifact)
        may_retry = wait == math.inf and not policy.is_eager
        if may_retry and (tier.narrow(table, start) or tier.widen(table, start, artifact.estimate)):
            return False
        if 0 < wait < math.inf:
            tier.postpone(table, start, wait)
            return False
        self._forgive_edit(artifact)
        self._load(table, artifact)
        if artifact.code is None:
            self.journal.note(Event(Reason.UNPROFITABLE, start.where))
        tier.settle(table, start, artifact)
        return True

    def _load(self, table: Any, artifact: Artifact[Any]) -> None:
        code = artifact.code
        variant = Variant(table, artifact, self.policy.load(code) if code else None)
        self.variants.append(variant)
        self.variants.install(variant)

    def _obtain(self, start: Start, arguments: tuple[Any, ...]) -> tuple[Artifact[Any], float]:
        """Also how long CPython is to go on before a graph is built, if it was not."""
        self.units.note_iterations()
        wait_for = functools.partial(self.tier.wait_to_build, start)
        order = start, arguments, self.profile, self.policy, self.tier.effort(start)
        try:
            artifact = obtain(*order, lambda estimate: not wait_for(estimate))
        except GradientError:
            if not self.policy.retreat(self.profile):
                raise
            artifact = obtain(*order, lambda estimate: not wait_for(estimate))
        if artifact.has_lost_structs:
            self.profile.refute(Speculation.STRUCTS)
        if artifact.code or artifact.refusal:
            return artifact, 0
        return artifact, wait_for(artifact.estimate) or math.inf

    def _make_room(self, rivals: list[Variant], arguments: tuple[Any, ...]) -> bool:
        policy = self.policy
        if len(rivals) >= policy.most_variants:
            dead = [variant for variant in rivals if variant.is_superseded(arguments)]
            for variant in dead or (rivals[:1] if policy.evicts else ()):
                self.variants.drop(variant, Reason.LIMIT.cause)
            if not (dead or policy.evicts):
                return False
        return policy.captures < policy.most_compiles

    def _forgive_edit(self, artifact: Artifact[Any]) -> None:
        """The limit on compiles is for code that never settles, and not for a program that is being
        edited, as in a notebook."""
        definitions = hash(artifact.guards.definitions)
        if self._definitions and definitions not in self._definitions:
            self.policy.captures -= 1
        self._definitions.add(definitions)

    def _note_cause(self, rivals: list[Variant], arguments: tuple[Any, ...]) -> None:
        cause, self.variants.cause = self.variants.cause, None
        if rivals and (failure := rivals[-1].guards.first_failure(arguments)) is not None:
            cause = f"no longer true: {rivals[-1].artifact.guards.tests[failure]}"
        if cause:
            self.journal.note_recompile(cause)

    def _after_refusal(self, table: Any, start: Start, artifact: Artifact[Any]) -> bool:
        why = artifact.refusal
        assert why
        if why.reason is Reason.LEARNED:
            self.policy.note_capture()
            self.tier.postpone(table, start, 0)
            return False
        if why.reason is Reason.LIMIT and self.tier.split(table, start):
            self.policy.report(why)
            return False
        return self._refuse(table, start, why)

    def _refuse(self, table: Any, start: Start, why: Event) -> bool:
        self.policy.report(why)
        if self.policy.gives_up:
            self.tier.give_up(table, start, why.reason)
        return False

    def close(self, function: _native.CallTable) -> None:
        """Let go of the program's objects, which would else wait for the collector."""
        for tier in {self.tier, *self.units.close()}:
            tier.close(function)

    def _drop_observers(self) -> None:
        for variant in [each for each in self.variants if each.executable]:
            if variant.artifact.estimate.observes:
                self.variants.drop(variant, Reason.LEARNED.cause)

    def _drop_all(self) -> None:
        for variant in list(self.variants):
            self.variants.drop(variant, Reason.FRAME.cause)

    @property
    def exits(self) -> Exits:
        if self._exits is None:
            # The first exit may be taken near the recursion limit.
            _native.call_first(functools.partial(importlib.import_module, "pijit.driver.exits"))
            from pijit.driver.exits import Exits

            self._exits = Exits(self.policy, self.variants, self.tier, self.miss)
        return self._exits

    def _reenter(self) -> Callable[..., Any]:
        return self.exits.reenter

    def on_exit(self, variant: Variant, raw: _native.Exit, arguments: Any) -> _native.Continue:
        return self.exits.take(variant, raw, arguments)
