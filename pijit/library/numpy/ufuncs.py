"""Calls of ufuncs: choosing the loop, converting the inputs, and writing to `out`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from pijit.ir.builder import constant
from pijit.ir.graph import Const, Value
from pijit.ir.ops.elementwise import POWER_TAKES_ROOTS, UFUNCS
from pijit.ir.types import BOOL, INT, Array, DType
from pijit.library.coercion import (
    UINT64,
    as_dtype,
    check,
    expect,
    is_constant_number,
    number_or_array,
    only_if,
    require_writeable,
    scalar_of,
    settled,
    specialised,
    wrap,
)
from pijit.library.external.catalogue import has_silent_loop
from pijit.library.folding import folded
from pijit.library.numpy.broadcasting import (
    Extent,
    agree,
    check_stretches,
    elementwise,
    everywhere,
    extents,
    shape_of,
    store_where,
)
from pijit.library.numpy.casts import cast, converted, promotion_kind
from pijit.library.operand_types import Number, Tensor
from pijit.library.protocol import Context, Unsupported, WillRaise
from pijit.library.registry import rule
from pijit.library.unpatched_numpy import np
from pijit.library.versions import NUMPY_RELEASE

Input = Number | Tensor

ORDERINGS = ("less", "less_equal", "greater", "greater_equal")
COMPARISONS = (*ORDERINGS, "equal", "not_equal")
BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")
_LOGICAL = ("logical_and", "logical_or", "logical_xor", "logical_not")
_DIVISIONS = ("floor_divide", "remainder", "fmod")
# These set no floating-point flag for any real input.
_QUIET = frozenset(
    (
        *COMPARISONS,
        *("maximum", "minimum", "fmax", "fmin", "absolute", "fabs", "negative", "positive"),
        *("conjugate", "sign", "copysign", "signbit", "floor", "ceil", "trunc", "rint"),
        *("isnan", "isinf", "isfinite", "heaviside"),
    )
)
_SAFE_AT_ONE = (
    *("add", "subtract", "multiply", "divide", "reciprocal", "negative", "maximum", "minimum"),
    *("sqrt", "exp", "log", "log2", "log10", "log1p"),
)
_WANT_OUT_BY_NAME = (np.maximum, np.minimum) if NUMPY_RELEASE >= (2, 4) else ()
_QUIET_ON_COMPLEX = _QUIET - {*ORDERINGS, "sign", "absolute"}


def as_input(context: Context, operand: Any) -> Input:
    """An argument as a number, or as an array that has axes."""
    given = number_or_array(context, operand)
    return given if isinstance(given, Tensor) and given.ndim else scalar_of(context, given)


@functools.cache
def _resolve(ufunc: np.ufunc, kinds: tuple[Any, ...], dtype: DType | None) -> tuple[DType, ...]:
    stay_weak = dtype is not None or not all(isinstance(kind, type) for kind in kinds)
    kinds = tuple(k if stay_weak and isinstance(k, type) else np.dtype(k) for k in kinds)
    options: dict[str, Any] = {} if dtype is None else {"signature": (None,) * ufunc.nin + (dtype,)}
    try:
        loop = ufunc.resolve_dtypes((*kinds, None), **options)
    except TypeError:
        raise WillRaise(f"{ufunc.__name__} has no loop for these dtypes") from None
    return tuple(map(as_dtype, loop))


def loop_of(
    context: Context, ufunc: np.ufunc, inputs: Sequence[Input], dtype: DType | None = None
) -> tuple[DType, ...]:
    """The dtypes of the inputs and the result in the loop that NumPy chooses."""
    is_logical = ufunc.__name__ in _LOGICAL
    has_wide = any(_is_python(x) and x.dtype == UINT64 for x in inputs)
    if has_wide and (is_logical or all(map(_is_python, inputs))):
        raise Unsupported("a dtype that depends on the size of an integer")
    if is_logical and dtype is None:
        return (BOOL.dtype,) * ufunc.nargs

    def resolve(weak: bool) -> tuple[DType, ...]:
        kinds = tuple(promotion_kind(x, either_is_weak=weak) for x in inputs)
        # A dtype equals the class that names it, so the cache is given its letter.
        return _resolve(ufunc, tuple(k if isinstance(k, type) else k.char for k in kinds), dtype)

    if any(isinstance(x, Number) and x.tag for x in inputs) and resolve(True) != resolve(False):
        return loop_of(context, ufunc, [settled(context, x) for x in inputs], dtype)
    return resolve(False)


def _is_python(operand: Input) -> bool:
    return isinstance(operand, Number) and operand.is_python


def _op_of(ufunc: np.ufunc) -> tuple[str, dict[str, Any]]:
    name = ufunc.__name__
    if UFUNCS.get(name) is ufunc:
        return name, {}
    only_if(has_silent_loop(ufunc), f"the ufunc {name}")
    return "ufunc", {"module": "scipy.special", "name": name}


def _can_warn(name: str, dtype: DType) -> bool:
    if name == "ufunc":
        return False
    if dtype.kind in "biu":
        return name in (*_DIVISIONS, "reciprocal")
    return name not in (_QUIET if dtype.kind == "f" else _QUIET_ON_COMPLEX)


def compare_integers(context: Context, name: str, a: Value, b: Value, **options: Any) -> Value:
    """Compare integers of any two dtypes by their true values."""
    dtype = np.promote_types(a.dtype, b.dtype)
    if dtype.kind != "f":
        return elementwise(context, name, *(cast(context, v, dtype) for v in (a, b)), **options)
    signed = a if a.dtype.kind == "i" else b
    as_unsigned = elementwise(context, name, *(cast(context, v, UINT64) for v in (a, b)), **options)
    is_negative = elementwise(context, "less", signed, constant(0, signed.dtype))
    if_negative = constant(UFUNCS[name](*((0, 1) if signed is a else (1, 0))))
    return elementwise(context, "where", is_negative, if_negative, as_unsigned, **options)


def _fitted(operand: Input, dtype: DType) -> Value:
    """A constant integer in its partner's dtype if it fits, so that an array need not widen."""
    value = operand.value
    if isinstance(value, Const) and np.iinfo(dtype).min <= int(value.value) <= np.iinfo(dtype).max:
        return constant(int(value.value), dtype)
    return value


