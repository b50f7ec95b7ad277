"""Rolled loops: a loop in which no shard needs anything of another runs whole in each shard's task.

    header(%x: float64[1000, 8], %i):           header(%x: float64[?, 8], %i):
      %s = reduce %x {axes=(1)}          =>       %s = reduce %x {axes=(1)}
      %b = broadcast %s, 1000, 8                  %b = broadcast %s, %rows, 8
      jump header(%x / %b, %i + 1)                jump header(%x / %b, %i + 1)

The loop is outlined into a graph of its own, which works on copies of its arrays. Union-find then
joins the axes that the ops' signatures tie together, and pins those that an op reads across. If no
axis that is joined to a split one is pinned, each part of such an axis depends only on itself. No
scalar then depends on a split array, so every shard takes the same path, whatever its branches.

Each result becomes a `loop` node. Any loop that needs an exchange is left to be unrolled.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pijit.errors import Reason
from pijit.ir import edit
from pijit.ir.analysis.control_flow import Loop, depth_first, reach, resolve
from pijit.ir.builder import Builder, constant
from pijit.ir.graph import Block, Const, Edge, Exit, Graph, Op, Snapshot, Value, arguments_in
from pijit.ir.ops import OPS, Effect
from pijit.ir.traits import uses_in
from pijit.ir.types import Array, Scalar, Type, fresh
from pijit.sharding.graph.functionalise import Buffer, Window
from pijit.sharding.graph.nodes import Node
from pijit.sharding.graph.propagation import Signature, signature
from pijit.sharding.graph.splits import Span
from pijit.sharding.graph.trace import Trace

Axis = tuple[Value, int]

# A loop is rolled only if it has so many iterations. Those of a shorter one fuse when unrolled.
FEWEST_ROLLED = 8
_IDLE = ("anchor", "recheck")
_MEASURES = ("size", "overlaps", "mirrors")


class Declined(Exception):  # noqa: N818
    """The loop is unrolled instead."""


def _require(condition: object) -> None:
    if not condition:
        raise Declined


@dataclass(eq=False)
class RolledLoop:
    """`splits` gives the split that an axis follows, as an index of `lengths`. `sizes` gives it for
    the operands, by op and position, that are the length of such an axis."""

    graph: Graph
    lengths: list[int]
    splits: dict[Axis, int]
    sizes: dict[tuple[Op, int], int]
    results: list[Node] = field(default_factory=list)


@dataclass
class _StandIn:
    """An operand for a signature. A number that is not known is taken as a step backwards, which
    pins the axis of a slice, and an unknown size as one that is not 1."""

    shape: tuple[int, ...]
    dtype: Any
    value: Any = -1

    @classmethod
    def of(cls, value: Value) -> _StandIn:
        shape = value.type.shape if isinstance(value.type, Array) else ()
        return cls(tuple(2 if size is None else size for size in shape), value.dtype)


def _axes(value: Value) -> list[Axis]:
    return [(value, n) for n in range(value.type.ndim if isinstance(value.type, Array) else 0)]


class _Axes:
    """The classes of a graph's axes that must be split alike."""

    def __init__(self, graph: Graph) -> None:
        self._links: dict[Axis, Axis] = {}
        self.pinned: list[Axis] = []
        self.sizes: dict[tuple[Op, int], Axis] = {}
        for parameter, arguments in graph.arguments().items():
            self._join_all([parameter, *arguments])
        for op in graph.ops():
            if op.name == "assign":
                self._join_all(op.operands)
            elif op.name not in (*_MEASURES, "return"):
                self._follow(op)

    def find(self, axis: Axis) -> Axis:
        return resolve(self._links, axis)

    def _join(self, first: Axis, second: Axis) -> None:
        if (first := self.find(first)) != (second := self.find(second)):
            self._links[first] = second

    def _join_all(self, values: Sequence[Value]) -> None:
        for value in values[1:]:
            for first, second in zip(_axes(values[0]), _axes(value), strict=False):
                self._join(first, second)

    def _follow(self, op: Op) -> None:
        values = [*op.operands, *op.results]
        is_vague = any(value.array.shape[n] is None for each in values for value, n in _axes(each))
        if len(op.results) != 1 or op.name == "iota" or (op.name == "reshape" and is_vague):
            self.pinned += [axis for value in values for axis in _axes(value)]
            return
        *operands, result = map(_StandIn.of, values)
        found = signature(op.name, operands, result.shape, op.attrs)
        self.pinned += [(op.result, axis) for axis in found.pinned]
        self.sizes |= {(op, position): (op.result, n) for position, n in found.sizes.items()}
        for operand, reads in zip(op.operands, found.reads, strict=True):
            for axis, span in zip(_axes(operand), reads, strict=True):
                if span.label is None or span.label >= len(result.shape):
                    self.pinned.append(axis)
                elif span == Span(span.label):
                    self._join(axis, (op.result, span.label))
                else:
                    self.pinned += [axis, (op.result, span.label)]


