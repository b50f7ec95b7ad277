"""Remembers what was stored in a real object, as the guess for what is later read from it."""

from __future__ import annotations

from collections.abc import Hashable

from pijit.capture.tracer import Tracer
from pijit.capture.values.nodes import ArrayNode, ObjectNode, ValueNode, as_number, parts_of
from pijit.deopt.kinds import TUPLE
from pijit.library.operand_types import PYTHON_CLASSES
from pijit.profiling.patterns import Pattern, including, loosened


def _pattern_for(t: Tracer, node: ValueNode) -> Pattern:
    cls = t.state.class_of(node)
    if number := as_number(node):
        return Pattern(cls or PYTHON_CLASSES[number.value.dtype.kind], number.value.type)
    if isinstance(node, ArrayNode):
        return loosened(Pattern(cls, node.value.type))
    if (items := parts_of(node, TUPLE)) is not None:
        return Pattern(cls, items=tuple(_pattern_for(t, item) for item in items))
    return Pattern(cls)


def place_of(t: Tracer, container: ValueNode) -> Hashable:
    """The key for a real list's or dict's items. An attribute's is its class and name."""
    real = t.state.view(container)
    return real.value if isinstance(real, ObjectNode) else None


def remember(t: Tracer, place: Hashable, stored: ValueNode, is_item: bool = False) -> None:
    pattern = _pattern_for(t, stored)
    if place is not None and pattern.cls and all(item.cls for item in pattern.items or ()):
        # An attribute holds what was stored last, but a list holds all that was.
        before = t.hints.get(place, ()) if is_item else ()
        t.hints[place] = including(before, pattern)
