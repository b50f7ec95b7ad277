"""One function's profile: the types that its sites have seen, and the speculations that failed.

A site is an instruction, known by its code's name and its index, so it means the same in every
compile and every process. A speculation that fails is dropped at its own site. Some kinds tend to
fail at many sites together, and each failure costs a compile. So after a set number of failures
such a kind is dropped everywhere in the function, as with HotSpot's trap limits.
"""

from __future__ import annotations

import collections
import enum
from collections.abc import Callable, Hashable
from dataclasses import field
from typing import TYPE_CHECKING, Any, NamedTuple

from pijit.errors import Location, OpaqueCall, Reason
from pijit.profiling.work import SMALL_SIZE, estimated_seconds
from pijit.records import dataclass

if TYPE_CHECKING:
    from pijit.ir.types import Shape
    from pijit.profiling.patterns import Pattern

# A site that has run for this long, by estimate, has a hot loop around it, worth leaving.
_OBSERVED_SECONDS = 0.02
_ALWAYS_LEARNED, _THEN_ONE_IN = 8, 16


class Speculation(enum.Enum):
    """What code may take for granted, beside the checks that a Reason names."""

    # Opaque Python is a graph break, so that it costs nothing on a path that is never taken.
    NO_OPAQUE_CALL = enum.auto()
    # Opaque Python does not change what the guards have read.
    STABLE_GUARDS = enum.auto()
    # Each array has the sizes that it had before.
    FIXED_SIZES = enum.auto()
    # No size that is left open is a 1 that must broadcast.
    NO_BROADCAST = enum.auto()
    # A loop's checks can be made before it. Those of a resumed loop have often just failed.
    PREDICATION = enum.auto()
    PREDICATION_AFTER_OSR = enum.auto()
    # A derivative can be compiled as part of its caller.
    INLINED_DERIVATIVE = enum.auto()
    # The instances that native code makes are not shown to Python while it runs.
    STRUCTS = enum.auto()
    # What the function calls does not change the error mode. Its sites are the mode's flags.
    SAME_ERROR_MODE = enum.auto()


Assumption = tuple[Hashable, Reason | Speculation]
# The failures after which a speculation is dropped at every site.
_MOST_FAILURES: dict[Reason | Speculation, int] = {
    **dict.fromkeys(Speculation, 1),
    Speculation.PREDICATION: 2,
}
_MOST_SHORT_SLICES = 3


class Part(NamedTuple):
    """One unit of a program that is split. These are the labels of the functions that go into it,
    and of those that it calls; the names of the functions by which it gets to those; and the names
    of the attributes and variables that its code assigns."""

    inlined: tuple[str, ...] = ()
    called: tuple[str, ...] = ()
    outward: tuple[str, ...] = ()
    stored: tuple[str, ...] = ()


class UnknownResults(enum.Enum):
    """What native code does with an object whose type has not been learned."""

    OBSERVE = enum.auto()  # tells the profile, and goes on
    IGNORE = enum.auto()
    EXIT = enum.auto()
    PROFILE = enum.auto()  # there is none: capture stops, so that CPython can run with probes


@dataclass(frozen=True, eq=False)
class Expectation:
    """A place where an object is unboxed, and the patterns that the code there accepts."""

    site: Hashable
    patterns: tuple[Pattern, ...]


