"""Finds, at run time, all that a call to Python could read or change.

The walk follows what the garbage collector sees, and from a function the globals that its code
names. It errs on the side of finding too much. It trusts NumPy, SciPy, pandas and the standard
library to keep nothing of the user's in their own globals, and stops at their code.
"""

from __future__ import annotations

import collections
import functools
import gc
import io
import sys
import types
import weakref
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import field
from typing import Any, NamedTuple

import numpy as np

from pijit.records import dataclass


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Stands among the entries for files, other processes and the environment.
OUTSIDE = "whatever lies outside this process"

_TRUSTED = frozenset({*sys.stdlib_module_names, "numpy", "scipy", "pandas", "pijit"})
_OUTWARD_CLASSES = words(
    """os posix nt pathlib shutil subprocess tempfile socket _socket sqlite3 _sqlite3 shelve
    multiprocessing concurrent urllib"""
)
_OUTWARD_MODULES = ("io.", "_io.", "scipy.io.", "pandas.io.", *(f"{n}." for n in _OUTWARD_CLASSES))
_OUTWARD_NAMES = words(
    """load save savez savez_compressed loadtxt savetxt genfromtxt fromfile fromregex tofile dump
    memmap open_memmap load_npz save_npz to_csv to_pickle to_json to_parquet to_hdf"""
)
# Code that uses one of these may read any global, or any attribute of a module.
_INTROSPECTION = frozenset({"globals", "vars", "eval", "exec", "getattr", "__dict__", "modules"})
_ATOMS = frozenset(
    {type(None), bool, int, float, complex, str, bytes, range, slice, object, types.CodeType}
    | {type(...), *np.sctypeDict.values()} - {np.void}
)
_HAS_GC = 1 << 14
_CODE = (types.FunctionType, type, types.ModuleType)


class ArraySet:
    """A set of arrays, in which those that overlap another can be found."""

    def __init__(self, *arrays: Any) -> None:
        self.by_owner: dict[int, dict[int, Any]] = collections.defaultdict(dict)
        for array in arrays:
            self.add(array)

    def add(self, array: Any) -> None:
        self.by_owner[id(owner_of(array))][id(array)] = array

    def overlapping(self, array: Any) -> Iterator[Any]:
        near = self.by_owner.get(id(owner_of(array)), {})
        return (other for other in near.values() if overlaps(array, other))

    def within(self, reach: Reach) -> Iterator[Any]:
        """Those of whose memory some is reached."""
        known = self.by_owner.keys()
        reached = (known & reach.objects.keys()) | (known & reach.arrays.by_owner.keys())
        owners = known if reach.is_blind else reached
        return (a for owner in owners for a in self.by_owner[owner].values() if reach.includes(a))

    def meets(self, array: Any) -> bool:
        return next(self.overlapping(array), None) is not None


@dataclass
class Reach:
    """`objects` are by identity, and `entries` are globals, each as its table's identity and name.
    `names` has those globals with the tables themselves.

    One that `is_blind` has met compiled code that holds addresses, and may reach anything.
    """

    objects: dict[int, Any] = field(default_factory=dict)
    entries: set[Hashable] = field(default_factory=set)
    names: list[tuple[dict[str, Any], str]] = field(default_factory=list)
    arrays: ArraySet = field(default_factory=ArraySet)
    is_blind: bool = False
    has_unknown_code: bool = False

    def includes(self, value: Any) -> bool:
        """Whether the object is reached, or for an array, any of its memory."""
        if self.is_blind or id(value) in self.objects:
            return True
        if not isinstance(value, np.ndarray):
            return False
        owner = owner_of(value)
        if id(owner) in self.objects and not isinstance(owner, np.ndarray):
            return True
        return self.arrays.meets(value)


def owner_of(array: Any) -> Any:
    """The object whose memory an array views."""
    while True:
        base = array.obj if type(array) is memoryview else _base(array)
        if base is None:
            return array
        array = base