def _power(context: Context, base: Value, exponent: Value, **options: Any) -> Value:
    """`np.power`, with the short cuts that its loops take for a scalar exponent."""
    dtype = base.dtype
    if dtype.kind == "i":
        allowed = elementwise(context, "greater_equal", exponent, constant(0, dtype))
        check(context, everywhere(context, allowed))
    name, values = "power", [base, exponent]
    if isinstance(exponent, Const) and dtype.kind != "c":
        short_cuts: dict[float, tuple[str, list[Value]]] = {
            2: ("multiply", [base, base]),
            1: ("positive", [base]),
            -1: ("divide", [constant(1, dtype), base]),
        }
        if POWER_TAKES_ROOTS:
            short_cuts[0.5] = "sqrt", [base]
        name, values = short_cuts.get(exponent.value.item(), (name, values))
    options |= {"errors": "warn"} if _can_warn(name, dtype) else {}
    return elementwise(context, name, *values, **options)


def _expect_no_tie(context: Context, a: Value, b: Value) -> None:
    """Which of two zeros `fmax` gives depends on where in NumPy's loop they come."""
    if context.is_in_surrogate or any(isinstance(v, Const) and v.value != 0 for v in (a, b)):
        return
    x, y = wrap(context, a), wrap(context, b)
    expect(context, (x != y) | (np.signbit(x) == np.signbit(y)))


def _compute(
    context: Context,
    ufunc: np.ufunc,
    inputs: Sequence[Input],
    loop: Sequence[DType],
    shape: Sequence[Extent],
) -> Value:
    name, attrs = _op_of(ufunc)
    attrs |= {"shape": shape, "like": [x.value for x in inputs]}
    if name in COMPARISONS and all(x.dtype.kind in "iu" for x in inputs):
        a, b = (_fitted(x, dtype) for x, dtype in zip(inputs, loop, strict=False))
        return compare_integers(context, name, a, b, **attrs)
    only_if(name not in ORDERINGS or loop[0].kind != "c", "ordering complex numbers")
    values = [converted(context, x, dtype) for x, dtype in zip(inputs, loop, strict=False)]
    if name == "power":
        return _power(context, values[0], values[1], **attrs)
    if name in ("fmax", "fmin") and loop[0].kind == "f":
        _expect_no_tie(context, *values)
    divisor = values[-1]
    is_safe = name in _DIVISIONS and isinstance(divisor, Const) and divisor.value.real > 0
    if _can_warn(name, loop[0]) and not (is_safe and loop[0].kind in "iu"):
        attrs["errors"] = "warn"
    return elementwise(context, name, *values, **attrs)


def single_out(out: Any) -> Tensor | None:
    """The array that an `out` argument names, if any."""
    if type(out) is tuple and len(out) == 1:
        (out,) = out
    if out is None:
        return None
    if not isinstance(out, Tensor):
        raise Unsupported("an `out` that is not an array")
    require_writeable(out)
    return out


