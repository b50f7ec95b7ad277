"""Gives a call the best form that it can have.

In order: folded by the collector; on the storage of objects that wrap an array; an intrinsic, for
builtins on virtual objects; one of the forms in the function's registry entry; inlined; and last an
opaque call. A form that raises `Unsupported` is undone, and the next is tried.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from pijit.capture.calls.inlining import Invoke, Result, function_of, giving, invoke, invoke_prelude
from pijit.capture.calls.mixed_arithmetic import apply_to_mixed
from pijit.capture.calls.pure_builtins import call_plain
from pijit.capture.calls.python_calls import Arguments, Keywords, call_python
from pijit.capture.calls.stand_ins import constructor_for
from pijit.capture.calls.to_library import call_external, call_rule
from pijit.capture.collector import BY_BUILTIN, evaluate, fold_call
from pijit.capture.grad.fallbacks import call_decomposition, call_on_copies
from pijit.capture.guards.class_lookup import is_mutable_class, is_plain_tuple
from pijit.capture.guards.variable_reads import class_member
from pijit.capture.prelude.protocols import call_cdata
from pijit.capture.tracer import Deoptimise, Tracer
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.mixed_numbers import is_mixed
from pijit.capture.values.nodes import (
    ArrayNode,
    Compound,
    Constant,
    StructNode,
    ValueNode,
    parts_of,
    tuple_node,
)
from pijit.capture.values.unions import MOST_NARROWED, is_union, keep_narrowed, narrow
from pijit.deopt.kinds import INSTANCE, METHOD, PARTIAL, TUPLE, Same
from pijit.errors import CompilerError, Reason
from pijit.library.protocol import Unsupported
from pijit.library.registry import Entry, accepts
from pijit.runtime import _native

Handler = TypeVar("Handler", bound=Callable[..., Result])

CACHE_WRAPPER: Any = type(functools.cache(abs))
_BUILTIN_CALLABLES = CACHE_WRAPPER, types.FunctionType, operator.attrgetter, operator.itemgetter

# By function; then by the first argument's class or else None, and whether it is a fallback.
_INTRINSICS: dict[Same, dict[tuple[type | None, bool], Callable[..., Result]]] = {}
# The argument that each of these only stores, and those whose first argument is seldom None.
_STORED = {Same(setattr): 2, Same(operator.setitem): 2, Same(list.append): 1}
_ORDERINGS = {*map(Same, (operator.lt, operator.le, operator.gt, operator.ge))}
_NEED_AN_OWNER = {*map(Same, (getattr, operator.getitem, iter, len)), *_STORED}


def intrinsic(
    *functions: Any, on: Sequence[type | None] = (None,), is_fallback: bool = False
) -> Callable[[Handler], Handler]:
    """Registers `handler(tracer, *args, **kwargs)`, which raises Unsupported to pass a call on.

    With `on`, it is only for a first argument of those exact classes. The method of a builtin
    class is for that class, unless `on` names others. A handler for the class is tried before one
    for any argument, and fallbacks come last. No two handlers may have one place in that order.
    """

    def register(handler: Handler) -> Handler:
        for function, cls in itertools.product(functions, on):
            handlers = _INTRINSICS.setdefault(Same(function), {})
            if cls is None and type(function) is types.MethodDescriptorType:
                cls = function.__objclass__
            if handlers.setdefault((cls, is_fallback), handler) is not handler:
                raise CompilerError(f"{function} has two intrinsics for {cls}")
        return handler

    return register


def _handlers(function: Any, cls: type | None) -> list[Callable[..., Result]]:
    if not (handlers := _INTRINSICS.get(Same(function))):
        return []
    keys = ((cls, False), (None, False), (cls, True), (None, True))[:: 1 if cls else 2]
    return [handlers[key] for key in keys if key in handlers]


def split_keywords(values: Arguments, names: Sequence[str]) -> tuple[Arguments, Keywords]:
    """The positional arguments, and the last ones by these names."""
    split = len(values) - len(names)
    return values[:split], dict(zip(names, values[split:], strict=True))


def call(t: Tracer, callee: ValueNode, args: Arguments, kwargs: Keywords | None = None) -> Result:
    kwargs = kwargs or {}
    callee = narrow(t, callee, -1, may_be_none=False)
    contents = t.state.view(callee)
    if isinstance(contents, Compound) and contents.kind is METHOD:
        return call(t, contents.parts[0], [contents.parts[1], *args], kwargs)
    if isinstance(contents, Compound) and contents.kind is PARTIAL:
        assert isinstance(contents.data, tuple)
        function, *values = contents.parts
        given, named = split_keywords(values, contents.data)
        return call(t, function, [*given, *args], {**named, **kwargs})
    if isinstance(callee, Constant):
        if any(map(is_mixed, args)) and not kwargs:
            on_floats = functools.partial(apply_now, t, callee.value)
            if (number := apply_to_mixed(t, callee.value, args, on_floats)) is not None:
                return number
        given, (args, kwargs) = args, _narrowed(t, callee.value, args, kwargs)
        args = _with_narrowed_index(t, callee.value, args)
        _leave_if_none_is_ordered(t, callee.value, args)
        with t.attempt():
            result = _call_known(t, callee.value, args, kwargs)
            if args and (callee.value is isinstance or callee.value is type):
                keep_narrowed(t, given[0], args[0])
            return result
    with t.attempt():
        return invoke(t, function_of(t, callee), args, kwargs)
    if (cls := t.state.class_of(callee)) and (is_mutable_class(cls) or cls in _BUILTIN_CALLABLES):
        with t.attempt():
            if _handlers(method := class_member(t, cls, "__call__"), cls):
                return _call_known(t, method, [callee, *args], kwargs)
            if t.fuel.is_other_part(method):
                return call_python(t, Constant(method), [callee, *args], kwargs)
            return call_special(t, cls, "__call__", callee, *args, **kwargs)
    if cls and cls.__module__ == "_cffi_backend":
        with t.attempt():
            return _call_known(t, call_cdata, [callee, *args], kwargs)
    return call_python(t, callee, args, kwargs)


def _narrowed(
    t: Tracer, function: Any, args: Arguments, kwargs: Keywords
) -> tuple[Arguments, Keywords]:
    """The arguments, with the class of each union known if the function would look at it."""
    if not 0 < sum(map(is_union, (*args, *kwargs.values()))) <= MOST_NARROWED:
        return args, kwargs
    key, entry = Same(function), t.look_up(function)
    is_test = function is operator.is_ or function is operator.is_not
    if is_test and any(node.info.value is None or isinstance(node, StructNode) for node in args):
        return args, kwargs
    if not (entry.rule or entry.purity or entry.builtin or key in _INTRINSICS or key in BY_BUILTIN):
        return args, kwargs
    found = list(args)
    for n, node in enumerate(args):
        is_array = n > 0 and isinstance(found[0], ArrayNode)
        if is_array or n != _STORED.get(key):
            found[n] = narrow(t, node, n, may_be_none=n > 0 or key not in _NEED_AN_OWNER)
    named = enumerate(kwargs.items(), len(args))
    return found, {name: narrow(t, node, n) for n, (name, node) in named}


def _with_narrowed_index(t: Tracer, function: Any, args: Arguments) -> Arguments:
    """The same for the parts of an array's index, as in `x[:, best]`."""
    is_subscript = function is operator.getitem or function is operator.setitem
    if not (is_subscript and len(args) > 1 and isinstance(args[0], ArrayNode)):
        return args
    parts = parts_of(args[1], TUPLE) or ()
    if not 0 < sum(map(is_union, parts)) <= MOST_NARROWED:
        return args
    index = tuple_node(narrow(t, part, MOST_NARROWED + n) for n, part in enumerate(parts))
    return [args[0], index, *args[2:]]


