"""Calls of NumPy that work along some axes of one array, and so may be split on any other.

Capture leaves `np.sort(x, axis=1)` as a call between a box and an unbox, which would need all of
`x`. Here the three become one `axis_call` node, whose signature carries the other axes through.
"""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from pijit.ir.types import Array, fresh
from pijit.sharding.graph.nodes import Node
from pijit.sharding.graph.trace import Trace

_FUNCTIONS = (
    *(np.sort, np.argsort, np.partition, np.argpartition, np.median, np.nanmedian),
    *(np.percentile, np.nanpercentile, np.quantile, np.nanquantile),
    *(np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft),
)
# Any other argument may be an array of the first one's shape, or be written to.
_OPTIONS = {"axis", "kind", "stable", "kth", "q", "method", "keepdims", "n", "norm"}


def split_call(trace: Trace, call: Node, wanted: Array) -> Node | None:
    """The array that a call gives, if shards can make it. It cannot fail, as a trial has not."""
    if call.name != "call_pure" or call.is_leaf or len(call.operands) < 2:
        return None
    function, box, *options = call.operands
    is_listed = function.is_known and any(function.value is each for each in _FUNCTIONS)
    if not (is_listed and box.name == "box" and not box.is_leaf):
        return None
    (array,), keywords = box.operands, call.attrs.get("keywords", ())
    if not (array.is_split and all(option.is_known for option in options)):
        return None
    try:
        found = _tried(function.value, array, [option.value for option in options], keywords)
    except Exception:  # the real call will raise it again
        return None
    if found is None or (found[0].dtype, found[0].ndim) != (wanted.dtype, wanted.ndim):
        return None
    trial, labels = found
    sizes = {label: size for label, size in zip(labels, array.shape, strict=True)}
    shape = [sizes.get(axis, size) for axis, size in enumerate(trial.shape)]
    attrs = {"labels": labels, "keywords": keywords}
    type = fresh(wanted.dtype, shape, wanted.order)
    node = trace.node("axis_call", [array, function, *options], attrs, type)
    node.is_kept = True
    return node if node.is_split else None


def _tried(
    function: Any, array: Node, options: Sequence[Any], keywords: Sequence[str]
) -> tuple[Any, tuple[int | None, ...]] | None:
    """The result for one row of zeros, and the axis of it that each of the array's becomes."""
    first_named = len(options) - len(keywords)
    args, kwargs = options[:first_named], dict(zip(keywords, options[first_named:], strict=True))
    bound = inspect.signature(function).bind(None, *args, **kwargs)
    if not _OPTIONS.issuperset(list(bound.arguments)[1:]):
        return None
    bound.apply_defaults()
    if bound.arguments["axis"] is None:
        return None
    axes = normalize_axis_tuple(bound.arguments["axis"], len(array.shape))
    others = [axis for axis in range(len(array.shape)) if axis not in axes]
    if not any(axis in array.domain for axis in others):
        return None
    row = np.zeros([n if axis in axes else 1 for axis, n in enumerate(array.shape)], array.dtype)
    trial = function(row, *args, **kwargs)
    leading = np.ndim(bound.arguments.get("q", 0))
    kept = range(row.ndim) if trial.ndim - leading == row.ndim else others
    return trial, tuple(None if a in axes else leading + kept.index(a) for a in range(row.ndim))
