"""Ops that give another view of an array's memory. Their operands are already in range."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from pijit.ir.ops.arrays import LINEAR
from pijit.ir.ops.table import (
    Attrs,
    Effect,
    Needs,
    NoRule,
    Operands,
    Row,
    Size,
    define,
    gives,
    integers_from,
    sizes_of,
    static,
)
from pijit.ir.types import INT, Array, NDArray, Shape, count_dense, fresh


def _view(
    name: str,
    sizes: Callable[[Operands, Attrs], Sequence[Size]],
    layout: Callable[[Array, Shape, Operands, Attrs], Array],
    evaluate: Callable[..., NDArray],
    *keys: str,
    needs: Needs = Needs.PROOF,
    is_index_map: bool = True,
) -> Row:
    def infer(operands: Operands, attrs: Attrs) -> tuple[Array]:
        shape = tuple(map(static, sizes(operands, attrs)))
        return (layout(operands[0].array, shape, operands, attrs),)

    row = Row(name, infer, evaluate, Effect.VIEW, sizes, LINEAR, accepts=integers_from(1))
    return replace(row, attrs=keys, needs=needs, is_index_map=is_index_map)


def _laid_out(source: Array, shape: Shape, order: Sequence[int], packed: Sequence[int]) -> Array:
    return replace(source, shape=shape, order=tuple(order), dense=count_dense(shape, order, packed))


def _inside(source: Array, axis: int) -> list[int]:
    """The packed axes that lie inside this one in memory."""
    inner = source.order[source.order.index(axis) + 1 :]
    return [a for a in source.packed_axes if a in inner]


def _slice_sizes(operands: Operands, attrs: Attrs) -> list[Size]:
    sizes = sizes_of(operands[0])
    sizes[attrs["axis"]] = operands[2]
    return sizes


def _slice_layout(source: Array, shape: Shape, operands: Operands, attrs: Attrs) -> Array:
    axis, packed = attrs["axis"], _inside(source, attrs["axis"])
    if static(operands[3]) == 1 and axis in source.packed_axes:
        whole = shape[axis] is not None and shape[axis] == source.shape[axis]
        packed = list(source.packed_axes) if whole else [axis, *packed]
    return _laid_out(source, shape, source.order, packed)


def _slice(array: NDArray, start: Any, length: Any, step: Any, *, axis: int) -> NDArray:
    stop = int(start) + int(length) * int(step)
    cut = slice(int(start), None if stop < 0 else stop, int(step)) if length else slice(0, 0)
    return array[(slice(None),) * axis + (cut,)]


def _index_sizes(operands: Operands, attrs: Attrs) -> list[Size]:
    return [size for axis, size in enumerate(sizes_of(operands[0])) if axis != attrs["axis"]]


def _index_layout(source: Array, shape: Shape, operands: Operands, attrs: Attrs) -> Array:
    axis = attrs["axis"]
    packed = source.packed_axes if source.shape[axis] == 1 else _inside(source, axis)

    def renumbered(axes: Sequence[int]) -> list[int]:
        return [a - 1 if a > axis else a for a in axes if a != axis]

    return _laid_out(source, shape, renumbered(source.order), renumbered(packed))


def _transpose_layout(source: Array, shape: Shape, operands: Operands, attrs: Attrs) -> Array:
    return replace(source, shape=shape, order=tuple(attrs["axes"].index(a) for a in source.order))


def _broadcast_layout(source: Array, shape: Shape, operands: Operands, attrs: Attrs) -> Array:
    axes = attrs["axes"]
    moving = [axes[a] for a in source.order if source.shape[a] != 1]
    ranked = iter(moving)
    order = [next(ranked) if axis in moving else axis for axis in range(len(shape))]
    return _laid_out(
        source, shape, order, [axes[a] for a in source.packed_axes if axes[a] in moving]
    )


def _broadcast(array: NDArray, *sizes: Any, axes: Sequence[int]) -> NDArray:
    strides = [0] * len(sizes)
    for size, stride, axis in zip(array.shape, array.strides, axes, strict=True):
        strides[axis] = stride if size == sizes[axis] else 0
    return as_strided(array, sizes, strides, writeable=array.flags.writeable)


def _windows_sizes(operands: Operands, attrs: Attrs) -> list[Size]:
    sizes = sizes_of(operands[0])
    sizes[attrs["axis"]] = operands[1]
    return [*sizes, operands[2]]


def _windows_layout(source: Array, shape: Shape, operands: Operands, attrs: Attrs) -> Array:
    axis, order = attrs["axis"], list(source.order)
    order.insert(order.index(axis) + 1, source.ndim)
    packed = _inside(source, axis)
    if axis in source.packed_axes:
        packed.append(source.ndim)
    return _laid_out(source, shape, order, packed)


def _windows(array: NDArray, count: Any, length: Any, *, axis: int) -> NDArray:
    sizes = (*array.shape[:axis], count, *array.shape[axis + 1 :], length)
    strides = (*array.strides, array.strides[axis])
    return as_strided(array, sizes, strides, writeable=array.flags.writeable)


def _reshape_layout(source: Array, shape: Shape, operands: Operands, attrs: Attrs) -> Array:
    if not source.is_packed_as(range(source.ndim)):
        raise TypeError("reshape needs a C-contiguous array")
    return replace(source, shape=shape, order=tuple(range(len(shape))), dense=len(shape))


def _component_layout(source: Array, shape: Shape, operands: Operands, attrs: Attrs) -> Array:
    return replace(_laid_out(source, shape, source.order, ()), dtype=np.finfo(source.dtype).dtype)


def _narrow_layout(source: Array, shape: Shape, operands: Operands, attrs: Attrs) -> Array:
    return replace(source, shape=shape)


def _given(operands: Operands, attrs: Attrs) -> Sequence[Size]:
    return operands[1:]


define(
    Row(
        "size",
        gives(INT),
        lambda array, *, axis: np.int64(array.shape[axis]),
        derivative=NoRule.DISCRETE,
        attrs=("axis",),
        accepts=lambda op: 0 <= op.attrs["axis"] < op.operands[0].array.ndim,
        needs=Needs.NOTHING,
    ),
    # slice(array, start, length, step)
    _view("slice", _slice_sizes, _slice_layout, _slice, "axis"),
    # narrow(array, *sizes) is the array itself, which has these sizes, with an exacter type.
    replace(
        _view("narrow", _given, _narrow_layout, lambda array, *sizes: array, is_index_map=False),
        derivative=NoRule.LATE,
    ),
    # index(array, position) drops the axis.
    _view(
        "index",
        _index_sizes,
        _index_layout,
        lambda array, position, *, axis: array[(slice(None),) * axis + (position, ...)],
        "axis",
    ),
    _view(
        "transpose",
        lambda operands, attrs: [sizes_of(operands[0])[axis] for axis in attrs["axes"]],
        _transpose_layout,
        lambda array, *, axes: array.transpose(axes),
        "axes",
        needs=Needs.NOTHING,
    ),
    # broadcast(array, *sizes) makes the source's axis k the result's axis axes[k]. New axes, and
    # those whose type says 1, repeat. Any other size is known to equal the one given.
    _view("broadcast", _given, _broadcast_layout, _broadcast, "axes"),
    # windows(array, count, length) has, at each of `count` places along the axis, the `length`
    # elements from there on as a new last axis. They overlap, so nothing may write to it.
    _view("windows", _windows_sizes, _windows_layout, _windows, "axis"),
    # reshape(array, *sizes)
    _view(
        "reshape",
        _given,
        _reshape_layout,
        lambda array, *sizes: array.reshape(sizes),
        is_index_map=False,
    ),
    # The "real" or "imag" `part` of a complex array.
    _view(
        "component",
        lambda operands, _: sizes_of(operands[0]),
        _component_layout,
        lambda array, *, part: getattr(array, part),
        "part",
        needs=Needs.NOTHING,
        is_index_map=False,
    ),
    # adopt(view) stands for a copy. The view is packed and covers a new array that has no other
    # use, whose memory it takes for its own. The `order` is the copy's.
    Row(
        "adopt",
        lambda v, attrs: (fresh(v[0].dtype, v[0].array.shape, attrs["order"]),),
        lambda view, *, order: view.copy(order="K"),
        Effect.VIEW,
        lambda operands, _: sizes_of(operands[0]),
        derivative=NoRule.LATE,
        attrs=("order",),
    ),
    # diagonal(matrix, length)
    _view(
        "diagonal",
        _given,
        lambda source, shape, *_: _laid_out(source, shape, (0,), ()),
        lambda matrix, length: as_strided(matrix, (length,), (sum(matrix.strides),)),
    ),
)
