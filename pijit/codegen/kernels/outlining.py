"""Outlining: emits a large kernel as a function of its own, which the thread pool runs in chunks.

A chunk is a range of the outermost parallel loop. Where the cut could change a result, the chunks
depend only on the sizes, and their partial results are combined in order. So no result depends on
the number of threads.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from pijit import abi
from pijit.codegen import llvm
from pijit.codegen.counted_loops import greatest, loop, moved
from pijit.codegen.function import ArrayRef, Function, Int, Llvm
from pijit.codegen.kernels.expressions import Operands, Scope
from pijit.codegen.kernels.linearise import FlatNest, with_rows_joined
from pijit.codegen.kernels.loop_nest import NestWriter, deliver
from pijit.codegen.kernels.partial_sums import (
    CHUNK_BITS,
    MOST_PARTIAL_SUMS,
    add_totals,
    partial_sums_of,
    spare_bytes,
    start_total,
)
from pijit.codegen.kernels.reductions import Accumulator
from pijit.codegen.kernels.tiling import Tiles
from pijit.codegen.kernels.undo_regions import regions
from pijit.codegen.kernels.vector_loops import MOST_LANES
from pijit.codegen.llvm import I64, PTR, VOID
from pijit.codegen.math import ErrorWatch
from pijit.fusion.cpu_schedule import CpuSchedule, Stops
from pijit.ir.graph import Op, Value
from pijit.ir.kernel import expr as nodes
from pijit.ir.kernel.nest import DECIDED_BY, Kernel, Mode, Sink
from pijit.settings import Optimisation

MOST_CHUNKS = 128
ONE_PER_THREAD = 0
_NO_SEARCH = -1
_SLOT = 8
# Each total has two words, such as a greatest value and its position.
_PARTIAL = 2 * _SLOT


class Outlined:
    """A function that runs one chunk of a kernel, and the values that it gets through the stack.

    The first of those points to where the chunks leave their partial results.
    """

    def __init__(self, parent: Function, op: Op, operands: Operands) -> None:
        self._parent, self._exit, self._outside = parent, op.exit, operands
        self._kernel: Kernel = op.attrs["kernel"]
        self._schedule: CpuSchedule = op.attrs["schedule"]
        self.child = parent.child("kernel", VOID, [PTR, I64, I64, I64, PTR])
        self._theirs, start, stop, self.chunk, self.scratch = self.child.arguments
        self._ours: Llvm = None
        self._body: Llvm = None
        self._partial_bytes = 0
        self._buffers: dict[str, int] = {}
        self.bounds = start, stop
        self._passed: dict[int, tuple[Llvm, Llvm]] = {}
        scalars = {key: self.passed(value) for key, value in operands.scalars.items()}
        arrays, sources = self._arrays(operands.arrays), self._arrays(operands.sources)
        self.operands = Operands(scalars, arrays, sources)

    def passed(self, value: Any) -> Any:
        """What the child has for a value of the parent's."""
        if isinstance(value, tuple):
            return tuple(map(self.passed, value))
        if isinstance(value, int | llvm.Constant):
            return value
        if id(value) not in self._passed:
            slot = moved(self.child, self._theirs, _SLOT * (1 + len(self._passed)))
            self._passed[id(value)] = value, self.child.load(value.type, slot)
        return self._passed[id(value)][1]

    def _arrays(self, arrays: Mapping[Value, ArrayRef]) -> dict[Value, ArrayRef]:
        passed = {}
        for key, array in arrays.items():
            data, sizes, strides = self.passed((array.data, array.sizes, array.strides))
            region = self._region(array)
            passed[key] = ArrayRef(array.type, None, data, sizes, strides, region=region)
        return passed

    def _region(self, array: ArrayRef) -> str:
        """Buffers are numbered afresh, so that copies of one kernel come out alike."""
        outer, _, last = array.region.rpartition(".")
        if not last.isdigit():
            return array.region
        return f"{outer}.{self._buffers.setdefault(last, len(self._buffers))}"

    def leave_partials(self, count: int) -> list[tuple[Llvm, Llvm]]:
        """Where the child may leave so many pairs of words for `partials`."""
        self._partial_bytes = _PARTIAL * count
        return self._places(self.child, self._theirs, self.chunk) if count else []

    def partials(self, chunk: Int) -> list[tuple[Llvm, Llvm]]:
        return self._places(self._parent, self._ours, chunk)

    def _places(self, function: Function, environment: Llvm, chunk: Int) -> list[tuple[Llvm, Llvm]]:
        size = self._partial_bytes
        first = moved(function, function.load(PTR, environment), function.multiply(chunk, size))
        words = [moved(function, first, offset) for offset in range(0, size, _SLOT)]
        return list(zip(words[::2], words[1::2], strict=True))

    @contextmanager
    def run(
        self,
        flats: Sequence[FlatNest],
        unit: Int,
        most: int,
        scratch_bytes: Int,
        amount: tuple[Int, Int] | None = None,
    ) -> Iterator[Llvm]:
        """Have the pool run the finished child, as pool.c describes. The body is given the number
        of chunks, and may read their partial results. `amount` stands in for `measure`."""
        parent, builder = self._parent, self._parent.builder
        kernel, schedule = self._kernel, self._schedule
        self._ours = parent.spare(_SLOT * (1 + len(self._passed)), "environment")
        if self._partial_bytes:
            partials = parent.spare(self._partial_bytes * MOST_CHUNKS, "partials")
            parent.store(partials, self._ours)
        for position, (value, _) in enumerate(self._passed.values(), 1):
            parent.store(value, moved(parent, self._ours, _SLOT * position))
        scope = Scope(parent, self._outside)
        rows, work = amount or measure(scope, flats)
        if kernel.repeat:
            work = parent.multiply(work, self._outside.scalars[kernel.repeat.iterations])
        known = most, self._partial_bytes, schedule.stops, _decisive_total(kernel)
        traits = parent.module.table(struct.pack("4q", *known))
        self._body = parent.module.deduplicated(self.child.llvm)
        job = self._body, self._ours, traits, rows, work, unit, scratch_bytes
        chunks = parent.invoke(
            "pijit_run_kernel", I64, parent.call, *job, regions(scope, flats, schedule.visible)
        )
        parent.fail_if(builder.icmp_signed("<", chunks, I64(0)), self._exit)
        yield chunks
        if self._partial_bytes and schedule.stops is Stops.ANYWHERE:
            with parent.rarely(builder.icmp_signed(">", chunks, I64(MOST_CHUNKS))):
                owner = moved(parent, parent.load(PTR, self._ours), -abi.BUFFER_DATA)
                parent.invoke("pijit_release", VOID, parent.call, owner)

    def call(self, *arguments: Llvm) -> None:
        """Run the child once more, in this thread."""
        parent = self._parent
        parent.builder.call(self._body, [parent.call, self._ours, *arguments], "noinline")