def _leave_if_none_is_ordered(t: Tracer, function: Any, args: Arguments) -> None:
    """That is an error, on a path where a search has found nothing. So capture ends there."""
    if Same(function) in _ORDERINGS and t.can_exit:
        classes = {t.state.class_of(node) for node in args}
        if types.NoneType in classes and classes <= {types.NoneType, int, float, np.ndarray}:
            raise Deoptimise(Reason.RAISE, "None is compared with a number")


def apply(t: Tracer, function: Any, *args: ValueNode) -> Result:
    return call(t, Constant(function), args)


def apply_now(t: Tracer, function: Any, *args: ValueNode) -> ValueNode:
    """For a result that the same instruction goes on to use, so that no frame can be inlined."""
    result = apply(t, function, *args)
    return call_python(t, Constant(function), args) if isinstance(result, Invoke) else result


def call_special(
    t: Tracer, cls: type, name: str, /, *args: ValueNode, **kwargs: ValueNode
) -> Result:
    """Inline a method that the class defines in Python."""
    method = class_member(t, cls, name)
    if type(method) is not types.FunctionType:
        raise Unsupported
    return invoke(t, function_of(t, Constant(method)), args, kwargs)


def _call_known(t: Tracer, function: Any, args: Arguments, kwargs: Keywords) -> Result:
    is_decorated = issubclass(type(function), _native.CallTable)
    if is_decorated and (function.inlinable or t.state.is_differentiating):
        return invoke(t, function_of(t, Constant(function.__wrapped__)), args, kwargs)
    if folded := fold_call(t, function, args, kwargs):
        return folded
    if t.inputs.has_wrappers or function is np.datetime64 or function is np.timedelta64:
        from pijit.capture.wrappers import routing

        with t.attempt():
            return routing.call(t, function, args, kwargs)
        args = routing.with_real_owner(t, function, args)
    for handler in _handlers(function, t.state.class_of(args[0]) if args else None):
        if accepts(handler, len(args), tuple(kwargs)):
            with t.attempt():
                return handler(t, *args, **kwargs)
    entry = t.look_up(function)
    for form in _forms(t, entry):
        with t.attempt():
            return form(t, entry, args, kwargs)
    if issubclass(type(function), type):
        return _instantiate(t, function, args, kwargs)
    raise Unsupported


