"""Builds the loop nest of each op that is not inlined: loop order, unrolling and sinks."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from pijit.fusion import cost
from pijit.fusion.lower import small_linalg
from pijit.fusion.lower.element_expr import (
    ElementBuilder,
    Indices,
    combined,
    errors_of,
    every_index,
    kind_of,
)
from pijit.fusion.lower.forms import (
    EXPRESSIONS,
    Form,
    count,
    is_skinny_product,
    moving_axes,
    reduced_axes,
)
from pijit.fusion.lower.index_maps import Sizes, locate
from pijit.ir.graph import Op, Value
from pijit.ir.kernel import expr as nodes
from pijit.ir.kernel.expr import AXES, ONE, ZERO, Kind, Node
from pijit.ir.kernel.nest import LoopNest, Mode, Sink
from pijit.ir.ops.table import ROUTINE_WORK
from pijit.ir.types import FLOAT, Array
from pijit.settings import Optimisation
from pijit.target import Target

Body = Callable[[ElementBuilder, list[Node]], Sink]


def _order(value: Value) -> list[int]:
    return list(value.type.order) if isinstance(value.type, Array) else []


class NestBuilder:
    """Makes a block's loop nests. `used` gathers the ops that went into them."""

    def __init__(self, inlined: Mapping[Op, Form], target: Target) -> None:
        self.sizes = Sizes()
        self.used: set[Op] = set()
        self._inlined, self._target = inlined, target
        self._unrolled_arrays: set[Value | None] = set()

    def of(self, op: Op, form: Form) -> list[LoopNest]:
        if op.name == "concatenate" and not _is_short(op, self._target):
            return self._concatenate(op)
        if form in EXPRESSIONS:
            return [self._store(op.result, lambda build, at: build.computed(op, form, at))]
        rules: dict[Form | str, Callable[[Op], list[LoopNest]]] = {
            Form.ROWS: self._rows,
            Form.COLUMNS: self._columns,
            Form.PAIRS: self._pairs,
            Form.SPREAD: self._spread,
            "assign": lambda op: [self.copy(*op.operands)],
            "scatter": self._scatter,
            "scan": self._scan,
            "compress": self._compress,
        }
        return rules[op.name if form is Form.OTHER else form](op)

    def copy(
        self, target: Value, source: Value, mask: Value | None = None, like: Value | None = None
    ) -> LoopNest:
        """Do an `assign`, to an array whose sizes are its own or those of `like`."""
        return self._store(target, lambda build, at: build.at(source, at), mask, like)

    def _shape(self, value: Value) -> list[Node]:
        return [self.sizes.of(value, axis) for axis in sorted(_order(value))]

    def _store(
        self,
        target: Value,
        element: Callable[[ElementBuilder, Indices], Node],
        mask: Value | None = None,
        like: Value | None = None,
    ) -> LoopNest:
        def body(build: ElementBuilder, at: list[Node]) -> Sink:
            place = locate(target, at) if isinstance(target.type, Array) else (target, ())
            guard = None if mask is None else build.at(mask, at)
            return Sink(Mode.STORE, element(build, at), *place, guard=guard)

        return self._elementwise(self._shape(like or target), _order(target), body)

    def _loops(
        self, shape: Sequence[Node], looped: Sequence[int]
    ) -> tuple[ElementBuilder, tuple[Node, ...], tuple[Node, ...]]:
        """For loops over these axes: a builder, their extents, and the index on every axis."""
        extents, counters = tuple(shape[a] for a in looped), dict(zip(looped, AXES, strict=False))
        at = tuple(counters.get(axis, ZERO) for axis in range(len(shape)))
        return ElementBuilder(self._inlined, self.sizes, extents, self.used), extents, at

    def _nest(
        self, shape: Sequence[Node], order: Sequence[int], body: Body, unrolled: int = 0
    ) -> LoopNest:
        """Loops over the axes in `order`, of which the last few are unrolled."""
        moving = [axis for axis in order if shape[axis] is not ONE]
        looped, written = moving[: len(moving) - unrolled], moving[len(moving) - unrolled :]
        build, extents, at = self._loops(shape, looped)
        sinks = []
        for numbers in every_index([shape[axis].number for axis in written]):
            fixed = dict(zip(written, numbers, strict=True))
            sinks.append(body(build, [fixed.get(axis, index) for axis, index in enumerate(at)]))
        return LoopNest(extents, tuple(sinks))

    def _elementwise(self, shape: Sequence[Node], order: Sequence[int], body: Body) -> LoopNest:
        rolled = self._nest(shape, order, body)
        if not rolled.extents or rolled.folds:
            return rolled
        elements = count(extent.number for extent in rolled.extents)
        most = self._target.unrolled_axis if _is_long(rolled) else self._target.unrolled_elements
        if elements <= most:
            return self._nest(shape, order, body, len(rolled.extents)) if elements else rolled
        # Beside a nest that is unrolled, this one should be too, so that they can fuse.
        arrays = (
            [sink.target for sink in rolled.sinks] if rolled.overwrites_input else rolled.accesses
        )
        has_partner = not self._unrolled_arrays.isdisjoint(arrays)
        if not _wastes_lanes(rolled, self._target, may_join=not has_partner):
            return rolled
        self._unrolled_arrays.update(sink.target for sink in rolled.sinks)
        return self._nest(shape, order, body, 1)

    def _concatenate(self, op: Op) -> list[LoopNest]:
        axis, start, nests = op.attrs["axis"], ZERO, []
        for piece in op.operands[1:]:

            def body(build: ElementBuilder, at: list[Node], piece: Value = piece) -> Sink:
                shifted = [*at[:axis], nodes.add(at[axis], start), *at[axis + 1 :]]  # noqa: B023
                return Sink(Mode.STORE, build.at(piece, at), op.result, tuple(shifted))

            nests.append(self._elementwise(self._shape(piece), _order(op.result), body))
            start = nodes.add(start, self.sizes.of(piece, axis))
        return nests

    def _reduction(self, op: Op, mode: Mode) -> tuple[list[Node], Body]:
        """The sizes of the result's axes and then of the reduced ones, and the body over them."""
        kept = self._shape(op.result)
        level = sum(size is not ONE for size in kept)

        def body(build: ElementBuilder, at: list[Node]) -> Sink:
            term, indices = build.term(op, at[: len(kept)], at[len(kept) :]), tuple(at[: len(kept)])
            is_loose = op.name == "matmul"
            kind, errors = kind_of(op), errors_of(op)
            return Sink(mode, term, op.result, indices, kind, level, errors, loose=is_loose)

        return kept + [self.sizes.of(op.operands[0], axis) for axis in reduced_axes(op)], body

    def _rows(self, op: Op) -> list[LoopNest]:
        shape, body = self._reduction(op, Mode.FOLD)
        order = _order(op.result)
        order += range(len(order), len(shape))
        rolled = self._nest(shape, order, body)
        if len(reduced_axes(op)) == 1 or not _wastes_lanes(rolled, self._target):
            return [rolled]
        unrolled = self._nest(shape, order, body, 1)
        value = combined(op, [sink.value for sink in unrolled.sinks])
        return [LoopNest(unrolled.extents, (replace(unrolled.sinks[0], value=value),))]

    def _columns(self, op: Op) -> list[LoopNest]:
        is_skinny = op.name == "matmul" and is_skinny_product(op, self._target)
        sums_rows = is_skinny or (op.name == "matmul" and len(moving_axes(op.result.array)) == 1)
        shape, body = self._reduction(op, Mode.SUM_ROWS if sums_rows else Mode.UPDATE)
        rank = op.result.array.ndim
        if is_skinny:  # each row of the result has a sink, and they share the loads of the matrix
            return [self._nest(shape, [rank, 1, 0], body, unrolled=1)]
        if op.name == "matmul":
            moving = moving_axes(op.result.array)
            order = [*moving[:-1], rank, moving[-1]]
        else:
            source, reduced = op.operands[0].array, reduced_axes(op)
            kept = [axis for axis in range(source.ndim) if axis not in op.attrs["axes"]]
            order = [(kept + reduced).index(axis) for axis in moving_axes(source)]
        if sums_rows:
            return [self._nest(shape, order, body)]
        start = nodes.identity(kind_of(op), op.result.dtype)
        return [self._store(op.result, lambda *_: start), self._nest(shape, order, body)]

    def _pairs(self, op: Op) -> list[LoopNest]:
        shape, body = self._reduction(op, Mode.UPDATE)
        kept = sorted(moving_axes(op.result.array), key=lambda n: -count([shape[n].number]))
        start = nodes.identity(kind_of(op), op.result.dtype)
        nest = self._nest(shape, [op.result.array.ndim, *kept], body, unrolled=1)
        return [self._store(op.result, lambda *_: start), nest]

    def _spread(self, op: Op) -> list[LoopNest]:
        shape, body = self._reduction(op, Mode.FOLD)
        rank = len(shape) - 1
        nest = self._nest(shape, [rank, *range(rank)], body, len(moving_axes(op.result.array)))
        return [LoopNest(nest.extents, tuple(replace(sink, level=0) for sink in nest.sinks))]

    def _scatter(self, op: Op) -> list[LoopNest]:
        target, source, *picks = op.operands
        rank, kind = picks[0].array.ndim, op.attrs.get("kind", "")

        def body(build: ElementBuilder, at: list[Node]) -> Sink:
            place = locate(target, [*(build.at(pick, at[:rank]) for pick in picks), *at[rank:]])
            mode, value = Mode.UPDATE if kind else Mode.STORE, build.at(source, at)
            return Sink(mode, value, *place, kind, errors=errors_of(op), scattered=True)

        shape = self._shape(picks[0]) + self._shape(target)[len(picks) :]
        return [self._nest(shape, range(len(shape)), body)]

    def _scan(self, op: Op) -> list[LoopNest]:
        source, axis = op.operands[0], op.attrs["axis"]
        if self.sizes.of(source, axis) is ONE:
            return [self.copy(op.result, source)]

        def body(build: ElementBuilder, at: list[Node]) -> Sink:
            value, level = build.at(source, at), at[axis].data
            return Sink(Mode.SCAN, value, op.result, tuple(at), kind_of(op), level, errors_of(op))

        return [self._nest(self._shape(source), _order(op.result), body)]

    def _compress(self, op: Op) -> list[LoopNest]:
        source, mask, _ = op.operands
        shape = self._shape(source)
        # The rows are counted by the outermost loop, so it stays even if it has one iteration.
        axes = [0, *(axis for axis in range(1, len(shape)) if shape[axis] is not ONE)]
        build, extents, at = self._loops(shape, axes)
        sink = Sink(Mode.KEEP, build.at(source, at), op.result, at, guard=build.at(mask, at[:1]))
        return [LoopNest(extents, (sink,))]

    def linalg(self, op: Op, trusted: Value) -> LoopNest:
        """The op's result, and whether it stands. The loops run over a stack, so that each lane
        has a matrix of its own. NumPy too always works in float64."""
        result, rank = op.result, op.operands[0].array.ndim - 2
        shape = self._shape(result)[:rank]
        looped = [axis for axis in range(rank) if shape[axis] is not ONE]
        build, extents, stack = self._loops(shape, looped)

        def places(value: Value) -> list[tuple[Node, ...]]:
            sizes = value.type.shape[rank:] if isinstance(value.type, Array) else ()
            return [(*stack, *at) for at in every_index(sizes)]

        def read(value: Value) -> small_linalg.Matrix:
            flat = [nodes.apply("cast", FLOAT.dtype, build.at(value, at)) for at in places(value)]
            width = len(flat) // (side := value.array.shape[rank] or 1)
            return [flat[n * width : (n + 1) * width] for n in range(side)]

        rows, test = small_linalg.ROUTINES[op.attrs["name"]](*map(read, op.operands))
        sinks = [
            Sink(Mode.STORE, nodes.apply("cast", result.dtype, value), result, at)
            for value, at in zip(itertools.chain(*rows), places(result), strict=True)
        ]
        verdict = Sink(Mode.FOLD, test, trusted, kind="logical_and")
        return LoopNest(extents, (*sinks, verdict if extents else Sink(Mode.STORE, test, trusted)))


