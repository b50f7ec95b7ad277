"""When one function, or one of its loops, moves from CPython to native code.

A decorated function is captured at its first call, and built then if capture knew all its types.
Otherwise CPython runs it, as a stand-in with probes, until it is hot. A function beneath it waits
until it is hot in any case, and until its callers have had their turn. A loop is compiled by itself
only if its frame runs for long, since the function's next call would need a compile of its own.

While a function waits, its table is silenced, so that its calls go to CPython with no miss.
"""

from __future__ import annotations

import inspect
import math
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from types import CodeType
from typing import Any

from pijit.bytecode.start import Start
from pijit.driver.artifact import Artifact, Effort, Estimate, Extent
from pijit.driver.policy import COST_OF_AN_EXIT, Policy
from pijit.driver.tiering.budget import NEVER, SECOND
from pijit.driver.tiering.counts import Counts
from pijit.driver.tiering.efforts import Efforts
from pijit.driver.tiering.units import Units
from pijit.driver.variants import Variant, Variants
from pijit.errors import Reason
from pijit.profiling.profile import Profile, Speculation
from pijit.runtime import _native

# Seconds of work in CPython: until a function is hot, and until a loop in a running frame is.
_HOT, _LONG, _EAGER_LOOP = 0.01, 0.2, 0.00005
# A build this short is not worth a run with probes first.
_CHEAP = 0.1
# In a program that is split, a unit must do this share of the work, or else have worked for so many
# seconds for each of its instructions.
_LEAST_PART, _PROOF = 0.07, 0.0002
_MOST_OF_THE_WORK = 0.6
# After so many seconds of work in CPython, the decorated function is tried whatever its share.
_PATIENCE = 4
# The least share of CPython's time that is worth a build.
_LEAST_SHARE = 0.25
_HOPELESS, _NEARLY_ALL = 0.1, 0.9
# The nanoseconds that a call of native code takes by way of the hook.
_THROUGH_HOOK = 600
# The same from a library's C, where CPython would have had to make a frame of its own.
_AS_CALLBACK = 100
# What a generator's stretch must save, to leave its frame and land again. Each call of Python in
# it, as for an iterator or a closure that outlives it, adds half as much.
_THROUGH_GENERATOR = 1500
# What a call must save under `pijit run`, where it keeps the hook on for all other calls too.
_WHILE_SAMPLED = 2000
# A call that takes CPython no more nanoseconds than this can do with baseline code.
_SHORT = SECOND // 2


def _may_hide_work(artifact: Artifact[Any]) -> bool:
    """Whether a function that is not worth compiling is worth the cost of counting."""
    estimate = artifact.estimate
    return estimate.plain > COST_OF_AN_EXIT or artifact.guards.calls_python or not estimate.returns


