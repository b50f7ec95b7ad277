"""The Fourier transforms as linear maps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from pijit.autodiff.rules.linear_map import LinearMap, Shape
from pijit.ir.types import DType


def _fitted(array: Any, shape: Shape) -> Any:
    """Cut, or padded with zeros, to the shape."""
    kept = array[tuple(slice(size) for size in shape)]
    if kept.shape == shape:
        return kept
    return np.pad(kept, [(0, want - have) for want, have in zip(shape, kept.shape, strict=True)])


def _listed(numbers: Any) -> list[int] | None:
    """SciPy takes one number for a sequence of one."""
    return None if numbers is None else np.ravel(numbers).tolist()


def fourier_map(
    function: Any, options: Mapping[str, Any], ndim: int, dtype: DType, source_dtype: DType
) -> LinearMap:
    """A function of `numpy.fft` or `scipy.fft`, with its other arguments fixed."""
    name: str = function.__name__
    lengths, axes = _listed(options.get("n", options.get("s"))), _listed(options.get("axes"))
    if name.endswith("fft"):
        axes = [options.get("axis", -1)]
    elif axes is None:
        is_plane = name.endswith("2") and "axes" not in options
        axes = list(range(-2 if is_plane else -len(lengths or range(ndim)), 0))
    # The adjoint of a transform is the opposite one, with the scaling on the other side.
    norm: Any = {"forward": "backward", "ortho": "ortho"}.get(options.get("norm") or "", "forward")

    def adjoint(g: Any, shape: Shape) -> Any:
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

    return LinearMap(lambda x, _: function(x, **options), adjoint, dtype, source_dtype)
