"""Slices of one axis, with lengths kept as simple as the bounds allow.

Bounds are read as sums of integer values, so `x[i : i + 3]` has the constant length 3, and
`x[1:-1]` and `x[2:n]` have the same length, once a check has shown that nothing is clamped.
"""

from __future__ import annotations

from typing import Any

from pijit.errors import Reason
from pijit.ir.builder import constant
from pijit.ir.graph import Const, Value
from pijit.ir.matching import made_by
from pijit.ir.ops.table import static
from pijit.library.coercion import as_index, as_size, check, is_length
from pijit.library.protocol import Context, decide
from pijit.records import dataclass

_DEEPEST_SUM = 6
_LARGEST_TERM = 2**60
_STENCIL_SIZE = 4


@dataclass(frozen=True)
class Sum:
    """An offset plus multiples of values."""

    terms: dict[Value, int]
    offset: int = 0

    def plus(self, other: Sum, factor: int = 1) -> Sum:
        terms = dict(self.terms)
        for value, count in other.terms.items():
            terms[value] = terms.get(value, 0) + factor * count
        return Sum({v: n for v, n in terms.items() if n}, self.offset + factor * other.offset)

    @property
    def is_modest(self) -> bool:
        return all(abs(n) < _LARGEST_TERM for n in (self.offset, *self.terms.values()))


def _as_sum(value: Value, depth: int = _DEEPEST_SUM) -> Sum:
    if isinstance(value, Const):
        return Sum({}, int(value.value))
    op = value.op
    if op and depth and op.name in ("add", "subtract", "multiply", "negative"):
        *first, last = (_as_sum(operand, depth - 1) for operand in op.operands)
        left = first[0] if first else Sum({})
        if op.name != "multiply":
            return left.plus(last, 1 if op.name == "add" else -1)
        if not left.terms or not last.terms:
            scaled, factor = (left, last) if left.terms else (last, left)
            return Sum({}).plus(scaled, factor.offset)
    return Sum({value: 1})


def _as_value(context: Context, total: Sum) -> Value:
    result: Value | None = None
    for value, count in sorted(total.terms.items(), key=lambda term: term[1] < 0):
        term = value if count == 1 else context.builder.value("multiply", value, constant(count))
        result = term if result is None else context.builder.value("add", result, term)
    if result is None:
        return constant(total.offset)
    return context.builder.value("add", result, constant(total.offset)) if total.offset else result


def _is_steady(context: Context, value: Value) -> bool:
    """Whether a value is of the kind that sizes are made of, unlike a loop's counter."""
    return is_length(value) if value.op else value in context.builder.graph.inputs


def _looks_negative(context: Context, bound: Sum) -> bool:
    """A guess: `-k` and `1 - width` count from the end, but `100 - k` and `1 - i` do not."""
    if not bound.terms:
        return bound.offset < 0
    most = 1 if all(_is_steady(context, value) for value in bound.terms) else 0
    return bound.offset <= most and all(count < 0 for count in bound.terms.values())


def _may_be_cut_short(context: Context, margins: tuple[Sum, ...]) -> bool:
    """Whether a size that was declared, and so must need no other compile, would make one of these
    negative. A stencil's few rows at each edge are taken to be there."""
    least = context.builder.graph.least_declared_size
    if least is None:
        return False
    size = max(least, _STENCIL_SIZE)
    of_sizes = [x for x in margins if all(made_by(value, "size") for value in x.terms)]
    return any(x.offset + size * sum(x.terms.values()) < 0 for x in of_sizes)


def _unclamped(
    context: Context, size: Value, start: Value | None, stop: Value | None
) -> tuple[Value, Value] | None:
    """A window's start and length, on the speculation that it lies within the axis."""
    whole = _as_sum(size)
    low = Sum({}) if start is None else _as_sum(start)
    high = whole if stop is None else _as_sum(stop)
    ends = [end.plus(whole) if _looks_negative(context, end) else end for end in (low, high)]
    span = ends[1].plus(ends[0], -1)
    if not all(_is_steady(context, value) for value in span.terms):
        return None
    fixed = {v: n for v in span.terms if not v.op and (n := context.specialise(v)) is not None}

    def substituted(total: Sum) -> Sum:
        offset = sum(count * fixed[value] for value, count in total.terms.items() if value in fixed)
        return Sum({v: n for v, n in total.terms.items() if v not in fixed}, total.offset + offset)

    first, span = substituted(ends[0]), substituted(span)
    room = substituted(whole).plus(first, -1).plus(span, -1)
    if not all(x.is_modest and (x.terms or x.offset >= 0) for x in (first, span, room)):
        return None
    if _may_be_cut_short(context, (first, span, room)):
        return None
    emit, zero = context.builder.value, constant(0)
    position, length = _as_value(context, first), _as_value(context, span)
    tests = [emit("greater_equal", value, zero) for value in (position, length)]
    if room.terms:
        tests.append(emit("less_equal", position, emit("subtract", size, length)))
    # A bound that counts from the end must not be zero, which counts from the start.
    given = ((start, low), (stop, high))
    tests += [emit("less", v, zero) for v, end in given if v and _looks_negative(context, end)]
    for test in tests:
        check(context, test, Reason.BOUNDS)
    return position, length


def _clamped(context: Context, bound: Value, size: Value, low: Value, high: Value) -> Value:
    emit = context.builder.value
    is_negative = emit("less", bound, constant(0))
    if isinstance(is_negative, Const) and not is_negative.value:
        return emit("minimum", bound, high)
    from_end = emit("maximum", emit("add", bound, size), low)
    if isinstance(is_negative, Const):
        return from_end
    return emit("where", is_negative, from_end, emit("minimum", bound, high))


def _general(
    context: Context, size: Value, start: Value | None, stop: Value | None, step: Value
) -> tuple[Value, Value]:
    """What `slice.indices` computes."""
    emit, zero, one = context.builder.value, constant(0), constant(1)
    pace = emit("absolute", step)
    check(context, emit("greater", pace, zero))
    ascends = decide(context, emit("greater", step, zero))
    low, high = (zero, size) if ascends else (constant(-1), emit("subtract", size, one))
    first, last = (low, high) if ascends else (high, low)
    first = first if start is None else _clamped(context, start, size, low, high)
    last = last if stop is None else _clamped(context, stop, size, low, high)
    if start is None and stop is None:
        span = size
    elif start is None and ascends:
        span = last
    else:
        distance = emit("subtract", last, first) if ascends else emit("subtract", first, last)
        span = emit("maximum", distance, zero)
    if static(pace) != 1:
        span = emit("add", emit("floor_divide", emit("subtract", span, one), pace), one)
    return first if ascends else emit("maximum", first, zero), span


def is_whole(key: Any) -> bool:
    """Whether a key is the slice `:`."""
    return type(key) is slice and key.start is None and key.stop is None and key.step is None


def slice_axis(context: Context, array: Value, axis: int, key: slice) -> Value:
    size = context.builder.size(array, axis)
    start, stop = (None if end is None else as_index(context, end) for end in (key.start, key.stop))
    step = constant(1) if key.step is None else as_size(context, key.step)
    window = None
    if static(step) == 1 and not context.has_failed(Reason.BOUNDS):
        window = _unclamped(context, size, start, stop)
    window = window or _general(context, size, start, stop, step)
    return context.builder.value("slice", array, *window, step, axis=axis)
