"""How a CPU runs a kernel. The kernel's results do not depend on any of it."""

from __future__ import annotations

import enum
from dataclasses import field

from pijit.ir.graph import Op, Value
from pijit.ir.kernel.expr import Node
from pijit.records import dataclass


class Stops(enum.IntEnum):
    """When a signal's exception may end a kernel."""

    NEVER = 0
    AT_START = 1
    ANYWHERE = 2


@dataclass(frozen=True)
class Trail:
    """A loop nest works on `first_row`, and if it `moves`, on one more for each further iteration
    of its outermost loop. It stays `shift` rows behind the start of its step."""

    first_row: Node
    moves: bool
    shift: int


@dataclass(frozen=True)
class Skew:
    """A trail for each loop nest of a kernel that repeats. Each step trails by `period` more."""

    trails: tuple[Trail, ...]
    period: int

    @property
    def last_shift(self) -> int:
        return max(trail.shift for trail in self.trails)


@dataclass(frozen=True)
class CpuSchedule:
    """The `schedule` attribute of a `kernel` op.

    A kernel `is_large` if its work may be enough to share among threads, or to give up the GIL for.

    With a `lag` it is a stencil in place, of two loop nests. The first fills an array that only the
    second reads, and reads the second's target at most that many rows from the one it computes.

    With a `skew` it repeats the steps of a stencil, and takes a band of rows through them all.

    A kernel that `stops` throws at its op's exit, or with none leaves the function. It first puts
    back what it has written to the arrays that are `visible`.
    """

    is_large: bool = False
    lag: int = 0
    stops: Stops = Stops.NEVER
    visible: tuple[Value, ...] = field(default=(), repr=False)
    skew: Skew | None = field(default=None, repr=False)


def is_threaded(op: Op) -> bool:
    """Whether threads share a `kernel` op. If its sizes vary, they do when it is large."""
    nests, schedule = op.attrs["kernel"].nests, op.attrs["schedule"]
    can_split = bool(schedule.skew) or all(nest.split is not None for nest in nests)
    return schedule.is_large and can_split
