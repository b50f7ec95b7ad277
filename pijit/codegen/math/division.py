"""Integer division that rounds down, never traps, and avoids the divide instruction if it can."""

from __future__ import annotations

import numpy as np

from pijit.codegen import llvm
from pijit.codegen.function import FPE_DIVIDEBYZERO, FPE_OVERFLOW
from pijit.codegen.llvm import I1, I64
from pijit.codegen.llvm.module import Instruction
from pijit.codegen.math.external import patched, pure_call
from pijit.codegen.math.fp_errors import ErrorTracker
from pijit.codegen.math.simd import Value
from pijit.codegen.math.terms import Pair, Term, unwrap

_FLOAT32, _FLOAT64, _UINT64 = map(np.dtype, ("float32", "float64", "uint64"))
_ARITHMETIC = ("add", "sub", "mul", "shl", "sext", "zext", "icmp", "select", "extractvalue")


def _high_product(a: Term, b: Term) -> Term:
    """The upper half of a product of uint64. Vector units multiply only 32 bits at a time."""
    if not a.lanes:
        builder, wide = a.builder, llvm.integer(128)
        product = builder.mul(builder.zext(a.value, wide), builder.zext(b.value, wide))
        return Term(builder, builder.trunc(builder.lshr(product, wide(64)), I64), _UINT64)
    low = 0xFFFFFFFF
    a0, a1, b0, b1 = a & low, a >> 32, b & low, b >> 32
    middle = a1 * b0 + (a0 * b0 >> 32)
    return a1 * b1 + (middle >> 32) + (a0 * b1 + (middle & low) >> 32)


