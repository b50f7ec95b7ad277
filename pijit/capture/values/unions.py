"""Values of one of several classes, which are told apart only where they are used.

If a load forked on the class of what it gave, n loads would make 2**n versions of all that follows.
Instead such a value is a *union*: one real object, with the patterns that it is expected to match.
Moving it, storing it or testing it for None needs no more. An operation that needs its class
`narrow`s it, which forks that one instruction, and the results merge again at once.

    child = node.low             %1 = object_attribute %0, "low"       None or a Cell
    if child is not None:        branch (same %1, None), b2(), b1()
        total += child.x         b1():  check (has_class %1, Cell);  ...

The patterns are only guesses. Each is checked where it is used, and a failure teaches that site.
"""

from __future__ import annotations

from dataclasses import replace
from types import NoneType

from pijit.capture.tracer import Tracer
from pijit.capture.values.escape import box, expect
from pijit.capture.values.nodes import ObjectNode, ValueNode
from pijit.capture.values.type_hints import pattern_for


def is_union(node: ValueNode) -> bool:
    return isinstance(node, ObjectNode) and node.patterns is not None


def widen(t: Tracer, node: ValueNode) -> ObjectNode:
    """The value as a union, which has a join with any other."""
    contents = t.state.view(node)
    if isinstance(contents, ObjectNode) and contents.cls is None:
        return ObjectNode(contents.value, patterns=contents.patterns or ())
    pattern = pattern_for(t, node)
    if pattern.items:  # a chain of tuples must not give a pattern that is as deep
        pattern = replace(pattern, items=tuple(replace(p, items=None) for p in pattern.items))
    return ObjectNode(box(t, node), patterns=(pattern,) if pattern.cls else ())


def narrow(t: Tracer, node: ValueNode, operand: int = 0, *, may_be_none: bool = True) -> ValueNode:
    """The value with its class known, on a path for each. Any but a union is given as it is."""
    if not isinstance(node, ObjectNode) or node.patterns is None or not t.can_exit:
        return node
    likely = [each for each in node.patterns if may_be_none or each.cls is not NoneType]
    return expect(t, node.value, (), likely, (t.site(), "operand", operand), is_operand=True)


def keep_narrowed(t: Tracer, union: ValueNode, narrowed: ValueNode) -> None:
    """The program has asked for the class and will branch on it, so its variables may know it."""
    t.frame.locals |= {name: narrowed for name, node in t.frame.locals.items() if node is union}
