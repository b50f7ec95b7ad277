"""Patterns, which describe the objects seen at a site, and how they widen."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from types import BuiltinFunctionType, FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np

from pijit.ir.types import (
    BOOL,
    COMPLEX,
    FLOAT,
    INT,
    Array,
    Scalar,
    Type,
    count_dense,
    is_native,
    join,
    type_of_array,
)
from pijit.profiling.samples import is_users
from pijit.profiling.schemas import Schema, joined, schema_of
from pijit.profiling.work import SMALL_SIZE
from pijit.records import dataclass

# The most classes that one site tells apart, and the most beside None if all are the program's own.
MOST_PATTERNS, _MOST_INSTANCE_PATTERNS = 3, 6
_PYTHON_TYPES = {bool: BOOL, int: INT, float: FLOAT, complex: COMPLEX}
_WARNS_ON_WRITE = 1 << 31
_LONGEST_SEQUENCE = 32
_DEEPEST_TUPLE = 4
_MOST_FUNCTIONS = 4


@dataclass(frozen=True)
class Pattern:
    """What an object is expected to be: its exact class, its IR type if it can be unboxed, and the
    patterns of its items if it is a tuple or list of known length. One that wraps an array has a
    schema, which is checked only where it is used. An item that has had a few classes has those
    `choices`, and no class. A function is one of a few `functions`, if any are given."""

    cls: type | None = None
    type: Type | None = None
    items: tuple[Pattern, ...] | None = None
    schema: Schema | None = None
    choices: tuple[Pattern, ...] = ()
    functions: tuple[Any, ...] = ()


def pattern_of(obj: Any) -> Pattern:
    """The most exact pattern that an object matches."""
    cls = type(obj)
    if cls is np.ndarray:
        usable = is_native(obj.dtype) and not obj.flags.num & _WARNS_ON_WRITE
        return Pattern(cls, type_of_array(obj)) if usable else Pattern(cls, schema=schema_of(obj))
    if cls is int and not -(1 << 63) <= obj < 1 << 63:
        return Pattern(cls)
    if type(cls) is not type:
        return Pattern(cls, schema=schema_of(obj))
    if is_lasting_function(obj):
        return Pattern(cls, functions=(obj,))
    if cls in _PYTHON_TYPES:
        return Pattern(cls, _PYTHON_TYPES[cls])
    if issubclass(cls, np.generic) and cls.__module__ == "numpy" and is_native(obj.dtype):
        return Pattern(cls, Scalar(obj.dtype))
    is_sequence = cls in (tuple, list) or (issubclass(cls, tuple) and _is_numpys(cls))
    if is_sequence and len(obj) <= _LONGEST_SEQUENCE and not is_tree(obj):
        return Pattern(cls, items=tuple(map(_item_pattern, obj)))
    return Pattern(cls, schema=schema_of(obj))


def is_lasting_function(obj: Any) -> bool:
    """Whether it is a module's function, and so likely to be the same object in the next call."""
    cls = type(obj)
    if cls is FunctionType:
        return obj.__closure__ is None and "<" not in obj.__qualname__
    if cls is BuiltinFunctionType:
        return type(obj.__self__) is ModuleType
    return (cls is np.ufunc or cls is type(np.sum)) and obj.__name__.isidentifier()


def is_tree(items: Sequence[Any]) -> bool:
    """Whether it nests tuples so deeply that its structure is data, and no part of its type."""
    for _ in range(_DEEPEST_TUPLE):
        inner = (item for item in items if issubclass(type(item), tuple))
        rows = [tuple.__getitem__(item, slice(_LONGEST_SEQUENCE)) for item in inner]
        if not rows:
            return False
        items = [item for row in rows[:_LONGEST_SEQUENCE] for item in row]
    return True


def _is_numpys(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "numpy"


def _item_pattern(item: Any) -> Pattern:
    # A list may hold itself, so lists inside sequences are not opened.
    return Pattern(list) if type(item) is list else pattern_of(item)


def loosened(pattern: Pattern) -> Pattern:
    """Forget the sizes that are likely to depend on the data."""
    if pattern.cls is list:
        return Pattern(list)
    if isinstance(array := pattern.type, Array):
        shape = tuple(n if n is not None and 0 < n <= SMALL_SIZE else None for n in array.shape)
        dense = count_dense(shape, array.order, array.packed_axes)
        return replace(pattern, type=replace(array, shape=shape, dense=dense))
    items = pattern.items and tuple(map(loosened, pattern.items))
    return replace(pattern, items=items, choices=tuple(map(loosened, pattern.choices)))


def _joined(a: Pattern, b: Pattern) -> Pattern:
    if Pattern() in (a, b):
        return Pattern()
    if a.cls is not b.cls or a.cls is None:
        choices = functools.reduce(including, b.choices or [b], a.choices or (a,))
        return Pattern(choices=choices if all(each.cls for each in choices) else ())
    if a.items is not None and b.items is not None and len(a.items) == len(b.items):
        return Pattern(a.cls, items=tuple(map(_joined, a.items, b.items)))
    if a.functions and b.functions:
        functions = tuple(dict.fromkeys((*a.functions, *b.functions)))
        return Pattern(a.cls, functions=functions if len(functions) <= _MOST_FUNCTIONS else ())
    return Pattern(
        a.cls, a.type and b.type and join(a.type, b.type), None, joined(a.schema, b.schema)
    )


def including(patterns: Sequence[Pattern], new: Pattern) -> tuple[Pattern, ...]:
    if any(pattern.cls is new.cls for pattern in patterns):
        return tuple(_joined(p, new) if p.cls is new.cls else p for p in patterns)
    classes = [pattern.cls for pattern in (*patterns, new)]
    instances = [cls for cls in classes if cls is not NoneType]
    are_instances = all(cls and is_users(cls) for cls in instances)
    fits = len(classes) <= MOST_PATTERNS or (
        are_instances and len(instances) <= _MOST_INSTANCE_PATTERNS
    )
    if not fits or Pattern() in patterns:
        return (Pattern(),)
    return (*patterns, new)
