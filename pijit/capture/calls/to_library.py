"""Hands a call to the library: nodes become its operands, and its results become nodes."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from pijit import library
from pijit.abi import ErrorMode
from pijit.capture.calls.pure_builtins import is_uniform
from pijit.capture.calls.python_calls import Arguments, Keywords, Trust, call_python
from pijit.capture.containers.sequences import known_items
from pijit.capture.guards.variable_reads import as_constant
from pijit.capture.observable.origins import NO_ORIGIN, origin_of
from pijit.capture.tracer import Tracer
from pijit.capture.values.escape import box_copy, select_object
from pijit.capture.values.mixed_numbers import is_mixed
from pijit.capture.values.nodes import (
    ArrayNode,
    Compound,
    Constant,
    NativeNode,
    NumberNode,
    ObjectNode,
    ValueNode,
    as_number,
    computed,
    number_node,
    parts_of,
    reachable,
    tuple_node,
)
from pijit.capture.values.unions import MOST_NARROWED, narrow
from pijit.deopt.kinds import CHARACTER, ENCODED, LIST, PART, RANGE, SLICE, TUPLE
from pijit.errors import Reason
from pijit.ir.graph import Const, Value
from pijit.library import coercion
from pijit.library.external.summaries import summarise
from pijit.library.operand_types import Boxed, Items, Number, ScalarClass, Tensor
from pijit.library.protocol import Unsupported
from pijit.library.registry import Entry
from pijit.runtime.conditions import Condition

_DEEPEST_NEST = 8
_MOST_TRACED = 32
_PASSING = (min, max, float, int, operator.pos)
_BITWISE = ("bitwise_or", "bitwise_xor", "invert", "cast")


def to_operand(t: Tracer, node: ValueNode, depth: int = 0) -> Any:
    contents = as_constant(t, t.state.view(narrow(t, node) if is_mixed(node) else node))
    if isinstance(contents, NumberNode):
        value = t.inputs.fixed.get(contents.value, contents.value)
        if contents.tag and (is_numpy := t.decided(contents.tag)) is not None:
            return Number(t, value, ScalarClass.of(is_numpy))
        return coercion.number(t, value, contents.scalar_class, contents.tag)
    if isinstance(contents, Constant):
        return contents.value
    if isinstance(contents, ArrayNode):
        return Tensor(t, contents.value)
    if isinstance(contents, NativeNode) and contents.cls is list and is_uniform(contents):
        return Items(t, contents.value)
    if depth < _DEEPEST_NEST and (items := known_items(t, contents)) is not None:
        operands = [to_operand(t, item, depth + 1) for item in items]
        return operands if t.state.class_of(contents) is list else tuple(operands)
    if isinstance(contents, ObjectNode):
        return Boxed(t, contents.value, contents.cls, t.inputs.examples.get(contents.value))
    if isinstance(contents, Compound) and contents.kind in (SLICE, RANGE):
        bounds = [to_operand(t, part, depth + 1) for part in contents.parts]
        if contents.kind is SLICE or all(type(bound) is int for bound in bounds):
            return contents.kind.make(None, *bounds)
    if isinstance(contents, Compound) and contents.kind in (RANGE, CHARACTER):
        return Boxed(t, box_copy(t, contents), t.state.class_of(contents))
    if isinstance(contents, Compound) and contents.kind in (ENCODED, PART):
        return Boxed(t, box_copy(t, contents), t.state.class_of(contents), _sample(contents))
    raise Unsupported


def _sample(wrapper: Compound) -> Any:
    """An array with the same dtype and rank, to try a call on."""
    data: Any = wrapper.data
    if wrapper.kind is PART:
        return np.empty((0,) * data.ndim, data.dtype)
    return np.empty((0,) * len(wrapper.parts[0].info.shape or ()), data[1])


def from_operand(t: Tracer, result: Any) -> ValueNode:
    if isinstance(result, Number):
        return number_node(result.value, result.scalar_class, result.tag)
    if isinstance(result, Tensor):
        return ArrayNode(result.value)
    if isinstance(result, Boxed):
        return ObjectNode(result.value, result.cls)
    if isinstance(result, tuple):
        if not t.inputs.is_plain_tuple(type(result)):
            raise Unsupported
        return tuple_node([from_operand(t, item) for item in result], type(result))
    if isinstance(result, list):
        return t.allocate(Compound(LIST, tuple(from_operand(t, item) for item in result)))
    if isinstance(result, slice):
        bounds = result.start, result.stop, result.step
        return Compound(SLICE, tuple(from_operand(t, bound) for bound in bounds))
    if isinstance(result, np.ndarray | Items):
        raise Unsupported
    return computed(result) if isinstance(result, float | np.floating) else Constant(result)


def to_operands(t: Tracer, args: Arguments, kwargs: Keywords) -> tuple[Any, dict[str, Any]]:
    if sum(map(is_mixed, reachable((*args, *kwargs.values()), t.state.heap))) > MOST_NARROWED:
        raise Unsupported
    named = {name: to_operand(t, node) for name, node in kwargs.items()}
    return tuple(to_operand(t, node) for node in args), named


def _is_builtin_on_containers(t: Tracer, function: Any, args: Arguments) -> bool:
    """Whether this is an operator or builtin whose meaning a container operand decides."""
    if getattr(function, "__module__", None) not in ("_operator", "builtins"):
        return False
    args = args[:1] if function in (operator.getitem, operator.setitem) else args
    containers = [t.state.class_of(n) is list or parts_of(n, TUPLE) is not None for n in args]
    return any(containers) and not any(isinstance(node, ArrayNode) for node in args)


def call_rule(t: Tracer, entry: Entry, args: Arguments, kwargs: Keywords) -> ValueNode:
    function = entry.function
    if not entry.rule or _is_builtin_on_containers(t, function, args):
        raise Unsupported
    result = library.call(t, entry, *to_operands(t, args, kwargs))
    if isinstance(result, Number) and not result.is_python:
        _forbid_wrapping(result.value)
    node = from_operand(t, result)
    return _passed_on(t, function, args, node) if function in _PASSING and not kwargs else node


def _passed_on(t: Tracer, function: Any, args: Arguments, result: ValueNode) -> ValueNode:
    """The result of a builtin that gives back the very number that it was given."""
    numbers = [(node, number) for node in args if (number := as_number(node))]
    made = as_number(result)
    if not (made and len(numbers) == len(args)) or t.is_differentiating:
        return result
    if len(args) == 1:
        node, number = numbers[0]
        if number.value is not made.value or made.tag:
            return result
        if number.tag is None:
            is_pythons = number.scalar_class is made.scalar_class is ScalarClass.PYTHON
            return node if is_pythons else result
        choices = [(t.value("logical_not", number.tag), node)]
    else:
        alike = [(node, n.value) for node, n in numbers if n.value.type == made.value.type]
        if not any(t.origins.is_followed(node, t.state.boxes) for node, _ in alike):
            return result
        # The first of equal operands is chosen, and a NaN only if it is the first of all.
        choices = [(t.value("equal", value, made.value), node) for node, value in alike]
        if alike[0][0] is args[0]:
            choices.insert(0, (t.value("not_equal", alike[0][1], alike[0][1]), args[0]))
    origin: Value = NO_ORIGIN
    for is_chosen, node in reversed(choices):
        found = origin_of(node, t.state.boxes) or NO_ORIGIN
        origin = select_object(t, is_chosen, found, origin)
    is_none = isinstance(origin, Const) and origin.value is None
    return result if is_none else replace(made, maybe_origin=origin)


def _forbid_wrapping(value: Value) -> None:
    """NumPy raises or warns where an integer overflows, even if the result is masked later."""
    is_masked = value.op and value.op.name in ("bitwise_and", "remainder")
    seen = set(waiting := [*value.op.operands] if value.op and is_masked else [value])
    while waiting:
        op = waiting.pop().op
        if op and op.exit and op.exit.reason is Reason.OVERFLOW:
            op.exit = replace(op.exit, detail="it meets a NumPy integer", must_fit=True)
        elif op and op.name.startswith(_BITWISE) and len(seen) < _MOST_TRACED:
            waiting += (fresh := set(op.operands) - seen)
            seen |= fresh


def call_external(t: Tracer, entry: Entry, args: Arguments, kwargs: Keywords) -> ValueNode:
    """Have native code call the real function, whose effects the catalogue knows."""
    function = entry.function
    if not entry.purity or _is_builtin_on_containers(t, function, args):
        raise Unsupported
    if entry.purity.may_use_fft_backend and not t.is_differentiating:
        if not Condition.FFT_BACKEND_IS_OWN.holds():
            raise Unsupported
        t.inputs.guards.require(Condition.FFT_BACKEND_IS_OWN)
    summary = summarise(entry, *to_operands(t, args, kwargs))
    if summary is None:
        raise Unsupported
    pattern, numbers = summary.result, map(as_number, (*args, *kwargs.values()))
    if pattern.cls is int and t.has_failed(Reason.OVERFLOW):
        pattern = replace(pattern, type=None)
    trust = Trust.WARNS | Trust.WRITES if summary.writes else Trust.WARNS
    if entry.purity.owner == "math" and all(n and n.value.dtype.kind != "c" for n in numbers):
        trust = Trust.PURE  # it cannot warn, so it needs no frames
    if ErrorMode.CALLBACKS in t.graph.error_mode and not t.is_differentiating:
        trust |= Trust.DISCARDS  # it may call back, which CPython must not do a second time
    return call_python(t, Constant(function), args, kwargs, trust, pattern)
