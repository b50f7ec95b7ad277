"""Medians and quantiles. NumPy puts the elements in order, and the rest is generated."""

from __future__ import annotations

from typing import Any

from pijit.ir.types import FLOAT, fresh
from pijit.library.coercion import as_array, emit, expect, only_if
from pijit.library.composite.shared import cast, computed_by, cut, is_real, laid_out, unwrapped
from pijit.library.numpy.views import along
from pijit.library.operand_types import Tensor
from pijit.library.protocol import Context
from pijit.library.registry import apply, rule
from pijit.library.unpatched_numpy import np


def _ordered(context: Context, function: Any, array: Tensor, *arguments: Any) -> Any:
    """What `np.sort` or `np.partition` gives, along the last axis."""
    wanted = fresh(array.dtype, array.value.array.shape)
    return computed_by(context, wanted, function, laid_out(array), *arguments)


@rule(np.median)
def median(context: Context, a: Any, axis: Any = None) -> Any:
    array, axis = along(context, a, axis)
    only_if(array.ndim <= 2 and is_real(array) and array.dtype != bool, "this array")
    size, last = array.shape[axis], array.ndim - 1
    expect(context, size > 0)
    # Partitioning round one position is several times as fast as round the three that NumPy uses.
    parts = _ordered(context, np.partition, array if axis == last else array.T, size // 2)
    dtype = array.dtype if array.dtype.kind == "f" else FLOAT.dtype
    upper = cast(cut(parts, last, size // 2, 1).max(-1), dtype)
    lower = cast(cut(parts, last, 0, (size + 1) // 2).max(-1), dtype)
    # NumPy's sum starts from a positive zero. With an odd count it has one term, and no overflow.
    is_even = size % 2 == 0
    total = upper + 0 + emit(context, "where", is_even, lower, dtype.type(0))
    middle = total / apply(context, dtype.type, 1 + is_even)
    if array.dtype.kind != "f":
        return middle
    largest = cut(parts, last, size // 2, size - size // 2).max(-1)
    return emit(context, "where", np.isnan(largest), largest, middle)


@rule(np.quantile)
def quantile(context: Context, a: Any, q: Any, axis: Any = None) -> Any:
    array, axis = along(context, a, axis)
    fractions = as_array(context, q)
    doubles = array.dtype == fractions.dtype == FLOAT.dtype
    only_if(doubles and array.ndim == 1 and fractions.ndim <= 1, "these quantiles")
    fractions, last = unwrapped(fractions), array.shape[0] - 1
    expect(context, (fractions >= 0) & (fractions <= 1) & (last > 0))
    expect(context, np.isfinite(array))
    position = last * fractions
    below = cast(np.floor(position), np.int64)
    above = apply(context, np.minimum, below + 1, last)
    if isinstance(fractions, Tensor):
        ordered = _ordered(context, np.sort, array)
        before, after = ordered[below], ordered[above]
    else:
        parts = _ordered(context, np.partition, array, below)
        before, after = parts[below], cut(parts, 0, above, last + 1 - above).min()
    share, gap = position - below, after - before
    # Each half of the gap is measured from its own end, which keeps the result monotonic.
    return emit(context, "where", share < 0.5, before + gap * share, after - gap * (1 - share))


@rule(np.percentile)
def percentile(context: Context, a: Any, q: Any, axis: Any = None) -> Any:
    return quantile(context, a, as_array(context, q) / 100, axis)
