"""What earlier compiles and exits of one function have taught, for the next capture to use."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pijit import library
from pijit.capture.turns import estimated_seconds
from pijit.errors import OpaqueCall, Reason
from pijit.ir.types import Array, Shape, count_dense, join
from pijit.library.values import Pattern

MOST_PATTERNS = 3
SMALL_SIZE = 8
# A site that has run for this long, by estimate, has a hot loop around it, worth leaving.
_OBSERVED_SECONDS = 0.02
_ALWAYS_LEARNED, _THEN_ONE_IN = 8, 16


@dataclass(frozen=True, eq=False)
class Expectation:
    """A place where an object is unboxed, and the patterns that the code there accepts."""

    site: Hashable
    patterns: tuple[Pattern, ...]


@dataclass
class Feedback:
    """Opaque Python is a graph break until one is reached and `calls_opaque` is set, so that it
    costs nothing on paths never taken. `volatile` is set once it has changed what a guard read.
    Native code adds each opaque call that it makes to `reached`, and `frame_reader` is one that
    has been seen to read its caller's variables.
    """

    on_learned: Callable[[], None] = lambda: None
    on_frames_read: Callable[[OpaqueCall], None] = lambda call: None
    frame_reader: OpaqueCall | None = None
    failed: set[tuple[Hashable, Reason]] = field(default_factory=set)
    patterns: dict[Hashable, tuple[Pattern, ...]] = field(default_factory=dict)
    reached: set[OpaqueCall] = field(default_factory=set)
    calls_opaque: bool = False
    # Derivatives are called rather than inlined; and a run stops at a type still to be learned.
    calls_derivatives: bool = False
    learns_first: bool = False
    # A derivative is compiled to run where a floating-point error may raise.
    checks_errors: bool = False
    volatile: bool = False
    speculative: bool = True
    resumes_speculatively: bool = True
    observes: bool = True
    sizes_change: bool = False
    ones_broadcast: bool = False
    _assumed: dict[str, list[Any]] = field(default_factory=dict)
    _shapes: dict[tuple[str, int], Shape] = field(default_factory=dict)

    def may_assume(self, path: str, key: Hashable, most: int = 1) -> bool:
        """Whether to specialise on an input, which is done for its first `most` values."""
        keys = self._assumed.setdefault(path, [])
        if key not in keys and len(keys) <= most:
            keys.append(key)
        return len(keys) <= most

    def note_shape(self, path: str, shape: Shape) -> None:
        before = self._shapes.get((path, len(shape)), shape)
        joined = tuple(m if m == n else None for m, n in zip(before, shape, strict=True))
        self._shapes[path, len(shape)] = joined
        self.sizes_change |= joined != before

    def shape_to_assume(self, path: str, shape: Shape) -> Shape:
        """A size that has changed is unknown, and from then on so is every large one."""
        self.note_shape(path, shape)
        joined = self._shapes[path, len(shape)]
        if self.sizes_change:
            joined = tuple(None if size is None or size > SMALL_SIZE else size for size in joined)
        if self.ones_broadcast:
            return tuple(1 if n == 1 else size for n, size in zip(shape, joined, strict=True))
        return joined

    def learn(self, expectation: Expectation, value: Any) -> bool:
        """Accept this value at the site from now on. Says whether that is news."""
        before = self.patterns.get(expectation.site, expectation.patterns)
        after = including(before, loosened(library.pattern_of(value)))
        self.patterns[expectation.site] = after
        return after != before

    def stop_unboxing(self, expectation: Expectation) -> bool:
        """For a site whose checks keep failing with nothing new to learn. True if code is stale."""
        if self.patterns[expectation.site] == expectation.patterns:
            self.patterns[expectation.site] = tuple(Pattern(p.cls) for p in expectation.patterns)
        return self.patterns[expectation.site] != expectation.patterns


def loosened(pattern: Pattern) -> Pattern:
    """Forget the sizes that are likely to depend on the data."""
    if pattern.cls is list:
        return Pattern(list)
    if isinstance(array := pattern.type, Array):
        shape = tuple(n if n is not None and 0 < n <= SMALL_SIZE else None for n in array.shape)
        dense = count_dense(shape, array.order, array.packed_axes)
        return replace(pattern, type=replace(array, shape=shape, dense=dense))
    return replace(pattern, items=pattern.items and tuple(map(loosened, pattern.items)))


def _joined(a: Pattern, b: Pattern) -> Pattern:
    if a.cls is not b.cls:
        return Pattern()
    if a.items is not None and b.items is not None and len(a.items) == len(b.items):
        return Pattern(a.cls, items=tuple(map(_joined, a.items, b.items)))
    return Pattern(a.cls, a.type and b.type and join(a.type, b.type))


def including(patterns: Sequence[Pattern], new: Pattern) -> tuple[Pattern, ...]:
    if any(pattern.cls is new.cls for pattern in patterns):
        return tuple(_joined(p, new) if p.cls is new.cls else p for p in patterns)
    if len(patterns) == MOST_PATTERNS or Pattern() in patterns:
        return (Pattern(),)
    return (*patterns, new)


@dataclass(eq=False)
class Observer:
    """Called by native code with each object of unknown type. False asks it to leave."""

    feedback: Feedback
    expectation: Expectation
    count: int = 0
    seconds: float = 0

    def __call__(self, value: Any) -> bool:
        self.count += 1
        self.seconds += estimated_seconds([value])
        if self.count > _ALWAYS_LEARNED and self.count % _THEN_ONE_IN:
            return True
        if self.feedback.learn(self.expectation, value) or self.count == 1:
            self.feedback.on_learned()
        return self.count < 3 or self.seconds < _OBSERVED_SECONDS
