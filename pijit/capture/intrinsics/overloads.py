"""The operators that users' classes overload, whose special methods are inlined."""

from __future__ import annotations

import functools
import operator
import types
from typing import Any

from pijit.capture.calls.dispatch import call_special, intrinsic
from pijit.capture.calls.inlining import Result, function_of, giving, invoke_prelude
from pijit.capture.guards.class_lookup import is_mutable_class
from pijit.capture.guards.variable_reads import (
    class_member,
    guard_bases,
)
from pijit.capture.prelude import protocols
from pijit.capture.tracer import Tracer
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.nodes import (
    NONE,
    Constant,
    ValueNode,
    as_number,
)
from pijit.library.external.pure_builtins import BINARY, COMPARISONS
from pijit.library.protocol import Unsupported, WillRaise

_DEFERRING = (int, float, complex, types.NoneType)
# These give NotImplemented whatever they are asked.
_NO_METHODS = {name: vars(object)[name] for name in ("__lt__", "__le__", "__gt__", "__ge__")}


def users_class(t: Tracer, node: ValueNode) -> type | None:
    cls = t.state.class_of(node)
    return cls if cls and is_mutable_class(cls) else None


def _is_all_python(cls: type) -> bool:
    return all(map(is_mutable_class, cls.__mro__[:-1]))


def _goes_first(t: Tracer, right: type, left: type, reflected: str, is_comparison: bool) -> bool:
    """Whether the right side's class is a subclass whose method is asked before the left's."""
    if left not in right.__mro__[1:]:
        return False
    declining = _NO_METHODS.get(reflected) if is_comparison else class_member(t, left, reflected)
    return class_member(t, right, reflected) is not declining


def _binary(
    function: Any, names: tuple[str, ...], reflected: str, t: Tracer, a: ValueNode, b: ValueNode, /
) -> Result:
    """None and Python's numbers leave every operator to the other side; NumPy's values do not."""
    ours, theirs = users_class(t, a), users_class(t, b)
    is_comparison = function.__name__ in COMPARISONS
    if theirs and theirs is not ours:
        guard_bases(t, theirs)
    if ours and (t.state.class_of(b) or as_number(b)):
        defined = [name for name in names if class_member(t, ours, name) is not UNKNOWN]
        cls, name, operands = ours, (defined or names)[0], (a, b)
        is_reflected = theirs is not ours or is_comparison
        unasked = tuple(defined[1:]), (reflected,) if is_reflected else ()
        if theirs and _goes_first(t, theirs, ours, reflected, is_comparison):
            if not is_comparison:
                raise Unsupported
            cls, name, operands, unasked = theirs, reflected, (b, a), (names, ())
    elif theirs and t.state.class_of(a) in _DEFERRING and _is_all_python(theirs):
        if class_member(t, theirs, reflected) is _NO_METHODS.get(reflected, UNKNOWN):
            raise WillRaise
        cls, name, operands, unasked = theirs, reflected, (b, a), ((), ())
    else:
        raise Unsupported
    operation = Constant((function, *unasked))
    return invoke_prelude(t, protocols.binary, _method(t, cls, name), *operands, operation, a, b)


def _method(t: Tracer, cls: type | None, name: str) -> ValueNode:
    """A method of a user's class that can be inlined."""
    method = class_member(t, cls, name) if cls else None
    if method is object.__ne__:
        _method(t, cls, "__eq__")
        return Constant(protocols.unequal)
    if type(method) is not types.FunctionType:
        raise Unsupported
    function_of(t, node := Constant(method))
    return node


def _special(name: str, t: Tracer, owner: ValueNode, /, *args: ValueNode) -> Result:
    if (cls := users_class(t, owner)) is None or cls.__module__.startswith("numpy."):
        raise Unsupported
    result = call_special(t, cls, name, owner, *args)
    return giving(NONE, result) if name == "__setitem__" else result


def _converted(name: str, check: Any, t: Tracer, owner: ValueNode, /, *args: ValueNode) -> Result:
    """A special method whose result Python goes on to check or convert."""
    return invoke_prelude(t, check, _method(t, users_class(t, owner), name), owner, *args)


def users_truth(t: Tracer, node: ValueNode, /) -> Result:
    """The truth of an object whose class has a `__bool__` or a `__len__` in Python."""
    cls = users_class(t, node)
    if cls and class_member(t, cls, "__bool__") is not UNKNOWN:
        return _converted("__bool__", protocols.checked_truth, t, node)
    return _converted("__len__", protocols.has_length, t, node)


MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def _overloadable(function: Any, handler: Any, *leading: Any) -> None:
    """The special method of a user's class is tried after all that is known of builtin ones."""
    intrinsic(function, is_fallback=True)(functools.partial(handler, *leading))


def _register_binary(reflected: str, *names: str) -> None:
    function = getattr(operator, names[0])
    _overloadable(function, _binary, function, names, reflected)


for _name in COMPARISONS:
    _register_binary(f"__{MIRRORED[_name]}__", f"__{_name}__")
for _name in BINARY:
    _register_binary(f"__r{_name}__", f"__{_name}__")
    _register_binary(f"__r{_name}__", f"__i{_name}__", f"__{_name}__")
for _function in (abs, operator.neg, operator.pos, operator.invert, operator.getitem):
    _overloadable(_function, _special, f"__{_function.__name__}__")
_overloadable(operator.setitem, _special, "__setitem__")
_overloadable(bool, users_truth)
_overloadable(operator.truth, users_truth)
_overloadable(len, _converted, "__len__", protocols.checked_length)
_overloadable(operator.contains, _converted, "__contains__", protocols.truth_of)
