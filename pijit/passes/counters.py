"""Recognises the integers that move steadily as a loop turns."""

from __future__ import annotations

from dataclasses import dataclass

from pijit.ir.dominance import ControlFlow, Loop
from pijit.ir.graph import Block, Edge, Op, Value
from pijit.ir.limits import limit_of
from pijit.ir.matching import number, split_offset
from pijit.ir.traits import can_warn, has_effect

_LARGEST_STEP = 1 << 31


@dataclass(frozen=True)
class Counter:
    """The header's parameter `index` runs over `range(start, limit, step)`, and never wraps.

    An `inclusive` counter takes the value of its limit too. `inside` and `outside` are the header's
    edges. The limit may change as the loop turns, as the length of a list does.
    """

    index: Value
    start: Value
    limit: Value
    step: int
    inclusive: bool
    inside: Edge
    outside: Edge

    @property
    def test(self) -> str:
        """The comparison of index and limit under which the loop goes on."""
        return ("less" if self.step > 0 else "greater") + ("_equal" if self.inclusive else "")


def counter_of(loop: Loop) -> Counter | None:
    if len(loop.entries) != 1 or (limit := limit_of(loop)) is None:
        return None
    header, index, inclusive = loop.header, limit.index, limit.inclusive
    step = step_of(loop, index)
    if step is None or not 0 < step * limit.direction < _LARGEST_STEP:
        return None
    start = loop.entries[0].edge.arguments[header.parameters.index(index)]
    nexts = [edge.arguments[header.parameters.index(index)].op for _, edge in loop.back_edges]
    # A NumPy integer wraps, but not while it moves by one towards a limit that it never meets.
    if any(op and can_warn(op) for op in nexts) and (inclusive or abs(step) != 1):
        return None
    return Counter(index, start, limit.value, step, inclusive, limit.inside, limit.outside)


def step_of(loop: Loop, parameter: Value) -> int | None:
    """The constant that every turn adds to a parameter of the header."""
    position = loop.header.parameters.index(parameter)
    moves = {split_offset(edge.arguments[position]) for _, edge in loop.back_edges}
    base, step = moves.pop()
    return step if base is parameter and not moves else None


def has_one_exit(loop: Loop) -> bool:
    """Whether only the header's test ends the loop, short of leaving native code."""
    return all(
        source is loop.header or edge.target.terminator.name == "leave"
        for source, edge in loop.exits
    )


def runs_every_turn(flow: ControlFlow, loop: Loop, block: Block) -> bool:
    return all(flow.dominates(block, latch) for latch, _ in loop.back_edges)


def anchor_of(loop: Loop) -> Op | None:
    """The anchor whose snapshot still holds at the end of the loop's preheader."""
    for op in reversed(loop.preheader.ops if loop.preheader else []):
        if op.name == "anchor":
            return op
        if has_effect(op):
            break
    return None


def turns(counter: Counter) -> int | None:
    """How many times the loop's body runs, if its start and limit are constants."""
    start, limit = number(counter.start), number(counter.limit)
    if start is None or limit is None:
        return None
    span = (limit - start) * (1 if counter.step > 0 else -1) + counter.inclusive
    return max(0, -(-span // abs(counter.step)))
