"""Looks at the main thread's frames at intervals, and decides what will repay being compiled.

A function that is called again and again is compiled from its next call. One that stays in a loop
is traced until its next turn, where its frame is ended and native code goes on from the same place.
"""

from __future__ import annotations

import collections
import contextlib
import operator
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType, FunctionType, GeneratorType, NoneType
from typing import Any

import numpy as np

from pijit import settings
from pijit.decorator import Jit
from pijit.runtime import _native
from pijit.tools.run.adoption import adopt, is_plain, rest_of
from pijit.tools.run.outlines import Outline, outline

# A program that has no handler for this signal ignores it.
_SIGNAL, _TICK_NANOSECONDS = signal.SIGURG, 10_000_000
# Frames that the hook may slow at first, and in each tick: each costs about 0.1 microseconds.
_FIRST_ALLOWANCE, _ALLOWANCE = 400_000, 700
# In seconds. A compile takes about _COMPILE, and a hot function is compiled once that much is known
# to lie ahead or has been spent. Where what lies ahead cannot be told, it waits until _BLIND.
_HOT, _BLIND, _COMPILE = 0.03, 0.15, 0.7
# Entering at an outer loop makes less code, so an inner one is taken only after a wait.
_WAIT_FOR_OUTER, _LONGEST_WAIT = 0.02, 0.3
# How much of the other time is remembered after each tick, as a function may turn to arithmetic.
_MEMORY = 0.95
_MOST_FRAMES, _LARGE_ARRAY = 40, 10_000
_SIZED: tuple[type, ...] = (type(iter(range(0))), type(iter([])))


@dataclass
class _Profile:
    """The time under one code object that compiling would and would not shorten."""

    numeric: float = 0.0
    other: float = 0.0
    serial: int | None = None
    is_repeated: bool = False

    def add(self, seconds: float, is_numeric: bool, serial: int) -> None:
        self.numeric += seconds * is_numeric
        self.other = (self.other + seconds * (not is_numeric)) * _MEMORY
        # Where the hook sees no frames, calls are many.
        self.is_repeated |= not serial or self.serial not in (None, serial)
        self.serial = serial

    def is_hot(self, needed: float) -> bool:
        recent = min(self.numeric, _TICK_NANOSECONDS / 1e9 / (1 - _MEMORY))
        return self.numeric >= needed and self.other < recent / 2


@dataclass
class _Running:
    """One of the user's frames. It is not kept from one tick to the next, as that would be seen."""

    frame: FrameType
    function: FunctionType
    serial: int
    outline: Outline

    @property
    def is_in_large_routines(self) -> bool:
        values = _native.frame_slots(self.frame, 0, None) if self.outline.calls_libraries else ()
        return any(type(value) is np.ndarray and value.size > _LARGE_ARRAY for value in values)

    def _iterator(self) -> Any:
        """That of the outermost loop, or None."""
        loop = self.outline.outermost_loop(self.frame.f_lasti)
        if loop is None or not loop.is_for or self.frame.f_lasti == loop.header:
            return None
        return _native.frame_slots(self.frame, 1, None)[-1]

    @property
    def can_be_taken_over(self) -> bool:
        """A generator that has started stays in CPython, and leaves its loop little to gain."""
        loop = self.outline.outermost_loop(self.frame.f_lasti)
        if loop is None or (loop.is_for and type(self._iterator()) in (NoneType, GeneratorType)):
            return False
        return any(offset in loop for offset, _ in self.outline.turns)

    def turns_left(self) -> tuple[int, int] | None:
        """The identity of the outermost loop's iterator, and its length, if that is known."""
        iterator = self._iterator()
        return (id(iterator), operator.length_hint(iterator)) if type(iterator) in _SIZED else None


