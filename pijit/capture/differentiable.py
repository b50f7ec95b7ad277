"""Forms of a library call that are tried only inside a derivative, before it is left to NumPy."""

from __future__ import annotations

from typing import Any

from pijit.capture.foreign import Arguments, Keywords
from pijit.capture.inlining import Result, invoke_prelude
from pijit.capture.nodes import ArrayNode, Compound, Constant, NativeNode, Ref, ValueNode
from pijit.capture.operands import call_rule
from pijit.capture.tracer import Tracer
from pijit.ir.aliases import viewed
from pijit.ir.traits import has_effect
from pijit.library.catalogue import look_up
from pijit.library.protocol import Unsupported


def call_substitute(t: Tracer, function: Any, args: Arguments, kwargs: Keywords) -> Result:
    """Inside a derivative, inline a library function's stand-in, which may call the function."""
    known = look_up(function) if t.state.is_differentiating else None
    owner = known and (
        getattr(function, "__self__", function).__name__ if known.owner == "ufunc" else known.owner
    )
    if known is None:
        raise Unsupported
    # Imported late, since most programs take no derivative.
    from pijit.capture import scipy_substitutes, substitutes

    name = str(owner), known.name
    body = substitutes.SUBSTITUTES.get(name) or scipy_substitutes.SUBSTITUTES.get(name)
    if not body or any(frame.code is body.__code__ for frame in t.state.frames):
        raise Unsupported
    if not any(isinstance(node, ArrayNode | Compound | NativeNode | Ref) for node in args):
        raise Unsupported
    own = [Constant(function)] * (name in scipy_substitutes.SUBSTITUTES)
    return invoke_prelude(t, body, *own, *args, **kwargs)


def call_on_copies(t: Tracer, function: Any, args: Arguments, kwargs: Keywords) -> Result:
    """A rule may decline for its operands' layout, which matters less than having a derivative."""
    known = look_up(function) if t.state.is_differentiating else None
    if known is None or known.owner == "operator" or not any(map(_is_strided, args)):
        raise Unsupported
    copies = {
        node: ArrayNode(t.value("cast", node.value, dtype=node.value.dtype, order=_c_order(node)))
        for node in args
        if isinstance(node, ArrayNode) and _is_strided(node)
    }
    result = call_rule(t, function, [copies.get(node, node) for node in args], kwargs)  # type: ignore[call-overload]
    originals = {copy.value for copy in copies.values()}
    written = [op.operands[0] for op in t.emitted() if has_effect(op)]
    # What is written or viewed must be the operand itself.
    given = [
        n.value
        for n in getattr(t.state.view(result), "parts", [result])
        if isinstance(n, ArrayNode)
    ]
    if not originals.isdisjoint(map(viewed, written + given)):
        raise Unsupported
    return result


def _c_order(node: ArrayNode) -> tuple[int, ...]:
    return tuple(range(node.value.array.ndim))


def _is_strided(node: ValueNode) -> bool:
    return isinstance(node, ArrayNode) and not node.value.array.is_packed_as(_c_order(node))
