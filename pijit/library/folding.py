"""Runs a pure function at capture when all its arguments are constant numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pijit.library.coercion import is_constant_number
from pijit.library.protocol import Context, WillRaise
from pijit.library.registry import Rule, invoke, rule
from pijit.library.unpatched_numpy import np


def folded(function: Callable[..., Any], args: Sequence[Any]) -> Any | None:
    """The call's result, or None if it must be computed at run time, as one that warns must."""
    if not all(map(is_constant_number, args)):
        return None
    try:
        with np.errstate(all="raise", under="ignore"):
            return function(*args)
    except FloatingPointError:
        return None
    except (ArithmeticError, TypeError, ValueError) as error:
        raise WillRaise(str(error)) from None


def scalar_rule(function: Callable[..., Any], body: Rule) -> None:
    """Give a function of positional numbers a rule that folds where it can."""

    @rule(function)
    def fold_or_emit(context: Context, *args: Any) -> Any:
        result = folded(function, args)
        return invoke(body, context, args, {}) if result is None else result
