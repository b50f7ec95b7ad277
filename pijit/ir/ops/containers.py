"""Ops on native lists and dicts. An item is passed and returned as its record's fields."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from dataclasses import field
from typing import Any

import numpy as np

from pijit.ir.ops.table import (
    Attrs,
    Effect,
    Needs,
    NoRule,
    Operands,
    Place,
    ReadBack,
    Row,
    Size,
    define,
    gives,
    require,
    static,
)
from pijit.ir.types import BOOL, INT, Dict, List, Record, Type, fresh
from pijit.records import dataclass

Item = tuple[Any, ...]


@dataclass(eq=False)
class ListValue:
    """The evaluator's native list."""

    type: List
    items: list[Item] = field(default_factory=list)
    boxed: Any = None


@dataclass(eq=False)
class DictValue:
    """The evaluator's native dict. An entry is a key and a value, or None once it is removed."""

    type: Dict
    entries: list[Any] = field(default_factory=list)
    positions: dict[Item, int] = field(default_factory=dict)
    boxed: Any = None


def read_record(record: Record, item: Item, inner: Callable[[Any], Any] = lambda v: v) -> Any:
    """The Python value that a record's fields stand for. `inner` boxes what is native."""
    fields, open_tuples = iter(item), list[list[Any]]([[]])
    for letter in record.form:
        if letter == "(":
            open_tuples.append([])
            continue
        if letter == "i":
            if (origin := next(fields)) is not None:
                open_tuples[-1][-1] = origin
            continue
        if letter == "w":
            if next(fields):
                real = open_tuples[-1][-1]
                open_tuples[-1][-1] = int(real) if type(real) is float else np.int64(real)
            continue
        value = tuple(open_tuples.pop()) if letter == ")" else next(fields)
        value = inner(value) if letter == "o" else value
        is_python = letter == "p" or (letter == "e" and not next(fields))
        open_tuples[-1].append(np.asarray(value).item() if is_python else value)
    return open_tuples[0][0]


def _item_types(operands: Operands, attrs: Attrs) -> tuple[Type, ...]:
    assert isinstance(operands[0].type, List)
    return operands[0].type.item.fields


def _entry_types(operands: Operands, attrs: Attrs) -> tuple[Type, ...]:
    assert isinstance(operands[0].type, Dict)
    return operands[0].type.key.fields + operands[0].type.value.fields


def _fields(item: Item) -> Any:
    return item[0] if len(item) == 1 else item


@dataclass
class _Ranked:
    """An item ordered as the Python value that it stands for."""

    key: Any
    item: Item

    def __lt__(self, other: _Ranked) -> bool:
        return bool(self.key < other.key)


def _as_heap(values: ListValue, action: Any, *items: Item) -> Any:
    ranked = [
        _Ranked(read_record(values.type.item, item), item) for item in (*values.items, *items)
    ]
    heap = ranked[: len(values.items)]
    result = action(heap, *ranked[len(heap) :])
    values.items[:] = [entry.item for entry in heap]
    return result and _fields(result.item)


def _sort(values: ListValue, *, reverse: bool = False) -> None:
    values.items.sort(key=lambda item: read_record(values.type.item, item), reverse=reverse)


def _stack_sizes(operands: Operands, attrs: Attrs) -> list[Size]:
    return list(operands[1:])


def _stack_type(operands: Operands, attrs: Attrs) -> tuple[Type]:
    return (fresh(attrs["dtype"], [static(size) for size in operands[1:]]),)


def _stack(values: ListValue, *sizes: Any, dtype: Any) -> Any:
    require(all(item[0].shape == sizes[1:] for item in values.items))
    return np.array([item[0] for item in values.items], dtype).reshape(sizes)


def _put(table: DictValue, *fields: Any) -> None:
    key, value = fields[: len(table.type.key.fields)], fields[len(table.type.key.fields) :]
    position = table.positions.setdefault(key, len(table.entries))
    table.entries[position : position + 1] = [(key, value)]


def _remove(table: DictValue, at: Any) -> None:
    del table.positions[table.entries[at][0]]
    table.entries[at] = None


