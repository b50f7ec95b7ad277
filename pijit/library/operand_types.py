"""The operands of library rules: run-time values, each with the Python class that it has.

Anything known at capture is passed as itself: numbers, strings, dtypes, None. A tuple, list or
slice whose structure is known is a real one, holding operands. Rules give results in these terms.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any

from pijit.ir.graph import Value
from pijit.library.overloads import Overloads
from pijit.library.protocol import Context
from pijit.profiling.patterns import Pattern


class ScalarClass(enum.Enum):
    """Whose scalar a machine value is. The values are the letters of a record's form."""

    PYTHON = "p"
    NUMPY = "n"
    EITHER = "e"


@dataclass(frozen=True, eq=False)
class Number(Overloads):
    """A scalar. Python's are bool, int64, float64 and complex128, or uint64 for a wide `int`.

    One whose class is EITHER is bool, int64 or float64, and `tag` is true when it is NumPy's.
    """

    context: Context
    value: Value
    scalar_class: ScalarClass
    tag: Value | None = None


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


@dataclass(frozen=True, eq=False)
class Boxed:
    """Any other object, with its exact class and the value seen at capture, if those are known."""

    context: Context
    value: Value
    cls: type | None = None
    example: Any = None


@dataclass(frozen=True)
class CallSummary:
    """What an external call gives and does. One that `writes` may change its arguments' contents
    or a random stream; none runs the user's code or rebinds anything."""

    result: Pattern
    writes: bool = False
