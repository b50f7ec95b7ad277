"""Turns the primitives of `pijit.api.gradients` into the ops that `pijit.autodiff` expands."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any

import numpy as np

from pijit.capture.calls.dispatch import call, intrinsic
from pijit.capture.calls.inlining import Result
from pijit.capture.grad import primitives
from pijit.capture.grad.fallbacks import call_decomposition
from pijit.capture.grad.primitives import Tree
from pijit.capture.grad.pytrees import (
    flatten,
    leaf_node,
    leaf_value,
    leaves_like,
    numeric_value,
    rebuild,
)
from pijit.capture.prelude.libraries.support import Proxy
from pijit.capture.tracer import Deoptimise, Tracer
from pijit.capture.values.escape import box
from pijit.capture.values.nodes import (
    NONE,
    ArrayNode,
    Compound,
    Constant,
    NumberNode,
    ObjectNode,
    Ref,
    ValueNode,
    as_number,
    parts_of,
    tuple_node,
)
from pijit.deopt.kinds import PARTIAL, TUPLE
from pijit.errors import GradientError, Reason
from pijit.ir.builder import constant
from pijit.ir.graph import Value
from pijit.ir.types import FLOAT, OBJECT, Array
from pijit.library.decompositions.markers import derived_as, detached
from pijit.library.protocol import Unsupported, WillRaise
from pijit.library.registry import look_up
from pijit.profiling.profile import Speculation

_INEXACT, _NUMERIC = "fc", "biufc"


def _items(node: ValueNode) -> Sequence[Any]:
    if (parts := parts_of(node, TUPLE)) is None:
        raise WillRaise
    return parts


def known(t: Tracer, node: ValueNode) -> Any:
    """An integer or a bool, or a tuple of integers, that must be fixed at capture."""
    if (parts := parts_of(node, TUPLE)) is not None:
        return tuple(known(t, part) for part in parts)
    if isinstance(node, Constant):
        return node.value
    source = t.inputs.sources.get(node.value) if isinstance(node, NumberNode) else None
    if source is None:
        raise WillRaise
    t.inputs.guards.equals(source.register, source.example)
    return source.example


def _ndim(value: Value) -> int:
    return value.type.ndim if isinstance(value.type, Array) else 0


def cast_like(t: Tracer, value: Value, like: Value) -> Value:
    """A tangent or cotangent, checked against the value that it belongs to."""
    if _ndim(value) != _ndim(like):
        raise WillRaise
    if isinstance(value.type, Array) != isinstance(like.type, Array):
        value = t.value("full" if isinstance(like.type, Array) else "load", value)
    for axis in range(_ndim(like)):
        sizes = (t.builder.size(array, axis) for array in (value, like))
        t.check(t.value("equal", *sizes), Reason.RAISE)
    return value if value.dtype == like.dtype else t.value("cast", value, dtype=like.dtype)


@intrinsic(primitives.bind)
def _bind(t: Tracer, launch: ValueNode, find_runner: ValueNode, *bound: ValueNode) -> ValueNode:
    return Compound(PARTIAL, (Constant(primitives.natively), launch, *bound), ())


@intrinsic(primitives.natively)
def _natively(
    t: Tracer, runner: ValueNode, body: ValueNode, /, *args: ValueNode, **kwargs: ValueNode
) -> Result:
    if not t.state.is_differentiating:
        if not t.profile.holds(Speculation.INLINED_DERIVATIVE):
            raise Unsupported
        t.emit("anchor", exit=t.exit(Reason.DERIVATIVE), must=not t.fullgraph)
    return call(t, body, args, kwargs)


@intrinsic(np.sinc)
def _sinc(t: Tracer, x: ValueNode, /) -> Result:
    """Its rule's formula is good for the value, but its derivative would cancel near zero."""
    return call_decomposition(t, look_up(np.sinc), [x], {})


@intrinsic(primitives.is_differentiating)
def _is_differentiating(t: Tracer) -> ValueNode:
    """What the caller itself calls, as a custom rule may call its own function, is not inside."""
    *outer, caller = t.state.frames
    start = max((n for n, frame in enumerate(outer) if frame.code is caller.code), default=0)
    return Constant(replace(t.state, frames=outer[start:]).is_differentiating)


