"""Turns an exit's values into real objects and frames, as its descriptor says."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

from pijit.deopt import resume
from pijit.deopt.descriptors import (
    Boxed,
    Container,
    Description,
    ExitDescriptor,
    FrameState,
    Literal,
    Mutable,
    Number,
    Operand,
    ProgramState,
    Virtual,
    WaitingCalls,
)
from pijit.deopt.kinds import number_of_class
from pijit.ir.evaluator import rematerialise


def values_of(exit: ExitDescriptor, handed_over: tuple[Any, ...]) -> tuple[Any, ...]:
    """The values of the state's variables, and then any object whose type is to be learned."""
    return rematerialise(exit.recipe, handed_over)


class Materialiser:
    """Makes the object for each description once."""

    def __init__(self, state: ProgramState, values: tuple[Any, ...]) -> None:
        self.heap, self.origins = state.heap, state.origins
        self.values = dict(zip(state.variables, values, strict=False))
        self.made: dict[Any, Any] = {}

    def read(self, operand: Operand) -> Any:
        return operand.value if isinstance(operand, Literal) else self.values[operand]

    def build(self, wanted: Description) -> Any:
        if isinstance(wanted, Literal):
            return wanted.value
        own_origin = wanted.origin if isinstance(wanted, Number | Virtual) else None
        origin = self.origins.get(wanted, own_origin)
        if origin is not None and (real := self.read(origin)) is not None:
            return real
        if isinstance(wanted, Boxed):
            return self.read(wanted.value)
        if isinstance(wanted, Number):
            number = number_of_class(self.read(wanted.value), self.read(wanted.is_numpy))
            return self.made.setdefault(wanted, number)
        if isinstance(wanted, Container):
            # Two descriptions may turn out to be of one container, which is boxed once.
            items = self.read(wanted.value)
            if (key := id(items)) not in self.made:
                self.made[key] = wanted.container_class.make(items)
            return self.made[key]
        if wanted not in self.made:
            self._make(wanted)
        return self.made[wanted]

    def _make(self, wanted: Virtual | Mutable) -> None:
        contents = self.heap[wanted] if isinstance(wanted, Mutable) else wanted
        if not isinstance(contents, Virtual):
            self.made[wanted] = self.build(contents)
        elif fill := contents.kind.fill:
            self.made[wanted] = contents.kind.make(contents.data)
            fill(self.made[wanted], contents.data, *map(self.build, contents.parts))
        else:
            parts = [self.build(part) for part in contents.parts]
            if wanted not in self.made:  # a closure may have reached itself through its cell
                self.made[wanted] = contents.kind.make(contents.data, *parts)

    def frame(self, state: FrameState, *, is_calling: bool) -> resume.Frame:
        variables = {name: self.build(wanted) for name, wanted in state.locals.items()}
        return resume.Frame(
            state.code,
            state.globals,
            state.index - 1 if state.repeats and is_calling else state.index,
            {name: value for name, value in variables.items() if value is not resume.NULL},
            [self.build(wanted) for wanted in state.stack],
            discards=state.discards,
            advances=state.advances if is_calling else None,
        )

    def waiting_frames(self, calls: WaitingCalls) -> Iterator[resume.Frame]:
        """Each call has values and objects of its own, beside those that all depths share."""
        lists = {place.records for place in calls.places}
        records = {each: iter(self.read(each)) for each in lists if each is not None}
        for number in self.read(calls.numbers):
            place = calls.places[number]
            saved = () if place.records is None else next(records[place.records])
            own = copy.copy(self)
            own.heap = place.heap
            own.values = self.values | dict(zip(place.saved, saved, strict=True))
            own.made = {each: self.build(each) for each in calls.shared if each in self.heap}
            yield from (own.frame(state, is_calling=True) for state in place.frames)


def rebuild(
    state: ProgramState, values: tuple[Any, ...], earlier: Materialiser | None = None
) -> list[resume.Frame]:
    """The real frames, outermost first. They share the objects that an `earlier` materialiser has
    made during the same instruction."""
    maker = Materialiser(state, values)
    if earlier:
        maker.values.update(earlier.values)
        changed = {each for each, held in earlier.heap.items() if state.heap.get(each) is not held}
        maker.made = {key: made for key, made in earlier.made.items() if key not in changed}
    frames: list[resume.Frame] = []
    for frame in state.frames:
        if frame.waiting:
            frames += maker.waiting_frames(frame.waiting)
        frames.append(maker.frame(frame, is_calling=frame is not state.frames[-1]))
    return [*(each for frame in frames[:-1] for each in _stood_for(frame)), *frames[-1:]]


def _stood_for(frame: resume.Frame) -> list[resume.Frame]:
    for held in frame.locals.values() if resume.is_prelude(frame.globals) else ():
        if issubclass(type(held), resume.WaitingGenerators):
            assert isinstance(held, resume.WaitingGenerators)
            return held.frames_above(frame.locals)
    return [frame]
