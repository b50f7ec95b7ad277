"""The code that is chosen for other processors gives NumPy's results too.

It is compiled for this one, since LLVM can make any vector out of those that it has.
"""

import platform

import numpy as np
import pytest
from numpy._core import _multiarray_umath

from pijit.codegen.math.host import host

_HOSTS = {
    "avx2": ("x86_64", {"AVX512_SKX": False, "AVX2": True, "FMA3": True}),
    "sse2": ("x86_64", {"AVX512_SKX": False, "AVX2": False, "FMA3": False}),
    "arm": ("aarch64", {}),
}


@pytest.fixture(params=_HOSTS)
def _other_host(request, monkeypatch):
    machine, features = _HOSTS[request.param]
    if host().vector_bytes < 32:
        pytest.skip("the extension has no routines for wider vectors")
    with monkeypatch.context() as patch:
        patch.setattr(platform, "machine", lambda: machine)
        patch.setattr(_multiarray_umath, "__cpu_features__", features)
        host.cache_clear()
        host()
    yield
    host.cache_clear()


def arithmetic(x, counts):
    return x % 0.75, np.maximum(x, 0.5), x.astype(np.int16), counts // 7, 1 / x[::-1]


def selections(x, counts):
    return x[x > 0], counts[counts % 3 == 0], x[counts % 5], x[::2] * x[1::2], x.argmax()


def approximations(x, counts):
    return np.exp(x), np.log(x), x.sum(), x @ x, (x + 2j) * (x - 1j)


@pytest.mark.usefixtures("_other_host")
@pytest.mark.parametrize(
    ("function", "ulps"), [(arithmetic, 0), (selections, 0), (approximations, 8)]
)
def test_kernels(checked, function, ulps):
    x, counts = np.arange(-9, 29) / 4, np.arange(-19, 19)
    checked(function, x, counts, ulps=ulps)
