"""Numbers that may be an int or a float, held as one float and a flag.

A list that starts as `[0, 0]`, or a cost that starts at 0, holds both classes. A version of the
code for each class of each number would be 2**n versions, and a native list has one layout. So such
a number is a virtual object with two parts: its value as a float, and whether it is an integer.

    p = momenta[i]           %1: float64, %2: bool = list_get ...
    x += 0.01 * p            %3 = multiply 0.01, %1               as for a float, whatever the flag
    range(p)                 branch %2, ...                       anything else forks on the flag

It is sound because an integer is mixed only below 2**53, where a float holds it exactly. That is
checked, and a site that fails the check mixes no more. Integers lose their identity, so none is
mixed in a function that could compare identities, and none in a derivative.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TypeGuard

from pijit.capture.tracer import Tracer
from pijit.capture.values.nodes import (
    Compound,
    Constant,
    NumberNode,
    ValueNode,
    as_number,
    number_node,
)
from pijit.deopt.kinds import MIXED
from pijit.errors import Reason
from pijit.ir.builder import constant
from pijit.ir.graph import Const, Value
from pijit.ir.types import FLOAT, INT

_EXACT = float(2**53)


def is_mixed(node: ValueNode) -> TypeGuard[Compound]:
    return isinstance(node, Compound) and node.kind is MIXED


def may_mix(t: Tracer) -> bool:
    if t.is_differentiating or t.plans.compares_values or not t.can_exit:
        return False
    return not t.has_failed(Reason.OVERFLOW)


def number_of(node: ValueNode) -> NumberNode:
    number = as_number(node)
    assert number
    return number


def mixed(t: Tracer, real: ValueNode, is_integer: Value) -> Compound:
    """From a float that is exact if it stands for an integer and is small, which is checked."""
    size = t.value("absolute", number_of(real).value)
    is_exact = t.value("less", size, constant(_EXACT))
    t.check(t.value("logical_or", is_exact, t.value("logical_not", is_integer)), Reason.OVERFLOW)
    return Compound(MIXED, (real, number_node(is_integer)))


def mix(t: Tracer, node: ValueNode) -> Compound | None:
    """The number as a mixed one, if it can be."""
    if is_mixed(node):
        return node
    number = as_number(node)
    if number is None or t.is_differentiating or t.plans.compares_values:
        return None
    if number.value.type == FLOAT:
        return Compound(MIXED, (node, Constant(False)))
    if number.value.type != INT or not may_mix(t):
        return None
    is_large = isinstance(number.value, Const) and not -_EXACT < number.value.value < _EXACT
    if is_large or t.origins.is_followed(node, t.state.boxes):
        return None
    real = t.value("cast", number.value, dtype=FLOAT.dtype)
    return mixed(t, number_node(real, number.scalar_class, number.tag), constant(True))


def as_float(node: ValueNode) -> ValueNode:
    """A mixed number's value, for an operation that would convert an integer anyway."""
    if not is_mixed(node):
        return node
    real = node.parts[0]
    return replace(real, origin=None, maybe_origin=None) if isinstance(real, NumberNode) else real


def flag_of(node: Compound) -> Value:
    return number_of(node.parts[1]).value


def as_integer(t: Tracer, node: Compound) -> ValueNode:
    """A mixed number's value if it is an integer, and otherwise zero."""
    real = number_of(node.parts[0])
    whole = t.value("where", flag_of(node), real.value, constant(0.0))
    return number_node(t.value("cast", whole, dtype=INT.dtype), real.scalar_class, real.tag)