@intrinsic(primitives.refuse)
def _refuse(t: Tracer, why: ValueNode) -> ValueNode:
    raise GradientError(f"{t.where()}: {why.info.value}")


def watched_node(value: Value, original: ValueNode) -> ValueNode:
    if isinstance(original, ArrayNode):
        return ArrayNode(value)
    number = as_number(original)
    assert number
    return NumberNode(value, number.scalar_class, number.tag)


@intrinsic(primitives.begin)
def _begin(
    t: Tracer,
    args: ValueNode,
    argnums: ValueNode,
    weights: ValueNode = NONE,
    tangents: ValueNode = NONE,
) -> ValueNode:
    given, numbers = list(_items(args)), known(t, argnums)
    numbers = tuple(range(len(given))) if numbers is None else numbers
    positions = numbers if isinstance(numbers, tuple) else (numbers,)
    if not all(-len(given) <= position < len(given) for position in positions):
        raise WillRaise
    if len({position % len(given) for position in positions}) < len(positions):
        raise GradientError("argnums names one argument twice")
    chosen = tuple_node(given[position] for position in positions)
    tree, nodes = flatten(t, chosen, _INEXACT, lenient=False)
    values = [*map(leaf_value, nodes)]
    seeds: list[tuple[Value, ...]] = [()] * len(values)
    if tangents.info.value is not None:
        pairs = zip(leaves_like(t, tree, tangents), values, strict=True)
        seeds = [(cast_like(t, tangent, value),) for tangent, value in pairs]
    weight_tree, weight_nodes = flatten(t, weights, _INEXACT, lenient=False)
    if not all(isinstance(node, ArrayNode) for node in weight_nodes):
        raise GradientError("the weights must be arrays: a number has no identity to be found by")
    token = t.value("derive", level=t.state.derivative_depth + 1)
    watches = [t.value("watch", v, token, *seed) for v, seed in zip(values, seeds, strict=True)]
    watched = rebuild(t, tree, map(watched_node, watches, nodes), chosen)
    for position, node in zip(positions, _items(watched), strict=True):
        given[position] = node
    if not isinstance(numbers, tuple):
        tree, watched = tree.children[0], _items(watched)[0]
    # The function may rebind the items of what it is given, so the region keeps its own structure.
    like = rebuild(t, tree, map(leaf_node, watches), watched)
    weights = rebuild(t, weight_tree, iter(weight_nodes), weights)
    region = NumberNode(token), Constant(tree), like, Constant(weight_tree), weights
    t.frame.differentiates = True
    return tuple_node((tuple_node(region), tuple_node(given)))


def _inexact(t: Tracer, value: Value) -> Value:
    return value if value.dtype.kind in _INEXACT else t.value("cast", value, dtype=FLOAT.dtype)


def _outputs(t: Tracer, value: ValueNode) -> tuple[Tree, list[Value]]:
    if t.observes:
        raise Deoptimise(Reason.LEARNED)
    try:
        tree, nodes = flatten(t, value, _NUMERIC, lenient=False)
    except WillRaise:
        raise Deoptimise(Reason.RAISE) from None
    # A later side exit would hand the program the proxy itself.
    for node in t.state.reachable() if t.state.derivative_depth == 1 else ():
        if isinstance(node, Ref) and issubclass(t.state.class_of(node) or object, Proxy):
            box(t, node)
    return tree, [_inexact(t, leaf_value(node)) for node in nodes]


def _finish(t: Tracer, name: str, *operands: Value, **attrs: Any) -> tuple[Value, ...]:
    """Emit an op that CPython cannot repeat, so that no later exit goes back to before it."""
    results = t.emit(name, *operands, **attrs)
    t.state.checkpoint = None
    return results


def _parts(node: ValueNode) -> Sequence[Any]:
    """The token of a region or a handle, and then its other parts.

    Unsupported for one that native code did not open, or not in this graph.
    """
    parts = parts_of(node, TUPLE)
    if not (parts and isinstance(parts[0], NumberNode) and isinstance(parts[1], Constant)):
        raise Unsupported
    return parts[0].value, *parts[1:]


