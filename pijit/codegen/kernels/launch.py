"""Emits a large kernel as a function of its own, which the thread pool runs a chunk at a time."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from llvmlite import ir

from pijit.codegen.context import I8, I64, PTR, VOID, ArrayRef, Function, Int, Llvm, i64
from pijit.codegen.kernels.control import least, loop
from pijit.codegen.kernels.flatten import Flat
from pijit.codegen.kernels.folds import Accumulator
from pijit.codegen.kernels.nest import Nest, deliver
from pijit.codegen.kernels.scope import Operands, Scope
from pijit.codegen.kernels.tallies import (
    MOST_TALLIES,
    TALLY_BITS,
    add_totals,
    byte_count,
    clear,
    own_total,
    tallies_of,
)
from pijit.codegen.kernels.turns import MOST_LANES
from pijit.codegen.math import ErrorWatch
from pijit.ir import kernel_nodes as nodes
from pijit.ir.graph import Value
from pijit.ir.kernel import Sink
from pijit.ir.kernel_nodes import AXES, Kind

MOST_CHUNKS = 128
_SLOT, _PARTIAL = 8, 16
_TILE_ELEMENTS = 4096
_UNKNOWN_ROW = 256
_ONE_PER_THREAD = 0


class _Environment:
    """Passes values from a function to its child, through the stack."""

    def __init__(self, parent: Function, child: Function) -> None:
        self._parent, self._child = parent, child
        self._passed: dict[int, tuple[Llvm, Llvm]] = {}

    def value(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self.value, value))
        if isinstance(value, int | ir.Constant):
            return value
        if id(value) not in self._passed:
            slot = self._child.offset(self._child.arguments[0], _SLOT * len(self._passed))
            self._passed[id(value)] = value, self._child.load(value.type, slot)
        return self._passed[id(value)][1]

    def arrays(self, arrays: Mapping[Value, ArrayRef]) -> dict[Value, ArrayRef]:
        return {
            key: ArrayRef(a.type, None, *self.value((a.data, a.sizes, a.strides)), region=a.region)
            for key, a in arrays.items()
        }

    def packed(self) -> Llvm:
        memory = self._parent.alloca(I8, _SLOT * len(self._passed) + _SLOT, align=_SLOT)
        for position, (value, _) in enumerate(self._passed.values()):
            self._parent.store(value, self._parent.offset(memory, _SLOT * position))
        return memory


def _tile_rows(flats: Sequence[Flat]) -> int:
    """How many turns of the shared loop keep what the sweeps pass to each other in the cache."""
    row = max(
        math.prod(limit or _UNKNOWN_ROW for limit in flat.limits[(flat.split or 0) + 1 :])
        for flat in flats
    )
    return 1 << max(_TILE_ELEMENTS // row, 1).bit_length() - 1


def _row_bytes(array: Value, flats: Sequence[Flat]) -> int:
    """The bytes of a scratch array that one turn of the shared loop uses."""
    flat = next(flat for flat in flats if array in flat.sweep.accesses)
    step = nodes.slope(flat.sweep.accesses[array][0].indices[0], AXES[flat.split or 0])
    assert step is not None and step.kind is Kind.CONSTANT
    return int(step.data)


def launch(
    function: Function, flats: Sequence[Flat], operands: Operands, scratch: Sequence[Value]
) -> dict[Value, Any]:
    """Run the sweeps, and give their scalar results."""
    scope = Scope(function, operands)
    rows, row_work = _measure(scope, flats)
    with ExitStack() as stack:
        tallies = {sink: operands.arrays[sink.target] for sink in tallies_of(flats) if sink.target}
        extra = least(function, function.builder.lshr(i64(rows), i64(TALLY_BITS)), MOST_TALLIES)
        spares = {
            sink: stack.enter_context(
                function.scratch(function.multiply(extra, byte_count(function, array)))
            )
            for sink, array in tallies.items()
        }
        body = _Body(function, flats, operands, spares)
        scratch_bytes = body.emit(scratch)
        unit, most = _chunking(flats, bool(body.totals))
        arguments = body.child.llvm, body.environment.packed(), rows, row_work, unit, most
        chunks = function.invoke("pijit_run_kernel", I64, function.call, *arguments, scratch_bytes)
        function.fail_if(function.builder.icmp_signed("<", chunks, I64(0)))
        for sink, array in tallies.items():
            add_totals(function, sink, array, spares[sink], chunks)
    return _add_partials(scope, body.totals, body.partials, chunks)


class _Body:
    """The function that runs one chunk. It leaves the chunk's `totals` in `partials`."""

    def __init__(
        self,
        parent: Function,
        flats: Sequence[Flat],
        operands: Operands,
        spares: Mapping[Sink, Llvm],
    ) -> None:
        self.child = child = parent.child("kernel", VOID, [PTR, I64, I64, I64, PTR])
        self.environment = environment = _Environment(parent, child)
        _, *self._bounds, self._chunk, self._memory = child.arguments
        arrays = environment.arrays(operands.arrays)
        for sink, spare in spares.items():
            assert sink.target is not None
            own = own_total(child, arrays[sink.target], environment.value(spare), self._chunk)
            arrays[sink.target] = replace(arrays[sink.target], data=own, region="")
            clear(child, arrays[sink.target])
        scalars = {key: environment.value(value) for key, value in operands.scalars.items()}
        self._operands = Operands(scalars, arrays, environment.arrays(operands.sources))
        self._nests = [Nest(child, flat, is_tiled=len(flats) > 1) for flat in flats]
        self.totals = {sink: total for nest in self._nests for sink, total in nest.totals.items()}
        size = _PARTIAL * MOST_CHUNKS
        self.partials = {sink: parent.alloca(I8, size, align=_SLOT) for sink in self.totals}

    def emit(self, scratch: Sequence[Value]) -> int:
        """Gives the bytes of scratch memory that a chunk needs."""
        child, (start, stop), used = self.child, self._bounds, 0
        if len(self._nests) > 1:
            used = _run_tiles(self._nests, self._operands, scratch, (start, stop), self._memory)
        else:
            self._nests[0].run(self._operands, (start, stop))
        for sink, total in self.totals.items():
            places = _partial_places(
                child, self.environment.value(self.partials[sink]), self._chunk
            )
            for value, dtype, place in zip(total.total(), total.carried, places, strict=False):
                child.store_scalar(dtype, value, place)
        child.builder.ret_void()
        return used


