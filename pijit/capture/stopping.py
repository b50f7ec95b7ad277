"""Marks where a signal may stop work on large arrays, in a function that has handlers.

The scheduler gives a mark's exit to the kernels that follow it (see `schedule/interrupts.py`). So
there is one before the first such op of each block, after each effect, and under each handler.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import TYPE_CHECKING

from pijit.capture.plans import RestartCapture
from pijit.capture.snapshots import checkpoint_of, snapshot_of
from pijit.capture.state import Checkpoint
from pijit.errors import Reason
from pijit.ir.graph import Exit, Op
from pijit.ir.ops import OPS, Effect
from pijit.ir.traits import has_effect
from pijit.ir.types import Array

if TYPE_CHECKING:
    from pijit.capture.tracer import Tracer

_FEW_ELEMENTS = 1 << 16


def _may_be_long(op: Op) -> bool:
    effect = OPS[op.name].effect
    if op.name in ("load", "store", "empty") or not effect & (Effect.FRESH | Effect.WRITES):
        return False
    arrays = [v.type for v in (*op.operands, *op.results) if isinstance(v.type, Array)]
    return any(None in a.shape or math.prod(filter(None, a.shape)) > _FEW_ELEMENTS for a in arrays)


class Marks:
    def __init__(self, t: Tracer) -> None:
        self._t = t
        self._has_long_work = False
        # The start of this instruction, and the block and handlers of a mark that still holds.
        self._start: Checkpoint | None = None
        self._marked: Hashable = None

    def enter(self) -> None:
        """Note the start of an instruction."""
        t = self._t
        is_wanted = t.plans.marks_kernels and t.frame.instruction.resumable
        self._start = checkpoint_of(t.state, t.serial) if is_wanted else None

    def before(self, op: Op) -> list[Op]:
        """The mark, if any, to put before an op that has just been made."""
        t, marks = self._t, []
        is_long = _may_be_long(op) and not t.is_differentiating
        self._has_long_work |= is_long
        if self._has_long_work and t.graph.has_handlers and not t.plans.marks_kernels:
            t.plans.marks_kernels = True
            raise RestartCapture
        if is_long and self._start:
            handlers = [frame.decoded.steps[frame.index].handler for frame in t.state.frames]
            if self._marked != (place := (t.builder.block, *filter(None, handlers))):
                self._marked = place
                exit = Exit(
                    snapshot_of(self._start, t.retention), Reason.INTERRUPT, op.where, t.site()
                )
                marks.append(Op("poll", (), {"for_kernels": True}, exit=exit, where=op.where))
        if has_effect(op):
            self._start = self._marked = None
        return marks
