"""Sharding propagation: how each op's result follows from the axes of its operands.

As in `einsum`, axes have labels. Those below the result's rank are its axes, and the others are
contracted. One signature both carries splits forward and says what a part of the result reads.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, Protocol

from pijit.ir.ops import OPS
from pijit.ir.types import DType
from pijit.sharding.graph.splits import Region, Span, whole_region


class Operand(Protocol):
    """What a signature may ask of an operand. Only sizes and indices are sure to have a `value`."""

    shape: tuple[int, ...]
    value: Any

    @property
    def dtype(self) -> DType: ...


@dataclass(frozen=True)
class Signature:
    """`sizes` gives the axis whose length each size operand is. An axis that is `pinned` can only
    be computed whole. `fold` names the ufunc that joins partial results over contracted labels.
    """

    reads: tuple[Region, ...]
    sizes: Mapping[int, int] = field(default_factory=dict)
    pinned: frozenset[int] = frozenset()
    fold: str | None = None


Operands = Sequence[Operand]
Shape = tuple[int, ...]
Attrs = Mapping[str, Any]


def _along(node: Operand, labels: Sequence[int | None]) -> Region:
    pairs = zip(node.shape, labels, strict=False)
    return tuple(Span(None, 0, size) if label is None else Span(label) for size, label in pairs)


def _whole(node: Operand) -> Region:
    return whole_region(node.shape)


def _first(reads: Region, operands: Operands) -> tuple[Region, ...]:
    return (reads, *map(_whole, operands[1:]))


def _with(reads: Region, axis: int, read: Span) -> Region:
    return (*reads[:axis], read, *reads[axis + 1 :])


def _sizes_from(first: int, shape: Shape) -> dict[int, int]:
    return {first + axis: axis for axis in range(len(shape))}


def _opaque(operands: Operands, shape: Shape, attrs: Attrs) -> Signature:
    return Signature(tuple(map(_whole, operands)), pinned=frozenset(range(len(shape))))


def _elementwise(operands: Operands, shape: Shape, attrs: Attrs) -> Signature:
    return Signature(tuple(_along(node, range(len(shape))) for node in operands))


def _made(operands: Operands, shape: Shape, attrs: Attrs) -> Signature:
    return Signature(((),) * len(operands), _sizes_from(len(operands) - len(shape), shape))


def _slice(operands: Operands, shape: Shape, attrs: Attrs) -> Signature:
    axis, (start, length, step) = attrs["axis"], (int(node.value) for node in operands[1:])
    reads = _along(operands[0], range(len(shape)))
    if step > 0 and length:
        return Signature(_first(_with(reads, axis, Span(axis, start, 1 - step, step)), operands))
    reads = _with(reads, axis, _whole(operands[0])[axis])
    return Signature(_first(reads, operands), pinned=frozenset({axis}))


def _index(operands: Operands, shape: Shape, attrs: Attrs) -> Signature:
    reads = [Span(axis) for axis in range(len(shape))]
    reads.insert(attrs["axis"], Span(None, int(operands[1].value), 1))
    return Signature(_first(tuple(reads), operands))


def _load(operands: Operands, shape: Shape, attrs: Attrs) -> Signature:
    return Signature(_first(tuple(Span(None, int(at.value), 1) for at in operands[1:]), operands))


def _transpose(operands: Operands, shape: Shape, attrs: Attrs) -> Signature:
    return Signature((tuple(Span(attrs["axes"].index(axis)) for axis in range(len(shape))),))


def _broadcast(operands: Operands, shape: Shape, attrs: Attrs) -> Signature:
    pairs = zip(operands[0].shape, attrs["axes"], strict=True)
    reads = _along(operands[0], [None if size == 1 else axis for size, axis in pairs])
    return Signature(_first(reads, operands), _sizes_from(1, shape))


def _reshape(operands: Operands, shape: Shape, attrs: Attrs) -> Signature:
    """Two axes correspond if equally many elements lie outside them."""
    source = operands[0].shape
    outside = {math.prod(shape[:axis]): axis for axis, size in enumerate(shape) if size > 1}
    reads = list(_whole(operands[0]))
    for axis, size in enumerate(source):
        label = outside.get(math.prod(source[:axis]))
        if size > 1 and label is not None and 0 not in shape:
            reads[axis] = Span(label, scale=Fraction(size, shape[label]))
    pinned = frozenset(range(len(shape))) - {read.label for read in reads}
    return Signature(_first(tuple(reads), operands), _sizes_from(1, shape), pinned)


def _contracted(source: Operand, axes: Sequence[int], first: int, rank: int) -> Region:
    kept = iter(range(first, rank))
    return tuple(Span(rank + a if a in axes else next(kept)) for a in range(len(source.shape)))


def _reduce(operands: Operands, shape: Shape, attrs: Attrs) -> Signature:
    return Signature((_contracted(operands[0], attrs["axes"], 0, len(shape)),), fold=attrs["kind"])


def _argreduce(operands: Operands, shape: Shape, attrs: Attrs) -> Signature:
    if operands[0].dtype.kind == "c":
        return _opaque(operands, shape, attrs)
    return _reduce(operands, shape, {**attrs, "axes": [attrs["axis"]]})


def _prefix(operands: Operands, shape: Shape, attrs: Attrs) -> Signature:
    reads = _contracted(operands[0], attrs["axes"], 1, len(shape))
    return Signature((reads,), pinned=frozenset({0}), fold=attrs["kind"])


def _along_one_axis(operands: Operands, shape: Shape, attrs: Attrs) -> Signature:
    labels = [None if axis == attrs["axis"] else axis for axis in range(len(shape))]
    reads = tuple(_along(node, labels) for node in operands)
    return Signature(reads, pinned=frozenset({attrs["axis"]}))


def _concatenate(operands: Operands, shape: Shape, attrs: Attrs) -> Signature:
    return replace(_along_one_axis(operands, shape, attrs), sizes={0: attrs["axis"]})


def _carried_scan(operands: Operands, shape: Shape, attrs: Attrs) -> Signature:
    array, carries = operands
    others = [Span(axis) for axis in range(len(shape)) if axis != attrs["axis"]]
    own_row = Span(attrs["axis"], table=tuple(range(carries.shape[0])))
    return Signature((_along(array, range(len(shape))), (own_row, *others)))


def _filter(operands: Operands, shape: Shape, attrs: Attrs) -> Signature:
    rows = Span(0, table=attrs["cuts"])
    array = _with(_along(operands[0], range(len(shape))), 0, rows)
    return Signature((array, (rows,), ()), {2: 0})


def _matmul(operands: Operands, shape: Shape, attrs: Attrs) -> Signature:
    left, right = operands
    rank, stack = len(shape), max(len(left.shape), len(right.shape), 2) - 2
    rows = [*range(len(left.shape) - 1), rank]
    columns = [*range(len(right.shape) - 2), rank, rank - 1] if len(right.shape) > 1 else [rank]
    if len(right.shape) > 2 and len(left.shape) != stack + 2:
        return _opaque(operands, shape, attrs)
    return Signature((_along(left, rows), _along(right, columns)), fold="add")


def _gather(operands: Operands, shape: Shape, attrs: Attrs) -> Signature:
    table, *indices = operands
    rank = len(indices[0].shape)
    reads = _along(table, [*[None] * len(indices), *range(rank, len(shape))])
    return Signature((reads, *(_along(index, range(rank)) for index in indices)))


def _row_gather(operands: Operands, shape: Shape, attrs: Attrs) -> Signature:
    table, *indices = operands
    reads = _along(table, [0, *[None] * len(indices), *range(1, len(shape))])
    return Signature((reads, *(_along(index, [0]) for index in indices)))


def _row_scatter(operands: Operands, shape: Shape, attrs: Attrs) -> Signature:
    reads = tuple(_along(node, [0, *[None] * len(shape)]) for node in operands)
    return Signature(reads, pinned=frozenset(range(1, len(shape))))


def _searchsorted(operands: Operands, shape: Shape, attrs: Attrs) -> Signature:
    return Signature((_whole(operands[0]), _along(operands[1], range(len(shape)))))


def _partial_scatter(operands: Operands, shape: Shape, attrs: Attrs) -> Signature:
    source, *indices = operands
    picks = [len(shape) + axis for axis in range(len(indices[0].shape))]
    reads = _along(source, [*picks, *range(len(indices), len(shape))])
    pinned = frozenset(range(len(indices)))
    return Signature((reads, *(_along(i, picks) for i in indices)), {}, pinned, attrs["kind"])


def _axis_call(operands: Operands, shape: Shape, attrs: Attrs) -> Signature:
    pinned = frozenset(range(len(shape))).difference(attrs["labels"])
    return Signature(_first(_along(operands[0], attrs["labels"]), operands), pinned=pinned)


def _linalg(operands: Operands, shape: Shape, attrs: Attrs) -> Signature:
    stack = len(operands[0].shape) - 2
    reads = tuple(_along(node, [*range(stack), None, None]) for node in operands)
    return Signature(reads, pinned=frozenset(range(stack, len(shape))))


_RULES: dict[str, Callable[[Operands, Shape, Attrs], Signature]] = {
    **dict.fromkeys(("empty", "full", "iota"), _made),
    **dict.fromkeys(("component", "read_only"), _elementwise),
    **dict.fromkeys(("scan", "update"), _along_one_axis),
    "slice": _slice,
    "index": _index,
    "load": _load,
    "transpose": _transpose,
    "broadcast": _broadcast,
    "reshape": _reshape,
    "reduce": _reduce,
    "argreduce": _argreduce,
    "concatenate": _concatenate,
    "matmul": _matmul,
    "gather": _gather,
    "searchsorted": _searchsorted,
    "linalg": _linalg,
    # These exist only between tracing and SPMD lowering.
    "axis_call": _axis_call,
    "prefix": _prefix,
    "carried_scan": _carried_scan,
    "filter": _filter,
    "partial_scatter": _partial_scatter,
    "row_gather": _row_gather,
    "row_scatter": _row_scatter,
}


def signature(name: str, operands: Operands, shape: Shape, attrs: Attrs) -> Signature:
    """An op with no rule needs all of every operand: that is a gather."""
    rule = _elementwise if name in OPS and OPS[name].elementwise else _RULES.get(name, _opaque)
    return rule(operands, shape, attrs)
