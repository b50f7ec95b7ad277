"""Rebuilds the generators that were kept as records (see `capture/generators/stacking.py`)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pijit.bytecode.decode import decode
from pijit.deopt import resume
from pijit.deopt.descriptors import Mutable, ProgramState, Virtual
from pijit.deopt.kinds import GENERATOR, Same, Suspended, frame_of_generator
from pijit.deopt.materialise import Materialiser
from pijit.records import dataclass
from pijit.runtime import _native

HIDES_ITS_FRAMES = True

# A record's last variable may be this: the position of the generator that has delegated to it.
PARENT = ".parent"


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


class GeneratorStack(resume.WaitingGenerators):
    """Each generator comes after those that it loops over, and is asked for once."""

    def __init__(self) -> None:
        self._entries: list[Any] = []

    def add(self, data: Suspended, shared: dict[str, Any], values: list[Any]) -> None:
        self._entries.append(
            [replace(data, names=(*shared, *data.names)), *shared.values(), *values]
        )

    def _take(self, position: int, delegate: Any = None) -> tuple[list[Any], int]:
        """A generator's data and parts, and the position of the one that has delegated to it."""
        (data, *values), self._entries[position] = self._entries[position], None
        if delegate is not None:
            values[-decode(data.code.target).instructions[data.index - 2].arg[0]] = delegate
        if PARENT not in data.names:
            return [data, *values], -1
        parent = values.pop(data.names.index(PARENT))
        return [replace(data, names=data.names[:-1]), *values], parent

    def take(self, position: int) -> Any:
        """The outermost of the generators that have delegated to this one, or else itself."""
        generator = None
        while position >= 0:
            entry, position = self._take(position, generator)
            generator = GENERATOR.make(*entry)
        return generator

    def _frames_from(self, position: int) -> list[resume.Frame]:
        """Each is at its `SEND`, with a delegate that is running."""
        frames = []
        while position >= 0:
            data = self._entries[position][0]
            shell = resume.running_generator(data.code.target, data.globals.target)
            entry, position = self._take(position, shell)
            frames.append(frame := frame_of_generator(*entry))
            frame.index -= 2
            frame.advances = len(frame.stack) - decode(frame.code).instructions[frame.index].arg[0]
        return frames[::-1]

    def frames_above(self, variables: dict[str, Any]) -> list[resume.Frame]:
        return self._frames_from(variables["parent"])

    def run_last(self) -> Any:
        """Run a stretch of the last generator, whose consumer has a shell already."""
        entry, parent = self._take(len(self._entries) - 1)
        stretch = resume.resume(
            [*self._frames_from(parent), frame_of_generator(*entry)], None, None
        )
        del entry
        return _native.run_stretch[[stretch]]
