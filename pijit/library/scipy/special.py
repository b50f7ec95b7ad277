"""The functions of `scipy.special` that reduce along an axis."""

from __future__ import annotations

from typing import Any

from pijit.library.coercion import as_axes, expect, only_if, static_bool
from pijit.library.composite.shared import cast, with_axes
from pijit.library.protocol import Context
from pijit.library.registry import rule
from pijit.library.unpatched_numpy import np


def _shifted(context: Context, a: Any, axis: Any) -> tuple[Any, Any, tuple[int, ...]]:
    """The array less its finite maximum along the axes, that maximum, and the axes."""
    array = with_axes(context, a)
    only_if(array.dtype.kind == "f", "numbers that are not real floats")
    axes = as_axes(context, axis, array.ndim)
    expect(context, array.size > 0)
    peak = array.max(axes, keepdims=True)
    expect(context, np.isfinite(peak))
    return array - peak, peak, axes


@rule("scipy.special.logsumexp")
def logsumexp(context: Context, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    shifted, peak, axes = _shifted(context, a, axis)
    # As in SciPy, one largest term is kept out of the sum so that log1p keeps the small ones. The
    # maxima count as exp(x) - 1, which is 0, and keeps the derivatives right.
    is_peak = shifted == 0
    near_peak = np.expm1(shifted) if context.is_differentiating else shifted
    others = np.where(is_peak, near_peak, np.exp(shifted)).sum(axes, keepdims=True)
    ties = cast(is_peak, shifted.dtype).sum(axes, keepdims=True)
    result = np.log1p(others + (ties - 1)) + peak
    if static_bool(context, keepdims):
        return result
    return result[tuple(0 if axis in axes else slice(None) for axis in range(result.ndim))]


@rule("scipy.special.softmax")
def softmax(context: Context, x: Any, axis: Any = None) -> Any:
    shifted, _, axes = _shifted(context, x, axis)
    weights = np.exp(shifted)
    return weights / weights.sum(axes, keepdims=True)


@rule("scipy.special.log_softmax")
def log_softmax(context: Context, x: Any, axis: Any = None) -> Any:
    shifted, _, axes = _shifted(context, x, axis)
    return shifted - np.log(np.exp(shifted).sum(axes, keepdims=True))
