"""Emits a large kernel as a function of its own, which the thread pool runs a chunk at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from llvmlite import ir

from pijit.codegen.context import I8, I64, PTR, VOID, ArrayRef, Function, Int, Llvm
from pijit.codegen.kernels.control import greatest, loop, moved
from pijit.codegen.kernels.flatten import Flat
from pijit.codegen.kernels.folds import Accumulator
from pijit.codegen.kernels.nest import Nest, deliver
from pijit.codegen.kernels.scope import Operands, Scope
from pijit.codegen.kernels.tallies import (
    MOST_TALLIES,
    TALLY_BITS,
    add_totals,
    clear,
    own_total,
    spare_bytes,
    tallies_of,
)
from pijit.codegen.kernels.tiles import Tiles
from pijit.codegen.kernels.turns import MOST_LANES
from pijit.codegen.math import ErrorWatch
from pijit.ir import kernel_nodes as nodes
from pijit.ir.graph import Value
from pijit.ir.kernel import Kernel, Mode, Sink

MOST_CHUNKS = 128
_SLOT, _PARTIAL = 8, 16
ONE_PER_THREAD = 0


class Outlined:
    """A function that runs one chunk of a kernel, and the values that it gets through the stack."""

    def __init__(self, parent: Function, kernel: Kernel, operands: Operands) -> None:
        self._parent, self._kernel, self._outside = parent, kernel, operands
        self.child = parent.child("kernel", VOID, [PTR, I64, I64, I64, PTR])
        self._theirs, start, stop, self.chunk, self.scratch = self.child.arguments
        self._ours: Llvm = None
        self.bounds = start, stop
        self._passed: dict[int, tuple[Llvm, Llvm]] = {}
        scalars = {key: self.passed(value) for key, value in operands.scalars.items()}
        self.operands = Operands(
            scalars, self._arrays(operands.arrays), self._arrays(operands.sources)
        )

    def passed(self, value: Any) -> Any:
        """What the child has for a value of the parent's."""
        if isinstance(value, tuple):
            return tuple(map(self.passed, value))
        if isinstance(value, int | ir.Constant):
            return value
        if id(value) not in self._passed:
            slot = moved(self.child, self._theirs, _SLOT * len(self._passed))
            self._passed[id(value)] = value, self.child.load(value.type, slot)
        return self._passed[id(value)][1]

    def _arrays(self, arrays: Mapping[Value, ArrayRef]) -> dict[Value, ArrayRef]:
        passed = {}
        for key, array in arrays.items():
            data, sizes, strides = self.passed((array.data, array.sizes, array.strides))
            passed[key] = ArrayRef(array.type, None, data, sizes, strides, region=array.region)
        return passed

    def run(self, flats: Sequence[Flat], unit: Int, most: int, scratch_bytes: Int) -> Llvm:
        """Have the pool run the finished child, as pool.c describes. Gives the number of chunks."""
        parent = self._parent
        self._ours = parent.alloca(I8, _SLOT * len(self._passed) + _SLOT, align=_SLOT)
        for position, (value, _) in enumerate(self._passed.values()):
            parent.store(value, moved(parent, self._ours, _SLOT * position))
        rows, work = measure(Scope(parent, self._outside), flats)
        if repeat := self._kernel.repeat:
            work = parent.multiply(work, self._outside.scalars[repeat.turns])
        may_stop = self._kernel.may_stop and not tallies_of(flats)  # their spares would leak
        sizes = rows, work, unit, most, scratch_bytes, int(may_stop)
        chunks = parent.invoke(
            "pijit_run_kernel", I64, parent.call, self.child.llvm, self._ours, *sizes
        )
        parent.fail_if(parent.builder.icmp_signed("<", chunks, I64(0)))
        return chunks

    def call(self, *arguments: Llvm) -> None:
        """Run the child once more, in this thread."""
        self._parent.builder.call(
            self.child.llvm, [self._parent.call, self._ours, *arguments], attrs=["noinline"]
        )


