"""The bytes that an array spans, and whether two arrays may share memory."""

from __future__ import annotations

import functools

from pijit.codegen.counted_loops import greatest, least, moved, subtract
from pijit.codegen.function import ArrayRef, Function, Int, Llvm, i64
from pijit.codegen.llvm import I32, I64, NULL


def extent(function: Function, array: ArrayRef) -> tuple[Int, Int]:
    """The offset of an array's lowest byte, and how many bytes it spans: none if it is empty."""
    if array.type.is_packed:
        return 0, function.byte_count(array)
    low, high = 0, array.type.dtype.itemsize
    for size, stride in zip(array.sizes, array.strides, strict=True):
        reach = function.multiply(function.add(size, -1), stride)
        low = function.add(low, least(function, reach, 0))
        high = function.add(high, greatest(function, reach, 0))
    is_filled = functools.reduce(functools.partial(least, function), array.sizes, 1)
    return low, function.multiply(subtract(function, high, low), is_filled)


def overlap(function: Function, a: ArrayRef, b: ArrayRef) -> Llvm:
    meet = _spans_meet(function, a, b)
    if a.type.mapped and b.type.mapped:
        return function.builder.or_(meet, are_mirrors(function, a, b))
    return meet


def are_mirrors(function: Function, a: ArrayRef, b: ArrayRef) -> Llvm:
    """Whether they may be the same memory at different addresses."""
    owners = a.owner or NULL, b.owner or NULL
    answer = function.invoke("pijit_are_mirrors", I32, *owners, region="count")
    return function.builder.is_nonzero(answer)


def _spans_meet(function: Function, a: ArrayRef, b: ArrayRef) -> Llvm:
    builder = function.builder

    def ends(array: ArrayRef) -> tuple[Llvm, Llvm]:
        low, length = extent(function, array)
        # An empty view may start outside its array, and LLVM may then take its address for poison.
        start = builder.freeze(builder.ptrtoint(moved(function, array.data, low), I64))
        return start, builder.add(start, i64(length))

    (a_low, a_high), (b_low, b_high) = ends(a), ends(b)
    return builder.and_(
        builder.icmp_unsigned("<", a_low, b_high), builder.icmp_unsigned("<", b_low, a_high)
    )
