"""The `cmath` module. Each op exits where the function would raise."""

from __future__ import annotations

import cmath
import functools
from typing import Any

from pijit.errors import Reason
from pijit.ir.builder import constant
from pijit.ir.graph import Value
from pijit.library.coercion import check, python_number, scalar_of, speculate
from pijit.library.folding import scalar_rule
from pijit.library.protocol import Context
from pijit.library.python import complex_arithmetic
from pijit.library.python.arithmetic import against_zero
from pijit.library.python.numeric_builtins import float_of

_LARGEST_SAFE_EXPONENT = 700.0
_SMALLEST_SAFE_PART = 1e-140


def _finite(context: Context, part: Value) -> Value:
    """`cmath` looks infinities and NaNs up in tables, which is left to it."""
    speculate(context, Reason.DOMAIN)
    check(context, context.builder.value("isfinite", part))
    return part


def _finite_parts(context: Context, z: Any) -> list[Value]:
    parts = complex_arithmetic.parts(context, scalar_of(context, z).value)
    return [_finite(context, part) for part in parts]


def _from_polar(context: Context, length: Value, angle: Value) -> Any:
    emit = context.builder.value
    parts = (emit("multiply", length, emit("libm", angle, name=name)) for name in ("cos", "sin"))
    return python_number(context, emit("complex", *parts))


def _complex_exp(context: Context, z: Any) -> Any:
    real, imag = _finite_parts(context, z)
    check(context, context.builder.value("less", real, constant(_LARGEST_SAFE_EXPONENT)))
    return _from_polar(context, context.builder.value("libm", real, name="exp"), imag)


def _rect(context: Context, r: Any, phi: Any) -> Any:
    length, angle = (_finite(context, float_of(context, x)) for x in (r, phi))
    return _from_polar(context, length, angle)


def _phase(context: Context, z: Any) -> Any:
    real, imag = _finite_parts(context, z)
    angle = context.builder.value("libm", imag, real, name="atan2")
    # An angle that underflows is an error here.
    tests = against_zero(context, "equal", imag), against_zero(context, "not_equal", angle)
    check(context, context.builder.value("logical_or", *tests))
    return python_number(context, angle)


def _polar(context: Context, z: Any) -> tuple[Any, Any]:
    length = complex_arithmetic.unary(context, "absolute", scalar_of(context, z).value)
    return python_number(context, length), _phase(context, z)


def _complex_sqrt(context: Context, z: Any) -> Any:
    emit = context.builder.value
    real, imag = _finite_parts(context, z)
    x, y = (emit("absolute", part) for part in (real, imag))
    check(context, emit("greater", emit("maximum", x, y), constant(_SMALLEST_SAFE_PART)))
    x, scaled = (emit("divide", part, constant(8.0)) for part in (x, y))
    half = emit("sqrt", emit("add", x, emit("libm", x, scaled, name="hypot")))
    large = emit("multiply", constant(2.0), half)
    small = emit("divide", y, emit("multiply", constant(2.0), large))
    is_right = against_zero(context, "greater_equal", real)
    other = emit("copysign", emit("where", is_right, small, large), imag)
    return python_number(context, emit("complex", emit("where", is_right, large, small), other))


def _complex_test(name: str, context: Context, z: Any) -> Any:
    parts = complex_arithmetic.parts(context, scalar_of(context, z).value)
    join = "logical_and" if name == "isfinite" else "logical_or"
    emit = context.builder.value
    return python_number(context, emit(join, *(emit(name, part) for part in parts)))


for _name in ("isnan", "isinf", "isfinite"):
    scalar_rule(getattr(cmath, _name), functools.partial(_complex_test, _name))
scalar_rule(cmath.exp, _complex_exp)
scalar_rule(cmath.sqrt, _complex_sqrt)
scalar_rule(cmath.rect, _rect)
scalar_rule(cmath.phase, _phase)
scalar_rule(cmath.polar, _polar)
