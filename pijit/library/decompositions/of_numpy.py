"""Decompositions: functions with no derivative of their own, restated in ones that have one.

Capture inlines one of these inside a derivative only, where the function has no rule or its rule
declines. The library is still called, and gives the result: a decomposition gives only the
derivative, so it may round otherwise and need find no mistakes. One that `is_exact` takes the
call's place instead, since it writes, gives a view, or sees to the value itself.
A form that a decomposition does not cover goes to the library, and so has no derivative.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pijit.library.decompositions.markers import derived_as
from pijit.library.registry import decomposes

__pijit_prelude__ = True

_TAYLOR_TERMS = 18
MODES = ("full", "same", "valid")


def floats(a: Any) -> Any:
    """A copy that can be written, in which integers have become floats."""
    return np.asarray(a) * 1.0


@decomposes("ndarray.sort", is_exact=True)
def _sort_in_place(a: Any, axis: int = -1, kind: Any = None) -> None:
    a[...] = np.sort(a, axis)


@decomposes("numpy.einsum", is_exact=True)
def _einsum(subscripts: Any, /, *operands: Any, optimize: Any = False) -> Any:
    if len(operands) == 1 and isinstance(subscripts, str) and np.ndim(operands[0]) == 0:
        return np.einsum("," + subscripts, np.ones((), operands[0].dtype), *operands)
    return np.einsum(subscripts, *operands)


@decomposes("numpy.linalg.multi_dot")
def _multi_dot(arrays: Any) -> Any:
    ranks = [np.ndim(array) for array in arrays]
    if min(ranks) < 1 or max(ranks) > 2:
        return np.linalg.multi_dot(arrays)
    product = arrays[0]
    for array in arrays[1:]:
        product = product @ array
    return product


def _each(function: Any, a: Any, result_shape: tuple[int, ...]) -> Any:
    """Apply a function to each matrix of a stack."""
    matrices = np.ascontiguousarray(a).reshape((-1, *a.shape[-2:]))
    results = np.empty((len(matrices), *result_shape), np.result_type(a.dtype, np.float32))
    for index in range(len(matrices)):
        results[index] = function(matrices[index])
    return results.reshape(a.shape[:-2] + result_shape)


@decomposes("numpy.linalg.inv", "scipy.linalg.inv")
def _inv(a: Any, *, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return np.linalg.inv(a) if a.ndim == 2 else _each(np.linalg.inv, a, a.shape[-2:])


@decomposes("numpy.linalg.det", "scipy.linalg.det")
def _det(a: Any, *, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return np.linalg.det(a) if a.ndim == 2 else _each(np.linalg.det, a, ())


def _log_determinant(a: Any) -> Any:
    return np.linalg.slogdet(a)[1]


@decomposes("numpy.linalg.slogdet")
def _slogdet(a: Any) -> Any:
    found = np.linalg.slogdet(a)
    return found if a.ndim == 2 else type(found)(found[0], _each(_log_determinant, a, ()))


@decomposes("numpy.linalg.cholesky")
def cholesky(a: Any, *, upper: bool = False) -> Any:
    if a.ndim == 2:
        return np.linalg.cholesky(a.T.conj()).T.conj() if upper else np.linalg.cholesky(a)
    lower = _each(np.linalg.cholesky, a.swapaxes(-1, -2).conj() if upper else a, a.shape[-2:])
    return lower.swapaxes(-1, -2).conj() if upper else lower


@decomposes("numpy.linalg.solve")
def _solve_stack(a: Any, b: Any) -> Any:
    return _inv(a) @ b


@decomposes("scipy.linalg.cholesky")
def _scipy_cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    return cholesky(a, upper=not lower)


@decomposes("scipy.linalg.cho_solve")
def _cho_solve(factor: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    lower = np.tril(factor[0]) if factor[1] else np.triu(factor[0]).T.conj()
    return np.linalg.solve(lower.T.conj(), np.linalg.solve(lower, b))


@decomposes("scipy.linalg.solve_triangular")
def _solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    triangle = np.tril(a) if lower else np.triu(a)
    if unit_diagonal:
        np.fill_diagonal(triangle, 1)
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(trans)
    if trans in (0, "N"):
        return np.linalg.solve(triangle, b)
    return np.linalg.solve(triangle.T if trans in (1, "T") else triangle.T.conj(), b)


@decomposes("scipy.linalg.solve")
def _scipy_solve(
    a: Any, b: Any, lower: bool = False, *, check_finite: bool = True, assume_a: Any = None
) -> Any:
    if assume_a is None or assume_a in ("gen", "general"):
        return np.linalg.solve(a, b)
    if assume_a in ("upper triangular", "lower triangular"):
        return _solve_triangular(a, b, 0, assume_a == "lower triangular")
    if assume_a in ("diagonal", "tridiagonal", "banded"):
        width = {"diagonal": 0, "tridiagonal": 1, "banded": len(a)}[assume_a]
        return np.linalg.solve(np.tril(np.triu(a, -width), width), b)
    if assume_a in ("pos", "positive definite"):
        return _cho_solve((cholesky(a, upper=not lower), lower), b)
    half = np.tril(a, -1) if lower else np.triu(a, 1)
    if assume_a in ("sym", "symmetric"):
        return np.linalg.solve(half + half.T + np.diag(np.diag(a)), b)
    return np.linalg.solve(half + half.T.conj() + np.diag(np.diag(a).real), b)


@decomposes("scipy.linalg.expm")
def _expm(a: Any) -> Any:
    """A Taylor series of the matrix scaled to a norm below one, squared back."""
    squarings = int(np.ceil(np.log2(max(np.abs(a).sum(0).max(), 1.0))))
    scaled, identity = a / 2.0**squarings, np.eye(len(a), dtype=a.dtype)
    result = identity
    for order in range(_TAYLOR_TERMS, 0, -1):
        result = identity + scaled @ result / order
    for _ in range(squarings):
        result = result @ result
    return result


@decomposes("numpy.linalg.norm", "scipy.linalg.norm")
def _norm(a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    is_matrix = a.ndim == 2 if axis is None else isinstance(axis, tuple) and len(axis) == 2
    if not is_matrix or ord not in (1, -1, 2, -2, np.inf, -np.inf, "nuc"):
        return np.linalg.norm(a, ord, axis, keepdims)
    axes = (0, 1) if axis is None else axis
    matrices = np.moveaxis(a, axes, (-2, -1))
    if ord in (2, -2, "nuc"):
        sizes = np.linalg.svdvals(matrices)
    else:
        sizes = np.abs(matrices).sum(-2 if ord in (1, -1) else -1)
    norm = sizes.sum(-1) if ord == "nuc" else sizes.max(-1) if ord > 0 else sizes.min(-1)
    return np.expand_dims(np.asarray(norm), axes) if keepdims else norm


@decomposes("numpy.linalg.lstsq", is_exact=True)
def _lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    solution, residuals, rank, singular = np.linalg.lstsq(a, b, rcond)
    eps = np.finfo(singular.dtype).eps
    cutoff = eps * max(a.shape) if rcond is None else rcond if 0 < rcond < 1 else eps
    return derived_as(solution, np.linalg.pinv(a, cutoff) @ b), residuals, rank, singular


@decomposes("numpy.quantile")
def _quantile(a: Any, q: Any, axis: Any = None) -> Any:
    ordered = np.sort(a.ravel()) if axis is None else np.moveaxis(np.sort(a, axis), axis, 0)
    position = (len(ordered) - 1) * np.asarray(q, np.float64)
    below = np.floor(position).astype(np.int64)
    before, after = ordered[below], ordered[np.minimum(below + 1, len(ordered) - 1)]
    share = np.reshape(position - below, np.shape(q) + (1,) * (ordered.ndim - 1))
    found = before + (after - before) * share.astype(np.result_type(a.dtype, np.float32))
    return found + np.where(np.isnan(ordered[-1]), ordered[-1], 0)


@decomposes("numpy.percentile")
def _percentile(a: Any, q: Any, axis: Any = None) -> Any:
    return _quantile(a, np.asarray(q) / 100, axis)


@decomposes("numpy.insert")
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    """NumPy shows where each element goes, on arrays that number them."""
    new = np.asarray(values, arr.dtype)
    olds, news = np.arange(arr.size).reshape(arr.shape), np.arange(new.size).reshape(new.shape)
    return np.concatenate([arr.ravel(), new.ravel()])[np.insert(olds, obj, news + arr.size, axis)]


def _is_row(blocks: Any) -> bool:
    return isinstance(blocks, list) and not any(isinstance(b, (list, tuple)) for b in blocks)


@decomposes("numpy.block")
def _block(arrays: Any) -> Any:
    if _is_row(arrays):
        return np.concatenate([np.atleast_1d(array) for array in arrays], -1)
    if not isinstance(arrays, list) or not all(_is_row(row) for row in arrays):
        return np.block(arrays)
    rows = [np.concatenate([np.atleast_2d(array) for array in row], -1) for row in arrays]
    return np.concatenate(rows, -2)


@decomposes("numpy.polynomial.polynomial.polyval")
def _polyval(x: Any, c: Any) -> Any:
    if np.ndim(c) != 1:
        return np.polynomial.polynomial.polyval(x, c)
    return np.polyval(np.asarray(c)[::-1], x)


@decomposes("math.fsum", is_exact=True)
def _fsum(values: Any, /) -> Any:
    if isinstance(values, np.ndarray):
        return derived_as(math.fsum(values), np.sum(values))
    items = [value for value in values]
    return derived_as(math.fsum(items), sum(items))


@decomposes("math.dist")
def _dist(p: Any, q: Any, /) -> Any:
    return float(np.linalg.norm(np.subtract(p, q).real))


@decomposes("logaddexp.reduce")
def _logaddexp_reduce(a: Any, axis: Any = 0, *, keepdims: bool = False) -> Any:
    return _logsumexp(np.asarray(a), axis, None, keepdims)


@decomposes("logaddexp.accumulate")
def _logaddexp_accumulate(array: Any, axis: int = 0) -> Any:
    sums = floats(array)
    along = np.moveaxis(sums, axis, 0)
    for k in range(1, len(along)):
        along[k] = np.logaddexp(along[k - 1], along[k])
    return sums


@decomposes("numpy.array", is_exact=True)
def _array(object: Any, dtype: Any = None) -> Any:
    """A list that is real, or holds lists, is first gathered into one that native code keeps."""
    if type(object) is not list:
        return np.array(object, dtype)
    return np.array(
        [np.array(item, dtype) if type(item) is list else item for item in object], dtype
    )


@decomposes("numpy.asarray", is_exact=True)
def _asarray(a: Any, dtype: Any = None) -> Any:
    return _array(a, dtype) if type(a) is list else np.asarray(a, dtype)


@decomposes("ndarray.tolist", is_exact=True)
def _tolist(a: Any, /) -> Any:
    if a.ndim != 1 or a.dtype.kind != "f":
        return a.tolist()
    return [float(a[k]) for k in range(len(a))]


@decomposes("numpy.linalg.cond")
def _cond(x: Any) -> Any:
    sizes = np.linalg.svdvals(x)
    return sizes.max(-1) / sizes.min(-1)


@decomposes("numpy.modf")
def _modf(x: Any, /) -> Any:
    whole = np.trunc(x * 1.0)
    return np.copysign(np.where(np.isinf(x), 0, x - whole), x), whole


@decomposes("scipy.special.softplus")
def _softplus(x: Any) -> Any:
    return np.logaddexp(0, x)


@decomposes("scipy.special.logsumexp")
def _logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Any:
    """For what the rule declines: weights, complex terms and infinite maxima.

    A term whose weight is zero counts for nothing, however large it is.
    """
    peak = np.max(a if b is None else np.where(np.equal(b, 0), -np.inf, a), axis, keepdims=True)
    peak = np.where(np.isfinite(peak), peak, 0)
    powers = a - peak
    if b is None:
        terms = np.exp(powers)
    else:
        fits = np.real(powers) < np.log(np.finfo(powers.dtype).max)
        terms = b * np.exp(np.where(np.equal(b, 0) & ~fits, -np.inf, powers))
    total = np.log(np.sum(terms, axis, keepdims=True)) + peak
    return total if keepdims else total.sum(axis)


@decomposes("numpy.convolve")
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    if mode not in MODES:
        return np.convolve(a, v, mode)
    long, short = (a, v) if len(a) >= len(v) else (v, a)
    full = np.zeros(len(a) + len(v) - 1, np.result_type(a.dtype, v.dtype))
    for shift in range(len(short)):
        full[shift : shift + len(long)] += short[shift] * long
    if mode == "valid":
        return full[len(short) - 1 : len(long)]
    return full[(len(short) - 1) // 2 :][: len(long)] if mode == "same" else full


@decomposes("numpy.nansum")
def _nansum(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.where(np.isnan(a), 0, a).sum(axis, keepdims=keepdims)


@decomposes("numpy.vander")
def _vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    powers = np.arange(len(x) if N is None else N)
    return x[:, None] ** (powers if increasing else powers[::-1]).astype(x.dtype)


@decomposes("numpy.fill_diagonal", is_exact=True)
def _fill_diagonal(a: Any, val: Any) -> None:
    if a.ndim != 2:
        return np.fill_diagonal(a, val)
    places, values = np.arange(min(a.shape)), np.ravel(val)
    if len(values):
        a[places, places] = values[places % len(values)]


@decomposes("numpy.dot", is_exact=True)
def _dot(a: Any, b: Any, out: Any = None) -> Any:
    product = np.dot(a, b)
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        product = derived_as(product, np.asarray(a) * np.asarray(b))
    elif np.ndim(a) > 2 or np.ndim(b) > 2:
        product = derived_as(product, np.tensordot(a, b, (-1, max(np.ndim(b) - 2, 0))))
    if out is None:
        return product
    if out.shape != product.shape or out.dtype != product.dtype:
        raise ValueError("output array is not acceptable")
    out[...] = product
    return out


@decomposes("numpy.concatenate", first_classes=(np.ndarray,))
def _concatenate(arrays: Any, axis: Any = 0) -> Any:
    """An array stands for the sequence of its rows, here and in the next four."""
    if axis is None:
        return arrays.flatten()
    at = axis % (arrays.ndim - 1)
    moved = np.moveaxis(arrays, 0, at)
    sizes = moved.shape
    return moved.reshape((*sizes[:at], sizes[at] * sizes[at + 1], *sizes[at + 2 :])).copy()


@decomposes("numpy.vstack", first_classes=(np.ndarray,))
def _vstack(tup: Any) -> Any:
    return _concatenate(tup) if tup.ndim > 2 else tup.reshape((len(tup), -1)).copy()


@decomposes("numpy.linspace")
def _linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True) -> Any:
    shares = np.arange(num) / max(num - 1 if endpoint else num, 1)
    span = np.asarray(stop) - np.asarray(start)
    return start + shares.reshape((num,) + (1,) * np.ndim(span)) * span


@decomposes("numpy.hstack", first_classes=(np.ndarray,))
def _hstack(tup: Any) -> Any:
    return _concatenate(tup, 1) if tup.ndim > 2 else tup.flatten()


@decomposes("numpy.column_stack", first_classes=(np.ndarray,))
def _column_stack(tup: Any) -> Any:
    return _concatenate(tup, 1) if tup.ndim > 2 else tup.reshape((len(tup), -1)).T.copy()


@decomposes("numpy.stack", first_classes=(np.ndarray,))
def _stack(arrays: Any, axis: int = 0) -> Any:
    return np.moveaxis(arrays, 0, axis).copy()


@decomposes("numpy.inner")
def _inner(a: Any, b: Any, /) -> Any:
    return _tensordot(a, b, 0 if np.ndim(a) == 0 or np.ndim(b) == 0 else (-1, -1))


@decomposes("numpy.tensordot")
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return np.asarray(a) * np.asarray(b)
    return np.tensordot(a, b, axes)


@decomposes("numpy.trace", "ndarray.trace")
def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    matrices = np.moveaxis(a, (axis1, axis2), (-2, -1))
    is_counted = np.eye(matrices.shape[-2], matrices.shape[-1], offset, bool)
    return np.where(is_counted, matrices, 0).sum((-2, -1))


@decomposes("numpy.cross")
def _cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    first, second = np.moveaxis(np.asarray(a), axisa, -1), np.moveaxis(np.asarray(b), axisb, -1)
    return np.moveaxis(np.cross(first, second), -1, axisc)


@decomposes("numpy.var", "numpy.std", first_classes=(float, np.float64, np.float32))
def _spread_of_one(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return 0 * a


@decomposes("numpy.linalg.pinv")
def _pinv(a: Any) -> Any:
    return np.linalg.pinv(a) if a.ndim == 2 else _each(np.linalg.pinv, a, a.shape[:-3:-1])


@decomposes("numpy.gradient")
def _gradient(f: Any, x: Any, /) -> Any:
    """Each side's slope counts in proportion to the width of the other side."""
    if np.ndim(f) != 1 or np.ndim(x) != 1:
        return np.gradient(f, x)
    widths = np.diff(floats(x))
    slopes = np.diff(floats(f)) / widths
    inner = (slopes[:-1] * widths[1:] + slopes[1:] * widths[:-1]) / (widths[:-1] + widths[1:])
    return np.concatenate([slopes[:1], inner, slopes[-1:]])


