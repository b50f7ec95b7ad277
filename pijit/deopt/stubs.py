"""Pieces of bytecode that are put after the user's, to move a frame's state in and out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pijit.bytecode import versions
from pijit.bytecode.assemble import ARGUMENT
from pijit.bytecode.decode import Handler, Step
from pijit.bytecode.definite_assignment import Slot
from pijit.bytecode.instructions import NULL
from pijit.bytecode.versions import Real

JUMP, POP = Real("JUMP_FORWARD"), Real("POP_TOP")
# These two do not look for signals, whose exceptions would miss the handlers of another frame.
QUIET_JUMP, QUIET_RESUME = Real("JUMP_BACKWARD_NO_INTERRUPT"), Real("RESUME", 2)


class Stub:
    """Adds steps from `start` on, with the position and the handler of the step that it is `like`.

    Each step runs on into the next unless it jumps.
    """

    def __init__(self, steps: list[Step], like: Step) -> None:
        self._steps, self._like, self.start = steps, like, len(steps)

    def add(self, *real: Real, jump: int | None = None) -> None:
        self._steps.append(replace(self._like, real=real, jump=jump))

    def skip_if(self, truth: bool, *test: Real, count: int = 1) -> None:
        """Skip the next `count` steps if the value that the test leaves has this truth."""
        branch = Real(versions.branch(truth))
        self.add(*test, *versions.TO_BOOL, branch, jump=len(self._steps) + count + 1)

    def gather(self, slots: Sequence[tuple[int, Slot]], stack: Sequence[Slot], above: int) -> int:
        """Push these locals, with `NULL` for one that is unbound, and then the stack's values.

        So many slots are already `above` that stack. Gives the number that it pushes.
        """
        for count, (slot, presence) in enumerate(slots):
            if presence is Slot.UNKNOWN:
                self._load_or_null(slot, len(stack) + above + count)
            else:
                is_bound = presence is Slot.VALUE
                self.add(versions.load_local(slot) if is_bound else versions.constant(NULL))
        count = len(slots)
        for position, presence in enumerate(stack):
            if presence is Slot.VALUE:
                self.add(Real("COPY", len(stack) - position + above + count))
                count += 1
        return count

    def _load_or_null(self, slot: int, depth: int) -> None:
        """No instruction tells whether a local is bound, so the load's error is caught."""
        here = len(self._steps)
        load = (versions.load_local(slot), JUMP)
        self._steps.append(
            Step(load, self._like.position, Handler(here + 1, depth, False), here + 2)
        )
        self.add(POP, versions.constant(NULL))

    def drop_stack(self, stack: Sequence[Slot]) -> tuple[Real, ...]:
        """The instructions that drop this stack from beneath one value."""
        # Not every CPython can pop a NULL, but all can store one.
        drops = (
            POP if slot is Slot.VALUE else Real("STORE_FAST", ARGUMENT) for slot in stack[::-1]
        )
        return tuple(real for drop in drops for real in (Real("SWAP", 2), drop))
