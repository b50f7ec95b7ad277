"""Pairs a library call inside a derivative with the stand-in that gives it a derivative."""

from __future__ import annotations

from typing import Any

from pijit.capture.marks import derived_as
from pijit.errors import GradientError

__pijit_prelude__ = True


def with_own_value(own: Any, stand_in: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The library gives the result, the exceptions and the warnings."""
    value = own(*args, **kwargs)
    return derived_as(value, surrogate(own, stand_in, *args, **kwargs))


def surrogate(own: Any, stand_in: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Nothing that runs under this frame reports a floating-point error."""
    try:
        return stand_in(*args, **kwargs)
    except Exception as error:
        raise GradientError(f"this call to {own.__name__} has no derivative") from error
