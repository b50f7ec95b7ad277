"""Gives compiled code the later calls of an undecorated function, or the rest of a running one."""

from __future__ import annotations

import inspect
from types import FrameType, FunctionType
from typing import Any

from pijit.decorator import Jit
from pijit.options import Options
from pijit.runtime import _native

_STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_UNBOUND = object()


def is_plain(function: FunctionType) -> bool:
    """Whether it is the user's as written, and not the rest of a frame that left native code."""
    return "tail_calls" not in vars(function)


def adopt(function: FunctionType, targets: _native.Targets) -> Jit[..., Any]:
    """What is compiled is a twin, which the hook lets run, and which takes arguments as bound."""
    code = flat = function.__code__
    if extra := code.co_kwonlyargcount + (code.co_flags & _STARRED).bit_count():
        count, flags = code.co_argcount + extra, code.co_flags & ~_STARRED
        flat = code.replace(co_argcount=count, co_kwonlyargcount=0, co_flags=flags)
    twin = FunctionType(flat, function.__globals__, closure=function.__closure__)
    compiled: Jit[..., Any] = Jit(twin, Options())
    targets[twin], targets[function] = None, (code, compiled)
    return compiled


def _with_iterators(stack: list[Any]) -> list[Any]:
    """From 3.15 a loop may keep a sequence and a position, where resumed code has an iterator."""
    for position, slot in enumerate(stack):
        if type(slot) is int:
            stack[position - 1], stack[position] = iter(stack[position - 1]), _UNBOUND
            stack[position - 1].__setstate__(slot)
    return stack


def rest_of(frame: FrameType, header: int, compiled: Jit[..., Any]) -> _native.Continue | None:
    """A tail call that goes on with a traced frame from a loop's header, if it can be decoded."""
    from pijit.capture.decode import DecodeError, decode, index_of

    try:
        decoded = decode(frame.f_code)
    except DecodeError:
        return None
    index = index_of(frame.f_code, header)
    slots = _native.frame_slots(frame, -1, _UNBOUND)
    stack = _with_iterators(slots[len(decoded.slots) :])
    pairs = zip(decoded.slots, slots, strict=False)
    bound = {name: value for name, value in pairs if value is not _UNBOUND}
    nulls = tuple(slot is _UNBOUND for slot in stack)
    enter = compiled._get_compiler().reenter(frame.f_code, frame.f_globals, index, (*bound,), nulls)
    return _native.Continue(enter, (*bound.values(), *(s for s in stack if s is not _UNBOUND)))
