"""Runs a formula from `scipy.stats` on operands, so that SciPy's own Python emits the ops.

A distribution's private methods are nearly all elementwise NumPy. Each is run with other globals,
in which only what is known to be elementwise can be found:

    def _logpdf(self, x, a):                          %2 = ufunc (subtract %a, 1.0), %x  {xlogy}
        return sc.xlogy(a - 1.0, x) - x - ...         %3 = subtract %2, %x

A formula that names anything else, or looks at the shape or the items of an array, is declined. So
a release of SciPy that changes one can only make it slower.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from pijit.errors import Reason
from pijit.ir.builder import constant_object
from pijit.ir.ops.foreign import call_special_strictly
from pijit.ir.types import FLOAT, fresh
from pijit.library.coercion import (
    as_tuple,
    emit,
    is_constant_number,
    only_if,
    quietly,
    speculate,
    value_of,
)
from pijit.library.composite.shared import unwrapped
from pijit.library.external.catalogue import has_silent_loop, is_distribution, names
from pijit.library.operand_types import Tensor
from pijit.library.protocol import Context, Unsupported, WillRaise
from pijit.library.registry import apply
from pijit.library.unpatched_numpy import np

_UFUNC_MODULES = names("numpy scipy.special scipy.special._ufuncs")
_BUILTINS = {"abs": abs, "pow": pow}
_NOT_ELEMENTWISE = frozenset(dir(np.ndarray)) - {"round", "clip"}
_SUBSCRIPTS = names("BINARY_SUBSCR STORE_SUBSCR BINARY_SLICE STORE_SLICE GET_ITER")


def choose(context: Context, condition: Any, chosen: Any, other: Any) -> Any:
    """As `np.where`, but scalars give a scalar, and a known condition costs nothing."""
    if is_constant_number(condition):
        return chosen if condition else other
    result = apply(context, np.where, condition, chosen, other)
    return unwrapped(result) if isinstance(result, Tensor) else result


@functools.cache
def _is_elementwise(code: types.CodeType) -> bool:
    steps = list(dis.get_instructions(code))
    if any(step.opname in _SUBSCRIPTS or step.argrepr == "[]" for step in steps):
        return False
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return _NOT_ELEMENTWISE.isdisjoint(code.co_names) and all(map(_is_elementwise, inner))


def _apply_where(
    context: Context, condition: Any, args: Any, f: Any, f2: Any = None, *, fill_value: Any = None
) -> Any:
    """Each side is given NaN for the other's elements, of which it then reports no error."""
    sides = []
    for is_taken, function in ((condition, f), (apply(context, np.logical_not, condition), f2)):
        if function is None or (is_constant_number(is_taken) and not is_taken):
            sides.append(fill_value)
        else:
            given = (choose(context, is_taken, x, np.float64("nan")) for x in as_tuple(args))
            sides.append(function(*given))
    return choose(context, condition, *sides)


def _lazywhere(
    context: Context, cond: Any, arrays: Any, f: Any, fillvalue: Any = None, f2: Any = None
) -> Any:
    """The same, as older releases spell it."""
    return _apply_where(context, cond, arrays, f, f2, fill_value=fillvalue)


@contextlib.contextmanager
def _errstate(context: Context, **actions: str) -> Iterator[None]:
    only_if(set(actions.values()) == {"ignore"}, "a formula that handles its own errors")
    with quietly(context):
        yield


def _call_ufunc(context: Context, ufunc: np.ufunc, *operands: Any) -> Any:
    """One that no kernel may call, as Boost's may raise, is called through Python."""
    is_special = getattr(sys.modules["scipy.special._ufuncs"], ufunc.__name__, None) is ufunc
    if not is_special or has_silent_loop(ufunc) or context.is_differentiating:
        return apply(context, ufunc, *operands)
    ndim = max(x.ndim if isinstance(x, Tensor) else 0 for x in operands)
    only_if(ndim <= 1 and ufunc.nout == 1, "this call of a ufunc")
    for reason in (Reason.RAISE, Reason.TYPE):
        speculate(context, reason)
    build = context.builder.value
    given = [build("box", value_of(context, x), python=False) for x in operands]
    callee = constant_object(call_special_strictly), constant_object(ufunc.__name__)
    result = build("call_pure", *callee, *given, exit=context.exit(Reason.RAISE))
    kind = fresh(FLOAT.dtype, (None,)) if ndim else FLOAT
    return emit(context, "unbox", result, type=kind, python=False, exit=context.exit(Reason.TYPE))


class _Members:
    """Stands for a module or a distribution."""

    def __init__(self, find: Callable[[str], Any]) -> None:
        self._find = find

    def __getattr__(self, name: str) -> Any:
        return self._find(name)


class _Globals(dict[str, Any]):
    def __init__(self, context: Context, real: dict[str, Any]) -> None:
        super().__init__(__builtins__=_BUILTINS)
        self._context, self._real = context, real

    def __missing__(self, name: str) -> Any:
        return _counterpart(self._context, self._real[name])


def _counterpart(context: Context, value: Any) -> Any:
    """What a formula is given in place of a global or an attribute."""
    if is_constant_number(value):
        return value
    if type(value) is np.ufunc:
        return functools.partial(_call_ufunc, context, value)
    if value is np.where or value is np.errstate:
        return functools.partial(choose if value is np.where else _errstate, context)
    if value is np.round or value is np.clip:
        return functools.partial(apply, context, value)
    if value is np.asarray:
        return lambda operand: operand
    if type(value) is types.ModuleType and value.__name__ in _UFUNC_MODULES:
        return _Members(lambda name: _counterpart(context, getattr(value, name)))
    if type(value) is types.ModuleType and value.__name__.endswith(".array_api_extra"):
        return types.SimpleNamespace(apply_where=functools.partial(_apply_where, context))
    if is_distribution(type(value)):
        return _Members(functools.partial(_member, context, value))
    only_if(type(value) is types.FunctionType, "a formula that is not elementwise")
    home = str(value.__globals__.get("__name__"))
    if (home, value.__name__) == ("scipy._lib._util", "_lazywhere"):
        return functools.partial(_lazywhere, context)
    only_if(
        home.startswith("scipy.stats.") and not value.__closure__, "a formula that is not SciPy's"
    )
    only_if(_is_elementwise(value.__code__), "a formula that is not elementwise")
    table = _Globals(context, value.__globals__)
    return types.FunctionType(value.__code__, table, None, value.__defaults__)


def _member(context: Context, distribution: Any, name: str) -> Any:
    if name in ("a", "b"):
        return getattr(distribution, name)
    only_if(name.startswith("_") and name not in vars(distribution), "a method that is not private")
    method = _counterpart(context, getattr(type(distribution), name))
    return functools.partial(method, _counterpart(context, distribution))


def run_formula(context: Context, distribution: Any, name: str, *operands: Any) -> Any:
    """What a private method of the distribution gives for these float64 operands."""
    try:
        with np.errstate(all="raise"):
            return _member(context, distribution, name)(*operands)
    except (ArithmeticError, AttributeError, NameError, RuntimeError, TypeError, WillRaise):
        raise Unsupported("a formula that is not elementwise") from None
