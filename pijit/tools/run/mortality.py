"""Tells whether a program could notice that an object has been kept alive for longer."""

from __future__ import annotations

import gc
import mmap
import weakref
from types import FunctionType, ModuleType
from typing import Any

from pijit.tools.run.evidence import numpy_class

_MOST_VISITED = 2000


def death_is_seen(value: Any) -> bool:
    """Whether the object itself has a finaliser or a weak reference, or lends out memory."""
    kind = type(value)
    if kind in (int, float):
        return False
    if weakref.getweakrefcount(value) or issubclass(kind, memoryview | mmap.mmap):
        return True
    if numpy_class("ndarray") in kind.__mro__:
        base = numpy_class("ndarray").base.__get__(value)
        if base is not None and death_is_seen(base):
            return True
    return any("__del__" in vars(each) for each in kind.__mro__)


def keeps_seen_objects(function: FunctionType) -> bool:
    """Whether a function that may die holds such an object, in its closure or its defaults.

    One that is compiled is kept until the program ends.
    """
    if "<locals>" not in function.__qualname__:
        return False
    waiting: list[Any] = [function]
    visited: set[int] = set()
    while waiting and len(visited) < _MOST_VISITED:
        value = waiting.pop()
        if id(value) in visited or issubclass(type(value), type | ModuleType):
            continue
        visited.add(id(value))
        if death_is_seen(value):
            return True
        if type(value) is FunctionType:
            waiting += value.__closure__, value.__defaults__, value.__kwdefaults__
        else:
            waiting += gc.get_referents(value)
    return False
