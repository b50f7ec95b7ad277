"""SPMD lowering: writes a segment, the one graph that every shard runs between two exchanges.

It works backwards from the region of each result that a shard owes. Each op's signature says what
region of its operands that needs, down to the nodes that are in memory, which become the inputs.

    y = x[1:] - x[:-1], for a shard that owes y[low:high]

    b0(%right: float64[?], %left: float64[?]):      fed x[low + 1 : high + 1] and x[low:high]
      %y = subtract %right, %left
      return %y

Nodes never change, so a region may be computed by any number of shards, and each gets the elements
of the whole result. A shifted slice only moves the region that is asked of its operand, so halos
need no rule. A contracted axis gives partial results, which the plan combines. Sizes that differ
between shards or calls are inputs, so one graph serves them all.

An op that cannot be computed for the region that is asked, such as one with no signature, is not
inlined. It is computed in a segment of its own, and fetched.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pijit.errors import Location, Reason
from pijit.ir.builder import Builder, constant
from pijit.ir.graph import Block, Edge, Exit, Graph, Op, Snapshot, Value
from pijit.ir.ops import OPS
from pijit.ir.types import INT, OBJECT, Array, Scalar, count_dense, fresh, identity
from pijit.sharding.graph.loops import RolledLoop, check_equal
from pijit.sharding.graph.nodes import VIEWS, Node
from pijit.sharding.graph.splits import Grid, Region, Span, whole_region
from pijit.sharding.graph.trace import SMALL

_MOST_FINISHING_STEPS = 4


@dataclass(frozen=True)
class Fetch:
    """An input that is a region of a node in memory."""

    node: Node
    region: Region


@dataclass(frozen=True)
class Measure:
    """An input that is the length of a span, or its start."""

    span: Span
    is_start: bool = False


@dataclass(frozen=True)
class Output:
    """An input to which a region of one result is written."""

    result: int
    region: Region


Feed = Fetch | Measure | Output
Spans = Mapping[int, Span]


class SegmentBuilder:
    """`feeds` says what each input of the graph is. A shard may be run in several pieces, cut on
    each dimension of the grid at a multiple of its `unit`, or not at all where that is zero.
    """

    def __init__(self, grid: Grid, static_sizes: Collection[int]) -> None:
        self.grid, self.static_sizes = grid, static_sizes
        self.graph = Graph("segment")
        self.builder = Builder(self.graph)
        self.feeds: dict[Feed, Value] = {}
        self.readers: dict[Fetch, Location | None] = {}
        self.units = [1] * len(grid)
        self._pieces: dict[tuple[Node, Region], Value] = {}
        self.loops: dict[tuple[RolledLoop, tuple[Span, ...]], list[Value]] = {}

    def own_spans(self, node: Node) -> dict[int, Span]:
        """What a shard of the node's own grid covers."""
        spans = dict(enumerate(whole_region(node.shape)))
        return spans | {label: Span(n) for n, label in enumerate(node.domain)}

    def own_region(self, node: Node) -> Region:
        spans = self.own_spans(node)
        return tuple(spans[axis] for axis in range(len(node.shape)))

    def owed(self, node: Node) -> list[Value]:
        """A shard's part of the node, or its partial result."""
        if not node.is_fold:
            key = node, self.own_region(node)
            if key not in self._pieces:
                self._pieces[key] = self._compute(node, self.own_spans(node))
            return [self._pieces[key]]
        for dimension, label in enumerate(node.domain):
            if label < len(node.shape):
                self.units[dimension] = 0
        if node.name == "argreduce":
            return _best_and_index(self, node, self.own_spans(node))
        return [self._compute(node, self.own_spans(node))]

    def target(self, result: int, node: Node, is_packed: bool) -> Value:
        region = self.own_region(node)
        type = self._type(node, region, node.order if is_packed else node.order[-1:])
        return self._input(Output(result, region), type)

    def piece(self, node: Node, region: Region, reader: Node) -> Value:
        """Operands come first, from a stack: a chain of ops may be too long for recursion."""
        pending = [(node, region, reader)]
        while pending:
            each, part, user = pending[-1]
            if (each, part) in self._pieces:
                pending.pop()
            elif each.is_literal:
                self._pieces[each, part] = constant(each.value)
            elif (reads := self._reads(each, part)) is None:
                self._pieces[each, part] = self._fetch(each, part, user)
            elif missing := [r for r in reads if not r[0].stands_alone and r not in self._pieces]:
                pending += [(*read, each) for read in reversed(missing)]
            else:
                self._pieces[each, part] = self._inlined(each, part)
        return self._pieces[node, region]

    def _may_inline(self, node: Node, region: Region) -> bool:
        if node.stands_alone:
            return False
        if node.name in VIEWS or any(span.label is not None for span in region):
            return True
        # What every shard needs whole is computed once, and what is split is computed in shards.
        return not (self.grid or node.is_split) or node.name == "full" or _finishes_a_fold(node)

    def _reads(self, node: Node, region: Region) -> list[tuple[Node, Region]] | None:
        """What this region needs of each operand, or None if it cannot be computed here."""
        pinned = (region[axis].label is not None for axis in node.signature.pinned)
        if not self._may_inline(node, region) or any(pinned):
            return None
        spans, found = _uncropped(node, region), []
        for operand, reads in zip(node.operands, node.signature.reads, strict=True):
            if (part := self._region(operand, reads, spans)) is None:
                return None
            found.append((operand, part))
        return found

    def _inlined(self, node: Node, region: Region) -> Value:
        value = self._compute(node, spans := _uncropped(node, region))
        for axis, span in enumerate(region):
            if span != spans[axis]:
                bounds = self.start(span), self.length(span), constant(1)
                value = self.builder.value("slice", value, *bounds, axis=axis)
        return value

    def _compute(self, node: Node, spans: Spans) -> Value:
        return _EMITTERS.get(node.name, _same_op)(self, node, spans)

    def operand(self, node: Node, position: int, spans: Spans) -> Value:
        if position in node.signature.sizes:
            return self.length(spans[node.signature.sizes[position]])
        operand = node.operands[position]
        region = self._region(operand, node.signature.reads[position], spans)
        assert region is not None
        return self.piece(operand, region, node)

    def operands(self, node: Node, spans: Spans) -> list[Value]:
        return [self.operand(node, position, spans) for position in range(len(node.operands))]

    def _region(self, operand: Node, reads: Sequence[Span], spans: Spans) -> Region | None:
        found = [self._span(read, spans, n) for read, n in zip(reads, operand.shape, strict=True)]
        region = tuple(span for span in found if span)
        return region if len(region) == len(found) else None

    def _span(self, read: Span, spans: Spans, size: int) -> Span | None:
        """None if some shard would begin or end inside one of the operand's rows."""
        if read.label is None:
            return read
        if read.label not in spans:
            return Span(None, 0, size)
        span = spans[read.label]
        if read.table:
            assert span.label is not None
            self.units[span.label] = 0
            return replace(read, label=span.label)
        if (read.scale, read.offset, read.length) == (1, 0, 0):
            return span
        offset = span.offset * read.scale + read.offset
        length, scale = span.length * read.scale + read.length, span.scale * read.scale
        if span.table or offset.denominator != 1 or length.denominator != 1:
            return None
        if span.label is None:
            return Span(None, int(offset), max(int(length), 0))
        if any(cut % scale.denominator for cut in self.grid[span.label]):
            return None
        self.units[span.label] = math.lcm(self.units[span.label], scale.denominator)
        # Each shard works out its box from this, and a Fraction is many times slower than an int.
        return Span(span.label, int(offset), int(length), scale if scale % 1 else int(scale))

    def static(self, span: Span) -> int | None:
        is_static = span.label is None and span.length in self.static_sizes
        return span.length if is_static else None

    def length(self, span: Span) -> Value:
        if self.static(span) is not None:
            return constant(span.length)
        return self._input(Measure(replace(span, offset=0)), INT)

    def start(self, span: Span) -> Value:
        if span.label is None and not span.offset:
            return constant(0)
        return self._input(Measure(span, is_start=True), INT)

    def _input(self, feed: Feed, type: Any) -> Value:
        if feed not in self.feeds:
            self.feeds[feed] = self.builder.input(type)
        return self.feeds[feed]

    def _type(self, node: Node, region: Region, packed: Sequence[int]) -> Array:
        shape = tuple(map(self.static, region))
        return Array(node.dtype, shape, node.order, count_dense(shape, node.order, packed))

    def _fetch(self, node: Node, region: Region, reader: Node) -> Value:
        feed = Fetch(node, region)
        self.readers.setdefault(feed, reader.where)
        if not isinstance(node.type, Array):
            return self._input(feed, node.type)
        packed = []
        for axis in reversed(node.type.packed_axes if node.is_known else node.order):
            packed.append(axis)
            if region[axis] != Span(None, 0, node.shape[axis]):
                break
        return self._input(feed, replace(self._type(node, region, packed), writeable=False))

    def emit(self, node: Node, name: str, operands: Sequence[Value], /, **attrs: Any) -> Value:
        """The snapshot of an op that may exit holds only its line."""
        may_exit = node.failure or name in ("call_pure", "unbox")
        exit = _exit_at(node.where, node.failure or Reason.RAISE) if may_exit else None
        results = self.builder.emit(name, *operands, exit=exit, **attrs)
        return results[0] if results else constant(True)

    def copy(self, array: Value, order: Sequence[int]) -> Value:
        return self.builder.value("cast", array, dtype=array.dtype, order=tuple(order))

    def clamped(self, index: Value, size: int) -> Value:
        """A check of the indices may run beside this segment, not before it."""
        last = self.builder.value("subtract", self.length(Span(None, 0, size)), constant(1))
        at_most_last = self.builder.value("minimum", index, last)
        return self.builder.value("maximum", at_most_last, constant(0))


