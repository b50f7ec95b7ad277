"""What the stand-ins for library functions ask of capture."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable

import numpy as np

from pijit.capture.calls.dispatch import intrinsic
from pijit.capture.calls.python_calls import Trust, call_python
from pijit.capture.calls.stand_ins import is_seen_to_move
from pijit.capture.collector import exact_class
from pijit.capture.intrinsics.derivatives import watched_node
from pijit.capture.prelude.libraries import support
from pijit.capture.tracer import Tracer
from pijit.capture.values.nodes import ArrayNode, Compound, Constant, NumberNode, Ref, ValueNode
from pijit.ir.graph import Value
from pijit.ir.types import FLOAT, fresh
from pijit.library.coercion import quietly, value_of, wrap
from pijit.library.decompositions.markers import special_function
from pijit.profiling.patterns import Pattern

_GOLDEN_RATIO = (1 + 5**0.5) / 2


@intrinsic(support.scipy_class)
def _scipy_class(t: Tracer, value: ValueNode, /) -> ValueNode:
    return Constant(support.name_in_scipy(exact_class(t, value)))


@intrinsic(support.name_in_scipy)
def _name_in_scipy(t: Tracer, cls: ValueNode, /) -> ValueNode:
    return Constant(support.name_in_scipy(cls.info.value))


@intrinsic(support.is_proxy)
def _is_proxy(t: Tracer, value: ValueNode, /) -> ValueNode:
    return Constant(issubclass(t.state.class_of(value) or object, support.Proxy))


@intrinsic(support.gives_ndarrays)
def _gives_ndarrays(t: Tracer, convert: ValueNode, /) -> ValueNode:
    return Constant(isinstance(convert, Constant) and support.gives_ndarrays(convert.value))


@intrinsic(support.vector_from)
def _vector_from(t: Tracer, function: ValueNode, /, *args: ValueNode) -> ValueNode:
    pattern = Pattern(np.ndarray, fresh(FLOAT.dtype, (None,)))
    return call_python(t, function, args, None, Trust.WARNS | Trust.WRITES, pattern)


@intrinsic(support.restarts)
def _restarts(t: Tracer) -> ValueNode:
    t.frame.restart = t.offer_restart() or t.frame.restart
    return Constant(t.frame.restart is not None)


@intrinsic(support.derivative_depth)
def _derivative_depth(t: Tracer) -> ValueNode:
    return Constant(t.state.derivative_depth)


def _copied(t: Tracer, root: ValueNode, change: Callable[[Value], Value]) -> ValueNode:
    """A deep copy of what is virtual. A real object stays, and is checked when it is reached."""
    copies: dict[ValueNode, ValueNode] = {}

    def copy(node: ValueNode) -> ValueNode:
        contents = t.state.view(node)
        if node in copies:
            return copies[node]
        if isinstance(node, ArrayNode | NumberNode) and node.value.dtype.kind in "fc":
            return copies.setdefault(node, watched_node(change(node.value), node))
        if not isinstance(contents, Compound) or contents.origin:
            return node
        if isinstance(node, Ref):  # it may hold itself
            copies[node] = t.state.allocate((t.state.context, t.next_site()), contents)
        made = Compound(contents.kind, tuple(map(copy, contents.parts)), contents.data)
        if isinstance(node, Ref):
            t.state.update(copies[node], made)
        return copies.setdefault(node, made)

    return copy(root)


@intrinsic(support.constants)
def _constants(t: Tracer, value: ValueNode, /) -> ValueNode:
    return _copied(t, value, functools.partial(t.value, "stop_gradient"))


@intrinsic(support.nudged)
def _nudged(t: Tracer, value: ValueNode, /) -> ValueNode:
    """Each variable moves by another amount, so that a difference of two moves too."""
    shares = (1 + (n * _GOLDEN_RATIO) % 1 for n in itertools.count())

    def nudge(given: Value) -> Value:
        held = wrap(t, t.value("stop_gradient", given))
        with quietly(t):
            step = (abs(held) + (held == 0)) * (support.NUDGE * next(shares))
            return value_of(t, (held + step).astype(held.dtype))

    return _copied(t, value, nudge)


@intrinsic(special_function)
def _special_function(t: Tracer, name: ValueNode, /) -> ValueNode:
    return Constant(special_function(name.info.value))


@intrinsic(support.may_move)
def _may_move(t: Tracer, value: ValueNode, /) -> ValueNode:
    return Constant(is_seen_to_move(t, value))