def launch(
    function: Function, op: Op, flats: Sequence[FlatNest], operands: Operands
) -> dict[Value, Any]:
    """Run the loop nests, and give their scalar results."""
    kernel: Kernel = op.attrs["kernel"]
    scope, outlined = Scope(function, operands), Outlined(function, op, operands)
    child, arrays = outlined.child, dict(outlined.operands.arrays)
    partial_sums = partial_sums_of(flats)
    with ExitStack() as stack:
        spares = {}
        for sink, target in partial_sums.items():
            nbytes = spare_bytes(function, operands.arrays[target], measure(scope, flats)[0])
            spares[sink] = stack.enter_context(function.scratch(nbytes))
            spare = outlined.passed(spares[sink])
            arrays[target] = start_total(child, arrays[target], spare, outlined.chunk)
        inside = replace(outlined.operands, arrays=arrays)
        tiles = Tiles(scope, flats, kernel) if len(flats) > 1 or kernel.repeat else None
        has_totals = any(s.mode is Mode.FOLD and not s.level for f in flats for s in f.nest.sinks)
        unit, most = _chunking(function, flats, tiles, has_totals)
        writers = [
            NestWriter(child, flat, bool(tiles), tiles.rows if tiles else unit)
            for flat in (map(with_rows_joined, flats) if tiles else flats)
        ]
        if tiles:
            tiles.run(writers, inside, outlined.bounds, outlined.scratch, outlined.passed)
        else:
            writers[0].run(inside, outlined.bounds)
        totals = {sink: total for writer in writers for sink, total in writer.totals.items()}
        partials = outlined.leave_partials(len(totals))
        for total, places in zip(totals.values(), partials, strict=True):
            for value, dtype, place in zip(total.total(), total.carried, places, strict=False):
                child.store_scalar(dtype, value, place)
        child.builder.ret()
        chunks = stack.enter_context(outlined.run(flats, unit, most, tiles.nbytes if tiles else 0))
        for sink, target in partial_sums.items():
            add_totals(function, sink, operands.arrays[target], spares[sink], chunks)
        return _add_partials(scope, totals, outlined, chunks)


def _decisive_total(kernel: Kernel) -> int:
    """If the kernel is one search, the total of a chunk after which no other need run."""
    is_alone = len(kernel.nests) == 1 and not kernel.repeat
    search = kernel.nests[0].search if is_alone and Optimisation.EARLY_EXIT.is_on else None
    return DECIDED_BY[search.kind] if search and not search.level else _NO_SEARCH


def _chunking(
    function: Function, flats: Sequence[FlatNest], tiles: Tiles | None, has_totals: bool
) -> tuple[Int, int]:
    """The number of iterations of which a chunk is a multiple, and the most chunks there may be."""
    unit = tiles.rows if tiles else 1
    if partial_sums_of(flats):
        return greatest(function, unit, 1 << CHUNK_BITS), MOST_PARTIAL_SUMS
    *outer, _ = flats[0].nest.extents or [nodes.ONE]
    if tiles or flats[0].split != len(outer):
        return unit, MOST_CHUNKS
    # Parts of rows stream well only if they are long, and with no totals any cut gives one result.
    is_whole = has_totals or flats[0].is_one_loop
    return MOST_LANES, MOST_CHUNKS if is_whole else ONE_PER_THREAD


def measure(scope: Scope, flats: Sequence[FlatNest]) -> tuple[Int, Int]:
    """The iterations of the loop that is split, and the work of each."""
    function, rows, work = scope.function, 1, 0
    for flat in flats:
        extents = [scope.integer(extent) for extent in flat.nest.extents]
        if flat.split is not None:
            rows = extents.pop(flat.split)
        work = function.add(work, function.product([*extents, flat.weight]))
    return rows, work


def _add_partials(
    scope: Scope, totals: Mapping[Sink, Accumulator], outlined: Outlined, chunks: Llvm
) -> dict[Value, Any]:
    """Combine the chunks' totals, always in the same order."""
    function = scope.function
    results: dict[Value, Any] = {}
    if not totals:
        return results
    combined = {
        sink: Accumulator(function, sink.kind, theirs.carried[0], None, sink.errors, precise=True)
        for sink, theirs in totals.items()
    }
    with loop(function, 0, chunks) as chunk:
        watch = ErrorWatch(function, is_hot=False)
        for (sink, theirs), places in zip(totals.items(), outlined.partials(chunk), strict=True):
            combined[sink].take(watch, *map(function.load_scalar, theirs.carried, places))
        watch.flush()
    for sink, ours in combined.items():
        deliver(scope, sink, ours, results)
    return results
