"""Takes the iterators of a resumed frame apart, so that its loops count natively again."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

from pijit.capture.inputs import Inputs, Source
from pijit.capture.kinds import ENUMERATE, FORWARD, RANGE_ITERATOR, ZIP
from pijit.capture.nodes import Compound, Constant, Kind, ValueNode
from pijit.capture.state import State

_FORWARD_CLASSES = ("list_iterator", "tuple_iterator", "iterator", "str_ascii_iterator")
_KINDS = {kind.name: kind for kind in (ENUMERATE, FORWARD, RANGE_ITERATOR, ZIP)}


class Parts(NamedTuple):
    """An iterator that nothing else refers to, as the parts of its kind."""

    kind: str
    parts: tuple[Any, ...]


def references(values: tuple[Any, ...], index: int) -> int:
    return sys.getrefcount(values[index])


def taken_apart(values: tuple[Any, ...], index: int, holders: int = 1) -> Any:
    """The item's parts if it is a known iterator and just that many objects hold it; else itself."""
    name = type(values[index]).__name__
    if type(values[index]).__module__ != "builtins":
        return values[index]
    if references(values, index) != references((object(),), 0) - 1 + holders:
        return values[index]
    if name not in (*_FORWARD_CLASSES, "range_iterator", "enumerate", "zip"):
        return values[index]
    _, inner, *position = values[index].__reduce__()
    if name == "range_iterator":
        rest = inner[0][position[0] or 0 :]
        is_small = max(abs(rest.stop), abs(rest.step)) < 2**62
        return (
            Parts(RANGE_ITERATOR.name, (rest.start, rest.stop, rest.step))
            if is_small
            else values[index]
        )
    if name in _FORWARD_CLASSES:
        is_plain = type(inner[0]).__name__ in ("list", "tuple", "str", "ndarray") and position
        return Parts(FORWARD.name, (inner[0], *position)) if is_plain else values[index]
    count = 1 if name == "enumerate" else len(inner)
    parts = tuple(taken_apart(inner, number, holders=2) for number in range(count))
    if position or not parts or not all(type(part) is Parts for part in parts):
        return values[index]
    return Parts(name, (*parts, *inner[count:]))


def _data(kind: Kind) -> Any:
    return False if kind is ZIP else None


def put_together(value: Any) -> Any:
    if type(value) is not Parts:
        return value
    kind = _KINDS[value.kind]
    return kind.make(_data(kind), *map(put_together, value.parts))


def adopt(inputs: Inputs, state: State, source: Source) -> ValueNode:
    if type(source.example) is not Parts:
        return inputs.wrap(source)
    guards, kind = inputs.guards, _KINDS[source.example.kind]
    guards.has_class(source.register, Parts)
    guards.equals(inputs.item(source, 0).register, kind.name)
    held = inputs.item(source, 1)
    guards.length(held.register, len(held.example))
    parts = [adopt(inputs, state, inputs.item(held, index)) for index in range(len(held.example))]
    if kind is RANGE_ITERATOR:
        guards.equals(inputs.item(held, 2).register, held.example[2])
        parts[2] = Constant(held.example[2])
    return state.allocate(source.path, Compound(kind, tuple(parts), _data(kind)))