def _forms(t: Tracer, entry: Entry) -> Iterator[Callable[..., Result]]:
    """The lowerings that the function has, best first. Each may decline the call's arguments."""
    if entry.builtin or (entry.purity and entry.purity.is_foldable):
        yield evaluate
    if entry.rule:
        yield call_rule
    if entry.builtin:
        yield call_plain
    if entry.purity and t.is_differentiating:
        yield from (call_decomposition, call_on_copies)
    if entry.purity:
        yield call_external


def _instantiate(t: Tracer, cls: type, args: Arguments, kwargs: Keywords) -> Result:
    if stand_in := constructor_for(t, cls, args):
        return invoke_prelude(t, stand_in, Constant(cls), *args, **kwargs)
    if not is_mutable_class(cls) or class_member(t, type(cls), "__call__") is not type.__call__:
        raise Unsupported
    new, init = (class_member(t, cls, name) for name in ("__new__", "__init__"))
    if inspect.isabstract(cls) or class_member(t, cls, "__del__") is not UNKNOWN:
        raise Unsupported
    if is_plain_tuple(cls) and init is object.__init__ and type(new) is staticmethod:
        return invoke(t, function_of(t, Constant(new.__func__)), [Constant(cls), *args], kwargs)
    if new is not object.__new__ or not all(map(is_mutable_class, cls.__mro__[:-1])):
        raise Unsupported
    t.plans.makes_instances = True
    instance = t.allocate(Compound(INSTANCE, (), (cls, ())))
    if init is object.__init__ and not (args or kwargs):
        return instance
    running = call_special(t, cls, "__init__", instance, *args, **kwargs)
    if not (isinstance(running, Invoke) and running.frame.returns_only_none()):
        raise Unsupported
    return giving(instance, running)
