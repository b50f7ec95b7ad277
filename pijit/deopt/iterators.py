"""Takes the iterators of a resumed frame apart, so that its loops count natively again."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pijit.deopt.kinds import ENUMERATE, FORWARD, RANGE_ITERATOR, ZIP, Kind
from pijit.runtime import _native

_FORWARD_CLASSES = ("list_iterator", "tuple_iterator", "iterator", "str_ascii_iterator")
KINDS = {kind.name: kind for kind in (ENUMERATE, FORWARD, RANGE_ITERATOR, ZIP)}


class Parts(NamedTuple):
    """An iterator that nothing else refers to, as the parts of its kind."""

    kind: str
    parts: tuple[Any, ...]


def _references(values: tuple[Any, ...], index: int) -> int:
    return sys.getrefcount(values[index])


def _probe(*values: Any) -> int:
    return _references(values, 0)


def _parts_of(values: tuple[Any, ...], index: int, alone: int) -> Parts | None:
    """The item's parts, if it is a known iterator with as few references as one that is `alone`."""
    if type(values[index]).__module__ != "builtins" or _references(values, index) != alone:
        return None
    name = type(values[index]).__name__
    if name not in (*_FORWARD_CLASSES, "range_iterator", "enumerate", "zip"):
        return None
    _, inner, *position = values[index].__reduce__()
    if name == "range_iterator":
        rest = inner[0][position[0] or 0 :]
        is_small = max(abs(rest.stop), abs(rest.step)) < 2**62
        return Parts(RANGE_ITERATOR.name, (rest.start, rest.stop, rest.step)) if is_small else None
    if name in _FORWARD_CLASSES:
        is_plain = type(inner[0]) in (list, tuple, str, np.ndarray) and position
        return Parts(FORWARD.name, (inner[0], *position)) if is_plain else None
    count = 1 if name == "enumerate" else len(inner)
    parts = tuple(_parts_of(inner, number, _ALONE_INSIDE) for number in range(count))
    return Parts(name, (*parts, *inner[count:])) if parts and all(parts) and not position else None


# The counts of an object that only a tail call's arguments hold, and of one inside another
# iterator.
_ALONE_IN_CALL: int = _native.trampoline(lambda: _native.Continue(_probe, (object(),)))
_ALONE_INSIDE = _references((object(),), 0) + 1


def taking_apart(table: Callable[..., Any], first_slot: int) -> Callable[..., Any]:
    """The table, for a tail call whose arguments from `first_slot` on are a frame's stack.

    It is reached by another tail call, so that no frame of pijit's stands among the program's.
    """

    def enter(*values: Any) -> _native.Continue:
        slots = range(first_slot, len(values))
        stack = [_parts_of(values, index, _ALONE_IN_CALL) or values[index] for index in slots]
        return _native.Continue(table, (*values[:first_slot], *stack))

    return enter


def data_of(kind: Kind) -> Any:
    return False if kind is ZIP else None


def put_together(value: Any) -> Any:
    if type(value) is not Parts:
        return value
    kind = KINDS[value.kind]
    return kind.make(data_of(kind), *map(put_together, value.parts))
