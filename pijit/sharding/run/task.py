"""What a task does, as plain data that can be sent to another process."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pijit.ir.types import Array
from pijit.sharding.graph.splits import Box


@dataclass(frozen=True)
class Part:
    """One of a task's inputs: the item at `position` if that is a tuple, then a box of it.

    A chunk that the user's own tasks made is first held to the type that was `promised`.
    """

    input: int
    position: int | None = None
    box: Box | None = None
    promised: Array | None = None


@dataclass(frozen=True)
class Assembly:
    """A new array, made of parts that are each copied to a box of it."""

    type: Array
    parts: tuple[tuple[Box, Part], ...]


@dataclass(frozen=True, eq=False)
class Given:
    value: Any


@dataclass(frozen=True)
class Into:
    """A box of the array that the task gives as one of its results."""

    result: int
    box: Box


Source = Part | Assembly | Given


class Fact(NamedTuple):
    """An input's size is that of a shard on one dimension: its min, max, divisor and remainder."""

    input: int
    axis: int
    dimension: int
    rule: tuple[int, int | None, int, int]


@dataclass(frozen=True)
class Segment:
    """The IR of one shard, as text, with the symbols that were declared for its inputs' sizes.

    One that `is_native` is compiled. Any other only moves data, or is not split, and is evaluated.
    """

    text: str
    is_native: bool
    facts: tuple[Fact, ...] = ()


@dataclass(frozen=True)
class Fold:
    """Partial results are joined by the ufunc `kind`. Those of `arg*` are a value and an index."""

    kind: str
    errors: str
    is_prefix: bool = False

    @property
    def width(self) -> int:
        return 2 if self.kind.startswith("arg") else 1


@dataclass(frozen=True, eq=False)
class Run:
    """Runs a segment on each list of arguments: a shard is run piece by piece at its halos.

    A result is a fold, is written into a new array of a type or into a given one, or is returned.
    """

    segment: Segment
    arguments: tuple[tuple[Source | Into, ...], ...]
    results: tuple[Fold | Array | Given | None, ...]
    is_bare: bool


@dataclass(frozen=True)
class Pick:
    """Some items of a tuple, so that the others need not travel."""

    positions: tuple[int, ...]


@dataclass(frozen=True)
class Combine:
    """Joins the partial results at these positions of every input, in the inputs' order."""

    folds: tuple[tuple[int, Fold], ...]
    is_last: bool = True


Work = Source | Run | Pick | Combine


@dataclass(eq=False)
class Task:
    """`held` is a driver's own handle on the result, once the task has run. A task with no `work`
    is one of the user's own. One that `is_light` has a result that costs nothing to move.
    """

    name: str
    work: Work | None = None
    inputs: list[Task] = field(default_factory=list)
    stage: int = 0
    is_light: bool = False
    held: Any = None


@dataclass(frozen=True, eq=False)
class Chunk:
    """A box of an array, which a task gives: bare, or at a position of a tuple."""

    box: Box
    task: Task
    position: int | None = None


class Storage:
    """Chunks that cover an array and do not overlap."""

    def __init__(self, chunks: Sequence[Chunk]) -> None:
        self.chunks = list(chunks)
        self._ends = np.array([c.box for c in chunks], np.int64).reshape(len(chunks), -1, 2)
        self.trimmed: dict[tuple[Chunk, Box], Chunk] = {}

    def meeting(self, box: Box) -> list[Chunk]:
        if len(self.chunks) == 1:
            return self.chunks
        starts, stops = np.array(box).T
        meets = ((self._ends[..., 0] < stops) & (self._ends[..., 1] > starts)).all(axis=1)
        return [self.chunks[n] for n in np.flatnonzero(meets)]

    def seams(self, axis: int) -> list[int]:
        return sorted(set(self._ends[:, axis, 0].tolist()))


def in_order(goals: Sequence[Task]) -> list[Task]:
    """The goals and all that they need, each after its inputs, and shards side by side."""
    depths: dict[Task, int] = {}
    pending = list(goals)[::-1]
    while pending:
        task = pending[-1]
        if missing := [each for each in task.inputs if each not in depths]:
            pending += missing[::-1]
        else:
            depths[pending.pop()] = 1 + max((depths[each] for each in task.inputs), default=0)
    return sorted(depths, key=depths.__getitem__)
