"""Turns an artifact into bytes, and back in another call or another process.

An artifact's own data is pickled. The program's objects in it cannot be copied, so each goes as the
routes that lead to it (`routes.py`), with a fingerprint that its counterpart must have. A copy is
used only if its guards pass and its questions get the answers that they had. Its exits are most of
its size, and stay as bytes until one is taken.
"""

from __future__ import annotations

import array
import functools
import io
import marshal
import os
import pickle
import sys
import threading
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import pijit.abi
from pijit.driver.artifact import Artifact
from pijit.driver.caching.fingerprints import class_name, fingerprint, is_one_of, is_value
from pijit.driver.caching.routes import Atlas, Call, find, follow
from pijit.profiling import questions
from pijit.profiling.profile import Profile
from pijit.profiling.questions import Loaded, Question, Sample
from pijit.runtime import _native

_PACKAGE = os.path.dirname(pijit.abi.__file__) + os.sep
_CONTAINERS = (list, dict, set, functools.partial, types.MethodType, types.BuiltinMethodType)
# The classes that refer to the program's objects, by name so that none need be imported.
_HOLDERS = {
    **{"Literal": "value", "Const": "value", "Same": "target"},
    **{"MachineCode": "objects", "GuardProgram": "tables"},
}
_CACHED_INTEGERS = range(-5, 257)
# The persistent ids of the profile, and of its set of opaque calls.
_PROFILE, _REACHED = -1, -2


class Unstorable(Exception):  # noqa: N818
    """The artifact holds an object that another process could not find."""


def serialise(artifact: Artifact[Any], asked: Sequence[Question], call: Call) -> bytes:
    """Of an artifact that has just been compiled for this call. Raises Unstorable."""
    operands = [operand for question in asked for operand in question.operands]
    samples = [operand.value for operand in operands if type(operand) is Sample]
    atlas = Atlas(call, artifact.guards, samples)
    forms = [
        Question(questions.form_of, (Loaded(register),), questions.form_of(call.profile, found))
        for register, route in atlas.registers.items()
        if is_one_of(type(found := atlas.found[route]), (list, dict, tuple, int, np.ndarray))
        and not (type(found) is dict and "__name__" in found)
    ]
    pickler = _Pickler(file := io.BytesIO(), atlas, call)
    kept = [each for each in (*asked, *forms) if pickler.can_ask(each)]
    try:
        pickler.dump((artifact.guards, [(ask, [*given], answer) for ask, given, answer in kept]))
        pickler.dump(artifact._replace(exits=()))
        pickler.used.clear()
        pickler.dump(tuple(artifact.exits))
        return marshal.dumps((*pickler.directions(), pickler.used, file.getvalue()))
    except (pickle.PicklingError, ValueError, RecursionError) as error:
        raise Unstorable(str(error)) from None
    finally:
        atlas.close()


def deserialise(stored: bytes, call: Call) -> Artifact[Any] | None:
    """A copy for this call, or None if a compile would not give the same. In that case the call's
    profile may have been asked some of the questions."""
    routes, numbers, constants, in_exits, pickles = marshal.loads(stored)
    try:
        ends = follow(call, routes)
        for expected, *same in constants:
            value = ends[same[0]]
            if any(ends[other] is not value for other in same) or fingerprint(value) != expected:
                return None
    except (LookupError, AttributeError, TypeError, ValueError, ImportError):
        return None
    distinct = [ends[same[0]] for _, *same in constants if not is_value(ends[same[0]])]
    if len(set(map(id, distinct))) < len(distinct):
        return None
    objects = {number: ends[route] for number, route in numbers.items()}
    objects |= {_PROFILE: call.profile, _REACHED: call.profile.reached}
    unpickler = _Unpickler(io.BytesIO(pickles), objects)
    guards, asked = unpickler.load()
    if guards.load().first_failure(call.arguments) is not None:
        return None
    for ask, operands, answer in asked:
        if ask(call.profile, *operands) != answer:
            return None
    # The questions are in the unpickler's memo, and must not keep the call's objects alive.
    for _, operands, _ in asked:
        operands.clear()
    artifact: Artifact[Any] = unpickler.load()
    unpickler.objects = {number: objects[number] for number in in_exits}
    return artifact._replace(exits=_Exits(unpickler))


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, objects: dict[int, Any]) -> None:
        super().__init__(file)
        self.objects = objects

    def persistent_load(self, name: str | int) -> Any:
        if isinstance(name, int):
            return self.objects[name]
        return sys.intern(name) if name.isidentifier() else find(name)


