"""Works out which locals are bound, and which stack slots hold values, as CPython runs on."""

from __future__ import annotations

import enum
import weakref
from collections.abc import Collection, Iterator, Mapping

from pijit.bytecode.cfg import stack_changes
from pijit.bytecode.decode import Decoded, Handler
from pijit.bytecode.instructions import Opcode
from pijit.records import dataclass


class Slot(enum.Enum):
    VALUE = enum.auto()
    NULL = enum.auto()
    UNKNOWN = enum.auto()  # either of those, or the state of an exception being handled


@dataclass(frozen=True)
class Presence:
    stack: tuple[Slot, ...]
    surely_bound: frozenset[str]
    possibly_bound: frozenset[str]

    def join(self, other: Presence) -> Presence:
        pairs = zip(self.stack, other.stack, strict=True)
        return Presence(
            tuple(mine if mine is theirs else Slot.UNKNOWN for mine, theirs in pairs),
            self.surely_bound & other.surely_bound,
            self.possibly_bound | other.possibly_bound,
        )

    def local(self, name: str) -> Slot:
        if name in self.surely_bound:
            return Slot.VALUE
        return Slot.UNKNOWN if name in self.possibly_bound else Slot.NULL

    def with_stack(self, stack: tuple[Slot, ...]) -> Presence:
        return Presence(stack, self.surely_bound, self.possibly_bound)

    def with_local(self, name: str, slot: Slot) -> Presence:
        surely, possibly = self.surely_bound - {name}, self.possibly_bound - {name}
        return Presence(
            self.stack,
            surely | {name} if slot is Slot.VALUE else surely,
            possibly if slot is Slot.NULL else possibly | {name},
        )

    def caught_by(self, handler: Handler) -> Presence:
        pushed = (Slot.UNKNOWN,) * (2 if handler.pushes_offset else 1)
        return self.with_stack(self.stack[: handler.depth] + pushed)


Edge = tuple[int, int]


def _after(decoded: Decoded, index: int, before: Presence, change: int) -> Presence:
    instruction, stack = decoded.instructions[index], before.stack
    arg = instruction.arg
    match instruction.opcode:
        case Opcode.PUSH_NULL:
            return before.with_stack((*stack, Slot.NULL))
        case Opcode.SWAP:
            return before.with_stack((*stack[:-arg], stack[-1], *stack[1 - arg : -1], stack[-arg]))
        case Opcode.STORE_LOCAL:
            return before.with_local(arg, stack[-1]).with_stack(stack[:-1])
        case Opcode.TAKE_LOCAL:
            return before.with_local(arg, Slot.NULL).with_stack((*stack, before.local(arg)))
        case Opcode.DELETE_LOCAL:
            return before.with_local(arg, Slot.NULL)
        case Opcode.MAKE_CELL:
            return before.with_local(arg, Slot.VALUE)
    depth = len(stack) + change
    # A call's result may take the place of a NULL. No other instruction overwrites one.
    kept = stack[: depth - 1 if instruction.opcode in (Opcode.CALL, Opcode.CALL_STAR) else depth]
    return before.with_stack(kept + (Slot.VALUE,) * (depth - len(kept)))


def _edges(decoded: Decoded, index: int, before: Presence) -> Iterator[tuple[int, Presence]]:
    for successor, change in stack_changes(decoded, index):
        yield successor, _after(decoded, index, before, change)
    handler = decoded.steps[index].handler
    # On 3.15 a generator expression's handler also covers its tail, which cannot raise.
    if handler is not None and handler.depth <= len(before.stack):
        yield handler.target, before.caught_by(handler)


def propagate(
    decoded: Decoded, starts: dict[int, Presence], cut: Collection[Edge] = ()
) -> tuple[dict[int, Presence], dict[Edge, Presence]]:
    """The state before each instruction that is reached, and on each cut edge that is."""
    before, at_cuts, pending = dict(starts), {}, set(starts)
    while pending:
        index = min(pending)
        pending.remove(index)
        for successor, state in _edges(decoded, index, before[index]):
            if (index, successor) in cut:
                at_cuts[index, successor] = state
                continue
            known = before.get(successor)
            joined = state if known is None else known.join(state)
            if joined != known:
                before[successor] = joined
                pending.add(successor)
    return before, at_cuts


Stacks = Mapping[int, tuple[Slot, ...]]
_STACKS: weakref.WeakKeyDictionary[Decoded, Stacks] = weakref.WeakKeyDictionary()


def stacks(decoded: Decoded) -> Stacks:
    """The stack before each instruction that can be reached."""
    if decoded not in _STACKS:
        states, _ = propagate(decoded, {0: Presence((), frozenset(), frozenset())})
        _STACKS[decoded] = {index: states[index].stack for index in sorted(states)}
    return _STACKS[decoded]


def stacks_at_yields(decoded: Decoded) -> Stacks:
    steps = decoded.instructions
    return {n: stack for n, stack in stacks(decoded).items() if steps[n].opcode is Opcode.YIELD}


def yields_in_handlers(decoded: Decoded) -> bool:
    """Whether a generator may be suspended with an exception in hand, which no state describes."""
    return any(Slot.UNKNOWN in stack for stack in stacks_at_yields(decoded).values())
