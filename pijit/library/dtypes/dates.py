"""`datetime64` and `timedelta64`, as counts of a unit that is known at capture.

NumPy's own type resolution gives the unit in which a ufunc works. Its operands are scaled to that,
and NaT, which is the least int64, is carried through by selects. For `d: M8[D]` and `h: m8[h]`:

    d + h       %x = where (equal %d, NaT), NaT, (multiply %d, 24)
                %y = where (logical_or (equal %x, NaT), (equal %h, NaT)), NaT, (add %x, %h)

A sum of scalars expects no NaT at first, which spares the selects.

Releases of NumPy differ on overflow, so the counts are expected to be far from it, and a divisor
not to be zero. Otherwise NumPy is called. So it is for a cast between months and days.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from pijit.errors import Reason
from pijit.ir.graph import Value
from pijit.ir.types import FLOAT, INT, DType, is_native
from pijit.library.coercion import as_number, expect, only_if, wrap
from pijit.library.dtypes.encodings import Encoded, compute, has_encoding
from pijit.library.numpy.casts import cast, copy_as
from pijit.library.operand_types import Tensor
from pijit.library.protocol import Context, Unsupported
from pijit.library.registry import apply
from pijit.library.unpatched_numpy import np

_NAT, _LARGE = -(2**63), 2**62
_MONTHS = {"Y": 12, "M": 1}
_SECONDS = {"W": 604800, "D": 86400, "h": 3600, "m": 60, "s": 1}
_ATTOSECONDS = {unit: seconds * 10**18 for unit, seconds in _SECONDS.items()}
_ATTOSECONDS |= {unit: 1000**n for n, unit in enumerate(("as", "fs", "ps", "ns", "us", "ms"))}


def is_date(operand: Any) -> bool:
    return isinstance(operand, Encoded) and operand.dtype.kind in "mM"


def _is_nat(context: Context, *counts: Value) -> Value:
    tests = (compute(context, "equal", count, _NAT) for count in counts)
    return functools.reduce(functools.partial(compute, context, "logical_or"), tests)


def _or_nat(context: Context, result: Value, *counts: Value) -> Value:
    return compute(context, "where", _is_nat(context, *counts), _NAT, result)


def _expect_within(context: Context, value: Value, limit: float) -> None:
    """NaT passes, since its absolute value wraps."""
    expect(context, compute(context, "less", compute(context, "absolute", value), limit))


def in_unit(context: Context, date: Encoded, dtype: DType) -> Value:
    """The count of another unit. A coarser one is rounded down."""
    only_if(has_encoding(dtype) and dtype.kind == date.dtype.kind, f"a cast of a date to {dtype}")
    own, wanted = (np.datetime_data(each)[0] for each in (date.dtype, dtype))
    if own == wanted:
        return date.bits
    lengths = _MONTHS if own in _MONTHS else _ATTOSECONDS
    only_if(wanted in lengths, "a cast between months and days")
    ratio = max(lengths[own], lengths[wanted]) // min(lengths[own], lengths[wanted])
    only_if(ratio < 2**55, "units that are too far apart")
    is_finer = lengths[wanted] < lengths[own]
    _expect_within(context, date.bits, _LARGE // ratio if is_finer else _LARGE)
    scaled = compute(context, "multiply" if is_finer else "floor_divide", date.bits, ratio)
    return _or_nat(context, scaled, date.bits)


def _sum(name: str, context: Context, a: Value, b: Value) -> Value:
    if a.type == b.type == INT and not context.has_failed(Reason.NOT_A_TIME):
        for count in (a, b):
            above = compute(context, "greater", count, -_LARGE)
            below = compute(context, "less", count, _LARGE)
            expect(context, compute(context, "logical_and", above, below), Reason.NOT_A_TIME)
        return compute(context, name, a, b)
    _expect_within(context, a, _LARGE)
    _expect_within(context, b, _LARGE)
    return _or_nat(context, compute(context, name, a, b), a, b)


def _extreme(name: str, context: Context, a: Value, b: Value) -> Value:
    return _or_nat(context, compute(context, name, a, b), a, b)


def _comparison(name: str, context: Context, a: Value, b: Value) -> Value:
    """NaT is the least count, so only the side that is asked to be the lesser needs a test."""
    answer = compute(context, name, a, b)
    is_nat = _is_nat(context, b if name.startswith("greater") else a)
    if name == "not_equal":
        return compute(context, "logical_or", answer, is_nat)
    return compute(context, "logical_and", answer, compute(context, "logical_not", is_nat))


def _ratio(context: Context, a: Value, b: Value) -> Value:
    above, below = (cast(context, count, FLOAT.dtype) for count in (a, b))
    above = compute(context, "where", _is_nat(context, a, b), np.nan, above)
    result = apply(context, np.divide, wrap(context, above), wrap(context, below))
    return result.value if isinstance(result, Tensor) else as_number(context, result).value


def _whole_division(name: str, context: Context, a: Value, b: Value) -> Value:
    expect(context, compute(context, "not_equal", b, 0))
    expect(context, compute(context, "logical_not", _is_nat(context, a, b)))
    return compute(context, name, a, b)


def _scaled(name: str, context: Context, count: Value, factor: Value) -> Value:
    """A duration times or over a number. The result is rounded towards zero."""
    known = compute(context, "where", _is_nat(context, count), 0, count)
    reals = cast(context, known, FLOAT.dtype), cast(context, factor, FLOAT.dtype)
    estimate = compute(context, name, *reals)
    _expect_within(context, estimate, float(_LARGE))
    if factor.dtype.kind == "f":
        result = compute(context, "cast", estimate, dtype=INT.dtype)
    elif name == "multiply":
        result = compute(context, name, known, factor)
    else:
        whole = compute(context, "subtract", known, compute(context, "fmod", known, factor))
        result = compute(context, "floor_divide", whole, factor)
    return _or_nat(context, result, count)


def _as_it_is(name: str, context: Context, count: Value) -> Value:
    """NaT is its own negative."""
    return compute(context, name, count)


# By ufunc, for operands that are all dates or durations.
_RULES: dict[str, Callable[..., Value]] = {
    name: functools.partial(body, name)
    for body, names in (
        (_sum, "add subtract"),
        (_extreme, "minimum maximum"),
        (_comparison, "equal not_equal less less_equal greater greater_equal"),
        (_whole_division, "floor_divide remainder"),
        (_as_it_is, "negative positive absolute"),
    )
    for name in names.split()
}
_RULES |= {"divide": _ratio, "isnat": _is_nat}


def _plain_value(context: Context, operand: Any) -> Value:
    value = operand.value if isinstance(operand, Tensor) else as_number(context, operand).value
    is_factor = value.dtype.kind == "f" or np.can_cast(value.dtype, INT.dtype)
    only_if(is_factor and value.dtype.kind != "b", f"a date and a {value.dtype}")
    return value


def call_ufunc(context: Context, ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    """Some of the operands are dates or durations."""
    given = [each if is_date(each) else _plain_value(context, each) for each in operands]
    try:
        *wanted, result = ufunc.resolve_dtypes((*(each.dtype for each in given), None))
    except (TypeError, ValueError, OverflowError) as error:
        raise Unsupported(str(error)) from None
    name, pairs = ufunc.__name__, list(zip(given, wanted, strict=True))
    counts = [in_unit(context, x, dtype) for x, dtype in pairs if isinstance(x, Encoded)]
    if len(counts) == len(given):
        only_if(name in _RULES, f"{name} of dates")
        value = _RULES[name](context, *counts)
    else:
        only_if(name in ("multiply", "divide"), f"{name} of a date and a number")
        (factor,) = (cast(context, x, dtype) for x, dtype in pairs if isinstance(x, Value))
        value = _scaled(name, context, counts[0], factor)
    return wrap(context, value) if is_native(result) else Encoded(value, result)


def astype(context: Context, date: Encoded, dtype: DType) -> Any:
    if dtype.kind in "mM":
        return Encoded(copy_as(context, in_unit(context, date, dtype), INT.dtype, None), dtype)
    only_if(any(dtype is each.dtype for each in (INT, FLOAT)), f"a cast of a date to {dtype}")
    return wrap(context, copy_as(context, date.bits, dtype, None))