def launch(
    function: Function, kernel: Kernel, flats: Sequence[Flat], operands: Operands
) -> dict[Value, Any]:
    """Run the sweeps, and give their scalar results."""
    scope, outlined = Scope(function, operands), Outlined(function, kernel, operands)
    child, arrays, tallies = outlined.child, dict(outlined.operands.arrays), tallies_of(flats)
    with ExitStack() as stack:
        spares = {}
        for sink, target in tallies.items():
            nbytes = spare_bytes(function, operands.arrays[target], measure(scope, flats)[0])
            spares[sink] = stack.enter_context(function.scratch(nbytes))
            own = own_total(child, arrays[target], outlined.passed(spares[sink]), outlined.chunk)
            arrays[target] = replace(arrays[target], data=own, region="")
            clear(child, arrays[target])
        inside = replace(outlined.operands, arrays=arrays)
        tiles = Tiles(scope, flats, kernel) if len(flats) > 1 or kernel.repeat else None
        has_totals = any(s.mode is Mode.FOLD and not s.level for f in flats for s in f.sweep.sinks)
        unit, most = _chunking(function, flats, tiles, has_totals)
        nests = [Nest(child, flat, bool(tiles), tiles.rows if tiles else unit) for flat in flats]
        if tiles:
            tiles.run(nests, inside, outlined.bounds, outlined.scratch, outlined.passed)
        else:
            nests[0].run(inside, outlined.bounds)
        totals = {sink: total for nest in nests for sink, total in nest.totals.items()}
        partials = {
            sink: _leave_partial(function, outlined, total) for sink, total in totals.items()
        }
        child.builder.ret_void()
        chunks = outlined.run(flats, unit, most, tiles.nbytes if tiles else 0)
        for sink, target in tallies.items():
            add_totals(function, sink, operands.arrays[target], spares[sink], chunks)
    return _add_partials(scope, totals, partials, chunks)


def _leave_partial(function: Function, outlined: Outlined, total: Accumulator) -> Llvm:
    """Have each chunk store its total. Gives where."""
    partials = function.alloca(I8, _PARTIAL * MOST_CHUNKS, align=_SLOT)
    places = partial_places(outlined.child, outlined.passed(partials), outlined.chunk)
    for value, dtype, place in zip(total.total(), total.carried, places, strict=False):
        outlined.child.store_scalar(dtype, value, place)
    return partials


def _chunking(
    function: Function, flats: Sequence[Flat], tiles: Tiles | None, has_totals: bool
) -> tuple[Int, int]:
    """The number of turns of which a chunk is a multiple, and the most chunks there may be."""
    unit = tiles.rows if tiles else 1
    if tallies_of(flats):
        return greatest(function, unit, 1 << TALLY_BITS), MOST_TALLIES
    *outer, _ = flats[0].sweep.extents or [nodes.ONE]
    if tiles or flats[0].split != len(outer):
        return unit, MOST_CHUNKS
    # Parts of rows stream well only if they are long, and with no totals any cut gives one result.
    is_whole = has_totals or flats[0].is_one_loop
    return MOST_LANES, MOST_CHUNKS if is_whole else ONE_PER_THREAD


def measure(scope: Scope, flats: Sequence[Flat]) -> tuple[Int, Int]:
    """The turns of the loop that is split, and the work of each."""
    function, rows, work = scope.function, 1, 0
    for flat in flats:
        extents = [scope.integer(extent) for extent in flat.sweep.extents]
        if flat.split is not None:
            rows = extents.pop(flat.split)
        work = function.add(work, function.product([*extents, flat.source.weight]))
    return rows, work


def partial_places(function: Function, partials: Llvm, chunk: Int) -> tuple[Llvm, Llvm]:
    """Where a chunk leaves two words, such as its greatest value and the position of that."""
    first = moved(function, partials, function.multiply(chunk, _PARTIAL))
    return first, moved(function, first, _SLOT)


def _add_partials(
    scope: Scope, totals: Mapping[Sink, Accumulator], partials: Mapping[Sink, Llvm], chunks: Llvm
) -> dict[Value, Any]:
    """Combine the chunks' totals, always in the same order."""
    function = scope.function
    results: dict[Value, Any] = {}
    for sink, theirs in totals.items():
        dtype = theirs.carried[0]
        ours = Accumulator(function, sink.kind, dtype, None, sink.errors, precise=True)
        with loop(function, 0, chunks) as chunk:
            places, watch = partial_places(function, partials[sink], chunk), ErrorWatch(function)
            ours.take(watch, *map(function.load_scalar, theirs.carried, places))
            watch.flush()
        deliver(scope, sink, ours, results)
    return results
