"""Each rule on integer symbols, against every concrete integer that its operands may be."""

import itertools
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pijit import Symbol
from pijit.symbolic import arithmetic as ints
from pijit.symbolic.inequalities import Inequalities
from pijit.symbolic.integers import IntSymbol, Relation
from pijit.symbolic.linear import Linear

WINDOW = range(-30, 31)
RULES = {
    ints.multiply: operator.mul,
    ints.minimum: min,
    ints.maximum: max,
    ints.join: lambda a, b: a if (a + b) % 3 else b,
}


@st.composite
def symbols(draw):
    divisor, low = draw(st.integers(1, 8)), draw(st.none() | st.integers(-20, 12))
    high = draw(st.none() | st.integers((low or 0) + divisor, 25))
    return IntSymbol(low, high, divisor, draw(st.integers(0, divisor - 1)))


def members(symbol):
    return [symbol] if isinstance(symbol, int) else [n for n in WINDOW if n in symbol]


def holds(answer, number):
    return number in answer if isinstance(answer, IntSymbol) else answer == number


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.__name__)
@given(a=symbols() | st.integers(-9, 9), b=symbols() | st.integers(-9, 9))
def test_a_rule_holds_for_independent_operands(rule, a, b):
    answer = rule(a, b)
    for x, y in itertools.product(members(a), members(b)):
        assert holds(answer, RULES[rule](x, y))


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.__name__)
@given(a=symbols())
def test_a_rule_holds_for_one_operand_twice(rule, a):
    answer = rule(a, a)
    assert all(holds(answer, RULES[rule](x, x)) for x in members(a))


def test_a_join_of_equal_sizes_keeps_their_relation():
    relation = Relation(IntSymbol(1), 2)
    first, second = IntSymbol(2, relation=relation), IntSymbol(4, relation=relation)
    assert ints.join(first, second).relation == relation
    assert ints.join(first, IntSymbol(2)).relation is None


def multiples(divisor, remainder=0):
    return IntSymbol(1, None, divisor, remainder)


@pytest.mark.parametrize(
    ("a", "b", "divisor", "remainder"),
    [(24, 32, 8, 0), (16, multiples(32), 16, 0), (multiples(48, 2), multiples(32, 2), 16, 2)],
)
def test_a_join_keeps_the_common_divisor(a, b, divisor, remainder):
    assert ints.congruence(ints.join(a, b)) == (divisor, remainder)


def test_a_symbol_prints_its_range_divisor_and_relation():
    symbol = IntSymbol(64, None, 64, relation=Relation(IntSymbol(2, name="s1"), 64, -64))
    assert repr(symbol) == f"{symbol.name}<[64,inf]|64N|=s1*64-64>"


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"divisor": 0}, ValueError),
        ({"divisor": 4, "remainder": 4}, ValueError),
        ({"remainder": -1}, ValueError),
        ({"min": 5, "max": 4}, ValueError),
        ({"min": -1}, ValueError),
        ({"min": 1, "max": 7, "divisor": 8}, ValueError),
        ({"min": 1.5}, TypeError),
        ({"divisor": True}, TypeError),
    ],
)
def test_a_bad_declaration_is_refused(arguments, error):
    with pytest.raises(error, match="Symbol 'n'"):
        Symbol("n", **arguments)


def test_a_declaration_names_the_rule_that_a_size_breaks():
    symbol = Symbol("n", min=3, max=40, divisor=8, remainder=2)
    assert [n for n in range(50) if not symbol.violation(n)] == [10, 18, 26, 34]
    assert [n for n in range(50) if n in symbol.as_symbol()] == [10, 18, 26, 34]
    assert "multiple of 8 plus 2" in symbol.violation(11)


sums = st.tuples(st.integers(-6, 6), *[st.integers(-3, 3)] * 3)


@settings(max_examples=100)
@given(facts=st.lists(sums, max_size=4), goal=sums)
def test_bounds_hold_at_every_point_that_meets_the_inequalities(facts, goal):
    def linear(factors):
        return Linear(factors[0], {n: f for n, f in enumerate(factors[1:]) if f})

    def at(factors, point):
        return sum(map(operator.mul, factors, (1, *point)))

    system = Inequalities(lambda scope: scope)
    for _ in range(3):
        system.unknown(-3, 3)
    system.assume(Linear(-3, {2: 1}), False)
    for fact in facts:
        system.assume(linear(fact), True)
    low, high = system.limits(linear(goal))
    is_proved = system.proves(linear(goal))
    for point in itertools.product(range(-3, 4), repeat=3):
        if all(at(fact, point) >= 0 for fact in facts):
            assert low <= at(goal, point) <= high
            assert at(goal, point) >= 0 or not is_proved
