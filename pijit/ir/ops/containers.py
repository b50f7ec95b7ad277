"""Ops on native lists and dicts. An item is passed and returned as its record's fields."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pijit.ir.ops.table import (
    Attrs,
    Effect,
    NoRule,
    Operands,
    Row,
    Size,
    define,
    gives,
    require,
    static,
)
from pijit.ir.types import BOOL, INT, Dict, List, Record, Type, fresh

Item = tuple[Any, ...]


@dataclass(eq=False)
class ListValue:
    """The evaluator's native list."""

    type: List
    items: list[Item] = field(default_factory=list)
    boxed: Any = None


@dataclass(eq=False)
class DictValue:
    """The evaluator's native dict."""

    type: Dict
    entries: list[tuple[Item, Item]] = field(default_factory=list)
    positions: dict[Item, int] = field(default_factory=dict)
    boxed: Any = None


def read_record(record: Record, item: Item, inner: Callable[[Any], Any] = lambda v: v) -> Any:
    """The Python value that a record's fields stand for. `inner` boxes a container among them."""
    fields, open_tuples = iter(item), list[list[Any]]([[]])
    for letter in record.form:
        if letter == "(":
            open_tuples.append([])
            continue
        if letter == "i":
            if (origin := next(fields)) is not None:
                open_tuples[-1][-1] = origin
            continue
        value = tuple(open_tuples.pop()) if letter == ")" else next(fields)
        if isinstance(value, ListValue | DictValue):
            value = inner(value)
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


_READS, _UPDATES = Effect.READS, Effect.READS | Effect.WRITES

define(
    Row("list_new", lambda _, a: (a["type"],), lambda *, type: ListValue(type), Effect.FRESH),
    Row("list_length", gives(INT), lambda values: np.int64(len(values.items)), _READS),
    # Positions are in range. list_get(list, position) and list_set(list, position, *fields)
    Row("list_get", _item_types, lambda values, at: _fields(values.items[at]), _READS),
    Row(
        "list_set", gives(), lambda values, at, *item: values.items.__setitem__(at, item), _UPDATES
    ),
    Row("list_append", gives(), lambda values, *item: values.items.append(item), _UPDATES),
    Row("list_insert", gives(), lambda values, at, *item: values.items.insert(at, item), _UPDATES),
    Row("list_pop", _item_types, lambda values, at: _fields(values.items.pop(at)), _UPDATES),
    # These order items of real scalars as Python orders the numbers or tuples that they stand for,
    # with the moves of heapq and a stable sort. list_sort never meets a NaN, nor heap_pop no item.
    Row("list_sort", gives(), _sort, _UPDATES),
    Row(
        "heap_push", gives(), lambda values, *item: _as_heap(values, heapq.heappush, item), _UPDATES
    ),
    Row("heap_pop", _item_types, lambda values: _as_heap(values, heapq.heappop), _UPDATES),
    Row("heapify", gives(), lambda values: _as_heap(values, heapq.heapify), _UPDATES),
    # list_stack(list, length, *item sizes) makes a C-order array of each item's first field, a
    # scalar or array of `dtype`. It exits if an item has other sizes.
    Row("list_stack", _stack_type, _stack, _READS | Effect.READS_HEAP | Effect.FRESH, _stack_sizes),
    # Entries are never removed, so they are numbered from zero in the order of insertion.
    Row("dict_new", lambda _, a: (a["type"],), lambda *, type: DictValue(type), Effect.FRESH),
    Row("dict_length", gives(INT), lambda table: np.int64(len(table.entries)), _READS),
    # dict_find(dict, *key) is the entry's number or -1; dict_entry(dict, number) is its key and
    # value.
    Row(
        "dict_find", gives(INT), lambda table, *key: np.int64(table.positions.get(key, -1)), _READS
    ),
    Row("dict_entry", _entry_types, lambda table, at: _fields(sum(table.entries[at], ())), _READS),
    Row("dict_put", gives(), _put, _UPDATES),
    # Whether two lists, dicts or objects are one.
    Row("same", gives(BOOL), lambda a, b: np.bool_(a is b)),
    derivative=NoRule.FOLLOWED,
)
