"""Turns the markers with which a `custom_jvp` is applied into ops."""

from __future__ import annotations

import numpy as np

from pijit.capture.calls.dispatch import intrinsic
from pijit.capture.grad.pytrees import flatten, leaf_node, leaf_value, leaves_like, rebuild
from pijit.capture.intrinsics.derivatives import cast_like, known, watched_node
from pijit.capture.prelude import custom_rules
from pijit.capture.tracer import Deoptimise, Tracer
from pijit.capture.values.nodes import ArrayNode, Constant, ValueNode, parts_of, tuple_node
from pijit.deopt.kinds import TUPLE
from pijit.errors import Reason
from pijit.ir.builder import constant
from pijit.ir.graph import Value
from pijit.ir.types import FLOAT
from pijit.library.operand_types import Tensor
from pijit.library.registry import apply

_INEXACT, _NUMERIC = "fc", "biufc"


def _is_same(t: Tracer, first: ValueNode, second: ValueNode) -> bool:
    one, other = (t.inputs.source_of(node) for node in (first, second))
    if not (one and other):
        return first is second
    t.inputs.guards.same(one.register, other.register, one.example is other.example)
    return one.example is other.example


@intrinsic(custom_rules.free_level)
def _free_level(t: Tracer, owner: ValueNode, /) -> ValueNode:
    running = [f.locals for f in t.state.frames if f.code is custom_rules.by_rule.__code__]
    taken = {held["level"].info.value for held in running if _is_same(t, held["owner"], owner)}
    return Constant(max({*range(t.state.derivative_depth + 1)} - taken))


@intrinsic(custom_rules.partitioned)
def _partitioned(t: Tracer, args: ValueNode, positions: ValueNode, /) -> ValueNode:
    parts = custom_rules.partitioned(tuple(parts_of(args, TUPLE) or ()), known(t, positions))
    return tuple_node(map(tuple_node, parts))


def _zero(t: Tracer, node: ValueNode) -> Value:
    value = leaf_value(node)
    zero = constant(0, value.dtype if value.dtype.kind in _INEXACT else FLOAT.dtype)
    if not isinstance(node, ArrayNode):
        return zero
    return t.value("full", zero, *t.builder.sizes(value), order=value.array.order)


def _read_only(t: Tracer, node: ValueNode) -> ValueNode:
    """A write would reach only the copy."""
    if not (isinstance(node, ArrayNode) and node.value.dtype.kind in _INEXACT):
        return node
    array = Tensor(t, node.value)
    return ArrayNode(apply(t, np.broadcast_to, array, array.shape).value)


@intrinsic(custom_rules.split_at)
def _split_at(t: Tracer, level: ValueNode, given: ValueNode, /) -> ValueNode:
    tree, nodes = flatten(t, given, _NUMERIC, lenient=True)
    primals, tangents, at = [], [], level.info.value
    for node in nodes:
        value, zero = leaf_value(node), _zero(t, node)
        if value.dtype.kind in _INEXACT:
            node = watched_node(t.value("derived_as", value, zero, level=at), node)
            zero = t.value("derived_as", zero, value, level=at)
        primals.append(_read_only(t, node))
        tangents.append(leaf_node(zero))
    return tuple_node(rebuild(t, tree, iter(leaves), given) for leaves in (primals, tangents))


@intrinsic(custom_rules.join_at)
def _join_at(
    t: Tracer, level: ValueNode, owner: ValueNode, value: ValueNode, tangent: ValueNode, /
) -> ValueNode:
    """The value itself moves only with what the function has captured."""
    if t.observes:
        raise Deoptimise(Reason.LEARNED)
    tree, nodes = flatten(t, value, _INEXACT, lenient=True)
    joined = []
    for node, change in zip(nodes, leaves_like(t, tree, tangent), strict=True):
        own = leaf_value(node)
        moved = t.value("add", own, cast_like(t, change, own))
        joined.append(watched_node(t.value("derived_as", own, moved, level=level.info.value), node))
    return rebuild(t, tree, iter(joined), value)
