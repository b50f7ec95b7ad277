"""The derivatives of elementwise functions, one row each.

A row has a rule for each operand. A rule takes that operand's tangent `t`, the result `y` and the
operands, and gives its share of the result's tangent, or None for zero. Both modes use these rules.
"""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pijit.errors import GradientError
from pijit.ir.graph import Op, Value
from pijit.ir.terms import Tangents, Term, total, where

Partial = Callable[..., Any]

# Functions that are constant wherever they have a derivative.
STEPS = {"floor", "ceil", "trunc", "rint", "round", "floor_divide", "spacing", "nearbyint"}
# Those that are infinite at a finite operand, with its position.
POLES = {"divide": 1, "reciprocal": 0, "log": 0, "log2": 0, "log10": 0, "log1p": 0}
# Those that are finite where their slope is not.
ROOTS = {"sqrt", "cbrt", "arcsin", "arccos", "arccosh"}
# Those that overflow for operands of ordinary size.
OVERFLOWING = {"exp", "exp2", "expm1", "sinh", "cosh", "arctanh", "gamma"}
# Those that may be finite and flat at an infinite operand.
SATURATING = {
    *("exp", "exp2", "expm1", "reciprocal", "arctan", "tanh", "expit", "logaddexp", "logaddexp2")
}

_LN2, _LN10, _ROOT_PI = math.log(2), math.log(10), math.sqrt(math.pi)
_ROOT_TWO_PI, _ROOT_TWO = math.sqrt(2 * math.pi), math.sqrt(2)
_FAR = 12

_ALIASES = {
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    **{"pow": "power", "float_power": "power", "fabs": "absolute", "cabs": "absolute"},
    **{"radians": "deg2rad", "degrees": "rad2deg", "tgamma": "gamma", "lgamma": "gammaln"},
    **{"loggamma": "gammaln", "digamma": "psi"},
}


class _Special:
    """The ufuncs of SciPy, which is imported only if a rule needs one."""

    def __getattr__(self, name: str) -> Any:
        module = "scipy.special._ufuncs" if name.startswith("_") else "scipy.special"
        try:
            return getattr(importlib.import_module(module), name)
        except ImportError:
            raise GradientError(
                f"this derivative needs {name}, so SciPy must be installed"
            ) from None


special = _Special()


def _same(t: Term, *_: Term) -> Term:
    return t


def _nothing(*_: Term) -> None:
    return None


def is_sum_of_squares(value: Value, depth: int = 6) -> bool:
    op = value.op
    if op is None or not depth:
        return False
    if op.name == "add" or (op.name == "reduce" and op.attrs["kind"] == "add"):
        return all(is_sum_of_squares(operand, depth - 1) for operand in op.operands)
    if name_of(op) == "power":
        return bool(getattr(op.operands[1], "value", None) == 2)
    if op.name == "multiply" or (op.name == "matmul" and op.operands[0].array.ndim == 1):
        return op.operands[0] is op.operands[1]
    return op.name == "square"


def _nonzero(x: Term) -> Term:
    return where(x.equals(0), 1, x)


def _sqrt(t: Term, y: Term, x: Term) -> Term:
    # At the tip of a norm's cone, zero is a subgradient, and the formula gives NaN.
    is_norm = x.dtype.kind == "f" and is_sum_of_squares(x.value)
    return t * (0.5 / (where(y.equals(0), math.inf, y) if is_norm else y))


def _absolute(t: Term, y: Term, x: Term) -> Term:
    if x.dtype.kind == "c":
        return (t * x.conj()).real / _nonzero(y)
    return t * where(x > 0, 1, where(x < 0, -1, x - x))


def _sign(t: Term, y: Term, x: Term) -> Term | None:
    return (t - y * (t * y.conj()).real) / _nonzero(np.absolute(x)) if x.dtype.kind == "c" else None


def _power_by_base(t: Term, y: Term, base: Term, exponent: Term) -> Term | None:
    known = exponent.number
    if known is None:
        is_flat = exponent.equals(0) & base.equals(0)
        return t * (exponent * where(is_flat, 1, base) ** (exponent - 1))
    if known in (0, 1):
        return t if known else None
    lower = base if known == 2 else base * base if known == 3 else base ** (exponent - 1)
    return t * (exponent * lower)


