"""Tells whether pijit was installed with its native parts, without loading them."""

from __future__ import annotations

import importlib.util

from pijit import platforms


def check_installation() -> None:
    """Raises an ImportError that says what is missing, and what to do about it."""
    if obstacle := platforms.obstacle():
        raise ImportError(obstacle)
    if importlib.util.find_spec("pijit.runtime._native") is None:
        raise ImportError(
            "its C extension was not built. Install a C compiler and Python's headers, and then"
            " pijit again, with `pip install --force-reinstall --no-cache-dir --verbose`"
        )
    if importlib.util.find_spec("llvmlite") is None:
        raise ImportError("llvmlite is not installed")
