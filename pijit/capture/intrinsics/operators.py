"""Truth, length, identity, membership and comparison of the builtin classes."""

from __future__ import annotations

import array
import collections
import functools
import operator
import types
from typing import Any

from pijit.capture.calls.dispatch import apply_now, intrinsic
from pijit.capture.calls.inlining import Result, invoke_prelude
from pijit.capture.calls.pure_builtins import holds_floats, is_plain
from pijit.capture.containers import mappings
from pijit.capture.containers.sequences import code_point, is_sequence, length, range_bounds
from pijit.capture.control.conditions import (
    compares_by_identity,
    condition_of,
    is_true,
    require_comparable,
)
from pijit.capture.guards.variable_reads import (
    as_constant,
    class_member,
    require_inherited,
)
from pijit.capture.intrinsics.overloads import MIRRORED, users_class, users_truth
from pijit.capture.observable.identity import address_of, identical
from pijit.capture.prelude import protocols
from pijit.capture.tracer import Tracer
from pijit.capture.values.escape import box_copy, call_for_integer, has_own_ops
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.nodes import (
    Compound,
    Constant,
    NativeNode,
    NumberNode,
    ObjectNode,
    StructNode,
    ValueNode,
    number_node,
    parts_of,
    tuple_node,
)
from pijit.deopt.kinds import CHARACTER, RANGE, TUPLE, VIEW
from pijit.errors import Reason
from pijit.ir.builder import constant, constant_object
from pijit.ir.graph import Const, Value
from pijit.ir.types import BOOL
from pijit.library.external.pure_builtins import COMPARISONS
from pijit.library.protocol import Unsupported, WillRaise
from pijit.profiling.samples import is_users

_LONGEST_ALPHABET = 64


def _size(t: Tracer, node: ValueNode) -> Value:
    if view := parts_of(node, VIEW):
        node = view[0]
    if mappings.is_table(t, node):
        return mappings.size(t, node)
    if isinstance(real := t.state.view(node), ObjectNode) and real.cls is collections.deque:
        return t.value("deque_length", real.value)
    if isinstance(real, ObjectNode) and real.cls is frozenset:
        return call_for_integer(t, len, real.value)
    if isinstance(real, ObjectNode) and real.cls in (bytearray, array.array):
        return t.value("buffer_length", real.value)
    if not is_sequence(t, node):
        raise Unsupported
    return length(t, node)


@intrinsic(len)
def _len(t: Tracer, node: ValueNode, /) -> Result:
    return number_node(_size(t, node))


def _as_data(t: Tracer, name: str, *nodes: ValueNode) -> Value:
    """Decide something of objects that are likely to be numbers, strings or lists of them."""
    if not (has_own_ops(t) and t.can_exit) or t.has_failed(Reason.DOMAIN):
        raise Unsupported
    t.origins.seeks_floats |= any(holds_floats(t, node) for node in nodes)
    return t.value(name, *(box_copy(t, node) for node in nodes), exit=t.exit(Reason.DOMAIN))


def _is_real_data(t: Tracer, node: ValueNode) -> bool:
    return isinstance(real := t.state.view(node), ObjectNode) and real.cls in (None, tuple, list)


def _may_be_data(t: Tracer, node: ValueNode) -> bool:
    is_pythons = t.state.class_of(node) in (bool, int, float, str, tuple, list, types.NoneType)
    is_native = isinstance(t.state.view(node), NativeNode)
    is_made_here = is_pythons and not is_native and is_plain(t, node, containers=True)
    return is_made_here or _is_real_data(t, node)


@intrinsic(operator.truth, bool)
def _truth(t: Tracer, node: ValueNode, /) -> Result:
    if isinstance(node, NumberNode) and node.value.type == BOOL:
        return number_node(node.value)
    cls = t.state.class_of(node)
    if cls is None and isinstance(t.state.view(node), ObjectNode):
        return number_node(_as_data(t, "object_truth", node))
    if cls is None or (class_member(t, cls, "__bool__") is not UNKNOWN and cls is not range):
        raise Unsupported
    return number_node(t.value("greater", _size(t, node), constant(0)))


@intrinsic(operator.not_)
def _not(t: Tracer, node: ValueNode, /) -> Result:
    if users_class(t, node):
        with t.attempt():
            users_truth(t, node)
            return invoke_prelude(t, protocols.is_false, node)
    return number_node(t.value("logical_not", condition_of(t, node)))


@intrinsic(operator.is_)
def _is(t: Tracer, a: ValueNode, b: ValueNode, /) -> Result:
    return number_node(identical(t, a, b))


@intrinsic(operator.is_not)
def _is_not(t: Tracer, a: ValueNode, b: ValueNode, /) -> Result:
    return number_node(t.value("logical_not", identical(t, a, b)))


@intrinsic(id)
def _id(t: Tracer, node: ValueNode, /) -> Result:
    return number_node(call_for_integer(t, id, address_of(t, node)))


@intrinsic(ord)
def _ord(t: Tracer, character: ValueNode, /) -> Result:
    if (code := code_point(character)) is None:
        raise Unsupported
    return code