def _exit_at(where: Location | None, reason: Reason) -> Exit:
    return Exit(Snapshot((constant(where.line if where else 0),)), reason)


def _finishes_a_fold(node: Node) -> bool:
    """Whether this is a few steps on one small array, as in a mean: less work than a task."""
    for _ in range(_MOST_FINISHING_STEPS):
        is_simple = node.name in VIEWS or (node.name in OPS and OPS[node.name].elementwise)
        arrays = [operand for operand in node.operands if isinstance(operand.type, Array)]
        if node.is_split or node.nbytes > SMALL or not is_simple or len(arrays) != 1:
            return False
        if (node := arrays[0]).stands_alone:
            return not node.is_split and node.nbytes <= SMALL
    return False


def _uncropped(node: Node, region: Region) -> dict[int, Span]:
    whole = {axis: Span(None, 0, node.shape[axis]) for axis in node.signature.pinned}
    return dict(enumerate(region)) | whole


def _same_op(s: SegmentBuilder, node: Node, spans: Spans) -> Value:
    return s.emit(node, node.name, s.operands(node, spans), **node.attrs)


def _slice(s: SegmentBuilder, node: Node, spans: Spans) -> Value:
    if node.signature.pinned:
        return _same_op(s, node, spans)
    array, axis, step = s.operand(node, 0, spans), node.attrs["axis"], node.operands[3].value
    if step == 1:
        return array
    bounds = constant(0), s.length(spans[axis]), constant(step)
    return s.builder.value("slice", array, *bounds, axis=axis)


