"""Ops that make, read and write arrays. Their indices are int64, in range and not negative."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pijit.ir.ops.table import (
    Attrs,
    Effect,
    Operands,
    Row,
    Size,
    define,
    gives,
    require,
    sizes_of,
    static,
)
from pijit.ir.types import FLOAT, INT, DType, Scalar, Type, fresh

NDArray = np.ndarray[Any, Any]


def _maker(
    name: str,
    sizes: Callable[[Operands, Attrs], Sequence[Size]],
    evaluate: Callable[..., Any],
    dtype: Callable[[Operands, Attrs], DType] = lambda operands, _: operands[0].dtype,
    *,
    collapses: bool = False,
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

    return Row(name, infer, obeying, Effect.READS | Effect.FRESH, sizes)


def _integers(operands: Operands, attrs: Attrs) -> DType:
    return INT.dtype


def _without(operands: Operands, axes: Sequence[int]) -> list[Size]:
    return [size for axis, size in enumerate(sizes_of(operands[0])) if axis not in axes]


def _concatenated(operands: Operands, attrs: Attrs) -> list[Size]:
    sizes = sizes_of(operands[1])
    sizes[attrs["axis"]] = operands[0]
    return sizes


def _product_sizes(operands: Operands, attrs: Attrs) -> list[Size]:
    left, right = map(sizes_of, operands)
    return left[:-1] + right[-1:] if len(right) > 1 else left[:-1]


def _reduce(array: NDArray, *, kind: str, axes: tuple[int, ...]) -> Any:
    return getattr(np, kind).reduce(array, axis=axes, dtype=array.dtype)


def _scan(array: NDArray, *, kind: str, axis: int) -> Any:
    return getattr(np, kind).accumulate(array, axis=axis, dtype=array.dtype)


def _store(array: NDArray, value: Any, *indices: Any) -> None:
    array[indices] = value


def _assign(target: NDArray, source: Any) -> None:
    target[...] = source.copy()


def _scatter(
    target: NDArray, source: Any, *indices: NDArray, kind: str = "", errors: str = "ignore"
) -> None:
    copies = tuple(index.copy() for index in indices)
    with np.errstate(all=None if errors == "warn" else "ignore"):
        if kind:
            getattr(np, kind).at(target, copies, source.copy())
        else:
            target[copies] = source.copy()


def _linalg(*arrays: NDArray, name: str) -> Any:
    try:
        return getattr(np.linalg, name)(*arrays)
    except np.linalg.LinAlgError:
        return require(False)


def _linalg_sizes(operands: Operands, attrs: Attrs) -> list[Size]:
    return [] if attrs["name"] == "det" else sizes_of(operands[-1])


def _draw(generator: Any, *parameters: Any, name: str) -> Any:
    return np.asarray(getattr(generator, name)(*parameters))[()]


def _draw_into(target: NDArray, generator: Any, *parameters: Any, name: str) -> None:
    target[...] = getattr(generator, name)(*parameters, size=target.shape)


_UPDATES = Effect.READS | Effect.WRITES

define(
    # empty(*sizes) and full(value, *sizes)
    _maker(
        "empty",
        lambda operands, _: operands,
        lambda *sizes, dtype: np.zeros(sizes, dtype),
        lambda _, attrs: attrs["dtype"],
    ),
    _maker("full", lambda operands, _: operands[1:], lambda value, *sizes: np.full(sizes, value)),
    # iota(length) counts from zero.
    _maker("iota", lambda operands, _: operands, np.arange),
    # pack(*scalars) fills an array of the given `shape` in C order.
    _maker("pack", lambda _, attrs: attrs["shape"], lambda *items, shape: np.reshape(items, shape)),
    # concatenate(total length, *arrays)
    _maker(
        "concatenate",
        _concatenated,
        lambda _, *arrays, axis: np.concatenate(arrays, axis),
        lambda operands, _: operands[1].dtype,
    ),
    # `kind` names a ufunc: add, multiply, maximum, minimum, fmax, fmin, logical_and, logical_or or
    # a bitwise one. The result keeps the dtype. A kind with no identity never meets an empty axis.
    _maker("reduce", lambda v, attrs: _without(v, attrs["axes"]), _reduce, collapses=True),
    # `kind` is argmax or argmin, over an axis that is not empty.
    _maker(
        "argreduce",
        lambda operands, attrs: _without(operands, [attrs["axis"]]),
        lambda array, *, kind, axis: getattr(np, kind)(array, axis),
        _integers,
        collapses=True,
    ),
    _maker("scan", lambda operands, _: sizes_of(operands[0]), _scan),
    # gather(array, *indices): index arrays of one shape pick along the leading axes.
    _maker(
        "gather",
        lambda v, _: sizes_of(v[1]) + sizes_of(v[0])[len(v) - 1 :],
        lambda array, *indices: array[indices],
    ),
    # compress(array, mask, count) keeps the `count` rows at which the one-dimensional mask is true.
    _maker(
        "compress",
        lambda operands, _: [operands[2], *sizes_of(operands[0])[1:]],
        lambda array, mask, count: array[mask],
    ),
    # searchsorted(table, keys), with `side`; the keys may be one scalar.
    _maker(
        "searchsorted",
        lambda v, _: [] if isinstance(v[1].type, Scalar) else sizes_of(v[1]),
        np.searchsorted,
        _integers,
        collapses=True,
    ),
    # Operands of one dtype: vectors, matrices, or stacks of matrices with equal leading sizes.
    _maker("matmul", _product_sizes, np.matmul, collapses=True),
    # `name` is solve, inv, det or cholesky, of one square matrix. It exits where NumPy would raise.
    _maker("linalg", _linalg_sizes, _linalg, collapses=True),
    # load(array, *indices) and store(array, value, *indices)
    Row(
        "load",
        lambda operands, _: (Scalar(operands[0].dtype),),
        lambda array, *indices: array[indices],
        Effect.READS,
    ),
    Row("store", gives(), _store, Effect.WRITES),
    # assign(target, source) reads all of the source, a scalar or an array of the target's shape and
    # dtype, before it writes.
    Row("assign", gives(), _assign, _UPDATES),
    # scatter(target, source, *indices) is gather's opposite, in C order of the indices. With a
    # `kind` it combines each value with the element already there.
    Row("scatter", gives(), _scatter, _UPDATES),
    # draw(generator, *parameters) is one value from the np.random.Generator method `name`, whose
    # parameters are valid. draw_into(target, generator, *parameters) fills a C-contiguous array.
    Row(
        "draw",
        lambda _, attrs: (INT if attrs["name"] in ("integers", "poisson") else FLOAT,),
        _draw,
        Effect.WRITES_HEAP,
    ),
    Row("draw_into", gives(), _draw_into, Effect.WRITES | Effect.WRITES_HEAP),
)
