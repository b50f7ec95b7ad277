"""Marks the ops of each long call that is inlined in a derivative, for `passes/outlining.py`.

A call is marked once it has returned, since only then is its length known.
"""

from __future__ import annotations

from collections.abc import Sequence

from pijit.capture.snapshots import checkpoint_of
from pijit.capture.state import State
from pijit.capture.tracer import Tracer
from pijit.errors import Reason
from pijit.ir.graph import Exit, Op

FEWEST_OPS = 12


class CallMarks:
    """Made where the state's last frame is about to begin."""

    def __init__(self, t: Tracer, state: State) -> None:
        self._t, self._frame, self._where = t, state.frame, t.builder.where
        self._block, self._position = state.block, len(state.block.ops)
        self._serial, self._depth = t.serial, len(state.frames)
        is_wanted = not (self._frame.in_prelude or self._frame.decoded.suspends)
        self._checkpoint = None
        if is_wanted and state.is_differentiating:
            self._checkpoint = state.checkpoint or checkpoint_of(state, t.serial)

    def close(self, returned: Sequence[State]) -> None:
        """Takes the state of each path on which the frame has returned."""
        t, where = self._t, self._where
        if not self._checkpoint or len(returned) != 1 or t.serial - self._serial < FEWEST_OPS:
            return
        t.state = state = returned[0]  # whose site stands for the function
        if t.has_failed(Reason.TYPE):  # for a library's result, in a subroutine
            return
        call, function = (self._serial, self._depth), self._frame.code.co_qualname
        exit = Exit(t.snapshots.at(self._checkpoint), Reason.HOISTED, where, t.site())
        first = Op("call_begins", (), {"call": call, "function": function}, exit=exit, where=where)
        self._block.ops.insert(self._position, first)
        state.block.ops.append(Op("call_ends", (), {"call": call}, where=where))
        if state.checkpoint is not self._checkpoint:
            # Later exits would keep the variables of some point in the callee.
            state.checkpoint = checkpoint_of(state, t.serial)
