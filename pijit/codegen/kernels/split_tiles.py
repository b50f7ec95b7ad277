r"""Split tiling: takes a band of rows through several steps of a stencil while it is in the cache.

    step 2   \    /\    /\    /    First each band runs the rows that need nothing of its
    step 1    \  /  \  /  \  /     neighbours, which are fewer with each loop nest and each step.
    step 0     \/    \/    \/      Then the wedges between the bands are filled in.

Each nest trails the ones that it depends on by at least the rows that it reaches across
(`fusion/rewrite/skewing.py`). So all that a band's row needs is in that band, and all that a
wedge's needs is in the wedge or in a band. A band is at least as wide as a wedge, so wedges do not
meet. Threads share the bands and then the wedges, and no element is computed twice.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pijit.codegen.counted_loops import greatest, least, loop, subtract
from pijit.codegen.function import Function, Int, i64
from pijit.codegen.kernels.expressions import Operands, Scope
from pijit.codegen.kernels.linearise import FlatNest
from pijit.codegen.kernels.loop_nest import NestWriter
from pijit.codegen.kernels.outlining import MOST_CHUNKS, Outlined, measure
from pijit.codegen.kernels.tiling import tile_rows
from pijit.codegen.llvm import I1, I64
from pijit.fusion.cpu_schedule import Skew, Trail
from pijit.ir.graph import Op
from pijit.ir.kernel.nest import Repeat


def launch_skewed(
    function: Function, op: Op, flats: Sequence[FlatNest], operands: Operands
) -> None:
    scope, builder = Scope(function, operands), function.builder
    skew, repeat = op.attrs["schedule"].skew, op.attrs["kernel"].repeat
    pairs = list(zip(flats, skew.trails, strict=True))
    moving = [flat for flat, trail in pairs if trail.moves]
    steps = function.add(operands.scalars[repeat.iterations], -1)
    deepest = function.add(function.multiply(steps, skew.period), skew.last_shift)
    narrowest = tile_rows(scope, moving, function.target.band_bits)
    width = greatest(function, function.multiply(deepest, 2), narrowest)
    rows: Int = 0
    for flat, trail in pairs:
        end = function.add(scope.integer(trail.first_row), _row_count(scope, flat, trail))
        rows = greatest(function, rows, end)
    bands = builder.udiv(i64(function.add(rows, function.add(width, -1))), i64(width))
    work = function.multiply(measure(scope, moving)[1], width)
    with loop(function, 0, 2, may_unroll=False) as phase:
        outlined = Outlined(function, op, operands)
        _emit_tiles(outlined, flats, skew, repeat, *outlined.passed((width, phase)))
        with outlined.run(flats, 1, MOST_CHUNKS, 0, (function.add(bands, phase), work)):
            pass


def _row_count(scope: Scope, flat: FlatNest, trail: Trail) -> Int:
    return scope.integer(flat.nest.extents[0]) if trail.moves else 1


def _emit_tiles(
    outlined: Outlined,
    flats: Sequence[FlatNest],
    skew: Skew,
    repeat: Repeat,
    width: Int,
    phase: Int,
) -> None:
    """In phase 0 a tile is a band, and in phase 1 the wedge at a band's start."""
    function, operands = outlined.child, outlined.operands
    builder, steps = function.builder, operands.scalars[repeat.iterations]
    is_wedge = builder.trunc(phase, I1)
    inwards = builder.select(is_wedge, I64(-1), I64(1))
    with loop(function, *outlined.bounds) as tile, loop(function, 0, steps) as step:
        low = function.multiply(tile, width)
        high = function.add(low, builder.select(is_wedge, I64(0), i64(width)))
        now = _at_step(function, operands, repeat, step)
        for position, (flat, trail) in enumerate(zip(flats, skew.trails, strict=True)):
            scope = Scope(function, now)
            shift = function.add(function.multiply(step, skew.period), trail.shift)
            shift, first = function.multiply(inwards, shift), scope.integer(trail.first_row)
            start = greatest(function, subtract(function, function.add(low, shift), first), 0)
            stop = subtract(function, subtract(function, high, shift), first)
            stop = least(function, stop, _row_count(scope, flat, trail))
            is_due = builder.icmp_signed("<", start, stop)
            if position < repeat.once:
                is_due = builder.and_(is_due, builder.icmp_signed("==", step, I64(0)))
            with builder.if_then(is_due):
                writer = NestWriter(function, flat, is_tiled=True)
                writer.run(now, (start, stop) if trail.moves else None)
    builder.ret()


def _at_step(function: Function, operands: Operands, repeat: Repeat, step: Int) -> Operands:
    scalars, builder = operands.scalars, function.builder
    counter = function.add(scalars[repeat.counter], function.multiply(step, repeat.step))
    is_odd, arrays = builder.trunc(i64(step), I1), {}
    for ours, theirs in zip(repeat.swapped, repeat.swapped[::-1], strict=True):
        data = builder.select(is_odd, operands.arrays[theirs].data, operands.arrays[ours].data)
        arrays[ours] = replace(operands.arrays[ours], data=data, region="data")
    return replace(operands.with_arrays(arrays), scalars={**scalars, repeat.counter: counter})
