"""Forms of a library call that are tried only inside a derivative, before it is left to NumPy."""

from __future__ import annotations

import inspect
import itertools
from typing import Any

import numpy as np

from pijit import library
from pijit.capture.foreign import Arguments, Keywords
from pijit.capture.fp_errors import is_in_stand_in
from pijit.capture.inlining import Result, invoke_prelude
from pijit.capture.nodes import ArrayNode, Compound, Constant, ObjectNode, ValueNode
from pijit.capture.operands import call_rule, to_operand
from pijit.capture.prelude.surrogates import with_own_value
from pijit.capture.tracer import Tracer
from pijit.deopt.kinds import PARTIAL
from pijit.errors import Reason
from pijit.ir.aliases import viewed
from pijit.ir.traits import has_effect
from pijit.library.catalogue import Known, look_up, names
from pijit.library.protocol import Unsupported

_ORDER_DEPENDENT = names("dot vdot tensordot einsum fmax fmin nanmax nanmin")


def call_substitute(t: Tracer, function: Any, args: Arguments, kwargs: Keywords) -> Result:
    """Inside a derivative, inline a library function's stand-in, which may call the function."""
    known = look_up(function) if t.state.is_differentiating else None
    if known is None or t.frame.code is with_own_value.__code__:
        raise Unsupported
    # Imported late, since most programs take no derivative.
    from pijit.capture import scipy_substitutes, substitutes

    name = _name_of(t, function, known, args)
    if _is_own_stand_in(t, name):
        own_value = Constant(function), Constant(function)
        return invoke_prelude(t, with_own_value, *own_value, *args, **kwargs)
    body = substitutes.EXACT.get(name) or substitutes.SUBSTITUTES.get(name)
    body = body or scipy_substitutes.SUBSTITUTES.get(name)
    if not body or any(frame.code is body.__code__ for frame in t.state.frames):
        raise Unsupported
    if all(isinstance(node, Constant | ObjectNode) for node in (*args, *kwargs.values())):
        raise Unsupported
    own = [Constant(function)] if name in scipy_substitutes.SUBSTITUTES else []
    if name in substitutes.EXACT or is_in_stand_in(t):
        return invoke_prelude(t, body, *own, *args, **kwargs)
    args, kwargs = _without_overwriting(body, own, args, kwargs)
    operands = [to_operand(t, node) for node in args]
    if not library.listed(function, operands, {k: to_operand(t, v) for k, v in kwargs.items()}):
        raise Unsupported  # the call may run the user's code, which must not run twice
    stand_in = Compound(PARTIAL, (Constant(body), *own), ())
    return invoke_prelude(t, with_own_value, Constant(function), stand_in, *args, **kwargs)


def _is_own_stand_in(t: Tracer, name: tuple[str, str]) -> bool:
    """Whether the rule has declined only because the library's order of work decides the value."""
    if _ORDER_DEPENDENT.isdisjoint(name) or is_in_stand_in(t):
        return False
    return (t.site(), Reason.DOMAIN) in t.feedback.failed


def _name_of(t: Tracer, function: Any, known: Known, args: Arguments) -> tuple[str, str]:
    if known.owner == "ufunc":
        return getattr(function, "__self__", function).__name__, known.name
    if known.name == "getitem" and t.state.class_of(args[0]) in (type(np.r_), type(np.c_)):
        return "numpy", "r_"
    return known.owner, known.name


def _without_overwriting(
    body: Any, own: Arguments, args: Arguments, kwargs: Keywords
) -> tuple[Arguments, Keywords]:
    """The library is free to leave an input as it is, and the stand-in has yet to read it."""
    signature = inspect.signature(body)
    try:
        signature.bind(*own, *args, **kwargs)
    except TypeError:
        raise Unsupported from None

    def given(name: str, node: ValueNode) -> ValueNode:
        return Constant(False) if name.startswith("overwrite") else node

    rest = itertools.chain([*signature.parameters][len(own) :], itertools.repeat(""))
    return [*map(given, rest, args)], {name: given(name, node) for name, node in kwargs.items()}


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
