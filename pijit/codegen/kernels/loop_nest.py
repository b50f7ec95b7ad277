"""Emits a loop nest's loops and sinks.

Each node records the loops that it depends on, so loop-invariant code motion needs no analysis: a
value is computed in the outermost loop that can compute it. The innermost loop is vectorised by
`vector_loops`. A sum of rows is unrolled and jammed, so that its totals stay in registers. So are
the dot products of a large matrix's rows, since memory serves several streams faster than one.
"""

from __future__ import annotations

import cmath
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from pijit.codegen.counted_loops import least, loop, moved, subtract
from pijit.codegen.function import Function, Int, Variable, i64
from pijit.codegen.kernels import flags, vector_loops
from pijit.codegen.kernels.expressions import COMPUTED, Operands, Scope
from pijit.codegen.kernels.linearise import FlatNest
from pijit.codegen.kernels.reductions import Accumulator, has_non_finite, tested_afterwards
from pijit.codegen.llvm import I1, I64
from pijit.codegen.math import ErrorWatch, simd
from pijit.ir.graph import Value
from pijit.ir.kernel import expr as nodes
from pijit.ir.kernel.expr import AXES, FOLD_AXIS, ZERO, Kind, Node
from pijit.ir.kernel.nest import DECIDED_BY, LoopNest, Mode, Sink
from pijit.ir.types import Array, DType
from pijit.settings import Optimisation

# NumPy's pairwise sum adds this many terms in a row.
_PLAIN_TERMS = 16
_SHORTEST_SEARCH = 64
BLOCK_ROWS, _ALL_ROWS = 8, 1 << 60
_JAMMED_DOTS = 4
_UPDATES = (Mode.UPDATE, Mode.SUM_ROWS)
# The ops that LLVM neither folds away nor makes a call of, on any dtype and on reals.
_INLINE = {"add", "subtract", "multiply", "square", "negative", "real", "imag"}
_INLINE_ON_REALS = {"divide", "reciprocal", "sqrt", "absolute"}


