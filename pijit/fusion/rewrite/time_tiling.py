"""Time tiling: runs many iterations of a loop on one tile of its arrays before the next tile.

The tile then stays in the cache, and threads meet once in many iterations.

    body():                                 body():
      kernel {for i0 < n:                     %count = minimum (%steps - %k), 7669
        store x[i0] <- x[i0] * 0.5}    =>     kernel {%count times, adding 1 to %k:
      jump header(%k + 1)                       for i0 < n: store x[i0] <- x[i0] * 0.5}
                                              jump header(%k + %count)

The loop remains, with its safepoint, and `%count` fills a few milliseconds. Code generation puts
the loop over tiles outside the repeats.

That interchange is sound if each row depends on itself alone: every access to a written array has
the same index on one axis, which only the nests' outermost loop moves. Arrays that may alias are
tested first, with an exit. Checks must be loop-invariant, and come before any visible write.

A stencil, whose rows read their neighbours, is tiled if it can be skewed (`skewing.py`). Its body
may also store single elements, and swap two arrays.

Only a counted loop with a step of one and a body of one block is tiled.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Sequence

from pijit.errors import Reason
from pijit.fusion import cost
from pijit.fusion.cpu_schedule import CpuSchedule, Skew
from pijit.fusion.lower.index_maps import integer
from pijit.fusion.rewrite.skewing import DoubleBuffer, Skewer, double_buffered
from pijit.ir.analysis.aliases import Aliases, viewed
from pijit.ir.analysis.control_flow import Loop, control_flow
from pijit.ir.analysis.induction import induction_of
from pijit.ir.builder import Builder, constant
from pijit.ir.graph import Exit, Graph, Op, Value
from pijit.ir.kernel import expr as nodes
from pijit.ir.kernel.expr import AXES, ONE, Kind, Node
from pijit.ir.kernel.nest import Kernel, LoopNest, Mode, Repeat, Sink
from pijit.ir.matching import made_by
from pijit.ir.ops import OPS, Effect
from pijit.ir.traits import can_warn
from pijit.ir.types import INT, Array, Scalar
from pijit.settings import Optimisation
from pijit.target import Target

Sizes = dict[tuple[Value, int], Node]
Pairs = list[tuple[Value, Value]]


class _Declined(Exception):  # noqa: N818
    """The loop stays as it is."""


def _require(condition: object) -> None:
    if not condition:
        raise _Declined


def tile_time_loops(graph: Graph, aliases: Aliases, target: Target) -> None:
    for loop in control_flow(graph).loops:
        if len(loop.blocks) == 2 and any(op.name == "kernel" for op in loop.blocks[1].ops):
            with contextlib.suppress(_Declined):
                _TimeTiler(graph, loop, aliases, target).run()


class _TimeTiler:
    """Nothing is changed until nothing more can be declined."""

    def __init__(self, graph: Graph, loop: Loop, aliases: Aliases, target: Target) -> None:
        self.graph, self.aliases, self.target = graph, aliases, target
        self.header, self.body = loop.blocks
        self.builder = Builder(graph, self.body)
        _require([op.name for op in self.header.ops[:-2]] == ["poll"] and len(self.body.edges) == 1)
        counter = induction_of(loop)
        if counter is None or counter.inclusive or abs(counter.step) != 1 or self.body.parameters:
            raise _Declined
        self.index, self.limit, self.step = counter.index, counter.limit, counter.step
        arguments = self.body.edges[0].arguments
        self.following = dict(zip(self.header.parameters, arguments, strict=True))
        _require(self.limit not in self.following)
        _require(self.header.ops[1].results == self.header.terminator.operands)
        # The scalars that follow from the induction variable, as expressions of it.
        self.varying = {self.index: nodes.scalar(self.index)}
        self.invariant: list[Op] = []
        self.kernels: list[Kernel] = []
        self.nests: list[LoopNest] = []
        self.positions: dict[Op, int] = {}  # of each kernel's first nest
        self.is_nested, self.preheader = loop.parent is not None, loop.preheader
        self.trips = counter.trip_count
        self.written = {array for op in self.body.ops for array in _targets(op)}
        # Each element that is loaded from a written array, and how many nests come before that.
        self.loads: dict[Node, int] = {}

    def run(self) -> None:
        for op in self.body.ops[:-1]:
            self._classify(op)
        _require(self._keeps_warnings(self.nests))
        sizes = {key: size for kernel in self.kernels for key, size in kernel.sizes.items()}
        try:
            self._tile(list(self.nests), sizes)
        except _Declined:
            _require(Optimisation.TIME_SKEWING.is_on)
            self._skew(sizes)

    def _tile(self, nests: list[LoopNest], sizes: Sizes) -> None:
        _require(not any(op.attrs["schedule"].lag for op in self.body.ops if op.name == "kernel"))
        _require(all(n.split == 0 and n.extents[0] is nests[0].extents[0] for n in nests))
        _require(_is_worthwhile(nests, self.target) and self._reuses_memory(nests))
        copies = self._carry_in_place(nests, sizes)
        nests = [*copies, *nests]
        written = {sink.target for nest in nests for sink in nest.sinks if sink.target}
        _require(all(_keeps_to_its_rows(array, nests, self.index) for array in written))
        self._begin(self._must_be_apart(nests, written))
        self._emit(nests, sizes, _most_iterations(self.builder, nests, self.target), len(copies))

    def _reuses_memory(self, nests: Sequence[LoopNest]) -> bool:
        """Whether an iteration comes back to an element of the one before, or to its cache line."""
        scratch = {array for kernel in self.kernels for array in kernel.temporaries}
        arrays = (
            item for nest in nests for item in nest.accesses.items() if item[0] not in scratch
        )
        places = [nodes.walk(access.indices) for _, accesses in arrays for access in accesses]
        stays = any(nodes.scalar(self.index) not in parts for parts in places)
        return stays or any(map(cost.is_strided, nests))

    def _skew(self, sizes: Sizes) -> None:
        _require(not any(kernel.temporaries for kernel in self.kernels))
        _require(self.trips is None or self.trips >= self.target.skewed_steps[0])
        nests, swapped, spare = self.nests, self._swapped(), None
        lagging = [op for op in self.body.ops if op.name == "kernel" and op.attrs["schedule"].lag]
        if len(lagging) == 1 and not swapped and (spare := self._spare_for(*lagging)):
            nests, swapped = spare.nests, (spare.array, spare.copy)
        skewer, once = Skewer(nests, self.index, swapped), 1 if spare else 0
        if (skew := skewer.skew(once)) is None:
            raise _Declined
        moving = [n for n, trail in zip(skewer.nests, skew.trails, strict=True) if trail.moves]
        _require(moving and all(nest.split == 0 for nest in moving))
        main = max(moving, key=lambda nest: (len(nest.extents), cost.most_work(nest)))
        arrays = len({array for nest in moving for array in nest.accesses})
        _require(self._repays_skewing(main, arrays * skew.period))
        apart = self._must_be_apart(skewer.nests, {*self.written, *swapped})
        self._hoist_temporaries(spare, is_needed=bool(lagging))
        self._begin([pair for pair in apart if not (spare and spare.copy in pair)], swapped)
        steps = _most_steps(self.builder, main, arrays, skew, self.target)
        self._emit(skewer.nests, sizes, steps, once, swapped, skew)

    def _spare_for(self, stencil: Op) -> DoubleBuffer | None:
        position = self.positions[stencil]
        array = self.nests[position + 1].sinks[0].target
        is_outer = array is not None and array not in self.body.definitions()
        return double_buffered(self.nests, position) if is_outer and not self.loads else None

    def _hoist_temporaries(self, spare: DoubleBuffer | None, is_needed: bool) -> None:
        """A stencil in place that is not skewed touches little of its temporary, so now that all
        is used, fresh pages for each run would cost more than skewing saves."""
        made = [op for op in self.invariant if op.name == "empty"]
        fixed = [op for op in made if None not in op.result.array.shape]
        _require(self.preheader and (spare or not is_needed or fixed == made))
        assert self.preheader
        builder, last = Builder(self.graph, self.preheader), self.preheader.ops.pop()
        unused = [spare.temporary.op] if spare else []
        self.preheader.ops += [op for op in fixed if op not in unused]
        self.invariant = [op for op in self.invariant if op not in fixed + unused]
        if spare:
            type, sizes = spare.copy.array, builder.sizes(spare.array)
            builder.value("empty", *sizes, dtype=type.dtype, order=type.order)
            spare.copy.op = self.preheader.ops[-1]
            spare.copy.op.results = (spare.copy,)
        self.preheader.ops.append(last)

    def _swapped(self) -> tuple[Value, ...]:
        """The only variables that the loop may carry are two arrays alike, which change places."""
        carried = tuple(a for a, b in self.following.items() if a is not b and a is not self.index)
        if not carried:
            return ()
        first, last = carried[0], carried[-1]
        _require([self.following[value] for value in carried] == [last, first])
        _require(isinstance(first.type, Array) and first.type.is_packed and first.type == last.type)
        _require(self.graph.speculative)
        used = {array for nest in self.nests for array in nest.accesses}
        _require(used.issuperset(carried))
        for op in self.invariant:
            is_symmetric = op.name == "size" or (op.name == "overlaps" and used >= {*op.operands})
            _require(is_symmetric or not set(carried).intersection(op.operands))
        return carried

    def _repays_skewing(self, main: LoopNest, rows_in_step: int) -> bool:
        """An outer loop whose body is small may be threaded instead, which a skewed one cannot."""
        target, extents = self.target, [extent.number for extent in main.extents]
        rows, *others = extents
        if rows is None or None in others:
            return len(extents) <= 2 and not self.is_nested
        if self.is_nested and cost.most_work(main) < target.threaded_work:
            return False
        row = math.prod(filter(None, others))
        fewest = target.skewed_elements if others else target.skewed_vector_elements
        band = 2 * target.skewed_steps[0] * rows_in_step * row
        return rows * row >= fewest and band <= min(target.widest_band_elements, rows * row)

    def _carry_in_place(self, nests: list[LoopNest], sizes: Sizes) -> list[LoopNest]:
        """Update each loop-carried array in place. Gives the nests that make the first copies."""
        carried = {a: b for a, b in self.following.items() if a is not b and a is not self.index}
        _require(len(set(carried.values())) == len(carried))
        measured = {viewed(value) for op in self.invariant for value in op.operands}
        measured.update(value for nest in nests for value in nest.operands)
        copies = []
        for before, after in carried.items():
            _require(made_by(after, "empty") in self.invariant)
            _require(before not in measured or _has_same_shape(before, after, sizes))
            copies += _in_place(nests, before, after)
        arrays = [array for nest in nests for array in nest.accesses]
        _require(carried.keys().isdisjoint(map(viewed, [*arrays, *self._loaded()])))
        return copies

    def _loaded(self) -> list[Value]:
        """The arrays from which the loop reads single elements."""
        return [op.operands[0] for op in self.body.ops if op.name == "load"]

    def _classify(self, op: Op) -> None:
        is_varying = any(value in self.varying for value in op.operands)
        is_changing = op.name == "load" and op.operands[0] in {*self.written, *self.following}
        if op.name == "kernel":
            self.kernels.append(kernel := op.attrs["kernel"])
            _require(not kernel.outputs)
            self.positions[op] = len(self.nests)
            for nest in kernel.nests:
                self._add(nest)
        elif op.name == "store":
            array, value, *indices = op.operands
            place = tuple(map(integer, indices))
            self._add(LoopNest((), (Sink(Mode.STORE, nodes.scalar(value), array, place),)))
        elif is_varying or is_changing:
            _require(not op.exit and len(op.results) == 1 and isinstance(op.result.type, Scalar))
            self.varying[op.result] = self._node(op)
            if is_changing:
                _require(
                    self.loads.setdefault(self.varying[op.result], len(self.nests))
                    == len(self.nests)
                )
        else:
            is_scalar = OPS[op.name].elementwise and isinstance(op.result.type, Scalar)
            is_plain = op.name in ("size", "empty", "load", "check", "bound", "overlaps")
            _require(is_scalar or is_plain or Effect.VIEW in OPS[op.name].effect)
            at_header = self.header.ops[0].exit
            restarts = op.exit and at_header and op.exit.snapshot is at_header.snapshot
            _require(restarts or not (op.exit and self.nests))
            self.invariant.append(op)

    def _node(self, op: Op) -> Node:
        _require(op.name == "load" or OPS[op.name].elementwise)
        operands = op.operands[1:] if op.name == "load" else op.operands
        args = [self.varying.get(value) or nodes.scalar(value) for value in operands]
        if op.name == "load":
            indices = [self.varying.get(value) or integer(value) for value in operands]
            return nodes.load(op.operands[0], indices)
        _require(op.result.dtype.kind == "f" or not can_warn(op))
        if op.result.type == INT and op.name in ("add", "subtract"):
            return nodes.add(*args) if op.name == "add" else nodes.subtract(*args)
        attrs = {key: item for key, item in op.attrs.items() if key != "dtype"}
        return nodes.apply(op.name, op.result.dtype, *args, **attrs)

    def _add(self, nest: LoopNest) -> None:
        """Take a nest in terms of the counter. An element that may change is loaded by the nest
        that follows its load, which must be one that only stores an element."""
        scalars = {nodes.scalar(value): node for value, node in self.varying.items()}
        _require(scalars.keys().isdisjoint(nodes.walk(nest.extents)))
        _require(all(hazard.apart is None for hazard in nest.hazards))
        _require(not any(sink.mode is Mode.SUM_ROWS for sink in nest.sinks))
        _require(not nest.signed_sums)
        brought = nodes.walk(scalars[node] for node in nest.nodes if node in scalars)
        places = {self.loads[node] for node in brought if node in self.loads}
        _require(not places or (places == {len(self.nests)} and not nest.extents))
        self.nests.append(nest.rewritten(lambda node: scalars.get(node, node)))

    def _keeps_warnings(self, nests: Sequence[LoopNest]) -> bool:
        """A scalar that may warn must still be computed, which takes a row that uses it."""
        filled = [nest for nest in nests if not nest.extents or nest.extents[0].number]
        used = {node for nest in filled for node in nest.nodes}
        return all(node in used for node in self.varying.values() if nodes.can_warn(node))

    def _must_be_apart(self, nests: Sequence[LoopNest], written: set[Value]) -> Pairs:
        loaded = self._loaded()
        _require(written.isdisjoint(op.operands[0] for op in self.invariant if op.name == "load"))
        scratch = {array for kernel in self.kernels for array in kernel.temporaries}
        arrays = dict.fromkeys([*(array for nest in nests for array in nest.accesses), *loaded])
        made = {op.result for op in self.invariant if op.name == "empty"} | scratch
        pairs = []
        for a, b in itertools.combinations(arrays, 2):
            if a in written or b in written:
                _require(viewed(a) is not viewed(b))
                if made.isdisjoint(map(viewed, (a, b))) and self.aliases.may_alias(a, b):
                    pairs.append((a, b))
        _require(self.graph.speculative or not pairs)
        return pairs

    def _begin(self, apart: Pairs, alike: Sequence[Value] = ()) -> None:
        """Start the body anew, with the tests that some arrays are apart, and some of one shape."""
        self.jump, builder = self.body.terminator, self.builder
        builder.where = next(op.where for op in self.body.ops if op.name == "kernel")
        self.body.ops = list(self.invariant)
        at_header = self.header.ops[0].exit
        assert at_header is not None
        exit = Exit(at_header.snapshot, Reason.HOISTED, builder.where, at_header.site)
        for pair in apart:
            is_apart = builder.value("logical_not", builder.value("overlaps", *pair))
            builder.emit("check", is_apart, exit=exit)
        for pair in zip(*map(builder.sizes, alike), strict=True):
            builder.emit("check", builder.value("equal", *pair), exit=exit)

    def _emit(
        self,
        nests: Sequence[LoopNest],
        sizes: Sizes,
        most: Value,
        once: int = 0,
        swapped: tuple[Value, ...] = (),
        skew: Skew | None = None,
    ) -> None:
        builder = self.builder
        low, high = (self.index, self.limit) if self.step > 0 else (self.limit, self.index)
        left = builder.value("subtract", high, low)
        count = builder.value("minimum", left, most)
        count = builder.value("maximum", count, constant(1))
        if swapped:  # after an odd number of steps, the arrays are where one would leave them
            count = builder.value("subtract", count, constant(1))
            count = builder.value("bitwise_or", count, constant(1))
        scratch = tuple(array for kernel in self.kernels for array in kernel.temporaries)
        operands = [value for nest in nests for value in nest.operands if value not in scratch]
        kernel = Kernel(
            tuple(nests),
            tuple(dict.fromkeys([*operands, self.index, count])),
            lines=frozenset().union(*(kernel.lines for kernel in self.kernels)),
            operations=sum(kernel.operations for kernel in self.kernels),
            sizes=sizes,
            repeat=Repeat(self.index, self.step, count, once, swapped),
        )
        schedule = CpuSchedule(is_large=True, skew=skew)
        builder.emit("kernel", *kernel.inputs, kernel=kernel, schedule=schedule)
        advanced = builder.value("add" if self.step > 0 else "subtract", self.index, count)
        self.body.edges[0].arguments = tuple({**self.following, self.index: advanced}.values())
        self.body.ops.append(self.jump)


def _targets(op: Op) -> list[Value]:
    if op.name != "kernel":
        return [op.operands[0]] if op.name == "store" else []
    sinks = [sink for nest in op.attrs["kernel"].nests for sink in nest.sinks]
    return [sink.target for sink in sinks if sink.target]


def _most_steps(builder: Builder, main: LoopNest, arrays: int, skew: Skew, target: Target) -> Value:
    """The steps of one run of a skewed kernel. Each widens a band by twice the period."""
    rows, *others = main.extents
    row = _value_of(
        builder, nodes.linear([(functools.reduce(nodes.multiply, others, ONE), arrays)])
    )
    row, rows_in_all = builder.value("maximum", row, constant(1)), _value_of(builder, rows)
    cached = builder.value("floor_divide", constant(target.band_elements), row)
    shared = builder.value("floor_divide", rows_in_all, constant(target.fewest_bands))
    width = builder.value("minimum", cached, shared)
    steps = builder.value("floor_divide", width, constant(2 * skew.period))
    steps = builder.value("minimum", steps, _most_iterations(builder, [main], target))
    fewest, most = map(constant, target.skewed_steps)
    return builder.value("maximum", builder.value("minimum", steps, most), fewest)


def _most_iterations(builder: Builder, nests: Sequence[LoopNest], target: Target) -> Value:
    """The iterations of one run of the kernel. Heavy nests need few to hide memory's latency."""
    weight = sum(map(cost.weight, nests))
    fewest = max(min(target.memory_weight // weight, target.time_tile_iterations), 1)
    if (most_work := cost.most_work(*nests)) < math.inf:
        return constant(max(target.time_tile_work // int(most_work), fewest))
    parts = ((functools.reduce(nodes.multiply, s.extents), cost.weight(s)) for s in nests)
    work = builder.value("maximum", _value_of(builder, nodes.linear(parts)), constant(1))
    iterations = builder.value("floor_divide", constant(target.dynamic_time_tile_work), work)
    iterations = builder.value("minimum", iterations, constant(target.dynamic_time_tile_iterations))
    return builder.value("maximum", iterations, constant(fewest))


def _value_of(builder: Builder, size: Node) -> Value:
    """Compute a polynomial in sizes and scalars outside any kernel."""
    atoms, offset = nodes.terms(size)
    total: Value = constant(offset)
    for atom, coefficient in atoms.items():
        term: Value = constant(coefficient)
        for factor in nodes.factors(atom):
            value = builder.size(*factor.data) if factor.kind is Kind.SIZE else factor.data
            term = builder.value("multiply", term, value)
        total = builder.value("add", total, term)
    return total


def _is_worthwhile(nests: Sequence[LoopNest], target: Target) -> bool:
    """Whether the arrays outgrow the first cache, in which a strided element takes a whole line."""
    is_strided = any(map(cost.is_strided, nests))
    fewest = target.time_tiled_strided_elements if is_strided else target.time_tiled_elements
    return any(cost.most_work(nest) >= fewest * cost.weight(nest) for nest in nests)


def _keeps_to_its_rows(array: Value, nests: Sequence[LoopNest], counter: Value) -> bool:
    """Whether every access has, on one axis, the same index, which only the outer loop moves."""
    accesses = [access.indices for nest in nests for access in nest.accesses.get(array, ())]
    for first, *others in zip(*accesses, strict=False):
        slope, parts = nodes.slope(first, AXES[0]), nodes.walk([first])
        is_invariant = nodes.scalar(counter) not in parts and not any(part.array for part in parts)
        is_row = first.axes == AXES[0].axes and slope is not None and bool(slope.number)
        if is_row and is_invariant and all(index is first for index in others):
            return True
    return False


def _has_same_shape(a: Value, b: Value, sizes: Sizes) -> bool:
    pairs = enumerate(zip(a.array.shape, b.array.shape, strict=True))
    return all(
        m == n if m or n else sizes.get((a, k), a) is sizes.get((b, k)) for k, (m, n) in pairs
    )


def _in_place(nests: list[LoopNest], before: Value, after: Value) -> list[LoopNest]:
    """Have the loop nests read `after` in place of `before`, its value from the iteration before.
    Gives the loop nest, if one is needed, that first copies it there."""
    readers = [n for n, nest in enumerate(nests) if before in nest.accesses]
    if not readers:
        return []
    writers = [n for n, nest in enumerate(nests) if any(s.target is after for s in nest.sinks)]
    _require(len(writers) == 1 and readers[-1] <= writers[0])
    writer = nests[writers[0]]
    sinks = [sink for sink in writer.sinks if sink.target is after]
    places = {sink.indices for sink in sinks}
    _require(all(sink.mode is Mode.STORE and not sink.scattered for sink in sinks))
    for reader in (nests[n] for n in readers):
        _require(reader.extents == writer.extents)
        _require(all(a.indices in places and not a.sink for a in reader.accesses[before]))

    def in_place(node: Node) -> Node:
        return nodes.load(after, node.args, node.guard) if node.array is before else node

    for n in readers:
        nests[n] = nests[n].rewritten(in_place)
    copies = [Sink(Mode.STORE, nodes.load(before, s.indices), after, s.indices) for s in sinks]
    return [LoopNest(writer.extents, tuple(copies))]
