"""The exceptions that pijit raises, and the table of reasons for leaving native code."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from types import CodeType


class Error(Exception):
    """The base of every error that pijit raises."""


class GraphBreakError(Error):
    """A call under `fullgraph=True` would run code that pijit did not compile."""


class ShapeError(Error, ValueError):
    """An argument breaks the shape declared for it."""


class GradientError(Error):
    """A derivative cannot be taken."""


class ShardingError(Error):
    """A function cannot be split as asked."""


class CompilerError(Error):
    """A fault in pijit itself. The call falls back to CPython unless PIJIT_STRICT is set."""


@dataclass(frozen=True)
class Location:
    """A line of the user's source."""

    file: str
    line: int
    function: str = ""
    module: str = field(default="", compare=False, repr=False)

    @classmethod
    def at_start_of(cls, code: CodeType) -> Location:
        return cls(code.co_filename, code.co_firstlineno, code.co_name)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True, eq=False)
class OpaqueCall:
    """A place where native code calls Python that pijit cannot see into."""

    where: Location
    detail: str


class Reason(enum.Enum):
    """Why CPython takes over: the cause, any advice, and whether it counts as a graph break."""

    # Side exits: a speculation failed, and CPython does the rare thing.
    BOUNDS = "an index is out of range", ""
    OVERFLOW = "an integer outgrew 64 bits", "mask the value if only its low bits matter"
    ZERO_DIVISION = "a divisor is zero", ""
    DOMAIN = "a value is outside an operation's domain", ""
    SHAPE = "sizes do not match", "if a size of 1 is meant to broadcast, make it 1 in every call"
    ALIASING = "two arguments share memory", ""
    TYPE = "a value has another type than before", "keep each variable to one type"
    MISSING = "a key, item or attribute is missing", ""
    NOT_A_TIME = "a date or duration is NaT, or huge", ""
    SHARED = "pandas copies a Series' values before their first change", ""
    RAISE = "an exception is raised", ""
    CHANGED = "a function, class or array changed during the call", "change it between calls"
    ERRSTATE = "a floating-point error may be reported", ""
    SETTING = "a setting of the process keeps the call in CPython", "restore the default"
    HOISTED = "a check moved out of a loop failed", ""
    LEARNED = "the types of opaque results are now known", ""
    INTERRUPT = "a signal or another thread needs the interpreter", ""
    DEPTH = "recursion is too deep for the native stack", ""
    MEMORY = "an array or list may not fit in memory", ""
    LIFETIME = "an object with a finaliser dies", ""
    SPLIT = "a loop that was compiled by itself has ended", ""
    DERIVATIVE = "a derivative cannot be finished", "see the GradientError"
    INDIVISIBLE = "the call cannot be sharded, and runs in one piece", "use whole-array operations"

    # Graph breaks: pijit does not compile this code.
    OPAQUE = "Python code that pijit cannot see into", "keep it out of the hottest code", True
    FRAME = "the code looks at its own frame", "move it to a function of its own", True
    UNSUPPORTED = "pijit does not compile this", "move it to a function of its own", True
    LIMIT = "a limit of the compiler was reached", "split the function", True
    UNPROFITABLE = "native code would save too little here", "", True
    FAULT = "the compiler failed", "set PIJIT_STRICT=1 and report the traceback", True

    def __init__(self, cause: str, advice: str, is_break: bool = False) -> None:
        self.cause, self.advice, self.is_break = cause, advice, is_break