def _index(s: SegmentBuilder, node: Node, spans: Spans) -> Value:
    return s.builder.value("index", s.operand(node, 0, spans), constant(0), **node.attrs)


def _load(s: SegmentBuilder, node: Node, spans: Spans) -> Value:
    corner = [constant(0)] * (len(node.operands) - 1)
    return s.builder.value("load", s.operand(node, 0, spans), *corner)


def _reshape(s: SegmentBuilder, node: Node, spans: Spans) -> Value:
    array, *sizes = s.operands(node, spans)
    if not array.array.is_packed_as(axes := range(array.array.ndim)):
        array = s.copy(array, axes)
    return s.builder.value("reshape", array, *sizes)


def _iota(s: SegmentBuilder, node: Node, spans: Spans) -> Value:
    return s.builder.value("add", _same_op(s, node, spans), s.start(spans[0]))


def _indices(
    s: SegmentBuilder, node: Node, spans: Spans, given: Sequence[Value], shape: Sequence[int]
) -> list[Value]:
    """Indices into an array of this shape. An op that picks in each row counts the rows itself."""
    if node.name not in ("row_gather", "row_scatter"):
        return list(map(s.clamped, given, shape))
    return [s.builder.value("iota", s.length(spans[0])), *map(s.clamped, given, shape[1:])]


