"""Linear functions that run in Python, each with its adjoint: the Fourier transforms."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pijit.ir.graph import Value
from pijit.ir.ops.table import static
from pijit.ir.terms import Emitter, Term
from pijit.ir.types import DType, fresh

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class LinearMap:
    """`apply` and `adjoint` each take an array, and the shape that their result must have."""

    apply: Callable[[Any, Shape], Any]
    adjoint: Callable[[Any, Shape], Any]
    dtype: DType
    source_dtype: DType

    def __call__(self, array: Any, *sizes: Any) -> Any:
        result = self.apply(array, tuple(map(int, sizes)))
        return np.array(result if self.dtype.kind == "c" else result.real, self.dtype, order="C")

    def transposed(self) -> LinearMap:
        return LinearMap(self.adjoint, self.apply, self.source_dtype, self.dtype)

    def emit(self, emitter: Emitter, array: Term, sizes: list[Value]) -> Term:
        type = fresh(self.dtype, [*map(static, sizes)])
        return emitter.unboxed(emitter.call(self, array, *sizes), type)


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
