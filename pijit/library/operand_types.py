"""The operands of library rules: run-time values, each with the Python class that it has.

Anything known at capture is passed as itself: numbers, strings, dtypes, None. A tuple, list or
slice whose structure is known is a real one, holding operands. Rules give results in these terms.
"""

from __future__ import annotations

import enum
from typing import Any

from pijit.ir.graph import Value
from pijit.ir.types import List, Record
from pijit.library.overloads import Overloads
from pijit.library.protocol import Context
from pijit.library.unpatched_numpy import np
from pijit.profiling.patterns import Pattern
from pijit.records import dataclass

PYTHON_CLASSES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


class ScalarClass(enum.Enum):
    """Whose scalar a machine value is. The values are the letters of a record's form."""

    PYTHON = "p"
    NUMPY = "n"
    EITHER = "e"

    @staticmethod
    def of(is_numpy: object) -> ScalarClass:
        return ScalarClass.NUMPY if is_numpy else ScalarClass.PYTHON


@dataclass(frozen=True, eq=False)
class Number(Overloads):
    """A scalar. Python's are bool, int64, float64 and complex128, or uint64 for a wide `int`.

    One whose class is EITHER is bool, int64 or float64, and `tag` is true when it is NumPy's.
    """

    context: Context
    value: Value
    scalar_class: ScalarClass
    tag: Value | None = None

    @property
    def is_python(self) -> bool:
        return self.scalar_class is ScalarClass.PYTHON

    @property
    def is_numpy(self) -> bool:
        return self.scalar_class is ScalarClass.NUMPY


@dataclass(frozen=True, eq=False)
class Tensor(Overloads):
    """An exact ndarray. A call that returns its argument itself gives the same IR value."""

    context: Context
    value: Value


@dataclass(frozen=True, eq=False)
class Items:
    """A native list, whose length is known only at run time."""

    context: Context
    value: Value

    @property
    def item(self) -> Record:
        assert isinstance(self.value.type, List)
        return self.value.type.item


@dataclass(frozen=True, eq=False)
class Boxed:
    """Any other object, with its exact class and the value seen at capture, if those are known."""

    context: Context
    value: Value
    cls: type | None = None
    example: Any = None


def class_of(operand: Any) -> type | None:
    """The exact class, if it is known. A number that may be either kind counts as NumPy's."""
    if isinstance(operand, Boxed):
        return operand.cls
    if isinstance(operand, Number):
        return PYTHON_CLASSES[operand.dtype.kind] if operand.is_python else operand.dtype.type
    return {Tensor: np.ndarray, Items: list}.get(type(operand), type(operand))


@dataclass(frozen=True)
class CallSummary:
    """What an external call gives and does. One that `writes` may change its arguments' contents
    or a random stream; none runs the user's code or rebinds anything."""

    result: Pattern
    writes: bool = False
