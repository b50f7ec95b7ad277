"""Runs a stencil in place with one pass over memory: each tile is written back one tile late.

The first loop nest computes rows into a temporary, and the second copies them to the target. Only
the first and last tile of a chunk, which the neighbouring chunks still read, really go to that
temporary and wait for all threads. The others alternate between two buffers that stay in the cache.

That is sound because a tile has at least `lag` rows: once the next tile has been computed, nothing
reads this one's old values.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pijit.codegen.counted_loops import greatest, least, loop, moved, subtract
from pijit.codegen.function import Function, Int, Llvm, i64
from pijit.codegen.kernels.expressions import Operands, Scope
from pijit.codegen.kernels.linearise import FlatNest
from pijit.codegen.kernels.loop_nest import NestWriter
from pijit.codegen.kernels.outlining import ONE_PER_THREAD, Outlined
from pijit.codegen.kernels.tiling import row_bytes, tile_rows
from pijit.codegen.llvm import I64, NULL
from pijit.ir.graph import Op, Value

# In place of a chunk's number: only copy these rows from the temporary.
_FINISHING = -1


def launch_lagging(
    function: Function, op: Op, flats: Sequence[FlatNest], operands: Operands
) -> None:
    scope, temporary = Scope(function, operands), flats[0].nest.sinks[0].target
    assert temporary is not None
    lag = op.attrs["schedule"].lag
    tile = tile_rows(scope, flats, function.target.tile_bits)
    tile = greatest(function, tile, 1 << (lag - 1).bit_length())
    row = row_bytes(scope, temporary, flats)
    outlined = Outlined(function, op, operands)
    _emit_chunk(outlined, flats, temporary, *outlined.passed((tile, row)))
    with (
        outlined.run(flats, tile, ONE_PER_THREAD, function.product([row, tile, 2])) as chunks,
        loop(function, 0, chunks) as chunk,
    ):
        start, stop = (function.load(I64, place) for place in outlined.partials(chunk)[0])
        last = function.builder.and_(function.add(stop, -1), i64(subtract(function, 0, tile)))
        first = start, least(function, function.add(start, tile), stop)
        for bounds in (first, (greatest(function, last, start), stop)):
            outlined.call(*bounds, I64(_FINISHING), NULL)


def _emit_chunk(
    outlined: Outlined, flats: Sequence[FlatNest], temporary: Value, tile: Int, row: Int
) -> None:
    function, operands, (low, high) = outlined.child, outlined.operands, outlined.bounds
    builder = function.builder
    is_running = builder.icmp_signed("!=", outlined.chunk, I64(_FINISHING))

    def run(flat: FlatNest, start: Llvm, stop: Llvm, is_buffered: Llvm) -> None:
        rows = subtract(function, builder.and_(start, i64(tile)), start)
        buffer = moved(function, outlined.scratch, function.multiply(rows, row))
        data = builder.select(is_buffered, buffer, operands.arrays[temporary].data)
        placed = {temporary: replace(operands.arrays[temporary], data=data, region="")}
        NestWriter(function, flat, is_tiled=True).run(operands.with_arrays(placed), (start, stop))

    with builder.if_then(is_running):
        for bound, place in zip((low, high), outlined.leave_partials(1)[0], strict=True):
            function.store(bound, place)
    with loop(function, low, high, tile) as start:
        stop = least(function, function.add(start, tile), high)
        with builder.if_then(is_running):
            is_later = builder.icmp_signed(">", start, low)
            run(flats[0], start, stop, builder.and_(is_later, builder.icmp_signed("<", stop, high)))
        before = subtract(function, start, tile)
        is_due = builder.or_(builder.not_(is_running), builder.icmp_signed(">", before, low))
        with builder.if_then(is_due):
            first = builder.select(is_running, before, start)
            run(flats[1], first, builder.select(is_running, start, stop), is_running)
    builder.ret()
