"""Truth and equality of nodes, decided at capture or by a fork."""

from __future__ import annotations

import enum
import operator
import types

from pijit.capture.calls.dispatch import apply_now
from pijit.capture.guards.class_lookup import is_immutable, is_mutable_class
from pijit.capture.guards.variable_reads import class_member
from pijit.capture.observable.identity import is_singleton
from pijit.capture.tracer import Tracer
from pijit.capture.values.escape import Pending, box, is_object
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.nodes import ValueNode, as_number, parts_of
from pijit.deopt.kinds import MIXED, TUPLE
from pijit.errors import Reason
from pijit.ir.graph import Value
from pijit.ir.types import BOOL
from pijit.library.protocol import Unsupported


def condition_of(t: Tracer, node: ValueNode) -> Value:
    """The node's truth, as a machine bool."""
    number = as_number(node)
    if not (number and number.value.type == BOOL):
        node = apply_now(t, operator.truth, node)
        number = as_number(node)
    return number.value if number else is_object(t, box(t, node), True)


def is_true(t: Tracer, node: ValueNode) -> bool:
    return t.decide(condition_of(t, node))


def compares_by_identity(t: Tracer, node: ValueNode) -> bool:
    cls = t.state.class_of(node)
    if cls is None or cls in (types.ModuleType, types.FunctionType, type, type(None)):
        return cls is not None
    plain = (object.__eq__, object.__ne__)
    found = (class_member(t, cls, name) for name in ("__eq__", "__ne__"))
    return (is_mutable_class(cls) or issubclass(cls, enum.Enum)) and tuple(found) == plain


def require_comparable(t: Tracer, node: ValueNode, *, is_sought: bool = True) -> None:
    """Containers take an item as equal to itself, so only values for which `==` agrees may pass."""
    if (items := parts_of(node, TUPLE, MIXED)) is not None:
        for item in items:
            require_comparable(t, item, is_sought=is_sought)
    elif number := as_number(node):
        if number.value.dtype.kind in "fc":
            t.origins.seeks_floats |= is_sought
            t.check(t.value("equal", number.value, number.value), Reason.DOMAIN)
    elif t.state.class_of(node) not in (str, bytes, int) or isinstance(node, Pending):
        value = node.info.value
        if value is UNKNOWN or not (is_singleton(node) or is_immutable(value)):
            raise Unsupported
