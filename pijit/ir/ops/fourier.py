"""The discrete Fourier transform of a vector."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from pijit.ir.ops.arrays import LINEAR
from pijit.ir.ops.table import Attrs, Effect, Operands, Row, define, static
from pijit.ir.types import COMPLEX, FLOAT, Array, fresh


def routine(name: str) -> Any:
    """One of the ufuncs on which `numpy.fft` is built."""
    return getattr(importlib.import_module("numpy.fft._pocketfft_umath"), name)


def _infer(operands: Operands, attrs: Attrs) -> tuple[Array]:
    dtype = (FLOAT if attrs["name"] == "irfft" else COMPLEX).dtype
    return (fresh(dtype, [static(operands[2])]),)


def _transform(vector: Any, factor: Any, length: Any, *, name: str, errors: str = "ignore") -> Any:
    result = np.empty(length, float if name == "irfft" else complex)
    with np.errstate(all=None if errors == "warn" else "ignore"):
        return routine(name)(vector, factor, result)


# fourier(vector, factor, length) is in double precision. `name` is fft, ifft, irfft, rfft_n_even or
# rfft_n_odd. The vector is cut or padded with zeros to suit the length.
define(
    Row(
        "fourier",
        _infer,
        _transform,
        Effect.READS | Effect.FRESH,
        lambda v, _: v[2:],
        derivative=LINEAR,
        attrs=("name", "errors"),
    )
)
