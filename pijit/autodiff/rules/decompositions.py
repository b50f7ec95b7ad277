"""JVP rules for symmetric eigenproblems and singular value decompositions, or stacks of them.

A vector's derivative divides by the gaps between its value and the others. Where a gap is too small
to be known, it is made NaN, so that a result which uses that vector is refused. Any other is not.
"""

from __future__ import annotations

import math

import numpy as np

from pijit.autodiff.analysis.external_calls import ExternalCall, packed_factors
from pijit.autodiff.jvp import Linearizer
from pijit.ir.builder import constant
from pijit.ir.graph import Value
from pijit.ir.terms import Term, where
from pijit.ir.types import DType, Shape, fresh
from pijit.library.registry import differentiates

_EIGH_OPTIONS = {"UPLO", "lower", "eigvals_only", "check_finite", "driver"}


def item(f: Linearizer, items: Value, position: int, dtype: DType, shape: Shape) -> Term:
    return f.unboxed(f.value("object_item", items, constant(position)), fresh(dtype, shape))


def _across(values: Term, sizes: list[Value]) -> Term:
    """Each value down its own column."""
    return values.spread(sizes, [*range(values.ndim - 1), values.ndim])


def _down(values: Term, sizes: list[Value]) -> Term:
    return values.spread(sizes, range(values.ndim))


def _above_diagonal(f: Linearizer, sizes: list[Value]) -> Term:
    offset = f.above_diagonal(sizes[-1])
    return offset if len(sizes) == 2 else offset.spread(sizes, [len(sizes) - 2, len(sizes) - 1])


def _resolution(f: Linearizer, values: Term) -> Term:
    """For each value, the least gap at which a vector's derivative keeps 2/5 of its digits."""
    *leading, count = values.sizes
    zero, axis = f.number(0, values.dtype).filled([*leading, constant(1)]), values.ndim - 1
    sizes = f.term("concatenate", f.wrap(count) + 1, np.absolute(values), zero, axis=axis)
    largest = f.term("reduce", sizes, kind="maximum", axes=(axis,))
    least = largest * float(np.finfo(values.dtype).eps ** 0.6)
    return least.spread(values.sizes, range(axis))


def _gaps(f: Linearizer, values: Term) -> Term:
    """Each value less each other, and infinity on the diagonal."""
    sizes = [*values.sizes, values.sizes[-1]]
    gaps = _across(values, sizes) - _down(values, sizes)
    gaps = where(np.absolute(gaps) > _down(_resolution(f, values), sizes), gaps, math.nan)
    return where(_above_diagonal(f, sizes).equals(0), math.inf, gaps)


def _of_values(f: Linearizer, call: ExternalCall, terms: Term, values: Term) -> Term:
    """The tangent of the values, from the terms of each.

    A function of the matrix that vanishes at a repeated value, as the logarithm does at one, gives
    those vectors no cotangent, though they carry part of its derivative. So if vectors are
    differentiated too, the repeated values are refused with them.
    """
    tangent = terms.sum([terms.ndim - 2])
    others = (other for other in f.active_calls if other.array is call.array)
    if not (f.symbolic and any(map(_gives_vectors, others))):
        return tangent
    gaps = _gaps(f, values)
    return tangent / (1 + where(np.isnan(gaps), gaps, 0).sum([values.ndim - 1]))


def _gives_vectors(call: ExternalCall) -> bool:
    name = getattr(call.function, "__name__", "")
    return call.position in {"eigh": (1,), "svd": (0, 2)}.get(name, ())


@differentiates("numpy.linalg", "eigh eigvalsh")
@differentiates("scipy.linalg", "eigh eigvalsh")
def _eigh(f: Linearizer, call: ExternalCall, t: Term, y: Term) -> Term:
    """A complex eigenvector's phase is LAPACK's choice, and is not followed."""
    matrix, options = f.wrap(call.array), call.options()
    if (call.position and t.dtype.kind == "c") or not _EIGH_OPTIONS.issuperset(options):
        raise NotImplementedError
    is_upper = options.get("UPLO", "L") in "Uu" or not options.get("lower", True)
    offset = _above_diagonal(f, matrix.sizes)
    change = where(offset >= 0 if is_upper else offset <= 0, t, t.T.conj())
    if call.position is None:
        both = f.call(np.linalg.eigh, matrix, "U" if is_upper else "L")
    else:
        both = call.op.result
    factors, shape = f.call(packed_factors, both), matrix.value.array.shape
    vectors = item(f, factors, 1, t.dtype, shape)
    if not call.position:
        return _of_values(f, call, (vectors.conj() * (change @ vectors)).real, y)
    gaps = _gaps(f, item(f, factors, 0, t.dtype, shape[:-1]))
    return vectors @ (vectors.T @ change @ vectors / gaps)


@differentiates("numpy.linalg", "svd svdvals")
@differentiates("scipy.linalg", "svd svdvals")
def _svd(f: Linearizer, call: ExternalCall, t: Term, y: Term) -> Term:
    matrix, options = f.wrap(call.array), call.options()
    if options.get("hermitian") or (t.dtype.kind == "c" and call.position in (0, 2)):
        raise NotImplementedError
    if call.position in (0, 2) and options.get("full_matrices", True):
        height, width = matrix.sizes[-2:]
        mine, other = (height, width) if call.position == 0 else (width, height)
        f.check(f.wrap(mine) <= other, "singular vectors need full_matrices=False for a derivative")
    *leading, rows, columns = matrix.value.array.shape
    count = None if rows is None or columns is None else min(rows, columns)
    whole = f.call(np.linalg.svd, matrix, False) if call.position is None else call.op.result
    factors, shapes = f.call(packed_factors, whole), ((rows, count), (count,), (count, columns))
    dtypes = t.dtype, np.finfo(t.dtype).dtype, t.dtype
    left, values, right = (
        item(f, factors, n, dtypes[n], (*leading, *shape)) for n, shape in enumerate(shapes)
    )
    if call.position == 0:
        return _of_singular_vectors(f, t, left, values, right)
    if call.position == 2:
        return _of_singular_vectors(f, t.T, right.T, values, left.T).T
    return _of_values(f, call, (left.conj() * (t @ right.T.conj())).real, y)


def _of_singular_vectors(f: Linearizer, t: Term, left: Term, values: Term, right: Term) -> Term:
    moved, gaps = t @ right.T, _gaps(f, values)
    inner, sizes = left.T @ moved, gaps.sizes
    sums = where(np.isfinite(gaps), _across(values, sizes) + _down(values, sizes), gaps)
    inside = left @ ((inner + inner.T) / gaps + (inner - inner.T) / sums) / 2
    # A vector leaves the span of the others in inverse proportion to its value.
    known = where(values > _resolution(f, values), values, math.nan)
    scales = where(f.wrap(left.sizes[-2]) > sizes[-1], known, math.inf)
    return inside + (moved - left @ inner) / _across(scales, left.sizes)
