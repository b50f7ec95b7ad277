"""Range analysis for the elements of integer arrays, so that index arrays need no checks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from pijit.ir.analysis.aliases import viewed
from pijit.ir.graph import Op, Value
from pijit.ir.matching import CONJUNCTIONS, MIRRORED, ORDERINGS, conjoined, made_by, number
from pijit.ir.types import Scalar, limits_of
from pijit.passes.range_analysis.queries import RangeQueries
from pijit.symbolic.linear import Linear

_DEEPEST = 10


class Span(NamedTuple):
    """Every element, if there is one, is at least `low` and at most `high`."""

    low: Linear
    high: Linear


class ElementRanges:
    """Answers for the place at which `known` stands."""

    def __init__(self, known: RangeQueries) -> None:
        self.known = known
        self._spans: dict[Value, Span] = {}

    def decide(self, mask: Value) -> bool | None:
        """The truth that all the elements of a bool array have."""
        self._spans.clear()
        return self._truth(mask, _DEEPEST)

    def _truth(self, mask: Value, depth: int) -> bool | None:
        op = made_by(mask, *CONJUNCTIONS, *ORDERINGS)
        if op is None or not depth or op.operands[0].dtype.kind not in "biu":
            return None
        if isinstance(mask.type, Scalar) or not self.known.is_unwritten(mask):
            return None
        if op.name in CONJUNCTIONS:
            if op.operands[0].dtype.kind != "b":
                return None
            return conjoined(op.name, [self._truth(value, depth - 1) for value in op.operands])
        name, (a, b) = op.name, (self.span(value, depth) for value in op.operands)
        if name.startswith("greater"):
            name, a, b = MIRRORED[name], b, a
        gap = int(name == "less")
        if self.known.proves(b.low - a.high - gap):
            return True
        return False if self.known.proves(a.low - b.high - (1 - gap)) else None

    def span(self, value: Value, depth: int) -> Span:
        if isinstance(value.type, Scalar):
            return Span(self.known.form(value), self.known.form(value))
        if value not in self._spans:
            low, high = limits_of(value.dtype)
            found = self._derive(value, depth - 1) if depth else None
            proves = self.known.proves
            if not (found and proves(found.low - low) and proves(-found.high + high)):
                found = Span(Linear(low), Linear(high))
            self._spans[value] = found
        return self._spans[value]

    def _derive(self, array: Value, depth: int) -> Span | None:
        if (op := array.op) is None or not self.known.is_unwritten(array):
            return None
        if viewed(array) is not array and op.operands[0].dtype == array.dtype:
            return self.span(op.operands[0], depth)
        rule = _RULES.get(op.name)
        return rule and rule(self, op, functools.partial(self.span, depth=depth))

    def lesser(self, a: Linear, b: Linear, *, both: bool) -> Linear:
        """A bound from below on the lesser of two sums if `both`, or else either of them."""
        if self.known.proves(b - a):
            return a
        if self.known.proves(a - b):
            return b
        first, second = self.known.facts.rough(a), self.known.facts.rough(b)
        return Linear(min(first[0], second[0])) if both else a if first[1] < second[1] else b

    def greater(self, a: Linear, b: Linear, *, both: bool) -> Linear:
        return -self.lesser(-a, -b, both=both)


SpanOf = Callable[[Value], Span]


def _first(spans: ElementRanges, op: Op, span: SpanOf) -> Span | None:
    return span(op.operands[0]) if op.operands[0].dtype.kind in "biu" else None


def _counted(spans: ElementRanges, op: Op, span: SpanOf) -> Span:
    if op.name == "iota":
        return Span(Linear(), spans.known.form(op.operands[0]) - 1)
    size = spans.known.size(op.operands[0], op.attrs.get("axis", 0))
    return Span(Linear(), size - int(op.name == "argreduce"))


def _sum(spans: ElementRanges, op: Op, span: SpanOf) -> Span:
    a, b = map(span, op.operands)
    if op.name == "subtract":
        return Span(a.low - b.high, a.high - b.low)
    return Span(a.low + b.low, a.high + b.high)


def _scaled(spans: ElementRanges, op: Op, span: SpanOf) -> Span | None:
    for value, factor in (op.operands, op.operands[::-1]):
        if (known := number(factor)) is not None:
            low, high = (end * known for end in span(value))
            return Span(low, high) if known >= 0 else Span(high, low)
    return None


def _extremum(spans: ElementRanges, op: Op, span: SpanOf) -> Span:
    a, b = map(span, op.operands)
    is_least = op.name == "minimum"
    pick = spans.lesser if is_least else spans.greater
    return Span(pick(a.low, b.low, both=is_least), pick(a.high, b.high, both=not is_least))


def _reduced(spans: ElementRanges, op: Op, span: SpanOf) -> Span | None:
    """A remainder or a mask is below what it is taken by."""
    low, high = span(op.operands[1])
    gap = 1 if op.name == "remainder" else 0
    return Span(Linear(), high - gap) if spans.known.proves(low - gap) else None


def _choice(spans: ElementRanges, op: Op, span: SpanOf) -> Span:
    condition, chosen, other = op.operands
    a, b = span(chosen), span(other)
    test, shift = made_by(condition, "less"), made_by(chosen, "add")
    is_wrap = test and shift and test.operands[0] is other is shift.operands[0]
    # A negative index is counted from the end.
    if is_wrap and test and shift and number(test.operands[1]) == 0:
        length = span(shift.operands[1])
        if all(map(spans.known.is_unwritten, op.operands)) and a.low == b.low + length.low:
            a, b = Span(a.low, length.high - 1), Span(Linear(), b.high)
    return Span(spans.lesser(a.low, b.low, both=True), spans.greater(a.high, b.high, both=True))


_RULES: dict[str, Callable[[ElementRanges, Op, SpanOf], Span | None]] = {
    **dict.fromkeys(("cast", "full", "gather", "compress"), _first),
    **dict.fromkeys(("iota", "argreduce", "searchsorted"), _counted),
    **dict.fromkeys(("add", "subtract"), _sum),
    **dict.fromkeys(("minimum", "maximum"), _extremum),
    **dict.fromkeys(("remainder", "bitwise_and"), _reduced),
    "multiply": _scaled,
    "where": _choice,
}
