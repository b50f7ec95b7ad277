"""Partial sums of rows. Each chunk of rows has its own, so that threads can share the work."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pijit.codegen.counted_loops import least, loop, moved, subtract
from pijit.codegen.function import ArrayRef, Function, Int, Llvm, i64
from pijit.codegen.kernels.linearise import FlatNest
from pijit.codegen.kernels.strips import Strip
from pijit.codegen.math import ErrorWatch
from pijit.ir.graph import Value
from pijit.ir.kernel.nest import Mode, Sink

# Every chunk costs a row of memory and the time to add it, so it has at least 2**CHUNK_BITS rows.
MOST_PARTIAL_SUMS, CHUNK_BITS = 16, 6


def partial_sums_of(flats: Sequence[FlatNest]) -> dict[Sink, Value]:
    """The target of each SUM_ROWS sink, under one of the sinks that fill it."""
    sinks = [sink for flat in flats for sink in flat.nest.sinks]
    fillers = {sink.target: sink for sink in sinks if sink.mode is Mode.SUM_ROWS and sink.target}
    return {sink: target for target, sink in fillers.items()}


def spare_bytes(function: Function, array: ArrayRef, rows: Int) -> Int:
    """Room for the totals of every chunk but the first."""
    if isinstance(rows, int):
        extra = rows >> CHUNK_BITS
    else:
        extra = function.builder.lshr(rows, i64(CHUNK_BITS))
    return function.multiply(least(function, extra, MOST_PARTIAL_SUMS), function.byte_count(array))


def clear(function: Function, array: ArrayRef) -> None:
    function.fill(array.data, function.byte_count(array))


def _total(function: Function, array: ArrayRef, spare: Llvm, number: Llvm) -> Llvm:
    """The first total is in the array itself, and the others are in `spare`."""
    offset = function.multiply(function.add(number, -1), function.byte_count(array))
    is_first = function.builder.icmp_signed("==", number, i64(0))
    return function.builder.select(is_first, array.data, moved(function, spare, offset))


def start_total(function: Function, array: ArrayRef, spare: Llvm, chunk: Llvm) -> ArrayRef:
    """Where a chunk adds up its rows. In a long kernel, it goes on from an earlier chunk."""
    builder = function.builder
    number = builder.and_(chunk, i64(MOST_PARTIAL_SUMS - 1))
    own = replace(array, data=_total(function, array, spare, number), region="")
    with builder.if_then(builder.icmp_signed("==", number, chunk)):
        clear(function, own)
    return own


def add_totals(function: Function, sink: Sink, array: ArrayRef, spare: Llvm, chunks: Llvm) -> None:
    dtype = array.type.dtype
    attrs = {"errors": sink.errors if dtype.kind in "fc" else "ignore"}
    length, lanes = function.product(array.sizes), function.target.vector_bytes // dtype.itemsize
    with loop(function, 1, least(function, chunks, MOST_PARTIAL_SUMS)) as number:
        theirs = _total(function, array, spare, number)
        with loop(function, 0, length, lanes) as first:
            left = least(function, subtract(function, length, first), lanes)
            strip, offset = Strip(function, lanes, left), function.multiply(first, dtype.itemsize)
            watch = ErrorWatch(function, lanes, strip.mask, is_hot=False)
            places = [moved(function, start, offset) for start in (array.data, theirs)]
            values = [strip.load(place, dtype.itemsize, dtype) for place in places]
            total = watch.emit("add", attrs, values, [dtype] * 2)
            strip.store(total, places[0], dtype.itemsize, dtype, array.region)
            watch.flush()
