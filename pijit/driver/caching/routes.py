"""Routes: how another process finds its own counterparts of the objects that an artifact holds.

An artifact holds the program's functions, classes, cells and namespaces by identity, and many of
them have no name. But capture reached each one from the call, by the loads that its guards make or
through a part that cannot change. The same steps, taken in a later call, reach the counterpart:

    0  globals of the call's function        3  the __code__ of 2
    1  the text "step"                       4  the __closure__ of 2
    2  the global 1 in 0                     5  item 0 of 4

An object that is reached in several ways must be so again, and two objects must still be two.
"""

from __future__ import annotations

import builtins
import collections
import enum
import functools
import importlib
import itertools
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pijit.bytecode.start import Start
from pijit.driver.caching.fingerprints import class_name, is_compiled_function, is_one_of, is_value
from pijit.profiling.profile import Profile
from pijit.profiling.samples import odd_positions
from pijit.runtime import _native
from pijit.runtime.guards import LAZY_MODULES, GuardProgram, load_once

# A kind, the routes to its operands, and plain data.
Route = tuple[str, tuple[int, ...], Any]

_LIBRARIES = ("numpy", "scipy")
_UFUNC_HOMES = """numpy._core._multiarray_umath numpy.linalg._umath_linalg
    numpy.fft._pocketfft_umath scipy.special._ufuncs"""
_SAMPLED_ITEMS = 32
_NEVER_SAMPLED = (type, types.ModuleType, types.FunctionType, types.CodeType, np.ndarray)
# The builtin classes that `builtins` does not list, such as that of a function.
_UNLISTED = {id(cls): name for name, cls in vars(types).items() if type(cls) is type}


class Call(NamedTuple):
    """Where routes start."""

    start: Start
    arguments: tuple[Any, ...]
    profile: Profile


def find(name: str) -> Any:
    """The object called `module:path`. Only libraries are imported for that."""
    home, _, path = name.partition(":")
    is_library = home.partition(".")[0] in (*_LIBRARIES, "pijit", *sys.stdlib_module_names)
    found = sys.modules.get(home) or (importlib.import_module(home) if is_library else None)
    for part in path.split(".") if path else ():
        found = getattr(found, part)
    return found


def _builtins_of(table: dict[str, Any]) -> Any:
    found = table.get("__builtins__", builtins)
    return vars(found) if type(found) is types.ModuleType else found


def _seen_by(profile: Profile) -> Iterator[Any]:
    """The classes and functions in its patterns."""
    waiting = [*itertools.chain(*profile.patterns.values(), *profile.seen.values())]
    while waiting:
        pattern = waiting.pop()
        waiting += (*(pattern.items or ()), *pattern.choices)
        yield from (each for each in pattern.functions if type(each) is types.FunctionType)
        if pattern.cls is not None:
            yield pattern.cls


def _label(value: Any) -> str:
    is_function = type(value) is types.FunctionType
    return f"{value.__module__}:{value.__qualname__}" if is_function else class_name(value)


# The steps that guards do not take. Each is given the call, its data and its operands.
_STEPS: dict[str, Callable[..., Any]] = {
    "plain": lambda call, value: sys.intern(value) if type(value) is str else value,
    "argument": lambda call, index: call.arguments[index],
    "start": lambda call, part: getattr(call.start, part),
    "named": lambda call, name: find(name),
    "profiled": lambda call, name: {_label(each): each for each in _seen_by(call.profile)}[name],
    "type": lambda call, _, value: type(value),
    "bases": lambda call, _, cls: vars(type)["__mro__"].__get__(cls),
    "namespace": lambda call, _, module: vars(types.ModuleType)["__dict__"].__get__(module),
    "builtins": lambda call, _, table: _builtins_of(table),
    "value": lambda call, index, table: [*itertools.islice(dict.values(table), index + 1)][index],
}


def _take(call: Call, kind: str, operands: Sequence[Any], data: Any) -> Any:
    """Raises LookupError, or another error, if there is nothing there."""
    if kind in _STEPS:
        return _STEPS[kind](call, data, *operands)
    loaded, numbers = data
    if kind == "lookup" and type(operands[0]) is dict and type(operands[1]) is str:
        if (home := operands[0].get("__name__")) in LAZY_MODULES:
            getattr(sys.modules[home], operands[1], None)
    return load_once(kind, operands[:loaded], operands[loaded:], numbers)


def follow(call: Call, routes: Iterable[Route]) -> list[Any]:
    found: list[Any] = []
    for kind, operands, data in routes:
        found.append(_take(call, kind, [found[each] for each in operands], data))
    return found