def _base(value: Any) -> Any:
    is_numpys = isinstance(value, np.ndarray) or package_of(type(value)) == "numpy"
    return getattr(value, "base", None) if is_numpys else None


def overlaps(first: Any, second: Any) -> bool:
    try:
        return bool(np.shares_memory(np.asarray(first), np.asarray(second), max_work=1000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _module_of(code: Any) -> str:
    if type(code) is types.FunctionType:
        return str(code.__globals__.get("__name__"))
    if isinstance(code, types.ModuleType):
        return str(vars(code).get("__name__"))
    return str(getattr(code, "__module__", None))


def package_of(code: Any) -> str:
    """The top-level package of a function, class or module."""
    return _module_of(code).partition(".")[0]


def is_trusted(code: Any) -> bool:
    return package_of(code) in _TRUSTED


def is_trusted_table(table: Any) -> bool:
    """Whether these are the globals of a trusted module."""
    return str(table.get("__name__")).partition(".")[0] in _TRUSTED


def _goes_outside(code: Any) -> bool:
    """For a trusted function or module."""
    if f"{_module_of(code)}.".startswith(_OUTWARD_MODULES):
        return True
    return package_of(code) not in sys.stdlib_module_names and code.__name__ in _OUTWARD_NAMES


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> frozenset[str]:
    inner = (_names_in(each) for each in code.co_consts if type(each) is types.CodeType)
    return frozenset(code.co_names).union(*inner)


class Walker:
    """Remembers what each function and class leads to, until it is told to `forget`."""

    def __init__(self) -> None:
        self._of_code: dict[int, Reach] = {}

    def forget(self) -> None:
        self._of_code.clear()

    def __call__(self, roots: Iterable[Any]) -> list[Reach]:
        """What the objects hold, and then what each piece of unknown code among that leads to."""
        data = _Walk(stops_at_code=True)
        data.run(roots)
        for code in data.code:
            if id(code) not in self._of_code:
                self._of_code[id(code)] = _Walk(stops_at_code=False).run([code])
        return [data.reach, *(self._of_code[id(code)] for code in data.code)]


class _Walk:
    def __init__(self, *, stops_at_code: bool) -> None:
        self.reach, self.code, self._stops_at_code = Reach(), list[Any](), stops_at_code
        self._seen: dict[int, Any] = {}
        self._opened: dict[int, Any] = {}

    def run(self, roots: Iterable[Any]) -> Reach:
        pending = list(roots)
        while pending:
            value = pending.pop()
            if type(value) not in _ATOMS and id(value) not in self._seen:
                self._seen[id(value)] = value
                pending += self._of_code(value) if isinstance(value, _CODE) else self._of(value)
        return self.reach

    def _of_code(self, code: Any) -> Iterator[Any]:
        is_function = type(code) is types.FunctionType
        if is_function:
            yield from (code.__closure__, code.__defaults__, code.__kwdefaults__)
        if is_trusted(code):
            if not isinstance(code, type) and _goes_outside(code):
                self.reach.entries.add(OUTSIDE)
            return
        self.reach.has_unknown_code = True
        if self._stops_at_code:
            self.code.append(code)
            return
        self.reach.objects[id(code)] = code
        if is_function:
            yield vars(code)
            yield from self._named_by(code)
        elif isinstance(code, type):
            yield from (*vars(code).values(), *code.__mro__[1:])
        else:
            yield from self._entries(vars(code), [*vars(code)], set())

    def _named_by(self, function: types.FunctionType) -> Iterator[Any]:
        names, seen = _names_in(function.__code__), set[int]()
        # A module is opened once in a walk, so a later function would not come to NumPy through it.
        may_save = not (_INTROSPECTION.isdisjoint(names) or _OUTWARD_NAMES.isdisjoint(names))
        if "open" in names or "input" in names or may_save:
            self.reach.entries.add(OUTSIDE)
        if "modules" in names:
            yield sys.modules.get("__main__")
        # Some of the names may be of modules that the function imports as it runs.
        imported = {name: sys.modules[name] for name in names if name in sys.modules}
        for table in (function.__globals__, imported):
            yield from self._entries(table, names, seen)

    def _entries(self, table: dict[str, Any], names: Any, seen: set[int]) -> Iterator[Any]:
        """The values of these names, and of these names in any module among them."""
        seen.add(id(table))
        is_known = is_trusted_table(table)
        opens = not (is_known or id(table) in self._opened or _INTROSPECTION.isdisjoint(names))
        if opens:  # once in a walk, or a large library would be gone through for each function
            self._opened[id(table)] = table
        for name in [*table] if opens else filter(table.__contains__, names):
            value = table[name]
            if name == "__builtins__":
                continue
            if not isinstance(value, types.ModuleType):
                if not is_known:
                    self.reach.entries.add((id(table), name))
                    self.reach.names.append((table, name))
                yield value
            elif id(vars(value)) not in seen:
                if is_trusted(value):
                    yield value
                yield from self._entries(vars(value), names, seen)

    def _of(self, value: Any) -> list[Any]:
        cls: Any = type(value)
        traits = _traits_of(cls)
        if traits.is_leaf or value is sys.stdout or value is sys.stderr:
            return [getattr(value, "__wrapped__", None)] if package_of(cls) == "pijit" else []
        if cls is types.BuiltinFunctionType or cls is types.MethodDescriptorType:
            return self._of_compiled(value)
        if cls is not tuple:
            self.reach.objects[id(value)] = value
        if traits.goes_outside:
            self.reach.entries.add(OUTSIDE)
        if traits.holds_addresses:
            self.reach.is_blind = self.reach.has_unknown_code = True
        if isinstance(value, np.ndarray):
            self.reach.arrays.add(value)
        parts = gc.get_referents(value)
        if not traits.is_trusted:
            parts.append(cls)
        return parts + hidden_in(value) if traits.hides_parts else parts

    def _of_compiled(self, function: Any) -> list[Any]:
        owner = getattr(function, "__self__", None)
        if owner is not None and not isinstance(owner, types.ModuleType):
            return [owner]
        if function.__name__ in ("tofile", "fromfile", "open", "input"):
            self.reach.entries.add(OUTSIDE)
        return [owner]


def hidden_in(value: Any) -> list[Any]:
    """What an object holds without showing it to the collector."""
    if isinstance(value, np.ndarray):
        items = np.asarray(value).ravel().tolist() if value.dtype.hasobject else ()
        return [value.base, *items]
    if isinstance(value, weakref.ref):
        return [weakref.ref.__call__(value)]
    if type(value) is np.nditer:
        return _operands_of(value)
    return [*value.iters] if type(value) is np.broadcast else [_base(value)]


def _operands_of(iterator: Any) -> list[Any]:
    try:
        return [*iterator.operands]
    except ValueError:  # it is closed
        return []


class _ClassTraits(NamedTuple):
    """What the walk makes of a class's instances."""

    is_leaf: bool
    is_trusted: bool
    goes_outside: bool
    holds_addresses: bool
    hides_parts: bool


@functools.lru_cache(maxsize=1024)
def _traits_of(cls: type) -> _ClassTraits:
    package, is_known = package_of(cls), is_trusted(cls)
    is_foreign = any(
        base.__name__ in ("CFuncPtr", "_Pointer", "_CDataBase") for base in cls.__mro__
    )
    shows_parts = cls.__flags__ & _HAS_GC or cls.__basicsize__ <= object.__basicsize__
    return _ClassTraits(
        is_leaf=package in ("logging", "pijit") or issubclass(cls, np.dtype | np.ufunc),
        is_trusted=is_known,
        goes_outside=issubclass(cls, io.FileIO) or package in _OUTWARD_CLASSES,
        holds_addresses=is_foreign or not (is_known or shows_parts),
        hides_parts=package == "numpy" or issubclass(cls, np.ndarray | weakref.ref),
    )
