"""Divides the samples of a script among the functions that are reported on, and the rest."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pijit.errors import Location
from pijit.tools.explain.recording import Recording
from pijit.tools.explain.timing.charges import Accountant, Charge, Kind
from pijit.tools.explain.timing.costs import FEWEST_SAMPLES, LEAST_SHARE, is_running
from pijit.tools.explain.timing.samples import Sample, Stack

_MOST_LINES = 5


@dataclass(frozen=True)
class Overview:
    """The seconds of a whole script, apart from compiling. Those `outside` every reported function
    went mostly to `lines`, which come with their own seconds."""

    name: str
    seconds: float
    compile_seconds: float
    plain_seconds: float
    outside: float
    lines: list[tuple[Location, float]]


class Division:
    """A sample belongs to the innermost function, or to a caller that has it compiled in."""

    def __init__(self, recordings: Sequence[Recording]) -> None:
        self._accountant = Accountant(recordings)
        self._by_position = {number: each for each in recordings for number in each.positions}
        self._by_name = {each.name: each for each in recordings}
        self._native = {
            each: {(w.file, w.line) for graph in each.graphs if graph.built_at for w in graph.lines}
            for each in recordings
        }

    def _around(self, stack: Stack) -> Iterator[Recording | None]:
        yield from (self._by_name.get(frame.function) for frame in stack.frames[: stack.above])
        yield self._by_position.get(stack.position or 0)
        yield from (self._by_name.get(frame.function) for frame in stack.frames[stack.above :])

    def _owner(self, stack: Stack, is_plain: bool) -> Recording | None:
        if not (around := [each for each in self._around(stack) if each]):
            return None
        owner = around[0]
        for each in around[1:] if is_plain else ():
            frame = next(frame for frame in stack.frames if frame.function == owner.name)
            if (frame.where.file, frame.where.line) not in self._native[each]:
                break
            owner = each
        return owner

    def divide(
        self, samples: Sequence[Sample], is_plain: bool = False
    ) -> dict[Recording | None, list[tuple[Charge, float]]]:
        parts = collections.defaultdict(list)
        for sample in samples:
            charge = self._accountant.charge(sample)
            parts[self._owner(sample.stack, is_plain)].append((charge, sample.seconds))
        return parts


def running_seconds(charges: Sequence[tuple[Charge, float]]) -> float:
    return sum(seconds for charge, seconds in charges if is_running(charge))


def overview(
    name: str, parts: dict[Recording | None, list[tuple[Charge, float]]], plain_seconds: float
) -> Overview | None:
    charges = [pair for part in parts.values() for pair in part]
    if sum(is_running(charge) for charge, _ in charges) < FEWEST_SAMPLES:
        return None
    total, lines = running_seconds(charges), collections.defaultdict[Location, float](float)
    for charge, seconds in parts[None]:
        for where in charge.lines[:1]:
            lines[where] += seconds
    ranked = sorted(lines.items(), key=lambda item: -item[1])[:_MOST_LINES]
    compiling = sum(seconds for charge, seconds in charges if charge.cause.kind is Kind.COMPILE)
    hot = [(where, seconds) for where, seconds in ranked if seconds >= LEAST_SHARE * total]
    return Overview(name, total, compiling, plain_seconds, running_seconds(parts[None]), hot)
