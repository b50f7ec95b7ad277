"""When one function, or one of its loops, moves from CPython to native code.

A decorated function is captured at its first call, and built then if capture knew all its types.
Otherwise CPython runs it, as a stand-in with probes, until it is hot. A function beneath it waits
until it is hot in any case. A loop is compiled by itself only if its frame runs for long, since
the function's next call would need a compile of its own.

A unit that is over its budget is split. Its callees are left to units of their own, and then its
loops. What cannot be split is tried with more time, once CPython has spent much more on it.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from types import CodeType
from typing import TYPE_CHECKING, Any

from pijit.bytecode.start import Start
from pijit.driver.artifact import Artifact, Effort, Estimate, Extent
from pijit.driver.policy import COST_OF_AN_EXIT, Policy
from pijit.driver.tiering.budget import NEVER, SECOND
from pijit.driver.tiering.units import PROGRAM, TRANSPARENT, Units
from pijit.driver.variants import Variants
from pijit.errors import Error, Reason
from pijit.profiling.profile import Profile
from pijit.runtime import _native

if TYPE_CHECKING:
    from pijit.driver.tiering.instruments import Instruments

# Seconds of work in CPython: until a function is hot, and until a loop in a running frame is.
_HOT, _LONG, _EAGER_LOOP = 0.01, 0.1, 0.00005
# Probes have seen enough after so many calls. A call this short is then given no loop counters.
_PROBED_CALLS, _SHORT_CALL = 500, 50_000
# A build this short is not worth a run with probes first.
_CHEAP = 0.1
# A function that does less than this share of its work itself waits for its callees.
_OWN_SHARE = 0.3
# The least share of CPython's time that is worth a build.
_LEAST_SHARE = 0.25
# In nanoseconds: a call, each byte of code with no probes, and a call by way of the hook.
_CALL, _BYTE, _THROUGH_HOOK = 60, 1, 150

# Seconds for a capture: at first, and once any capture beneath the decorated function has failed.
_CAPTURE, _BRIEF_CAPTURE = 0.35, 0.1
# The later tries at a function and at a loop, each made when the one before is over its budget.
_OF_FUNCTION = (
    Effort(_BRIEF_CAPTURE, Extent.SHALLOW),
    *(Effort(_CAPTURE * 4**n) for n in range(4)),
    Effort(),
)
_OF_LOOP = (
    Effort(_BRIEF_CAPTURE, Extent.SHALLOW),
    Effort(_BRIEF_CAPTURE, Extent.LOOP),
    *(Effort(_CAPTURE * 4**n, Extent.LOOP) for n in range(3)),
)
# A longer try waits until the unit has worked this many times as long in CPython.
_WORK_PER_CAPTURE, _LONGEST_CAPTURE = 3, 100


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
        self._policy, self._variants, self._reenter = policy, variants, reenter
        self._table: Callable[[], Any] = lambda: None
        self._start: Start | None = None
        self._counter: _native.FunctionCounter | None = None
        self._instruments: dict[int, Instruments] = {}
        self._tries: dict[Hashable, Sequence[Effort]] = {}
        self._first_of_loops: Effort | None = None
        self._is_root = self._is_profiled = self._is_refused = self._is_first_try = False

    def serve(self, table: Any, start: Start) -> None:
        """Told of the function's own entry."""
        if self._start is None or self._start.code is not start.code:
            self._is_root = isinstance(table, _native.CallTable)
            self._table = weakref.ref(table) if self._is_root else lambda: table
            self._start, self._counter = Start(start.code, start.globals), None
            self._is_first_try = True

    def close(self, function: _native.CallTable) -> None:
        self._variants.close(function)
        self.profile.forget_inputs()
        if self._counter:
            self._counter.on_hot = self._counter.table = self._counter.stand_in = None

    # Counting.

    def _open(self) -> _native.FunctionCounter | None:
        """The function's counter. From now on the hook sees its frames, and those beneath."""
        start, table = self._start, self._table()
        if self._counter or not self._policy.is_tiered or start is None or table is None:
            return self._counter
        counter = self._counter = self._units.add(start.code, start.globals, PROGRAM)
        counter.cost, counter.on_hot = _CALL + _BYTE * len(start.code.co_code), self._on_hot
        counter.is_root = self._is_root
        if self._is_root:
            self._units.open(self, start.globals)
            type(table).monitor_with(table, self._units.monitor)
        return counter

    def count_calls(self) -> None:
        """Wait for a function that has just been met to be hot."""
        if self._open() and self._start and self._units.may_probe(self._start.code):
            self._stand_in()
        self._wake_after(_HOT)

    def instruments_of(self, code: CodeType) -> Instruments:
        code = self._policy.resumed_as(code)
        if id(code) not in self._instruments:
            from pijit.bytecode.decode import decode
            from pijit.driver.tiering.instruments import Instruments

            threshold = int(SECOND * (_EAGER_LOOP if self._policy.is_eager else _LONG))
            made = Instruments(decode(code), self.profile, self._units.monitor, threshold)
            self._instruments[id(code)] = made
        return self._instruments[id(code)]

    def loop_at(self, start: Start) -> _native.LoopCounter | None:
        return self.instruments_of(start.code).loops.get(start.index) if start.index else None

    def _own_instruments(self) -> Instruments | None:
        return self._instruments.get(id(self._start.code)) if self._start else None

    def _stand_in(self) -> None:
        """Have the hook run instrumented code for the function, if nothing could tell."""
        from pijit.deopt.resume_code import stand_in

        assert self._start and self._counter
        try:
            instruments = self.instruments_of(self._start.code)
        except Error:
            return
        made = stand_in(
            instruments.decoded, self._start.globals, self._reenter(), instruments.counters
        )
        if made:
            self._units.add(made.__code__, None, TRANSPARENT)
        self._counter.stand_in = made
        if made and instruments.is_probing:
            self._counter.most_calls = self._counter.calls + _PROBED_CALLS

    def _worked(self, start: Start | None = None) -> float:
        """The seconds that CPython has spent in a loop, or else in the function."""
        if start and (loop := self.loop_at(start)):
            return loop.spent / SECOND
        return (self._counter.spent / SECOND + self._age()) if self._counter else 0

    def _age(self) -> float:
        """Of the outermost call that is running in CPython."""
        counter = self._counter
        is_running = counter and counter.active
        return self._budget.work - counter.entered_at / SECOND if counter and is_running else 0

    def is_awaited(self) -> bool:
        return self._is_first_try and 0 < self._age() < 1.5 * _LONG

    def _wake_after(self, seconds: float) -> None:
        if counter := self._counter:
            counter.threshold = int(min(SECOND * (self._worked() + seconds), NEVER))
            if self._is_root:
                self._units.monitor.is_waiting = seconds < math.inf or bool(counter.stand_in)

    def _on_hot(self) -> None:
        counter, table = self._counter, self._table()
        assert counter
        if counter.calls >= counter.most_calls:
            self._stop_probing()
        elif self._is_refused or table is None:
            self._wake_after(math.inf)
            self._review_stand_in()
        elif not (self._is_profiled or self._own_instruments() or self._is_root):
            self._stand_in()
            self._is_profiled = not counter.stand_in
            self._wake_after(_HOT)
        elif self._units.is_awaited_above(self):
            self._wake_after(_HOT / 2)
        elif self._leaves_it_to_callees():
            self._wake_after(_HOT)
        else:
            self._stop_probing()
            self._wake_after(math.inf if self._is_root else _HOT)
            self._variants.unsilence(table)
            counter.table = None if self._is_root else table

    def _stop_probing(self) -> None:
        """The function's calls are counted from now on at what they have cost so far."""
        self._is_profiled, counter, instruments = True, self._counter, self._own_instruments()
        if counter is None:
            return
        counter.most_calls, calls = NEVER, max(counter.calls, 1)
        if counter.stand_in and instruments and instruments.is_probing:
            counter.cost, counter.stand_in = _CALL + instruments.stop_probing() // calls, None
            if instruments.loops and self._worked() * SECOND > _SHORT_CALL * calls:
                self._stand_in()
            else:
                counter.cost += instruments.work_in_loops // calls

    def _leaves_it_to_callees(self) -> bool:
        """Once a capture has been too large, units are sought from the bottom up: a function waits
        until it is hot by its own work, without that of its callees."""
        counter, instruments = self._counter, self._own_instruments()
        if not (counter and self._budget.has_failed):
            return False
        self._stop_probing()
        in_loops = instruments.work_in_loops if instruments and counter.stand_in else 0
        own = (counter.cost * counter.calls + in_loops) / SECOND
        return own < min(_OWN_SHARE * self._worked(), 3 * _HOT)

    def _review_stand_in(self) -> None:
        """A function with no code of its own needs its loop counters only while a loop may."""
        counter, instruments = self._counter, self._own_instruments()
        if not (counter and counter.stand_in and instruments):
            return
        self._stop_probing()
        least = counter.spent // 4
        loops = instruments.loops.values()
        if not any(
            loop.has_code or (loop.threshold < NEVER and loop.spent > least) for loop in loops
        ):
            counter.cost += instruments.work_in_loops // max(counter.calls, 1)
            counter.stand_in = None
            self._wake_after(math.inf if self._is_refused else _LONG)

    def note_exit(self, codes: Sequence[CodeType], is_stale: bool) -> None:
        """These frames go on in CPython. If their code is stale, they show what to compile next."""
        self._open()
        self._is_profiled |= is_stale
        for instruments in map(self.instruments_of, set(codes)):
            if is_stale:
                instruments.start_probing()
            for loop in instruments.loops.values():
                loop.spent += COST_OF_AN_EXIT

    # Deciding.

    def _key(self, start: Start) -> Hashable:
        return id(start.code), start.index

    def effort(self, start: Start) -> Effort:
        if not self._policy.is_tiered:
            return Effort()
        first = Effort(_BRIEF_CAPTURE if self._budget.has_failed else _CAPTURE)
        if self.loop_at(start):
            return self._tries.get(self._key(start), [self._first_of_loops or first])[0]
        effort = self._tries.get(self._key(start), [first])[0]
        return effort._replace(may_profile=self._may_profile(start))

    def _may_profile(self, start: Start) -> bool:
        return not (self._is_profiled or self._policy.is_eager or start.index)

    def _is_next(self) -> bool:
        """Whether the function's own entry is soon to be tried."""
        tries = self._tries.get(self._key(self._start)) if self._start else None
        is_brief = tries is not None and tries[0].seconds == _BRIEF_CAPTURE
        return not self._is_refused and (self._is_first_try or is_brief)

    def wait_to_capture(self, start: Start, is_edited: bool) -> float:
        if is_edited:
            self._budget.spent = 0
        if not self._policy.is_tiered or self._policy.is_eager:
            return 0
        if self.loop_at(start):
            # The function's next call, or its caller's, is likely to come soon.
            is_young = self._is_next() and 0 < self._age() < _LONG / 2
            if is_young or self._units.is_awaited_above(self):
                return _LONG / 4
            self._stop_probing()
            self.instruments_of(start.code).stop_probing()
            if self._leaves_it_to_callees():
                return _LONG / 2
        seconds = min(self.effort(start).seconds, _LONGEST_CAPTURE)
        return self._budget.wait_to_capture(seconds)

    def wait_to_build(self, start: Start, estimate: Estimate) -> float:
        """The seconds of work in CPython after which a graph is worth building. It may be never."""
        policy = self._policy
        if policy.is_tiered and self._may_profile(start):
            if not estimate.returns or (estimate.guesses and estimate.build_seconds > _CHEAP):
                return _HOT
        if not policy.repays(estimate, start):
            return math.inf
        if policy.is_eager or not policy.is_tiered:
            return 0
        worked, calls = self._worked(start), self._counter.calls if self._counter else 0
        if not (start.index or estimate.returns) and estimate.saving < COST_OF_AN_EXIT:
            # It is only the way to the code after its break, which a loop's counter finds too.
            has_loops = bool((own := self._own_instruments()) and own.loops)
            is_long = SECOND * worked > 10 * COST_OF_AN_EXIT * calls
            return 0 if is_long and self._is_root and not has_loops else math.inf
        is_slight = not (self._is_root or start.index) and estimate.saving < _THROUGH_HOOK
        if is_slight or estimate.share < _LEAST_SHARE:
            return math.inf
        is_asked_for = self._is_root and not self.loop_at(start)
        return self._budget.wait_to_build(estimate, worked, is_asked_for)

    def charge(self, artifact: Artifact[Any]) -> None:
        built = artifact.estimate if artifact.code else None
        seconds = artifact.capture_seconds + (built.build_seconds if built else 0)
        self._budget.charge(seconds, built if self._is_root else None)

    # What follows a miss.

    def postpone(self, table: Any, start: Start, seconds: float) -> bool:
        """Leave the calls that miss to CPython, until it has done so much more work there."""
        if loop := self.loop_at(start):
            loop.threshold = loop.spent + int(SECOND * seconds)
            return False
        self._variants.silence(table)
        if not start.index and (counter := self._open()):
            self._is_first_try &= not self._is_profiled
            if not (counter.stand_in or self._is_profiled):
                self._stand_in()
            self._wake_after(max(seconds, _HOT))
        return False

    def profile_first(self, table: Any, start: Start, artifact: Artifact[Any]) -> bool:
        """Capture has asked for a profile. If it was long, the next would be over its budget."""
        if artifact.capture_seconds > self.effort(start).seconds / 2 and self.split(table, start):
            return False
        return self.postpone(table, start, 0)

    def split(self, table: Any, start: Start) -> bool:
        """After a capture that was over its budget, wait to make the next try, if there is one."""
        failed, key = self.effort(start), self._key(start)
        tries = _OF_LOOP if self.loop_at(start) else () if start.index else _OF_FUNCTION
        left = [
            each
            for each in self._tries.get(key, tries)
            if each.extent.value > failed.extent.value or each.seconds > failed.seconds
        ]
        if not (left and self._policy.is_tiered):
            return False
        self._budget.has_failed, self._is_first_try, self._tries[key] = True, False, left
        self._first_of_loops = _OF_LOOP[0 if failed.extent is Extent.WHOLE else 1]
        self.postpone(table, start, _WORK_PER_CAPTURE * min(left[0].seconds, _LONGEST_CAPTURE))
        return True

    def settle(self, table: Any, start: Start, artifact: Artifact[Any]) -> None:
        """A variant has been added, which has no code if that would not pay."""
        estimate, loop = artifact.estimate, self.loop_at(start)
        if loop and artifact.code:
            loop.has_code, loop.threshold = True, loop.spent + COST_OF_AN_EXIT
            if self._counter and self._counter.threshold < NEVER and not self._is_refused:
                self._is_first_try = False
                self._wake_after(max(_LONG, estimate.build_seconds / 4))
        elif loop:
            self._refuse_loop(loop)
        elif start.index:
            return
        elif artifact.code:
            self._settle_function(table, artifact)
        elif not self._is_root:
            self.give_up(table, start, Reason.UNPROFITABLE)
        elif (
            estimate.plain > COST_OF_AN_EXIT or artifact.guards.calls_python or not estimate.returns
        ):
            self.fall_back()

    def _settle_function(self, table: Any, artifact: Artifact[Any]) -> None:
        self._is_first_try = False
        for instruments in self._instruments.values():
            for loop in instruments.loops.values():
                loop.spent = min(loop.spent, loop.threshold // 4)
        if self._is_root:
            if artifact.guards.calls_python:
                self._open()
        elif counter := self._counter:
            counter.gain = int(artifact.estimate.share * counter.spent / max(counter.calls, 1))
            self._variants.silence(table)

    def _refuse_loop(self, loop: _native.LoopCounter) -> None:
        loop.threshold = NEVER
        self._first_of_loops = Effort(_BRIEF_CAPTURE, Extent.LOOP)
        if self._is_refused:
            self._review_stand_in()

    def fall_back(self) -> None:
        """The function is not worth compiling as a whole. Its callees and its loops may be."""
        self._is_first_try, self._first_of_loops = False, Effort(_BRIEF_CAPTURE, Extent.LOOP)
        self._is_refused = not any(each.executable for each in self._variants.of(self._table()))
        if (counter := self._open()) and self._is_refused:
            if not (counter.stand_in or self._is_profiled):
                self._stand_in()
            self._wake_after(2 * _LONG)

    def give_up(self, table: Any, start: Start, reason: Reason) -> None:
        """Nothing more is to be compiled for this table."""
        self._variants.silence(table)
        if loop := self.loop_at(start):
            self._refuse_loop(loop)
        elif not start.index:
            self.fall_back()
            self._is_refused = True
            if counter := self._counter:
                if reason is not Reason.UNPROFITABLE and reason is not Reason.LIMIT:
                    counter.stand_in = None  # its frame may be looked at
                if table.runs_in_cpython:
                    counter.table = None
