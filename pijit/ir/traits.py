"""What an op does beside giving its results: exit, warn, or change what outlives it."""

from __future__ import annotations

from collections.abc import Iterator

from pijit.ir.graph import Block, Op, Value
from pijit.ir.ops import OPS, Effect

_EXITING = {
    *("leave", "check", "bound", "anchor", "poll", "recheck", "linalg", "list_stack", "unbox"),
    *("call", "call_pure", "object_lookup", "object_attribute", "object_cell", "release"),
}
_CHANGES = (Effect.WRITES | Effect.WRITES_HEAP | Effect.WORLD).value


def effect_bits(op: Op) -> int:
    """The op's `Effect` as an integer, which is many times faster to test than a flag."""
    return OPS[op.name].effect._value_


def needs_exit(op: Op) -> bool:
    """Whether the op is ill-formed without an exit."""
    if op.attrs.get("or_none"):
        return False
    return op.name in _EXITING or op.attrs.get("errors") == "exit"


def can_warn(op: Op) -> bool:
    return op.attrs.get("errors") == "warn"


def has_effect(op: Op) -> bool:
    """Whether the op writes to an array, a container or the world."""
    return bool(effect_bits(op) & _CHANGES)


def uses(op: Op) -> tuple[Value, ...]:
    """The op's operands and the values of its snapshot."""
    return op.operands + op.exit.snapshot.values if op.exit else op.operands


def uses_in(block: Block) -> Iterator[Value]:
    """Every use of a value in the block and on its edges."""
    for op in block.ops:
        yield from uses(op)
    for edge in block.edges:
        yield from edge.arguments
