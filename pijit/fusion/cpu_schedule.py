"""How a CPU runs a kernel. The kernel's results do not depend on any of it."""

from __future__ import annotations

import enum
from dataclasses import field

from pijit.ir.graph import Op, Value
from pijit.records import dataclass


class Stops(enum.IntEnum):
    """When a signal's exception may end a kernel."""

    NEVER = 0
    AT_START = 1
    ANYWHERE = 2


@dataclass(frozen=True)
class CpuSchedule:
    """The `schedule` attribute of a `kernel` op.

    A kernel `is_large` if its work may be enough to share among threads, or to give up the GIL for.

    With a `lag` it is a stencil in place, of two loop nests. The first fills an array that only the
    second reads, and reads the second's target at most that many rows from the one it computes.

    A kernel that `stops` throws at its op's exit, or with none leaves the function. It first puts
    back what it has written to the arrays that are `visible`.
    """

    is_large: bool = False
    lag: int = 0
    stops: Stops = Stops.NEVER
    visible: tuple[Value, ...] = field(default=(), repr=False)


def is_threaded(op: Op) -> bool:
    """Whether threads share a `kernel` op. If its sizes vary, they do when it is large."""
    nests = op.attrs["kernel"].nests
    return op.attrs["schedule"].is_large and all(nest.split is not None for nest in nests)
