"""Fourier transforms of short vectors, for which NumPy's wrappers cost more than the work."""

from __future__ import annotations

import math
from typing import Any

from pijit.library.coercion import as_axis, emit, only_if, static_int
from pijit.library.composite.shared import cast, floating, is_real, of_rank
from pijit.library.external.catalogue import purity_of
from pijit.library.protocol import Context
from pijit.library.registry import Rule, rule
from pijit.library.unpatched_numpy import np

_LONGEST = 1 << 14
_NORMS = ("backward", "ortho", "forward")


def _transform(name: str) -> Rule:
    def transform(context: Context, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
        vector = of_rank(context, a, 1)
        as_axis(context, axis, 1)
        is_double = vector.dtype.itemsize >= 8 and vector.dtype != np.complex64
        only_if(is_double and (name != "rfft" or is_real(vector)), f"a transform of {vector.dtype}")
        size = static_int(context, vector.shape[0])
        points = (
            static_int(context, n) if n is not None else 2 * size - 2 if name == "irfft" else size
        )
        only_if(size > 0 and 0 < points <= _LONGEST, "a transform of this length")
        scaled = "backward" if name.startswith("i") else "forward"
        only_if(norm is None or (type(norm) is str and norm in _NORMS), "this norm")
        factor = 1 / points if (norm or "backward") == scaled else 1.0
        factor = 1 / math.sqrt(points) if norm == "ortho" else factor
        if name == "rfft":
            routine, length = "rfft_n_odd" if points % 2 else "rfft_n_even", points // 2 + 1
            vector = floating(vector)
        else:
            routine, length, vector = name, points, cast(vector, np.complex128)
        return emit(context, "fourier", vector, factor, length, name=routine, errors="warn")

    return transform


def register() -> None:
    """Add the rules, once the program has imported `numpy.fft`."""
    for name in ("fft", "ifft", "rfft", "irfft"):
        if purity_of(function := getattr(np.fft, name)):
            rule(function)(_transform(name))
