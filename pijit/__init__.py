"""Unchanged Python and NumPy, at the speed of tuned C."""

from __future__ import annotations

import importlib
from typing import Any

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

__version__ = "0.1.0"

# The module of each name that is imported on first use.
_LAZY: dict[str, str] = {"Parallel": "pijit.sharding.parallel"}

__all__ = [
    "Error",
    "GradientError",
    "GraphBreakError",
    "Parallel",
    "ShapeError",
    "ShardingError",
    "Symbol",
    "custom_vjp",
    "grad",
    "hessian",
    "jacobian",
    "jit",
    "jvp",
    "stop_gradient",
    "value_and_grad",
    "vjp",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'pijit' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return sorted(__all__)