def _next_entry(table: DictValue, at: Any) -> int:
    return next(n for n in range(at, len(table.entries)) if table.entries[n])


def _changing(name: str, evaluate: Callable[..., Any], *writes: Place, **properties: Any) -> Row:
    """A row for an op that changes a container. One that removes a record gives its fields."""
    effect = Effect.READS | Effect.WRITES
    if Place.REMOVAL in writes:
        return Row(name, _item_types, evaluate, effect, writes=writes, loads=Place.RECORDS)
    return Row(name, gives(), evaluate, effect, writes=writes, **properties)


def _new(name: str, evaluate: Callable[..., Any]) -> Row:
    return Row(name, lambda _, attrs: (attrs["type"],), evaluate, Effect.FRESH, attrs=("type",))


def _query(name: str, evaluate: Callable[..., int]) -> Row:
    return Row(name, gives(INT), lambda *v: np.int64(evaluate(*v)), _READS, needs=Needs.NOTHING)


_READS, _RECORDS = Effect.READS, Place.RECORDS

define(
    _new("list_new", lambda *, type: ListValue(type)),
    _query("list_length", lambda values: len(values.items)),
    # Positions are in range. list_get(list, position) and list_set(list, position, *fields)
    Row("list_get", _item_types, lambda v, at: _fields(v.items[at]), _READS, loads=_RECORDS),
    _changing(
        "list_set",
        lambda values, at, *item: values.items.__setitem__(at, item),
        _RECORDS,
        read_back=ReadBack("list_get", slice(2, None)),
    ),
    _changing("list_append", lambda values, *item: values.items.append(item), _RECORDS),
    _changing("list_insert", lambda values, at, *item: values.items.insert(at, item), _RECORDS),
    _changing("list_pop", lambda values, at: _fields(values.items.pop(at)), Place.REMOVAL),
    # These order items of real scalars as Python orders the numbers or tuples that they stand for,
    # with the moves of heapq and a stable sort. list_sort never meets a NaN, nor heap_pop no item.
    _changing("list_sort", _sort, Place.ORDER, attrs=("reverse",)),
    _changing("heap_push", lambda v, *x: _as_heap(v, heapq.heappush, x), _RECORDS, Place.ORDER),
    _changing("heap_pop", lambda v: _as_heap(v, heapq.heappop), Place.REMOVAL, Place.ORDER),
    _changing("heapify", lambda values: _as_heap(values, heapq.heapify), Place.ORDER),
    # list_stack(list, length, *item sizes) makes a C-order array of each item's first field, a
    # scalar or array of `dtype`. It exits if an item has other sizes.
    Row(
        "list_stack",
        _stack_type,
        _stack,
        _READS | Effect.READS_HEAP | Effect.FRESH,
        _stack_sizes,
        attrs=("dtype",),
        needs_exit=True,
    ),
    # Entries are numbered from zero in the order of insertion. A removal leaves a gap, which a
    # later insertion may close.
    _new("dict_new", lambda *, type: DictValue(type)),
    _query("dict_length", lambda table: len(table.positions)),
    # dict_find(dict, *key) is the entry's number or -1; dict_entry(dict, number) is its key and
    # value.
    _query("dict_find", lambda table, *key: table.positions.get(key, -1)),
    Row(
        "dict_entry",
        _entry_types,
        lambda table, at: _fields(sum(table.entries[at], ())),
        _READS,
        loads=_RECORDS,
    ),
    _changing("dict_put", _put, _RECORDS),
    Row("dict_remove", gives(), _remove, _READS | Effect.WRITES, writes=(Place.REMOVAL,)),
    # dict_next(dict, number) is the first entry's from that number on. There is one.
    Row("dict_next", gives(INT), lambda table, at: np.int64(_next_entry(table, at)), _READS),
    # Whether two lists, dicts or objects are one.
    Row("same", gives(BOOL), lambda a, b: np.bool_(a is b), needs=Needs.NOTHING),
    derivative=NoRule.FOLLOWED,
)
