"""Truth, identity and equality of nodes, decided at capture or by a fork."""

from __future__ import annotations

import operator

from pijit.capture.boxing import Pending, box, is_object
from pijit.capture.calls import apply_now
from pijit.capture.classes import is_immutable, is_known_by_identity
from pijit.capture.facts import UNKNOWN
from pijit.capture.nodes import (
    PYTHON_CLASSES,
    TUPLE,
    ArrayNode,
    Compound,
    Constant,
    NativeNode,
    NumberNode,
    ObjectNode,
    Ref,
    ValueNode,
    as_number,
    constant_value,
    parts_of,
)
from pijit.capture.plans import RestartCapture
from pijit.capture.tracer import Leave, Tracer
from pijit.capture.views import may_be_view
from pijit.errors import Reason
from pijit.ir.builder import constant
from pijit.ir.graph import Value
from pijit.ir.types import BOOL
from pijit.library.protocol import Unsupported
from pijit.library.values import Flavour


def condition_of(t: Tracer, node: ValueNode) -> Value:
    """The node's truth, as a machine bool."""
    number = as_number(node)
    if not (number and number.value.type == BOOL):
        node = apply_now(t, operator.truth, node)
        number = as_number(node)
    return number.value if number else is_object(t, box(t, node), True)


def is_true(t: Tracer, node: ValueNode) -> bool:
    return t.decide(condition_of(t, node))


def possible_classes(t: Tracer, node: ValueNode) -> set[type] | None:
    if isinstance(node, NumberNode) and node.tag:
        return {node.value.dtype.type, PYTHON_CLASSES[node.value.dtype.kind]}
    cls = t.state.class_of(node)
    return {cls} if cls else None


def _is_singleton(node: ValueNode) -> bool:
    if not isinstance(node, Constant):
        return False
    return type(node.value) is bool or is_known_by_identity(node.value)


def _is_made_here(node: ValueNode, contents: ValueNode) -> bool:
    return isinstance(contents, NativeNode) or (isinstance(node, Ref) and contents is not node)


def _identical_on_entry(t: Tracer, a: ValueNode, b: ValueNode) -> bool | None:
    if isinstance(a, Constant) and isinstance(b, Constant):
        return None
    first, second = t.inputs.source_of(a), t.inputs.source_of(b)
    if first is None or second is None:
        return None
    is_same = first.example is second.example
    if not t.feedback.may_assume(f"{first.path} is {second.path}", is_same):
        return None
    t.inputs.guards.same(first.register, second.register, is_same)
    return is_same


def _is_cached(t: Tracer, number: Value) -> bool:
    """Whether CPython has only one `int` of this value."""
    known = t.specialise(number)
    return known is not None and -5 <= known <= 256


def identical(t: Tracer, a: ValueNode, b: ValueNode) -> Value:
    left, right = t.state.view(a), t.state.view(b)
    classes = possible_classes(t, left), possible_classes(t, right)
    if a is b or (classes[0] and classes[1] and classes[0].isdisjoint(classes[1])):
        return constant(a is b)
    if isinstance(left, Constant) and isinstance(right, Constant):
        if left.value is right.value or _is_singleton(left) or not is_immutable(left.value):
            return constant(left.value is right.value)
    if (guarded := _identical_on_entry(t, left, right)) is not None:
        return constant(guarded)
    if isinstance(left, NativeNode) and isinstance(right, NativeNode):
        alike = left.value.type == right.value.type
        return t.value("same", left.value, right.value) if alike else constant(False)
    for node, contents in ((a, left), (b, right)):
        if _is_made_here(node, contents) and not isinstance(contents, ObjectNode):
            return constant(False)
    numbers = [number for node in (left, right) if (number := as_number(node))]
    if len(numbers) == 2 and numbers[0].value.type == BOOL:
        tags = [n.tag or constant(n.flavour is Flavour.NUMPY) for n in numbers]
        equal = t.value("equal", numbers[0].value, numbers[1].value)
        return t.value("logical_and", equal, t.value("equal", *tags))
    if len(numbers) == 2 and all(t.state.class_of(node) is int for node in (left, right)):
        first, second = (number.value for number in numbers)
        if first.type == second.type and any(_is_cached(t, value) for value in (second, first)):
            return t.value("equal", first, second)
    if _is_singleton(left) or _is_singleton(right):
        other = right if _is_singleton(left) else left
        if isinstance(other, Compound):
            return constant(False)
    elif not all(_keeps_identity(node) for node in (left, right)):
        raise Leave(Reason.UNSUPPORTED, "the identity of a number, string or tuple")
    if not t.plans.views_are_real and may_be_view(t, left) and may_be_view(t, right):
        t.plans.views_are_real = isinstance(left, ArrayNode) or isinstance(right, ArrayNode)
        if t.plans.views_are_real:
            raise RestartCapture
    return t.value("same", box(t, a), box(t, b))


def _keeps_identity(node: ValueNode) -> bool:
    if isinstance(node, Compound):
        return node.origin is not None
    return isinstance(node, ObjectNode | ArrayNode) or (
        isinstance(node, Constant) and not is_immutable(node.value)
    )


def require_comparable(t: Tracer, node: ValueNode) -> None:
    """Containers take an item as equal to itself, so only values for which `==` agrees may pass."""
    if (items := parts_of(node, TUPLE)) is not None:
        for item in items:
            require_comparable(t, item)
    elif number := as_number(node):
        if number.value.dtype.kind in "fc":
            t.check(t.value("equal", number.value, number.value), Reason.DOMAIN)
    elif t.state.class_of(node) not in (str, bytes, int) or isinstance(node, Pending):
        value = constant_value(node)
        if value is UNKNOWN or not (_is_singleton(node) or is_immutable(value)):
            raise Unsupported
