"""Remembers a routine's last few results where its argument is likely to come again.

That is so when the argument is an integer from the data, scaled, as in a Boltzmann factor. A result
is found by the argument's own bits, so a wrong guess costs only the look.
"""

from __future__ import annotations

from collections.abc import Callable

from pijit.codegen import llvm
from pijit.codegen.context import Function
from pijit.codegen.llvm import I8, I64
from pijit.codegen.math.lanes import Value
from pijit.codegen.math.terms import Term, joined

_ENTRY_BITS, _ENTRY_BYTES = 5, 16
_SCALINGS = ("fmul", "fdiv", "fneg")
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


def _scaled_integer(value: Value, depth: int = 3) -> Value | None:
    """The computed integer, if any, of which a float is a multiple. A loop's counter is none."""
    if not isinstance(value, llvm.Instruction):
        return None
    if value.opcode == "sitofp":
        (integer,) = value.operands
        return None if isinstance(integer, llvm.Phi | llvm.Constant) else integer
    operands = value.operands if depth and value.opcode in _SCALINGS else ()
    return next(filter(None, (_scaled_integer(operand, depth - 1) for operand in operands)), None)


def remembered(function: Function, x: Term, compute: Callable[[], Term]) -> Term:
    """What `compute` gives, which must depend on `x` alone, and be NaN if that is."""
    integer = _scaled_integer(x.value) if x.bits == 64 else None
    if integer is None:
        return compute()
    builder, size = function.builder, _ENTRY_BYTES << _ENTRY_BITS
    table = function.alloca(I8, size, align=_ENTRY_BYTES)
    # With every bit set, each entry says that NaN gives NaN.
    function.fill(table, size, -1, on_entry=True)
    mixed = builder.mul(builder.sext(integer, I64), I64(_GOLDEN_RATIO))
    position = builder.lshr(mixed, I64(64 - _ENTRY_BITS))
    key = function.offset(table, function.multiply(position, _ENTRY_BYTES))
    place, bits = function.offset(key, 8), x.view("i").value
    found, before = Term(builder, function.load(x.value.type, place), x.dtype), builder.block
    with builder.if_then(builder.icmp_signed("!=", function.load(I64, key), bits)):
        computed, after = compute(), builder.block
        function.store(bits, key)
        function.store(computed.value, place)
    return joined([(found, before), (computed, after)])