def _gather(s: SegmentBuilder, node: Node, spans: Spans) -> Value:
    table, *given = s.operands(node, spans)
    indices = _indices(s, node, spans, given, node.operands[0].shape)
    return s.builder.value("gather", table, *indices, **node.attrs)


def _scatter(s: SegmentBuilder, node: Node, spans: Spans) -> Value:
    if node.name == "partial_scatter":
        sizes = [s.length(spans[axis]) for axis in range(len(node.shape))]
        target = s.builder.value("full", constant(identity(node.attrs["kind"], node.dtype)), *sizes)
        source, *given = s.operands(node, spans)
    else:
        before, source, *given = s.operands(node, spans)
        target = s.copy(before, node.order)
    indices = _indices(s, node, spans, given, node.shape)
    s.builder.emit("scatter", target, source, *indices, **node.attrs)
    return target


def _update(s: SegmentBuilder, node: Node, spans: Spans) -> Value:
    array, part, *bounds = s.operands(node, spans)
    array = s.copy(array, node.order)
    s.builder.emit("assign", s.builder.value("slice", array, *bounds, **node.attrs), part)
    return array


def _prefix(s: SegmentBuilder, node: Node, spans: Spans) -> Value:
    return s.builder.value("reduce", s.operand(node, 0, spans), **node.attrs)


def _carried_scan(s: SegmentBuilder, node: Node, spans: Spans) -> Value:
    """The carry stands before the first row, so that the shard's own order is NumPy's."""
    (array, row), axis, b = s.operands(node, spans), node.attrs["axis"], s.builder
    others, sizes = tuple(a for a in range(len(node.shape)) if a != axis), b.sizes(array)
    first = [constant(1) if a == axis else size for a, size in enumerate(sizes)]
    carry = b.value("broadcast", b.value("index", row, constant(0), axis=0), *first, axes=others)
    length = b.value("add", sizes[axis], constant(1))
    seeded = b.value("concatenate", length, carry, array, axis=axis, order=node.order)
    scan = b.value("scan", seeded, **node.attrs)
    return b.value("slice", scan, constant(1), sizes[axis], constant(1), axis=axis)


def _filter(s: SegmentBuilder, node: Node, spans: Spans) -> Value:
    return s.builder.value("compress", *s.operands(node, spans), order=node.order)


def _best_and_index(s: SegmentBuilder, node: Node, spans: Spans) -> list[Value]:
    array, axis = s.operand(node, 0, spans), node.attrs["axis"]
    index = s.builder.value("argreduce", array, **node.attrs)
    if isinstance(index.type, Scalar) and node.operands[0].beneath_views().stands_alone:
        best = s.builder.value("load", array, index)
    else:
        kind = "minimum" if node.attrs["kind"] == "argmin" else "maximum"
        best = s.builder.value("reduce", array, kind=kind, axes=(axis,))
    return [best, s.builder.value("add", index, s.start(spans[len(node.shape) + axis]))]


