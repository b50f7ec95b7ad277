"""Modular arithmetic: Python's integers stay in 64 bits where only a remainder is ever read.

    %p = multiply %h, 31 else OVERFLOW      ->      %p = multiply %h, 31
    %m = bitwise_and %p, 255                        %m = bitwise_and %p, 255

This is a demanded-bits analysis. The low bits of a sum or a product follow from those of its
operands, so wrapping cannot be seen if every use, snapshots included, reads only low bits. In the
same way a product that is only a term of a dividend may be reduced by the divisor first.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from pijit.errors import Reason
from pijit.ir.analysis.control_flow import control_flow, reach
from pijit.ir.edit import change, stop_failing
from pijit.ir.graph import Block, Graph, Op, Value
from pijit.ir.matching import is_integer, made_by, number, split_offset
from pijit.ir.traits import is_quiet, use_counts
from pijit.ir.types import INT

_RING = ("add", "subtract", "multiply")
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


def mark_wide_products(graph: Graph) -> None:
    """Name the overflows that `reduce_wide_products` may remove, before ranges rely on them."""
    for block in control_flow(graph).blocks:
        for remainder in _remainders(block):
            terms = _terms(remainder, _grows)
            if any(term.name == "multiply" for term in terms):
                for term in terms:
                    term.exit = term.exit and replace(term.exit, may_be_removed=True)


def reduce_wide_products(graph: Graph) -> None:
    """In `(a * b + c) % m`, a product that overflows is replaced by its own remainder."""
    blocks = control_flow(graph).blocks
    busy = [block for block in blocks if any(map(_is_removable, block.ops))]
    uses = use_counts(blocks if busy else [])
    for block in busy:
        _reduce_products(block, uses)


def _reduce_products(block: Block, uses: Counter[Value]) -> None:
    position = {op: n for n, op in enumerate(block.ops)}

    def is_only_a_term(op: Op) -> bool:
        return _is_removable(op) and op in position and uses[op.result] == 1

    for remainder in _remainders(block):
        modulus = remainder.operands[1]
        known_from = position.get(modulus.op, -1) if modulus.op else -1
        for term in _terms(remainder, is_only_a_term):
            if term.name == "multiply" and known_from < position[term]:
                change(term, "multiply_modulo", *term.operands, modulus)
                stop_failing(term)


def _remainders(block: Block) -> list[Op]:
    return [op for op in block.ops if op.name == "remainder" and op.result.type == INT]


def _terms(remainder: Op, admits: Callable[[Op], bool]) -> set[Op]:
    """The sums and products from which the dividend is made, as far back as they are admitted."""

    def admitted(values: Sequence[Value]) -> list[Op]:
        return [op for value in values if (op := made_by(value, *_RING)) and admits(op)]

    return reach(admitted(remainder.operands[:1]), lambda term: admitted(term.operands))


def _is_removable(op: Op) -> bool:
    return op.exit is not None and op.exit.may_be_removed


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
