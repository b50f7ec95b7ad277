"""Small questions about how a value was made, for passes that match patterns."""

from __future__ import annotations

from collections.abc import Sequence

from pijit.ir.graph import Const, Op, Value
from pijit.ir.types import Array, Scalar

ORDERINGS = ("less", "less_equal", "greater", "greater_equal")

# For each comparison of integers, the one that holds when it does not.
OPPOSITE = {
    "less": "greater_equal",
    "less_equal": "greater",
    "greater": "less_equal",
    "greater_equal": "less",
    "equal": "not_equal",
    "not_equal": "equal",
}
# For each ordering, the one that says the same with its sides swapped.
MIRRORED = {
    "less": "greater",
    "less_equal": "greater_equal",
    "greater": "less",
    "greater_equal": "less_equal",
}


# The truth that these ops on bools have only when both operands have it.
CONJUNCTIONS = {"logical_and": True, "bitwise_and": True, "logical_or": False, "bitwise_or": False}


def conjoined(name: str, parts: Sequence[bool | None]) -> bool | None:
    """The truth of one of the `CONJUNCTIONS`, given what is known of its operands'."""
    neutral = CONJUNCTIONS[name]
    if (not neutral) in parts:
        return not neutral
    return None if None in parts else neutral


def is_integer(value: Value) -> bool:
    """Whether the value is an integer scalar."""
    return isinstance(value.type, Scalar) and value.type.dtype.kind in "iu"


def number(value: Value) -> int | None:
    """The value of an integer constant."""
    return int(value.value) if isinstance(value, Const) and is_integer(value) else None


def made_by(value: Value, *names: str) -> Op | None:
    """The op that gives the value, if it has one of these names."""
    return value.op if value.op is not None and value.op.name in names else None


def split_offset(value: Value) -> tuple[Value | None, int]:
    """An integer as another one, or None, plus a constant. The sum may wrap."""
    if (known := number(value)) is not None:
        return None, known
    if op := made_by(value, "add", "subtract"):
        base, offset = op.operands[0], number(op.operands[1])
        if offset is not None:
            return base, offset if op.name == "add" else -offset
    return value, 0


def array_in(boxed: Value) -> Value | None:
    """The array that an object was made from, if it was."""
    box = made_by(boxed, "box")
    return box.operands[0] if box and isinstance(box.operands[0].type, Array) else None


def is_immortal(value: Value) -> bool:
    """Whether an object is a constant or a boxed number, so that its death cannot be seen."""
    box = made_by(value, "box")
    return isinstance(value, Const) or bool(box and isinstance(box.operands[0].type, Scalar))
