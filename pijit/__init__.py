"""Unchanged Python and NumPy, at the speed of tuned C."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from pijit.decorator import jit
from pijit.errors import Error, GradientError, GraphBreakError, ShapeError, ShardingError
from pijit.gradients import (
    custom_vjp,
    grad,
    hessian,
    jacobian,
    jvp,
    stop_gradient,
    value_and_grad,
    vjp,
)
from pijit.symbolic.declared import Symbol

if TYPE_CHECKING:
    from pijit.sharding.parallel import Parallel
    from pijit.tools.explain.calls import explain

__version__ = "0.1.0"

# The module of each name that is imported on first use.
_LAZY: dict[str, str] = {
    "Parallel": "pijit.sharding.parallel",
    "explain": "pijit.tools.explain.calls",
}

__all__ = [
    "Error",
    "GradientError",
    "GraphBreakError",
    "Parallel",
    "ShapeError",
    "ShardingError",
    "Symbol",
    "custom_vjp",
    "explain",
    "grad",
    "hessian",
    "jacobian",
    "jit",
    "jvp",
    "stop_gradient",
    "value_and_grad",
    "vjp",
]


def _import_late(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'pijit' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)


# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:
    __getattr__ = _import_late


def __dir__() -> list[str]:
    return sorted(__all__)
