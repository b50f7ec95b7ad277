"""Samples of one thread's stack, with each frame named. `runtime/c/stack_samples.c` takes them."""

from __future__ import annotations

import gc
import inspect
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from pijit.deopt.fake_frames import is_fake
from pijit.errors import Location
from pijit.runtime import _native

_PAUSED = 1 << 32


class FunctionName(NamedTuple):
    """It is the same for all the code objects that pijit makes of one function."""

    file: str
    qualified: str

    @classmethod
    def of(cls, code: CodeType) -> FunctionName:
        return cls(code.co_filename, code.co_qualname)


class Frame(NamedTuple):
    """One that `is_fake` stands for a function that native code is running."""

    function: FunctionName
    where: Location
    is_fake: bool
    is_generator: bool


class Stack(NamedTuple):
    """Frames come innermost first. Native code is running at a `position`, unless that is None, and
    has called the first `above` of them. It `is_paused` at a safepoint."""

    frames: tuple[Frame, ...]
    position: int | None
    above: int
    is_whole: bool
    is_paused: bool


class Sample(NamedTuple):
    """It stands for the `seconds` that ended at a reading of `time.perf_counter`."""

    stack: Stack
    seconds: float
    ended: float


def call(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Only the samples beneath this frame are kept."""
    return function(*args, **kwargs)


@dataclass
class Sampler:
    samples: list[Sample] = field(default_factory=list)

    def run(self, body: Callable[[], Any]) -> Any:
        """The samples are kept even if `body` raises. There may be none, as on other systems."""
        raw: list[_native.StackSample] = []
        began = time.perf_counter()
        try:
            return _native.sample_stacks(body, raw)
        finally:
            self.samples += _named(raw, began)


def _named(raw: list[_native.StackSample], began: float) -> Iterator[Sample]:
    places = {place for *_, frames in raw for place in frames}
    codes = _live_code() if places else {}
    named = {(at, offset): _frame(codes[at], offset) for at, offset in places if at in codes}
    marker, before = id(call.__code__), 0
    for nanoseconds, position, above, is_whole, frames in raw:
        seconds, before = (nanoseconds - before) / 1e9, nanoseconds
        addresses = [address for address, _ in frames]
        if marker in addresses:
            frames = frames[: addresses.index(marker)]
        elif is_whole:
            continue
        # A run whose frame was not reached is too far down to matter, or has just ended.
        is_native = position >= 0 and above >= 0
        stack = Stack(
            tuple(named[place] for place in frames if place in named),
            position & ~_PAUSED if is_native else None,
            sum(place in named for place in frames[:above]) if is_native else 0,
            marker in addresses,
            is_native and position >= _PAUSED,
        )
        yield Sample(stack, seconds, began + nanoseconds / 1e9)


def _frame(code: CodeType, offset: int) -> Frame:
    """An instruction that has no line is given that of one before it."""
    lines = [line for start, _, line in code.co_lines() if start <= offset and line]
    where = Location(code.co_filename, lines[-1] if lines else code.co_firstlineno, code.co_name)
    return Frame(
        FunctionName.of(code), where, is_fake(code), bool(code.co_flags & inspect.CO_GENERATOR)
    )


def _live_code() -> dict[int, CodeType]:
    """By address. The collector does not list code objects, but only what refers to them."""
    objects = gc.get_objects() + (_module_members() if gc.get_freeze_count() else [])
    holders = [each for each in objects if type(each) in (FunctionType, _native.FunctionCounter)]
    pending, found = gc.get_referents(*holders), {}
    while pending:
        if type(code := pending.pop()) is CodeType and id(code) not in found:
            found[id(code)] = code
            pending += code.co_consts
    return found


def _module_members() -> list[Any]:
    """With those of their classes, and what wraps them. `gc.freeze` may have hidden these."""
    modules = [each for each in list(sys.modules.values()) if type(each) is ModuleType]
    members = [member for module in modules for member in list(vars(module).values())]
    classes = {id(each): each for each in members if issubclass(type(each), type)}
    members += [member for cls in classes.values() for member in list(vars(cls).values())]
    wrappers = (staticmethod, classmethod, property, _native.CallTable)
    return members + gc.get_referents(*(m for m in members if issubclass(type(m), wrappers)))
