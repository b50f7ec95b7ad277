"""Runs a pure function at capture when all its arguments are constants."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from pijit.library.coercion import is_constant_number, only_if
from pijit.library.external.pure_builtins import Builtin
from pijit.library.protocol import Context, Unsupported, WillRaise
from pijit.library.registry import Entry, Rule, invoke, rule
from pijit.library.unpatched_numpy import np

_LARGEST_FOLDED_COUNT = 1024


def call_quietly(entry: Entry, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The call's result. Declines one that would warn, or build something huge."""
    function, counts = entry.function, [abs(value) for value in args if type(value) is int]
    is_product = function in (operator.mul, operator.imul) and len(counts) == len(args)
    if Builtin.GROWS in entry.builtin and counts and not is_product:
        only_if(counts[-1] <= _LARGEST_FOLDED_COUNT, "a very large result")
    inverts_bool = function is operator.invert and type(args[0]) is bool
    if inverts_bool or any(isinstance(v, np.complexfloating) or v is NotImplemented for v in args):
        raise Unsupported
    try:
        with np.errstate(all="raise"):
            return function(*args, **kwargs)
    except FloatingPointError:
        raise Unsupported from None


def folded(function: Callable[..., Any], args: Sequence[Any]) -> Any | None:
    """The call's result, or None if it must be computed at run time, as one that warns must."""
    if not all(map(is_constant_number, args)):
        return None
    try:
        with np.errstate(all="raise"):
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
