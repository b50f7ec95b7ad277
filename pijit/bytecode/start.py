"""The point in a frame at which compiled code takes over."""

from __future__ import annotations

import dis
import functools
import inspect
from types import CodeType, FunctionType
from typing import Any

from pijit.errors import Location
from pijit.records import dataclass


def parameters_of(code: CodeType) -> tuple[str, ...]:
    """In frame order, with *args and **kwargs last."""
    starred = (code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]


@dataclass(frozen=True)
class Start:
    """A function's entry, or an OSR entry at `index`.

    The arguments are the locals `names`, then the stack's other slots. A decorated function's cells
    are known by identity; any other frame has its own among its locals.
    """

    code: CodeType
    globals: dict[str, Any]
    index: int = 0
    names: tuple[str, ...] | None = None
    nulls: tuple[bool, ...] = ()
    cells: tuple[Any, ...] = ()

    @classmethod
    def of(cls, function: FunctionType) -> Start:
        return cls(function.__code__, function.__globals__, cells=function.__closure__ or ())

    @property
    def parameters(self) -> tuple[str, ...]:
        return parameters_of(self.code)

    @property
    def where(self) -> Location:
        return Location.at_start_of(self.code)


def label_of(code: CodeType) -> str:
    """A name for a function that is the same in every process, and seldom another's."""
    return f"{code.co_qualname}:{code.co_firstlineno}"


@functools.lru_cache(maxsize=256)
def assigned_by(code: CodeType) -> set[str]:
    """The attributes, globals and outer variables that it assigns, unless it is a constructor."""
    steps = dis.get_instructions(code) if code.co_name != "__init__" else ()
    return {
        step.argval
        for step in steps
        if step.opname in ("STORE_ATTR", "STORE_GLOBAL")
        or (step.opname == "STORE_DEREF" and step.argval in code.co_freevars)
    }


def is_comprehension(code: CodeType) -> bool:
    """Before Python 3.12 each is a function. It gains only as part of the one that it is in, since
    its argument is an iterator."""
    return code.co_name in ("<listcomp>", "<setcomp>", "<dictcomp>")
