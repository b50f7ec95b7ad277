"""Builds the program of loads and tests that decides, in C, whether compiled code fits a call."""

from __future__ import annotations

import reprlib
import sys
from collections.abc import Collection, Hashable, Sequence
from types import CodeType, FunctionType
from typing import Any, Literal

import numpy as np

from pijit.abi import ErrorMode
from pijit.records import dataclass
from pijit.runtime import _native
from pijit.runtime.conditions import Condition

Register = int

# These import some of their names on first use, and so may be asked for one that they lack.
LAZY_MODULES = ("numpy", "pijit")

_LARGEST = 2**63 - 1
_FIELD_LOADS = {
    "__code__": "code",
    "__defaults__": "defaults",
    "__kwdefaults__": "kwdefaults",
    "__self__": "self",
    **dict.fromkeys(("__globals__", "__closure__", "__func__"), "member"),
    **dict.fromkeys(("func", "args", "keywords", "start", "stop", "step"), "member"),
}
_KEYED_LOADS = ("global", "attribute", "class_attribute", "lookup")
_IDENTITY_TESTS = ("is", "has_class")
_IMMUTABLE_TYPE = 1 << 8
_OF_CONTAINERS = ("item", "lookup", "length", "keys", "plain_lookup")


@dataclass
class _Step:
    """A load into the register `target`, or a test if that is None. guards.c knows the kinds."""

    kind: str
    target: Register | None
    operands: tuple[Register, ...]
    objects: tuple[object, ...]
    numbers: tuple[int, ...]
    text: str
    stable: bool = False


def _show(value: object) -> str:
    """A short name for a value, found without running the user's code."""
    kind = type(value)
    if value is None or kind in (bool, float, complex, str, bytes, range):
        return reprlib.repr(value)
    if isinstance(value, int) and kind is int:
        return repr(value) if value.bit_length() < 128 else "a large integer"
    if isinstance(value, tuple) and kind is tuple:
        return f"({', '.join(map(_show, value[:6]))}{', ...' if len(value) > 6 else ''})"
    if issubclass(kind, np.generic | np.dtype):
        return repr(value)
    if issubclass(kind, type) or kind.__module__ in ("builtins", "numpy"):
        name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
        if isinstance(name, str):
            return name
    return f"the same {kind.__name__}"


def _is_definition(value: object) -> bool:
    if issubclass(type(value), type):
        return not vars(type)["__flags__"].__get__(value) & _IMMUTABLE_TYPE
    return type(value) is CodeType or type(value) is FunctionType


def _is_current(definition: Any) -> bool:
    """Whether its module still has it under its name."""
    if type(definition) is CodeType:
        return False
    module = sys.modules.get(definition.__module__)
    return getattr(module, "__dict__", {}).get(definition.__qualname__) is definition


def _identity(value: object) -> Hashable:
    """Tells apart the objects in a step. Equal strings are one; 1, 1.0 and True are not."""
    return value if type(value) is str else id(value)


@dataclass(frozen=True)
class GuardProgram:
    """The `tables` that guards.c reads, and a line for each of the `tests`, in the order in which
    `first_failure` counts them. A call may raise its error mode as far as `error_mode`."""

    tables: tuple[Any, ...]
    tests: tuple[str, ...]
    error_mode: ErrorMode
    calls_python: bool

    @property
    def definitions(self) -> tuple[object, ...]:
        """The code that is compared by identity, and the address of each such class."""
        found = (objects[0] for kind, _, _, objects, _ in self.tables[0] if kind in _IDENTITY_TESTS)
        kept = (each for each in found if _is_definition(each) and type(each) is not FunctionType)
        return tuple(each if type(each) is CodeType else id(each) for each in kept)

    def tests_old_definition(self, number: int) -> bool:
        """Whether this test asks for a function or class of the program's that may be replaced."""
        kind, _, _, objects, _ = [step for step in self.tables[0] if step[1] < 0][number]
        is_definition = kind in _IDENTITY_TESTS and _is_definition(objects[0])
        return is_definition and not _is_current(objects[0])

    def load(self) -> _native.Guards:
        guards = _native.Guards(*self.tables)
        guards.error_mode, guards.calls_python = self.error_mode, self.calls_python
        return guards


