"""The compiler's dataclasses behave as the standard ones do."""

import dataclasses
import pickle

import pytest

from pijit import records


def classes(dataclass):
    @dataclass(frozen=True)
    class Point:
        x: float
        y: int = 2
        note: str = dataclasses.field(default="", compare=False, repr=False)

    @dataclass(frozen=True)
    class Named(Point):
        name: str = "origin"

    @dataclass
    class Bag:
        items: list = dataclasses.field(default_factory=list)
        spare: list = dataclasses.field(default_factory=list, init=False)

        def __post_init__(self):
            self.count = len(self.items)

    @dataclass(eq=False)
    class Token:
        size: int = 0

    return Point, Named, Bag, Token


def behaviour(Point, Named, Bag, Token):
    nan = float("nan")
    yield repr(Named(1.0, name="a")), repr(Point(1.0, note="b")), repr(Token())
    yield Point(1.0) == Point(1.0, 2, "c"), Point(1.0) == Point(1.0, 3), Point(1.0) == Named(1.0)
    yield len({Point(1.0), Point(1.0, note="d"), Point(2.0)}), Point(nan).x is nan
    yield vars(Bag([1, 2])), Bag().items is Bag().items, Bag.__hash__, Bag([1]) == Bag([1])
    yield Token() == Token(), len({Token(), Token()})
    yield dataclasses.astuple(dataclasses.replace(Named(1.0), y=5))


def test_records_agree_with_the_standard_dataclasses():
    ours, theirs = map(classes, (records.dataclass, dataclasses.dataclass))
    assert list(behaviour(*ours)) == list(behaviour(*theirs))
    with pytest.raises(TypeError):
        ours[0]()


@records.dataclass(frozen=True)
class Pair:
    first: int
    second: str


def test_a_record_survives_pickling():
    assert pickle.loads(pickle.dumps(Pair(1, "a"))) == Pair(1, "a")
