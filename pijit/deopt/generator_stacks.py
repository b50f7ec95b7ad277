"""Rebuilds the generators that were kept as records (see `capture/generators/stacking.py`)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pijit.deopt import resume
from pijit.deopt.descriptors import Mutable, ProgramState, Virtual
from pijit.deopt.kinds import GENERATOR, Same, Suspended, frame_of_generator
from pijit.deopt.materialise import Materialiser
from pijit.records import dataclass
from pijit.runtime import _native


@dataclass(frozen=True)
class Place:
    """A form of suspended generator. Its record, in the list `records`, has the state's variables.

    `outside` are the objects that it names and does not own, by their positions among the stack
    itself and the shared values.
    """

    generator: Virtual
    state: ProgramState
    records: int | None
    outside: dict[int, Mutable]


@dataclass(frozen=True, eq=False)
class Places:
    """The data of a virtual stack. Its parts are the list of the generators' places, `lists` lists
    of records, and the values of the variables that all its generators share."""

    code: Same
    places: tuple[Place, ...]
    lists: int
    shared: tuple[str, ...]

    def rebuild(self, numbers: Sequence[int], *parts: Any) -> GeneratorStack:
        stack, shared = GeneratorStack(), parts[self.lists :]
        records = [iter(each) for each in parts[: self.lists]]
        for number in numbers:
            place = self.places[number]
            maker = Materialiser(
                place.state, () if place.records is None else next(records[place.records])
            )
            maker.made = {each: (stack, *shared)[n] for n, each in place.outside.items()}
            assert isinstance(place.generator.data, Suspended)
            values = [maker.build(part) for part in place.generator.parts]
            stack.add(place.generator.data, dict(zip(self.shared, shared, strict=True)), values)
        return stack


class GeneratorStack:
    """Each generator comes after those that it holds, and is asked for once."""

    def __init__(self) -> None:
        self._entries: list[Any] = []

    def add(self, data: Suspended, shared: dict[str, Any], values: list[Any]) -> None:
        self._entries.append(
            (replace(data, names=(*shared, *data.names)), *shared.values(), *values)
        )

    def take(self, position: int) -> Any:
        entry, self._entries[position] = self._entries[position], None
        return GENERATOR.make(*entry)

    def run_last(self) -> Any:
        """Run a stretch of the last generator, whose consumer has a shell for it already."""
        return _native.run_stretch[
            [resume.resume([frame_of_generator(*self._entries.pop())], None, None)]
        ]