def load_once(
    kind: str, owners: Sequence[object], objects: Sequence[object], numbers: tuple[int, ...]
) -> Any:
    """What one load gives, from its owner if it has one. Raises LookupError if that is nothing."""
    count = len(owners)
    steps: list[_native.GuardStep] = [("argument", n, (), (), (n,)) for n in range(count)]
    steps.append((kind, count, tuple(range(count)), tuple(objects), numbers))
    steps.append(("present", -1, (count,), (), ()))
    found = _native.Guards(tuple(steps), (count,), (), (0,), (), (0,), 0).inputs(tuple(owners))
    if found is None:
        raise LookupError(kind)
    return found[0]


class Guards:
    """A load gives a register, which holds a borrowed object, or nothing if there is none to load.

    Every test but `missing` fails on nothing. A `stable` test is run again whenever code that
    pijit cannot see may have changed its answer. Repeated loads and tests are made once.
    """

    def __init__(self) -> None:
        self._steps: dict[Hashable, _Step] = {}
        self._names: list[str] = []
        self._inputs: list[Register] = []
        self._tested: set[Register] = set()
        # The names of the globals, attributes and entries that are loaded, for `has_loaded`.
        self.keys_loaded: set[object] = set()
        self._pinned: set[Register] = set()
        self._written: set[Hashable] = set()
        self._conditions = Condition(0)
        self._has_polls = self._changes_containers = self._watches_only_stable = False

    def argument(self, index: int, name: str | None = None) -> Register:
        return self._load("argument", name or f"argument {index}", numbers=(index,))

    def constant(self, value: object) -> Register:
        return self._load("constant", _show(value), objects=(value,))

    def lookup(self, register: Register, key: object, name: str | None = None) -> Register:
        text = name or f"{self._names[register]}[{_show(key)}]"
        return self._load("lookup", text, (register,), (key,))

    def global_(self, globals: dict[str, Any], builtins: dict[str, Any], name: str) -> Register:
        return self._load("global", name, objects=(name, globals, builtins))

    def cell(self, register: Register, name: str | None = None) -> Register:
        return self._load("cell", name or f"{self._names[register]}.cell_contents", (register,))

    def item(self, register: Register, index: int) -> Register:
        """An item of a tuple or a list, or of a subclass whatever its `__getitem__` does."""
        return self._load("item", f"{self._names[register]}[{index}]", (register,), (), (index,))

    def attribute(self, register: Register, name: str) -> Register:
        """What a slot or the instance's dictionary holds. No Python code runs."""
        return self._load("attribute", f"{self._names[register]}.{name}", (register,), (name,))

    def class_attribute(self, cls: type, name: str) -> Register:
        return self._load("class_attribute", f"{cls.__name__}.{name}", objects=(name, cls))

    def field(self, register: Register, name: str) -> Register:
        """A part of a function, a method, a partial, a slice or a range."""
        text = f"{self._names[register]}.{name}"
        return self._load(_FIELD_LOADS[name], text, (register,), (name,))

    def is_(self, register: Register, value: object, stable: bool = False) -> None:
        self._test("is", f"is {_show(value)}", stable, (register,), (value,))

    def has_class(self, register: Register, cls: type, stable: bool = False) -> None:
        self._test("has_class", f"is of class {cls.__qualname__}", stable, (register,), (cls,))

    def missing(self, register: Register, stable: bool = False) -> None:
        self._test("missing", "is not defined", stable, (register,))

    def present(self, register: Register) -> None:
        self._test("present", "is defined", False, (register,))

    def equals(self, register: Register, value: object, stable: bool = False) -> None:
        """The same exact class and value: floats by their bits, tuples and slices part by part."""
        self._test("equals", f"== {_show(value)}", stable, (register,), (value,))

    def length(self, register: Register, length: int, stable: bool = False) -> None:
        self._test("length", f"has length {length}", stable, (register,), numbers=(length,))

    def keys(self, register: Register, keys: tuple[object, ...], stable: bool = False) -> None:
        self._test("keys", f"has the keys {_show(keys)}", stable, (register,), (keys,))

    def fits_int64(self, register: Register, stable: bool = False) -> None:
        self._test("fits_int64", "fits in 64 bits", stable, (register,))

    def not_int64(self, register: Register, stable: bool = False) -> None:
        self._test("not_int64", "does not fit in 64 bits", stable, (register,))

    def plain_lookup(self, register: Register, key: object) -> None:
        """No key of the dict has an `__eq__` of its own that a lookup of this one would run."""
        text = f"compares no object with {_show(key)}"
        self._test("plain_lookup", text, False, (register,), (key,))

    def same_bases(self, cls: type, stable: bool = False) -> None:
        self._test("mro", "has the same bases", stable, (self.constant(cls),), (cls.__mro__,))

    def unwatched(self, register: Register) -> None:
        """No finaliser, weak reference or exported buffer would show that the object died late."""
        self._test("unwatched", "can die unseen", False, (register,))

    def same(self, first: Register, second: Register, same: bool) -> None:
        text = f"{'is' if same else 'is not'} {self._names[second]}"
        self._test("same", text, False, (first, second), numbers=(same,))

    def array(
        self,
        register: Register,
        dtype: np.dtype[Any],
        shape: Sequence[int | None],
        order: Sequence[int],
        dense: int,
        writeable: bool,
        stable: bool = False,
        mapped: bool = False,
        kind: Literal["array", "schema"] = "array",
    ) -> None:
        """An exact ndarray that the IR type with these fields describes. A "schema" is that of an
        array of any class and any dtype."""
        axes = tuple(range(len(shape)))
        layout = {axes[::-1]: "Fortran order", axes: "C order"}.get(tuple(order))
        text = (
            f"is {dtype}[{', '.join('?' if size is None else str(size) for size in shape)}]"
            f" in {layout or f'axis order {tuple(order)}'}"
        )
        traits = {
            "strided": dense < len(shape),
            "read-only": not writeable,
            "perhaps mapped": mapped,
        }
        text += "".join(f", {trait}" for trait, holds in traits.items() if holds)
        sizes = (-1 if size is None else size for size in shape)
        numbers = (len(shape), dense, writeable, mapped, *sizes, *order)
        self._test(kind, text, stable, (register,), (np.dtype(dtype),), numbers)

    def date(self, register: Register, dtype: np.dtype[Any]) -> None:
        """A `datetime64` or `timedelta64` scalar with this unit."""
        self._test("schema", f"is a {dtype}", False, (register,), (dtype,), (-1,))

    def foreign_array(self, register: Register, dtype: np.dtype[Any], stable: bool = False) -> None:
        """An exact ndarray with this type number that no `array` test accepts."""
        text = f"is an array of {dtype.type.__name__} in a dtype that the IR lacks"
        self._test("foreign_array", text, stable, (register,), numbers=(dtype.num,))

    def size_rule(
        self,
        register: Register,
        axis: int,
        min: int | None,
        max: int | None,
        divisor: int,
        remainder: int,
    ) -> None:
        text = f"has on axis {axis} a size of at least {min or 0}"
        text += "" if max is None else f", at most {max}"
        text += "" if divisor == 1 else f", equal to {remainder} modulo {divisor}"
        largest = _LARGEST if max is None or max > _LARGEST else max
        numbers = (axis, min or 0, largest, divisor, remainder)
        self._test("size_rule", text, False, (register,), numbers=numbers)

    def same_size(self, first: Register, axis: int, second: Register, other_axis: int) -> None:
        text = f"has on axis {axis} the size of {self._names[second]} on axis {other_axis}"
        self._test("same_size", text, False, (first, second), numbers=(axis, other_axis))

    def input(self, register: Register) -> None:
        """Passes the register's object as the next input of the native code."""
        self._inputs.append(register)

    def drop_input(self, position: int) -> None:
        del self._inputs[position]

    def pin(self, register: Register) -> None:
        """Makes a recheck fail if the load gives another object than it did on entry."""
        self._pinned.add(register)

    def error_mode(self, mode: ErrorMode) -> None:
        """The mode on entry. This test may run Python code, so it must come before any load."""
        assert not self._steps
        text = f"the floating-point error mode is {str(mode.name).lower()}"
        self._add(_Step("error_mode", None, (), (), (int(mode),), text))

    def require(self, condition: Condition) -> None:
        self._conditions |= condition

    def note_poll(self, written: Collection[Hashable], changes_containers: bool) -> None:
        """The code will poll, having perhaps assigned these names and keys, or changed some list
        or dict. A change to anything else is another thread's or a signal handler's."""
        self._has_polls = True
        self._written.update(written)
        self._changes_containers |= changes_containers

    def watch_only_stable(self) -> None:
        """A poll is not to exit for a change that the code's own opaque calls may have made."""
        self._watches_only_stable = True

    def steps(self) -> list[tuple[str, tuple[Register, ...], tuple[object, ...]]]:
        """The kind, the operands and the objects of each step: what the guards look at."""
        return [(step.kind, step.operands, step.objects) for step in self._steps.values()]

    def steps_per_call(self) -> int:
        """Those that test what a class holds are skipped while it keeps its version."""
        steps = self._steps.values()
        return len(steps) - 2 * sum(step.kind == "class_attribute" for step in steps)

    def has_loaded(self, table: object, key: str) -> bool:
        """Whether a store under this key may change a global or an attribute that is loaded."""
        constants = {s.target: s.objects[0] for s in self._steps.values() if s.kind == "constant"}
        for step in self._steps.values():
            loaded = step.objects[0] if step.kind in _KEYED_LOADS else None
            if type(loaded) is str and loaded == key:
                holders = (*step.objects[1:], *map(constants.get, step.operands))
                if step.kind == "attribute" or any(table is holder for holder in holders):
                    return True
        return False

    def describe(self) -> list[str]:
        return [step.text for step in self._complete() if step.target is None]

    def finish(
        self, error_mode: ErrorMode = ErrorMode.QUIET, calls_python: bool = False
    ) -> GuardProgram:
        steps = self._complete()
        stable = [step for step in steps if step.stable]
        # The call holds a pinned object as an input, after those that the native code reads.
        inputs = (*self._inputs, *sorted(self._pinned.difference(self._inputs)))
        watched = self._unwritten(steps) if self._has_polls else []
        unwritten = {step.target for step in watched}.intersection(inputs)
        tables = (
            _encode(steps, steps, inputs),
            inputs,
            _encode(steps, stable, self._pinned),
            tuple(register in self._pinned for register in inputs),
            _encode(steps, watched, [register for register in inputs if register in unwritten]),
            tuple(register in unwritten for register in inputs),
            self._conditions,
        )
        return GuardProgram(tables, tuple(self.describe()), error_mode, calls_python)

    def _unwritten(self, steps: list[_Step]) -> list[_Step]:
        """The steps whose answers the code itself cannot have changed by the time of a poll."""
        found: list[_Step] = []
        unsure: set[Register | None] = set()
        for step in steps:
            keys = step.objects[:1] if step.kind in _KEYED_LOADS else ()
            is_written = not self._written.isdisjoint([step.text] if step.kind == "cell" else keys)
            is_changed = self._changes_containers and step.kind in _OF_CONTAINERS
            is_changed |= step.kind == "error_mode"
            if is_written or is_changed or not unsure.isdisjoint(step.operands):
                unsure.add(step.target)
            elif step.stable or step.target in self._pinned or not self._watches_only_stable:
                found.append(step)
        return found

    def _complete(self) -> list[_Step]:
        for register in (*self._inputs, *self._pinned):
            if register not in self._tested:
                self.present(register)
        return list(self._steps.values())

    def _add(self, step: _Step) -> _Step:
        key = (step.kind, step.operands, tuple(map(_identity, step.objects)), step.numbers)
        return self._steps.setdefault(key, step)

    def _load(
        self,
        kind: str,
        text: str,
        operands: tuple[Register, ...] = (),
        objects: tuple[object, ...] = (),
        numbers: tuple[int, ...] = (),
    ) -> Register:
        register = self._add(_Step(kind, len(self._names), operands, objects, numbers, text)).target
        assert register is not None
        if kind in _KEYED_LOADS:
            self.keys_loaded.add(objects[0])
        if register == len(self._names):
            self._names.append(text)
        return register

    def _test(
        self,
        kind: str,
        text: str,
        stable: bool,
        operands: tuple[Register, ...],
        objects: tuple[object, ...] = (),
        numbers: tuple[int, ...] = (),
    ) -> None:
        text = f"{self._names[operands[0]]} {text}"
        self._add(_Step(kind, None, operands, objects, numbers, text)).stable |= stable
        self._tested.update(operands)


def _encode(
    steps: list[_Step], wanted: list[_Step], inputs: Collection[Register]
) -> tuple[_native.GuardStep, ...]:
    """The wanted tests, with only those loads that they or the inputs need."""
    tests = {id(step) for step in wanted if step.target is None}
    needed, kept = set(inputs), []
    for step in reversed(steps):
        if id(step) in tests or step.target in needed:
            needed.update(step.operands)
            target = -1 if step.target is None else step.target
            kept.append((step.kind, target, step.operands, step.objects, step.numbers))
    return tuple(reversed(kept))
