"""The loop of `scipy.ndimage.generic_filter`, with its callback inlined.

It is for a callback with no effects, so that SciPy can make the whole call after any surprise.
Each `raise` here is only a side exit to before the call.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pijit.capture.prelude.libraries.support import is_real, restarts
from pijit.capture.prelude.protocols import in_cpython
from pijit.capture.prelude.vectorizing import position

__pijit_prelude__ = HIDES_ITS_FRAMES = True

_MODES = ("reflect", "mirror", "nearest", "wrap", "constant")
_LARGEST_SINGLE = float(np.finfo(np.float32).max)


def _window_shape(ndim: int, size: Any, footprint: Any) -> Any:
    """None for a form that is left to SciPy."""
    if footprint is not None:
        is_plain = size is None and type(footprint) is np.ndarray and footprint.ndim == ndim
        return footprint.shape if is_plain else None
    shape = (size,) * ndim if type(size) is int else size
    is_plain = type(shape) is tuple and len(shape) == ndim
    return shape if is_plain and all([type(n) is int for n in shape]) else None


def _padded(image: Any, shape: Any, mode: str, cval: Any) -> Any:
    widths = tuple([(n // 2, (n - 1) // 2) for n in shape])
    if mode == "constant":
        return np.pad(image, widths, constant_values=float(cval))
    if mode == "reflect" or mode == "mirror":
        return np.pad(image, widths, "symmetric" if mode == "reflect" else "reflect")
    return np.pad(image, widths, "edge" if mode == "nearest" else "wrap")


def _filtered(image: Any, function: Any, args: Any, windows: Any, kept: Any) -> Any:
    made = np.empty(image.shape)
    rows = made.reshape((-1, image.shape[-1]))
    for row in range(len(rows)):
        line = windows[position(row, image.shape[:-1])] if image.ndim > 1 else windows
        for column in range(len(line)):
            result = function(line[column].flatten() if kept is None else line[column][kept], *args)
            if not isinstance(result, (int, float, np.integer, np.floating, np.bool_)):
                raise TypeError
            rows[row, column] = float(result)
    if image.dtype == np.float64:
        return made
    # SciPy's cast is C's, which says nothing of a number that does not fit.
    if not _is_in_range(made, image.dtype).all():
        raise OverflowError
    return made.astype(image.dtype)


def _is_in_range(values: Any, dtype: Any) -> Any:
    if dtype.kind == "f":
        return ~(abs(values) > _LARGEST_SINGLE)
    half = 2.0 ** (8 * dtype.itemsize - 1)
    return (values >= 0) & (values < 2 * half) if dtype.kind == "u" else abs(values) < half


def generic_filter(
    input: Any,
    function: Any,
    size: Any = None,
    footprint: Any = None,
    *rest: Any,
    _own: Any,
    **options: Any,
) -> Any:
    mode, cval = options.get("mode", "reflect"), options.get("cval", 0.0)
    args = options.get("extra_arguments", ())
    known = ("mode" in options) + ("cval" in options) + ("extra_arguments" in options)
    is_plain = not rest and known == len(options) and type(args) is tuple and type(mode) is str
    is_image = type(input) is np.ndarray and input.ndim and input.dtype.char in "fdbBhHiIlL"
    if is_plain and is_image and mode in _MODES and is_real(cval) and restarts():
        shape = _window_shape(input.ndim, size, footprint)
        if shape is not None:
            kept = None if footprint is None else footprint != 0
            fits = all([0 < shape[axis] <= input.shape[axis] for axis in range(input.ndim)])
            if not fits or (kept is not None and not kept.any()):
                raise ValueError
            padded = _padded(input.astype(np.float64, order="C"), shape, mode, cval)
            return _filtered(input, function, args, sliding_window_view(padded, shape), kept)
    return in_cpython(functools.partial(_own, input, function, size, footprint, *rest, **options))
