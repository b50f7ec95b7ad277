"""Calls with which a decomposition steers the derivative. Capture knows each."""

from __future__ import annotations

import sys
from typing import Any


def derived_as(value: Any, surrogate: Any) -> Any:
    """The value, with the derivative of a surrogate that equals it but for rounding."""
    return value


def detached(value: Any) -> Any:
    """The value, with no derivative."""
    return value


def special_function(name: str) -> Any:
    """A ufunc of `scipy.special`, which the program has imported."""
    return getattr(sys.modules["scipy.special._ufuncs"], name)
