"""What one compile is asked for, and what it gives."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

if TYPE_CHECKING:
    from pijit.deopt.descriptors import ExitDescriptor
    from pijit.driver.journal import Event
    from pijit.profiling.profile import Assumption
    from pijit.runtime.guards import GuardProgram

Code = TypeVar("Code")


class Extent(enum.Enum):
    """How much goes into one unit."""

    WHOLE = enum.auto()  # the rest of the function, with all that it calls
    SHALLOW = enum.auto()  # the same, but a callee that is not small has a unit of its own
    LOOP = enum.auto()  # as SHALLOW, and only until the loop ends


class Effort(NamedTuple):
    """A capture gives up after so many `seconds`, by estimate. With `may_profile`, its caller would
    rather have CPython run with probes than have it guess. `has_short_calls` says that no call
    would stay in baseline code for long, and is None where only optimised code will do."""

    seconds: float = math.inf
    extent: Extent = Extent.WHOLE
    may_profile: bool = False
    has_short_calls: bool | None = None


class Estimate(NamedTuple):
    """What the cost model makes of a captured graph.

    One call takes `plain` nanoseconds in CPython, and `saving` fewer in native code. It may save a
    further `promise` once the types of the objects that it `observes` are known. It `guesses` if it
    unboxes objects that no guard has seen, and `breaks` if it leaves at an opaque call. It `calls`
    Python in so many places.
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

    @property
    def share(self) -> float:
        """The part of CPython's time that is saved."""
        return min(max(self.saving / self.plain, 0), 1) if self.plain else 0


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