class LoopRoller:
    """Rolls one loop, from its header on. `held` gives the node or window of a value made before.

    Nothing is changed until nothing more can be declined.
    """

    def __init__(
        self, graph: Graph, loop: Loop, trace: Trace, held: Callable[[Value], Node | Window]
    ) -> None:
        self.loop, self.trace, self.held = loop, trace, held
        ways_out = [edge for edge in loop.header.edges if edge.target not in loop]
        _require(loop.has_one_exit and len(ways_out) == 1)
        self.way_out = ways_out[0]
        outside = (block for block in graph.blocks() if block not in loop)
        used = {*self.way_out.arguments, *(value for block in outside for value in uses_in(block))}
        self.live = [value for value in loop.header.definitions() if value in used]
        self.made = {value for block in loop.blocks for value in block.definitions()}
        self.builder = Builder(Graph("loop"))
        self.inputs: dict[Node | Buffer, Value] = {}
        self.operands: list[Node] = []
        self._values: dict[Value, Value] = {}

    def roll(self) -> tuple[dict[Value, Node | Window], RolledLoop]:
        """Gives what the loop leaves for the values that are used after it."""
        ops = [op for block in self.loop.blocks for op in block.ops]
        values = [value for op in ops for value in (*op.operands, *op.results)]
        values += [value for block in self.loop.blocks for value in block.parameters]
        _require(all(isinstance(value.type, Scalar | Array) for value in values))
        _require(all(op.name != "stride" for op in ops))
        _require(not any(value.op and isinstance(value.type, Array) for value in self.live))
        self.written, moved = self._written_buffers(ops), self._moved_buffers()
        rolled = self._split(self._outline())
        for buffer, node in zip(self.written, rolled.results[len(self.live) :], strict=True):
            buffer.contents = node
        for buffer in moved:
            buffer.give_up()
        left = zip(self.live, rolled.results, strict=False)
        return {v: Window(Buffer(n)) if isinstance(n.type, Array) else n for v, n in left}, rolled

    def _window(self, value: Value) -> Window:
        window = self.held(value)
        assert isinstance(window, Window)
        return window

    def _written_buffers(self, ops: Iterable[Op]) -> list[Buffer]:
        """Which elements of an argument are stored must be known from an earlier iteration."""
        arguments = arguments_in(self.loop.blocks)

        def sources(value: Value) -> Sequence[Value]:
            is_view = value in self.made and value.op and Effect.VIEW in OPS[value.op.name].effect
            return value.op.operands[:1] if is_view and value.op else arguments.get(value, ())

        targets = [op.operands[0] for op in ops if Effect.WRITES in OPS[op.name].effect]
        found: dict[Buffer, None] = {}
        for value in depth_first(targets, sources):
            if value not in self.made or value in self.loop.header.parameters:
                window = self._window(value)
                _require(not window.buffer.is_lent)
                _require(not window.buffer.is_argument or window.is_stored_whole)
                found[window.buffer] = None
        return list(found)

    def _moved_buffers(self) -> list[Buffer]:
        """Each array that the loop carries is given a buffer of its own afterwards. So it must be
        new in the last few iterations, or else be one of these, which nothing may use again."""
        merges = arguments_in(self.loop.blocks)
        arrays = [p for p in self.loop.header.parameters if isinstance(p.type, Array)]
        passed = {parameter: merges.pop(parameter) for parameter in arrays}
        origins = {
            parameter: reach(values, lambda value: merges.get(value, ())).difference(merges)
            for parameter, values in passed.items()
        }
        every = [value for values in origins.values() for value in values]
        _require(len(set(every)) == len(every) and self.made.issuperset(every))
        _require(all(value in arrays or (value.op and _is_fresh(value.op)) for value in every))
        moved: set[Value] = set()
        for parameter in arrays:
            earlier = reach(origins[parameter], lambda value: origins.get(value, ()))
            if parameter in earlier or len(earlier) >= FEWEST_ROLLED:
                moved |= earlier
        windows = [self._window(parameter) for parameter in arrays if parameter in moved]
        buffers = [window.buffer for window in windows]
        _require(all(window.parent is None for window in windows))
        _require(len(set(buffers)) == len(buffers))
        _require(not any(buffer.is_argument or buffer.is_lent for buffer in buffers))
        return buffers

    # Outlining

    def _input(self, key: Node | Buffer, node: Node, order: Sequence[int]) -> Value:
        if node.is_literal:
            return constant(node.value)
        if key not in self.inputs:
            self.operands.append(node)
            value = self.builder.input(node.type)
            if isinstance(node.type, Array):
                value = self.builder.value("cast", value, dtype=node.dtype, order=tuple(order))
            self.inputs[key] = value
        return self.inputs[key]

    def _brought(self, held: Node | Window, order: Sequence[int] = ()) -> Value:
        """Views are taken again of an array that is written, and so is a broadcast, which is small
        until it is copied."""
        if isinstance(held, Node):
            return self._input(held, held, order)
        is_written = held.buffer in self.written
        if held.parent and (is_written or held.name == "broadcast"):
            operands = [self._brought(held.parent), *map(self._brought, held.numbers)]
            return self.builder.value(held.name, *operands, **held.attrs)
        node = held.read(self.trace)
        if held.parent:
            return self._input(node, node, order or node.order)
        return self._input(held.buffer, node, held.buffer.first.order)

    def _value(self, value: Value) -> Value:
        if not (isinstance(value, Const) or value in self._values):
            self._values[value] = self._start(value)
        return self._values.get(value, value)

    def _start(self, value: Value) -> Value:
        return self._brought(self.held(value), getattr(value.type, "order", ()))

    def _outline(self) -> list[Node]:
        """Gives, for each result, a node that has its sizes."""
        builder, header = self.builder, self.loop.header
        starts = list(map(self._start, header.parameters))
        copies = {b: Block([Value(p.type) for p in b.parameters]) for b in self.loop.blocks}
        for block, copy in copies.items():
            self._values.update(zip(block.parameters, copy.parameters, strict=True))
        last = Block()
        for block, copy in copies.items():
            for op in block.ops:
                if op.name not in _IDLE and "for_kernels" not in op.attrs:
                    copy.ops.append(edit.copy_op(op, list(map(self._value, op.operands))))
                    self._values.update(zip(op.results, copy.ops[-1].results, strict=True))
            copy.edges = [self._edge(edge, copies, last) for edge in block.edges]
        results = [self._values[value] for value in self.live]
        results += [self._brought(Window(buffer)) for buffer in self.written]
        builder.jump(copies[header], *starts)
        builder.block = last
        models = list(map(self._model, self.live))
        for value, model in zip(results, models, strict=False):
            for _, axis in _axes(value):
                self._check_size(value, axis, model.shape[axis])
        builder.emit("return", *results)
        return models + [buffer.first for buffer in self.written]

    def _edge(self, edge: Edge, copies: Mapping[Block, Block], last: Block) -> Edge:
        if edge.target in copies:
            return Edge(copies[edge.target], tuple(map(self._value, edge.arguments)))
        return Edge(last if edge is self.way_out else Block([], [edge.target.terminator]))

    def _model(self, value: Value) -> Node:
        if not isinstance(value.type, Array):
            return Node(value.type)
        return Node(
            fresh(value.dtype, self._window(value).read(self.trace).shape, value.type.order)
        )

    def _check_size(self, array: Value, axis: int, wanted: int) -> None:
        if array.array.shape[axis] is None:
            size = self.builder.value("size", array, axis=axis)
            length = self._brought(Node(size.type, value=size.dtype.type(wanted)))
            check_equal(self.builder, size, length)

    # Splitting

    def _split(self, models: Sequence[Node]) -> RolledLoop:
        graph = self.builder.graph
        axes, inputs = _Axes(graph), dict(zip(graph.inputs, self.operands, strict=True))
        _require(any(node.is_split for node in self.operands))
        lead = max((v for v in inputs if inputs[v].is_split), key=lambda v: inputs[v].nbytes)
        cuts = {axes.find(a): inputs[lead].domain.get(a[1]) for a in _axes(lead)}
        grid = [(axis, points) for axis, points in cuts.items() if points]
        numbers = {axis: n for n, (axis, _) in enumerate(grid)}
        _require(numbers and numbers.keys().isdisjoint(map(axes.find, axes.pinned)))
        splits: dict[Axis, int] = {}
        for value in (value for block in graph.blocks() for value in block.definitions()):
            own = {a: numbers[axes.find(a)] for a in _axes(value) if axes.find(a) in numbers}
            _require(len(set(own.values())) == len(own))
            splits |= own
        sizes = {key: splits[axis] for key, axis in axes.sizes.items() if axis in splits}
        rolled = RolledLoop(graph, [points[-1] for _, points in grid], splits, sizes)
        for (value, axis), number in splits.items():
            size = inputs.get(value, value.array).shape[axis]
            _require(size in (None, rolled.lengths[number]))
        (last,) = (op for op in graph.ops() if op.name == "return")
        for value, model in zip(last.operands, models, strict=True):
            labels = [len(model.shape) + n for n in range(len(grid))]
            for axis, size in enumerate(model.shape):
                if (split := splits.get((value, axis))) is not None:
                    _require(size == rolled.lengths[split])
                    labels[split] = axis
            rolled.results.append(node := self._result(rolled, model, labels))
            node.domain = dict(sorted(zip(labels, (points for _, points in grid), strict=True)))
        _require(any(node.is_split for node in rolled.results))
        return rolled

    def _result(self, rolled: RolledLoop, model: Node, labels: Sequence[int]) -> Node:
        """`labels` has one for each split. All shards have the same result along one that it does
        not follow, so there the greatest of them will do."""

        def read(axis: Axis, size: int) -> Span:
            is_split = axis in rolled.splits
            return Span(labels[rolled.splits[axis]]) if is_split else Span(None, 0, size)

        pairs = zip(rolled.graph.inputs, self.operands, strict=True)
        reads = tuple(tuple(map(read, _axes(value), node.shape)) for value, node in pairs)
        pinned = frozenset(range(len(model.shape))).difference(labels)
        type: Type = model.type
        if isinstance(type, Array):
            type = fresh(type.dtype, type.shape, type.order)
        attrs = {"loop": rolled, "result": len(rolled.results), "labels": tuple(labels)}
        found = Signature(reads, pinned=pinned, fold="maximum")
        node = Node(type, "loop", tuple(self.operands), attrs, found, where=self.trace.where)
        node.is_kept = True
        return node


def _is_fresh(op: Op) -> bool:
    return bool(OPS[op.name].elementwise or Effect.FRESH in OPS[op.name].effect)


def check_equal(builder: Builder, size: Value, wanted: Value) -> None:
    """If an array changes its size, the call is run in one piece."""
    exit = Exit(Snapshot((constant(0),)), Reason.INDIVISIBLE)
    builder.emit("check", builder.value("equal", size, wanted), exit=exit)
