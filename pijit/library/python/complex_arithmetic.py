"""Python's arithmetic on complex scalars, spelled out on their parts so that it rounds alike."""

from __future__ import annotations

import math
from typing import NamedTuple

from pijit.errors import Reason
from pijit.ir import contraction
from pijit.ir.builder import constant
from pijit.ir.graph import Value
from pijit.ir.types import COMPLEX, FLOAT
from pijit.library.coercion import check, only_if, speculate
from pijit.library.numpy.casts import cast
from pijit.library.protocol import Context, Unsupported, WillRaise
from pijit.library.python import arithmetic

# Newer Pythons follow C: a real operand has no imaginary part, and lost infinities are recovered.
_FOLLOWS_C = math.copysign(1.0, (0.0 + complex(0.0, -0.0)).imag) < 0
# Up to this exponent, Python multiplies.
_LARGEST_MULTIPLIED_POWER = 100


class Parts(NamedTuple):
    real: Value
    imag: Value


def parts(context: Context, value: Value) -> Parts:
    """Any scalar as the two floats of a Python complex."""
    if value.dtype.kind != "c":
        return Parts(cast(context, value, FLOAT.dtype), constant(0.0))
    if value.type == COMPLEX and value.op and value.op.name == "complex":
        return Parts(*value.op.operands)
    value = cast(context, value, COMPLEX.dtype)
    return Parts(context.builder.value("real", value), context.builder.value("imag", value))


def _multiply(context: Context, a: Parts, b: Parts) -> Parts:
    emit = context.builder.value
    if not (contraction.product_is_plain(complex) or context.is_differentiating):
        only_if(contraction.product_is_fused(complex), "this Python's complex product")
        crossed = emit("negative", emit("multiply", a.imag, b.imag))
        real = emit("libm", a.real, b.real, crossed, name="fma")
        return Parts(
            real, emit("libm", a.real, b.imag, emit("multiply", a.imag, b.real), name="fma")
        )
    real = emit("subtract", emit("multiply", a.real, b.real), emit("multiply", a.imag, b.imag))
    imag = emit("add", emit("multiply", a.real, b.imag), emit("multiply", a.imag, b.real))
    return Parts(real, imag)


def _divide(context: Context, a: Parts, b: Parts, *, real_dividend: bool = False) -> Parts:
    """Smith's method, which scales by the divisor's larger part."""
    is_alike = contraction.quotient_is_plain(complex) or context.is_differentiating
    only_if(is_alike, "this Python's complex quotient")
    emit = context.builder.value
    is_wide = emit("greater_equal", emit("absolute", b.real), emit("absolute", b.imag))
    large, small = emit("where", is_wide, *b), emit("where", is_wide, *b[::-1])
    arithmetic.check_divisor(context, emit("add", emit("absolute", large), emit("absolute", small)))
    ratio = emit("divide", small, large)
    scale = emit("add", large, emit("multiply", small, ratio))
    real, imag = (emit("multiply", part, ratio) for part in a)
    if real_dividend:
        wide, tall = Parts(a.real, emit("negative", real)), Parts(real, emit("negative", a.real))
    else:
        wide = Parts(emit("add", a.real, imag), emit("subtract", a.imag, real))
        tall = Parts(emit("add", real, a.imag), emit("subtract", imag, a.real))
    pairs = zip(wide, tall, strict=True)
    return Parts(*(emit("divide", emit("where", is_wide, *pair), scale) for pair in pairs))


def _power(context: Context, base: Parts, exponent: Value) -> Parts:
    count = arithmetic.known(exponent) if exponent.dtype.kind != "c" else None
    if count is None or count not in range(_LARGEST_MULTIPLIED_POWER + 1):
        raise Unsupported("a complex power other than a small whole one")
    speculate(context, Reason.DOMAIN)
    result = Parts(constant(1.0), constant(0.0))
    for position, bit in enumerate(reversed(f"{int(count):b}")):
        base = _multiply(context, base, base) if position else base
        result = _multiply(context, result, base) if bit == "1" else result
    for part in result:
        check(context, context.builder.value("isfinite", part))
    return result


def _mixed(context: Context, name: str, a: Value, b: Value) -> Parts:
    """A real with a complex, where the real is not given an imaginary zero."""
    emit = context.builder.value
    x, y, is_first = parts(context, a), parts(context, b), a.type == COMPLEX
    if name == "divide" and not is_first:
        return _recovered(context, _divide(context, x, y, real_dividend=True))
    if name == "divide":
        arithmetic.check_divisor(context, y.real)
    if name in ("multiply", "divide"):
        whole, factor = (x, y.real) if is_first else (y, x.real)
        return Parts(*(emit(name, part, factor) for part in whole))
    imag = x.imag if is_first else y.imag if name == "add" else emit("negative", y.imag)
    return Parts(emit(name, x.real, y.real), imag)


def _recovered(context: Context, result: Parts) -> Parts:
    """Leave to Python a result that may stand for an infinity."""
    if _FOLLOWS_C:
        speculate(context, Reason.DOMAIN)
        check(context, context.builder.value("equal", result.real, result.real))
    return result


def binary(context: Context, name: str, a: Value, b: Value) -> Value:
    """The operator whose ufunc has this name, where an operand is complex."""
    emit = context.builder.value
    x, y = parts(context, a), parts(context, b)
    if name in ("equal", "not_equal"):
        reals = (v if v.dtype.kind != "c" else part.real for v, part in ((a, x), (b, y)))
        tests = arithmetic.binary(context, name, *reals), emit(name, x.imag, y.imag)
        return emit("logical_and" if name == "equal" else "logical_or", *tests)
    if name == "power":
        result = _power(context, x, b)
    elif name not in ("add", "subtract", "multiply", "divide"):
        raise WillRaise("complex numbers do not have this operator")
    elif _FOLLOWS_C and a.type != b.type:
        result = _mixed(context, name, a, b)
    elif name in ("add", "subtract"):
        result = Parts(emit(name, x.real, y.real), emit(name, x.imag, y.imag))
    else:
        result = _recovered(context, (_multiply if name == "multiply" else _divide)(context, x, y))
    return emit("complex", *result)


def unary(context: Context, name: str, a: Value) -> Value:
    if name == "invert":
        raise WillRaise("complex numbers do not have this operator")
    if name == "absolute":
        return arithmetic.exiting(context, Reason.DOMAIN, "libm", *parts(context, a), name="hypot")
    return a if name == "positive" else context.builder.value(name, a)