class Sampler:
    def __init__(self, is_users: Callable[[dict[str, Any], str], bool]) -> None:
        self._is_users = is_users
        self._targets: _native.Targets = {}
        self._adopted: dict[FunctionType, Jit[..., Any]] = {}
        self._handed_over: set[FunctionType] = set()
        self._profiles: dict[int, _Profile] = collections.defaultdict(_Profile)
        self._births: dict[int, float] = {}
        self._loops: dict[int, tuple[int, float]] = {}
        self._last_tick = time.thread_time()
        self._traced: tuple[FrameType, float] | None = None
        self._is_busy, self._process = False, 0

    def start(self) -> None:
        signal.signal(_SIGNAL, self._on_tick)
        signal.siginterrupt(_SIGNAL, False)
        try:
            _native.signal_every(_SIGNAL, _TICK_NANOSECONDS)
        except OSError as error:
            settings.log.warning("nothing will be compiled: %s", error)
            return
        self._process = os.getpid()
        _native.watch(self._targets, _FIRST_ALLOWANCE)

    def stop(self) -> None:
        if self._process:
            self._is_busy = True
            _native.signal_every(_SIGNAL, 0)
            _native.watch(None, 0)
            self._stop_tracing()

    @contextlib.contextmanager
    def _unseen(self) -> Iterator[None]:
        """The program must meet no fault of ours, and our own work is not sampled."""
        self._is_busy = True
        try:
            yield
        except Exception:
            self._stop_tracing()
            if settings.strict():
                raise
            settings.log.debug("fault in the sampler", exc_info=True)
        finally:
            self._is_busy, self._last_tick = False, time.thread_time()

    def _on_tick(self, number: int, frame: FrameType | None) -> None:
        is_in_cpython, now = _native.watch_more(_ALLOWANCE), time.thread_time()
        if self._is_busy or (frame and frame.f_code.co_filename == __file__):
            return
        with self._unseen():
            if self._traced:
                if now - self._traced[1] > _LONGEST_WAIT:
                    self._stop_tracing()
            elif is_in_cpython and frame and sys.gettrace() is None:
                self._sample(frame, now)
            self._drop_failures()

    def _running(self, frame: FrameType | None) -> Iterator[_Running]:
        """Innermost first."""
        for _ in range(_MOST_FRAMES):
            if frame is None:
                return
            if self._is_users(frame.f_globals, frame.f_code.co_filename):
                function, serial = _native.frame_owner(frame)
                if is_plain(function):
                    yield _Running(frame, function, serial, outline(frame.f_code))
            frame = frame.f_back

    def _sample(self, top: FrameType, now: float) -> None:
        stack = list(self._running(top))
        self._births = {r.serial: self._births.get(r.serial, now) for r in stack if r.serial}
        ahead = self._time_ahead(stack, now)
        is_in_numpy = str(top.f_globals.get("__name__")).startswith("numpy.")
        is_numeric = any(
            (r.frame is top or is_in_numpy) and r.outline.is_numeric and not r.is_in_large_routines
            for r in stack[:1]
        )
        for code, serial in {id(r.frame.f_code): r.serial for r in reversed(stack)}.items():
            self._profiles[code].add(now - self._last_tick, is_numeric, serial)
        if is_numeric:
            needed = _BLIND if ahead is None else _HOT if ahead > _COMPILE else _COMPILE
            self._choose(stack, needed, now)

    def _time_ahead(self, stack: list[_Running], now: float) -> float | None:
        """How long the running loops will take at their pace so far. None if it may be long."""
        before, self._loops, longest, is_blind = self._loops, {}, 0.0, False
        for running in stack:
            if (found := running.turns_left()) is None:
                is_blind |= running.outline.outermost_loop(running.frame.f_lasti) is not None
                continue
            key, left = found
            first, since = before.get(key, (left, now))
            first, since = self._loops[key] = (first, since) if left <= first else (left, now)
            longest = max(longest, left * (now - since) / (first - left + 1))
        return None if longest <= _COMPILE and (is_blind or not self._loops) else longest

    def _choose(self, stack: list[_Running], needed: float, now: float) -> None:
        """The innermost frame that has lasted, if it can be handed over, or else its callee."""
        choice = None
        for running in stack:
            has_lasted = now - self._births.get(running.serial, now) >= _HOT
            profile = self._profiles[id(running.frame.f_code)]
            is_new = running.function not in self._targets
            if is_new and running.outline.may_be_compiled and profile.is_hot(needed):
                is_untried = running.function not in self._handed_over
                if has_lasted and is_untried and running.can_be_taken_over:
                    self._start_tracing(running, now)
                    return
                if profile.is_repeated and not (choice and has_lasted):
                    choice = running
            if has_lasted:
                break
        if choice:
            self._adopt(choice.function)

    def _adopt(self, function: FunctionType) -> Jit[..., Any]:
        settings.log.info("%s is hot, and will be compiled", function.__qualname__)
        # The compiler's own calls, and its imports, are many and of no interest.
        _native.watch(None, 0)
        try:
            from pijit.compiler import Compiler

            self._targets[vars(Compiler)["miss"]] = True
            self._adopted[function] = adopt(function, self._targets)
        finally:
            _native.watch(self._targets, _FIRST_ALLOWANCE)
        return self._adopted[function]

    def _drop_failures(self) -> None:
        """A function that runs in CPython after all does so sooner if the hook lets it."""
        for function, compiled in list(self._adopted.items()):
            variants = compiled._compiler.variants if compiled._compiler else ()
            if compiled.plain or (variants and not any(each.executable for each in variants)):
                self._targets[function] = None
                del self._adopted[function]

    def _start_tracing(self, running: _Running, now: float) -> None:
        self._handed_over.add(running.function)
        self._traced = running.frame, now
        running.frame.f_trace = self._on_line
        sys.settrace(_trace_nothing)

    def _stop_tracing(self) -> None:
        if self._traced:
            self._traced[0].f_trace, self._traced = None, None
            if sys.gettrace() is _trace_nothing:
                sys.settrace(None)

    def _on_line(self, frame: FrameType, event: str, argument: object) -> Any:
        if event == "return" or self._traced is None:
            return self._stop_tracing()
        shape = outline(frame.f_code)
        header = dict(shape.turns).get(frame.f_lasti) if event == "line" else None
        if header is None:
            return None
        outermost = shape.outermost_loop(header)
        is_inner = outermost and outermost.header != header
        if is_inner and time.thread_time() - self._traced[1] < _WAIT_FOR_OUTER:
            return None
        (function, serial), rest = _native.frame_owner(frame), None
        with self._unseen():
            self._stop_tracing()
            rest = rest_of(frame, header, self._adopt(function))
        if rest:
            raise _native.Handover(serial, rest)
        return None


def _trace_nothing(frame: FrameType, event: str, argument: object) -> None:
    """A frame's own trace function is called only while the thread has one."""
