"""The ops that the scheduler makes, and the meaning of a kernel in whole-array NumPy."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pijit.ir.graph import Value
from pijit.ir.kernel import expr as nodes
from pijit.ir.kernel.expr import FOLD_AXIS, Kind, Node
from pijit.ir.kernel.nest import Kernel, LoopNest, Mode, Sink
from pijit.ir.ops.table import OPS, Attrs, Effect, NoRule, Operands, Place, Row, define, sizes_of
from pijit.ir.types import NDArray, Scalar, Type


def _obeying(errors: str) -> Any:
    return np.errstate(all=None if errors == "warn" else "ignore")


class _Grid:
    """The values of a nest's nodes, with an axis for each loop and a last one for FOLD_AXIS."""

    def __init__(self, nest: LoopNest, memory: dict[Value, Any]) -> None:
        self.memory = memory
        self.rank = len(nest.extents) + 1
        self.known: dict[Node, NDArray] = {}
        self.shape = tuple(int(self.value(extent).item()) for extent in nest.extents)
        for level, count in enumerate(self.shape):
            self.known[nodes.AXES[level]] = self._counter(level, count)

    def _counter(self, level: int, count: int) -> NDArray:
        return np.arange(count).reshape([count if n == level else 1 for n in range(self.rank)])

    def value(self, root: Node) -> NDArray:
        for node in nodes.walk([root], self.known.__contains__):
            if not node.axes & FOLD_AXIS.axes or FOLD_AXIS in self.known:
                self.known[node] = np.array(self._compute(node), node.dtype, ndmin=self.rank)
        return self.known[root]

    def whole(self, node: Node) -> NDArray:
        return np.broadcast_to(self.value(node)[..., 0], self.shape)

    def _compute(self, node: Node) -> Any:
        if node.kind is Kind.FOLD:
            return self._fold(node)
        args = [self.known[arg] for arg in node.args]
        match node.kind:
            case Kind.CONSTANT:
                return node.data
            case Kind.SCALAR:
                return self.memory[node.data]
            case Kind.SIZE:
                return self.memory[node.data[0]].shape[node.data[1]]
            case Kind.SUM:
                return sum(a * c for a, c in zip(args, node.data[0], strict=True)) + node.data[1]
            case Kind.PRODUCT:
                return math.prod(args)
            case Kind.SEARCH:
                return np.searchsorted(self.memory[node.data[0]], args[0], node.data[1])
            case Kind.LOAD:
                array = self.memory[node.data]
                if node.guard is not None:
                    args = [np.where(self.known[node.guard], index, 0) for index in args]
                return array[tuple(args)] if array.size else np.zeros(np.broadcast(0, *args).shape)
        evaluate, attrs = OPS[node.data[0]].evaluate, dict(node.data[1])
        if node.guard is not None:
            guard, *spread = np.broadcast_arrays(self.known[node.guard], *args)
            evaluate(*(arg[guard] for arg in spread), **attrs)
            del attrs["errors"]
        return evaluate(*args, **attrs)

    def _fold(self, node: Node) -> Any:
        (kind, errors), (count, term) = node.data, node.args
        before, iterations = dict(self.known), int(self.known[count].item())
        self.known[FOLD_AXIS] = self._counter(self.rank - 1, iterations)
        values = self.value(term)
        values = np.broadcast_to(values, (*values.shape[:-1], iterations))
        self.known = before
        if kind.startswith("arg"):
            return getattr(np, kind)(values, axis=-1, keepdims=True)
        total = np.full((*values.shape[:-1], 1), nodes.identity(kind, term.dtype).data)
        used = True if node.guard is None else self.known[node.guard]
        with _obeying(errors):
            for iteration in range(iterations):
                total = getattr(np, kind)(
                    total, np.where(used, values[..., iteration, None], total * 0)
                )
        return total


def _summed_level(sink: Sink) -> int:
    return 0 if sink.mode is Mode.SUM_ROWS else sink.level


def _dot_products(sink: Sink, grid: _Grid) -> NDArray | None:
    """A loose sum over a vector or a matrix, from the routine of BLAS that NumPy would call."""
    value = sink.value
    if not (sink.loose and value.kind is Kind.APPLY and value.data[0] == "multiply"):
        return None
    vector, other = sorted(value.args, key=lambda factor: factor.axes.bit_count())
    summed, loops = _summed_level(sink), len(grid.shape)
    is_one_axis = sink.mode is Mode.SUM_ROWS or (sink.mode is Mode.FOLD and summed == loops - 1)
    if not is_one_axis or loops > 2 or 0 in grid.shape or vector.axes != nodes.AXES[summed].axes:
        return None
    terms, matrix = grid.value(vector).ravel(), np.ascontiguousarray(grid.whole(other))
    return np.asarray(matrix @ terms if summed else terms @ matrix)


