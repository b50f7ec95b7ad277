"""What the public names stand for when the runtime or the compiler cannot be imported.

A program that only asks for speed still runs. One that asks for a derivative or a report is told
why it cannot have it.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any, NoReturn

from pijit import settings
from pijit.driver.options import Options
from pijit.errors import Error, GradientError
from pijit.symbolic.declared import Symbol

_DERIVATIVES = ("grad", "hessian", "jacobian", "jvp", "value_and_grad", "vjp")


class _PlainCustom:
    def __init__(self, function: Callable[..., Any], nondiff_argnums: Any = ()) -> None:
        functools.update_wrapper(self, function)
        self.function = function

    def defvjp(self, *rules: Any) -> None:
        """The rules are of no use, since no derivative can be taken."""

    defjvp = defjvps = defvjp

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def _refusal(name: str, kind: type[Error], cause: Exception) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise kind(f"pijit.{name} needs the compiler, which cannot be loaded: {cause}") from cause

    return refuse


def stand_ins(cause: Exception) -> dict[str, Any]:
    def plain(function: Any) -> Any:
        settings.warn_of_no_compiler(str(cause))
        return function

    def jit(function: Any = None, /, *args: Any, **kwargs: Any) -> Any:
        Options(*args, **kwargs)
        return plain if function is None else plain(function)

    return {
        "jit": jit,
        "Symbol": Symbol,
        "custom_jvp": _PlainCustom,
        "custom_vjp": _PlainCustom,
        "stop_gradient": copy.deepcopy,
        "explain": _refusal("explain", Error, cause),
        "profile": _refusal("profile", Error, cause),
        **{name: _refusal(name, GradientError, cause) for name in _DERIVATIVES},
    }
