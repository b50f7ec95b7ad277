"""Pairs a library call inside a derivative with the decomposition that gives its derivative."""

from __future__ import annotations

from typing import Any

from pijit.errors import GradientError
from pijit.library.decompositions.markers import derived_as

__pijit_prelude__ = True


def with_own_value(own: Any, decomposition: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The library gives the result, the exceptions and the warnings."""
    value = own(*args, **kwargs)
    return derived_as(value, surrogate(own, decomposition, *args, **kwargs))


def surrogate(own: Any, decomposition: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Nothing that runs under this frame reports a floating-point error."""
    try:
        return decomposition(*args, **kwargs)
    except Exception as error:
        raise GradientError(f"this call to {own.__name__} has no derivative") from error