def _quotient_by_uniform(tracker: ErrorTracker, n: Term, divisor: Term) -> Term:
    """A uint64 over a positive scalar, by Granlund and Montgomery's multiplication. A constant
    power of two does not come here, since that takes only a shift."""
    if (known := divisor.number) is not None:
        bits = (int(known) - 1).bit_length()
        high = _high_product(n, n.like((((1 << bits) - int(known)) << 64) // int(known) + 1))
        return (high + (n - high >> 1)) >> bits - 1
    leading = tracker.function.invoke("llvm.ctlz.i64", I64, (divisor - 1).value, I1(0))
    shift = 64 - Term(n.builder, leading, _UINT64)
    first = shift.at_most(1)
    multiplier = pure_call(tracker, "pijit_multiplier", _UINT64, divisor.value, shift.value)
    high = _high_product(n, multiplier.splat(n.lanes))
    return (high + (n - high >> first.splat(n.lanes))) >> (shift - first).splat(n.lanes)


def _floor_by_uniform(tracker: ErrorTracker, a: Term, b: Term) -> Term:
    if not a.signed:
        return _quotient_by_uniform(tracker, a, b)
    # A negative quotient is the complement of that of the numerator's complement.
    if b.number is not None and b.number > 0:
        numerator, sign, size = a, a >> 63, b.view("u")
    else:
        flip = (b < 0).splat(a.lanes)
        numerator, size = flip.pick(-a, a), abs(b).view("u")
        sign = -flip.pick(a > 0, a < 0).to(a.dtype)
    return _quotient_by_uniform(tracker, (numerator ^ sign).view("u"), size).view("i") ^ sign


def _floor_in_floats(a: Term, b: Term) -> Term:
    """Exact while both operands have a bit or two to spare in the float's significand."""
    real = _FLOAT32 if a.bits <= 16 else _FLOAT64
    wide = np.dtype(f"i{real.itemsize}")
    return (a.to(real) / b.to(real)).apply("floor").to(wide).to(a.dtype)


def _floor_by_division(a: Term, b: Term) -> Pair:
    if not a.signed:
        return a / b, a % b
    if b.number is not None and b.number > 0:
        sign = a >> a.bits - 1
        quotient = ((a ^ sign).view("u") / b.view("u")).view("i") ^ sign
        return quotient, a - quotient * b
    if b.number is not None and b.number != -1:
        divisor = b
    else:
        # The one quotient that overflows would trap. Dividing by 1 gives its wrapped value.
        divisor = (a.eq(a.lowest) & b.eq(-1)).pick(1, b)
    quotient, rest = a / divisor, a % divisor
    over = rest.ne(0) & ((rest ^ b) < 0)
    return quotient - over.to(a.dtype), over.pick(rest + b, rest)


def _floor_and_rest(tracker: ErrorTracker, a: Term, b: Term) -> Pair:
    """Python's `divmod`, for a divisor that is not zero. LLVM drops the half that is not used."""
    known = b.number
    if known is not None and known > 0 and int(known).bit_count() == 1:
        return a >> int(known).bit_length() - 1, a & int(known) - 1
    if tracker.lanes is None and a.bits == 64 and known is None:
        return _scalar_floor_and_rest(tracker, a, b)
    if (tracker.lanes or 1) == 1 or (known is not None and a.bits < 64):
        return _floor_by_division(a, b)
    if a.bits < 64:
        quotient = _floor_in_floats(a, b)
    elif scalar := b.uniform:
        quotient = _floor_by_uniform(tracker, a, scalar)
    else:
        large = (abs(a) | abs(b)).view("u") >= 1 << 52
        quiet = ErrorTracker(tracker.function, tracker.lanes)
        quotient = _floor_in_floats(large.pick(0, a), b)
        quotient = patched(quiet, quotient, large, np.floor_divide, a, b)
    return quotient, a - quotient * b


def _is_fixed(tracker: ErrorTracker, value: Value, depth: int = 6) -> bool:
    """Whether a value follows from what the function starts with, so that no loop changes it."""
    if not isinstance(value, Instruction) or value.block in tracker.function.llvm.blocks[:2]:
        return True
    is_pure = value.opcode.removesuffix(" nsw") in _ARITHMETIC or (
        value.opcode == "call" and ".with.overflow." in value.operands[0].name
    )
    return is_pure and depth > 0 and all(_is_fixed(tracker, x, depth - 1) for x in value.operands)


def _scalar_floor_and_rest(tracker: ErrorTracker, a: Term, b: Term) -> Pair:
    """Operands that are not negative need no correction, and often no division."""
    builder, after = a.builder, tracker.function.block()
    n, divisor = a.view("u"), b.view("u")

    def give(terms: Pair) -> None:
        builder.jump(after, *unwrap(terms))

    if a.signed:
        with builder.if_then(((a | b) < 0).value, likely=False):
            give(_floor_by_division(a, b))
    if _is_fixed(tracker, b.value):
        quotient = _quotient_by_uniform(tracker, n, divisor)
        give((quotient, n - quotient * divisor))
    else:
        # An index that wraps round is seldom past twice the size.
        with builder.if_then((n >> 1 < divisor).value):
            over = n >= divisor
            give((over.to(_UINT64), over.pick(n - divisor, n)))
        give(_floor_by_division(n, divisor))
    builder.block = after
    quotient, rest = (Term(builder, value, a.dtype) for value in after.parameters)
    return quotient, rest


def _nonzero(tracker: ErrorTracker, b: Term) -> tuple[Term, Term | None]:
    """The divisor with 1 for zero, and where it was zero if it can be."""
    if b.number:
        return b, None
    source = b.uniform or b
    zero = source.eq(0)
    divisor = zero.pick(1, source)
    if source.lanes is None:
        zero, divisor = zero.splat(b.lanes), divisor.splat(b.lanes)
    tracker.fault(FPE_DIVIDEBYZERO, zero)
    return divisor, zero


def floor_divide(tracker: ErrorTracker, a: Term, b: Term) -> Term:
    divisor, zero = _nonzero(tracker, b)
    if a.signed and tracker.wanted and b.number in (None, -1):
        tracker.fault(FPE_OVERFLOW, a.eq(a.lowest) & b.eq(-1))
    quotient, _ = _floor_and_rest(tracker, a, divisor)
    return zero.pick(0, quotient) if zero and tracker.errors != "exit" else quotient


def remainder(tracker: ErrorTracker, a: Term, b: Term) -> Term:
    return _floor_and_rest(tracker, a, _nonzero(tracker, b)[0])[1]


def fmod(tracker: ErrorTracker, a: Term, b: Term) -> Term:
    rest = remainder(tracker, a, b)
    return (rest.ne(0) & ((a ^ b) < 0)).pick(rest - b, rest) if a.signed else rest
