"""Ops that make, read and write arrays. Their indices are int64, in range and not negative."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pijit.ir.graph import Op, Value
from pijit.ir.ops.table import (
    Attrs,
    Effect,
    Needs,
    NoRule,
    Operands,
    Place,
    ReadBack,
    Row,
    Rule,
    Size,
    define,
    gives,
    integers_from,
    quiet,
    sizes_of,
    static,
)
from pijit.ir.types import BOOL, INT, Array, DType, NDArray, Scalar, Type, fresh

if TYPE_CHECKING:
    from pijit.ir.terms import Tangents, Term


EXTREMES = ("maximum", "minimum", "fmax", "fmin")


def linear_in(positions: slice) -> Callable[[Tangents, Op], Term | None]:
    """The rule of an op that is linear in these operands together."""

    def rule(f: Tangents, op: Op) -> Term | None:
        operands = list(op.operands)
        operands[positions] = [f.tangent_or_zero(value).value for value in operands[positions]]
        return f.term(op.name, *operands, **quiet(op))

    return rule


LINEAR = linear_in(slice(1))


def maker(
    name: str,
    sizes: Callable[[Operands, Attrs], Sequence[Size]],
    evaluate: Callable[..., Any],
    derivative: Rule | NoRule,
    dtype: Callable[[Operands, Attrs], DType] = lambda operands, _: operands[0].dtype,
    *,
    collapses: bool = False,
    attrs: tuple[str, ...] = (),
    **properties: Any,
) -> Row:
    """A row for an op that gives a new array, or a scalar if it `collapses` and no axis is left."""

    def infer(operands: Operands, attrs: Attrs) -> tuple[Type]:
        shape = [static(size) for size in sizes(operands, attrs)]
        if collapses and not shape:
            return (Scalar(dtype(operands, attrs)),)
        return (fresh(dtype(operands, attrs), shape, attrs.get("order")),)

    def obeying(*values: Any, errors: str = "ignore", order: Any = None, **attrs: Any) -> Any:
        with np.errstate(all=None if errors == "warn" else "ignore"):
            return evaluate(*values, **attrs)

    effect, keys = Effect.READS | Effect.FRESH, (*attrs, "errors", "order")
    return Row(name, infer, obeying, effect, sizes, derivative, attrs=keys, **properties)


def _integers(operands: Operands, attrs: Attrs) -> DType:
    return INT.dtype


def _without(operands: Operands, axes: Sequence[int]) -> list[Size]:
    return [size for axis, size in enumerate(sizes_of(operands[0])) if axis not in axes]


def _concatenated(operands: Operands, attrs: Attrs) -> list[Size]:
    sizes = sizes_of(operands[1])
    sizes[attrs["axis"]] = operands[0]
    return sizes


def _reduce(array: NDArray, *, kind: str, axes: tuple[int, ...]) -> Any:
    return getattr(np, kind).reduce(array, axis=axes, dtype=array.dtype)


def _reduce_tangent(f: Tangents, op: Op) -> Term | None:
    if op.attrs["kind"] == "add":
        return LINEAR(f, op)
    if op.attrs["kind"] not in EXTREMES:
        raise NotImplementedError
    array, axes = f.wrap(op.operands[0]), op.attrs["axes"]
    kept = [axis for axis in range(array.ndim) if axis not in axes]
    # Elements that tie share the derivative.
    is_chosen = array.equals(f.wrap(op.result).spread(array.sizes, kept))
    chosen = f.select(is_chosen, f.tangent_or_zero(array.value), 0)
    return chosen.sum(axes) * (1 / is_chosen.astype(array.dtype).sum(axes))


def _scan(array: NDArray, *, kind: str, axis: int) -> Any:
    return getattr(np, kind).accumulate(array, axis=axis, dtype=array.dtype)


def _scan_tangent(f: Tangents, op: Op) -> Term | None:
    if op.attrs["kind"] != "add":
        raise NotImplementedError
    return LINEAR(f, op)


def _store(array: NDArray, value: Any, *indices: Any) -> None:
    array[indices] = value


def _assign(target: NDArray, source: Any, mask: Any = np.True_) -> None:
    np.copyto(target, source.copy(), where=mask.copy())


def _scatter(
    target: NDArray, source: Any, *indices: NDArray, kind: str = "", errors: str = "ignore"
) -> None:
    copies = tuple(index.copy() for index in indices)
    with np.errstate(all=None if errors == "warn" else "ignore"):
        if kind:
            getattr(np, kind).at(target, copies, source.copy())
        else:
            target[copies] = source.copy()


def _write_tangent(f: Tangents, op: Op) -> None:
    target, source, *indices = op.operands[:2] if op.name == "assign" else op.operands
    kind, change = op.attrs.get("kind", ""), f.tangent(source)
    if kind not in ("", "add", "subtract"):
        raise NotImplementedError
    if kind and change:
        signed = change if kind == "add" else -change
        f.do("scatter", f.tangent_or_zero(target), signed, *indices, kind="add")
    elif not kind:
        f.do(op.name, f.tangent_or_zero(target), change or f.number(0, target.dtype), *indices)


def _is_element(array: Value, indices: Operands) -> bool:
    return [index.type for index in indices] == [INT] * array.array.ndim


def _is_storable(op: Op) -> bool:
    array, value, *indices = op.operands
    return _is_element(array, indices) and value.type == Scalar(array.dtype)


def _is_assignable(op: Op) -> bool:
    target, source, *masks = op.operands
    if any(isinstance(v.type, Array) and v.type.ndim != target.array.ndim for v in op.operands):
        return False
    return bool(source.dtype == target.dtype) and all(mask.dtype == BOOL.dtype for mask in masks)


def _writer(name: str, evaluate: Callable[..., None], effect: Effect, **properties: Any) -> Row:
    writes = (Place.ELEMENTS,)
    return Row(name, gives(), evaluate, effect, None, _write_tangent, writes=writes, **properties)


_UPDATES = Effect.READS | Effect.WRITES

define(
    # empty(*sizes) and full(value, *sizes)
    maker(
        "empty",
        lambda operands, _: operands,
        lambda *sizes, dtype: np.zeros(sizes, dtype),
        NoRule.DISCRETE,
        lambda _, attrs: attrs["dtype"],
        attrs=("dtype",),
        accepts=integers_from(0),
    ),
    maker(
        "full",
        lambda operands, _: operands[1:],
        lambda value, *sizes: np.full(sizes, value),
        LINEAR,
        accepts=integers_from(1),
    ),
    # iota(length) counts from zero.
    maker(
        "iota", lambda operands, _: operands, np.arange, NoRule.DISCRETE, accepts=integers_from(0)
    ),
    # pack(*scalars) fills an array of the given `shape` in C order.
    maker(
        "pack",
        lambda _, attrs: attrs["shape"],
        lambda *items, shape: np.reshape(items, shape),
        linear_in(slice(None)),
        attrs=("shape",),
        needs=Needs.NOTHING,
    ),
    # concatenate(total length, *arrays)
    maker(
        "concatenate",
        _concatenated,
        lambda _, *arrays, axis: np.concatenate(arrays, axis),
        linear_in(slice(1, None)),
        lambda operands, _: operands[1].dtype,
        attrs=("axis",),
    ),
    # `kind` names a ufunc: add, multiply, maximum, minimum, fmax, fmin, logical_and, logical_or or
    # a bitwise one. The result keeps the dtype. A kind with no identity never meets an empty axis.
    maker(
        "reduce",
        lambda v, attrs: _without(v, attrs["axes"]),
        _reduce,
        _reduce_tangent,
        attrs=("kind", "axes"),
        collapses=True,
    ),
    # `kind` is argmax or argmin, over an axis that is not empty.
    maker(
        "argreduce",
        lambda operands, attrs: _without(operands, [attrs["axis"]]),
        lambda array, *, kind, axis: getattr(np, kind)(array, axis),
        NoRule.DISCRETE,
        _integers,
        attrs=("kind", "axis"),
        collapses=True,
    ),
    maker(
        "scan",
        lambda operands, _: sizes_of(operands[0]),
        _scan,
        _scan_tangent,
        attrs=("kind", "axis"),
        needs=Needs.NOTHING,
    ),
    # gather(array, *indices): index arrays of one shape pick along the leading axes.
    maker(
        "gather",
        lambda v, _: sizes_of(v[1]) + sizes_of(v[0])[len(v) - 1 :],
        lambda array, *indices: array[indices],
        LINEAR,
    ),
    # compress(array, mask, count) keeps the `count` rows at which the one-dimensional mask is true.
    maker(
        "compress",
        lambda operands, _: [operands[2], *sizes_of(operands[0])[1:]],
        lambda array, mask, count: array[mask],
        LINEAR,
    ),
    # searchsorted(table, keys), with `side`; the keys may be one scalar.
    maker(
        "searchsorted",
        lambda v, _: [] if isinstance(v[1].type, Scalar) else sizes_of(v[1]),
        np.searchsorted,
        NoRule.DISCRETE,
        _integers,
        attrs=("side",),
        needs=Needs.NOTHING,
        collapses=True,
    ),
    # load(array, *indices) and store(array, value, *indices)
    Row(
        "load",
        lambda operands, _: (Scalar(operands[0].dtype),),
        lambda array, *indices: array[indices],
        Effect.READS,
        derivative=LINEAR,
        accepts=lambda op: _is_element(op.operands[0], op.operands[1:]),
    ),
    _writer(
        "store",
        _store,
        Effect.WRITES,
        accepts=_is_storable,
        read_back=ReadBack("load", slice(1, 2)),
    ),
    # assign(target, source) reads all of the source, a scalar or an array of the target's shape and
    # dtype, before it writes. assign(target, source, mask) is for a source that equals the target
    # wherever the mask is false. It does not store those elements, which another thread or process
    # may be writing. So a stage that cares only for values can ignore the mask.
    _writer("assign", _assign, _UPDATES, accepts=_is_assignable),
    # scatter(target, source, *indices) is gather's opposite, in C order of the indices. With a
    # `kind` it combines each value with the element already there.
    _writer("scatter", _scatter, _UPDATES, attrs=("kind", "errors")),
)
