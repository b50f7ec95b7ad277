"""JVP rules for the NumPy and SciPy functions that native code calls rather than generates.

Each is a function of one array, its first argument. A rule takes the `Linearizer`, the call, that
array's tangent and the result. It raises NotImplementedError for a form that it does not cover.
"""

from __future__ import annotations

import inspect
import math
from typing import Any

import numpy as np

from pijit.autodiff.analysis.external_calls import ExternalCall
from pijit.autodiff.jvp import Linearizer
from pijit.autodiff.regions import element_count
from pijit.autodiff.rules.decompositions import item
from pijit.autodiff.rules.fourier import Transform, apply_transform, transform_adjoint
from pijit.autodiff.rules.linear_map import LinearMap
from pijit.autodiff.rules.ndimage import Filter, apply_adjoint, apply_filter
from pijit.autodiff.rules.pinv_truncation import Truncation, apply_truncation, truncation_adjoint
from pijit.ir.graph import Value
from pijit.ir.ops.partials import special
from pijit.ir.terms import Term, where
from pijit.ir.types import INT, Array, fresh
from pijit.library.registry import differentiates

_TRANSFORMS = "fft fft2 fftn ifft ifft2 ifftn rfft rfft2 rfftn irfft irfft2 irfftn"


def _real_matrix(f: Linearizer, call: ExternalCall) -> Term:
    matrix = f.wrap(call.array)
    if matrix.ndim != 2 or matrix.dtype.kind != "f":
        raise NotImplementedError
    return matrix


@differentiates("math", "gamma lgamma")
def _gamma(f: Linearizer, call: ExternalCall, t: Term, y: Term) -> Term:
    slope: Term = special.psi(f.wrap(call.array).astype(y.dtype))
    return t.astype(y.dtype) * (slope * y if call.function is math.gamma else slope)


@differentiates("numpy.linalg", "slogdet")
def _slogdet(f: Linearizer, call: ExternalCall, t: Term, y: Term) -> Term | None:
    matrix = _real_matrix(f, call)
    return (t * f.inverse(matrix).T).sum() if call.position else None


@differentiates("numpy.linalg", "qr")
def _qr(f: Linearizer, call: ExternalCall, t: Term, y: Term) -> Term:
    matrix = _real_matrix(f, call)
    if call.option("mode", "reduced") != "reduced":
        raise NotImplementedError
    (rows, columns), shape = matrix.sizes, matrix.value.array.shape
    f.check(f.wrap(rows) >= columns, "the QR factors of a wide matrix have no derivative")
    q = item(f, call.op.result, 0, t.dtype, shape)
    r = item(f, call.op.result, 1, t.dtype, (shape[1], shape[1]))
    moved = t @ f.inverse(r)
    inner = q.T @ moved
    below = where(f.above_diagonal(columns) < 0, inner, 0)
    upper = inner - below + below.T
    return upper @ r if call.position else moved - q @ upper


@differentiates("scipy.linalg", "pinv")
@differentiates("numpy.linalg", "pinv")
def _pinv(f: Linearizer, call: ExternalCall, t: Term, y: Term) -> Term:
    """The formula for a constant rank, and what the singular values that were dropped add to it."""
    a = _real_matrix(f, call)
    if call.option("hermitian", False) or call.position is not None:
        raise NotImplementedError
    outside_columns, outside_rows = t.T - t.T @ a @ y, t.T - y @ a @ t.T
    change = y @ y.T @ outside_columns + outside_rows @ y.T @ y - y @ t @ y
    truncation = f.call(Truncation, a, y)
    if f.region.is_nested:
        answer = call.again(f, Truncation.is_negligible, truncation)
        is_exact = f.term("same", answer, f.boxed(True))
        f.check(is_exact, "pinv has no second derivative where a large cutoff drops a value")
        return change
    linear = LinearMap(apply_truncation, truncation_adjoint, y.dtype, t.dtype, given=1)
    return change + f.apply_linear(linear, t, y, truncation)


@differentiates("numpy", "unwrap")
def _unwrap(f: Linearizer, call: ExternalCall, t: Term, y: Term) -> Term:
    """It only adds whole periods."""
    return t.astype(y.dtype)


@differentiates("numpy.fft", _TRANSFORMS)
@differentiates("scipy.fft", _TRANSFORMS)
def _fourier(f: Linearizer, call: ExternalCall, t: Term, y: Term) -> Term:
    given = call.arguments()
    if any(np.size(getattr(given.get(name), "value", 0)) == 0 for name in ("s", "axes")):
        return _rearranging(f, call, t, y)  # with no axis to transform, the result is the array
    linear = LinearMap(apply_transform, transform_adjoint, y.dtype, t.dtype, given=1)
    return f.apply_linear(linear, t, y, call.again(f, Transform, call.function))


