"""Gives a floating-point warning the user's file, line and module, though native code has no frame.

The word that holds the kinds of error has a bit, above those, for each line that may warn.
"""

from __future__ import annotations

import builtins
import sys
from collections.abc import Callable
from types import FunctionType

from pijit.errors import Location

_FIRST_BIT, _MOST_LINES = 4, 27
_TEMPLATE = (lambda give, kinds: give(kinds)).__code__


class WarningLocations:
    """The first of an executable's objects. `current` is the bit of the op being emitted."""

    def __init__(self) -> None:
        self.current = 0
        self._lines: list[Location] = []
        self._frames: dict[int, FunctionType] = {}

    def move_to(self, where: Location) -> None:
        if where not in self._lines and len(self._lines) < _MOST_LINES:
            self._lines.append(where)
        number = self._lines.index(where) if where in self._lines else _MOST_LINES - 1
        self.current = 1 << _FIRST_BIT + number

    def __call__(self, give: Callable[[int], None], kinds: int) -> None:
        """Call `give` under a frame that stands at the first line which had an error."""
        lines = kinds >> _FIRST_BIT
        number = (lines & -lines).bit_length() - 1
        if number not in self._frames:
            where = self._lines[number]
            code = _TEMPLATE.replace(
                co_filename=where.file, co_firstlineno=where.line, co_name=where.function
            )
            # NumPy imports from C under this frame, which looks for the builtins in its globals.
            bare = {"__name__": where.module, "__builtins__": builtins}
            table = getattr(sys.modules.get(where.module), "__dict__", bare)
            self._frames[number] = FunctionType(code, table)
        self._frames[number](give, kinds)
