"""A value of several classes forks only the instructions that use it."""

import dataclasses

import pytest

import pijit
from pijit.bytecode.decode import decode
from pijit.capture import entry

pytestmark = pytest.mark.usefixtures("real_instances")


@dataclasses.dataclass
class Square:
    side: float

    def area(self):
        return self.side * self.side


@dataclasses.dataclass
class Disc:
    side: float

    def area(self):
        return 3 * self.side * self.side

    def __bool__(self):
        return self.side > 1


SHAPES = [Square(1.0), None, Disc(2.0), Disc(0.5), None] * 8


def windows(shapes):
    total = 0.0
    for i in range(len(shapes) - 3):
        a, b, c, d = shapes[i], shapes[i + 1], shapes[i + 2], shapes[i + 3]
        total += 0.0 if a is None else a.area()
        total += b.side if isinstance(b, Disc) else 0.0
        match c:
            case Square(side):
                total -= side
        total += 1.0 if type(d) is Square or d is a else 0.5
    return total


def test_loads_of_several_classes_make_no_versions(agrees):
    assert agrees(windows, (SHAPES,), (SHAPES[::-1],)).side_exits == 0
    captured = entry.capture(entry.Start.of(windows), (SHAPES,), entry.Profile())
    assert len(captured.facts) < 2 * len(decode(windows.__code__).instructions)


def test_none_raises_where_an_object_is_needed(agrees):
    def total(shapes, step):
        return sum(shapes[i].area() for i in range(0, len(shapes), step))

    agrees(total, (SHAPES, 5), (SHAPES, 1), (SHAPES, 5), whole=False)


def test_a_new_class_is_learned_where_it_is_used(agrees):
    def truths(shapes):
        return sum(1 for shape in shapes if shape)

    agrees(truths, (SHAPES,), ([*SHAPES[:9], "", "a", *SHAPES],), whole=False, rounds=3)


def test_a_chain_of_four_classes_inlines_each_method_when_versions_are_scarce(monkeypatch):
    monkeypatch.setattr("pijit.capture.fuel.Fuel.versions", 2)

    class Task:
        def __init__(self, link):
            self.link = link

        def weight(self):
            return self.factor * 2.0

    def f(task):
        total = 0.0
        while task is not None:
            total, task = total + task.weight(), task.link
        return total

    classes, first = [type(f"Task{n}", (Task,), {"factor": n + 0.5}) for n in range(4)], None
    for cls in classes * 10:
        first = cls(first)
    compiled = pijit.jit(f, fullgraph=True)
    assert [compiled(first) for _ in range(12)] == [f(first)] * 12
    exits = compiled.stats().side_exits
    assert compiled(first) == f(first) and compiled.stats().side_exits == exits
