"""The truth of a user's object, searches for one, and the paths on which a value is None."""

import fractions
import sys

import numpy as np
import pytest

import pijit


class Pile:
    def __init__(self, height):
        self.height = height

    def __len__(self):
        return self.height


class Switch(Pile):
    def __bool__(self):
        return self.height if self.height > 5 else self.height > 2


@pytest.mark.parametrize("cls", [Pile, Switch])
def test_truth_is_asked_of_the_class(agrees, cls):
    def drain(height):
        pile, turns = cls(height), 0
        while pile:
            pile.height, turns = pile.height - 1, turns + 1
        return turns, not pile, bool(pile), (pile or cls(5)).height, (cls(4) and pile).height

    assert not agrees(drain, (5,), (0,)).side_exits
    agrees(drain, (5,), (-1,), (7,), whole=False)


def test_an_instance_is_sought_by_identity(agrees):
    def places(n):
        piles = [Pile(k) for k in range(n)]
        some = [pile for pile in piles if pile.height % 3]
        return [some.index(pile) if pile in some else -1 for pile in piles]

    agrees(places, (20,), rounds=3)


def test_a_use_of_none_raises_in_cpython(agrees):
    def tallest(heights):
        best = least = None
        for height in heights:
            if best is None or height > best.height:
                best, least = Pile(height), height
        return best.height + (least + sys.float_info.epsilon)

    agrees(tallest, (np.arange(5.0),), (np.arange(0.0),))


def test_lists_are_compared_with_no_call(agrees):
    def f(rows, n):
        return [(row == [n, 0.5], row != [], row == rows[0]) for row in rows]

    rows = [[n, 0.5] * (n % 3) for n in range(30)]
    agrees(f, (rows, 1), (rows, 4))
    assert "call" not in pijit.explain(f, rows, 1).ir


@pytest.mark.parametrize("odd", [np.float64(0.5), np.ones(1), np.ones(2), fractions.Fraction(1, 2)])
def test_an_item_that_compares_in_python_is_left_to_cpython(agrees, odd):
    def f(rows):
        return [row == [1, 0.5] for row in rows]

    rows = [[n, 0.5] * (n % 3) for n in range(30)]
    agrees(f, (rows,), ([*rows, [1, odd]],), whole=False, rounds=2)
