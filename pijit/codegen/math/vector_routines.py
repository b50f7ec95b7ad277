"""The transcendental functions that have vector code of their own.

A formula covers ordinary arguments without a branch, and marks the lanes that are hard for it:
overflow, poles, huge angles. Those go to the ufunc's own loop, so special values and errors are
NumPy's, and no lane's result depends on its neighbours. Every formula needs a fused multiply-add.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from pijit.codegen import llvm
from pijit.codegen.function import Function
from pijit.codegen.math import error_functions, exponentials, powers, reals, trigonometry
from pijit.codegen.math.external import patched
from pijit.codegen.math.fp_errors import ErrorTracker
from pijit.codegen.math.terms import Term, dtype_of, parts, unwrap
from pijit.ir.ops.elementwise import POWER_TAKES_ROOTS

Formula = Callable[..., tuple[Any, Term | None]]

_REAL: dict[str, Formula] = {
    "exp": exponentials.exp,
    "exp2": exponentials.exp2,
    "expm1": exponentials.expm1,
    "sinh": exponentials.sinh,
    "cosh": exponentials.cosh,
    "tanh": exponentials.tanh,
    "log": exponentials.log,
    "log2": exponentials.log2,
    "log10": exponentials.log10,
    "log1p": exponentials.log1p,
    "logaddexp": exponentials.logaddexp,
    "power": powers.power,
    "hypot": powers.hypot,
    "cbrt": powers.cbrt,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "tan": trigonometry.tan,
    "arcsin": trigonometry.arcsin,
    "arccos": trigonometry.arccos,
    "arctan": trigonometry.arctan,
    "arctan2": trigonometry.arctan2,
    "scipy.special.expit": exponentials.expit,
    "scipy.special.erf": error_functions.erf,
    "scipy.special.erfc": error_functions.erfc,
    "scipy.special.ndtr": error_functions.ndtr,
}

_LOGARITHMS = (exponentials.log, exponentials.log2, exponentials.log10)

_COMPLEX: dict[str, Formula] = {
    "absolute": lambda z: powers.hypot(*z),
    "exp": trigonometry.complex_exp,
}


# For each function, whether each copy of a formula in it so far was masked.
_MASKED_COPIES: WeakKeyDictionary[Function, list[bool]] = WeakKeyDictionary()
_MOST_COPIES = 16


def vector_routine(tracker: ErrorTracker, name: str, ufunc: np.ufunc, *operands: Any) -> Any:
    """The op's value, or None if it has no vector code."""
    formula = (_COMPLEX if isinstance(operands[0], tuple) else _REAL).get(name)
    if formula is None or not tracker.function.target.fma:
        return None
    # There NumPy's routine is itself nearly 4 ULP out, which leaves no room for another's error.
    if formula is trigonometry.tan and operands[0].bits == 32 and tracker.function.target.avx512:
        return None
    if formula is powers.power and operands[1].uniform:
        return _uniform_power(tracker, *operands)
    return _called(tracker, name, ufunc, formula, operands)


def _applied(tracker: ErrorTracker, ufunc: np.ufunc, formula: Formula, operands: Any) -> Any:
    value, hard = formula(*operands)
    if hard is None:
        return value
    if formula not in _LOGARITHMS:
        return patched(tracker, value, hard, ufunc, *operands)

    # Real data is full of zeros, so those must not cost a call each.
    def mended() -> Any:
        edge, is_edge, faults = exponentials.log_edges(*operands)
        tracker.note_faults(faults.items())
        return patched(tracker, is_edge.pick(edge, value), hard & ~is_edge, ufunc, *operands)

    return tracker.unless(hard, value, mended)


def _called(
    tracker: ErrorTracker, name: str, ufunc: np.ufunc, formula: Formula, operands: Any
) -> Any:
    """Call the module's one copy of a formula."""
    function, builder = tracker.function, tracker.function.builder
    flat = [part for operand in operands for part in parts(operand)]
    if tracker.mask:
        # Lanes that are off get an argument that is ordinary for every formula.
        flat = [tracker.mask.pick(part, 0.5) for part in flat]
    kind, dtype = flat[0].value.type, flat[0].dtype
    symbol = f"{name}.{dtype_of(operands[0])}x{tracker.lanes}.{tracker.errors}"
    callee = function.module.functions.get(symbol)
    if callee is None:
        paired = formula is trigonometry.complex_exp
        result = llvm.struct(kind, kind) if paired else kind
        child = function.child(symbol, result, [kind] * len(flat))
        inner = ErrorTracker(child, tracker.lanes)
        inner.errors = tracker.errors
        terms = [Term(child.builder, argument, dtype) for argument in child.arguments]
        given = [tuple(terms)] if isinstance(operands[0], tuple) else terms
        value = unwrap(_applied(inner, ufunc, formula, given))
        child.builder.ret(child.builder.pack(*value) if paired else value)
        callee = child.llvm
    value = builder.call(callee, [function.call, *map(unwrap, flat)], _inlining(tracker))
    if value.type == kind:
        return Term(builder, value, dtype)
    return tuple(Term(builder, part, dtype) for part in builder.unpack(value))


def _inlining(tracker: ErrorTracker) -> str:
    """A call reloads every constant and spills every register, but a copy takes time to compile.

    Masked code that follows unmasked code is a loop's tail, which can afford calls.
    """
    earlier = _MASKED_COPIES.setdefault(tracker.function, [])
    if len(earlier) >= _MOST_COPIES or (tracker.mask and not all(earlier)):
        return "noinline"
    earlier.append(tracker.mask is not None)
    return "alwaysinline"


# NumPy's loop has these shortcuts for a scalar exponent. They differ from `pow` at -0 and -inf.
_SHORTCUTS: dict[float, Callable[[ErrorTracker, Term], Term]] = {
    2: reals.REAL_OPS["square"],
    **({0.5: reals.sqrt} if POWER_TAKES_ROOTS else {}),
    -1: reals.REAL_OPS["reciprocal"],
    1: lambda _, x: x,
    0: lambda _, x: x.like(1),
}


def _uniform_power(tracker: ErrorTracker, x: Term, y: Term) -> Any:
    known = y.number
    if known in _SHORTCUTS:
        return _SHORTCUTS[known](tracker, x)
    if known is None:
        return _unknown_power(tracker, x, y)
    if powers.is_simple_exponent(known):
        return patched(tracker, *powers.simple_power(x, known), np.power, x, y)
    return _called(tracker, "power", np.power, powers.power, (x, y))


def _unknown_power(tracker: ErrorTracker, x: Term, y: Term) -> Term:
    """A scalar exponent that is known only at run time, and is often 2 or a half."""
    builder, scalar = x.builder, y.uniform
    assert scalar
    after = tracker.function.block()
    for exponent in (2, 0.5) if POWER_TAKES_ROOTS else (2,):
        with builder.if_then(scalar.eq(exponent).value):
            value = x * x if exponent == 2 else x.sqrt()
            builder.jump(after, patched(tracker, value, ~value.is_finite(), np.power, x, y).value)
    (result,) = builder.enter(
        after, _called(tracker, "power", np.power, powers.power, (x, y)).value
    )
    return Term(builder, result, x.dtype)
