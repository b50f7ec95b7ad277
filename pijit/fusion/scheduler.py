"""Schedules one block: its array ops become `empty` and `kernel` ops.

NumPy computes the whole right side of an assignment before it writes. So an assignment that may
overlap its source gets a test at run time, and one that surely does goes through a temporary.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from pijit.fusion import cost, producer_fusion
from pijit.fusion.block_memory import BlockMemory
from pijit.fusion.cpu_schedule import CpuSchedule, Stops
from pijit.fusion.dependence import extents_of, hazards, lag_of
from pijit.fusion.dependence_dag import DependenceDag, Step
from pijit.fusion.lower.forms import Form, count, form_of, moving_axes, pairwise_ops
from pijit.fusion.lower.loop_nests import NestBuilder
from pijit.fusion.safepoints import is_safepoint, stops_of
from pijit.ir.analysis.aliases import Aliases
from pijit.ir.builder import Builder, known_size
from pijit.ir.graph import Block, Const, Exit, Graph, Op, Value
from pijit.ir.kernel import expr as nodes
from pijit.ir.kernel.expr import AXES, FALSE, FOLD_AXIS, Node
from pijit.ir.kernel.nest import Kernel, LoopNest, Mode, Sink
from pijit.ir.ops import OPS
from pijit.ir.ops.table import SizeOf
from pijit.ir.types import BOOL, Array, DType, fresh
from pijit.settings import Optimisation
from pijit.target import Target

_FILLED_ELEMENTS = 512

Sizes = Sequence[SizeOf]


class BlockScheduler:
    def __init__(
        self, graph: Graph, block: Block, aliases: Aliases, exported: set[Value], target: Target
    ) -> None:
        self._block, self._builder = block, Builder(graph, block)
        self._memory, self._target = BlockMemory(block, aliases), target
        self._forms = {op: form for op in block.ops if (form := form_of(op, target))}
        self._choices = producer_fusion.choose(block, self._forms, self._memory, exported, target)
        # Lanes that are points would read a stored array of pairs with a stride.
        pairs = [op for op, form in self._forms.items() if form is Form.PAIRS]
        if strided := [op for op in pairs if pairwise_ops(op, target) - self._choices.inlined]:
            self._forms.update(dict.fromkeys(strided, Form.COLUMNS))
            self._choices = producer_fusion.choose(
                block, self._forms, self._memory, exported, target
            )
        self._nests = NestBuilder({op: self._forms[op] for op in self._choices.inlined}, target)
        self._steps = DependenceDag(self._memory, self._nests.sizes, target)
        # Each array that loop nests fill in, and the axes of other arrays that its sizes come from.
        self._new_arrays: dict[Value, Sizes] = {}
        self._lags: dict[tuple[LoopNest, ...], int] = {}

    def run(self) -> None:
        *ops, terminator = self._block.ops
        for op in ops:
            if op not in self._choices.dead and not is_safepoint(op):
                self._add(op)
        order: list[Step] = []
        for step in self._steps.in_order():
            if order and step.nests and (*order[-1].nests, *step.nests) in self._lags:
                fill = order.pop()  # the two halves of a stencil in place make one kernel
                step.nests, step.sizes = fill.nests + step.nests, fill.sizes
            order.append(step)
        users = Counter(array for step in order for array in _arrays(step))
        self._block.ops = []
        safepoints, has_handlers = list(filter(is_safepoint, ops)), self._builder.graph.has_handlers
        stops = stops_of(order, safepoints, self._memory, has_handlers)
        for step, stop in zip(order, stops, strict=True):
            if step.op is None:
                self._emit_kernel(step, {a for a in _arrays(step) if users[a] == 1}, *stop)
            else:
                self._block.ops.append(step.op)
        self._block.ops.append(terminator)

    def _add(self, op: Op) -> None:
        if op not in self._forms or (op not in self._choices.inlined and _is_large_zeros(op)):
            self._steps.add_op(op)
            return
        if OPS[op.name].elementwise or op.name == "assign":
            self._nests.sizes.equate([v for v in op.operands if isinstance(v.type, Array)])
        elif op.name == "matmul":
            self._nests.sizes.equate_terms(*op.operands)
        if op in self._choices.inlined:
            return
        self._nests.used = {op}
        self._new_arrays.update((v, _axes(v)) for v in op.results if isinstance(v.type, Array))
        if op.name == "linalg":
            trusted = Value(BOOL)
            nest = self._nests.linalg(op, trusted)
            self._steps.add_nest(nest, self._nests.used, [op.result, trusted], _sizes(op.result))
            self._steps.add_op(Op("check", (trusted,), exit=op.exit, where=op.where))
        elif op.results:
            for nest in self._nests.of(op, self._forms[op]):
                self._steps.add_nest(nest, self._nests.used, op.results, _sizes(op.result))
        else:
            self._add_write(op)

    def _add_write(self, op: Op) -> None:
        (nest,) = self._nests.of(op, Form.OTHER)
        # With no loops, all the loads come before all the stores.
        if nest.extents:
            nest = self._with_hazards(nest)
        if op.name == "assign" and nest.hazards and Optimisation.EDGE_COPIES.is_on:
            nest = self._with_edges_copied(nest, op.operands[0])
        if op.name == "assign" and any(hazard.apart is FALSE for hazard in nest.hazards):
            self._add_buffered(op, nest)
        else:
            self._steps.add_nest(nest, self._nests.used)

    def _add_buffered(self, op: Op, direct: LoopNest) -> None:
        """An assignment that surely overlaps its source goes through a temporary."""
        target, source, *masks = op.operands
        temporary = self._new_array(target.dtype, _axes(target), target.array.order)
        masks = [self._set_aside(mask, target) for mask in masks]
        fill = self._nests.copy(temporary, source, like=target)
        copy = self._nests.copy(target, temporary, *masks)
        may_lag = cost.most_work(fill) >= self._target.threaded_work and copy.extents and not masks
        lag = lag_of(direct) if may_lag and Optimisation.IN_PLACE_STENCILS.is_on else None
        lags = lag is not None and lag <= self._target.longest_lag
        if lag and lags:
            others = tuple(hazard for hazard in direct.hazards if hazard.apart is None)
            copy = replace(copy, hazards=others)
            self._lags[fill, copy] = lag
        self._steps.add_nest(fill, self._nests.used, [temporary], _sizes(target), alone=lags)
        self._steps.add_nest(copy, self._nests.used, alone=lags)

    def _set_aside(self, value: Value, like: Value) -> Value:
        """A copy that later writes cannot reach."""
        temporary = self._new_array(value.dtype, _axes(like), like.array.order)
        fill = self._nests.copy(temporary, value, like=like)
        self._steps.add_nest(fill, self._nests.used, [temporary], _sizes(like))
        return temporary

    def _with_hazards(self, nest: LoopNest) -> LoopNest:
        found = hazards(nest.reads, nest.sinks, extents_of(nest), self._memory)
        return replace(nest, hazards=tuple(found))

    def _with_edges_copied(self, nest: LoopNest, target: Value) -> LoopNest:
        """Read each row or column of the target that is broadcast over it from a copy of its own,
        which costs far less than a copy of the whole."""
        axes, base = moving_axes(target.array), nest.sinks[0].target
        copies: dict[Node, Node] = {}
        for read in nest.reads:
            levels = [level for level in range(len(nest.extents)) if read.axes >> level & 1]
            is_edge = len(levels) < len(nest.extents) and not read.axes & FOLD_AXIS.axes
            if read.data is not base or not is_edge or not all(map(_is_index, read.children)):
                continue
            if hazards([read], nest.sinks, extents_of(nest), self._memory):
                sizes = [SizeOf(target, axes[level]) for level in levels]
                temporary = self._new_array(read.dtype, sizes)
                outer = dict(zip((AXES[level] for level in levels), AXES, strict=False))
                value = nodes.substitute([read], outer)[read]
                sink = Sink(Mode.STORE, value, temporary, tuple(outer.values()))
                copy = LoopNest(tuple(nest.extents[level] for level in levels), (sink,))
                self._steps.add_nest(copy, self._nests.used, [temporary], _sizes(target))
                copies[read] = nodes.load(temporary, tuple(outer))
        return self._with_hazards(nest.rewritten(lambda node: copies.get(node, node)))

    def _new_array(self, dtype: DType, sizes: Sizes, order: Sequence[int] | None = None) -> Value:
        shape = [array.array.shape[axis] for array, axis in sizes]
        temporary = self._memory.new_array(fresh(dtype, shape, order))
        self._new_arrays[temporary] = self._nests.sizes.temporaries[temporary] = sizes
        return temporary

    def _emit_kernel(
        self, step: Step, unshared: set[Value], schedule: CpuSchedule, exit: Exit | None
    ) -> None:
        lag = self._lags.get(tuple(step.nests), 0)
        private = set() if lag else (unshared & self._new_arrays.keys()) - self._choices.stored
        nests = _without_stores(step.nests, private)
        arrays = dict.fromkeys(array for nest in nests for array in nest.accesses)
        scratch = [a for a in arrays if a in private and _is_rowwise(a, nests, step.sizes)]
        sources = sorted(step.sources, key=self._memory.position.__getitem__)
        self._builder.where = sources[-1].where
        for array in arrays:
            if array not in scratch and array in self._new_arrays:
                self._allocate(array, self._new_arrays.pop(array))
        operands = dict.fromkeys(v for nest in nests for v in nest.operands if v not in scratch)
        targets = [sink.target for nest in nests for sink in nest.sinks if sink.target]
        outputs = tuple(target for target in targets if not isinstance(target.type, Array))
        lines = frozenset(op.where for op in sources if op.where)
        is_large = cost.most_work(*nests) >= self._target.threaded_work
        kernel = Kernel(tuple(nests), tuple(operands), outputs, lines, len(sources), step.sizes)
        if lag:
            schedule = CpuSchedule(lag=lag, stops=min(schedule.stops, Stops.AT_START))
        attrs = {"kernel": kernel, "schedule": replace(schedule, is_large=is_large)}
        op = Op("kernel", kernel.inputs, attrs, outputs, exit, self._builder.where)
        for output in outputs:
            output.op = op
        self._block.ops.append(op)

    def _allocate(self, array: Value, like: Sizes) -> None:
        """Make the array the result of an `empty`."""
        sizes = [self._builder.size(*size) for size in like]
        self._builder.value("empty", *sizes, dtype=array.dtype, order=array.array.order)
        array.op = self._block.ops[-1]
        array.op.results = (array,)


def _is_large_zeros(op: Op) -> bool:
    """These are best left to the allocator, since pages that are never touched cost nothing."""
    if op.name != "full" or not isinstance(fill := op.operands[0], Const):
        return False
    return not any(fill.value.tobytes()) and count(op.result.array.shape) > _FILLED_ELEMENTS


def _axes(array: Value) -> Sizes:
    return [SizeOf(array, axis) for axis in range(array.array.ndim)]


def _is_index(node: Node) -> bool:
    """Whether a node is arithmetic on indices alone."""
    return all(part.array is None for part in nodes.walk([node]))


def _sizes(value: Value) -> list[Value]:
    """The values from which an array's sizes are known."""
    axes = range(value.type.ndim if isinstance(value.type, Array) else 0)
    sizes = [known_size(value, axis) for axis in axes]
    return [size.array if isinstance(size, SizeOf) else size for size in sizes]


