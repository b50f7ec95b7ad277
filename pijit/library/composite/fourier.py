"""Fourier transforms of short vectors, for which NumPy's wrappers cost more than the work."""

from __future__ import annotations

import functools
import math
from typing import Any

from pijit.library.coercion import as_axis, emit, is_one_of, only_if, static_int
from pijit.library.composite.shared import cast, floating, is_real, of_rank
from pijit.library.protocol import Context
from pijit.library.registry import rule
from pijit.library.unpatched_numpy import np

_LONGEST = 1 << 14


def _transform(
    name: str, context: Context, a: Any, n: Any = None, axis: Any = -1, norm: Any = None
) -> Any:
    vector = of_rank(context, a, 1)
    as_axis(context, axis, 1)
    is_double = vector.dtype.itemsize >= 8 and vector.dtype != np.complex64
    only_if(is_double and (name != "rfft" or is_real(vector)), f"a transform of {vector.dtype}")
    size = static_int(context, vector.shape[0])
    natural = 2 * size - 2 if name == "irfft" else size
    points = natural if n is None else static_int(context, n)
    only_if(size > 0 and 0 < points <= _LONGEST, "a transform of this length")
    scaled = "backward" if name.startswith("i") else "forward"
    only_if(norm is None or is_one_of(norm, "backward", "ortho", "forward"), "this norm")
    factor = {scaled: 1 / points, "ortho": 1 / math.sqrt(points)}.get(norm or "backward", 1.0)
    if name == "rfft":
        routine, length = "rfft_n_odd" if points % 2 else "rfft_n_even", points // 2 + 1
        vector = floating(vector)
    else:
        routine, length, vector = name, points, cast(vector, np.complex128)
    return emit(context, "fourier", vector, factor, length, name=routine, errors="warn")


for _name in ("fft", "ifft", "rfft", "irfft"):
    rule(f"numpy.fft.{_name}")(functools.partial(_transform, _name))
