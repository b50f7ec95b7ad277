"""Unchanged Python and NumPy, at the speed of tuned C."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from pijit import abi as _abi
from pijit.errors import Error, GradientError, GraphBreakError, ShapeError, ShardingError
from pijit.runtime import llvm_lock as _llvm_lock  # noqa: F401  (for its fork handlers)
from pijit.runtime.prange import prange

if TYPE_CHECKING:
    from pijit.api.gradients import (
        custom_jvp,
        custom_vjp,
        grad,
        hessian,
        jacobian,
        jvp,
        stop_gradient,
        value_and_grad,
        vjp,
    )
    from pijit.api.jit import jit
    from pijit.sharding.options import Parallel
    from pijit.symbolic.declared import Symbol
    from pijit.tools.explain.calls import explain, profile

__version__ = _abi.VERSION

# Names are imported on first use. Those of the core come together, and before any other.
_DERIVATIVES = "custom_jvp custom_vjp grad hessian jacobian jvp stop_gradient value_and_grad vjp"
_CORE: dict[str, str] = {
    "jit": "pijit.api.jit",
    "Symbol": "pijit.symbolic.declared",
}
_LAZY: dict[str, str] = {
    **dict.fromkeys(_DERIVATIVES.split(), "pijit.api.gradients"),
    "Parallel": "pijit.sharding.options",
    "explain": "pijit.tools.explain.calls",
    "profile": "pijit.tools.explain.calls",
}

__all__ = [
    "Error",
    "GradientError",
    "GraphBreakError",
    "Parallel",
    "ShapeError",
    "ShardingError",
    "Symbol",
    "custom_jvp",
    "custom_vjp",
    "explain",
    "grad",
    "hessian",
    "jacobian",
    "jit",
    "jvp",
    "prange",
    "profile",
    "stop_gradient",
    "value_and_grad",
    "vjp",
]


def _imported(homes: dict[str, str]) -> dict[str, Any]:
    return {name: getattr(importlib.import_module(home), name) for name, home in homes.items()}


def _core() -> dict[str, Any]:
    from pijit import settings
    from pijit.runtime.installation import check_installation

    try:
        if not settings.disabled():
            check_installation()
            importlib.import_module("pijit.driver.dispatcher")
        return _imported(_CORE)
    except Exception as error:
        from pijit.api.unavailable import stand_ins

        return stand_ins(error)


def _import_late(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'pijit' has no attribute {name!r}")
    if not _CORE.keys() <= globals().keys():
        for each, value in _core().items():
            globals().setdefault(each, value)
    if name not in globals():
        globals().update(_imported({name: _LAZY[name]}))
    return globals()[name]


# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:
    __getattr__ = _import_late


def __dir__() -> list[str]:
    return sorted(__all__)
