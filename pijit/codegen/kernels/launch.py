"""Emits a large kernel as a function of its own, which the thread pool runs a chunk at a time."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from llvmlite import ir

from pijit.codegen.context import I8, I64, PTR, VOID, ArrayRef, Function, Int, Llvm
from pijit.codegen.kernels.control import least, loop
from pijit.codegen.kernels.flatten import Flat
from pijit.codegen.kernels.folds import Accumulator
from pijit.codegen.kernels.nest import Nest, deliver
from pijit.codegen.kernels.scope import Operands, Scope
from pijit.codegen.math import ErrorWatch
from pijit.ir import kernel_nodes as nodes
from pijit.ir.graph import Value
from pijit.ir.kernel import Mode, Sink
from pijit.ir.kernel_nodes import AXES, Kind

MOST_CHUNKS = 128
_SLOT, _PARTIAL = 8, 16
_TILE_ELEMENTS = 4096
_UNKNOWN_ROW = 256
# A chunk of the innermost loop is whole vectors, and long enough to stream if it is a row's part.
_VECTOR_UNIT, _COLUMN_UNIT = 64, 256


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
    child = function.child("kernel", VOID, [PTR, I64, I64, I64, PTR])
    _, start, stop, chunk, memory = child.arguments
    environment = _Environment(function, child)
    inside = Operands(
        {key: environment.value(value) for key, value in operands.scalars.items()},
        environment.arrays(operands.arrays),
        environment.arrays(operands.sources),
    )
    folds = [s for flat in flats for s in flat.sweep.sinks if s.mode is Mode.FOLD and not s.level]
    partials = {s: function.alloca(I8, _PARTIAL * MOST_CHUNKS, align=_SLOT) for s in folds}
    theirs = {sink: environment.value(pointer) for sink, pointer in partials.items()}
    nests = [Nest(child, flat) for flat in flats]
    unit, scratch_bytes = 1, 0
    if len(nests) > 1:
        unit = _tile_rows(flats)
        scratch_bytes = _run_tiles(nests, inside, scratch, unit, (start, stop), memory)
    else:
        nests[0].run(inside, (start, stop))
        if flats[0].split == len(flats[0].sweep.extents) - 1:
            is_whole = all(extent is nodes.ONE for extent in flats[0].sweep.extents[:-1])
            unit = _VECTOR_UNIT if is_whole else _COLUMN_UNIT
    totals = {sink: accumulator for nest in nests for sink, accumulator in nest.totals.items()}
    for sink, accumulator in totals.items():
        places = _partial_places(child, theirs[sink], chunk)
        for value, dtype, place in zip(
            accumulator.total(), accumulator.carried, places, strict=False
        ):
            child.store_scalar(dtype, value, place)
    child.builder.ret_void()

    scope = Scope(function, operands)
    rows, row_work = _measure(scope, flats)
    arguments = child.llvm, environment.packed(), rows, row_work, unit, scratch_bytes
    chunks = function.invoke("pijit_run_kernel", I64, function.call, *arguments)
    function.fail_if(function.builder.icmp_signed("<", chunks, I64(0)))
    return _add_partials(scope, totals, partials, chunks)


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
    rows: int,
    bounds: tuple[Llvm, Llvm],
    memory: Llvm,
) -> int:
    """Run each sweep in turn over a few rows at a time. Gives the scratch bytes that this needs."""
    function, used = nests[0].function, 0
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
