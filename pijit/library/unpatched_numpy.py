"""NumPy's namespace as NumPy defined it, whatever the program has since put in its place.

After `np.sqrt = mine`, `np.std` still uses the real one, and `mine` must not inherit its rule. So
rules take `np` from here, where each function comes from the private module that defines it.
"""

from __future__ import annotations

import importlib
import types
from typing import TYPE_CHECKING, Any

import numpy

__all__ = ["np"]

_TOPICS = """arraypad function_base histograms index_tricks nanfunctions polynomial shape_base
    stride_tricks twodim_base type_check ufunclike"""


def _restored(public: types.ModuleType, *homes: str) -> Any:
    names = dict(vars(public))
    for home in map(importlib.import_module, homes):
        names |= {name: getattr(home, name) for name in home.__all__ if name in names}
    module = types.ModuleType(public.__name__)
    vars(module).update(names)
    return module


if TYPE_CHECKING:
    import numpy as np
else:
    _homes = (f"numpy.lib._{topic}_impl" for topic in _TOPICS.split())
    np = _restored(numpy, "numpy._core", *_homes)
    np.linalg = _restored(numpy.linalg, "numpy.linalg._linalg")
