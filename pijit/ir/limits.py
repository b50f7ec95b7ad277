"""Reads the comparison by which a loop's header decides whether to take another turn."""

from __future__ import annotations

from dataclasses import dataclass

from pijit.ir.dominance import Loop
from pijit.ir.graph import Edge, Value
from pijit.ir.types import INT

# For each comparison: on which side of its first operand the second lies, and if they may be equal.
_TESTS = {
    "less": (1, False),
    "less_equal": (1, True),
    "greater": (-1, False),
    "greater_equal": (-1, True),
}


@dataclass(frozen=True)
class Limit:
    """The loop goes on while `value` less the header's parameter `index` has the sign `direction`,
    or is zero if `inclusive`. `inside` and `outside` are the header's edges."""

    index: Value
    value: Value
    direction: int
    inclusive: bool
    inside: Edge
    outside: Edge


def limit_of(loop: Loop) -> Limit | None:
    header = loop.header
    test = header.terminator.operands[0].op if len(header.edges) == 2 else None
    if test is None or test.name not in _TESTS:
        return None
    (inside, outside), (index, value) = header.edges, test.operands
    if (inside.target in loop) == (outside.target in loop):
        return None
    direction, inclusive = _TESTS[test.name]
    if outside.target in loop:
        direction, inclusive, inside, outside = -direction, not inclusive, outside, inside
    if index not in header.parameters:
        direction, index, value = -direction, value, index
    if index not in header.parameters or index.type != INT or value.type != INT:
        return None
    return Limit(index, value, direction, inclusive, inside, outside)
