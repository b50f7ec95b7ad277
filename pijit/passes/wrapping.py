"""Modular arithmetic: Python's integers stay in 64 bits where only their low bits are read.

    %p = multiply %h, 31 else OVERFLOW      ->      %p = multiply %h, 31
    %m = bitwise_and %p, 255                        %m = bitwise_and %p, 255

This is a demanded-bits analysis. The low bits of a sum or a product follow from those of its
operands, so wrapping cannot be seen if every use, snapshots included, reads only low bits.
"""

from __future__ import annotations

from collections.abc import Sequence

from pijit.errors import Reason
from pijit.ir.dominance import control_flow
from pijit.ir.edit import stop_failing
from pijit.ir.graph import Graph, Op, Value
from pijit.ir.matching import is_integer, made_by, number, split_offset
from pijit.ir.traits import is_quiet, use_counts

# The low bits of these ops' results follow from the low bits of their operands.
_ARITHMETIC = ("add", "subtract", "multiply", "negative", "left_shift", "cast")
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor", "invert")


def wrap_masked_integers(graph: Graph) -> None:
    blocks = control_flow(graph).blocks
    ops = [op for block in blocks for op in block.ops]
    if not any(op.name == "bitwise_and" and _is_wide(op.result) for op in ops):
        return
    whole = use_counts(blocks)
    masked: set[Value] = set()
    for op in reversed(ops):
        low_only = _read_for_low_bits(op, op.results[0] in masked if op.results else False)
        if low_only and op.exit:
            stop_failing(op)
        whole.subtract(low_only)
        masked.update(value for value in low_only if not whole[value])


def _grows(op: Op) -> bool:
    """Whether the op exits only so that CPython can make a longer integer."""
    return bool(op.exit and op.exit.reason is Reason.OVERFLOW and not op.exit.must_fit)


def _read_for_low_bits(op: Op, is_masked: bool) -> Sequence[Value]:
    """The operands whose high bits do not matter, if the op may ignore overflow."""
    if op.name not in _ARITHMETIC + _BITWISE or not all(map(_is_wide, op.operands + op.results)):
        return ()
    if not is_masked:
        if op.name == "bitwise_and":
            for value, mask in (op.operands, op.operands[::-1]):
                if _is_mask(mask):
                    return (value,)
        return ()
    if op.exit is None:
        return op.operands if is_quiet(op) and op.name in (*_BITWISE, "cast") else ()
    if not _grows(op):
        return ()
    return op.operands[:1] if op.name == "left_shift" else op.operands


def _is_wide(value: Value) -> bool:
    return is_integer(value) and value.dtype.itemsize == 8


def _is_mask(value: Value) -> bool:
    """Whether the value is a constant that is not negative, or `(1 << bits) - 1`."""
    if (known := number(value)) is not None:
        return known >= 0
    base, offset = split_offset(value)
    power = made_by(base, "left_shift") if base and offset == -1 else None
    return bool(power and power.exit and number(power.operands[0]) == 1)
