"""The counts of the work that CPython does in one function, and in the frames that it resumes."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from pijit.bytecode.start import Start
from pijit.driver.policy import Policy
from pijit.driver.tiering.budget import NEVER, SECOND
from pijit.driver.tiering.units import PROGRAM, TRANSPARENT, Units
from pijit.errors import Error
from pijit.profiling.profile import Profile
from pijit.runtime import _native

if TYPE_CHECKING:
    from pijit.driver.tiering.instruments import Instruments

# In nanoseconds: a call, and each byte of code that has had no probes.
_CALL, _BYTE = 60, 1
# Probes have seen enough after so many calls. A call this short is then given no loop counters.
_PROBED_CALLS, _SHORT_CALL = 500, 50_000
# Those of a generator expression also have after so many nanoseconds.
_PROBED_EXPRESSION = 1_000_000


class Counts:
    """The function has no `counter` until the hook is to see its frames. A loop is hot after
    `loop_seconds`, and `reenter()` gives the function by which its frame then leaves CPython."""

    def __init__(
        self,
        units: Units,
        policy: Policy,
        profile: Profile,
        loop_seconds: float,
        reenter: Callable[[], Callable[..., Any]],
    ) -> None:
        self._units, self._policy, self._profile = units, policy, profile
        self._loop_seconds, self._reenter = loop_seconds, reenter
        self._instruments: dict[int, Instruments] = {}
        self._start: Start | None = None
        self._is_probing = False
        # A generator's stand-in holds this list, and counts for as long as it is empty.
        self._is_following, self._is_over = False, list[bool]()
        self._through: Callable[..., Any] | None = None
        self.counter: _native.FunctionCounter | None = None

    def open(self, start: Start, is_root: bool, on_hot: Callable[[], None]) -> None:
        counter = self.counter = self._units.add(start.code, start.globals, PROGRAM)
        counter.cost, counter.on_hot = _CALL + _BYTE * len(start.code.co_code), on_hot
        counter.is_root, self._start = is_root, start

    def close(self) -> None:
        self._is_over.append(True)
        if counter := self.counter:
            counter.on_hot = counter.table = counter.stand_in = self.counter = None

    def of(self, code: CodeType) -> Instruments:
        code = self._policy.resumed_as(code)
        if id(code) not in self._instruments:
            from pijit.bytecode.decode import decode
            from pijit.driver.tiering.instruments import Instruments

            threshold = int(SECOND * self._loop_seconds)
            made = Instruments(decode(code), self._profile, self._units.monitor, threshold)
            self._instruments[id(code)] = made
        return self._instruments[id(code)]

    @property
    def own(self) -> Instruments | None:
        return self._instruments.get(id(self._start.code)) if self._start else None

    def loop_at(self, start: Start) -> _native.LoopCounter | None:
        return self.of(start.code).loops.get(start.index) if start.index else None

    def loops(self) -> list[_native.LoopCounter]:
        return [loop for each in list(self._instruments.values()) for loop in each.loops.values()]

    # What has been counted.

    @property
    def age(self) -> float:
        """The seconds of the outermost call that is running in CPython."""
        counter = self.counter
        if not (counter and counter.active):
            return 0
        return (self._units.monitor.work - counter.entered_at) / SECOND

    def worked(self, start: Start | None = None) -> float:
        """The seconds that CPython has spent in a loop, or else in the function, with callees."""
        if start and (loop := self.loop_at(start)):
            return loop.spent / SECOND
        return self.counter.spent / SECOND + self.age if self.counter else 0

    @property
    def per_call(self) -> float:
        """In nanoseconds. A recursion counts as one call, since it is compiled as one."""
        return SECOND * self.worked() / max(self.counter.outer_calls, 1) if self.counter else 0

    @property
    def has_returned(self) -> bool:
        return bool(self.counter and self.counter.calls > self.counter.active)

    def per_stretch(self, start: Start) -> float:
        """The same for a generator, from one `yield` to the next. It is 0 for any other code."""
        instruments = self.of(start.code) if start.index else None
        if not (instruments and instruments.items):
            return 0
        beneath = self._units.monitor.work if self._through else 0
        return (instruments.probed_work + beneath) / instruments.items

    def iterations(self) -> Iterable[tuple[Hashable, float]]:
        counter = self.counter
        if counter and self.own and (self._is_probing or self.own.items):
            return self.own.iterations(counter.calls, self.has_returned)
        return ()

    # What is to be counted.

    def wake_after(self, seconds: float) -> None:
        """The hook calls back once the function has worked so much longer."""
        if counter := self.counter:
            counter.threshold = int(min(SECOND * (self.worked() + seconds), NEVER))
            if counter.is_root:
                self._units.monitor.is_waiting = seconds < math.inf or self.has_stand_in

    @property
    def has_stand_in(self) -> bool:
        return bool(self.counter and self.counter.stand_in)

    @property
    def has_probed_enough(self) -> bool:
        return bool(self.counter and self.counter.calls >= self.counter.most_calls)

    def use_stand_in(self) -> None:
        """Have the hook run instrumented code for the function, if nothing could tell."""
        from pijit.deopt.resume_code import stand_in

        start, counter = self._start, self.counter
        assert start and counter
        try:
            own = self.of(start.code)
        except Error:
            return
        counter.stand_in = stand_in(own.decoded, start.globals, self._reenter(), own.counters)
        if counter.stand_in:
            self._units.add(counter.stand_in.__code__, None, TRANSPARENT)
            self._is_probing = own.is_probing
            counter.most_calls = counter.calls + _PROBED_CALLS if own.is_probing else NEVER

    def follow_generators(self, is_root: bool) -> None:
        """Have the function's generators count their own work, whoever resumes them.

        The calls that a decorated one makes are seen by the hook too.
        """
        from pijit.deopt.generator_code import counting_stand_in

        start, counter = self._start, self.counter
        if not (start and counter) or counter.stand_in:
            return
        try:
            own = self.of(start.code)
        except Error:
            return
        self._through = self._units.monitor.caller() if is_root else None
        self._is_following, self._is_over = True, []
        reenter: Callable[..., Any] | None = self._reenter()
        is_over: Any = self._is_over
        if start.code.co_name == "<genexpr>":  # it does little by itself, and is only probed
            items = _native.LoopCounter()
            items.cost, items.threshold = _CALL, _PROBED_EXPRESSION
            reenter, is_over, counter.most_calls = None, items.test(), _PROBED_CALLS
        order = own.decoded, start.globals, self._through, reenter, own.counters, is_over
        if not self._stand_in_generator(counting_stand_in(*order)):
            self._stop_following()
        self.wake_after(math.inf)

    def _stand_in_generator(self, function: FunctionType | None) -> bool:
        assert self.counter
        self.counter.stand_in = function
        if function:
            self._units.add(function.__code__, None, TRANSPARENT)
        return bool(function)

    def _stop_following(self) -> None:
        from pijit.deopt.generator_code import plain_stand_in

        assert self._start and self.own
        self._is_following = False
        self._is_over.append(True)
        decoded, through = self.own.decoded, self._through
        self._stand_in_generator(through and plain_stand_in(decoded, self._start.globals, through))

    def stop_probing(self) -> None:
        """The function's calls are counted from now on at what they have cost so far."""
        if not (counter := self.counter):
            return
        if self._is_following and self.has_probed_enough:
            self._stop_following()
        counter.most_calls = NEVER
        if self.own and self._is_probing:
            self._units.iterations.update(self.iterations())
            counter.cost = _CALL + self.own.stop_probing() // max(counter.calls, 1)
            if self.own.loops and self.per_call > _SHORT_CALL:
                self.use_stand_in()
            else:
                self.drop_stand_in()

    def drop_stand_in(self) -> None:
        if self._is_following:
            self._stop_following()
        elif (counter := self.counter) and counter.stand_in and self.own and not self._through:
            counter.cost += self.own.work_in_loops // max(counter.calls, 1)
            counter.stand_in, counter.most_calls, self._is_probing = None, NEVER, False

    def has_promising_loop(self) -> bool:
        """One that has native code, or that takes much of the time and may yet be given some."""
        loops = self.own.loops.values() if self.own else ()
        least = max([SECOND * self.worked(), *(each.spent for each in loops)]) / 4
        return any(
            each.has_code or (each.threshold < NEVER and each.spent > least) for each in loops
        )
