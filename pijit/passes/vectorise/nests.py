"""Finds the perfect, rectangular nests of counted loops."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from pijit.ir.analysis.control_flow import Loop
from pijit.ir.analysis.induction import Induction, induction_of
from pijit.ir.graph import Block, Value
from pijit.records import dataclass

_MOST_UNROLLED_TRIPS = 7
_MOST_UNROLLED_OPS = 300


class Declined(Exception):  # noqa: N818
    """The nest stays a loop."""


@dataclass(frozen=True)
class Nest:
    """Loops from the outermost in. Each holds only the next, and the nest changes no loop's bounds.

    Their iterations are to run side by side. The `serial` loops, inside them all, keep their order:
    they stay loops, now of ops on arrays, unless they are short enough to be `unrolled`.
    """

    loops: tuple[Loop, ...]
    inductions: tuple[Induction, ...]
    serial: dict[Loop, Induction]
    unrolled: frozenset[Loop]
    homes: dict[Value, Block]

    @property
    def outer(self) -> Loop:
        return self.loops[0]

    @property
    def inner(self) -> Loop:
        return self.loops[-1]

    @property
    def stays_a_loop(self) -> bool:
        return len(self.unrolled) < len(self.serial)

    @functools.cached_property
    def tags(self) -> dict[Value, Value]:
        """For each result whose op need not exit, the bool that says if it should warn."""
        hints = (op for block in self.inner.blocks for op in block.ops if op.name == "numpy_if")
        return {op.operands[0]: op.operands[1] for op in hints}

    def is_invariant(self, value: Value) -> bool:
        return self.homes.get(value) not in self.outer.members


def nests_around(inner: Loop, homes: dict[Value, Block]) -> Iterator[Nest]:
    """The nests whose innermost loop is this one, the deepest first."""
    descendants = list(_descendants(inner))
    serial = {loop: c for loop in descendants if _is_plain(loop) and (c := induction_of(loop))}
    if len(serial) < len(descendants):
        return iter(())
    unrolled = frozenset(loop for loop in serial if _unrolled_size(loop, serial) is not None)
    found: list[Nest] = []
    nest = Nest((), (), serial, unrolled, homes)
    loop: Loop | None = inner
    while loop and (induction := induction_of(loop)) and _is_plain(loop):
        # A serial loop passes over its arrays again and again, so they should fit in the cache.
        if found and (nest.stays_a_loop or not _holds_only(loop, nest.outer)):
            break
        nest = Nest((loop, *nest.loops), (induction, *nest.inductions), serial, unrolled, homes)
        if not all(nest.is_invariant(end) for c in nest.inductions for end in (c.start, c.limit)):
            break
        found.append(nest)
        loop = loop.parent
    return reversed(found)


def _descendants(loop: Loop) -> Iterator[Loop]:
    for child in loop.children:
        yield child
        yield from _descendants(child)


def _is_plain(loop: Loop) -> bool:
    return loop.preheader is not None and len(loop.exits) == 1


def _holds_only(loop: Loop, child: Loop) -> bool:
    own = [block for block in loop.blocks[1:] if block not in child]
    is_straight = len(loop.back_edges) == 1 and all(len(block.edges) == 1 for block in own)
    return is_straight and loop.children == [child]


def _unrolled_size(loop: Loop, inductions: dict[Loop, Induction]) -> int | None:
    """How many ops the loop would be with all its iterations written out, if that is few."""
    count, size = inductions[loop].trip_count, sum(len(block.ops) for block in loop.blocks)
    if count is None or count > _MOST_UNROLLED_TRIPS:
        return None
    for child in loop.children:
        if (inside := _unrolled_size(child, inductions)) is None:
            return None
        size += inside - sum(len(block.ops) for block in child.blocks)
    return size * count if size * count <= _MOST_UNROLLED_OPS else None
