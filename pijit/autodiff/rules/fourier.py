"""The Fourier transforms as linear maps."""

from __future__ import annotations

import copy
import inspect
from typing import Any

import numpy as np

from pijit.autodiff.rules.linear_map import Shape


def _fitted(array: Any, shape: Shape) -> Any:
    """Cut, or padded with zeros, to the shape."""
    kept = array[tuple(slice(size) for size in shape)]
    if kept.shape == shape:
        return kept
    return np.pad(kept, [(0, want - have) for want, have in zip(shape, kept.shape, strict=True)])


def _listed(numbers: Any) -> list[int] | None:
    """SciPy takes one number for a sequence of one."""
    return None if numbers is None else np.ravel(numbers).tolist()


class Transform:
    """A call to a function of `numpy.fft` or `scipy.fft`, without its input."""

    def __init__(self, function: Any, /, *args: Any, **kwargs: Any) -> None:
        given = inspect.signature(function).bind(None, *args, **kwargs)
        # The caller may change a list of axes before the backward run.
        self.options = copy.deepcopy(dict(list(given.arguments.items())[1:]))
        self.function = function

    def axes(self, ndim: int, lengths: list[int] | None) -> list[int]:
        name, options = self.function.__name__, self.options
        if name.endswith("fft"):
            return [options.get("axis", -1)]
        if (axes := _listed(options.get("axes"))) is not None:
            return axes
        if name.endswith("2") and "axes" not in options:
            return [-2, -1]
        return list(range(-(ndim if lengths is None else len(lengths)), 0))


def apply_transform(array: Any, shape: Shape, bound: Transform) -> Any:
    return bound.function(array, **bound.options)


def transform_adjoint(g: Any, shape: Shape, bound: Transform) -> Any:
    """It is the opposite transform, with the scaling on the other side."""
    name, options = bound.function.__name__, bound.options
    lengths = _listed(options.get("n", options.get("s")))
    axes = bound.axes(len(shape), lengths)
    norm: Any = {"forward": "backward", "ortho": "ortho"}.get(options.get("norm") or "", "forward")
    if not axes:
        return g
    if name.startswith("irfft"):
        half = np.fft.rfftn(g, axes=axes, norm=norm)
        np.moveaxis(half, axes[-1], 0)[1 : (g.shape[axes[-1]] + 1) // 2] *= 2
        return _fitted(half, shape)
    if name.startswith("ifft"):
        return _fitted(np.fft.fftn(g, axes=axes, norm=norm), shape)
    # A length of -1 stands for the whole axis.
    given = zip(lengths or [-1] * len(axes), axes, strict=True)
    whole = [shape[axis] if length < 0 else length for length, axis in given]
    return _fitted(np.fft.ifftn(g, whole, axes, norm), shape)
