"""The frame hook's part of the extension, which loads without NumPy.

A script that never imports NumPy should not wait for it, and one that does may first set it up.
"""

from __future__ import annotations

import importlib.util
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["hook"]


def _load() -> ModuleType:
    """The library has two entry points, and the module's name picks one."""
    whole = importlib.util.find_spec("pijit.runtime._native")
    part = whole and importlib.util.spec_from_file_location("pijit.runtime._watch", whole.origin)
    if part is None:
        raise ImportError("pijit's extension has not been built")
    return importlib.util.module_from_spec(part)


if TYPE_CHECKING:
    from pijit.runtime import _native as hook
else:
    hook = _load()
