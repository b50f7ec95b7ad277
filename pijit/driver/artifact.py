"""What one compile is asked for, and what it gives."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

if TYPE_CHECKING:
    from pijit.deopt.descriptors import ExitDescriptor
    from pijit.driver.journal import Event
    from pijit.profiling.profile import Assumption, Part
    from pijit.runtime.guards import GuardProgram

Code = TypeVar("Code")


class Extent(enum.Enum):
    """How much goes into one unit."""

    WHOLE = enum.auto()  # the rest of the function, with all that it calls
    REGION = enum.auto()  # the same, with the callees that `tiering/partition.py` gives it
    SHALLOW = enum.auto()  # the same, but a callee that is not small has a unit of its own
    LOOP = enum.auto()  # as REGION, and only until the loop ends


class Effort(NamedTuple):
    """A capture gives up after so many `seconds`, by estimate. With `may_profile`, its caller would
    rather have CPython run with probes than have it guess. `has_short_calls` says that no call
    would stay in baseline code for long, and is None where only optimised code will do."""

    seconds: float = math.inf
    extent: Extent = Extent.WHOLE
    may_profile: bool = False
    has_short_calls: bool | None = None
    part: Part | None = None  # of any extent but the whole
    recursive: tuple[str, ...] = ()  # the labels of the functions that have called themselves


class Estimate(NamedTuple):
    """What the cost model makes of a captured graph.

    One call takes `plain` nanoseconds in CPython, and `saving` fewer in native code. It may save a
    further `promise` once the types of the objects that it `observes` are known. It `guesses` if it
    unboxes objects that no guard has seen, and `breaks` if it leaves at an opaque call. It makes
    `calls` in so many places. It `calls_python` if one is opaque, and `needs_frames` if that one
    cannot make the frames of the units that call it.
    """

    plain: float = 0
    saving: float = 0
    promise: float = 0
    build_seconds: float = 0
    returns: bool = False
    observes: bool = False
    guesses: bool = False
    breaks: bool = False
    calls: int = 0
    calls_python: bool = False
    needs_frames: bool = False
    outside_loops: tuple[float, float] = (0, 0)  # the parts of `plain` and `saving`

    @property
    def share(self) -> float:
        """The part of CPython's time that is saved."""
        return min(max(self.saving / self.plain, 0), 1) if self.plain else 0

    def gain(self, counted: float) -> float:
        """The saving in a call that CPython has been counted to take so long over. The loops' trip
        counts are guesses, so they are taken to have all the time that is left."""
        plain, saving = self.outside_loops
        if self.plain <= plain:
            return saving * counted / plain if plain else 0
        share = min(max((self.saving - saving) / (self.plain - plain), 0), 1)
        return saving * min(counted / max(plain, 1), 1) + share * max(counted - plain, 0)


# Says whether a graph is to be built.
Wants = Callable[[Estimate], bool]


class Artifact(NamedTuple, Generic[Code]):
    """Frozen data, which holds no ValueNode or other working state of the compiler's.

    `code` serves the calls that `guards` admit. There is none if it was not wanted, or after a
    `refusal`, whose guards are those that capture had made by then. The code names an exit by its
    position in `exits`. `assumptions` are the speculations that a later compile could do without.
    """

    guards: GuardProgram
    capture_seconds: float
    estimate: Estimate = Estimate()
    code: Code | None = None
    exits: Sequence[ExitDescriptor] = ()
    assumptions: frozenset[Assumption] = frozenset()
    refusal: Event | None = None
    has_lost_structs: bool = False  # capture tried them in vain, which the next need not do
