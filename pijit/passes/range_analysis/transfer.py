"""The transfer functions of range analysis: each integer op as a linear form and some facts."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from pijit.ir.graph import Op
from pijit.ir.matching import made_by
from pijit.ir.types import INT, limits_of
from pijit.passes.range_analysis.queries import LONGEST_IN_MEMORY, RangeQueries
from pijit.symbolic import arithmetic as ints
from pijit.symbolic.inequalities import Case
from pijit.symbolic.integers import Int
from pijit.symbolic.linear import Linear

# Room for the exact product of any two machine integers.
_WIDE = (-(1 << 129), 1 << 129)


class Transfer(NamedTuple):
    """An op's result, and sums that are not negative once it has run.

    These hold if the op does not fail: it `is_defined` if only overflow could make it.
    """

    form: Linear
    facts: tuple[Linear, ...] = ()
    may_overflow: bool = False
    is_defined: bool = True


Form = Callable[[RangeQueries, Op], Transfer | None]
FORMS: dict[str, Form] = {}


def _form(*names: str) -> Callable[[Form], Form]:
    def add(form: Form) -> Form:
        FORMS.update(dict.fromkeys(names, form))
        return form

    return add


def _operands(known: RangeQueries, op: Op) -> list[Linear]:
    return [known.form(value) for value in op.operands]


def _new(known: RangeQueries, symbol: Int, *cases: Case) -> Linear:
    return known.unknown(symbol, _WIDE, cases)


def _within(known: RangeQueries, low: int, high: int) -> Linear:
    return _new(known, ints.between(low, high))


@_form("add", "subtract", "negative")
def _sum(known: RangeQueries, op: Op) -> Transfer:
    *first, last = _operands(known, op)
    start = first[0] if first else Linear()
    return Transfer(start + last if op.name == "add" else start - last, may_overflow=True)


@_form("multiply", "square")
def _product(known: RangeQueries, op: Op) -> Transfer:
    a, b = known.form(op.operands[0]), known.form(op.operands[-1])
    if not (a.terms and b.terms):
        return Transfer(a * b.constant if a.terms else b * a.constant, may_overflow=True)
    left = known.symbol(a)
    right = left if a == b else known.symbol(b)
    form = _new(known, ints.multiply(left, right))
    least_a, least_b = ints.limits(left)[0], ints.limits(right)[0]
    # A product is no less than a factor that is not negative, if the other is at least one.
    facts = (form - a,) if least_a >= 0 and least_b > 0 else ()
    more = (form - b,) if least_b >= 0 and least_a > 0 else ()
    return Transfer(form, facts + more, may_overflow=True)


@_form("left_shift")
def _shifted_left(known: RangeQueries, op: Op) -> Transfer | None:
    a, count = _operands(known, op)
    low, high = known.facts.limits(count)
    bits = 8 * op.result.dtype.itemsize
    if low == high and 0 <= low < bits:
        return Transfer(a * (1 << low), may_overflow=True)
    if op.exit is None and not 0 <= low <= high < bits:
        return None
    factor = ints.between(1 << min(max(low, 0), bits), 1 << min(max(high, 0), bits))
    form = _new(known, ints.multiply(known.symbol(a), factor))
    return Transfer(form, may_overflow=True, is_defined=low >= 0 and high < bits)


def _divided(known: RangeQueries, a: Linear, divisor: int) -> Transfer:
    if a.divisor % divisor == 0:
        return Transfer(a // divisor)
    low, high = known.facts.rough(a)
    form = _within(known, low // divisor, high // divisor)
    rest = a.plus(form, -divisor)
    return Transfer(form, (rest, -rest + (divisor - 1)))


@_form("right_shift")
def _shifted_right(known: RangeQueries, op: Op) -> Transfer | None:
    a, count = _operands(known, op)
    if count.number is not None and 0 <= count.number < 8 * op.result.dtype.itemsize:
        return _divided(known, a, 1 << count.number)
    if not (known.proves(count) and known.proves(a)):
        return None
    form = _within(known, 0, known.facts.rough(a)[1])
    return Transfer(form, (a - form,))


@_form("floor_divide")
def _quotient(known: RangeQueries, op: Op) -> Transfer | None:
    a, b = _operands(known, op)
    if (b.number or 0) > 0:
        return _divided(known, a, b.constant)
    if not known.proves(b):
        return None
    is_defined = known.proves(b - 1)
    if not known.proves(a):
        low, high = known.facts.rough(a)
        return Transfer(_within(known, min(low, 0), max(high, 0)), is_defined=is_defined)
    form = _within(known, 0, known.facts.rough(a)[1])
    return Transfer(form, (a - form,), is_defined=is_defined)


def _modulo(known: RangeQueries, a: Linear, b: Linear) -> Transfer | None:
    if not known.proves(b):
        return None
    is_defined = known.proves(b - 1)
    if b.number and a.divisor % b.number == 0:
        return Transfer(Linear(a.constant % b.number))
    is_natural = known.proves(a)
    if is_natural and known.proves(b - a - 1):
        return Transfer(a)
    form = _within(known, 0, max(known.facts.rough(b)[1] - 1, 0))
    facts = (b - form - 1, a - form) if is_natural else (b - form - 1,)
    return Transfer(form, facts, is_defined=is_defined)


@_form("remainder")
def _remainder(known: RangeQueries, op: Op) -> Transfer | None:
    return _modulo(known, *_operands(known, op))


@_form("bitwise_and")
def _masked(known: RangeQueries, op: Op) -> Transfer | None:
    a, b = _operands(known, op)
    if (b.number or 0) > 0 and (b.constant + 1).bit_count() == 1:
        return _modulo(known, a, b + 1)
    if not (masks := [mask for mask in (a, b) if known.proves(mask)]):
        return None
    form = _within(known, 0, min(known.facts.rough(mask)[1] for mask in masks))
    return Transfer(form, tuple(mask - form for mask in masks))


@_form("bitwise_or", "bitwise_xor")
def _mixed(known: RangeQueries, op: Op) -> Transfer | None:
    lows, highs = zip(*map(known.facts.limits, _operands(known, op)), strict=True)
    if min(lows) < 0:
        return None
    top = min((1 << max(highs).bit_length()) - 1, limits_of(op.result.dtype)[1])
    return Transfer(_within(known, 0, top))


@_form("minimum", "maximum")
def _extremum(known: RangeQueries, op: Op) -> Transfer:
    a, b = _operands(known, op)
    sign, rule = (1, ints.maximum) if op.name == "maximum" else (-1, ints.minimum)
    lead = (a - b) * sign
    if known.proves(lead):
        return Transfer(a)
    if known.proves(-lead):
        return Transfer(b)
    symbol = rule(known.symbol(a, rough=True), known.symbol(b, rough=True))
    form = _new(known, symbol, Case(a, (lead,)), Case(b, (-lead - 1,)))
    return Transfer(form, ((form - a) * sign, (form - b) * sign))


@_form("absolute")
def _magnitude(known: RangeQueries, op: Op) -> Transfer:
    (a,) = _operands(known, op)
    if known.proves(a):
        return Transfer(a)
    symbol = ints.between(0, max(map(abs, known.facts.rough(a))))
    form = _new(known, symbol, Case(a, (a,)), Case(-a, (-a - 1,)))
    return Transfer(form, (form - a, form + a), may_overflow=True)


@_form("where")
def _choice(known: RangeQueries, op: Op) -> Transfer:
    condition, a, b = op.operands[0], *map(known.form, op.operands[1:])
    if (truth := known.decide(condition)) is not None or a == b:
        return Transfer(a if truth else b)
    symbol = ints.join(known.symbol(a, rough=True), known.symbol(b, rough=True))
    cases = Case(a, known.implied(condition, True)), Case(b, known.implied(condition, False))
    return Transfer(known.unknown(symbol, limits_of(op.result.dtype), cases))


@_form("cast")
def _cast(known: RangeQueries, op: Op) -> Transfer | None:
    (operand,) = op.operands
    return Transfer(known.form(operand), may_overflow=True) if operand.dtype.kind in "biu" else None


@_form("size")
def _size(known: RangeQueries, op: Op) -> Transfer:
    return Transfer(known.size(op.operands[0], op.attrs["axis"]))


@_form("bound")
def _bounded(known: RangeQueries, op: Op) -> Transfer:
    index, size = _operands(known, op)
    if not op.attrs.get("wraps", True) or known.proves(index):
        return Transfer(index, (index, size - index - 1), is_defined=False)
    if known.proves(-index - 1):
        return Transfer(index + size, (index + size,), is_defined=False)
    symbol = ints.between(0, max(known.facts.rough(size)[1] - 1, 0))
    form = _new(known, symbol, Case(index, (index,)), Case(index + size, (-index - 1,)))
    return Transfer(form, (size - form - 1, size - index - 1, index + size), is_defined=False)


_FIXED_RANGES = {
    **dict.fromkeys(("list_length", "dict_length", "object_length"), (0, LONGEST_IN_MEMORY)),
    "dict_find": (-1, LONGEST_IN_MEMORY),
    "buffer_length": (0, LONGEST_IN_MEMORY),
    "character": (0, 0x10FFFF),
}


@_form(*_FIXED_RANGES)
def _fixed(known: RangeQueries, op: Op) -> Transfer:
    return Transfer(_within(known, *_FIXED_RANGES[op.name]))


@_form("argreduce", "searchsorted")
def _position(known: RangeQueries, op: Op) -> Transfer:
    last = known.size(op.operands[0], 0) - int(op.name == "argreduce")
    form = _within(known, 0, max(known.facts.rough(last)[1], 0))
    return Transfer(form, (last - form,))


@_form("reduce")
def _count(known: RangeQueries, op: Op) -> Transfer | None:
    widened = made_by(op.operands[0], "cast")
    if op.attrs["kind"] != "add" or op.result.type != INT or widened is None:
        return None
    mask = widened.operands[0]
    if mask.dtype.kind != "b" or not known.is_unwritten(op.operands[0]):
        return None
    sizes = [known.size(mask, axis) for axis in range(mask.array.ndim)]
    most = math.prod(known.facts.rough(size)[1] for size in sizes)
    form = known.unknown(ints.between(0, most), limits_of(INT.dtype))
    return Transfer(form, (sizes[0] - form,) if len(sizes) == 1 else ())
