"""Adds charges up into the time of each line, and into a ranked list of causes with advice."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from pijit.capture.fuel import TOO_LARGE
from pijit.driver.journal import Event
from pijit.errors import Location, Reason
from pijit.tools.explain.loop_threads import LoopInfo
from pijit.tools.explain.timing.charges import Cause, Charge, Kind, Runner

# Fewer samples than this say little, and a smaller share of the time is not worth a mention.
FEWEST_SAMPLES, LEAST_SHARE = 20, 0.02
_MOST_LINES = 3

Charges = Iterable[tuple[Charge, float]]

# The cause, and what to try.
_WORDS = {
    Kind.NATIVE: ("native code", ""),
    Kind.ROUTINE: (
        "NumPy's or SciPy's own code ({subject}), which pijit can only call",
        "call it less often, or on less data",
    ),
    Kind.BUILTIN: (
        "Python's own code ({subject}), on objects that pijit does not hold as machine values",
        "use numbers, tuples of numbers or arrays here, in place of strings and other objects",
    ),
    Kind.GENERATOR: (
        "CPython runs the generator {subject}, with the small functions that it calls",
        "make a list in place of the generator, or write its loop where the items are used",
    ),
    Kind.NO_GAIN: (
        "CPython runs {subject}, since native code would save too little of its time",
        "",
    ),
    Kind.WAITING: (
        "CPython runs {subject}, which has not yet run for long enough to repay a compile",
        "",
    ),
    Kind.WARM_UP: ("CPython ran these lines until they were compiled, which happens once", ""),
    Kind.HANDOVER: ("going from native code to CPython and back", ""),
    Kind.PAUSE: (
        "native code waits for the garbage collector, or for another thread such as the compiler's",
        "",
    ),
    Kind.ENTRY: (
        "the call itself, and the check of its arguments",
        "decorate the caller, so that its loop is compiled too",
    ),
}
_TOO_LARGE = (
    "CPython runs this function, as it is too large to compile whole in the time it has run so far",
    "decorate the smaller function that does the work; a longer job gets more of it compiled",
)


@dataclass(frozen=True)
class Cost:
    """The time that one cause takes, and its `share` of the whole. There may be no `advice`.

    `spread` names the lines that take the most of it, unless nearly all is at `where`.
    """

    seconds: float
    share: float
    where: Location | None
    cause: str
    advice: str
    spread: str
    runner: Runner = field(repr=False)
    event: Event | None = field(default=None, repr=False)


@dataclass
class LineTime:
    """The seconds of one line. Lines that were fused share their time equally."""

    where: Location
    native: float = 0
    library: float = 0
    python: float = 0
    plain: float = 0

    @property
    def seconds(self) -> float:
        return self.native + self.library + self.python

    def of(self, runner: Runner) -> float:
        return float(getattr(self, runner.name.lower()))


@dataclass
class Timing:
    """The `seconds` of one call or of all a script's calls, as `scope` says, without compiling.

    `lines` and `costs` are empty if there were too few samples.
    """

    scope: str
    seconds: float
    compile_seconds: float
    plain_seconds: float | None = None
    is_per_call: bool = False
    lines: dict[tuple[str, int], LineTime] = field(default_factory=dict)
    costs: list[Cost] = field(default_factory=list)
    shares: dict[Runner, float] = field(default_factory=dict)

    @property
    def gain(self) -> float | None:
        return self.plain_seconds / self.seconds if self.plain_seconds and self.seconds else None

    @property
    def calls_to_repay(self) -> int | None:
        """How many calls save as much time as the compile took, if there is a clear gain."""
        if not (
            self.is_per_call and self.plain_seconds and self.plain_seconds > 1.1 * self.seconds
        ):
            return None
        return int(self.compile_seconds / (self.plain_seconds - self.seconds)) + 1

    def add_charges(
        self, charges: Charges, loops: Sequence[LoopInfo], exits: Sequence[Event]
    ) -> None:
        """They are scaled to the whole. `exits` are those that were taken, commonest first."""
        if not (scaled := _scaled(charges, self.seconds)):
            return
        self.shares = dict.fromkeys(Runner, 0.0)
        by_cause = collections.defaultdict[Cause, dict[Charge, float]](dict)
        for charge, seconds in scaled.items():
            cause, runner = charge.cause, charge.runner.name.lower()
            if cause.kind is Kind.HANDOVER and exits:
                cause = Cause(Kind.EVENT, event=exits[0])
            by_cause[cause][charge] = seconds
            self.shares[charge.runner] += seconds / self.seconds
            for line in map(self._line, charge.lines):
                setattr(line, runner, line.of(charge.runner) + seconds / len(charge.lines))
        costs = (_cost(cause, parts, self.seconds, loops) for cause, parts in by_cause.items())
        self.costs = sorted((c for c in costs if c.share >= LEAST_SHARE), key=lambda c: -c.seconds)

    def add_plain(self, charges: Charges) -> None:
        for charge, seconds in _scaled(charges, self.plain_seconds or 0).items():
            for line in map(self._line, charge.lines if self.shares else ()):
                line.plain += seconds / len(charge.lines)

    def _line(self, where: Location) -> LineTime:
        return self.lines.setdefault((where.file, where.line), LineTime(where))


def is_running(charge: Charge) -> bool:
    return charge.cause.kind not in (Kind.COMPILE, Kind.RECORDING)


def _scaled(charges: Charges, total: float) -> dict[Charge, float]:
    kept = [(charge, seconds) for charge, seconds in charges if is_running(charge)]
    if len(kept) < FEWEST_SAMPLES or total <= 0:
        return {}
    scale, sums = total / sum(seconds for _, seconds in kept), dict[Charge, float]()
    for charge, seconds in kept:
        sums[charge] = sums.get(charge, 0) + seconds * scale
    return sums


def _by_line(parts: dict[Charge, float]) -> list[tuple[Location, float]]:
    """The costliest first."""
    lines = collections.defaultdict[Location, float](float)
    for charge, seconds in parts.items():
        for where in charge.lines:
            lines[where] += seconds / len(charge.lines)
    return sorted(lines.items(), key=lambda item: -item[1])


def _hottest(lines: list[tuple[Location, float]], total: float) -> str:
    shown = [(w, s) for w, s in lines[:_MOST_LINES] if s >= LEAST_SHARE * total]
    return ", ".join(f"line {w.line} of {w.function} ({s / total:.0%})" for w, s in shown)


def _cost(
    cause: Cause, parts: dict[Charge, float], total: float, loops: Sequence[LoopInfo]
) -> Cost:
    seconds, largest = sum(parts.values()), max(parts, key=parts.__getitem__)
    lines, event = _by_line(parts), cause.event
    where = event.where if event else lines[0][0] if lines else None
    if event is None:
        words, advice = _WORDS[cause.kind]
        words = words.format(subject=cause.subject)
    elif event.detail == TOO_LARGE:
        words, advice = _TOO_LARGE
    else:
        words, advice = event.cause, event.reason.advice
    is_elsewhere = bool(lines) and (lines[0][0] != where or lines[0][1] < 0.8 * seconds)
    spread = _hottest(lines, total) if is_elsewhere else ""
    cost = Cost(seconds, seconds / total, where, words, advice, spread, largest.runner, event)
    if cause.kind is Kind.NATIVE:
        return _with_threads(cost, parts, loops)
    if event and event.reason is Reason.OPAQUE:
        return _with_callee(cost, parts, event.detail)
    return cost


def _with_threads(cost: Cost, parts: dict[Charge, float], loops: Sequence[LoopInfo]) -> Cost:
    """Say so if most of the time is in a loop that the programmer could give to threads."""
    for loop in loops:
        inside = sum(seconds for charge, seconds in parts.items() if loop.where in charge.loops)
        if loop.remedy and inside > cost.seconds / 2:
            words = f"{cost.cause}; the loop at line {loop.where.line} has one thread"
            return replace(cost, cause=words, advice=loop.remedy)
    return cost


def _with_callee(cost: Cost, parts: dict[Charge, float], detail: str) -> Cost:
    """For an opaque call that takes time itself, which moving it would not save."""
    packages = collections.defaultdict[str, float](float)
    for charge, seconds in parts.items():
        packages[charge.within] += seconds
    if name := max(packages, key=packages.__getitem__):
        advice = "call it less often, as by one call on a whole array, or write its formula out"
        return replace(cost, cause=f"{cost.cause}, mostly inside {name}", advice=advice)
    if detail.endswith("of a generator"):
        return replace(cost, advice=_WORDS[Kind.GENERATOR][1])
    return replace(cost, advice="do it less often, or with plain numbers, arrays and functions")
