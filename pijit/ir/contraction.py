"""Which routines of this CPython and NumPy were compiled with fused multiply-adds.

Clang contracts `a * b + c` into one instruction that rounds once, wherever the processor has it.
So the builds for Arm Macs differ from the rest in the last bit. Each routine that pijit spells out
is tried once, on numbers whose products are inexact. A complex product is then spelled as it was
found, and any other routine that is contracted is called, not generated.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

_REALS = [math.sqrt(k + 0.5) for k in range(64)]
# The real part of each divisor is the larger.
_PAIRS = [(complex(x, y), complex(y + 9, x)) for x, y in zip(_REALS, _REALS[::-1], strict=True)]


def _fma(a: float, b: float, c: float) -> float:
    from fractions import Fraction

    return float(Fraction(a) * Fraction(b) + Fraction(c))


def _product(a: complex, b: complex) -> complex:
    return complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _fused_product(a: complex, b: complex) -> complex:
    return complex(_fma(a.real, b.real, -a.imag * b.imag), _fma(a.real, b.imag, a.imag * b.real))


def _quotient(a: complex, b: complex, kind: type) -> complex:
    ratio = b.imag / b.real
    size = b.real + b.imag * ratio
    parts = a.real + a.imag * ratio, a.imag - a.real * ratio
    return complex(*(part / size if kind is complex else part * (1 / size) for part in parts))


def _agree(ours: Callable[..., complex], theirs: Callable[..., Any], kind: type) -> bool:
    return all(ours(a, b) == theirs(kind(a), kind(b)) for a, b in _PAIRS)


@functools.cache
def product_is_plain(kind: type) -> bool:
    """Of two scalars of the class `complex` or `np.complex128`."""
    return _agree(_product, operator.mul, kind)


@functools.cache
def product_is_fused(kind: type) -> bool:
    """Whether the first product of each part is, and only that."""
    return not product_is_plain(kind) and _agree(_fused_product, operator.mul, kind)


@functools.cache
def quotient_is_plain(kind: type) -> bool:
    divide = operator.truediv if kind is complex else np.divide
    return _agree(functools.partial(_quotient, kind=kind), divide, kind)


@functools.cache
def cube_is_plain() -> bool:
    return _agree(lambda a, _: _product(a, _product(a, a)), lambda a, _: a**3, np.complex128)


@functools.cache
def arange_is_plain(arange: Callable[..., Any]) -> bool:
    step = (0.1 + 0.1) - 0.1
    return bool(arange(0.1, 10, 0.1)[2:].tolist() == [0.1 + k * step for k in range(2, 99)])


@functools.cache
def interp_is_plain(interp: Callable[..., Any]) -> bool:
    slope = (0.7 - 0.3) / 9
    return bool(interp(_REALS, [0, 9], [0.3, 0.7]).tolist() == [slope * x + 0.3 for x in _REALS])