@intrinsic(primitives.push)
def _push(t: Tracer, region: ValueNode, value: ValueNode) -> ValueNode:
    token = _parts(region)[0]
    tree, outputs = _outputs(t, value)
    return rebuild(t, tree, map(leaf_node, _finish(t, "push", token, *outputs)), value)


@intrinsic(primitives.end)
def _end(t: Tracer, region: ValueNode, value: ValueNode, is_scalar: ValueNode = NONE) -> ValueNode:
    token, inputs, like, weight_tree, weights = _parts(region)
    tree, outputs = _outputs(t, value)
    if is_scalar.info.value:
        if tree is not primitives.LEAF or _ndim(outputs[0]) or outputs[0].dtype.kind == "c":
            raise WillRaise
    for array, key in _aliases(t, leaves_like(t, weight_tree.value, weights)):
        t.emit("weight", token, array, key=key)
    closed = NumberNode(t.value("derived", token, *outputs))
    result = rebuild(t, tree, map(leaf_node, outputs), value)
    weighted = tuple_node((weight_tree, weights))
    return tuple_node((closed, inputs, Constant(tree), like, result, weighted))


def _holds(container: Any, weights: Sequence[Any], depth: int = 3) -> bool:
    children = primitives.children_of(container) if depth else None
    for child in (children or {}).values():
        if any(child is weight for weight in weights) or _holds(child, weights, depth - 1):
            return True
    return False


def _aliases(t: Tracer, weights: Sequence[Value]) -> Iterator[tuple[Value, int | None]]:
    """Each value that is a weight, with the weight's key, or that is an object holding some."""
    sources, keys = t.inputs.sources, _keys(t, weights)
    yield from zip(weights, keys, strict=True)
    inputs = {key: sources[weights[key]] for key in keys if weights[key] in sources}
    for value, source in sources.items() if inputs else ():
        if value.type == OBJECT and _holds(source.example, [w.example for w in inputs.values()]):
            yield value, None
        elif isinstance(value.type, Array) and value.dtype.kind in _INEXACT:
            key = next((k for k, w in inputs.items() if w.example is source.example), None)
            for number, weight in inputs.items():
                is_alike = weight.example.shape == source.example.shape or None in value.type.shape
                if number == key or (key is None and is_alike):
                    t.inputs.guards.same(source.register, weight.register, number == key)
                if key is None and np.shares_memory(source.example, weight.example):
                    raise GradientError(f"{source.path} is a view of a weight, and not the weight")
            if key is not None:
                yield value, key


def _keys(t: Tracer, weights: Sequence[Value]) -> list[int]:
    """A weight's key is its first position among the weights."""
    names = [id(t.inputs.sources[v].example) if v in t.inputs.sources else id(v) for v in weights]
    return [*map(names.index, names)]


@intrinsic(primitives.pull)
def _pull(
    t: Tracer, handle: ValueNode, cotangent: ValueNode, suspended: ValueNode = NONE
) -> ValueNode:
    token, inputs, outputs, like, value, weighted = _parts(handle)
    pairs = zip(*(leaves_like(t, outputs.value, node) for node in (cotangent, value)), strict=True)
    cotangents = [cast_like(t, g, output) for g, output in pairs]
    watched = leaves_like(t, inputs.value, like)
    *found, environment = _finish(t, "pull", token, *watched, *cotangents, count=len(watched))
    weight_tree, weights = _items(weighted)
    arrays = leaves_like(t, weight_tree.value, weights)
    gradients = []
    for array, key in zip(arrays, _keys(t, arrays), strict=True):
        zero, sizes = constant(0, array.dtype), t.builder.sizes(array)
        zeros = t.value("full", zero, *sizes, order=array.array.order)
        gradients.append(t.value("env_get", environment, zeros, key=key))
    of_inputs = rebuild(t, inputs.value, map(leaf_node, found), like)
    of_weights = rebuild(t, weight_tree.value, map(leaf_node, gradients), weights)
    return tuple_node((of_inputs, of_weights))


@intrinsic(primitives.rows)
def _rows(t: Tracer, handle: ValueNode) -> ValueNode:
    token, inputs, outputs, like, value, _ = _parts(handle)
    watched, results = leaves_like(t, inputs.value, like), leaves_like(t, outputs.value, value)
    blocks = map(leaf_node, _finish(t, "jacobian", token, *watched, *results, count=len(watched)))
    rows = [rebuild(t, inputs.value, blocks, like) for _ in results]
    return rebuild(t, outputs.value, iter(rows), value)


