"""The parts of Python objects that a run can change, each of which can be read and put back."""

from __future__ import annotations

import _random
import collections
import contextlib
import functools
import gc
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from pijit.records import dataclass
from pijit.runtime.reachability import hidden_in, is_trusted

_MISSING = object()
_POINTER_BYTES = 8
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

    def with_objects(self, state: Any, change: Callable[[Any], Any]) -> Any:
        """The state, with each object that it holds replaced."""
        return state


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
        return len(first) != len(second) or any(map(operator.is_not, first, second))

    def with_objects(self, state: Any, change: Callable[[Any], Any]) -> Any:
        return [*map(change, state)]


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

    def with_objects(self, state: Any, change: Callable[[Any], Any]) -> Any:
        return change(state)


class Entry(Attribute):
    def read(self) -> Any:
        return dict.get(self.owner, self.name, _MISSING)

    def write(self, state: Any) -> None:
        if state is _MISSING:
            dict.pop(self.owner, self.name, None)
        else:
            dict.__setitem__(self.owner, self.name, state)


class ClassAttribute(Attribute):
    def read(self) -> Any:
        return vars(self.owner).get(self.name, _MISSING)

    def write(self, state: Any) -> None:
        if state is not _MISSING:
            type.__setattr__(self.owner, self.name, state)
        elif self.name in vars(self.owner):
            type.__delattr__(self.owner, self.name)


class ErrorState(Place):
    """What `np.errstate` sets."""

    def read(self) -> Any:
        return np.geterr()

    def write(self, state: Any) -> None:
        np.seterr(**state)

    def differ(self, first: Any, second: Any) -> bool:
        return bool(first != second)


def is_fixed(value: Any) -> bool:
    """Whether no call can change the object, or anything through it, that a run has made."""
    return issubclass(type(value), _FIXED)


def parts_of(value: Any) -> list[Any]:
    """The objects that one holds, in an order fixed by its form."""
    if type(value) is types.FunctionType:
        return [value.__closure__, value.__defaults__, *(value.__kwdefaults__ or {}).values()]
    if (table := _table_of(value)) is not None and not contents_of(value):
        if not isinstance(value, functools.partial):
            return [*table.values(), *(Attribute(value, n).read() for n in _slots(type(value)))]
    return [*gc.get_referents(value), *hidden_in(value)]


def places_of(value: Any) -> list[Place]:
    """All the places of one object."""
    cls = type(value)
    if issubclass(cls, np.ndarray):
        return memory_of(value)
    if (cls.__module__, cls.__name__) in _NUMPY_STREAMS or issubclass(cls, _random.Random):
        return [Stream(value)]
    if is_fixed(value) or cls is types.FunctionType:
        return []
    slots: list[Place] = [Attribute(value, name) for name in _slots(cls)]
    return contents_of(value) or slots + contents_of(_table_of(value))


def memory_of(array: Any) -> list[Place]:
    """A read-only view changes with its base."""
    while isinstance(array, np.ndarray) and not array.flags.writeable:
        array = array.base
    return [Elements(np.asarray(array))] if isinstance(array, np.ndarray) else []


def contents_of(value: Any) -> list[Place]:
    """The place of all that one of Python's own containers holds. Other objects have none."""
    kind = Items if issubclass(type(value), list) else _KINDS.get(type(value))
    return [kind(value)] if kind else []


def attribute_places(owner: Any, name: str) -> list[Place]:
    """Where an attribute is held as plain data: in a slot, a dictionary, or a class."""
    if issubclass(type(owner), type):
        is_special = name.startswith("__")
        return [ClassAttribute(c, name) for c in owner.__mro__[:-1] if not is_special]
    if name in _slots(type(owner)):
        return [Attribute(owner, name)]
    table = _table_of(owner)
    if table is None or (type(owner) is types.ModuleType and is_trusted(owner)):
        return []
    return [Entry(table, name), *([] if name in table else attribute_places(type(owner), name))]


_KINDS: dict[type, type[Place]] = {
    types.CellType: Attribute,
    **dict.fromkeys((dict, set, collections.deque, collections.defaultdict), Members),
    **dict.fromkeys((collections.OrderedDict, collections.Counter), Members),
}


def _table_of(value: Any) -> dict[str, Any] | None:
    table = Attribute(value, "__dict__").read() if type(value).__dictoffset__ else None
    return table if type(table) is dict else None


def _slots(cls: type) -> list[str]:
    members = [vars(base) for base in cls.__mro__ if "__slots__" in vars(base)]
    return [n for m in members for n in m if type(m[n]) is types.MemberDescriptorType]
