"""Guesses at what is read from a real object: what was stored in it, or what CPython found."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from pijit.bytecode.instructions import Opcode
from pijit.capture.restart_plans import Closure
from pijit.capture.tracer import Declined, Tracer
from pijit.capture.values.nodes import (
    EMPTY_TUPLE,
    ArrayNode,
    Constant,
    ObjectNode,
    ValueNode,
    as_number,
    parts_of,
)
from pijit.deopt.kinds import BACKWARD, CELL, FORWARD, MIXED, TUPLE, FunctionData
from pijit.errors import Reason
from pijit.ir.graph import Value
from pijit.ir.types import INT
from pijit.library.operand_types import PYTHON_CLASSES
from pijit.profiling import questions
from pijit.profiling.patterns import Pattern, including, is_lasting_function, loosened
from pijit.profiling.profile import UnknownResults

_FUNCTION_PARTS = ("closure", "defaults")


def _pattern_for(t: Tracer, node: ValueNode) -> Pattern:
    cls = t.state.class_of(node)
    if number := as_number(node):
        return Pattern(cls or PYTHON_CLASSES[number.value.dtype.kind], number.value.type)
    if isinstance(node, Constant) and is_lasting_function(node.value):
        return Pattern(cls, functions=(node.value,))
    if isinstance(node, ArrayNode):
        return loosened(Pattern(cls, node.value.type))
    if (items := parts_of(node, TUPLE)) is not None:
        return Pattern(cls, items=tuple(_pattern_for(t, item) for item in items))
    real = t.state.view(node)
    return Pattern(
        cls, schema=t.inputs.schemas.get(real.value) if isinstance(real, ObjectNode) else None
    )


def patterns_for(t: Tracer, node: ValueNode) -> Sequence[Pattern]:
    """What the node's real object is likely to match."""
    if parts := parts_of(node, MIXED):
        real = _pattern_for(t, parts[0])
        return real, Pattern(int if real.cls is float else np.int64, INT)
    return (node.patterns if isinstance(node, ObjectNode) else None) or [_pattern_for(t, node)]


def place_of(t: Tracer, container: ValueNode) -> Hashable:
    """The key for a real list's or dict's items. An attribute's is its class and name."""
    real = t.state.view(container)
    return real.value if isinstance(real, ObjectNode) else None


def remember(t: Tracer, place: Hashable, stored: ValueNode, is_item: bool = False) -> None:
    patterns = patterns_for(t, stored)
    known = [each for each in patterns if each.cls and all(item.cls for item in each.items or ())]
    if place is not None and known:
        # An attribute holds what was stored last, but a list holds all that was.
        before = t.hints.get(place, ()) if is_item else ()
        t.hints[place] = functools.reduce(including, known, before)
        if place in t.plans.attributes:
            note_read(t, place)


def remember_closure(t: Tracer, data: FunctionData, parts: Mapping[str, ValueNode]) -> None:
    """A function escapes, and may come back as the callee of any call (see `closures.py`)."""
    cells, defaults = (parts_of(parts.get(n, EMPTY_TUPLE), TUPLE) or () for n in _FUNCTION_PARTS)
    closure = Closure(data.code, data.globals, len(defaults))
    is_news = closure not in t.plans.closures and t.plans.calls_closures
    likely = t.plans.closures.setdefault(closure, {})
    found: dict[str | int, Sequence[Pattern]] = {}
    found |= {n: patterns_for(t, node) for n, node in enumerate(defaults)}
    for name, cell in zip(data.code.target.co_freevars, map(t.state.view, cells), strict=False):
        held = parts_of(cell, CELL)
        found[name] = patterns_for(t, held[0]) if held else t.hints.get(place_of(t, cell), ())
    for key, patterns in found.items():
        known = (pattern for pattern in patterns if pattern.cls)
        likely[key] = functools.reduce(including, known, likely.get(key, ()))
    if is_news:
        t.restart_soon()


def copy_hints(t: Tracer, source: ValueNode, made: Value) -> None:
    """The new object holds what the source holds."""
    t.hints[made] = t.hints.get(place_of(t, source), ())
    if type(example := t.inputs.example_of(t.state.view(source))) is t.state.class_of(source):
        t.inputs.examples[made] = example


def note_read(t: Tracer, place: Hashable) -> None:
    """A loop's next iteration may read the attribute of another instance, so it may find anything
    that has been stored there. A loop that stores it is captured again, and then knows."""
    if t.state.weight > 1:
        stored = functools.reduce(
            including, t.hints.get(place, ()), t.plans.attributes.get(place, ())
        )
        t.plans.attributes[place] = stored
        if stored:
            t.hints[place] = stored


def stop_for_profile(t: Tracer) -> None:
    """Capture is about to guess. It gives up at once if a run with probes can tell it instead."""
    if t.unknown_results is UnknownResults.PROFILE and not t.is_differentiating:
        raise Declined(Reason.LEARNED, "", t.where())


def seen_here(t: Tracer, depth: int = 0) -> tuple[Pattern, ...]:
    """The results of this instruction, from when CPython ran it with probes."""
    frame = next((frame for frame in reversed(t.state.frames) if not frame.in_prelude), t.frame)
    return t.inputs.ask(questions.seen_at, (frame.decoded.name, frame.index, depth))


def seen_as(
    t: Tracer, site: Hashable, known: Sequence[Pattern], is_result: bool
) -> tuple[Pattern, ...]:
    """The `known` patterns of an object that is about to be unboxed, with those that probes saw.

    Probes see an instruction's results, and it may unbox other objects on the way to those. So
    unless this one `is_result`, what they saw counts only if it agrees with what else is known.
    """
    assert isinstance(site, tuple)
    ((name, index), *callers), ordinal = site
    frame = t.frame
    step = frame.decoded.instructions[index] if name == frame.decoded.name else None
    if callers or step is None:
        return tuple(known)
    depth = ordinal - 1 if step.opcode is Opcode.UNPACK else 0
    if step.opcode is Opcode.UNPACK and is_result:  # those come after the call's own, last first
        depth = step.arg + 1 - ordinal
    seen = t.inputs.ask(questions.seen_at, (name, index, depth))
    if known:
        is_likely = any(each.cls in (None, *(other.cls for other in known)) for each in seen)
        is_likely |= step.opcode is Opcode.LOAD_ATTRIBUTE
    else:
        is_zipped = step.opcode is Opcode.FOR_ITER and any(each.cls is tuple for each in seen)
        if is_zipped and parts_of(t.state.view(frame.stack[-step.arg[0]]), FORWARD, BACKWARD):
            is_zipped = False
        is_likely = is_result or not (is_zipped or step.opcode is Opcode.CALL)
    return functools.reduce(including, seen if is_likely else (), tuple(known))