def _arrays(step: Step) -> set[Value]:
    return {array for nest in step.nests for array in nest.accesses}


def _without_stores(nests: list[LoopNest], private: set[Value]) -> list[LoopNest]:
    """Store nothing in arrays that are not read from memory."""
    sinks = [sink for nest in nests for sink in nest.sinks]
    unread = private - {read.array for nest in nests for read in nest.reads}
    unread -= {sink.target for sink in sinks if sink.mode is not Mode.STORE}
    if not unread:
        return nests
    dropped = {sink: Sink(Mode.DROP, sink.value) for sink in sinks if sink.target in unread}
    return [replace(s, sinks=tuple(dropped.get(sink, sink) for sink in s.sinks)) for s in nests]


def _is_rowwise(array: Value, nests: list[LoopNest], named: Collection[tuple[Value, int]]) -> bool:
    """Whether each iteration of the outermost loop touches only its own row, of a known size."""
    axes, shape = moving_axes(array.array), array.array.shape
    if len(nests) == 1 or not axes:
        return False
    if any(shape[axis] is None and (array, axis) not in named for axis in axes[1:]):
        return False
    accesses = [access for nest in nests for access in nest.accesses.get(array, ())]
    return all(access.indices[axes[0] : axes[0] + 1] == (AXES[0],) for access in accesses)
