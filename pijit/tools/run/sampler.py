"""Looks at the main thread's frames at intervals, and decides what will repay being compiled.

A function that is called again and again is compiled from its next call. One that stays in a loop
is traced until its next iteration, where its frame is ended and native code goes on from the same
place.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType
from typing import TYPE_CHECKING, Any

from pijit import platforms, settings
from pijit.tools.run.budget import RunBudget
from pijit.tools.run.evidence import IsUsers, is_worth_compiling
from pijit.tools.run.frames import Place, Running, is_plain
from pijit.tools.run.hook import hook
from pijit.tools.run.mortality import keeps_seen_objects
from pijit.tools.run.outlines import outline

if TYPE_CHECKING:
    from pijit.driver.dispatcher import Dispatcher
    from pijit.driver.function import Jit
    from pijit.runtime import _native
    from pijit.tools.run.policy import RunPolicy
    from pijit.tools.run.toplevel import LoopFunction, Script

_TICK_NANOSECONDS = 10_000_000
# Frames that the hook may slow at first and for each hot function, and in each tick. Then the
# seconds that it adds to one.
_FIRST_ALLOWANCE, _ALLOWANCE, _PER_FRAME = 400_000, 700, 1.3e-7
# In seconds. A hot function is compiled once the cost of that is known to lie ahead or has been
# spent. Where what lies ahead cannot be told, it waits until _BLIND, or a share of the time so far.
_HOT, _BLIND, _BLIND_SHARE = 0.03, 0.1, 0.3
# Entering at an outer loop makes half the code, which is worth a wait if its iterations are short.
_SHORT_ITERATION, _WAIT_FOR_OUTER, _LONGEST_WAIT = 0.025, 0.15, 0.3
# How much of the other time is remembered after each tick, as a function may turn to arithmetic.
_MEMORY = 0.95
_MOST_FRAMES, _NEAR_FRAMES = 40, 3
# A tick may import a module, which breaks Python's locks if it comes while one is being taken.
_NOT_REENTRANT = (__file__, "<frozen importlib")


@dataclass
class _Profile:
    """The time under one code object or loop that compiling would and would not shorten."""

    numeric: float = 0.0
    other: float = 0.0
    serial: int | None = None
    is_repeated: bool = False

    def add(self, seconds: float, is_numeric: bool, serial: int) -> None:
        if is_numeric:
            self.numeric += seconds
        else:
            self.other += seconds
        self.other *= _MEMORY
        # Where the hook sees no frames, calls are many.
        self.is_repeated |= not serial or self.serial not in (None, serial)
        self.serial = serial

    def is_hot(self, needed: float) -> bool:
        recent = min(self.numeric, _TICK_NANOSECONDS / 1e9 / (1 - _MEMORY))
        return self.numeric >= needed and self.other < recent / 2


def _is_in_numpy(frame: FrameType) -> bool:
    is_importing = frame.f_code.co_name == "<module>"
    return str(frame.f_globals.get("__name__")).startswith("numpy.") and not is_importing


class Sampler:
    def __init__(self, is_users: IsUsers) -> None:
        self._is_users = is_users
        self._targets: _native.Targets = {}
        self._adopted: dict[FunctionType, tuple[Dispatcher, RunPolicy]] = {}
        self._budget = RunBudget()
        self._script: Script | None = None
        self._handed_over: set[tuple[FunctionType, Place]] = set()
        self._profiles: dict[Place, _Profile] = collections.defaultdict(_Profile)
        self._places: dict[Place, int] = {}
        self._births: dict[int, float] = {}
        self._loops: dict[int, tuple[int, float]] = {}
        self._started = self._last_tick = time.thread_time()
        self._traced: tuple[FrameType, float] | None = None
        self._entrances: dict[int, int] = {}

    def start(self) -> None:
        try:
            hook.start_ticks(self._on_tick, _TICK_NANOSECONDS)
        except OSError as error:
            settings.log.warning("nothing will be compiled: %s", error)
            return
        platforms.at_fork(before=hook.before_fork)
        hook.watch(self._targets, _FIRST_ALLOWANCE)

    def stop(self) -> None:
        hook.stop_ticks()
        hook.watch(None, 0)
        self._stop_tracing()

    @contextlib.contextmanager
    def _unseen(self) -> Iterator[None]:
        """The program must meet no fault of ours, and our own work is not sampled."""
        try:
            yield
        except Exception:
            self._stop_tracing()
            if settings.strict():
                raise
            settings.log.debug("fault in the sampler", exc_info=True)
        finally:
            self._last_tick = time.thread_time()

    def _on_tick(self, frame: FrameType) -> None:
        returned = hook.last_returned()
        is_in_cpython, now = hook.watch_more(_ALLOWANCE), time.thread_time()
        if self._traced:
            self._keep_waiting(*self._traced, now)
        elif not frame.f_code.co_filename.startswith(_NOT_REENTRANT):
            with self._unseen():
                if is_in_cpython and sys.gettrace() is None:
                    self._sample(frame, returned, now)
                self._drop_failures()

    def _running(self, frame: FrameType | None) -> Iterator[Running]:
        """Innermost first."""
        for _ in range(_MOST_FRAMES):
            if frame is None:
                return
            if self._is_users(frame.f_globals, frame.f_code.co_filename):
                function, serial = hook.frame_owner(frame)
                if is_plain(function):
                    yield Running(frame, function, serial, outline(frame.f_code))
            frame = frame.f_back

    def _sample(self, top: FrameType, returned: CodeType | None, now: float) -> None:
        stack = list(self._running(top))
        self._births = {r.serial: self._births.get(r.serial, now) for r in stack if r.serial}
        ahead = self._time_ahead(stack, now)
        if returned and not self._is_users({}, returned.co_filename):
            returned = None
        self._budget.ahead = ahead or 0
        left, is_sure, is_numeric = self._budget.left(), False, False
        if stack and (stack[0].frame is top or _is_in_numpy(top)):
            judge = functools.partial(is_worth_compiling, stack[0].frame, returned, self._is_users)
            is_sure = judge(must_be_sure=True)
            is_numeric = is_sure or (left > self._budget.next_cost and judge(must_be_sure=False))
        self._places = {at: r.serial for r in reversed(stack) for at in (r.place, r.loop_place)}
        for place, serial in self._places.items():
            self._profiles[place].add(now - self._last_tick, is_numeric, serial)
        if is_numeric and not self._budget.is_spent:
            self._budget.is_sure = is_sure
            # A frame far above the arithmetic takes in much other code, and so is a doubtful gain.
            self._choose(
                stack if left > self._budget.next_cost else stack[:_NEAR_FRAMES], ahead, now
            )

    def _time_needed(self, ahead: float | None) -> float:
        """How long a function must have computed to be worth a compile."""
        cost = self._budget.next_cost
        if ahead is None:
            so_far = self._budget.work - self._started
            return min(cost, max(_BLIND, _BLIND_SHARE * so_far))
        return _HOT if ahead > cost else cost

    def _time_ahead(self, stack: list[Running], now: float) -> float | None:
        """How long the running loops will take at their pace so far. None if it may be long."""
        before, self._loops, is_blind = self._loops, {}, False
        for running in stack:
            if (found := running.iterations_left()) is None:
                is_blind |= running.loop is not None
                continue
            key, left = found
            first, since = before.get(key, (left, now))
            first, since = self._loops[key] = (first, since) if left <= first else (left, now)
            running.ahead = left * (now - since) / (first - left + 1)
        longest = max((running.ahead for running in stack), default=0.0)
        is_short = longest <= self._budget.next_cost
        return None if is_short and (is_blind or not self._loops) else longest

    def _choose(self, stack: list[Running], ahead: float | None, now: float) -> None:
        """The innermost frame that has lasted, if it can be handed over, or else its callee."""
        choice, needed = None, self._time_needed(ahead)
        has_future = ahead is None or ahead > self._budget.next_cost
        for depth, running in enumerate(stack):
            has_lasted = now - self._births.get(running.serial, now) >= _HOT
            profile, loop = self._profiles[running.place], self._profiles[running.loop_place]
            is_in_long_loop = any(r.ahead > self._budget.next_cost for r in stack[depth + 1 :])
            if running.function not in self._targets and running.may_be_compiled:
                is_untried = (running.function, running.loop_place) not in self._handed_over
                will_gain = loop.is_hot(needed) and (has_future or profile.is_repeated)
                if has_lasted and will_gain and is_untried and running.can_be_taken_over:
                    if not keeps_seen_objects(running.function):
                        self._start_tracing(running, now)
                    return
                if running.outline.is_function and (profile.is_repeated or is_in_long_loop):
                    if profile.is_hot(needed) and not (choice and has_lasted):
                        choice = running
            if has_lasted:
                break
        if choice and not keeps_seen_objects(choice.function):
            self._adopt(choice.function)

    def _adopt(self, function: FunctionType, loop: LoopFunction | None = None) -> Jit[..., Any]:
        settings.log.info("%s is hot, and will be compiled", function.__qualname__)
        # The compiler's own calls, and its imports, are many and of no interest.
        hook.watch(None, 0)
        self._targets[function] = None
        # What has been measured of its callers no longer holds.
        for place in self._places:
            self._profiles.pop(place, None)
        self._loops = {}
        try:
            with self._budget.metering():
                from pijit.driver.dispatcher import Dispatcher
                from pijit.tools.run.adoption import adopt
                from pijit.tools.run.policy import RunPolicy
                from pijit.tools.run.promotion import LoopPolicy

            self._targets[vars(Dispatcher)["miss"]] = True
            compiled = adopt(function, self._targets)
            kind = functools.partial(LoopPolicy, loop) if loop else RunPolicy
            compiled._dispatcher = Dispatcher(policy := kind(compiled, self._budget))
            self._adopted[function] = compiled._dispatcher, policy
            return compiled
        finally:
            self._budget.lose(_FIRST_ALLOWANCE * _PER_FRAME)
            hook.watch(self._targets, _FIRST_ALLOWANCE)

    def _drop_failures(self) -> None:
        """A function that runs in CPython after all does so sooner if the hook lets it."""
        for function, (dispatcher, policy) in list(self._adopted.items()):
            if policy.has_failed(dispatcher.variants):
                self._targets[function] = None
                del self._adopted[function]

    def _start_tracing(self, running: Running, now: float) -> None:
        """Only the outermost loop is entered at first, if its next iteration should come soon."""
        self._handed_over.add((running.function, running.loop_place))
        _, outermost = running.loop_place
        self._entrances = {at: to for at, to in running.outline.back_edges if to == outermost}
        known = running.iterations_left()
        is_near = known and 0 < running.ahead < _SHORT_ITERATION * known[1]
        self._traced = running.frame, (now + _WAIT_FOR_OUTER if is_near else now)
        hook.start_tracing(running.frame, self._on_line)

    def _keep_waiting(self, frame: FrameType, outer_only_until: float, now: float) -> None:
        self._last_tick = now
        if now > outer_only_until + _LONGEST_WAIT:
            self._stop_tracing()
        elif now > outer_only_until:
            self._entrances = dict(outline(frame.f_code).back_edges)

    def _stop_tracing(self) -> None:
        self._traced = None
        hook.stop_tracing()

    def _on_line(self, frame: FrameType, is_returning: bool) -> None:
        if is_returning:
            self._stop_tracing()
        if is_returning or (header := self._entrances.get(frame.f_lasti)) is None:
            return
        (function, serial), rest = hook.frame_owner(frame), None
        with self._unseen():
            self._stop_tracing()
            if not outline(frame.f_code).is_function:
                rest = self._rest_of_script(frame, header)
            elif function.__code__ is frame.f_code:  # it may have been replaced since the call
                rest = self._take_over(frame, function, header)
        if rest:
            raise hook.Handover(serial, rest)

    def _take_over(
        self,
        frame: FrameType,
        function: FunctionType,
        header: int,
        loop: LoopFunction | None = None,
    ) -> _native.Continue | None:
        compiled = self._adopt(function, loop)
        from pijit.tools.run.adoption import rest_of

        return rest_of(frame, function, header, compiled)

    def _rest_of_script(self, frame: FrameType, header: int) -> _native.Continue | None:
        from pijit.tools.run.toplevel import function_of, read_script

        script = self._script
        if script is None or script.code is not frame.f_code:
            script = read_script(frame.f_code)
        if script is None or (loop := function_of(frame, header, script)) is None:
            return None
        if rest := self._take_over(frame, loop.function, loop.header, loop):
            self._script = loop.rest
        return rest
