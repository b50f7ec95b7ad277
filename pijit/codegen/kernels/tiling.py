"""Loop tiling: runs all of a kernel's loop nests on a few rows at a time, while they are cached."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pijit.codegen.counted_loops import bit_length, greatest, least, loop, moved, subtract
from pijit.codegen.function import Int, Llvm
from pijit.codegen.kernels.expressions import Operands, Scope
from pijit.codegen.kernels.linearise import FlatNest
from pijit.codegen.kernels.loop_nest import BLOCK_ROWS, NestWriter
from pijit.codegen.kernels.partial_sums import partial_sums_of
from pijit.codegen.llvm import I64
from pijit.fusion import cost
from pijit.ir.graph import Value
from pijit.ir.kernel import expr as nodes
from pijit.ir.kernel.expr import AXES
from pijit.ir.kernel.nest import Kernel


def tile_rows(scope: Scope, flats: Sequence[FlatNest], tile_bits: int) -> Int:
    """How many iterations of the shared loop make a tile. It is a power of two."""
    function, builder, row = scope.function, scope.builder, 1
    for flat in flats:
        row = greatest(function, row, _row_length(scope, flat))
    bits = bit_length(function, function.add(row, -1))
    spare = subtract(function, tile_bits, bits)
    if partial_sums_of(flats):
        # Rows are added up a block at a time, unless they are far longer than a tile.
        block = BLOCK_ROWS.bit_length() - 1
        spare = greatest(function, spare, least(function, function.add(spare, block + 1), block))
    spare = greatest(function, spare, 0)
    return 1 << spare if isinstance(spare, int) else builder.shl(I64(1), spare)


def _row_length(scope: Scope, flat: FlatNest) -> Int:
    inner = slice((flat.split or 0) + 1, None)
    if None not in flat.limits[inner]:
        return scope.function.product(flat.limits[inner])
    return scope.function.product([scope.integer(n) for n in flat.nest.extents[inner]])


def row_bytes(scope: Scope, array: Value, flats: Sequence[FlatNest]) -> Int:
    """The bytes of an array that one iteration of the shared loop uses."""
    flat = next(flat for flat in flats if array in flat.nest.accesses)
    step = nodes.slope(flat.nest.accesses[array][0].indices[0], AXES[flat.split or 0])
    assert step is not None
    return scope.integer(step)


class Tiles:
    """The size of a tile, and where its rows of each temporary lie in `nbytes` of memory."""

    def __init__(self, scope: Scope, flats: Sequence[FlatNest], kernel: Kernel) -> None:
        function, self._repeat = scope.function, kernel.repeat
        target, line = function.target, function.target.line_bytes
        if not kernel.repeat:
            bits = target.tile_bits
        elif any(cost.is_strided(flat.source) for flat in flats):
            bits = target.strided_time_tile_bits
        else:
            bits = target.time_tile_bits
        self.rows = tile_rows(scope, flats, bits)
        self.nbytes: Int = 0
        self._places: dict[Value, tuple[Int, Int]] = {}
        for array in kernel.temporaries:
            row = row_bytes(scope, array, flats)
            self._places[array] = self.nbytes, row
            end = function.add(self.nbytes, function.multiply(row, self.rows))
            self.nbytes = function.bitwise_and(function.add(end, line - 1), -line)

    def run(
        self,
        writers: Sequence[NestWriter],
        operands: Operands,
        bounds: tuple[Llvm, Llvm],
        memory: Llvm,
        passed: Callable[[Any], Any],
    ) -> None:
        """Emit the loop over tiles in the nests' function, to which `passed` brings values."""
        function, rows = writers[0].function, passed(self.rows)
        places = {array: passed(place) for array, place in self._places.items()}
        with loop(function, *bounds, rows) as start:
            stop = least(function, function.add(start, rows), bounds[1])
            tiles = {}
            for array, (first, row) in places.items():
                offset = subtract(function, first, function.multiply(start, row))
                tiles[array] = replace(operands.arrays[array], data=moved(function, memory, offset))
            tiled = operands.with_arrays(tiles)
            scalars, repeat = operands.scalars, self._repeat
            for writer in writers[: repeat.once if repeat else None]:
                writer.run(tiled, (start, stop))
            if repeat:
                with loop(function, 0, scalars[repeat.iterations]) as iteration:
                    moves = function.multiply(iteration, repeat.step)
                    now = {**scalars, repeat.counter: function.add(scalars[repeat.counter], moves)}
                    for writer in writers[repeat.once :]:
                        writer.run(replace(tiled, scalars=now), (start, stop))
