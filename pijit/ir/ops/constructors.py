"""Ops that make strings, closures and small dicts, and the one that takes a closure apart."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

from pijit.ir.ops.table import Effect, Needs, NoRule, Place, Row, define, gives
from pijit.ir.types import OBJECT

# In the order of `pijit_function_part`.
FUNCTION_PARTS = ("__code__", "__globals__", "__defaults__", "__closure__")


def _make_text(*pieces: Any) -> str:
    texts = [piece if type(piece) is str else str(int(piece)) for piece in pieces]
    return "".join(filter(None, texts))


def _make_function(code: types.CodeType, table: Any, defaults: Any, closure: Any) -> Any:
    return types.FunctionType(code, table, None, defaults, closure)


def _make_dict(keys: tuple[Any, ...], *values: Any) -> dict[Any, Any]:
    return dict(zip(keys, values, strict=True))


def _function_part(function: Any, *, part: str) -> Any:
    return getattr(function, part) if type(function) is types.FunctionType else None


def _constructor(name: str, evaluate: Callable[..., Any], cost: int) -> Row:
    return Row(name, gives(OBJECT), evaluate, Effect.FRESH, passes_on=True, nanoseconds=cost)


define(
    # Joins exact strings, and integers as `str` writes them.
    _constructor("make_text", _make_text, 0),
    _constructor("make_cell", types.CellType, 5),
    # make_function(code, globals, defaults, closure), where the last two may be None.
    _constructor("make_function", _make_function, 10),
    # make_dict(keys, *values)
    _constructor("make_dict", _make_dict, 10),
    # make_named_tuple(class, *items)
    _constructor("make_named_tuple", lambda cls, *items: tuple.__new__(cls, items), 5),
    # One of FUNCTION_PARTS, or None if the object is no function.
    Row(
        "function_part",
        gives(OBJECT),
        _function_part,
        Effect.READS_HEAP,
        attrs=("part",),
        reads=(Place.CLASSES,),
        passes_on=True,
        needs=Needs.NOTHING,
    ),
    derivative=NoRule.DISCRETE,  # capture makes none of these inside a derivative
)
