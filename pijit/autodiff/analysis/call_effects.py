"""Effects of calls: which arrays a call to Python may reach, write to, or give a view of."""

from __future__ import annotations

from collections.abc import Iterator

from pijit.autodiff.analysis.calls import (
    array_in,
    callee_of,
    is_bookkeeping,
    moves,
    qualified,
    qualified_name,
)
from pijit.ir.analysis.alias_classes import root_of
from pijit.ir.graph import Op, Value
from pijit.ir.matching import made_by
from pijit.ir.terms import is_inexact

_PASSING_ON = ("call", "call_pure", "make_tuple", "make_list", "object_item")

_OUTPUTS = ("out", "output")
# The library's functions that write, each with how many of its first arguments may be the target.
_WRITERS = {
    **dict.fromkeys(qualified("numpy", "put putmask place put_along_axis fill_diagonal copyto"), 1),
    **dict.fromkeys(qualified("ndarray", "put sort partition fill __setitem__"), 1),
    **dict.fromkeys(qualified("_operator", "setitem iadd isub imul itruediv imatmul ipow"), 1),
    **dict.fromkeys(("numpy.random.shuffle", "ufunc.at"), 2),
}


def boxed_arrays(op: Op) -> Iterator[Value]:
    """The arrays that a call is given, directly or in tuples and lists."""
    for operand in op.operands:
        if operand.op and operand.op.name in ("make_tuple", "make_list"):
            yield from boxed_arrays(operand.op)
        elif array := array_in(operand):
            yield array


def arrays_behind(op: Op) -> list[Value]:
    """The arrays whose memory Python may reach from the op's objects, as from `a.flat`."""
    found: dict[Value, None] = {}
    seen, pending = set[Value](), list(op.operands)
    while pending:
        if (value := pending.pop()) in seen:
            continue
        seen.add(value)
        if array := array_in(value):
            found[array] = None
        elif (source := made_by(value, *_PASSING_ON)) and not is_bookkeeping(source):
            pending += source.operands
    return list(found)


def lenders(array: Value) -> list[Value]:
    """The arrays of which one that a call gave may be a view."""
    found: dict[Value, None] = {}
    pending = [array]
    while pending:
        if unbox := made_by(root_of(pending.pop()), "unbox"):
            new = [lender for lender in arrays_behind(unbox) if lender not in found]
            found.update(dict.fromkeys(new))
            pending += new
    return list(found)


def is_known_to_write(op: Op) -> bool:
    """Whether a call writes to an array of real or complex numbers, whatever the values."""
    function, arguments = callee_of(op)
    keywords = op.attrs.get("keywords", ())
    named = zip(reversed(keywords), reversed(arguments), strict=False)
    targets = [value for keyword, value in named if keyword in _OUTPUTS]
    targets += arguments[: _WRITERS.get(qualified_name(function), 0)]
    return any(array and is_inexact(array.type) for array in map(_array_under, targets))


def _array_under(boxed: Value) -> Value | None:
    """The array that an object is, or that a call such as `memoryview` made it from."""
    call = made_by(boxed, "call", "call_pure")
    arguments = callee_of(call)[1] if call and not moves(call) else ()
    return array_in(arguments[0] if arguments else boxed)
