"""Ops on structs: instances, cells and closures that have no Python object, and unboxed fields.

A struct is held in a value of type `object`, which may also hold a constant such as None. Only
these ops, `same`, `box` and a snapshot may be given one. Boxing makes the real object, once, and
those of all the structs and containers that it reaches.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import types
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pijit.ir.ops.containers import read_record
from pijit.ir.ops.table import Effect, NoRule, Place, ReadBack, Row, define, gives
from pijit.ir.types import BOOL, INT, OBJECT, Record, Type
from pijit.records import dataclass


class Field(NamedTuple):
    """An attribute, a cell's contents, or a function's defaults or closure. One that
    `is_optional` has a bool after the record's values, which is true if it holds None. One that
    `is_late` ends with a stamp: 0 while it is absent, and then a number that orders such fields."""

    name: str
    record: Record
    is_optional: bool
    is_late: bool

    @property
    def types(self) -> tuple[Type, ...]:
        return *self.record.fields, *[BOOL] * self.is_optional, *[INT] * self.is_late


@dataclass(frozen=True, eq=False)
class Struct:
    """The layout of one class of struct. `origin` has a function's code and globals.

    One that `may_cycle` has a field that can lead back to it.
    """

    cls: type
    origin: tuple[Any, ...]
    fields: tuple[Field, ...]
    may_cycle: bool

    @functools.cached_property
    def members(self) -> tuple[Member, ...]:
        held = ((field.name, type) for field in self.fields for type in field.types)
        return tuple(Member(self, position, *each) for position, each in enumerate(held))

    @functools.cached_property
    def members_of(self) -> dict[str, tuple[Member, ...]]:
        by_field = itertools.groupby(self.members, lambda member: member.name)
        found = {name: tuple(members) for name, members in by_field}
        return {field.name: found.get(field.name, ()) for field in self.fields}

    @functools.cached_property
    def stamps(self) -> dict[str, Member]:
        return {each.name: self.members_of[each.name][-1] for each in self.fields if each.is_late}

    def value_members(self, name: str) -> tuple[Member, ...]:
        """A field's members without its stamp."""
        return self.members_of[name][: -1 if name in self.stamps else None]

    def __str__(self) -> str:
        return f"<{self.cls.__name__}>"


@dataclass(frozen=True, eq=False, repr=False)
class Member:
    """One machine value of a field."""

    struct: Struct
    position: int
    name: str
    type: Type

    def __str__(self) -> str:
        return f"<{self.struct.cls.__name__}.{self.name} {self.position}>"


@dataclass(eq=False)
class StructValue:
    """The evaluator's struct."""

    struct: Struct
    values: list[Any]
    boxed: Any = None

    def box(self, inner: Callable[[Any], Any]) -> Any:
        """`inner` boxes what a field holds."""
        if self.boxed is None:
            self.boxed = _empty(self.struct)
            present = (each for each in self.struct.fields if self._stamp(each))
            for field in sorted(present, key=self._stamp):
                values = self._values_of(field)
                is_none = field.is_optional and values[len(field.record.fields)]
                held = None if is_none else read_record(field.record, values, inner)
                self._fill(field.name, held)
        return self.boxed

    def _values_of(self, field: Field) -> tuple[Any, ...]:
        return tuple(self.values[member.position] for member in self.struct.members_of[field.name])

    def _stamp(self, field: Field) -> int:
        return int(self._values_of(field)[-1]) if field.is_late else -1

    def _fill(self, name: str, held: Any) -> None:
        if name == "__closure__" and self.struct.cls is types.FunctionType:
            ctypes.pythonapi.PyFunction_SetClosure(*map(ctypes.py_object, (self.boxed, held)))
        else:
            object.__setattr__(self.boxed, name, held)


def _empty(struct: Struct) -> Any:
    if struct.cls is types.FunctionType:
        code, table = struct.origin
        return types.FunctionType(code, table, closure=(types.CellType(),) * len(code.co_freevars))
    return types.CellType() if struct.cls is types.CellType else object.__new__(struct.cls)


def _store(owner: StructValue, value: Any, *, member: Member) -> None:
    owner.values[member.position] = value


_STORE = Row(
    "struct_set",
    gives(),
    _store,
    Effect.WRITES_HEAP,
    attrs=("member",),
    writes=(Place.MEMBERS,),
    read_back=ReadBack("struct_get", slice(1, None)),
)

define(
    Row(
        "struct_new",
        gives(OBJECT),
        lambda *, struct: StructValue(struct, [None] * len(struct.members)),
        Effect.FRESH,
        attrs=("struct",),
    ),
    # The operand of these is known to be a struct: of the member's class, if there is a member.
    Row(
        "struct_is",
        gives(BOOL),
        lambda value, *, struct: np.bool_(value.struct is struct),
        attrs=("struct",),
    ),
    Row(
        "struct_get",
        lambda _, attrs: (attrs["member"].type,),
        lambda owner, *, member: owner.values[member.position],
        Effect.READS_HEAP,
        attrs=("member",),
        reads=(Place.MEMBERS,),
        loads=Place.MEMBERS,
    ),
    _STORE,
    # A member's first store.
    replace(_STORE, name="struct_init", drops_nothing=True),
    derivative=NoRule.DISCRETE,  # a capture that has a derivative makes no struct
)
