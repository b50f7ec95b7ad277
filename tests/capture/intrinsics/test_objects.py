"""Classes, closures, generators, recursion and `match` compile whole."""

import dataclasses
import enum
import functools
import itertools
import types
import typing

import numpy as np
import pytest

import pijit

X = np.random.default_rng(0).normal(size=30)
PROGRAMS = []


def on(*args):
    def register(function):
        PROGRAMS.append(pytest.param(function, args, id=function.__name__))
        return function

    return register


@dataclasses.dataclass(frozen=True, slots=True)
class Vector:
    x: float
    y: float = 0.0

    def __add__(self, other):
        if not isinstance(other, Vector):
            return NotImplemented
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return Vector(factor * self.x, factor * self.y)

    def __neg__(self):
        return Vector(-self.x, -self.y)

    @property
    def norm(self):
        return (self.x**2 + self.y**2) ** 0.5

    @classmethod
    def unit(cls):
        return cls(1.0)

    @staticmethod
    def half():
        return 0.5


class Point(typing.NamedTuple):
    row: int
    column: int = 7

    def moved(self):
        return Point(self.row + 1, column=self.column)


class Mode(enum.Enum):
    ADD = 1
    SCALE = 2.5


class Accumulator:
    scale = 2.0

    def __init__(self, start=0.0):
        self.total, self._count = start, 0

    def __call__(self, value):
        self.total += self.scale * value
        self.count += 1

    def __len__(self):
        return self._count

    def __getitem__(self, key):
        return self.total * key

    def __iter__(self):
        yield self.total
        yield self.scale

    @property
    def count(self):
        return self._count

    @count.setter
    def count(self, value):
        self._count = value


class Damped(Accumulator):
    def __init__(self, rate):
        super().__init__(1.0)
        self.rate = rate

    def __call__(self, value):
        self.total *= self.rate
        super().__call__(value)


@on(50)
def vectors(steps):
    position, speed = Vector.unit(), Vector(0.0, 1.0)
    for _ in range(steps):
        speed = speed + 0.1 * -position
        position = position + Vector.half() * speed
    return position, position.norm, position == speed


@on(Point(1, 2))
def named_tuples(point):
    for _ in range(20):
        point = point.moved()
    row, column = point
    return point, row + column, Point(3)


@on(X, Mode.SCALE)
def enums(x, mode):
    if mode is Mode.ADD or mode in (Mode.ADD,):
        return x + mode.value
    return x * mode.value if mode == Mode.SCALE else mode.name


@on(X)
def object_made_inside(x):
    accumulator = Damped(0.9)
    for value in x:
        accumulator(value)
    return accumulator, len(accumulator), accumulator[2], list(accumulator)


@on(Damped(0.5), X)
def object_from_outside(accumulator, x):
    for value in x:
        accumulator(value)
    return accumulator.total, accumulator.count, getattr(accumulator, "missing", None)


@on([types.SimpleNamespace(x=float(i), v=1.0) for i in range(30)])
def many_objects(particles):
    for _ in range(3):
        for particle in particles:
            particle.x += 0.1 * particle.v
    return [particle.x for particle in particles]


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs) + 1

    return wrapper


@logged
@logged
def affine(x, scale=2.0, *, shift=0.0):
    return x * scale + shift


@pijit.jit
def decorated_helper(x):
    return x * x


@on(X, functools.partial(affine, shift=3.0), lambda x: -x)
def functions_as_values(x, first, second):
    steps = [first, second, functools.partial(affine, scale=0.5), np.tanh, decorated_helper]
    for step in steps:
        x = step(x)
    return affine(*(x, 3.0), **{"shift": 1.0}), functools.reduce(lambda a, b: a + b, x, 0.0)


@on(X)
def shared_cell(x):
    total = 0.0

    def add(value):
        nonlocal total
        total += value

    for value in x:
        add(value)
    return total


def windows(x, width):
    start = 0
    while start + width <= len(x):
        yield x[start : start + width]
        start += width
    yield x[start:]


@on(X)
def generators(x):
    out = np.zeros(20)
    for index, window in enumerate(windows(x, 4)):
        out[index] = window.sum()
    return out, [len(window) for window in itertools.chain(windows(x, 7), (x[:1], x[:2]))]


@on(X, ("scale", 2.0), {"by": 1.5}, Point(1, 2))
def matched(x, *commands):
    for command in commands:
        match command:
            case Point(row, column=2):
                x = x - row
            case ("scale", float(factor)):
                x = x * factor
            case {"by": amount}:
                x = x + amount
    return x


@on(X)
def managed(x):
    with np.errstate(divide="ignore"):
        inverse = 1 / (x * 0)
    try:
        import math

        return inverse, math.tau
    finally:
        x[0] = 1


@on(15)
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def is_odd(n):
    return n != 0 and is_even(n - 1)


@on(301)
def is_even(n):
    return n == 0 or is_odd(n - 1)


@on(X[:16] + 0j)
def transform(x):
    if len(x) == 1:
        return x
    twiddles = np.exp(-2j * np.pi * np.arange(len(x) // 2) / len(x))
    even, odd = transform(x[::2]), twiddles * transform(x[1::2])
    return np.concatenate([even + odd, even - odd])


@on(6)
def queens(n):
    columns, count = [], 0

    def place(row):
        nonlocal count
        count += row == n
        for column in range(n * (row < n)):
            if all(c != column and abs(c - column) != row - r for r, c in enumerate(columns)):
                columns.append(column)
                place(row + 1)
                columns.pop()

    place(0)
    return count


@pytest.mark.parametrize(("function", "args"), PROGRAMS)
def test_program_compiles_whole(agrees, function, args):
    warming = agrees(function, args, rounds=6)
    assert warming.graph_breaks == 0
    assert warming.side_exits < 6, "it must settle"


def test_an_exit_inside_a_generator_resumes_it(agrees):
    def powers(n):
        value = 1
        for _ in range(n):
            value *= 1000
            yield value

    def program(out):
        for index, value in enumerate(powers(len(out))):
            out[index] += value % 7
        return sum(powers(len(out)))

    assert agrees(program, (np.zeros(4),), (np.zeros(9),)).side_exits


def test_an_exit_rebuilds_every_waiting_call(agrees):
    def factorial(n):
        return 1 if n < 2 else n * factorial(n - 1)

    assert agrees(factorial, (15,), (30,)).side_exits


def test_endless_recursion_raises_as_usual():
    @pijit.jit(fullgraph=True)
    def endless(n):
        return endless(n + 1) + 1 if n >= 0 else 0

    with pytest.raises(RecursionError):
        endless(0)