@dataclass
class Profile:
    """Native code adds each opaque call that it makes to `reached`. `frame_reader` is one that has
    been seen to read its caller's variables. `patterns` are what native code has met at its sites.
    `seen` has the results of the instructions that CPython ran with probes, each under its code's
    name, its index and the result's depth in the stack. `iterations` has the mean count of each
    loop that CPython ran, under its code's name and its header. `stored` has the names of the
    attributes and variables that such code assigns, outside `__init__`. `forms` has the classes
    that attributes of each name were seen to hold, each with any length, shape or truth.
    """

    on_learned: Callable[[], None] = lambda: None
    on_frames_read: Callable[[], None] = lambda: None
    reached: set[OpaqueCall] = field(default_factory=set)
    frame_reader: OpaqueCall | None = None
    failed: set[Assumption] = field(default_factory=set)
    patterns: dict[Hashable, tuple[Pattern, ...]] = field(default_factory=dict)
    seen: dict[Hashable, tuple[Pattern, ...]] = field(default_factory=dict)
    iterations: dict[Hashable, float] = field(default_factory=dict)
    stored: set[str] = field(default_factory=set)
    forms: dict[str, dict[tuple[type, Any], None]] = field(default_factory=dict)
    _failures: collections.Counter[Reason | Speculation] = field(
        default_factory=collections.Counter
    )
    _assumed: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    _shapes: dict[tuple[str, int], Shape] = field(default_factory=dict)

    def holds(self, kind: Reason | Speculation, site: Hashable = None) -> bool:
        """Whether the speculation may be made at this site, or with no site, anywhere at all."""
        if kind in _MOST_FAILURES and self._failures[kind] >= _MOST_FAILURES[kind]:
            return False
        return (site, kind) not in self.failed

    def refute(self, kind: Reason | Speculation, site: Hashable = None) -> None:
        self.failed.add((site, kind))
        self._failures[kind] += 1

    def has_many_short_slices(self) -> bool:
        """Whether slices have been cut short on so many lines that others are likely to be."""
        lines = [s for s, kind in self.failed if kind is Reason.BOUNDS and type(s) is Location]
        return len(lines) >= _MOST_SHORT_SLICES

    def standing(self) -> set[Assumption]:
        """The speculations that have not been dropped everywhere."""
        return {(None, kind) for kind in Speculation if self.holds(kind)}

    def note_frame_reader(self, reader: OpaqueCall) -> None:
        """Only real frames serve a callee that reads them in every way, so compiling stops."""
        self.frame_reader = reader
        self.on_frames_read()

    def may_assume(self, path: str, key: Hashable, most: int = 1) -> bool:
        """Whether to specialise on an input, which is done for its first `most` values."""
        keys = self._assumed.get(path, ())
        if key not in keys and len(keys) <= most:
            keys = self._assumed[path] = (*keys, key)
        return len(keys) <= most

    def savepoint(self) -> Callable[[], None]:
        """Gives a function that takes back what the questions of a capture have changed."""
        assumed, shapes = dict(self._assumed), dict(self._shapes)
        kinds = Speculation.FIXED_SIZES, Speculation.NO_OPAQUE_CALL
        failed, failures = set(self.failed), {kind: self._failures[kind] for kind in kinds}

        def undo() -> None:
            self._assumed, self._shapes = dict(assumed), dict(shapes)
            self.failed -= {each for each in self.failed - failed if each[1] in kinds}
            for kind, count in failures.items():
                self._failures[kind] = count

        return undo

    def outline(self) -> str:
        """Which speculations stand, in words that are the same in every process."""
        dropped = [kind.name for kind in Speculation if not self.holds(kind)]
        return repr((sorted(map(repr, self.failed)), dropped, self.frame_reader))

    def forget_inputs(self) -> None:
        self._assumed.clear()

    def note_shape(self, path: str, shape: Shape) -> None:
        before = self._shapes.get((path, len(shape)), shape)
        joined = tuple(m if m == n else None for m, n in zip(before, shape, strict=True))
        self._shapes[path, len(shape)] = joined
        if joined != before:
            self.refute(Speculation.FIXED_SIZES, path)

    def shape_to_assume(self, path: str, shape: Shape) -> Shape:
        """A size that has changed is unknown, and from then on so is every large one."""
        self.note_shape(path, shape)
        joined = self._shapes[path, len(shape)]
        if not self.holds(Speculation.FIXED_SIZES):
            joined = tuple(None if size is None or size > SMALL_SIZE else size for size in joined)
        if not self.holds(Speculation.NO_BROADCAST):
            return tuple(1 if n == 1 else size for n, size in zip(shape, joined, strict=True))
        return joined

    def learn(self, expectation: Expectation, value: Any) -> bool:
        """Accept this value at the site from now on. Says whether that is news."""
        from pijit.profiling.patterns import including, loosened, pattern_of

        before = self.patterns.get(expectation.site, expectation.patterns)
        after = including(before, loosened(pattern_of(value)))
        self.patterns[expectation.site] = after
        return after != before

    def stop_unboxing(self, expectation: Expectation) -> bool:
        """For a site whose checks keep failing with nothing new to learn. True if code is stale."""
        from pijit.profiling.patterns import Pattern

        if self.patterns[expectation.site] == expectation.patterns:
            self.patterns[expectation.site] = tuple(Pattern(p.cls) for p in expectation.patterns)
        return self.patterns[expectation.site] != expectation.patterns


@dataclass(eq=False)
class Observer:
    """Called by native code with each object of unknown type. False asks it to leave.

    If it `is_patient`, what it learns is worth a compile only once it has seen a good deal of work.
    """

    profile: Profile
    expectation: Expectation
    is_patient: bool = False
    count: int = 0
    seconds: float = 0

    def __call__(self, value: Any) -> bool:
        self.count += 1
        self.seconds += estimated_seconds([value])
        if self.count > _ALWAYS_LEARNED and self.count % _THEN_ONE_IN:
            return True
        if (self.profile.learn(self.expectation, value) or self.count == 1) and not self.is_patient:
            self.profile.on_learned()
        return self.count < 3 or self.seconds < _OBSERVED_SECONDS
