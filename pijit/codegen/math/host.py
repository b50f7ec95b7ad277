"""What the processor offers, where that decides which formula is emitted."""

from __future__ import annotations

import functools
import importlib
import platform
from dataclasses import dataclass


@dataclass(frozen=True)
class Host:
    x86: bool
    fma: bool
    avx512: bool
    vector_bytes: int


@functools.cache
def host() -> Host:
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return Host(x86=False, fma=True, avx512=False, vector_bytes=16)
    # NumPy's view is the one to match, and asking LLVM would load it even when code is cached.
    features = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    avx512 = features["AVX512_SKX"]
    width = 64 if avx512 else 32 if features["AVX2"] else 16
    return Host(x86=True, fma=features["FMA3"], avx512=avx512, vector_bytes=width)