def output_shape(context: Context, values: Sequence[Value], out: Tensor | None) -> list[Extent]:
    """The shape in which an elementwise function of these values is computed."""
    if out is None:
        return shape_of(context, values)
    if out.ndim and not any(isinstance(value.type, Array) for value in values):
        raise Unsupported("scalars with an output that may be empty, and so never warn")
    shape = extents(out.value)
    for value in values:
        if isinstance(value.type, Array):
            check_stretches(context, extents(value), shape)
    return shape


def check_output_cast(dtype: DType, out: Tensor | None) -> None:
    if out is not None and not np.can_cast(dtype, out.dtype, "same_kind"):
        raise WillRaise("the result cannot be cast to the output's dtype")


def deliver(context: Context, result: Value, out: Tensor | None) -> Any:
    """Give a result, or write it to `out`, whose shape it has, and give that."""
    if out is None:
        return wrap(context, result)
    name = "assign" if out.ndim else "store"
    context.builder.emit(name, out.value, cast(context, result, out.dtype))
    return out


def deliver_unstretched(context: Context, result: Value, out: Tensor | None) -> Any:
    """`deliver`, after checking that the output has the result's very shape."""
    if out is not None:
        shape = extents(result) if isinstance(result.type, Array) else []
        only_if(len(shape) == out.ndim, "an output of another rank")
        for pair in zip(extents(out.value), shape, strict=True):
            agree(context, pair)
    return deliver(context, result, out)


def _call_where(
    context: Context, ufunc: np.ufunc, inputs: Sequence[Input], out: Tensor | None, where: Any
) -> Any:
    """A call that skips elements. It computes them from ones, so that they cannot warn."""
    mask, loop = as_input(context, where).value, loop_of(context, ufunc, inputs)
    if out is None or mask.dtype != BOOL.dtype or not out.ndim or loop[-1] != out.dtype:
        raise Unsupported("`where` without a mask and an output of the result's dtype")
    only_if(ufunc.__name__ in _SAFE_AT_ONE and loop[0].kind == "f", "`where` with this function")
    shape = output_shape(context, [mask, *(x.value for x in inputs)], out)
    choose = functools.partial(elementwise, context, "where", mask, shape=shape)
    values = (converted(context, x, own) for x, own in zip(inputs, loop, strict=False))
    kept = [as_input(context, wrap(context, choose(v, constant(1, v.dtype)))) for v in values]
    store_where(context, out.value, mask, _compute(context, ufunc, kept, loop, shape))
    return out


@rule(np.ufunc.__call__)
def call_ufunc(
    context: Context,
    ufunc: np.ufunc,
    *args: Any,
    out: Any = None,
    dtype: Any = None,
    where: Any = True,
) -> Any:
    if len(args) == ufunc.nin + 1 and out is None:
        # A derivative is not refused for the sake of the warning.
        is_quiet = ufunc not in _WANT_OUT_BY_NAME or context.is_differentiating
        only_if(is_quiet, "a positional output, which NumPy deprecates")
        args, out = args[:-1], args[-1]
    only_if(len(args) == ufunc.nin, "these arguments have no generated form")
    name, _ = _op_of(ufunc)
    if where is not True:
        only_if(dtype is None, "`where` with a dtype")
        inputs = [as_input(context, arg) for arg in args]
        return _call_where(context, ufunc, inputs, single_out(out), where)
    # SciPy's error state may differ in a later call, so capture has to see its ufuncs emitted.
    may_fold = out is None and dtype is None and name != "ufunc"
    if may_fold and is_constant_number(result := folded(ufunc, args)):
        return result
    if name == "power" or (name in _DIVISIONS and isinstance(args[0], Tensor)):
        args = (args[0], specialised_integer(context, args[1]))
    inputs, target = [as_input(context, arg) for arg in args], single_out(out)
    loop = loop_of(context, ufunc, inputs, None if dtype is None else as_dtype(dtype))
    check_output_cast(loop[-1], target)
    shape = output_shape(context, [x.value for x in inputs], target)
    return deliver(context, _compute(context, ufunc, inputs, loop, shape), target)


def specialised_integer(context: Context, operand: Any) -> Any:
    """An exponent or divisor as a constant, if it is an integer input. Floats vary too often."""
    is_integer = isinstance(operand, Number) and operand.value.type == INT
    return specialised(context, operand) if is_integer else operand


@rule(np.divmod)
def divmod_(context: Context, x1: Any, x2: Any, /) -> tuple[Any, Any]:
    return call_ufunc(context, np.floor_divide, x1, x2), call_ufunc(context, np.remainder, x1, x2)