def _is_short(op: Op, target: Target) -> bool:
    """Whether a concatenation's axis will be unrolled, so that one loop nest can write it all."""
    result, axis = op.result.array, op.attrs["axis"]
    if moving_axes(result)[-1:] == [axis] and count([result.shape[axis]]) <= target.unrolled_axis:
        return True
    return count(result.shape) <= target.unrolled_elements


def _is_long(nest: LoopNest) -> bool:
    inner = AXES[len(nest.extents) - 1].axes
    return any(
        node.kind is Kind.APPLY and node.axes & inner and cost.node_weight(node) >= ROUTINE_WORK
        for node in nest.nodes
    )


def _wastes_lanes(nest: LoopNest, target: Target, may_join: bool = True) -> bool:
    """Whether the innermost loop is short, and cannot be joined to the long one around it."""
    if len(nest.extents) < 2 or nest.folds or not Optimisation.SHORT_AXIS_UNROLLING.is_on:
        return False
    outer, inner = (count([extent.number]) for extent in nest.extents[-2:])
    is_light = len(nest.nodes) <= target.light_nodes and not _is_long(nest)
    longest = target.unrolled_light_axis if is_light else target.unrolled_axis
    if not 0 < inner <= longest or outer < 4 * inner:
        return False
    if not may_join:
        return True
    pair = AXES[len(nest.extents) - 2], AXES[len(nest.extents) - 1]
    bits = pair[0].axes | pair[1].axes
    accesses = [(sink.target, sink.indices) for sink in nest.sinks]
    for node in nest.nodes:
        if node.kind is Kind.LOAD:
            accesses.append((node.data, node.args))
        elif any(child in pair for child in node.children):
            return True
    return any(sink.value in pair for sink in nest.sinks) or not all(
        _is_contiguous(array, indices, pair, inner)
        for array, indices in accesses
        if array is not None and any(index.axes & bits for index in indices)
    )


def _is_contiguous(array: Value, indices: Indices, pair: Indices, inner: float) -> bool:
    axes = moving_axes(array.array)[-2:]
    return (
        [indices[axis] for axis in axes] == list(pair)
        and array.array.shape[axes[-1]] == inner
        and axes[0] in array.array.packed_axes
    )
