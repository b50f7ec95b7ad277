"""Keeps the identity of a view, which has no ndarray for as long as only native code holds it.

Each boxing of such a view makes another ndarray. So a view is given one for good when Python first
sees it. If the graph shows views to Python more than once, it also gets one before it is copied
into a block's parameter or a container's item, where capture loses track of which copies are one.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable

from pijit.capture.tracer import Tracer
from pijit.capture.values.escape import box_copy, is_view
from pijit.capture.values.layouts import item_record
from pijit.capture.values.nodes import ArrayNode, ObjectNode, ValueNode
from pijit.errors import Reason
from pijit.ir.graph import Value
from pijit.ir.ops import OPS, Effect
from pijit.ir.types import Array, Dict, List, Scalar, Type


def may_be_view(t: Tracer, node: ValueNode) -> bool:
    """Whether it may be a view that native code made, and not an array of its own or an input."""
    if not isinstance(node, ArrayNode):
        return isinstance(node, ObjectNode) and node.source is None
    if node.value.op is None:
        return node.value not in t.inputs.sources
    return Effect.FRESH not in OPS[node.value.op.name].effect


def with_identity(t: Tracer, node: ValueNode) -> ValueNode:
    """A view as an array that has an ndarray; any other node as it is."""
    if not is_view(node, t.merged_views):
        return node
    exit = t.exit(Reason.TYPE)
    return ArrayNode(t.value("unbox", box_copy(t, node), type=node.value.type, exit=exit))


def _can_keep(t: Tracer) -> bool:
    return t.can_exit and not t.state.is_differentiating


def keep_identities(t: Tracer) -> None:
    """A view that Python has been given goes on as that ndarray, through merges and exits too."""
    state = t.state
    shown, state.shown = set(state.shown), ()
    if not _can_keep(t):
        return
    held = {n.value: n for n in state.reachable() if isinstance(n, ArrayNode) and n.value in shown}
    if real := {value: with_identity(t, node) for value, node in held.items()}:
        state.replace_arrays(real)
        state.checkpoint = None


def keep_views(t: Tracer) -> None:
    """Every view is about to be copied, as the depths of a recursion share it."""
    views = [node.value for node in t.state.reachable() if is_view(node, t.merged_views)]
    t.copies_views |= bool(views)
    if t.plans.copied_views_are_real:
        t.state.shown += tuple(views)
        keep_identities(t)
        t.enter(t.state)


def held_twice(t: Tracer, nodes: Iterable[ValueNode]) -> tuple[Value, ...]:
    counts = collections.Counter(node.value for node in nodes if is_view(node, t.merged_views))
    return tuple(value for value, count in counts.items() if count > 1)


def as_item(t: Tracer, node: ValueNode) -> ValueNode:
    """What a native container is to hold for this node."""
    if not is_view(node, t.merged_views):
        return node
    t.copies_views = True
    if not (t.plans.copied_views_are_real and _can_keep(t)):
        return node
    t.state.shown += (node.value,)
    return with_identity(t, node)


def _holds_arrays(type: Type) -> bool:
    if isinstance(type, List | Dict):
        return any(map(_holds_arrays, item_record(type).fields))
    return isinstance(type, Array)


def review_copies(t: Tracer, *, shows_all: bool) -> None:
    """Once the graph is whole, plan again if Python could see two copies of one view."""
    if not t.copies_views or t.plans.copied_views_are_real:
        return
    boxed = [op for op in t.graph.ops() if op.name == "box" and not op.attrs.get("copy")]
    in_structs = any(_holds_arrays(m.type) for each in t.structs.values() for m in each.members)
    shown = [op.operands[0] for op in boxed if not isinstance(op.operands[0].type, Scalar)]
    shown = [value for value in shown if in_structs or _holds_arrays(value.type)]
    arrays = [value for value in shown if isinstance(value.type, Array)]
    views = sum(may_be_view(t, ArrayNode(value)) for value in arrays)
    if shows_all or len(shown) > len(arrays) or views > (0 if t.plans.recursions else 1):
        t.plans.copied_views_are_real = t.plans.is_stale = True