@intrinsic(primitives.suspend)
def _suspend(t: Tracer, handle: ValueNode) -> ValueNode:
    token, inputs, _, like, *_ = _parts(handle)
    watched = leaves_like(t, inputs.value, like)
    return ObjectNode(_finish(t, "suspend", token, *watched, count=len(watched))[0], FunctionType)


def _flatten_or_decline(t: Tracer, node: ValueNode) -> tuple[Tree, list[ValueNode]]:
    try:
        return flatten(t, node, _INEXACT, lenient=True)
    except WillRaise:
        raise Unsupported from None


@intrinsic(primitives.cut, detached)
def _cut(t: Tracer, value: ValueNode) -> ValueNode:
    tree, nodes = _flatten_or_decline(t, value)
    cuts = (watched_node(t.value("stop_gradient", leaf_value(node)), node) for node in nodes)
    return rebuild(t, tree, cuts, value)


@intrinsic(derived_as)
def _derived_as(t: Tracer, value: ValueNode, surrogate: ValueNode) -> ValueNode:
    """Where the two do not match, the value keeps its own derivative, or its lack of one."""
    parts, others = (parts_of(node, TUPLE) for node in (value, surrogate))
    if isinstance(value, Compound) and parts and others and len(parts) == len(others):
        pairs = zip(parts, others, strict=True)
        return Compound(TUPLE, tuple(_derived_as(t, *pair) for pair in pairs), value.data)
    if not all(isinstance(node, ArrayNode | NumberNode) for node in (value, surrogate)):
        return value
    own, other = leaf_value(value), leaf_value(surrogate)
    if own.dtype.kind not in _INEXACT or _ndim(own) != _ndim(other):
        return value
    return watched_node(t.value("derived_as", own, cast_like(t, other, own)), value)


def _copied(t: Tracer, node: ValueNode) -> ValueNode:
    """The node with its arrays copied, so that later writes do not reach it."""
    if isinstance(node, ArrayNode):
        return ArrayNode(t.value("cast", node.value, dtype=node.value.dtype))
    if isinstance(node, Compound) and node.kind is TUPLE:
        return Compound(TUPLE, tuple(_copied(t, part) for part in node.parts), node.data)
    return node


def _numbers_in(node: ValueNode) -> list[Value] | None:
    """The real numbers and arrays of nested tuples, or None if some may be hidden in an object."""
    if isinstance(node, Compound) and node.kind is TUPLE:
        parts = [_numbers_in(part) for part in node.parts]
        return None if None in parts else [value for part in parts for value in part or ()]
    if value := numeric_value(node):
        return [value] if value.dtype.kind in _INEXACT else []
    return [] if isinstance(node, Constant) and not primitives.children_of(node.value) else None


@intrinsic(primitives.attach)
def _attach(
    t: Tracer,
    rule: ValueNode,
    residuals: ValueNode,
    value: ValueNode,
    args: ValueNode,
    vjp: ValueNode,
) -> ValueNode:
    outputs, results = _flatten_or_decline(t, value)
    arguments, given = _flatten_or_decline(t, args)
    # The rule needs only the static parts of the value.
    outline = rebuild(t, outputs, (NONE for _ in results), value)
    copied = _copied(t, residuals)
    saved = box(t, tuple_node((copied, outline)))
    operands = box(t, rule), saved, *map(leaf_value, (*results, *given))
    adapt = primitives.CustomRule(arguments, outputs)
    kept: list[Value] = []
    # A rule that is made during the call could hold differentiated values unseen.
    if t.inputs.source_of(rule) and (originals := _numbers_in(residuals)) is not None:
        adapt = replace(adapt, vjp=vjp.info.value)
        # A residual that is the result itself is known by that, and takes the rule's derivative.
        pairs = zip(originals, _numbers_in(copied) or (), strict=True)
        kept = [old if old in operands[2 : 2 + len(results)] else new for old, new in pairs]
    copies = t.emit("custom", *operands, *kept, count=len(results), kept=len(kept), adapt=adapt)
    return rebuild(t, outputs, map(watched_node, copies, results), value)
