"""The table from real functions to their rules."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from pijit.library.protocol import Context, Unsupported

Rule = Callable[..., Any]
R = TypeVar("R", bound=Rule)

# Keyed by identity, since hashing an arbitrary callable could run the user's code.
RULES: dict[int, tuple[Any, Rule]] = {}


def rule(*functions: Any) -> Callable[[R], R]:
    """Give these functions a rule, which takes the context and then their arguments, by the same
    names. A call that does not fit its signature is declined."""

    def register(body: R) -> R:
        RULES.update({id(function): (function, body) for function in functions})
        return body

    return register


def _find(function: Any) -> tuple[Rule, tuple[Any, ...]] | None:
    """A function's rule, and the arguments that go before the caller's."""
    if entry := RULES.get(id(function)):
        return entry[1], ()
    if type(function) is np.ufunc:
        return RULES[id(np.ufunc.__call__)][1], (function,)
    if type(function) is types.BuiltinMethodType and type(function.__self__) is np.ufunc:
        entry = RULES.get(id(getattr(np.ufunc, function.__name__)))
        return entry and (entry[1], (function.__self__,))
    return None


def has_rule(function: Any) -> bool:
    return _find(function) is not None


_signature = functools.cache(inspect.signature)


@functools.cache
def _accepts(body: Rule, positional: int, keywords: tuple[str, ...]) -> bool:
    try:
        _signature(body).bind(None, *range(positional), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def call(context: Context, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Emit a call's ops and give its result. Raises Unsupported, WillRaise or Undecided."""
    found = _find(function)
    if found is None:
        raise Unsupported("the function has no generated form")
    body, first = found
    if not _accepts(body, len(first) + len(args), tuple(kwargs)):
        raise Unsupported("these arguments have no generated form")
    return body(context, *first, *args, **kwargs)


def apply(context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`call`, spelled as a call. It reaches functions such as `np.zeros` that no operand can."""
    return call(context, function, args, kwargs)