class NestWriter:
    """One loop nest. The FOLD sinks over all of it are `totals`: they start when the nest is made,
    and gather every `run`. The loop that is split is cut only at multiples of `unit`."""

    def __init__(
        self, function: Function, flat: FlatNest, is_tiled: bool = False, unit: Int = 1
    ) -> None:
        self.function, self.flat = function, flat
        self._unit = unit if isinstance(unit, int) else 1
        self._sinks, self._depth = flat.nest.sinks, len(flat.nest.extents)
        self._gate = flags.gate_of(flat)
        self.lanes = vector_loops.choose_lanes(flat, function.target, self._gate)
        # A tile holds no rows but its own to step back onto.
        has_rows_behind = not (is_tiled and flat.split == self._depth - 1)
        self._may_repeat = has_rows_behind and vector_loops.can_repeat(flat)
        # The nodes to compute after entering each number of loops.
        self._levels: dict[int, list[Node]] = defaultdict(list)
        self._products = _fused_products(flat.nest) if self.lanes else set()
        for node in flat.nest.nodes:
            is_in_fold = node.axes & FOLD_AXIS.axes
            if node.kind in COMPUTED and not is_in_fold and node not in self._products:
                self._levels[node.axes.bit_length()].append(node)
        self._accumulators: dict[Sink, Accumulator] = {}
        self._variables: dict[Sink, Variable] = {}
        self._bounds: tuple[Int, Int] | None = None
        self._search = flat.nest.search if self._stops_early() else None
        self._finished: Any = None
        self.results: dict[Value, Any] = {}
        self.totals = self._start_folds(0)

    def run(self, operands: Operands, bounds: tuple[Int, Int] | None = None) -> None:
        """Emit the loops, with only some iterations of the one that may be split."""
        self._bounds = bounds
        self._variables = {s: Variable(self.function, I64(0)) for s in self._of(Mode.KEEP)}
        scope = Scope(self.function, operands)
        scope.is_arithmetic = _is_arithmetic(self.flat.nest)
        self._enter(scope, 0)

    def _stops_early(self) -> bool:
        search = self.flat.nest.search
        if search is None or not Optimisation.EARLY_EXIT.is_on:
            return False
        return self._most_terms(search.level) * (self.lanes or 1) > _SHORTEST_SEARCH

    def _takes_bits(self, sink: Sink) -> bool:
        """Whether a fold's accumulator is a scalar, and is given each vector of flags as bits."""
        is_wide = (self.lanes or 1) >= vector_loops.FLAG_LANES and not sink.kind.startswith("arg")
        return sink is self._search or (is_wide and flags.folded_flags(sink) is not None)

    def _of(self, mode: Mode) -> list[Sink]:
        return [sink for sink in self._sinks if sink.mode is mode]

    def _start_folds(self, level: int) -> dict[Sink, Accumulator]:
        started = {}
        for sink in (sink for sink in self._of(Mode.FOLD) if sink.level == level):
            precise = vector_loops.is_pairwise(sink) and self._most_terms(level) > _PLAIN_TERMS
            lanes = None if self._takes_bits(sink) else self.lanes
            started[sink] = Accumulator(
                self.function, sink.kind, sink.value.dtype, lanes, sink.errors, precise
            )
        self._accumulators.update(started)
        return started

    def _most_terms(self, level: int) -> float:
        """How many terms one lane may add up in the loops from this level inwards."""
        limits = [math.inf if limit is None else limit for limit in self.flat.limits[level:]]
        return math.prod(limits[:-1]) * max(limits[-1] / (self.lanes or 1), 1)

    def _enter(self, scope: Scope, level: int) -> None:
        """Emit all that lies inside the first `level` loops."""
        if self._gate is None or self._gate.axes.bit_length() != level:
            self._body(scope, level)
            return
        own = set(nodes.walk([self._gate]))
        scope.compute(node for node in self._levels[level] if node in own)
        scope.flush()
        with scope.builder.if_then(flags.any_set(scope, flags.new_lanes(scope, self._gate))):
            self._body(scope, level)

    def _body(self, scope: Scope, level: int) -> None:
        if level == self._depth and scope.strip and self._bounds:
            vector_loops.prefetch(scope, self.flat)
        scope.compute(self._levels[level])
        if level == self._depth:
            if scope.strip and self.flat.nest.overwrites_input:
                scope.forget_loads()
            self._send(scope)
            scope.flush()
            return
        scope.flush()
        if self._adds_up_rows(level):
            self._add_up_rows(scope, level)
            return
        if level == self._depth - 2 and vector_loops.jams_dots(self.flat, self.function.target):
            self._dot_rows(scope, level)
            return
        folds = self._start_folds(level) if level else {}
        for sink in self._of(Mode.SCAN):
            if sink.level == level == self._depth - 1:
                self._variables[sink] = Variable(self.function, _scan_start(sink, None))
        with self._untested_sums(level) as sums:
            with self._until_decided(level), self._only_kept_rows(scope, level):
                for inner in self._iterations(scope, level):
                    self._enter(inner, level + 1)
            for sink, accumulator in folds.items():
                result = deliver(scope, sink, accumulator, self.results)
                if accumulator.may_warn:
                    sums.append(result)

    @contextmanager
    def _until_decided(self, level: int) -> Iterator[None]:
        """Around the loops of a search, which leaves them as soon as it can."""
        is_searched = self._search is not None and self._search.level == level
        if is_searched:
            self._finished = self.function.block()
        yield
        if is_searched:
            self.function.builder.enter(self._finished)

    @contextmanager
    def _untested_sums(self, level: int) -> Iterator[list[Any]]:
        """Test the sums over the loops from here inwards once, if those loops can run twice."""
        sums: list[Any] = []
        is_outermost = {sink.level for sink in self._of(Mode.FOLD)} == {level}
        accumulators = list(self._accumulators.values()) if is_outermost else []
        deferred = [accumulator for accumulator in accumulators if accumulator.may_warn]
        if not (deferred and self.lanes and vector_loops.can_repeat(self.flat)):
            yield sums
            return
        variables = [variable for each in accumulators for variable in each.variables]
        with tested_afterwards(self.function, variables, sums) as is_retry:
            for accumulator in deferred:
                accumulator.is_retry = is_retry
            yield sums
            if not level:
                sums += [value for accumulator in deferred for value in accumulator.sums]

    @contextmanager
    def _only_kept_rows(self, scope: Scope, level: int) -> Iterator[None]:
        keeps = self._of(Mode.KEEP) if level == 1 else []
        if not keeps or keeps[0].guard is None:
            yield
            return
        with self.function.builder.if_then(scope.scalar(keeps[0].guard)):
            yield
            for sink in keeps:
                self._variables[sink].set(self.function.add(self._variables[sink].get(), 1))

    def _range(self, scope: Scope, level: int) -> tuple[Int, Int]:
        if self._bounds and level == self.flat.split:
            (start, stop), row = self._bounds, scope.integer(self.flat.row)
            return self.function.multiply(start, row), self.function.multiply(stop, row)
        return 0, scope.integer(self.flat.nest.extents[level])

    def _iterations(self, scope: Scope, level: int) -> Iterator[Scope]:
        """Open a loop, and give a scope for each copy of its body."""
        bounds = self._range(scope, level)
        if self.lanes and level == self._depth - 1:
            yield from vector_loops.vector_iterations(
                scope, self.flat, self.lanes, bounds, self._may_repeat, self._unit
            )
        else:
            with loop(self.function, *bounds) as counter:
                yield scope.inner(AXES[level], counter)

    def _dot_rows(self, scope: Scope, level: int) -> None:
        """Unroll and jam the rows. Each keeps its own order, so those left over round alike."""
        function, (start, stop) = self.function, self._range(scope, level)
        whole = function.bitwise_and(subtract(function, stop, start), -_JAMMED_DOTS)
        middle = function.add(start, whole)
        with loop(function, start, middle, _JAMMED_DOTS) as first:
            rows = [scope.inner(AXES[level], function.add(first, n)) for n in range(_JAMMED_DOTS)]
            for row in rows:
                row.compute(self._levels[level + 1])
                row.flush()
            folds = [self._start_folds(level + 1) for _ in rows]
            for columns in self._iterations(scope, level + 1):
                counter = columns.integer(columns.axis)
                for row, started in zip(rows, folds, strict=True):
                    self._accumulators.update(started)
                    self._body(row.inner(columns.axis, counter, columns.strip), self._depth)
            for row, started in zip(rows, folds, strict=True):
                for sink, accumulator in started.items():
                    deliver(row, sink, accumulator, self.results)
        with loop(function, middle, stop) as counter:
            self._enter(scope.inner(AXES[level], counter), level + 1)

    def _adds_up_rows(self, level: int) -> bool:
        """Whether this loop only brings rows for the loop inside it to combine in memory."""
        return (
            level == self._depth - 2
            and self.lanes is not None
            and Optimisation.UNROLL_AND_JAM.is_on
            and all(node.kind is Kind.LOAD for node in self._levels[level + 1])
            and all(
                sink.mode is Mode.DROP
                or (sink.mode in _UPDATES and not sink.indices[0].axes >> level & 1)
                for sink in self._sinks
            )
        )

    def _add_up_rows(self, scope: Scope, level: int) -> None:
        """Take a few rows at a time, so that partial results are loaded and stored less often."""
        function, (start, stop) = self.function, self._range(scope, level)
        sinks = [sink for sink in self._sinks if sink.mode in _UPDATES]
        places = [(scope.operands.arrays[s.target], s.indices[0]) for s in sinks if s.target]
        # Rows no longer than a vector are read in order however many are taken.
        is_narrow = (self.flat.limits[-1] or math.inf) <= (self.lanes or 1)
        reads_rows = any(
            n.kind is Kind.LOAD and n.axes >> level & 1 for n in self._levels[level + 2]
        )
        is_blocked = _is_matrix_product(sinks) or (reads_rows and not is_narrow)
        rows = BLOCK_ROWS if is_blocked else _ALL_ROWS
        with loop(function, start, stop, rows) as first:
            last = least(function, function.add(first, rows), stop)
            for columns in self._iterations(scope, level + 1):
                if _is_matrix_product(sinks):
                    self._multiply_block(columns, sinks, level, (first, last))
                    continue
                for sink, place in zip(sinks, places, strict=True):
                    self._variables[sink] = Variable(function, columns.load(*place))
                loads = [node for node in self._levels[level + 2] if node.kind is Kind.LOAD]
                columns.compute(n for n in loads if not n.axes >> level & 1 and _is_direct(n))
                self._add_up_block(columns, sinks, level, (first, last))
                for sink, place in zip(sinks, places, strict=True):
                    columns.store(self._variables[sink].get(), *place)

    def _add_up_block(
        self, columns: Scope, sinks: list[Sink], level: int, rows: tuple[Int, Int]
    ) -> None:
        deferred = [s for s in sinks if s.kind == "add" and s.value.dtype.kind in "fc"]
        sums: list[Any] = []
        variables = [self._variables[sink] for sink in sinks]
        testing = tested_afterwards(self.function, variables, sums) if deferred else nullcontext()
        with testing as is_retry:
            with loop(self.function, *rows) as row:
                inner = columns.inner(AXES[level], row)
                inner.compute(self._levels[level + 1] + self._levels[level + 2])
                for sink in sinks:
                    after = self._combined(inner, sink)
                    if sink in deferred:
                        inner.watch(True).defer(after, is_retry)
                inner.flush()
            sums += [self._variables[sink].get() for sink in deferred]

    def _multiply_block(
        self, columns: Scope, sinks: list[Sink], level: int, rows: tuple[Int, Int]
    ) -> None:
        """Each block is summed from zero, to be as accurate as BLAS. A cold path in the loop would
        spill the sums, so errors are looked for in a copy of it, if a total is not finite."""
        function = self.function
        places = [(columns.operands.arrays[s.target], s.indices[0]) for s in sinks if s.target]

        def totals(is_tested: bool) -> list[Any]:
            for sink in sinks:
                zero = simd.constant(sink.value.dtype, 0, columns.lanes)
                self._variables[sink] = Variable(function, zero)
            with loop(function, *rows) as row:
                inner = columns.inner(AXES[level], row)
                inner.compute(self._levels[level + 1] + self._levels[level + 2])
                for sink in sinks:
                    self._combined(inner, sink, is_tested)
                inner.flush()
            watch, found = ErrorWatch(function, columns.lanes, columns.mask(), is_hot=False), []
            for sink, place in zip(sinks, places, strict=True):
                terms = [columns.load(*place), self._variables[sink].get()]
                attrs = {"errors": sink.errors if is_tested else "ignore"}
                found.append(watch.emit("add", attrs, terms, [sink.value.dtype] * 2))
            watch.flush()
            return found

        sums = totals(is_tested=False)
        with function.rarely(has_non_finite(function, sums)):
            totals(is_tested=True)
        for total, place in zip(sums, places, strict=True):
            columns.store(total, *place)

    # Sinks

    def _send(self, scope: Scope) -> None:
        interleaved = self._store_records(scope) if scope.strip else set()
        for sink in self._sinks:
            if sink.mode is Mode.DROP or sink in interleaved:
                continue
            if sink.mode is Mode.FOLD and self._takes_bits(sink):
                self._fold_bits(scope, sink)
            elif sink.mode is Mode.FOLD:
                self._fold(scope, sink)
            elif sink.mode is Mode.KEEP:
                self._keep(scope, sink, scope.vector(sink.value))
            elif sink.mode is Mode.STORE:
                _put(scope, sink, scope.vector(sink.value), self.results)
            else:
                _put(scope, sink, self._combined(scope, sink), self.results)

    def _fold(self, scope: Scope, sink: Sink) -> None:
        accumulator, watch = self._accumulators[sink], scope.watch(scope.strip is not None)
        unseen = scope.strip and scope.strip.unseen
        if sink.value in self._products:
            accumulator.take_product(watch, list(map(scope.vector, sink.value.args)), unseen)
            return
        position = scope.vector(AXES[self._depth - 1]) if sink.kind.startswith("arg") else None
        accumulator.take(watch, scope.vector(sink.value), position, unseen)

    def _fold_bits(self, scope: Scope, sink: Sink) -> None:
        function, builder, accumulator = self.function, scope.builder, self._accumulators[sink]
        decisive, source = DECIDED_BY.get(sink.kind, True), flags.folded_flags(sink)
        assert source is not None
        found, watch = flags.new_lanes(scope, source, decisive), scope.watch(False)
        if sink.kind == "add":
            accumulator.take(
                watch, function.invoke("llvm.ctpop.i64", I64, flags.as_bits(scope, found))
            )
        elif sink is not self._search:
            is_found = flags.any_set(scope, found)
            accumulator.take(watch, is_found if decisive else builder.not_(is_found))
        else:
            function.leave_if(flags.any_set(scope, found), decided := function.block())
            with builder.inside(decided, self._finished):
                first = scope.integer(AXES[self._depth - 1])
                position = function.add(first, flags.first_lane(scope, found))
                accumulator.take(watch, I1(decisive), position)

    def _combined(self, scope: Scope, sink: Sink, is_tested: bool = True) -> Any:
        """The value that an UPDATE, SUM_ROWS or SCAN writes."""
        assert sink.target is not None
        array, (offset,), dtype = scope.operands.arrays[sink.target], sink.indices, sink.value.dtype
        if sink in self._variables:
            before = self._variables[sink].get()
        elif sink.mode in _UPDATES:
            before = scope.load(array, offset)
        else:
            axis = AXES[sink.level]
            is_later = nodes.compare("greater", axis, ZERO)
            scope.compute([is_later])
            previous = nodes.subtract(offset, nodes.slope(offset, axis) or ZERO)
            above = scope.load(array, previous, is_later)
            start = _scan_start(sink, scope.lanes)
            before = simd.select(scope.builder, scope.scalar(is_later), above, start)
        attrs = {"errors": sink.errors if is_tested and _can_warn(sink.kind, dtype) else "ignore"}
        watch = scope.watch(scope.strip is not None)
        if sink.value in self._products:
            factors = map(scope.vector, sink.value.args)
            value = watch.emit("multiply_add", attrs, [*factors, before], [dtype] * 3)
        else:
            value = watch.emit(sink.kind, attrs, [before, scope.vector(sink.value)], [dtype] * 2)
        if sink in self._variables:
            self._variables[sink].set(value)
        return value

    def _keep(self, scope: Scope, sink: Sink, value: Any) -> None:
        assert sink.target is not None and sink.guard is not None
        function, row = self.function, self._variables[sink]
        array = scope.operands.arrays[sink.target]
        pointer = moved(function, array.data, function.multiply(row.get(), array.strides[0]))
        if self._depth > 1:
            scope.store(value, replace(array, data=pointer), sink.indices[0])
            return
        guard = scope.vector(sink.guard)
        if scope.strip:
            kept = scope.strip.store_kept(value, pointer, array.type.dtype, guard)
        else:
            function.store_scalar(array.type.dtype, value, scope.guarded(pointer, guard))
            kept = function.builder.zext(guard, I64)
        row.set(function.add(row.get(), i64(kept)))

    def _store_records(self, scope: Scope) -> set[Sink]:
        """Emit the stores that together fill adjacent records, and give them."""
        assert scope.strip is not None
        groups: dict[tuple[Value, Node, int], dict[int, Sink]] = defaultdict(dict)
        for sink in self._of(Mode.STORE):
            assert sink.target is not None
            is_plain = not (sink.scattered or sink.guard)
            if is_plain and (field := scope.record_field(sink.indices[0], sink.value.dtype)):
                groups[sink.target, *field[:2]][field[2]] = sink
        done: set[Sink] = set()
        for (target, _, step), fields in groups.items():
            places = range(min(fields), min(fields) + step)
            if sorted(fields) == list(places):
                pointer = scope.address(scope.operands.arrays[target], fields[places[0]].indices[0])
                values = [scope.vector(fields[place].value) for place in places]
                scope.strip.store_records(values, pointer, target.dtype)
                done.update(fields.values())
        return done


