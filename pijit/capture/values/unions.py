"""Values of one of several classes, which are told apart only where they are used.

If a load forked on the class of what it gave, n loads would make 2**n versions of all that follows.
Instead such a value is a *union*: one real object, with the patterns that it is expected to match.
Moving it, storing it or testing it for None needs no more. An operation that needs its class
`narrow`s it, which forks that one instruction, and the results merge again at once.

    child = node.low             %1 = object_attribute %0, "low"       None or a Cell
    if child is not None:        branch (same %1, None), b2(), b1()
        total += child.x         b1():  check (has_class %1, Cell);  ...

A number that may be an int or a float is narrowed likewise (see `mixed_numbers.py`).

The patterns are only guesses. Each is checked where it is used, and a failure teaches that site.
"""

from __future__ import annotations

from dataclasses import replace
from types import NoneType

from pijit.capture.tracer import Tracer
from pijit.capture.values.escape import box, expect
from pijit.capture.values.item_plans import admit_struct
from pijit.capture.values.mixed_numbers import as_integer, flag_of, is_mixed
from pijit.capture.values.native_containers import lower
from pijit.capture.values.nodes import NO_STRUCT, ObjectNode, StructNode, ValueNode
from pijit.capture.values.structs import narrow_struct
from pijit.capture.values.type_hints import patterns_for
from pijit.ir.builder import constant_object
from pijit.profiling.patterns import Pattern

# One call narrows no more than this, since each may double the paths through it.
MOST_NARROWED = 4


def is_union(node: ValueNode) -> bool:
    if isinstance(node, StructNode):
        return node.struct_class is None
    return is_mixed(node) or (isinstance(node, ObjectNode) and node.patterns is not None)


def widen(t: Tracer, node: ValueNode) -> ValueNode:
    """The value as a union, which has a join with any other. That of structs is a link."""
    contents = lower(t, node) if admit_struct(t, node) else t.state.view(node)
    if isinstance(contents, StructNode):
        return contents
    if contents.info.value is None and t.plans.has_structs and t.plans.makes_instances:
        return StructNode(constant_object(None), (NO_STRUCT,))
    if isinstance(contents, ObjectNode) and contents.cls is None:
        return ObjectNode(contents.value, patterns=contents.patterns or ())
    patterns = [_shallow(pattern) for pattern in patterns_for(t, node) if pattern.cls]
    return ObjectNode(box(t, node), patterns=tuple(patterns))


def _shallow(pattern: Pattern) -> Pattern:
    """A chain of tuples must not give a pattern that is as deep."""
    items = pattern.items and tuple(replace(item, items=None) for item in pattern.items)
    return replace(pattern, items=items)


def narrow(t: Tracer, node: ValueNode, operand: int = 0, *, may_be_none: bool = True) -> ValueNode:
    """The value with its class known, on a path for each. Any but a union is given as it is."""
    if is_mixed(node):
        return as_integer(t, node) if t.decide(flag_of(node)) else node.parts[0]
    if isinstance(node, StructNode) and is_union(node):
        return narrow_struct(t, node, may_be_none)
    if not isinstance(node, ObjectNode) or node.patterns is None or not t.can_exit:
        return node
    likely = [each for each in node.patterns if may_be_none or each.cls is not NoneType]
    return expect(t, node.value, (), likely, (t.site(), "operand", operand), is_operand=True)


def keep_narrowed(t: Tracer, union: ValueNode, narrowed: ValueNode) -> None:
    """The program has asked for the class and will branch on it, so its variables may know it."""
    t.frame.locals |= {name: narrowed for name, node in t.frame.locals.items() if node is union}