def _axis_call(s: SegmentBuilder, node: Node, spans: Spans) -> Value:
    array, function, *options = s.operands(node, spans)
    box = s.builder.value("box", array)
    result = s.emit(node, "call_pure", [function, box, *options], keywords=node.attrs["keywords"])
    packer = Node(OBJECT, value=np.ascontiguousarray)
    packed = s.emit(node, "call_pure", [s.piece(packer, (), node), result])
    type = fresh(node.dtype, [s.static(spans[axis]) for axis in range(len(node.shape))])
    return s.copy(s.emit(node, "unbox", [packed], type=type), node.order)


def _loop(s: SegmentBuilder, node: Node, spans: Spans) -> Value:
    loop, own = node.attrs["loop"], tuple(spans[label] for label in node.attrs["labels"])
    if (loop, own) not in s.loops:
        s.loops[loop, own] = _LoopCopier(s, loop, own).copy(s.operands(node, spans))
    return s.loops[loop, own][int(node.attrs["result"])]


class _LoopCopier:
    """Writes a rolled loop for one shard. A size that is used as a number is that of the whole."""

    def __init__(self, segment: SegmentBuilder, loop: RolledLoop, spans: Sequence[Span]) -> None:
        self.segment, self.builder, self.loop, self.spans = segment, segment.builder, loop, spans
        self.values: dict[Value, Value] = {}

    def copy(self, inputs: Sequence[Value]) -> list[Value]:
        graph, builder = self.loop.graph, self.builder
        self.values.update(zip(graph.inputs, inputs, strict=True))
        copies = {b: Block(list(map(self._parameter, b.parameters))) for b in graph.blocks()[1:]}
        copies = {graph.entry: builder.block, **copies}
        for block, copy in copies.items():
            builder.block = copy
            for op in block.ops:
                if op.name != "return":
                    self.values.update(zip(op.results, self._op(op), strict=True))
            copy.edges = [
                Edge(copies[edge.target], tuple(self._mapped(edge.arguments)))
                for edge in block.edges
            ]
        (last,) = (block for block in copies if block.terminator.name == "return")
        builder.block = copies[last]
        return self._mapped(last.terminator.operands)

    def _mapped(self, values: Sequence[Value]) -> list[Value]:
        return [self.values.get(value, value) for value in values]

    def _parameter(self, value: Value) -> Value:
        type = value.type
        if isinstance(type, Array):
            sizes = enumerate(type.shape)
            shape = tuple(None if (value, axis) in self.loop.splits else n for axis, n in sizes)
            type = replace(type, shape=shape)
        return self.values.setdefault(value, Value(type))

    def _whole_length(self, split: int) -> Value:
        return self.segment.length(Span(None, 0, self.loop.lengths[split]))

    def _op(self, op: Op) -> Sequence[Value]:
        if op.name == "size" and (axis := (op.operands[0], op.attrs["axis"])) in self.loop.splits:
            return [self._whole_length(self.loop.splits[axis])]
        operands = self._mapped(op.operands)
        for position, operand in enumerate(operands):
            if (split := self.loop.sizes.get((op, position))) is not None:
                check_equal(self.builder, operand, self._whole_length(split))
                operands[position] = self.segment.length(self.spans[split])
        exit = op.exit and _exit_at(op.exit.where, op.exit.reason)
        return self.builder.emit(op.name, *operands, exit=exit, **op.attrs)


_EMITTERS: dict[str, Callable[[SegmentBuilder, Node, Spans], Value]] = {
    "slice": _slice,
    "index": _index,
    "load": _load,
    "reshape": _reshape,
    "iota": _iota,
    **dict.fromkeys(("gather", "row_gather"), _gather),
    **dict.fromkeys(("scattered", "row_scatter", "partial_scatter"), _scatter),
    "update": _update,
    "prefix": _prefix,
    "carried_scan": _carried_scan,
    "filter": _filter,
    "axis_call": _axis_call,
    "loop": _loop,
}