@differentiates("scipy.ndimage", "convolve convolve1d correlate correlate1d sobel prewitt")
@differentiates("scipy.ndimage", "gaussian_filter gaussian_filter1d gaussian_laplace")
@differentiates("scipy.ndimage", "uniform_filter uniform_filter1d laplace")
def _filter(f: Linearizer, call: ExternalCall, t: Term, y: Term) -> Term:
    linear = LinearMap(apply_filter, apply_adjoint, y.dtype, t.dtype, given=1)
    return f.apply_linear(linear, t, y, call.again(f, Filter, call.function))


def _gathered(f: Linearizer, sources: Value, t: Term, y: Term) -> Term:
    """`sources` numbers from one the element that each of the result's is. Zero stands for none."""
    if not isinstance(y.value.type, Array):
        raise NotImplementedError
    numbers = f.unboxed(sources, fresh(INT.dtype, y.value.array.shape))
    count = element_count(f, t.sizes)
    picked = f.term("gather", t.reshape([count.value]), f.apply("maximum", numbers - 1, 0))
    return where(numbers > 0, picked, 0)


def _numbered(array: Any) -> Any:
    return np.arange(1, array.size + 1).reshape(array.shape)


def _sources_of_order(function: Any, array: Any, result: Any, *args: Any, **kwargs: Any) -> Any:
    """Sorting lines the elements of the array up with those of the result."""
    axis = inspect.signature(function).bind(array, *args, **kwargs).arguments.get("axis", -1)
    array, axis = (array.ravel(), -1) if axis is None else (array, axis)
    ranked = np.take_along_axis(_numbered(array), np.argsort(array, axis), axis)
    if function is np.sort:
        return np.ascontiguousarray(ranked)
    sources = np.empty(array.shape, np.int64)
    np.put_along_axis(sources, np.argsort(result, axis), ranked, axis)
    return sources


@differentiates("numpy", "sort partition")
def _ordering(f: Linearizer, call: ExternalCall, t: Term, y: Term) -> Term:
    return _gathered(f, call.again(f, _sources_of_order, call.function, call.array, y), t, y)


def _sources_of_copy(function: Any, array: Any, *args: Any, **kwargs: Any) -> Any:
    sources = np.array(function(_numbered(array), *args, **kwargs), order="C")
    # Some forms compute elements, or depend on the layout: a trial shows whether this one does.
    trial = np.empty_like(array)
    trial[...] = np.sqrt(_numbered(array) + 1) * (1 + 1j if array.dtype.kind == "c" else 1)
    wanted = function(trial, *args, **kwargs)
    found = np.append(trial.dtype.type(0), trial.ravel())[sources]
    if not np.array_equal(found, wanted):
        raise NotImplementedError
    return sources


@differentiates("numpy", "delete repeat resize take compress diagflat tile roll")
@differentiates("ndarray", "repeat take compress flatten")
@differentiates("scipy.linalg", "toeplitz circulant hankel")
@differentiates("numpy.fft", "fftshift ifftshift")
def _copying(f: Linearizer, call: ExternalCall, t: Term, y: Term) -> Term:
    return _gathered(f, call.again(f, _sources_of_copy, call.function, call.array), t, y)


_COPYING_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


@differentiates("numpy", "pad")
def _pad(f: Linearizer, call: ExternalCall, t: Term, y: Term) -> Term:
    """The other modes choose by value, which no trial on numbered elements would show."""
    if call.option("mode", "constant") not in _COPYING_MODES:
        raise NotImplementedError
    return _copying(f, call, t, y)


@differentiates("ndarray", "reshape ravel diagonal")
@differentiates("numpy", "reshape ravel rot90 rollaxis diagonal flip tril triu")
@differentiates("numpy", "atleast_1d atleast_2d atleast_3d")
@differentiates("numpy.lib.stride_tricks", "sliding_window_view")
@differentiates("operator", "getitem")
def _rearranging(f: Linearizer, call: ExternalCall, t: Term, y: Term) -> Term:
    # The result may be a view, which no tangent would follow.
    if call.position is not None or any(map(f.activity.classes.is_written, (call.array, y.value))):
        raise NotImplementedError
    return _copying(f, call, t, y)