def _chosen(t: Term, y: Term, mine: Term, other: Term) -> Term:
    """The tangent of a maximum or minimum. Operands that tie share it."""
    half = y.emitter.number(0.5, y.dtype)
    return where(mine.equals(y), t * where(other.equals(y), half, 1), 0)


def _shares(exp: np.ufunc) -> tuple[Partial, Partial]:
    """The partials of a sum in log space, from its operands' gap: the sum itself is rounded."""

    def share(t: Term, mine: Term, other: Term) -> Any:
        return t / (1 + exp(where(np.isinf(mine) & mine.equals(other), 0, other - mine)))

    return lambda t, y, a, b: share(t, a, b), lambda t, y, a, b: share(t, b, a)


def _series(x: Term, coefficients: Sequence[float]) -> Term:
    """A polynomial, whose constant term comes first."""
    found = x * coefficients[-1]
    for coefficient in reversed(coefficients[1:-1]):
        found = (found + coefficient) * x
    return found + coefficients[0]


def _with_tail(x: Term, is_far: Term, formula: Term, scale: float, sign: int) -> Term:
    """The slope of `erfcx` or `dawsn`. Far out their formulas cancel, and a series does not."""
    small = 0.5 / where(is_far, x * x, 1)
    odd_factorials = [float(math.prod(range(1, 2 * k + 2, 2))) for k in range(11)]
    return where(is_far, scale * small * _series(sign * small, odd_factorials), formula)


def _erfcx(t: Term, y: Term, x: Term) -> Term:
    formula = 2 * x * y - 2 / _ROOT_PI
    return t * _with_tail(x, x.real > _FAR, formula, -2 / _ROOT_PI, -1)


def _dawsn(t: Term, y: Term, x: Term) -> Term:
    return t * _with_tail(x, (x * x).real > _FAR**2, 1 - 2 * x * y, -1, 1)


def _rgamma(t: Term, y: Term, x: Term) -> Any:
    """At the poles of gamma, the reflection formula has no infinite factor."""
    is_left = x.real < 0.5
    at, angle = where(is_left, 1 - x, x), math.pi * (x - 2 * np.rint(x.real / 2))
    psi = special.psi(at)
    left = special.gamma(at) * (np.cos(angle) - np.sin(angle) * psi / math.pi)
    return t * where(is_left, left, -y * psi)


def _psi(t: Term, y: Term, x: Term) -> Any:
    if x.dtype.kind == "c":  # SciPy's Hurwitz zeta function takes only real numbers
        raise NotImplementedError
    return t * special._zeta(2, x)


def _psi_rise(x: Term, step: Term) -> Term:
    """psi(x + step) - psi(x), which would cancel for a large x."""
    end = x + step
    share = step / x / end
    expansion = np.log1p(step / x) + share / 2 + share * (1 / x + 1 / end) / 12
    return where((x > 1e3) & (end > 1e3), expansion, special.psi(end) - special.psi(x))


def _other_side(x: Term, function: Any, angle: Term) -> Any:
    """sqrt(1 - x * x). On a branch cut, only the angle knows which root is meant."""
    return function(angle) if x.dtype.kind == "c" else np.sqrt((1 - x) * (1 + x))


def _over_squares(top: Term, a: Term, b: Term) -> Any:
    """top / (a * a + b * b), with no overflow or underflow on the way."""
    length = a.emitter.apply("hypot", a, b)
    return top / length / length


def _bessel(name: str) -> Partial:
    below, above = {"jv": (1, -1), "yv": (1, -1), "iv": (1, 1), "kv": (-1, -1)}[name]

    def partial(t: Term, y: Term, order: Term, x: Term) -> Any:
        function = getattr(special, name)
        return t * ((below * function(order - 1, x) + above * function(order + 1, x)) / 2)

    return partial


def _gamma_density(a: Term, x: Term) -> Any:
    return np.exp(special.xlogy(a - 1, x) - x - special.gammaln(a))


def _beta_density(a: Term, b: Term, x: Term) -> Any:
    return np.exp(special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b))


