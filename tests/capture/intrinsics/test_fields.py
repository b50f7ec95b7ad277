"""Getters and `dataclasses.replace` are compiled, and run a program's own code as CPython does."""

import dataclasses
from operator import attrgetter, itemgetter

import pytest

import pijit


@dataclasses.dataclass(frozen=True)
class State:
    x: float
    steps: int = 0

    @property
    def loud(self):
        print(self.steps)
        return self.x


@dataclasses.dataclass
class Derived:
    x: float
    double: float = dataclasses.field(init=False, default=0.0)


STATES = [State(n * 7 % 5 / 2, n) for n in range(40)]


def test_getters_are_keys(agrees):
    def f(states, pairs):
        pick = itemgetter(1, 0)
        return max(states, key=attrgetter("x", "steps")), min(pairs, key=itemgetter(-1)), pick

    def g(states, pairs):
        *found, pick = f(states, pairs)
        return found, pick(pairs[3])

    pairs = [(state.steps, state.x) for state in STATES]
    agrees(g, (STATES, pairs))
    assert pijit.jit(f)(STATES, pairs)[-1]("ab") == ("b", "a")


def test_a_getter_runs_each_property_once(agrees):
    def f(states):
        one, two = attrgetter("loud"), attrgetter("loud", "steps")
        return [(one(state), two(state)) for state in states]

    agrees(f, (STATES,), whole=False, rounds=3)


def advance(state, count):
    for _ in range(count):
        state = dataclasses.replace(state, x=state.x / 2 + 1)
    return state


def test_replace_keeps_the_other_fields(agrees):
    agrees(advance, (State(0.5, 3), 100))
    assert "call" not in pijit.explain(advance, State(0.5, 3), 100).ir
    assert pijit.grad(lambda x: advance(State(x), 3).x)(1.0) == 0.125


def test_replace_raises_for_a_field_that_cannot_be_given():
    with pytest.raises((TypeError, ValueError), match="init=False"):
        pijit.jit(lambda record: dataclasses.replace(record, double=1.0))(Derived(1.0))
