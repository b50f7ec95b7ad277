"""Which of Python's builtins run no Python, and keep nothing, when given builtin values."""

from __future__ import annotations

import enum
import operator
import types
from typing import Any

from pijit.library.external.catalogue import PLAIN_CLASSES

BINARY = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"),
    *("lshift", "rshift", "and", "or", "xor"),
)
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


class Builtin(enum.Flag):
    """What is known of a builtin."""

    PURE = enum.auto()
    IN_PLACE = enum.auto()  # would write to a container
    GROWS = enum.auto()  # its last integer may make the result huge
    SHRINKS = enum.auto()  # gives a small integer, even for a big one
    SEEKS = enum.auto()  # takes an item of a container as equal to itself
    FORMATS = enum.auto()  # gives text, even for an array


def _operators(*names: str) -> list[Any]:
    return [getattr(operator, f"__{name}__") for name in names]


_FUNCTIONS = {
    Builtin.PURE: (
        *_operators(*BINARY, "neg", "pos", "invert", "getitem", "index", "not"),
        *(operator.truth, abs, bin, bool, chr, complex, divmod, float, hex, int),
        *(oct, ord, round, sum, tuple, list),
    ),
    Builtin.IN_PLACE: _operators(*(f"i{name}" for name in BINARY)),
    Builtin.GROWS: (pow, *_operators("pow", "ipow", "lshift", "ilshift", "mul", "imul")),
    Builtin.SHRINKS: (len, int.bit_length, *_operators("mod", "imod", "and", "iand")),
    Builtin.SEEKS: (
        *_operators(*COMPARISONS, "contains"),
        *(hash, set, frozenset, tuple.index, tuple.count, min, max, sorted),
    ),
    Builtin.FORMATS: (str, repr, format, ascii, str.format),
}


def traits_of(function: Any) -> Builtin:
    """A function that has any trait is pure, and so is every method of an immutable class."""
    traits = Builtin(0)
    if type(function) in (types.MethodDescriptorType, types.WrapperDescriptorType):
        if function.__objclass__ in (*PLAIN_CLASSES, tuple, frozenset, slice):
            traits = Builtin.PURE
    elif type(function) not in (types.BuiltinFunctionType, type):
        return traits
    for trait, functions in _FUNCTIONS.items():
        if function in functions:
            traits |= Builtin.PURE | trait
    return traits
