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

    def has(extension: str, level: str) -> bool:
        """NumPy may name an extension, or only the level of x86-64 that includes it."""
        return bool(features.get(extension, features.get(level)))

    avx512 = has("AVX512_SKX", "X86_V4")
    width = 64 if avx512 else 32 if has("AVX2", "X86_V3") else 16
    return Host(x86=True, fma=has("FMA3", "X86_V3"), avx512=avx512, vector_bytes=width)
