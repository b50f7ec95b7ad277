"""Turns an artifact into bytes, and back.

An artifact's own data is pickled. What it refers to by identity cannot be copied, so it goes by a
name, which is looked up when the bytes are loaded:

    model:Body           a class or function       model:step#1     a code object within a function
    model:__dict__       a module's namespace      model:step#1#4   a constant of that code

An object that has no name, such as a closure or a list that the program made, is listed beside the
bytes.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import io
import math
import pickle
import pkgutil
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pijit.deopt.descriptors import Literal
from pijit.deopt.kinds import Same
from pijit.driver.artifact import Artifact
from pijit.ir.graph import Const
from pijit.profiling.profile import Profile
from pijit.runtime import _native
from pijit.runtime.engine import MachineCode
from pijit.runtime.guards import GuardProgram, Guards

_VALUES = (type(None), bool, int, float, complex, str, bytes, tuple, frozenset, range, slice)
_PARTS = (list, dict, set, functools.partial, types.MethodType, types.BuiltinMethodType)
# The builtin classes that `builtins` does not list, such as that of a function.
_UNLISTED = {cls: name for name, cls in vars(types).items() if type(cls) is type}


@dataclass(frozen=True)
class Serialised:
    data: bytes
    unnamed: tuple[Any, ...]


def serialise(artifact: Artifact[Any], profile: Profile) -> Serialised:
    """`profile` is the one that the artifact was compiled with, and that its code reports to."""
    pickler = _Pickler(file := io.BytesIO(), profile)
    for code in {frame.code for exit in artifact.exits for frame in exit.state.frames}:
        pickler.name_constants(code)
    pickler.dump(artifact)
    return Serialised(file.getvalue(), tuple(pickler.unnamed[len(_shared(profile)) :]))


def deserialise(stored: Serialised, profile: Profile) -> Artifact[Any]:
    """A copy, whose code reports to this profile."""
    unnamed = *_shared(profile), *stored.unnamed

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: str | int) -> Any:
            return unnamed[name] if isinstance(name, int) else _find(name)

    artifact: Artifact[Any] = Unpickler(io.BytesIO(stored.data)).load()
    return artifact


def _shared(profile: Profile) -> list[Any]:
    return [profile, profile.reached]


def _code_within(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _code_within(constant)


def _find(name: str) -> Any:
    path, *numbers = name.split("#")
    found = pkgutil.resolve_name(path)
    if numbers:
        found = [*_code_within(inspect.unwrap(found).__code__)][int(numbers[0])]
    return found.co_consts[int(numbers[1])] if numbers[1:] else found


def _candidates(value: Any) -> Iterator[str]:
    if type(value) is types.ModuleType:
        yield f"{value.__name__}:"
    elif type(value) is dict and "__name__" in value:
        yield f"{value['__name__']}:__dict__"
    elif type(value) is tuple and value and isinstance(value[0], type):
        yield from (f"{name}.__mro__" for name in _candidates(value[0]))
    elif type(value) is types.CodeType and (module := inspect.getmodule(value)):
        function = f"{module.__name__}:{value.co_qualname.partition('.<')[0]}"
        count = len([*_code_within(_find(f"{function}#0"))])
        yield from (f"{function}#{number}" for number in range(count))
    elif isinstance(value, type) and value in _UNLISTED:
        yield f"types:{_UNLISTED[value]}"
    elif callable(value):
        owner = getattr(value, "__objclass__", value)
        yield f"{owner.__module__}:{value.__qualname__}"


def _name_of(value: Any) -> str | None:
    with contextlib.suppress(AttributeError, ValueError):
        for name in _candidates(value):
            if name.partition(":")[0] in sys.modules and _find(name) is value:
                return name
    return None


def _held_by_identity(holder: Any) -> Iterator[Any]:
    """The program's own objects among those of a part of the artifact. They must not be copied."""
    waiting: list[Any] = []
    match holder:
        case Literal(value=held) | Const(value=held) | Same(target=held):
            waiting = [held]
        case MachineCode():
            # A function of the program's is in the guards too. Any other is one of pijit's.
            waiting = [each for each in holder.objects if not callable(each)]
        case Guards():
            waiting = [*holder.steps()]
        case GuardProgram():
            waiting = [holder.tables]
            yield from (each for each in holder.identities if type(each) not in (type(None), bool))
    while waiting:
        if type(held := waiting.pop()) is tuple:
            waiting += held
        elif type(held) in _PARTS or (type(held) is float and not math.isfinite(held)):
            yield held


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, profile: Profile) -> None:
        super().__init__(file)
        self.unnamed = _shared(profile)
        self._names: dict[int, str | int] = {id(each): n for n, each in enumerate(self.unnamed)}
        self._programs: set[int] = set()

    def name_constants(self, code: types.CodeType) -> None:
        if name := _name_of(code):
            self._names |= {id(each): f"{name}#{n}" for n, each in enumerate(code.co_consts)}

    def persistent_id(self, value: Any) -> str | int | None:
        if id(value) not in self._names:
            if name := _name_of(value):
                self._names[id(value)] = name
            elif not self._is_copied(value):
                self._names[id(value)] = len(self.unnamed)
                self.unnamed.append(value)
        return self._names.get(id(value))

    def _is_copied(self, value: Any) -> bool:
        cls = type(value)
        if cls.__module__.startswith("pijit.") and not issubclass(cls, _native.CallTable):
            self._programs.update(map(id, _held_by_identity(value)))
            return True
        is_data = cls in _VALUES or cls in _PARTS or issubclass(cls, np.generic | np.dtype)
        return is_data and id(value) not in self._programs
