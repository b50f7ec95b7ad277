"""Tuples whose classes have methods of their own, and tuples that hold strings."""

import heapq
from typing import NamedTuple

import numpy as np
import pytest


class Point(NamedTuple):
    x: float
    y: float

    def __lt__(self, other):
        return self[1] < other[1]

    def __ne__(self, other):
        return 7


class Vector(NamedTuple):
    x: float
    y: float

    def __add__(self, other):
        return Vector(self.x + other[0], self.y + other[1])

    def __radd__(self, other):
        return self

    def __mul__(self, factor):
        return Vector(self.x * factor, self.y * factor)


def test_a_named_tuple_may_be_a_vector(agrees):
    def travel(start, steps):
        for step in range(steps):
            start = start + Vector(1.0, 0.5) * step
            start += (0.25, 0.0)
        return start

    agrees(travel, (Vector(0.0, 1.0), 9))
    agrees(lambda v: ((1.0,) + v, sum([v, v]), np.ones(2) + v), (Vector(0.0, 1.0),), whole=False)  # noqa: RUF005


class Backwards(NamedTuple):
    x: float

    def __reversed__(self):
        return iter([5.0])

    def __array__(self, dtype=None, copy=None):
        return np.zeros(2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: Point(x, 1.0) < Point(0.0, 2.0),
        lambda x: Point(x, 1.0) != Point(0.0, 2.0),
        lambda x: (0.0, 2.0) > Point(x, 1.0),  # noqa: SIM300
        lambda x: (Point(x, 1.0), 1) < (Point(0.0, 2.0), 1),
        lambda x: min(Point(x, 1.0), Point(0.0, 2.0)),
        lambda x: sorted([Point(0.0, 2.0), Point(x, 1.0)]),
        lambda x: [*reversed(Backwards(x))],
        lambda x: np.array(Backwards(x)) + x,
    ],
)
def test_a_subclass_keeps_its_own_methods(agrees, function):
    agrees(function, (3.0,), whole=False, rounds=2)


def events(times):
    waiting, order = [(0.0, "start", 0)], []
    for number, time in enumerate(times):
        heapq.heappush(waiting, (float(time), "leave" if number % 3 else "arrive", number))
    while waiting:
        time, kind, number = heapq.heappop(waiting)
        if kind == "arrive":
            order.append((kind, -number))
    return sorted(order), order


def test_strings_in_tuples_take_part_in_their_order(agrees):
    times = np.random.default_rng(0).integers(0, 4, 60)
    assert agrees(events, (times,)).side_exits == 0


def labelled(n):
    return [(0.5 * i, "odd" if i % 2 else f"even {i}") for i in range(n)]


@pytest.mark.parametrize(
    "use",
    [
        np.array,
        max,
        dict,
        lambda rows: ((1.5, "odd") in rows, rows.index((0.5, "odd")), rows.count((0.5, "odd"))),
        lambda rows: [*zip(*rows, strict=True)],
        lambda rows: {i: row for i, row in enumerate(rows) if row[1] != "odd"},
        lambda rows: [*rows, (1.0, 2.0), (None, "")],
        lambda rows: sorted(rows, key=lambda row: (row[1], -row[0])),
    ],
)
def test_a_list_of_labelled_numbers(agrees, use):
    agrees(lambda n: use(labelled(n)), (30,), (31,), whole=False, rounds=2)