def _chunking(flats: Sequence[Flat], has_totals: bool) -> tuple[int, int]:
    """The number of turns of which a chunk is a multiple, and the most chunks there may be."""
    unit = _tile_rows(flats) if len(flats) > 1 else 1
    if tallies_of(flats):
        return max(unit, 1 << TALLY_BITS), MOST_TALLIES
    *outer, _ = flats[0].sweep.extents or [nodes.ONE]
    if len(flats) > 1 or flats[0].split != len(outer):
        return unit, MOST_CHUNKS
    # Parts of rows stream well only if they are long, and with no totals any cut gives one result.
    is_whole = has_totals or all(extent is nodes.ONE for extent in outer)
    return MOST_LANES, MOST_CHUNKS if is_whole else _ONE_PER_THREAD


def _measure(scope: Scope, flats: Sequence[Flat]) -> tuple[Int, Int]:
    """The turns of the loop that is split, and the work of each."""
    function, rows, work = scope.function, 1, 0
    for flat in flats:
        extents = [scope.integer(extent) for extent in flat.sweep.extents]
        if flat.split is not None:
            rows = extents.pop(flat.split)
        work = function.add(work, function.product([*extents, flat.source.weight]))
    return rows, work


def _run_tiles(
    nests: Sequence[Nest],
    operands: Operands,
    scratch: Sequence[Value],
    bounds: tuple[Llvm, Llvm],
    memory: Llvm,
) -> int:
    """Run each sweep in turn over a few rows at a time. Gives the scratch bytes that this needs."""
    function, used = nests[0].function, 0
    rows = _tile_rows([nest.flat for nest in nests])
    with loop(function, *bounds, rows) as start:
        stop = least(function, function.add(start, rows), bounds[1])
        tiles = {}
        for array in scratch:
            row = _row_bytes(array, [nest.flat for nest in nests])
            data = function.offset(memory, function.add(function.multiply(start, -row), used))
            tiles[array] = replace(operands.arrays[array], data=data)
            used += -(-row * rows // 64) * 64
        arrays, sources = {**operands.arrays, **tiles}, {**operands.sources, **tiles}
        for nest in nests:
            nest.run(Operands(operands.scalars, arrays, sources), (start, stop))
    return used


def _partial_places(function: Function, partials: Llvm, chunk: Int) -> tuple[Llvm, Llvm]:
    """Where a chunk leaves its total, and for argmax or argmin the position of it."""
    first = function.offset(partials, function.multiply(chunk, _PARTIAL))
    return first, function.offset(first, _SLOT)


def _add_partials(
    scope: Scope, totals: Mapping[Sink, Accumulator], partials: Mapping[Sink, Llvm], chunks: Llvm
) -> dict[Value, Any]:
    """Combine the chunks' totals, always in the same order."""
    function, results = scope.function, {}
    for sink, theirs in totals.items():
        dtype = theirs.carried[0]
        ours = Accumulator(function, sink.kind, dtype, None, sink.errors, precise=True)
        with loop(function, 0, chunks) as chunk:
            places, watch = _partial_places(function, partials[sink], chunk), ErrorWatch(function)
            ours.take(watch, *map(function.load_scalar, theirs.carried, places))
            watch.flush()
        deliver(scope, sink, ours, results)
    return results
