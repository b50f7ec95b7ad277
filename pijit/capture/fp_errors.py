"""Says how an op inside a derivative reports its floating-point errors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pijit.capture.prelude.surrogates import surrogate
from pijit.errors import Reason
from pijit.ir.graph import Exit, Snapshot
from pijit.profiling.profile import Speculation

if TYPE_CHECKING:
    from pijit.capture.tracer import Tracer


def is_in_surrogate(t: Tracer) -> bool:
    return any(frame.code is surrogate.__code__ for frame in t.state.frames)


def reporting(t: Tracer, exit: Exit | None, attrs: dict[str, Any]) -> tuple[Exit | None, Any]:
    """The exit and the attributes for an op that would warn.

    Where an error may raise, the op gets an exit, which `pijit.errstate` takes over.
    """
    if is_in_surrogate(t):
        return exit, {**attrs, "errors": "ignore"}
    if exit or t.profile.holds(Speculation.QUIET_ERRSTATE):
        return exit, attrs
    if t.can_exit:
        return t.exit(Reason.ERRSTATE), attrs
    why = "a floating-point error is raised where CPython cannot take over"
    return Exit(Snapshot(()), Reason.DERIVATIVE, t.where(), detail=why), attrs