class _Exits(Sequence[Any]):
    def __init__(self, unpickler: _Unpickler) -> None:
        self._unpickler: _Unpickler | None = unpickler
        self._loaded: tuple[Any, ...] = ()
        self._lock = threading.RLock()

    def _all(self) -> tuple[Any, ...]:
        if self._unpickler:
            with self._lock:
                if self._unpickler:
                    # An exit may be taken near the recursion limit.
                    self._loaded = _native.call_first(self._unpickler.load)
                    self._unpickler = None
        return self._loaded

    def __getitem__(self, number: Any) -> Any:
        return self._all()[number]

    def __len__(self) -> int:
        return len(self._all())


_names_by_identity: dict[int, str] = {}
_tables_read: dict[str, dict[str, Any]] = {}  # which keep each identity from passing to another


def _own_names() -> dict[int, str]:
    """Of what pijit's modules hold once they have been imported. A module that defines a thing is
    loaded before its importers."""
    for home, module in list(sys.modules.items()):
        if home not in _tables_read and home.startswith("pijit.") and _is_imported(module):
            table = _tables_read[home] = {**vars(module), "__dict__": vars(module)}
            fresh = {
                id(v): f"{home}:{n}" for n, v in table.items() if id(v) not in _names_by_identity
            }
            _names_by_identity.update(fresh)
    return _names_by_identity


def _is_imported(module: object) -> bool:
    is_module = type(module) is types.ModuleType
    return is_module and not getattr(vars(module).get("__spec__"), "_initializing", False)


def _is_own(value: Any) -> bool:
    """Whether it is one of pijit's classes, functions or namespaces, or code that pijit made."""
    cls = type(value)
    if cls is types.FunctionType:
        return _is_own(value.__code__) or "HIDES_ITS_FRAMES" in value.__globals__
    if cls is types.CodeType:
        is_fake_frame = bool(value.co_consts) and type(value.co_consts[-1]) is object
        return is_fake_frame or value.co_filename.startswith(_PACKAGE)
    if cls is dict:
        return str(value.get("__name__")).startswith("pijit.")
    if issubclass(cls, _native.CallTable):
        return False
    return class_name(value if issubclass(cls, type) else cls).startswith("pijit.")


def _code(marshalled: bytes, *marks: object) -> types.CodeType:
    code: types.CodeType = marshal.loads(marshalled)
    return code.replace(co_consts=(*code.co_consts, *marks)) if marks else code


def _codes_in(code: types.CodeType) -> list[types.CodeType]:
    inner = (each for each in code.co_consts if type(each) is types.CodeType)
    return [code, *(nested for each in inner for nested in _codes_in(each))]


def _prelude_code(name: str, position: int) -> types.CodeType:
    return _codes_in(find(name).__code__)[position]


def _place_in_prelude(code: types.CodeType) -> tuple[str, int] | None:
    """A copy of such code would have loop counters and OSR entries of its own."""
    home = "pijit." + code.co_filename.removeprefix(_PACKAGE).removesuffix(".py").replace(
        os.sep, "."
    )
    table, name = getattr(sys.modules.get(home), "__dict__", {}), code.co_qualname.partition(".")[0]
    if "__pijit_prelude__" not in table or type(table.get(name)) is not types.FunctionType:
        return None
    known = [id(each) for each in _codes_in(table[name].__code__)]
    return (f"{home}:{name}", known.index(id(code))) if id(code) in known else None


def _function(code: types.CodeType, table: Any, defaults: Any, named: Any, *held: Any) -> Any:
    function = types.FunctionType(code, table, None, defaults, tuple(map(types.CellType, held)))
    function.__kwdefaults__ = named
    return function


def _held_by_identity(holder: Any) -> Iterator[Any]:
    """The containers that a part of the artifact refers to, and does not own."""
    waiting = [getattr(holder, _HOLDERS[type(holder).__name__])]
    while waiting:
        if type(held := waiting.pop()) is tuple:
            waiting += held
        elif is_one_of(type(held), (list, dict, set)):
            yield held