@intrinsic(operator.contains, on=[str])
def _in_alphabet(t: Tracer, alphabet: ValueNode, character: ValueNode, /) -> Result:
    letters, code = alphabet.info.value, parts_of(character, CHARACTER)
    if type(letters) is not str or len(letters) > _LONGEST_ALPHABET or not code:
        raise Unsupported
    found: Value = constant(False)
    for letter in letters:
        is_letter = t.value("equal", t.integer(code[0]), constant(ord(letter)))
        found = t.value("logical_or", found, is_letter)
    return number_node(found)


@intrinsic(operator.contains, on=[range])
def _in_range(t: Tracer, numbers: ValueNode, wanted: ValueNode, /) -> Result:
    if isinstance(known := numbers.info.value, range):
        numbers = Compound(RANGE, tuple(map(Constant, (known.start, known.stop, known.step))))
    if (parts := parts_of(numbers, RANGE)) is None:
        raise Unsupported
    (start, stop, step), number = range_bounds(t, parts), t.integer(wanted)
    if not isinstance(step, Const):
        raise Unsupported
    order = ("greater_equal", "less") if step.value > 0 else ("less_equal", "greater")
    tests = [t.value(name, number, bound) for name, bound in zip(order, (start, stop), strict=True)]
    if step.value not in (1, -1):
        tests.append(t.value("equal", *(t.value("remainder", n, step) for n in (number, start))))
    return number_node(functools.reduce(functools.partial(t.value, "logical_and"), tests))


def _compare(function: Any, t: Tracer, left: ValueNode, right: ValueNode, /) -> Result:
    is_equality = function in (operator.eq, operator.ne)
    if isinstance(left, Constant) != isinstance(right, Constant):
        left, right = as_constant(t, left), as_constant(t, right)
        if isinstance(left, Constant) and isinstance(right, Constant):
            return apply_now(t, function, left, right)
    if (first := code_point(left)) and (second := code_point(right)):
        return apply_now(t, function, first, second)
    for text, other in ((left.info.value, right), (right.info.value, left)):
        if is_equality and type(text) is str and isinstance(other, ObjectNode) and other.cls is str:
            equal = t.value("object_contains", constant_object((text,)), other.value)
            return number_node(equal if function is operator.eq else t.value("logical_not", equal))
    if parts_of(left, TUPLE) is not None and parts_of(right, TUPLE) is not None:
        return _compare_tuples(t, function, left, right)
    if is_equality and compares_by_identity(t, left) and compares_by_identity(t, right):
        identity_test = operator.is_ if function is operator.eq else operator.is_not
        return apply_now(t, identity_test, left, right)
    sides = (left, function.__name__), (right, MIRRORED[function.__name__])
    is_real = _is_real_data(t, left) or _is_real_data(t, right)
    if is_equality and is_real and _may_be_data(t, left) and _may_be_data(t, right):
        equal = _as_data(t, "object_equal", left, right)
        return number_node(equal if function is operator.eq else t.value("logical_not", equal))
    if not is_equality and all(_has_no_order(t, *side) for side in sides):
        raise WillRaise
    raise Unsupported


def _is_instance(t: Tracer, node: ValueNode) -> bool:
    cls = t.state.class_of(node)
    return isinstance(node, StructNode) or bool(
        cls and is_users(cls) and not issubclass(cls, tuple)
    )


def _has_no_order(t: Tracer, node: ValueNode, name: str) -> bool:
    cls = users_class(t, node)
    return cls is not None and class_member(t, cls, f"__{name}__") is vars(object)[f"__{name}__"]


def _compare_tuples(t: Tracer, function: Any, left: ValueNode, right: ValueNode) -> Result:
    """The first pair of unequal items decides, and if there is none, the lengths do."""
    assert isinstance(left, Compound) and isinstance(right, Compound)
    is_equality = function in (operator.eq, operator.ne)
    require_inherited(t, left, f"__{function.__name__}__")
    require_inherited(t, right, f"__{MIRRORED[function.__name__]}__")
    pairs = list(zip(left.parts, right.parts, strict=False))
    instances = (n for n, pair in enumerate(pairs) if all(_is_instance(t, each) for each in pair))
    first = next(instances, None)
    for side in (left, right):
        require_comparable(t, tuple_node(side.parts[:first]))
    if not is_equality or len(left.parts) == len(right.parts) or first is not None:
        for position, (a, b) in enumerate(pairs):
            if position == first:
                rests = (tuple_node(side.parts[position + 1 :]) for side in (left, right))
                given = Constant(function), Constant(is_equality), a, b, *rests
                return invoke_prelude(t, protocols.compare_from_instances, *given)
            if is_true(t, apply_now(t, operator.eq, a, b)):
                continue
            if is_equality:
                return Constant(function is operator.ne)
            return apply_now(t, function, a, b)
    return Constant(function(len(left.parts), len(right.parts)))


for _name in COMPARISONS:
    intrinsic(getattr(operator, _name))(functools.partial(_compare, getattr(operator, _name)))