class Tier:
    """`reenter()` gives the function by which this one's frames come back to native code."""

    def __init__(
        self,
        units: Units,
        policy: Policy,
        profile: Profile,
        variants: Variants,
        reenter: Callable[[], Callable[..., Any]],
    ) -> None:
        self.profile, self._units, self._budget = profile, units, units.budget
        self._policy, self._variants, self._efforts = policy, variants, Efforts(units.budget)
        self.counts = Counts(
            units, policy, profile, _EAGER_LOOP if policy.is_eager else _LONG, reenter
        )
        self._table: Callable[[], Any] = lambda: None
        self._start: Start | None = None
        self._is_root = self._is_profiled = self._is_refused = self._is_first_try = False
        self._is_tried = False

    def serve(self, table: Any, start: Start) -> None:
        """Told of the function's own entry."""
        if self._start is None or self._start.code is not start.code:
            self.counts.close()
            self._is_root, self._is_first_try = isinstance(table, _native.CallTable), True
            self._table = weakref.ref(table) if self._is_root else lambda: table
            self._start = replace(start, cells=())

    def close(self, function: _native.CallTable) -> None:
        self._variants.close(function)
        self.profile.forget_inputs()
        self.counts.close()

    # While CPython runs.

    def _count(self, probes: bool = False) -> bool:
        """From now on the hook sees the function's frames and those beneath. False if it cannot."""
        start, table, counts = self._start, self._table(), self.counts
        if not self._policy.is_tiered or start is None or table is None:
            return False
        if counts.counter is None:
            counts.open(start, self._is_root, self._on_hot)
            if self._is_root:
                self._units.open(self, start.globals)
                type(table).monitor_with(table, self._units.monitor)
        if probes and not (counts.has_stand_in or self._is_profiled):
            counts.use_stand_in()
        return True

    def count_calls(self) -> None:
        """Wait for a function that has just been met to be hot."""
        self._count(probes=bool(self._start and self._units.may_probe(self._start.code)))
        self.counts.wake_after(_HOT)

    def count_steps(self) -> None:
        """A generator function has just been met. Only stretches of its frames can be compiled."""
        self._is_first_try, self._is_refused = False, True
        self._count()
        self.counts.follow_generators(is_root=False)

    def iterations(self) -> Iterable[tuple[Hashable, float]]:
        return self.counts.iterations()

    @property
    def counter(self) -> _native.FunctionCounter | None:
        return self.counts.counter

    def is_apart(self) -> bool:
        """Whether the function will take no large callee into its own unit."""
        extent = self._start and self._efforts.of(self._start, is_loop=False).extent
        return self._is_refused or extent is Extent.SHALLOW

    def is_awaited(self) -> bool:
        return self._is_first_try and 0 < self.counts.age < 1.25 * _LONG

    def _on_hot(self) -> None:
        counts, table = self.counts, self._table()
        if counts.has_probed_enough:
            self._stop_probing()
        elif self._is_refused or table is None:
            self._review_stand_in()
        elif not (self._is_profiled or counts.own or self._is_root):
            self._count(probes=True)
            self._is_profiled = not counts.has_stand_in
            counts.wake_after(_HOT)
        elif self._waits_for_caller() or self._leaves_it_to_callees():
            counts.wake_after(max(_HOT / 2, counts.worked() / 8))
        elif not (self._is_root or self._has_long_calls()):
            self._stop_probing()
            self._is_first_try = False
            counts.wake_after(math.inf)
        elif counter := counts.counter:
            self._stop_probing()
            self._expect_other_sizes()
            counts.wake_after(math.inf if self._is_root else _HOT)
            self._variants.unsilence(table)
            counter.table = None if self._is_root else table

    def _expect_other_sizes(self) -> None:
        """A recursion divides its data, and may be hot before it has left its first piece."""
        is_fixed = self.profile.holds(Speculation.FIXED_SIZES)
        if is_fixed and not self._is_root and self._units.partition.recursive:
            self.profile.refute(Speculation.FIXED_SIZES)

    def _waits_for_caller(self) -> bool:
        """A library that calls this function would keep it out of its caller's unit."""
        counter, units = self.counter, self._units
        if counter and counter.is_callback:
            return False
        if counter and units.is_split:
            return units.partition.is_inlined(counter) and self.counts.worked() < 2 * _LONG
        return units.is_awaited_above(self)

    def _entry_cost(self) -> int:
        is_callback = self.counts.counter and self.counts.counter.is_callback
        return _AS_CALLBACK if is_callback else _THROUGH_HOOK

    def _has_long_calls(self) -> bool:
        return self.counts.per_call >= 2 * self._entry_cost()

    def _stop_probing(self) -> None:
        self._is_profiled = True
        self.counts.stop_probing()

    def _leaves_it_to_callees(self) -> bool:
        """Whether the program is split, and this function's part of it does little of the work."""
        if not (self.counter and self._units.is_split):
            return False
        if self._is_root and self.counts.worked() > _PATIENCE:
            return False
        self._stop_probing()
        worked = self._worked_as_unit()
        if worked < _HOT or not self._is_large_part(worked):
            return True
        return worked < _LONG / 2 and self._units.has_better_unit(self.counter)

    def is_untried_unit(self) -> bool:
        counter = self.counter
        if not counter or self._is_root or self._is_tried or self._is_refused:
            return False
        is_hot = self._is_large_part(self._worked_as_unit())
        return self._has_long_calls() and is_hot and not self._units.partition.is_inlined(counter)

    def _is_large_part(self, worked: float) -> bool:
        assert self.counter
        is_proven = worked > _PROOF * self._units.partition.size_of(self.counter)
        return is_proven or self._budget.part(worked) >= _LEAST_PART

    def _worked_as_unit(self, start: Start | None = None) -> float:
        """The seconds that CPython has spent on what would be compiled from this start point."""
        worked = self.counts.worked(start)
        if not (self.counter and self._budget.is_split):
            return worked
        return min(worked, self._units.partition.work_of(self.counter) / SECOND)

    def _review_stand_in(self) -> None:
        """A function that is to have no code needs its loop counters only while a loop may."""
        self._stop_probing()
        if not self.counts.has_promising_loop():
            self.counts.drop_stand_in()
        self.counts.wake_after(math.inf)

    def note_exit(self, codes: Sequence[CodeType], is_stale: bool) -> None:
        """These frames go on in CPython. If their code is stale, they show what to compile next."""
        self._count()
        self._is_profiled |= is_stale
        if is_stale:
            self.counts.stop_probing()
        for instruments in map(self.counts.of, {id(code): code for code in codes}.values()):
            if is_stale:
                instruments.start_probing()
            for loop in instruments.loops.values():
                loop.spent += COST_OF_AN_EXIT

    def loses_by_exits(self, variant: Variant) -> bool:
        """Whether the exits of the function's own code cost more than it saves, as counted."""
        if variant.table is not self._table() or not self.counts.per_call:
            return False
        gain = variant.artifact.estimate.share * self.counts.per_call * variant.executable.runs
        return bool(variant.taken.total() * COST_OF_AN_EXIT > gain)

    # On a miss.

    def _is_loop(self, start: Start) -> bool:
        return self.counts.loop_at(start) is not None

    def _may_profile(self, start: Start) -> bool:
        policy = self._policy
        return policy.is_tiered and not (self._is_profiled or policy.is_eager or start.index)

    def effort(self, start: Start) -> Effort:
        if not self._policy.is_tiered:
            return Effort()
        effort = self._efforts.of(start, self._is_loop(start))
        if self.counter and effort.extent in (Extent.REGION, Extent.LOOP):
            effort = effort._replace(part=self._units.partition.part_of(self.counter))
        if self.counter:
            effort = effort._replace(recursive=self._units.partition.recursive)
        effort = effort._replace(may_profile=self._may_profile(start))
        if self._policy.is_eager or self._policy.is_sampled:
            return effort
        is_short = not start.index and self.counts.has_returned and self.counts.per_call < _SHORT
        return effort._replace(has_short_calls=is_short)

    def wait_to_capture(self, start: Start, is_edited: bool) -> float:
        """The seconds of work in CPython before a capture is worth a try."""
        if is_edited:
            self._budget.spent = 0
        if self._policy.is_eager or not self._policy.is_tiered:
            return 0
        loop = self.counts.loop_at(start)
        is_taken_over = self._policy.is_sampled and loop and not loop.count
        if loop and not is_taken_over:
            # The function's next call, or its caller's, is likely to come soon.
            is_next = self._is_first_try or bool(
                self._start and self._efforts.is_brief(self._start)
            )
            is_young = not self._is_refused and 0 < self.counts.age < _LONG / 2
            if (is_next and is_young) or self._waits_for_caller():
                return _LONG / 4
            self._stop_probing()
            self.counts.of(start.code).stop_probing()
            if self._leaves_it_to_callees():
                return _LONG / 2
        worked = self._worked_as_unit(start) if self._is_profiled else 0
        part, seconds = self._budget.part(worked), self._efforts.seconds(start, bool(loop))
        wait = self._budget.wait_to_capture(seconds, part)
        if self.counter and part > _MOST_OF_THE_WORK and not (self._is_tried or self._is_root):
            # Whatever its callers' tries have lost, it is the program's best hope.
            proof = 2 * _PROOF * self._units.partition.size_of(self.counter)
            wait = min(wait, max(proof - worked, 0))
        return wait

    def _repays(self, start: Start, estimate: Estimate) -> bool:
        """A generator's stretch is judged by its counted work, as it is paid for at each item."""
        if self._policy.is_eager or not (work := self.counts.per_stretch(start)):
            return self._policy.repays(estimate, start)
        return estimate.share * work >= _THROUGH_GENERATOR * (1 + estimate.calls / 2)

    def wait_to_build(self, start: Start, estimate: Estimate) -> float:
        """The same for a graph that has been captured. It is infinite if that would never pay."""
        policy, counts = self._policy, self.counts
        if self._may_profile(start):
            if not estimate.returns or (estimate.guesses and estimate.build_seconds > _CHEAP):
                return _HOT
        if not self._repays(start, estimate):
            return math.inf
        if policy.is_eager or not policy.is_tiered:
            return 0
        if not (start.index or estimate.returns) and estimate.saving < COST_OF_AN_EXIT:
            # It is only the way to the code after its break, which a loop's counter finds too.
            is_long = counts.per_call > 10 * COST_OF_AN_EXIT
            has_loops = bool(counts.own and counts.own.loops)
            return 0 if self._is_root and is_long and not has_loops else math.inf
        is_beneath = not (self._is_root or start.index)
        if is_beneath and self._gain(estimate) < 1.5 * self._entry_cost():
            return math.inf
        if estimate.share < _LEAST_SHARE:
            return math.inf
        if policy.is_sampled and not start.index and estimate.saving < _WHILE_SAMPLED:
            return math.inf
        is_asked_for = policy.is_sampled or self._is_whole_program(start)
        return self._budget.wait_to_build(estimate, self._worked_as_unit(start), is_asked_for)

    def _gain(self, estimate: Estimate) -> float:
        """The nanoseconds saved in a call. What CPython counted includes the opaque callees."""
        counted, counter = self.counts.per_call, self.counter
        if estimate.calls_python and counter:
            own = self._units.partition.work_of(counter)
            counted = min(counted, own / max(counter.outer_calls, 1))
        return estimate.gain(counted)

    def _is_whole_program(self, start: Start) -> bool:
        return self._is_root and not (self._is_loop(start) or self._budget.is_split)

    def charge(self, start: Start, artifact: Artifact[Any]) -> None:
        built, self._is_tried = artifact.estimate if artifact.code else None, True
        seconds = artifact.capture_seconds + (built.build_seconds if built else 0)
        worked = self._worked_as_unit(start)
        part = 1 if self._is_whole_program(start) else self._budget.part(worked)
        # A function's second variant saves nothing more than its first.
        is_first = not any(variant.executable for variant in self._variants)
        self._budget.charge(seconds, built.share * part * is_first if built else None)
        self._units.repartition()

    # After a miss that gave no code.

    def postpone(self, table: Any, start: Start, seconds: float) -> None:
        """Leave the calls that miss to CPython, until it has done so much more work there."""
        if loop := self.counts.loop_at(start):
            loop.threshold = loop.spent + int(SECOND * seconds) + 1
            return
        self._variants.silence(table)
        if not start.index and self._count(probes=True):
            self._is_first_try &= not self._is_profiled
            self.counts.wake_after(max(seconds, _HOT))

    def split(self, table: Any, start: Start) -> bool:
        """After a capture that was over its budget, wait to make the next try, if there is one."""
        if self._may_profile(start):
            self._budget.has_failed = True
            self.postpone(table, start, 0)
            return True
        wait = (
            self._efforts.fail(start, self._is_loop(start)) if self._policy.is_tiered else math.inf
        )
        if wait < math.inf:
            self._is_first_try = False
            self.postpone(table, start, wait)
        return wait < math.inf

    def widen(self, table: Any, start: Start, estimate: Estimate) -> bool:
        """A function is not worth a build. True if it may be, later, with the callees it lacks."""
        part = self.effort(start).part
        if start.index or not (self._is_root and estimate.calls_python and part and part.called):
            return False
        self._is_first_try = False
        self.postpone(table, start, self._efforts.widen(start))
        return True

    def narrow(self, table: Any, start: Start) -> bool:
        """The rest of a function is not worth a build. True if this loop alone is to be tried."""
        if not self._is_loop(start):
            return False
        instruments = self.counts.of(start.code)
        if start.index in instruments.resumptions:  # a stretch has no loop to be cut down to
            return False
        if len(instruments.loops) == 1 or self.effort(start).extent is Extent.LOOP:
            return False
        self._efforts.take_loops_alone(start)
        self.postpone(table, start, _HOT)
        return True

    def give_up(self, table: Any, start: Start, reason: Reason) -> None:
        """Nothing more is to be compiled for this table."""
        self._variants.silence(table)
        if loop := self.counts.loop_at(start):
            self._refuse_loop(loop)
        elif not start.index:
            # For any other reason, its frame may be looked at.
            self.fall_back(may_stand_in=reason in (Reason.UNPROFITABLE, Reason.LIMIT))
            self._is_refused = True
            if start.code.co_flags & inspect.CO_GENERATOR:
                self.counts.follow_generators(self._is_root)
            if self.counts.counter and table.runs_in_cpython:
                self.counts.counter.table = None

    def fall_back(self, may_stand_in: bool = True) -> None:
        """The function is not worth compiling as a whole. Its callees and its loops may be."""
        self._is_first_try = False
        self._efforts.take_loops_alone()
        self._is_refused = not any(each.executable for each in self._variants.of(self._table()))
        if self._count(probes=may_stand_in and self._is_refused) and self._is_refused:
            self.counts.wake_after(1.5 * _LONG)
        if not may_stand_in:
            self.counts.drop_stand_in()

    def _refuse_loop(self, loop: _native.LoopCounter) -> None:
        loop.threshold = NEVER
        self._efforts.take_loops_alone()
        if self._is_refused:
            self._review_stand_in()

    # After a miss that gave a variant.

    def settle(self, table: Any, start: Start, artifact: Artifact[Any]) -> None:
        """The variant has no code if that would not pay."""
        if loop := self.counts.loop_at(start):
            self._settle_loop(loop, artifact)
        elif start.index:
            return
        elif artifact.code:
            self._settle_function(table, artifact)
        elif not self._is_root:
            self._rule_out_callees(start, artifact)
            self.give_up(table, start, Reason.UNPROFITABLE)
        elif _may_hide_work(artifact):
            self._rule_out_callees(start, artifact)
            self.fall_back()

    def _rule_out_callees(self, start: Start, artifact: Artifact[Any]) -> None:
        """One that does nearly all the work of a hopeless graph would give that graph again."""
        estimate, least = artifact.estimate, _NEARLY_ALL * self.counts.worked()
        is_whole = self._efforts.of(start, is_loop=False).extent is Extent.WHOLE
        if least and is_whole and estimate.returns and estimate.share < _HOPELESS:
            for callee in self._units.members_among(artifact.guards.definitions):
                callee.give_up_if_worked(least)

    def give_up_if_worked(self, seconds: float) -> None:
        if self._start and not (self._is_root or self._is_tried) and self.counts.worked() > seconds:
            self.give_up(self._table(), self._start, Reason.UNPROFITABLE)

    def _settle_loop(self, loop: _native.LoopCounter, artifact: Artifact[Any]) -> None:
        if not artifact.code:
            return self._refuse_loop(loop)
        loop.has_code, loop.threshold = True, loop.spent + COST_OF_AN_EXIT
        counter = self.counts.counter
        if counter and counter.threshold < NEVER and not self._is_refused:
            # Later calls come in by this loop. The function's entry has little more to gain, unless
            # it could keep native the containers that CPython has made on the way here.
            self._is_first_try = False
            wait = max(_LONG, artifact.estimate.build_seconds / 4)
            self.counts.wake_after(0 if artifact.estimate.guesses else wait)

    def _settle_function(self, table: Any, artifact: Artifact[Any]) -> None:
        self._is_first_try = self._is_refused = False
        for loop in self.counts.loops():
            loop.spent = min(loop.spent, loop.threshold // 4)
        if self._is_root and artifact.guards.calls_python:
            self._count()
        elif not self._is_root and (counter := self.counts.counter):
            counter.needs_frames |= artifact.estimate.needs_frames
            counter.gain = int(self._gain(artifact.estimate) - self._entry_cost())
            self._variants.silence(table)  # another variant must be hot by itself