def _is_plain(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return is_one_of(type(value), (str, int, bool, type(None)))


@functools.lru_cache(maxsize=1)
def _names_in_numpy(count: int) -> dict[int, str]:
    return {id(held): f"numpy:{name}" for name, held in reversed(vars(np).items())}


def _names(value: Any) -> Iterator[str]:
    cls = type(value)
    if cls is types.ModuleType:
        yield f"{vars(value).get('__name__')}:"
    elif cls is dict and type(value.get("__name__")) is str:
        yield f"{value['__name__']}:__dict__"
    elif value is NotImplemented:
        yield "builtins:NotImplemented"
    elif cls is np.ufunc:
        yield from (
            f"{home}:{value.__name__}" for home in _UFUNC_HOMES.split() if home in sys.modules
        )
    elif issubclass(cls, type):
        yield f"types:{_UNLISTED[id(value)]}" if id(value) in _UNLISTED else class_name(value)
    elif is_compiled_function(cls) or class_name(cls).startswith(("builtins:", "numpy")):
        owner = getattr(value, "__objclass__", value)
        yield f"{getattr(owner, '__module__', None)}:{getattr(value, '__qualname__', '')}"
        if name := _names_in_numpy(len(vars(np))).get(id(value)):
            yield name


def _name_of(value: Any) -> str | None:
    for name in _names(value):
        try:
            if name.partition(":")[0] in sys.modules and find(name) is value:
                return name
        except AttributeError:
            continue
    return None


def _global_name_of(value: Any) -> str | None:
    """In the standard library, whose tables capture reads without going through a variable."""
    for home, module in list(sys.modules.items()):
        if home in sys.stdlib_module_names and type(module) is types.ModuleType:
            for name, held in list(vars(module).items()):
                if held is value:
                    return f"{home}:{name}"
    return None


class Atlas:
    """Every route to the objects that one compile has relied on. `found` has their ends."""

    def __init__(self, call: Call, guards: GuardProgram, samples: Sequence[Any]) -> None:
        self._call = call
        self.routes: list[Route] = []
        self.found: list[Any] = []
        self.registers: dict[int, int] = {}
        self.samples: dict[int, int] = {}
        self._numbers: dict[Any, int] = {}
        self._fixed: dict[int, list[int]] = collections.defaultdict(list)
        self._asked: set[int] = set()
        for part in ("code", "globals", "cells"):
            self._fix(self._add("start", (), part))
        self._follow_guards(guards)
        self._find_samples({id(each) for each in samples})

    def close(self) -> None:
        """Let go of the call's objects now, whatever cycles this is in."""
        del self._call
        self.found.clear()

    def has_route_to(self, value: Any) -> bool:
        return id(value) in self._fixed

    def routes_to(self, value: Any, is_shared: bool = False) -> list[int]:
        """Those on which the object's identity rests. For a value, any one of them will do.

        A container that `is_shared` with the program may be one that a module holds.
        """
        if not (is_value(value) or id(value) in self._asked):
            self._asked.add(id(value))
            name = _name_of(value)
            is_library = name and name.startswith((*_LIBRARIES, "builtins:"))
            if name and (is_library or id(value) not in self._fixed):
                self._fix(self._add("named", (), name))
            elif id(value) not in self._fixed and issubclass(
                type(value), type | types.FunctionType
            ):
                self._fix(self._add("profiled", (), _label(value)))
        if is_shared and not self._fixed.get(id(value)) and (name := _global_name_of(value)):
            self._fix(self._add("named", (), name))
        return self._fixed.get(id(value), [])[: 1 if is_value(value) else None]

    def _add(self, kind: str, operands: tuple[int | None, ...], data: Any = None) -> int | None:
        if None in operands:
            return None
        route: Any = kind, operands, data
        key = route, repr(data)  # which tells 1 from True
        if key not in self._numbers:
            try:
                found = _take(self._call, kind, [self.found[each] for each in route[1]], data)
            except LookupError:
                return None
            self._numbers[key] = len(self.routes)
            self.routes.append(route)
            self.found.append(found)
        return self._numbers[key]

    def _load(self, kind: str, owner: int | None, key: Any = None) -> int | None:
        """A guard's load, with a name or an index."""
        if kind == "item":
            return self._add(kind, (owner,), (1, (key,)))
        return self._add(kind, (owner, self._add("plain", (), key)), (1, ()))

    def _operand(self, value: Any) -> int | None:
        if _is_plain(value):
            return self._add("plain", (), value)
        is_shared = is_one_of(type(value), (list, dict, set))
        return next(iter(self.routes_to(value, is_shared)), None)

    def _follow_guards(self, guards: GuardProgram) -> None:
        for kind, target, registers, objects, numbers in guards.tables[0]:
            operands = [self.registers.get(register) for register in registers]
            if kind in ("is", "equals", "has_class"):
                self._fix(self._add("type", (operands[0],)) if kind == "has_class" else operands[0])
            elif target >= 0:
                operands += map(self._operand, objects)
                if kind == "constant":
                    route = operands[0]
                elif kind == "argument":
                    route = self._add(kind, (), numbers[0])
                else:
                    route = self._add(kind, tuple(operands), (len(registers), numbers))
                if route is not None:
                    self.registers[target] = route

    def _fix(self, route: int | None) -> None:
        """Note a route that capture took the end of for a constant, and so its fixed parts too."""
        if route is None or route in self._fixed[id(value := self.found[route])]:
            return
        self._fixed[id(value)].append(route)
        if len(self._fixed[id(value)]) == 1:
            for part in list(self._parts(route, value)):
                self._fix(part)

    def _parts(self, route: int, value: Any) -> Iterator[int | None]:
        cls = type(value)
        if cls is types.FunctionType:
            yield self._load("code", route, "__code__")
            yield from (self._load("member", route, n) for n in ("__globals__", "__closure__"))
        elif cls is types.CodeType:
            yield self._load("member", route, "co_consts")
        elif cls is tuple:
            yield from (self._load("item", route, index) for index in range(len(value)))
        elif cls is types.ModuleType:
            yield self._add("namespace", (route,))
        elif cls is dict and "__builtins__" in value:
            yield self._add("builtins", (route,))
        elif cls is property:
            yield from (self._load("member", route, name) for name in ("fget", "fset"))
        elif is_one_of(cls, (staticmethod, classmethod, types.MethodType)):
            yield self._load("member", route, "__func__")
        elif issubclass(cls, _native.CallTable):
            yield self._load("attribute", route, "__wrapped__")
        elif issubclass(cls, enum.Enum):
            yield self._load("attribute", route, "_value_")
        elif issubclass(cls, type):
            yield self._add("bases", (route,))
            if issubclass(value, enum.Enum):
                name = self._add("plain", (), "_member_map_")
                members = self._add("class_attribute", (name, route), (0, ()))
                yield from (self._load("lookup", members, name) for name in value._member_map_)
        if is_one_of(cls, (types.MethodType, types.BuiltinFunctionType)):
            yield self._load("self", route, "__self__")
        if not is_value(value):
            yield self._add("type", (route,))

    def _find_samples(self, wanted: set[int]) -> None:
        """Capture finds each inside an input, or inside another sample."""
        waiting = collections.deque(self.registers.values())
        while waiting and wanted:
            route = waiting.popleft()
            if id(value := self.found[route]) in wanted:
                wanted.remove(id(value))
                self.samples[id(value)] = route
                self._fix(self._add("type", (route,)))
                if callable(value) or issubclass(type(value), enum.Enum | types.ModuleType):
                    self._fix(route)
            for child in self._children(route, value):
                if child is not None and (
                    id(found := self.found[child]) in wanted or type(found) is tuple
                ):
                    waiting.append(child)

    def _children(self, route: int, value: Any) -> Iterator[int | None]:
        cls = type(value)
        if issubclass(cls, list | tuple):
            count = min((list if issubclass(cls, list) else tuple).__len__(value), _SAMPLED_ITEMS)
            yield from (self._load("item", route, position) for position in (*range(count), -1))
            for position in odd_positions(value):
                yield self._load("item", route, position)
        elif issubclass(cls, dict):
            count = min(dict.__len__(value), _SAMPLED_ITEMS)
            yield from (self._add("value", (route,), position) for position in range(count))
        elif cls is types.CellType:
            yield self._add("cell", (route,), (1, ()))
        elif not (is_value(value) or issubclass(cls, _NEVER_SAMPLED)):
            yield from (self._load("attribute", route, name) for name in _attribute_names(value))


def _attribute_names(value: Any) -> Iterator[str]:
    for base in vars(type)["__mro__"].__get__(type(value)):
        for name, member in vars(base).items():
            if name == "__dict__" and type(member) is types.GetSetDescriptorType:
                yield from [each for each in _native.own_names(value) if type(each) is str]
            elif type(member) is types.MemberDescriptorType:
                yield name
