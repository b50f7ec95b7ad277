"""Arithmetic on integers and their symbols.

Every rule keeps one thing true: for any values that the operands may have, the exact result is one
that the answer contains. An answer that can hold only one value is that plain integer.
"""

from __future__ import annotations

import math

from pijit.symbolic.integers import Bound, Int, IntSymbol, Relation
from pijit.symbolic.values import Bool, BoolSymbol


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


def _relation(a: IntSymbol) -> Relation:
    return a.relation or Relation(a)


def _times(a: Bound, b: Bound) -> Bound:
    return 0 if a == 0 or b == 0 else a * b


def _affine(a: IntSymbol, scale: int, offset: int) -> Int:
    old = _relation(a)
    new = Relation(old.base, old.scale * scale, old.offset * scale + offset)
    if (new.scale, new.offset) == (1, 0):
        return new.base
    ends = [_times(end, scale) + offset for end in limits(a)]
    return between(min(ends), max(ends), a.divisor * scale, a.remainder * scale + offset, new)


def add(a: Int, b: Int) -> Int:
    if isinstance(a, int):
        return a + b if isinstance(b, int) else _affine(b, 1, a)
    if isinstance(b, int):
        return _affine(a, 1, b)
    first, second = _relation(a), _relation(b)
    if first.base is second.base:
        return _affine(first.base, first.scale + second.scale, first.offset + second.offset)
    divisor = math.gcd(a.divisor, b.divisor)
    return between(a.low + b.low, a.high + b.high, divisor, a.remainder + b.remainder)


def subtract(a: Int, b: Int) -> Int:
    return add(a, multiply(b, -1))


def multiply(a: Int, b: Int) -> Int:
    if isinstance(a, int):
        return a * b if isinstance(b, int) else _affine(b, a, 0)
    if isinstance(b, int):
        return _affine(a, b, 0)
    corners = [_times(x, y) for x in limits(a) for y in limits(b)]
    low = max(min(corners), 0) if a is b else min(corners)
    divisor = math.gcd(a.divisor * b.divisor, a.divisor * b.remainder, b.divisor * a.remainder)
    return between(low, max(corners), divisor, a.remainder * b.remainder)


def _quotient(a: Bound, b: Bound) -> Bound:
    """The floor of a quotient, or its limit where a side is infinite."""
    if isinstance(a, float):
        return a if b > 0 else -a
    if isinstance(b, float):
        return -1 if a and (a > 0) != (b > 0) else 0
    return a // b


def floor_divide(a: Int, b: Int) -> Int:
    """The rounded-down quotient, wherever `b` is not zero."""
    if isinstance(b, int) and isinstance(a, int):
        return a // b
    low, high = limits(b)
    nonzero = [end for end in (low, high, -1, 1) if end and low <= end <= high]
    if not nonzero:
        raise ZeroDivisionError("division of a symbol by zero")
    corners = [_quotient(x, y) for x in limits(a) for y in nonzero]
    if isinstance(a, IntSymbol) and isinstance(b, int):
        if (known := _relation(a)).scale % b == 0:
            return _affine(known.base, known.scale // b, known.offset // b)
        if a.divisor % b == 0:
            return between(min(corners), max(corners), a.divisor // b, a.remainder // b)
    return between(min(corners), max(corners))


def remainder(a: Int, b: Int) -> Int:
    """The remainder with the sign of `b`, wherever `b` is not zero."""
    quotient = floor_divide(a, b)
    if isinstance(quotient, int) and (isinstance(b, int) or quotient == 0):
        return subtract(a, multiply(b, quotient))
    (a_low, a_high), (b_low, b_high) = limits(a), limits(b)
    low, high = min(b_low + 1, 0), max(b_high - 1, 0)
    if a_low >= 0 and b_low >= 0:
        high = min(high, a_high)
    divisor, rest = congruence(a)
    return between(low, high, math.gcd(divisor, *congruence(b)), rest)


def _either(a: Int, b: Int, low: Bound, high: Bound) -> Int:
    """One of two integers, known to lie between these bounds."""
    (a_divisor, a_rest), (b_divisor, b_rest) = congruence(a), congruence(b)
    return between(low, high, math.gcd(a_divisor, b_divisor, a_rest - b_rest), a_rest)


def minimum(a: Int, b: Int) -> Int:
    low, high = limits(subtract(a, b))
    if high <= 0 or low >= 0:
        return a if high <= 0 else b
    return _either(a, b, *map(min, limits(a), limits(b)))


def maximum(a: Int, b: Int) -> Int:
    low, high = limits(subtract(a, b))
    if high <= 0 or low >= 0:
        return b if high <= 0 else a
    return _either(a, b, *map(max, limits(a), limits(b)))


def join(a: Int, b: Int) -> Int:
    """An integer that may be either."""
    if subtract(a, b) == 0:
        return a
    (a_low, a_high), (b_low, b_high) = limits(a), limits(b)
    return _either(a, b, min(a_low, b_low), max(a_high, b_high))


def less(a: Int, b: Int) -> Bool:
    low, high = limits(subtract(a, b))
    return high < 0 if high < 0 or low >= 0 else BoolSymbol()


def less_equal(a: Int, b: Int) -> Bool:
    return less(a, add(b, 1))


def equal(a: Int, b: Int) -> Bool:
    difference = subtract(a, b)
    if isinstance(difference, int):
        return difference == 0
    return BoolSymbol() if 0 in difference else False


def product(*factors: Int) -> Int:
    total: Int = 1
    for factor in factors:
        total = multiply(total, factor)
    return total
