"""Finds the perfect, rectangular nests of counted loops."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from pijit.ir.dominance import Loop
from pijit.ir.graph import Block, Value
from pijit.passes.counters import Counter, counter_of


class Declined(Exception):  # noqa: N818
    """The nest stays a loop."""


@dataclass(frozen=True)
class Nest:
    """Loops from the outermost in. Each holds only the next, and no counter's ends move."""

    loops: tuple[Loop, ...]
    counters: tuple[Counter, ...]
    homes: dict[Value, Block]

    @property
    def outer(self) -> Loop:
        return self.loops[0]

    @property
    def inner(self) -> Loop:
        return self.loops[-1]

    def is_invariant(self, value: Value) -> bool:
        return self.homes.get(value) not in self.outer.members


def nests_around(innermost: Loop, homes: dict[Value, Block]) -> Iterator[Nest]:
    """The nests that end in this loop, the deepest first."""
    found: list[Nest] = []
    loop: Loop | None = innermost
    while loop and (counter := counter_of(loop)) and _is_plain(loop):
        inside = found[-1] if found else Nest((), (), homes)
        nest = Nest((loop, *inside.loops), (counter, *inside.counters), homes)
        if not all(nest.is_invariant(end) for c in nest.counters for end in (c.start, c.limit)):
            break
        found.append(nest)
        loop = loop.parent
    return reversed(found)


def _is_plain(loop: Loop) -> bool:
    """Whether the loop has one way in, round and out, and no branch around an inner loop."""
    if not (loop.preheader and len(loop.back_edges) == 1 == len(loop.exits)):
        return False
    if not loop.children:
        return True
    own = [block for block in loop.blocks[1:] if block not in loop.children[0]]
    return len(loop.children) == 1 and all(len(block.edges) == 1 for block in own)
