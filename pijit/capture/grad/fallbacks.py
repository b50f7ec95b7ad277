"""Forms of a library call that are tried only inside a derivative, before it is left to NumPy."""

from __future__ import annotations

import inspect
import itertools
from typing import Any

from pijit.capture.calls.inlining import Result, invoke_prelude
from pijit.capture.calls.python_calls import Arguments, Keywords
from pijit.capture.calls.to_library import call_rule, to_operands
from pijit.capture.prelude.surrogates import with_own_value
from pijit.capture.tracer import Tracer
from pijit.capture.values.nodes import ArrayNode, Compound, Constant, ObjectNode, ValueNode
from pijit.deopt.kinds import PARTIAL
from pijit.errors import Reason
from pijit.ir.analysis.aliases import viewed
from pijit.ir.traits import has_effect
from pijit.library.external.catalogue import names
from pijit.library.external.summaries import summarise
from pijit.library.numpy.views import c_copy, is_c_packed
from pijit.library.protocol import Unsupported
from pijit.library.registry import Entry

_ORDER_DEPENDENT = names("dot vdot tensordot einsum fmax fmin nanmax nanmin")


def call_decomposition(t: Tracer, entry: Entry, args: Arguments, kwargs: Keywords) -> Result:
    """Inline the function's decomposition, which may itself call the function."""
    if not t.is_differentiating or t.frame.code is with_own_value.__code__:
        raise Unsupported
    original, found = Constant(entry.function), entry.decomposition
    if _is_its_own_surrogate(t, entry):
        return invoke_prelude(t, with_own_value, original, original, *args, **kwargs)
    if found is None or any(frame.code is found.body.__code__ for frame in t.state.frames):
        raise Unsupported
    if found.first_classes and not (args and t.state.class_of(args[0]) in found.first_classes):
        raise Unsupported
    if all(isinstance(node, Constant | ObjectNode) for node in (*args, *kwargs.values())):
        raise Unsupported
    leading = [original] if found.takes_original else []
    if found.is_exact or t.is_in_surrogate:
        return invoke_prelude(t, found.body, *leading, *args, **kwargs)
    args, kwargs = _without_overwriting(found.body, leading, args, kwargs)
    if not summarise(entry, *to_operands(t, args, kwargs)):
        raise Unsupported  # the call may run the user's code, which must not run twice
    surrogate = Compound(PARTIAL, (Constant(found.body), *leading), ())
    return invoke_prelude(t, with_own_value, original, surrogate, *args, **kwargs)


def _is_its_own_surrogate(t: Tracer, entry: Entry) -> bool:
    """Whether the rule has declined only because the library's order of work decides the value."""
    if _ORDER_DEPENDENT.isdisjoint(entry.name.split(".")) or t.is_in_surrogate:
        return False
    return not t.profile.holds(Reason.DOMAIN, t.site())


def _without_overwriting(
    body: Any, leading: Arguments, args: Arguments, kwargs: Keywords
) -> tuple[Arguments, Keywords]:
    """The library is free to leave an input as it is, and the decomposition has yet to read it."""
    signature = inspect.signature(body)
    try:
        signature.bind(*leading, *args, **kwargs)
    except TypeError:
        raise Unsupported from None

    def given(name: str, node: ValueNode) -> ValueNode:
        return Constant(False) if name.startswith("overwrite") else node

    rest = itertools.chain([*signature.parameters][len(leading) :], itertools.repeat(""))
    return [*map(given, rest, args)], {name: given(name, node) for name, node in kwargs.items()}


def call_on_copies(t: Tracer, entry: Entry, args: Arguments, kwargs: Keywords) -> Result:
    """A rule may decline for its operands' layout, which matters less than having a derivative."""
    strided = [node for node in args if isinstance(node, ArrayNode) and not is_c_packed(node.value)]
    if entry.name.startswith("operator.") or not strided:
        raise Unsupported
    copies: dict[ValueNode, ArrayNode] = {n: ArrayNode(c_copy(t, n.value)) for n in strided}
    result = call_rule(t, entry, [copies.get(node, node) for node in args], kwargs)
    # What is written or viewed must be the operand itself.
    written = [op.operands[0] for op in t.emitted() if has_effect(op)]
    results = getattr(t.state.view(result), "parts", [result])
    given = [node.value for node in results if isinstance(node, ArrayNode)]
    if not {copy.value for copy in copies.values()}.isdisjoint(map(viewed, written + given)):
        raise Unsupported
    return result
