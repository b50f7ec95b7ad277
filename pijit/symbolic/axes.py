"""The one place where an axis is counted from the front."""

from __future__ import annotations

from numpy.lib.array_utils import normalize_axis_index


def normalise_axis(axis: int, ndim: int) -> int:
    """Raises NumPy's `AxisError` for one that is out of range."""
    return int(normalize_axis_index(axis, ndim))
