"""What the processor offers, where that decides which formula is emitted."""

from __future__ import annotations

import functools
import platform
from dataclasses import dataclass

from llvmlite import binding


@dataclass(frozen=True)
class Host:
    x86: bool
    fma: bool
    avx512: bool


@functools.cache
def host() -> Host:
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return Host(x86=False, fma=True, avx512=False)
    features = binding.get_host_cpu_features()
    return Host(x86=True, fma=features["fma"], avx512=features["avx512dq"])
