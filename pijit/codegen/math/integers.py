"""Integer and bool ops. They wrap as NumPy's do, or with errors="exit" are exact or fail."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np
from llvmlite import ir

from pijit.codegen.context import FPE_DIVIDEBYZERO, FPE_INVALID, FPE_OVERFLOW, I1, I64
from pijit.codegen.math import lanes as simd
from pijit.codegen.math.foreign import inner_loop, patched, pure_call
from pijit.codegen.math.ledger import Ledger
from pijit.codegen.math.terms import BOOL, Pair, Term

_FLOAT32, _FLOAT64, _UINT64 = map(np.dtype, ("float32", "float64", "uint64"))


def _lowest(x: Term) -> int:
    return -(1 << (x.bits - 1))


def _overflowing(name: str, a: Term, b: Term) -> Pair:
    kind, builder = a.value.type, a.builder
    intrinsic = f"llvm.{'s' if a.signed else 'u'}{name}.with.overflow.i{a.bits}"
    both = simd.call(builder, intrinsic, ir.LiteralStructType([kind, I1]), a.value, b.value)
    result, overflow = (builder.extract_value(both, n) for n in (0, 1))
    return Term(builder, result, a.dtype), Term(builder, overflow, BOOL)


def _arithmetic(name: str) -> Callable[[Ledger, Term, Term], Term]:
    def emit(ledger: Ledger, a: Term, b: Term) -> Term:
        # NumPy reports overflow from scalars only.
        if ledger.lanes or not ledger.wanted:
            result: Term = getattr(operator, name)(a, b)
        else:
            result, overflow = _overflowing(name, a, b)
            ledger.fault(FPE_OVERFLOW, overflow)
        return result

    return emit


_add, _subtract, _multiply = map(_arithmetic, ("add", "sub", "mul"))


def _absolute(ledger: Ledger, x: Term) -> Term:
    if x.signed and ledger.wanted and not ledger.lanes:
        ledger.fault(FPE_OVERFLOW, x.eq(_lowest(x)))
    return abs(x)


def _high_product(a: Term, b: Term) -> Term:
    """The upper half of a product of uint64, from the 32-bit products that vector units have."""
    low = 0xFFFFFFFF
    a0, a1, b0, b1 = a & low, a >> 32, b & low, b >> 32
    middle = a1 * b0 + (a0 * b0 >> 32)
    return a1 * b1 + (middle >> 32) + (a0 * b1 + (middle & low) >> 32)


def _quotient_by_uniform(ledger: Ledger, n: Term, divisor: Term) -> Term:
    """A uint64 vector over a positive scalar, by Granlund and Montgomery's multiplication."""
    if (known := divisor.number) is not None:
        bits = (int(known) - 1).bit_length()
        if known == 1 << bits:
            return n >> bits
        high = _high_product(n, n.like((((1 << bits) - int(known)) << 64) // int(known) + 1))
        return (high + (n - high >> 1)) >> bits - 1
    leading = simd.call(n.builder, "llvm.ctlz.i64", I64, (divisor - 1).value, I1(0))
    shift = 64 - Term(n.builder, leading, _UINT64)
    first = shift.at_most(1)
    multiplier = pure_call(ledger, "pijit_multiplier", _UINT64, divisor.value, shift.value)
    high = _high_product(n, multiplier.splat(n.lanes))
    return (high + (n - high >> first.splat(n.lanes))) >> (shift - first).splat(n.lanes)


def _floor_by_uniform(ledger: Ledger, a: Term, b: Term) -> Term:
    if not a.signed:
        return _quotient_by_uniform(ledger, a, b)
    # A negative quotient is the complement of that of the numerator's complement.
    if b.number is not None and b.number > 0:
        numerator, sign, size = a, a >> 63, b.view("u")
    else:
        flip = (b < 0).splat(a.lanes)
        numerator, size = flip.pick(-a, a), abs(b).view("u")
        sign = -flip.pick(a > 0, a < 0).to(a.dtype)
    return _quotient_by_uniform(ledger, (numerator ^ sign).view("u"), size).view("i") ^ sign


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
        divisor = (a.eq(_lowest(a)) & b.eq(-1)).pick(1, b)
    quotient, rest = a / divisor, a % divisor
    over = rest.ne(0) & ((rest ^ b) < 0)
    return quotient - over.to(a.dtype), over.pick(rest + b, rest)


def _floor_and_rest(ledger: Ledger, a: Term, b: Term) -> Pair:
    """Python's `divmod`, for a divisor that is not zero. LLVM drops the half that is not used."""
    known = b.number
    if known is not None and known > 0 and int(known).bit_count() == 1:
        return a >> int(known).bit_length() - 1, a & int(known) - 1
    if ledger.lanes is None and a.bits == 64 and known is None:
        # Operands that are not negative need no correction, which shortens the critical path.
        return _scalar_floor_and_rest(ledger, a, b)
    if (ledger.lanes or 1) == 1 or (known is not None and a.bits < 64):
        return _floor_by_division(a, b)
    if a.bits < 64:
        quotient = _floor_in_floats(a, b)
    elif scalar := b.uniform:
        quotient = _floor_by_uniform(ledger, a, scalar)
    else:
        large = (abs(a) | abs(b)).view("u") >= 1 << 52
        quiet = Ledger(ledger.function, ledger.lanes, None, ledger.note)
        quotient = _floor_in_floats(large.pick(0, a), b)
        quotient = patched(quiet, quotient, large, np.floor_divide, a, b)
    return quotient, a - quotient * b


def _scalar_floor_and_rest(ledger: Ledger, a: Term, b: Term) -> Pair:
    if not a.signed:
        return a / b, a % b
    builder, found = a.builder, []
    with builder.if_else(((a | b) >= 0).value, likely=True) as (positive, negative):
        with positive:
            found.append((_floor_by_division(a.view("u"), b.view("u")), builder.block))
        with negative:
            found.append((_floor_by_division(a, b), builder.block))
    quotient, rest = builder.phi(I64), builder.phi(I64)
    for terms, block in found:
        quotient.add_incoming(terms[0].value, block)
        rest.add_incoming(terms[1].value, block)
    return Term(builder, quotient, a.dtype), Term(builder, rest, a.dtype)


def _nonzero(ledger: Ledger, b: Term) -> tuple[Term, Term | None]:
    """The divisor with 1 for zero, and where it was zero if it can be."""
    if b.number:
        return b, None
    source = b.uniform or b
    zero = source.eq(0)
    divisor = zero.pick(1, source)
    if source.lanes is None:
        zero, divisor = zero.splat(b.lanes), divisor.splat(b.lanes)
    ledger.fault(FPE_DIVIDEBYZERO, zero)
    return divisor, zero


def _floor_divide(ledger: Ledger, a: Term, b: Term) -> Term:
    divisor, zero = _nonzero(ledger, b)
    if a.signed and ledger.wanted and b.number in (None, -1):
        ledger.fault(FPE_OVERFLOW, a.eq(_lowest(a)) & b.eq(-1))
    quotient, _ = _floor_and_rest(ledger, a, divisor)
    return zero.pick(0, quotient) if zero and ledger.errors != "exit" else quotient


def _remainder(ledger: Ledger, a: Term, b: Term) -> Term:
    return _floor_and_rest(ledger, a, _nonzero(ledger, b)[0])[1]


def _fmod(ledger: Ledger, a: Term, b: Term) -> Term:
    rest = _remainder(ledger, a, b)
    return (rest.ne(0) & ((a ^ b) < 0)).pick(rest - b, rest) if a.signed else rest


def _reciprocal(ledger: Ledger, x: Term) -> Term:
    """NumPy casts `1.0 / x`, so what zero gives is up to its compiler."""
    ledger.fault(FPE_DIVIDEBYZERO | FPE_INVALID, x.eq(0))
    result: Term = inner_loop(ledger, np.reciprocal, x)
    return result


def _left_shift(ledger: Ledger, x: Term, count: Term) -> Term:
    within = count.view("u") < x.bits
    result = within.pick(x << count, 0)
    if ledger.errors == "exit":
        ledger.fault(FPE_OVERFLOW, (count < 0) | _shifted_right(result, count).ne(x))
    return result


def _right_shift(ledger: Ledger, x: Term, count: Term) -> Term:
    if ledger.errors == "exit":
        ledger.fault(FPE_OVERFLOW, count < 0)
    return _shifted_right(x, count)


def _shifted_right(x: Term, count: Term) -> Term:
    if x.signed:
        return x >> count.view("u").at_most(x.bits - 1)
    return (count < x.bits).pick(x >> count, 0)


def _power(ledger: Ledger, base: Term, exponent: Term) -> Term:
    """By squaring. NumPy raises on a negative exponent, so callers rule one out beforehand."""
    exact = ledger.errors == "exit"

    def times(a: Term, b: Term) -> Term:
        return _multiply(ledger, a, b) if exact else a * b

    if exponent.number is not None and exponent.number >= 0:
        result = base if exponent.number else base.like(1)
        for digit in f"{exponent.number:b}"[1:]:
            result = times(result, result)
            result = times(result, base) if digit == "1" else result
        return result
    builder, before, loop = base.builder, base.builder.block, ledger.function.block()
    starts = base.like(1), base, exponent.at_least(0), exponent < 0
    builder.branch(loop)
    builder.position_at_end(loop)
    phis = [Term(builder, builder.phi(start.value.type), start.dtype) for start in starts]
    result, square, rest, failed = phis
    odd, rest = (rest & 1).ne(0), rest >> 1
    more = rest.ne(0)
    if exact:
        (product, first), (square, second) = (_overflowing("mul", x, square) for x in phis[:2])
        failed |= (odd & first) | (more & second)
    else:
        product, square = result * square, square * square
    result = odd.pick(product, result)
    for phi, start, again in zip(phis, starts, (result, square, rest, failed), strict=True):
        phi.value.add_incoming(start.value, before)
        phi.value.add_incoming(again.value, loop)
    after = ledger.function.block()
    builder.cbranch(more.any().value, loop, after)
    builder.position_at_end(after)
    if exact:
        ledger.fault(FPE_OVERFLOW, failed)
    return result


def _gcd(ledger: Ledger, a: Term, b: Term) -> Term:
    if ledger.lanes:
        result: Term = inner_loop(ledger, np.gcd, a, b)
        return result
    sizes = [abs(x).view("u").to(_UINT64).value for x in (a, b)]
    return pure_call(ledger, "pijit_gcd", _UINT64, *sizes).to(a.dtype)


def _same(_: Ledger, x: Term) -> Term:
    return x


def _never(_: Ledger, x: Term) -> Term:
    return Term(x.builder, simd.constant(BOOL, 0, x.lanes), BOOL)


_SHARED: dict[str, Callable[..., Term]] = {
    "bitwise_and": lambda _, a, b: a & b,
    "bitwise_or": lambda _, a, b: a | b,
    "bitwise_xor": lambda _, a, b: a ^ b,
    "invert": lambda _, x: ~x,
    **dict.fromkeys(("maximum", "fmax"), lambda _, a, b: a.at_least(b)),
    **dict.fromkeys(("minimum", "fmin"), lambda _, a, b: a.at_most(b)),
    **dict.fromkeys(("positive", "conjugate", "floor", "ceil", "trunc"), _same),
    **dict.fromkeys(("isnan", "isinf"), _never),
    "isfinite": lambda ledger, x: ~_never(ledger, x),
}

BOOL_OPS: dict[str, Callable[..., Term]] = {
    **_SHARED,
    "add": _SHARED["bitwise_or"],
    "multiply": _SHARED["bitwise_and"],
    "absolute": _same,
}

INTEGER_OPS: dict[str, Callable[..., Term]] = {
    **_SHARED,
    "add": _add,
    "subtract": _subtract,
    "multiply": _multiply,
    "negative": lambda ledger, x: _subtract(ledger, x.like(0), x),
    "absolute": _absolute,
    "square": lambda _, x: x * x,
    "sign": lambda _, x: x.at_most(1).at_least(-1) if x.signed else x.at_most(1),
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": _fmod,
    "reciprocal": _reciprocal,
    "left_shift": _left_shift,
    "right_shift": _right_shift,
    "power": _power,
    "gcd": _gcd,
    "bitwise_count": lambda _, x: abs(x).apply("ctpop").to(np.dtype(np.uint8)),
}