def _is_matrix_product(sinks: list[Sink]) -> bool:
    """Whether all are sums of rows of reals, and some fill the rows of one matrix."""
    are_sums = all(sink.mode is Mode.SUM_ROWS and sink.value.dtype.kind == "f" for sink in sinks)
    return are_sums and len({sink.target for sink in sinks}) < len(sinks)


def _is_direct(load: Node) -> bool:
    """Whether a load needs no other value to be computed first."""
    return not any(node.kind in COMPUTED for node in nodes.walk(load.children))


def _is_arithmetic(nest: LoopNest) -> bool:
    """Whether the body is only instructions, with no loop or call of its own."""
    ops = [(node.data[0], node.args[0].dtype) for node in nest.nodes if node.kind is Kind.APPLY]
    ops += [(sink.kind, sink.value.dtype) for sink in nest.sinks if sink.kind]
    constants = [node.data for node in nest.nodes if node.kind is Kind.CONSTANT]
    if nest.folds or not all(map(cmath.isfinite, constants)):
        return False
    return all(
        name in _INLINE or (name in _INLINE_ON_REALS and dtype.kind != "c") for name, dtype in ops
    )


def _fused_products(nest: LoopNest) -> set[Node]:
    """The products of reals that only go into dot products, and so need not be rounded."""
    products = {
        sink.value
        for sink in nest.sinks
        if sink.loose and sink.value.dtype.kind == "f" and sink.value.kind is Kind.APPLY
        if sink.value.data[0] == "multiply"
    }
    products -= {child for node in nest.nodes for child in node.children}
    return products - {root for sink in nest.sinks if not sink.loose for root in sink.roots}


def _can_warn(kind: str, dtype: DType) -> bool:
    return dtype.kind in "fc" or kind not in ("add", "subtract", "multiply")


def _scan_start(sink: Sink, lanes: int | None) -> Any:
    """A value that leaves the first element as it is, even a negative zero."""
    dtype = sink.value.dtype
    start = nodes.identity(sink.kind, dtype).data
    is_float_sum = sink.kind == "add" and dtype.kind in "fc"
    return simd.constant(dtype, -start if is_float_sum else start, lanes)


def _put(scope: Scope, sink: Sink, value: Any, results: dict[Value, Any]) -> None:
    assert sink.target is not None
    if isinstance(sink.target.type, Array):
        scope.store(value, scope.operands.arrays[sink.target], sink.indices[0], sink.guard)
    else:
        results[sink.target] = value


def deliver(scope: Scope, sink: Sink, accumulator: Accumulator, results: dict[Value, Any]) -> Any:
    """Write a finished reduction to its target, which may be one of the kernel's results."""
    assert sink.target is not None
    _put(scope, sink, value := accumulator.result(sink.target.dtype), results)
    return value
