"""The code that is chosen for other processors gives NumPy's results too.

It is compiled for this one, since LLVM can make any vector out of those that it has.
"""

import numpy as np
import pytest
from numpy._core import _multiarray_umath

from pijit import platforms
from pijit.target import Target

TARGETS = {
    "avx2": Target(x86=True, fma=True, avx512=False, vector_bytes=32),
    "sse2": Target(x86=True, fma=False, avx512=False, vector_bytes=16),
    "arm": Target(x86=False, fma=True, avx512=False, vector_bytes=16),
}


@pytest.mark.parametrize(
    ("name", "machine", "features"),
    [
        ("avx2", "x86_64", {"AVX512_SKX": False, "AVX2": True, "FMA3": True}),
        ("avx2", "x86_64", {"X86_V4": False, "X86_V3": True}),
        ("sse2", "x86_64", {"AVX512_SKX": False, "AVX2": False, "FMA3": False}),
        ("arm", "aarch64", {}),
    ],
)
def test_the_host_is_as_numpy_sees_it(monkeypatch, name, machine, features):
    monkeypatch.setattr(platforms, "machine", lambda: machine)
    monkeypatch.setattr(_multiarray_umath, "__cpu_features__", features)
    assert Target.host() == TARGETS[name]


def test_the_target_decides_the_width_of_vectors(fuse):
    x = np.arange(40.0)
    for name, lanes in (("avx2", 4), ("sse2", 2)):
        text = fuse(lambda x: np.sqrt(x) / x, x, target=TARGETS[name]).program.llvm
        assert f"fdiv <{lanes} x double>" in text


def arithmetic(x, counts):
    return x % 0.75, np.maximum(x, 0.5), x.astype(np.int16), counts // 7, 1 / x[::-1]


def selections(x, counts):
    return x[x > 0], counts[counts % 3 == 0], x[counts % 5], x[::2] * x[1::2], x.argmax()


def approximations(x, counts):
    return np.exp(x), np.log(x), x.sum(), x @ x, (x + 2j) * (x - 1j)


@pytest.mark.skipif(Target.host().vector_bytes < 32, reason="C has no routines for wider vectors")
@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize(
    ("function", "ulps"), [(arithmetic, 0), (selections, 0), (approximations, 8)]
)
def test_kernels(checked, name, function, ulps):
    x, counts = np.arange(-9, 29) / 4, np.arange(-19, 19)
    checked(function, x, counts, ulps=ulps, target=TARGETS[name])
