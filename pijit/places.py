"""The parts of Python objects that a run can change, each of which can be read and put back."""

from __future__ import annotations

import _random
import collections
import contextlib
import gc
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

_MISSING = object()
_POINTER_BYTES, _MOST_HELD = 8, 256
_METHODS = (types.MethodType, types.BuiltinMethodType)
_NUMPY_STREAMS = (("numpy.random._generator", "Generator"), ("numpy.random.mtrand", "RandomState"))
_FIXED = (type, types.ModuleType, types.NoneType, int, float, complex, str, bytes, np.generic)


@dataclass(eq=False)
class Place:
    """`read` gives a state that later writes do not reach, and `write` brings it back."""

    owner: Any

    @property
    def key(self) -> tuple[Any, ...]:
        return type(self), id(self.owner)

    @property
    def size(self) -> int:
        """About how many bytes a state takes."""
        return 0

    def read(self) -> Any:
        raise NotImplementedError

    def write(self, state: Any) -> None:
        raise NotImplementedError

    def differ(self, first: Any, second: Any) -> bool:
        return first is not second


class Elements(Place):
    @property
    def size(self) -> int:
        return int(self.owner.nbytes)

    def read(self) -> Any:
        return self.owner.copy()

    def write(self, state: Any) -> None:
        np.copyto(self.owner, state)

    def differ(self, first: Any, second: Any) -> bool:
        return bool(first.tobytes() != second.tobytes())


class Stream(Place):
    def read(self) -> Any:
        if issubclass(type(self.owner), _random.Random):
            return _random.Random.getstate(self.owner)
        if type(self.owner) is np.random.RandomState:
            return self.owner.get_state(legacy=False)
        return self.owner.bit_generator.state

    def write(self, state: Any) -> None:
        if issubclass(type(self.owner), _random.Random):
            _random.Random.setstate(self.owner, state)
        elif type(self.owner) is np.random.RandomState:
            self.owner.set_state(state)
        else:
            self.owner.bit_generator.state = state

    def differ(self, first: Any, second: Any) -> bool:
        return bool(_flat(first) != _flat(second))


def _flat(state: Any) -> Any:
    if isinstance(state, dict):
        return [*map(_flat, state.values())]
    return state.tobytes() if isinstance(state, np.ndarray) else state


class _Many(Place):
    @property
    def size(self) -> int:
        return _POINTER_BYTES * len(self.owner)

    def differ(self, first: Any, second: Any) -> bool:
        return [*map(id, first)] != [*map(id, second)]


class Members(_Many):
    """What a dict, set or deque holds."""

    def read(self) -> Any:
        is_dict = isinstance(self.owner, dict)
        return [*self.owner, *(self.owner.values() if is_dict else ())]

    def write(self, state: Any) -> None:
        self.owner.clear()
        if isinstance(self.owner, dict):
            count = len(state) // 2
            for key, value in zip(state[:count], state[count:], strict=True):
                self.owner[key] = value
        elif isinstance(self.owner, set):
            self.owner.update(state)
        else:
            self.owner.extend(state)


@dataclass(eq=False)
class Items(_Many):
    """A list from `start` on, so that a long one which only grows is not copied."""

    start: int = 0

    @property
    def key(self) -> tuple[Any, ...]:
        return Items, id(self.owner), self.start > 0

    @property
    def size(self) -> int:
        return _POINTER_BYTES * max(list.__len__(self.owner) - self.start, 0)

    def read(self) -> Any:
        return list.__getitem__(self.owner, slice(self.start, None))

    def write(self, state: Any) -> None:
        list.__setitem__(self.owner, slice(self.start, None), state)


@dataclass(eq=False)
class Attribute(Place):
    name: Any = "cell_contents"

    @property
    def key(self) -> tuple[Any, ...]:
        return type(self), id(self.owner), self.name

    def read(self) -> Any:
        try:
            return object.__getattribute__(self.owner, self.name)
        except (AttributeError, ValueError):
            return _MISSING

    def write(self, state: Any) -> None:
        if state is not _MISSING:
            object.__setattr__(self.owner, self.name, state)
        else:
            with contextlib.suppress(AttributeError, ValueError):
                object.__delattr__(self.owner, self.name)


class Entry(Attribute):
    def read(self) -> Any:
        return dict.get(self.owner, self.name, _MISSING)

    def write(self, state: Any) -> None:
        if state is _MISSING:
            dict.pop(self.owner, self.name, None)
        else:
            dict.__setitem__(self.owner, self.name, state)


def objects_in(value: Any, depth: int = 3) -> Iterator[Any]:
    """What a call that is given the value is likely to change, in an order fixed by its form."""
    cls, parts = type(value), list[Any]()
    if cls in _METHODS:
        yield from objects_in(value.__self__, depth)
    elif cls is types.FunctionType:
        yield from value.__closure__ or ()
    elif issubclass(cls, tuple):
        parts = value
    elif not issubclass(cls, _FIXED):
        yield value
        if cls in (list, dict):
            parts = value if cls is list else [*value.values()]
        elif type(table := Attribute(value, "__dict__").read()) is dict:
            yield from objects_in(table, depth)
    for part in parts if depth > 1 else ():
        yield from objects_in(part, depth - 1)


def places_of(value: Any) -> list[Place]:
    """The places of one of the objects that `objects_in` gives."""
    cls = type(value)
    if cls is np.ndarray:
        return [Elements(value)] if value.flags.writeable else []
    if (cls.__module__, cls.__name__) in _NUMPY_STREAMS or issubclass(cls, _random.Random):
        return [Stream(value)]
    return contents_of(value) or [Attribute(value, name) for name in _slots(cls)]


def contents_of(value: Any) -> list[Place]:
    """The place of all that one of Python's own containers holds. Other objects have none."""
    return [_KINDS[type(value)](value)] if type(value) in _KINDS else []


def held_by(value: Any) -> set[int]:
    """The identities of the objects that are near at hand for one that is given the value."""
    found, pending = set[int](), collections.deque([value])
    while pending and len(found) < _MOST_HELD:
        if id(value := pending.popleft()) in found or issubclass(type(value), _FIXED):
            continue
        found.add(id(value))
        if type(value) is types.FunctionType:
            pending += value.__closure__ or ()
        else:
            pending += [value.base] if type(value) is np.ndarray else gc.get_referents(value)
    return found


def may_hide(holder: Any, value: Any) -> bool:
    """Whether an object that `held_by` cannot see into, such as an `nditer`, may hold an array."""
    is_plain = isinstance(holder, (*_FIXED, np.ndarray, tuple, dict))
    return type(value) is np.ndarray and not (is_plain or gc.is_tracked(holder))


_KINDS: dict[type, type[Place]] = {
    list: Items,
    types.CellType: Attribute,
    **dict.fromkeys((dict, set, collections.deque, collections.defaultdict), Members),
    **dict.fromkeys((collections.OrderedDict, collections.Counter), Members),
}


def _slots(cls: type) -> list[str]:
    members = [vars(base) for base in cls.__mro__ if "__slots__" in vars(base)]
    return [n for m in members for n in m if type(m[n]) is types.MemberDescriptorType]
