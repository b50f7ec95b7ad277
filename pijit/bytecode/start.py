"""The point in a frame at which compiled code takes over."""

from __future__ import annotations

from types import CodeType, FunctionType
from typing import Any

from pijit.bytecode.cfg import flow
from pijit.bytecode.decode import decode
from pijit.errors import Location
from pijit.records import dataclass


@dataclass(frozen=True)
class Start:
    """A function's entry, or an OSR entry at `index`.

    The arguments are the locals `names`, then the stack's other slots. A function's own cells
    are known by identity; those of a resumed frame are among its locals.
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
    def is_loop(self) -> bool:
        return any(loop.header == self.index for loop in flow(decode(self.code)).body.loops())

    @property
    def where(self) -> Location:
        return Location.at_start_of(self.code)