@decomposes("numpy.polynomial.chebyshev.chebval")
def _chebval(x: Any, c: Any) -> Any:
    if np.ndim(c) != 1:
        return np.polynomial.chebyshev.chebval(x, c)
    at = floats(x)
    last = later = at * 0 * c[0]
    for k in range(len(c) - 1, 0, -1):
        last, later = c[k] + 2 * at * last - later, last
    return c[0] + at * last - later


@decomposes("numpy.polynomial.legendre.legval")
def _legval(x: Any, c: Any) -> Any:
    if np.ndim(c) != 1:
        return np.polynomial.legendre.legval(x, c)
    at = floats(x)
    last = later = at * 0 * c[0]
    for k in range(len(c) - 1, -1, -1):
        last, later = c[k] + ((2 * k + 1) * at * last) / (k + 1) - (k + 1) * later / (k + 2), last
    return last


@decomposes("numpy.sinc")
def _sinc(x: Any) -> Any:
    angle = np.pi * np.asarray(x)
    is_near = np.abs(angle) < 0.5
    near, far = np.where(is_near, angle, 0), np.where(is_near, 1, angle)
    series: Any = 1.0
    for order in (16, 14, 12, 10, 8, 6, 4, 2):
        series = 1 - series * near * near / (order * (order + 1))
    return np.where(is_near, series, np.sin(far) / far)


@decomposes("operator.getitem", first_classes=(type(np.r_), type(np.c_)))
def _joined(indexed: Any, key: Any, /) -> Any:
    """`np.r_` and `np.c_`, without directives."""
    parts = key if isinstance(key, tuple) else (key,)
    if any(isinstance(part, str) for part in parts):
        return indexed[key]
    arrays = [_range(part) if isinstance(part, slice) else np.atleast_1d(part) for part in parts]
    if indexed is np.r_:
        return np.concatenate(arrays)
    return np.concatenate([a[:, None] if a.ndim == 1 else a for a in arrays], -1)


def _range(cut: slice) -> Any:
    start, step = 0 if cut.start is None else cut.start, 1 if cut.step is None else cut.step
    if isinstance(step, complex):
        return np.linspace(start, cut.stop, int(abs(step)))
    return np.arange(start, cut.stop, step)
