"""Calls with which a decomposition steers the derivative. Capture turns each into an op."""

from __future__ import annotations

from typing import Any


def derived_as(value: Any, surrogate: Any) -> Any:
    """The value, with the derivative of a surrogate that equals it but for rounding."""
    return value


def detached(value: Any) -> Any:
    """The value, with no derivative."""
    return value
