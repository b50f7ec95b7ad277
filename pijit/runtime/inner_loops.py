"""Checks the private parts of NumPy's ufuncs on which generated code relies.

It calls their inner loops directly, and passes the core dimensions in the order of the signature.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from pijit.errors import CompilerError
from pijit.runtime import _native

_SIGNATURES = {
    "matmul": "(n?,k),(k,m?)->(n?,m?)",
    "det": "(m,m)->()",
    "solve": "(m,m),(m,n)->(m,n)",
    "solve1": "(m,m),(m)->(m)",
    **dict.fromkeys(("inv", "cholesky_lo"), "(m,m)->(m,m)"),
    **dict.fromkeys(("fft", "rfft_n_even", "rfft_n_odd"), "(n),()->(m)"),
    **dict.fromkeys(("ifft", "irfft"), "(m),()->(n)"),
}


def check_ufuncs(objects: Iterable[object]) -> None:
    for ufunc in objects:
        if type(ufunc) is not np.ufunc:
            continue
        signature = ufunc.signature and ufunc.signature.replace(" ", "")
        expected = _SIGNATURES.get(ufunc.__name__, signature)
        if signature != expected or not _native.has_inner_loops(ufunc):
            raise CompilerError(f"the ufunc {ufunc.__name__} is not as pijit expects it")
