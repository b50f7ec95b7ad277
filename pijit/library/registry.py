"""The table from real functions to their rules."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from pijit.library.pristine import np
from pijit.library.protocol import Context, Unsupported

Rule = Callable[..., Any]
R = TypeVar("R", bound=Rule)

_METHODS = (types.MethodType, types.BuiltinMethodType)

# Keyed by identity, since hashing an arbitrary callable could run the user's code.
RULES: dict[int, tuple[Any, Rule]] = {}
# What registers the rules for a module that pijit does not import, once the program has.
DEFERRED: dict[str, Callable[[], None]] = {}
# The classes, by identity, whose bound methods have the rules of their functions.
OWNERS = {id(np.ufunc)}


def rule(*functions: Any) -> Callable[[R], R]:
    """Give these functions a rule, which takes the context and then their arguments, by the same
    names. A call that does not fit its signature is declined."""

    def register(body: R) -> R:
        RULES.update({id(function): (function, body) for function in functions})
        return body

    return register


def _find(function: Any) -> tuple[Rule, tuple[Any, ...]] | None:
    """A function's rule, and the arguments that go before the caller's."""
    for name in [name for name in DEFERRED if name in sys.modules]:
        DEFERRED.pop(name)()
    if entry := RULES.get(id(function)):
        return entry[1], ()
    if type(function) is np.ufunc:
        return RULES[id(np.ufunc.__call__)][1], (function,)
    if type(function) in _METHODS and id(owner := type(function.__self__)) in OWNERS:
        unbound = getattr(function, "__func__", None) or getattr(owner, function.__name__, None)
        entry = RULES.get(id(unbound))
        return entry and (entry[1], (function.__self__,))
    return None


def has_rule(function: Any) -> bool:
    return _find(function) is not None


@functools.cache
def accepts(body: Rule, positional: int, keywords: tuple[str, ...]) -> bool:
    """Whether such arguments fit the parameters that follow the context."""
    try:
        inspect.signature(body).bind(None, *range(positional), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def invoke(body: Rule, context: Context, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Run a rule, declining arguments that do not fit its signature."""
    if not accepts(body, len(args), tuple(kwargs)):
        raise Unsupported("these arguments have no generated form")
    return body(context, *args, **kwargs)


def apply(context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Run a function's rule. This reaches functions such as `np.zeros` that no operand can."""
    found = _find(function)
    if found is None:
        raise Unsupported("the function has no generated form")
    body, first = found
    return invoke(body, context, (*first, *args), kwargs)
