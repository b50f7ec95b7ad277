"""The one registry of library functions. `look_up` gives all that is known of a function:

    rule            emits IR that fuses; it may decline a form of call
    purity          lets native code call the real function, with no graph break
    builtin         does the same for a builtin of Python's, on builtin values
    decomposition   restates it in functions that have derivatives, inside `grad` only
    derivative      is the forward rule for a call of the real function

Decompositions and derivatives go by a function's name in the catalogue, such as
`scipy.linalg.expm`, so that nothing here has to import SciPy. A rule goes by that or by identity.
"""

from __future__ import annotations

import functools
import inspect
import random
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from pijit.library.external.catalogue import Purity, purity_of, random_classes
from pijit.library.external.pure_builtins import Builtin, traits_of
from pijit.library.protocol import Context, Unsupported
from pijit.library.unpatched_numpy import np
from pijit.records import dataclass

Rule = Callable[..., Any]
R = TypeVar("R", bound=Rule)

_METHODS = (types.MethodType, types.BuiltinMethodType)


@dataclass(frozen=True)
class Decomposition:
    """Python for capture to inline, if the call's arguments fit its parameters.

    Unless it `is_exact`, it gives only the derivative, and the library still gives the value. If it
    `takes_original`, the library's function is its first argument. With `first_classes`, it covers
    only the calls whose first argument has one of them.
    """

    body: Any
    is_exact: bool = False
    takes_original: bool = False
    first_classes: tuple[type, ...] = ()


@dataclass(frozen=True)
class Derivative:
    """A forward rule. It follows the first argument alone, unless it is `of_all`."""

    body: Callable[..., Any]
    of_all: bool


@dataclass(frozen=True)
class Entry:
    """What is known of one function. `name` is empty unless it is in the catalogue."""

    function: Any
    name: str
    rule: Rule | None
    purity: Purity | None
    builtin: Builtin
    decomposition: Decomposition | None
    derivative: Derivative | None


DECOMPOSITIONS: dict[str, Decomposition] = {}
DERIVATIVES: dict[str, Derivative] = {}
# Keyed by name or by `id`, since hashing an arbitrary callable could run the user's code.
RULES: dict[str | int, tuple[Any, Rule]] = {}


def rule(*functions: Any) -> Callable[[R], R]:
    """Give these functions a rule, which takes the context and then their arguments, by the same
    names. A call that does not fit its signature is declined."""

    def register(body: R) -> R:
        for function in functions:
            RULES[function if type(function) is str else id(function)] = function, body
        return body

    return register


def decomposes(*names: str, **options: Any) -> Callable[[R], R]:
    def register(body: R) -> R:
        DECOMPOSITIONS.update(dict.fromkeys(names, Decomposition(body, **options)))
        return body

    return register


def differentiates(owner: str, names: str, of_all: bool = False) -> Callable[[R], R]:
    """Give a derivative to these functions of one module or class."""

    def register(body: R) -> R:
        DERIVATIVES.update({f"{owner}.{name}": Derivative(body, of_all) for name in names.split()})
        return body

    return register


def _name_of(purity: Purity | None) -> str:
    return f"{purity.owner}.{purity.name}" if purity else ""


def look_up(function: Any) -> Entry:
    purity, (body, _) = purity_of(function), _find(function)
    name, builtin = _name_of(purity), traits_of(function)
    decomposition, derivative = DECOMPOSITIONS.get(name), DERIVATIVES.get(name)
    return Entry(function, name, body, purity, builtin, decomposition, derivative)


def _find(function: Any) -> tuple[Rule | None, tuple[Any, ...]]:
    """A function's rule, and the arguments that go before the caller's."""
    if found := RULES.get(id(function)):
        return found[1], ()
    if type(function) is np.ufunc:
        return RULES[id(np.ufunc.__call__)][1], (function,)
    owner = type(function.__self__) if type(function) in _METHODS else None
    if any(owner is cls for cls in (np.ufunc, random.Random, *random_classes())):
        unbound = getattr(function, "__func__", None) or getattr(owner, function.__name__, None)
        return _find(unbound)[0], (function.__self__,)
    found = RULES.get(_name_of(purity_of(function)))
    return (found[1], ()) if found else (None, ())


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
    body, first = _find(function)
    if body is None:
        raise Unsupported("the function has no generated form")
    return invoke(body, context, (*first, *args), kwargs)
