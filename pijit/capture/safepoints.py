"""Safepoints at which a signal may stop work on large arrays, in a function that has handlers.

The scheduler gives a safepoint's exit to the kernels that follow it (see `fusion/safepoints.py`).
So there is one before the first such op of each block, after each effect, and under each handler.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable

from pijit.capture.restart_plans import Plans, RestartCapture
from pijit.capture.snapshots import Snapshots, checkpoint_of
from pijit.capture.state import Checkpoint, State
from pijit.errors import Reason
from pijit.ir.graph import Block, Exit, Graph, Op
from pijit.ir.ops import Effect
from pijit.ir.traits import effect_bits, has_effect
from pijit.ir.types import Array

_FEW_ELEMENTS = 1 << 16
_FILLS = (Effect.FRESH | Effect.WRITES).value


def _may_be_long(op: Op) -> bool:
    if op.name in ("load", "store", "empty") or not effect_bits(op) & _FILLS:
        return False
    arrays = [v.type for v in (*op.operands, *op.results) if isinstance(v.type, Array)]
    return any(None in a.shape or math.prod(filter(None, a.shape)) > _FEW_ELEMENTS for a in arrays)


class Safepoints:
    def __init__(self, graph: Graph, plans: Plans, snapshots: Snapshots) -> None:
        self._graph, self._plans, self._snapshots = graph, plans, snapshots
        self._has_long_work = False
        # The start of this instruction, and the block and handlers of a safepoint that still holds.
        self._start: Checkpoint | None = None
        self._covered: Hashable = None

    def enter(self, state: State, serial: int) -> None:
        """Note the start of an instruction, once safepoints are planned."""
        self._start = checkpoint_of(state, serial)

    def before(self, op: Op, state: State, block: Block, site: Callable[[], Hashable]) -> Op | None:
        """The safepoint, if any, to put before an op on arrays that has just been made."""
        safepoint, is_long = None, _may_be_long(op) and not state.is_differentiating
        self._has_long_work |= is_long
        is_needed = self._has_long_work and self._graph.has_handlers
        if is_needed and not self._plans.has_kernel_safepoints:
            self._plans.has_kernel_safepoints = True
            raise RestartCapture
        if is_long and self._start:
            handlers = [frame.decoded.steps[frame.index].handler for frame in state.frames]
            if self._covered != (place := (block, *filter(None, handlers))):
                self._covered, snapshot = place, self._snapshots.at(self._start)
                exit = Exit(snapshot, Reason.INTERRUPT, op.where, site())
                safepoint = Op("poll", (), {"for_kernels": True}, exit=exit, where=op.where)
        return safepoint

    def after(self, op: Op) -> None:
        if has_effect(op):
            self._start = self._covered = None
