"""`prange`, which needs nothing of the compiler."""

from __future__ import annotations

from typing import SupportsIndex


def prange(*bounds: SupportsIndex) -> range:
    """`range`, with the promise that the loop's iterations are independent, so that threads may
    share them. They may still add to, multiply, or take the least or greatest of, a scalar."""
    return range(*bounds)