def _student_density(df: Term, x: Term) -> Any:
    height = special.poch(df / 2, 0.5) / np.sqrt(df * math.pi)
    return height * np.exp(-(df + 1) / 2 * np.log1p(x * x / df))


def _scaled_bessel(name: str, sign: int) -> Partial:
    """`ive` is scaled by exp(-|x|), and `kve` by exp(x)."""

    def partial(t: Term, y: Term, order: Term, x: Term) -> Any:
        if x.dtype.kind == "c":
            raise NotImplementedError
        function = getattr(special, name)
        return t * (sign * ((function(order - 1, x) + function(order + 1, x)) / 2 - np.sign(x) * y))

    return partial


def _boxcox_by_power(t: Term, y: Term, x: Term, power: Term) -> Term:
    log = np.log(x)
    is_near = np.absolute(power * log) < 0.1
    near = _series(power * log, [(k + 1) / math.factorial(k + 2) for k in range(10)])
    far = (special.xlogy(x**power, x) - y) / _nonzero(power)
    return t * where(is_near, log * log * near, far)


def _ratio(x: Term, y: Term) -> Term:
    """x / y, which is zero where both are."""
    return x / where(x.equals(0) & y.equals(0), 1, y)


_EXTREME = (_chosen, lambda t, y, a, b: _chosen(t, y, b, a))