def _send(sink: Sink, grid: _Grid, values: NDArray) -> None:
    assert sink.target is not None
    indices = tuple(grid.whole(index) for index in sink.indices)
    if (sums := _dot_products(sink, grid)) is not None:
        values = sums
        indices = tuple(index.take(0, _summed_level(sink)) for index in indices)
    elif sink.mode is Mode.FOLD:
        outer = grid.shape[: sink.level]
        values = np.ascontiguousarray(values).reshape(*outer, math.prod(grid.shape[sink.level :]))
        if sink.kind.startswith("arg"):
            values = getattr(np, sink.kind)(values, axis=-1)
        else:
            start = nodes.identity(sink.kind, values.dtype).data
            values = getattr(np, sink.kind).reduce(values, -1, values.dtype, initial=start)
        first: Any = (Ellipsis, *[0] * (grid.rank - sink.level))
        indices = tuple(grid.value(index)[first] for index in sink.indices)
    elif sink.mode is Mode.SCAN:
        values = getattr(np, sink.kind).accumulate(values, sink.level, values.dtype)
    elif sink.mode is Mode.KEEP:
        assert sink.guard is not None
        kept = grid.whole(sink.guard)
        indices = tuple(index[kept] for index in (kept.cumsum(0) - 1, *indices[1:]))
        values = values[kept]
    elif sink.guard is not None:
        kept = grid.whole(sink.guard)
        indices, values = tuple(index[kept] for index in indices), values[kept]
    if isinstance(sink.target.type, Scalar):
        grid.memory[sink.target] = values[()]
    elif sink.mode in (Mode.UPDATE, Mode.SUM_ROWS):
        if sink.mode is Mode.SUM_ROWS:
            vector = tuple(slice(None) if i.number is None else i.number for i in sink.indices)
            grid.memory[sink.target][vector] = 0
        getattr(np, sink.kind).at(grid.memory[sink.target], indices, values)
    else:
        grid.memory[sink.target][indices] = values


def _in_order(kernel: Kernel, memory: dict[Value, Any]) -> Iterator[LoopNest]:
    yield from kernel.nests
    if repeat := kernel.repeat:
        for _ in range(memory[repeat.iterations] - 1):
            memory[repeat.counter] += repeat.step
            arrays = [memory[array] for array in repeat.swapped]
            memory.update(zip(repeat.swapped, arrays[::-1], strict=True))
            yield from kernel.nests[repeat.once :]


def _run(*operands: Any, kernel: Kernel, schedule: object = None) -> Any:
    memory = dict(zip(kernel.inputs, operands, strict=True))
    for nest in _in_order(kernel, memory):
        grid = _Grid(nest, memory)
        for root in (root for sink in nest.sinks for root in sink.roots):
            grid.value(root)
        for sink in nest.sinks:
            if sink.target in kernel.temporaries and sink.target not in memory:
                sizes = kernel.shape_of(sink.target)
                shape = [grid.value(n).item() if n else grid.shape[0] for n in sizes]
                memory[sink.target] = np.zeros(shape, sink.target.dtype)
            if sink.mode is not Mode.DROP:
                with _obeying(sink.errors):
                    _send(sink, grid, grid.whole(sink.value))
    results = [memory[output] for output in kernel.outputs]
    return results[0] if len(results) == 1 else results


def _masked_type(operands: Operands, attrs: Attrs) -> tuple[Type, ...]:
    return OPS[attrs["op"]].infer(operands[1:], attrs)


def _masked(mask: NDArray, *operands: Any, op: str, **attrs: Any) -> NDArray:
    picked = OPS[op].evaluate(*(x[mask] if x.ndim else x for x in operands), **attrs)
    result = np.zeros(mask.shape, picked.dtype)
    result[mask] = picked
    return result


define(
    # Unlike other ops that write, it may write any of its operands, so no pass may run after.
    Row(
        "kernel",
        lambda _, attrs: tuple(output.type for output in attrs["kernel"].outputs),
        _run,
        Effect.READS | Effect.WRITES,
        attrs=("kernel", "schedule"),
        writes=(Place.ELEMENTS,),
    ),
    # masked(mask, *operands) is the elementwise `op` where the mask is true. Elsewhere it does not
    # warn, and its result may be anything.
    Row(
        "masked",
        _masked_type,
        _masked,
        Effect.READS | Effect.FRESH,
        lambda operands, _: sizes_of(operands[0]),
        elementwise=True,
        attrs=("op", "errors", "order", "dtype", "module", "name"),
    ),
    derivative=NoRule.LATE,
)
