"""Interval and congruence arithmetic, for what is not linear. Sums are kept exactly, as `Linear`.

Every rule keeps one thing true: for any values that the operands may have, the exact result is one
that the answer contains. An answer that can hold only one value is that plain integer.
"""

from __future__ import annotations

import math

from pijit.symbolic.integers import Bound, Int, IntSymbol, Relation


def between(
    low: Bound, high: Bound, divisor: int = 1, remainder: int = 0, relation: Relation | None = None
) -> Int:
    """An integer with these facts. A divisor of zero says that it equals the remainder."""
    if divisor == 0:
        return remainder
    least, most = (None if isinstance(bound, float) else bound for bound in (low, high))
    symbol = IntSymbol(least, most, abs(divisor), remainder % abs(divisor), relation)
    return symbol.min if symbol.min is not None and symbol.low >= symbol.high else symbol


def limits(a: Int) -> tuple[Bound, Bound]:
    return (a, a) if isinstance(a, int) else (a.low, a.high)


def congruence(a: Int) -> tuple[int, int]:
    return (0, a) if isinstance(a, int) else (a.divisor, a.remainder)


def _times(a: Bound, b: Bound) -> Bound:
    return 0 if a == 0 or b == 0 else a * b


def multiply(a: Int, b: Int) -> Int:
    corners = [_times(x, y) for x in limits(a) for y in limits(b)]
    low = max(min(corners), 0) if a is b else min(corners)
    (a_divisor, a_rest), (b_divisor, b_rest) = congruence(a), congruence(b)
    divisor = math.gcd(a_divisor * b_divisor, a_divisor * b_rest, b_divisor * a_rest)
    return between(low, max(corners), divisor, a_rest * b_rest)


def _either(a: Int, b: Int, low: Bound, high: Bound) -> Int:
    """One of two integers, known to lie between these bounds."""
    (a_divisor, a_rest), (b_divisor, b_rest) = congruence(a), congruence(b)
    return between(low, high, math.gcd(a_divisor, b_divisor, a_rest - b_rest), a_rest)


def minimum(a: Int, b: Int) -> Int:
    return _either(a, b, *map(min, limits(a), limits(b)))


def maximum(a: Int, b: Int) -> Int:
    return _either(a, b, *map(max, limits(a), limits(b)))


def join(a: Int, b: Int) -> Int:
    """An integer that may be either."""
    if isinstance(a, IntSymbol) and isinstance(b, IntSymbol):
        if (a.relation or Relation(a)) == (b.relation or Relation(b)):
            return a
    (a_low, a_high), (b_low, b_high) = limits(a), limits(b)
    return _either(a, b, min(a_low, b_low), max(a_high, b_high))