PARTIALS: dict[str, tuple[Partial | None, ...]] = {
    "add": (_same, _same),
    "subtract": (_same, lambda t, *_: -t),
    "multiply": (lambda t, y, a, b: t * b, lambda t, y, a, b: t * a),
    "divide": (lambda t, y, a, b: t / b, lambda t, y, a, b: t * -y / b),
    "power": (_power_by_base, lambda t, y, a, b: t * (y * np.log(_nonzero(a)))),
    "negative": (lambda t, *_: -t,),
    "positive": (_same,),
    "square": (lambda t, y, x: t * (x + x),),
    "reciprocal": (lambda t, y, x: t * -(y * y),),
    "sqrt": (_sqrt,),
    "cbrt": (lambda t, y, x: t / (3 * y * y),),
    "absolute": (_absolute,),
    "sign": (_sign,),
    "copysign": (lambda t, y, a, b: t * (np.sign(a) * np.sign(y)), _nothing),
    "heaviside": (_nothing, lambda t, y, a, b: where(a.equals(0), t, 0)),
    "nextafter": (_same, _nothing),
    "ldexp": (lambda t, y, x, n: t * np.exp2(n.astype(x.dtype)), None),
    "remainder": (_same, lambda t, y, a, b: t * np.rint((y - a) / b)),
    "fmod": (_same, lambda t, y, a, b: t * np.rint((y - a) / b)),
    **dict.fromkeys(("maximum", "minimum", "fmax", "fmin"), _EXTREME),
    "where": (None, lambda t, y, c, *_: where(c, t, 0), lambda t, y, c, *_: where(c, 0, t)),
    "cast": (lambda t, y, x: t.astype(y.dtype),),
    "real": (lambda t, *_: t.real,),
    "imag": (lambda t, y, x: t.emitter.term("imag", t) if x.dtype.kind == "c" else None,),
    "conjugate": (lambda t, *_: t.conj(),),
    "complex": (lambda t, y, *_: t.astype(y.dtype), lambda t, y, *_: t.astype(y.dtype) * 1j),
    "exp": (lambda t, y, x: t * y,),
    "exp2": (lambda t, y, x: t * (y * _LN2),),
    "exp10": (lambda t, y, x: t * (y * _LN10),),
    "expm1": (lambda t, y, x: t * (y + 1),),
    "log": (lambda t, y, x: t / x,),
    "log2": (lambda t, y, x: t / (x * _LN2),),
    "log10": (lambda t, y, x: t / (x * _LN10),),
    "log1p": (lambda t, y, x: t / (x + 1),),
    "logaddexp": _shares(np.exp),
    "logaddexp2": _shares(np.exp2),
    "sin": (lambda t, y, x: t * np.cos(x),),
    "cos": (lambda t, y, x: t * -np.sin(x),),
    "tan": (lambda t, y, x: t * (1 + y * y),),
    "arcsin": (lambda t, y, x: t / _other_side(x, np.cos, y),),
    "arccos": (lambda t, y, x: t / -_other_side(x, np.sin, y),),
    "arctan": (lambda t, y, x: t / (1 + x * x),),
    "arctan2": (
        lambda t, y, a, b: t * _over_squares(b, a, b),
        lambda t, y, a, b: t * _over_squares(-a, a, b),
    ),
    "hypot": (
        lambda t, y, a, b: t * (a / _nonzero(y)),
        lambda t, y, a, b: t * (b / _nonzero(y)),
    ),
    "sinh": (lambda t, y, x: t * np.cosh(x),),
    "cosh": (lambda t, y, x: t * np.sinh(x),),
    "tanh": (lambda t, y, x: t * (1 - y * y),),
    "arcsinh": (lambda t, y, x: t / np.cosh(y),),
    "arccosh": (lambda t, y, x: t / np.sinh(y),),
    "arctanh": (lambda t, y, x: t / ((1 - x) * (1 + x)),),
    "deg2rad": (lambda t, *_: t * (math.pi / 180),),
    "rad2deg": (lambda t, *_: t * (180 / math.pi),),
    # From here on, the functions of scipy.special.
    "erf": (lambda t, y, x: t * (np.exp(-x * x) * (2 / _ROOT_PI)),),
    "erfc": (lambda t, y, x: t * (np.exp(-x * x) * (-2 / _ROOT_PI)),),
    "erfcx": (_erfcx,),
    "erfi": (lambda t, y, x: t * (np.exp(x * x) * (2 / _ROOT_PI)),),
    "erfinv": (lambda t, y, x: t * (np.exp(y * y) * (_ROOT_PI / 2)),),
    "erfcinv": (lambda t, y, x: t * (np.exp(y * y) * (-_ROOT_PI / 2)),),
    "dawsn": (_dawsn,),
    "ndtr": (lambda t, y, x: t * (np.exp(-0.5 * x * x) / _ROOT_TWO_PI),),
    "log_ndtr": (lambda t, y, x: t * (2 / _ROOT_TWO_PI / special.erfcx(-x / _ROOT_TWO)),),
    "ndtri": (lambda t, y, x: t * (np.exp(0.5 * y * y) * _ROOT_TWO_PI),),
    "expit": (lambda t, y, x: t * (y * (1 - y)),),
    "log_expit": (lambda t, y, x: t * -np.expm1(y),),
    "logit": (lambda t, y, x: t / (x * (1 - x)),),
    "gamma": (lambda t, y, x: t * (y * special.psi(x)),),
    "rgamma": (_rgamma,),
    "gammaln": (lambda t, y, x: t * special.psi(x),),
    "gammasgn": (_nothing,),
    "psi": (_psi,),
    "_zeta": (None, lambda t, y, s, x: t * (-s * special._zeta(s + 1, x))),
    "betaln": (
        lambda t, y, a, b: t * -_psi_rise(a, b),
        lambda t, y, a, b: t * -_psi_rise(b, a),
    ),
    "beta": (
        lambda t, y, a, b: t * (y * -_psi_rise(a, b)),
        lambda t, y, a, b: t * (y * -_psi_rise(b, a)),
    ),
    "poch": (
        lambda t, y, x, m: t * (y * _psi_rise(x, m)),
        lambda t, y, x, m: t * (y * special.psi(x + m)),
    ),
    "chdtr": (None, lambda t, y, df, x: t * (_gamma_density(df / 2, x / 2) / 2)),
    "chdtrc": (None, lambda t, y, df, x: t * (_gamma_density(df / 2, x / 2) / -2)),
    "pdtr": (_nothing, lambda t, y, k, mean: t * -_gamma_density(np.floor(k) + 1, mean)),
    "pdtrc": (_nothing, lambda t, y, k, mean: t * _gamma_density(np.floor(k) + 1, mean)),
    "stdtr": (None, lambda t, y, df, x: t * _student_density(df, x)),
    "betaincc": (None, None, lambda t, y, a, b, x: t * -_beta_density(a, b, x)),
    "gammainc": (None, lambda t, y, a, x: t * _gamma_density(a, x)),
    "gammaincc": (None, lambda t, y, a, x: t * -_gamma_density(a, x)),
    "betainc": (None, None, lambda t, y, a, b, x: t * _beta_density(a, b, x)),
    "xlogy": (lambda t, y, a, b: t * np.log(b), lambda t, y, a, b: t * _ratio(a, b)),
    "xlog1py": (lambda t, y, a, b: t * np.log1p(b), lambda t, y, a, b: t * _ratio(a, b + 1)),
    "entr": (lambda t, y, x: t * (-1 - np.log(x)),),
    "rel_entr": (lambda t, y, a, b: t * (np.log(a / b) + 1), lambda t, y, a, b: t * -_ratio(a, b)),
    "kl_div": (lambda t, y, a, b: t * np.log(a / b), lambda t, y, a, b: t * (1 - _ratio(a, b))),
    "huber": (
        lambda t, y, d, r: t * np.maximum(np.absolute(r) - d, 0),
        lambda t, y, d, r: t * np.minimum(np.maximum(r, -d), d),
    ),
    "binom": (
        lambda t, y, n, k: t * (y * _psi_rise(n - k + 1, k)),
        lambda t, y, n, k: t * (y * (special.psi(n - k + 1) - special.psi(k + 1))),
    ),
    "boxcox": (lambda t, y, x, power: t * x ** (power - 1), _boxcox_by_power),
    "expi": (lambda t, y, x: t * (np.exp(x) / x),),
    "exp1": (lambda t, y, x: t * (-np.exp(-x) / x),),
    "j0": (lambda t, y, x: t * -special.j1(x),),
    "j1": (lambda t, y, x: t * ((special.j0(x) - special.jv(2, x)) / 2),),
    "y0": (lambda t, y, x: t * -special.y1(x),),
    "y1": (lambda t, y, x: t * (special.y0(x) - y / x),),
    "i0": (lambda t, y, x: t * special.i1(x),),
    "i1": (lambda t, y, x: t * ((special.i0(x) + special.iv(2, x)) / 2),),
    "i0e": (lambda t, y, x: t * (special.i1e(x) - np.sign(x) * y),),
    "i1e": (lambda t, y, x: t * ((special.i0e(x) + special.ive(2, x)) / 2 - np.sign(x) * y),),
    "ive": (None, _scaled_bessel("ive", 1)),
    "kve": (None, _scaled_bessel("kve", -1)),
    "k0e": (lambda t, y, x: t * (y - special.k1e(x)),),
    "k1e": (lambda t, y, x: t * (y - special.k0e(x) - y / x),),
    "k0": (lambda t, y, x: t * -special.k1(x),),
    "k1": (lambda t, y, x: t * (-special.k0(x) - y / x),),
    **{name: (None, _bessel(name)) for name in ("jv", "yv", "iv", "kv")},
}


def function_named(name: str) -> str:
    return _ALIASES.get(name, name)


def name_of(op: Op) -> str:
    """The function that an elementwise op computes, whichever library's routine it uses."""
    return function_named(op.attrs["name"] if op.name in ("libm", "ufunc") else op.name)


def tangent_of(f: Tangents, op: Op) -> Term | None:
    if name_of(op) not in PARTIALS:
        raise NotImplementedError
    operands, result = [*map(f.wrap, op.operands)], f.wrap(op.result)
    tangents = [*map(f.tangent, op.operands)]
    if op.name == "subtract" and all(tangents):
        return f.term("subtract", *tangents)
    if op.name == "where" and all(tangents[1:]):
        return f.term("where", operands[0], *tangents[1:])
    if op.name == "multiply" and op.operands[0] is op.operands[1] and tangents[0]:
        return tangents[0] * (operands[0] + operands[0])
    f.uses_libm = op.name == "libm"
    shares = []
    for tangent, partial in zip(tangents, PARTIALS[name_of(op)], strict=True):
        if tangent and not partial:
            raise NotImplementedError
        if tangent and partial:
            shares.append(partial(tangent, result, *operands))
    f.uses_libm = False
    return total(shares)
