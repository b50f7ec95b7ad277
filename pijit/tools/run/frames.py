"""One running frame of the user's, as the sampler sees it at a tick."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from types import FrameType, FunctionType, GeneratorType, NoneType
from typing import Any

from pijit.tools.run.hook import hook
from pijit.tools.run.outlines import Loop, Outline

# The identity of a code object, and the header of one of its loops, or None for all of it.
Place = tuple[int, int | None]

_SIZED: tuple[type, ...] = (type(iter(range(0))), type(iter([])), type(iter(())))


def is_plain(function: FunctionType) -> bool:
    """Whether it is the user's as written, and not the rest of a frame that left native code."""
    return "tail_calls" not in vars(function)


@dataclass
class Running:
    """`ahead` is how long its loop will go on, if that is known.

    It is not kept from one tick to the next, as that would be seen.
    """

    frame: FrameType
    function: FunctionType
    serial: int
    outline: Outline
    ahead: float = 0.0

    @property
    def loop(self) -> Loop | None:
        """The outermost loop that the frame is in."""
        return self.outline.outermost_loop(self.frame.f_lasti)

    @property
    def place(self) -> Place:
        return id(self.frame.f_code), None

    @property
    def loop_place(self) -> Place:
        return id(self.frame.f_code), self.loop.header if self.loop else None

    @property
    def may_be_compiled(self) -> bool:
        is_script = self.frame.f_globals.get("__name__") == "__main__"
        is_top_level = is_script and self.frame.f_code.co_name == "<module>"
        mix = self.outline.mix_at(self.frame.f_lasti)
        return (self.outline.is_function or is_top_level) and mix.may_be_compiled

    def _iterator(self) -> Any:
        """That of the outermost loop, or None."""
        loop = self.loop
        if loop is None or not loop.is_for or self.frame.f_lasti == loop.header:
            return None
        return hook.frame_slots(self.frame, 1, None)[-1]

    @property
    def can_be_taken_over(self) -> bool:
        """A generator that has started stays in CPython, and leaves its loop little to gain."""
        loop = self.loop
        if loop is None or (loop.is_for and type(self._iterator()) in (NoneType, GeneratorType)):
            return False
        return any(offset in loop for offset, _ in self.outline.back_edges)

    def iterations_left(self) -> tuple[int, int] | None:
        """The identity of the outermost loop's iterator, and its length, if that is known."""
        iterator = self._iterator()
        return (id(iterator), operator.length_hint(iterator)) if type(iterator) in _SIZED else None