class _Pickler(pickle.Pickler):
    """`used` has the persistent ids that have been written since it was cleared."""

    def __init__(self, file: io.BytesIO, atlas: Atlas, call: Call) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._atlas, self._own = atlas, _own_names()
        self._shared = {id(call.profile): _PROFILE, id(call.profile.reached): _REACHED}
        self._constants: dict[int, list[int]] = {}
        self._written: set[int] = set()
        self._foreign: set[int] = set()
        self._made: set[int] = set()
        self._own_classes: set[int] = set()
        self._copied: dict[int, Any] = {}
        self.used: set[int] = set()

    def can_ask(self, question: Question) -> bool:
        """A sample that cannot be found again is taken on trust: it is only a guess at a type."""
        samples = (each.value for each in question.operands if type(each) is Sample)
        return all(id(sample) in self._atlas.samples for sample in samples)

    def persistent_id(self, value: Any) -> str | int | None:
        cls = type(value)
        if id(cls) in self._own_classes or id(value) in self._copied:
            return None
        if cls is str and value.isidentifier():
            return str(value)
        if (cls is tuple or cls is int) and not self._atlas.has_route_to(value):
            return None
        if value is None or cls is bool or (cls is int and value in _CACHED_INTEGERS):
            return None
        if cls is dict and "__pijit_prelude__" in value and id(value) in self._own:
            return self._own[id(value)]  # `pickle` would copy a dict without asking
        number = self._number_of(value)
        if number is not None:
            self._written.add(number)
            self.used.add(number)
        elif not is_one_of(cls, (list, dict, set)):
            self._copied[id(value)] = value
        return number

    def _number_of(self, value: Any) -> int | None:
        cls, atlas = type(value), self._atlas
        if cls is Loaded or cls is Sample:
            number = atlas.registers.get(value[0]) if cls is Loaded else atlas.samples[id(value[0])]
            if number is None:
                raise Unstorable("an input that is found under a key with no lasting form")
            return number
        if id(value) in self._shared:
            return self._shared[id(value)]
        if id(value) in self._made or _is_own(value):
            if cls.__name__ in _HOLDERS:
                self._foreign.update(map(id, _held_by_identity(value)))
            elif _is_own(cls) and not issubclass(cls, type | Profile):
                self._own_classes.add(id(cls))
            return None
        if routes := atlas.routes_to(
            value, is_shared=id(value) in self._foreign and id(value) not in self._own
        ):
            self._constants[routes[0]] = routes
            return routes[0]
        is_namespace = cls is dict and "__builtins__" in value
        is_part = is_one_of(cls, (*_CONTAINERS, np.ndarray, array.array)) and not is_namespace
        if (
            is_value(value)
            or id(value) in self._own
            or (is_part and id(value) not in self._foreign)
        ):
            return None
        name = value.__qualname__ if cls is types.FunctionType else f"a {class_name(cls)}"
        raise Unstorable(name)

    def reducer_override(self, value: Any) -> Any:
        cls = type(value)
        if value is find or issubclass(cls, type) or is_value(value):
            return NotImplemented
        if cls is types.FunctionType and "<" not in value.__qualname__ and id(value) in self._own:
            return NotImplemented
        if name := self._own.get(id(value)):
            return find, (name,)
        if cls is types.CodeType and (place := _place_in_prelude(value)):
            return _prelude_code, place
        if cls is types.CodeType:
            marks = [each for each in value.co_consts[-1:] if type(each) is object]
            bare = value.replace(co_consts=value.co_consts[:-1]) if marks else value
            return _code, (marshal.dumps(bare), *marks)
        if cls is types.FunctionType:
            table = value.__globals__
            if "__name__" not in table:  # made by `exec`
                table = {"HIDES_ITS_FRAMES": True}
                self._made.add(id(value.__code__))
            cells = (cell.cell_contents for cell in value.__closure__ or ())
            return _function, (
                value.__code__,
                table,
                value.__defaults__,
                value.__kwdefaults__,
                *cells,
            )
        return NotImplemented

    def directions(self) -> tuple[Any, ...]:
        """The routes that are needed, the route of each persistent id, and for each constant its
        fingerprint and all its routes."""
        atlas, constants = self._atlas, dict(self._constants)
        needed = {*self._written, *(each for same in constants.values() for each in same)}
        for number in reversed(range(len(atlas.routes))):
            if number in needed:
                needed.update(atlas.routes[number][1])
        order = {old: new for new, old in enumerate(sorted(needed - {_PROFILE, _REACHED}))}
        routes = []
        for old in order:
            kind, operands, data = atlas.routes[old]
            routes.append((kind, tuple(order[each] for each in operands), data))
        checks = [
            (fingerprint(atlas.found[first]), *(order[each] for each in same))
            for first, same in constants.items()
        ]
        return routes, {old: order[old] for old in self._written if old >= 0}, checks
