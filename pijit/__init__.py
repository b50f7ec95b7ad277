"""Unchanged Python and NumPy, at the speed of tuned C."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from pijit.errors import Error, GradientError, GraphBreakError, ShapeError, ShardingError

if TYPE_CHECKING:
    from pijit.decorator import jit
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
    from pijit.sharding.parallel import Parallel
    from pijit.symbolic.declared import Symbol
    from pijit.tools.explain.calls import explain

__version__ = "0.1.0"

# Names are imported on first use. Those of the core come together, and with any other: capture
# reads this module's dictionary, and must find `grad` there though no call has yet asked for it.
_DERIVATIVES = "custom_vjp grad hessian jacobian jvp stop_gradient value_and_grad vjp"
_CORE: dict[str, str] = {
    "jit": "pijit.decorator",
    "Symbol": "pijit.symbolic.declared",
    **dict.fromkeys(_DERIVATIVES.split(), "pijit.gradients"),
}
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
    if name not in __all__:
        raise AttributeError(f"module 'pijit' has no attribute {name!r}")
    for each, module in (_CORE | _LAZY).items():
        if each in _CORE or each == name:
            globals().setdefault(each, getattr(importlib.import_module(module), each))
    return globals()[name]


# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:
    __getattr__ = _import_late


def __dir__() -> list[str]:
    return sorted(__all__)
