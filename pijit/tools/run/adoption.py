"""Gives compiled code the later calls of an undecorated function, or the rest of a running one."""

from __future__ import annotations

import inspect
from types import FrameType, FunctionType
from typing import Any

from pijit.bytecode.decode import DecodeError, decode, index_of
from pijit.driver.function import Jit
from pijit.driver.options import Options
from pijit.runtime import _native
from pijit.tools.run.outlines import slot_names

_STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_UNBOUND = object()


def adopt(function: FunctionType, targets: _native.Targets) -> Jit[..., Any]:
    """What is compiled is a copy, which the hook lets run, and which takes arguments as bound."""
    code = flat = function.__code__
    if extra := code.co_kwonlyargcount + (code.co_flags & _STARRED).bit_count():
        count, flags = code.co_argcount + extra, code.co_flags & ~_STARRED
        flat = code.replace(co_argcount=count, co_kwonlyargcount=0, co_flags=flags)
    copy = FunctionType(flat, function.__globals__, closure=function.__closure__)
    compiled: Jit[..., Any] = Jit(copy, Options())
    targets[copy], targets[function] = None, (code, compiled)
    return compiled


def _with_iterators(stack: list[Any]) -> list[Any]:
    """From 3.15 a loop may keep a sequence and a position, where resumed code has an iterator."""
    for position, slot in enumerate(stack):
        if type(slot) is tuple and slot and slot[0] is _UNBOUND:
            stack[position - 1], stack[position] = iter(stack[position - 1]), _UNBOUND
            stack[position - 1].__setstate__(slot[1])
    return stack


def rest_of(
    frame: FrameType, function: FunctionType, header: int, compiled: Jit[..., Any]
) -> _native.Continue | None:
    """A tail call that goes on from a traced frame, at a loop's header in a function that can be
    decoded. If that function is not the frame's own, it is given only the stack."""
    code = function.__code__
    try:
        decode(code)
    except DecodeError:
        return None
    names, slots = slot_names(frame.f_code), _native.frame_slots(frame, -1, _UNBOUND)
    pairs = zip(names if code is frame.f_code else (), slots, strict=False)
    variables = {name: value for name, value in pairs if value is not _UNBOUND}
    stack = _with_iterators(slots[len(names) :])
    index, nulls = index_of(code, header), tuple(slot is _UNBOUND for slot in stack)
    enter = compiled._get_dispatcher().exits.reenter(
        code, function.__globals__, index, (*variables,), nulls
    )
    return _native.Continue(enter, (*variables.values(), *(s for s in stack if s is not _UNBOUND)))
