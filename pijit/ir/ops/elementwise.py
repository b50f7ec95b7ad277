"""Ops that apply to scalars, or to each element of arrays.

Array operands all have one shape, and scalar operands stand for every element. Operands already
have the dtypes of one of the ufunc's loops. With an array operand the result is a new array, laid
out by the `order` attribute. The `errors` attribute says what a floating-point error, an integer
division by zero, or the overflow of an integer scalar does:

- "ignore" (the default): nothing, and integers wrap;
- "warn": its kind is noted, and reported as NumPy would before the next visible effect, or
  else found by a `trap`;
- "exit": the op takes its exit. Scalars only. An integer result is then exact, so a shift, power or
  cast whose true value does not fit exits too, as does a negative count or exponent.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from pijit import platforms
from pijit.ir.graph import Op
from pijit.ir.ops.table import (
    ROUTINE_WORK,
    Attrs,
    Effect,
    Failed,
    Needs,
    Operands,
    Row,
    Size,
    define,
    require,
    sizes_of,
)
from pijit.ir.types import Array, DType, Scalar, Type, fresh

if TYPE_CHECKING:
    from pijit.ir.terms import Tangents, Term

UFUNCS = {
    ufunc.__name__: ufunc
    for ufunc in vars(np).values()
    if isinstance(ufunc, np.ufunc) and ufunc.nout == 1 and ufunc.signature is None
}
# In NumPy 2.2 only the operator takes a square root for an exponent of 0.5, and the ufunc does not.
POWER_TAKES_ROOTS = bool(np.signbit(np.power(np.array([-0.0]), 0.5))[0])

_EXACT: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "absolute": abs,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "left_shift": lambda value, count: value << min(count, 64),
    "right_shift": operator.rshift,
    "power": lambda base, power: base ** min(power, 64 + power % 2) if power >= 0 else 1 << 64,
    "cast": int,
}


def _named_ufunc(attrs: Attrs) -> Any:
    return getattr(importlib.import_module(attrs["module"]), attrs["name"])


@functools.cache
def _loop_result(ufunc: np.ufunc, dtypes: tuple[DType, ...]) -> DType:
    *inputs, result = ufunc.resolve_dtypes((*dtypes, None))
    if tuple(inputs) != dtypes:
        raise TypeError(f"{ufunc.__name__} has no loop for {dtypes}")
    return np.dtype(result.name)


def _arrays(operands: Operands) -> list[Array]:
    return [value.type for value in operands if isinstance(value.type, Array)]


def _result(dtype: DType, operands: Operands, attrs: Attrs) -> Type:
    arrays = _arrays(operands)
    if not arrays:
        return Scalar(dtype)
    by_axis = zip(*(array.shape for array in arrays), strict=True)
    shape = [next((n for n in sizes if n is not None), None) for sizes in by_axis]
    packed = next((array.order for array in arrays if array.is_packed), None)
    return fresh(dtype, shape, attrs.get("order", packed))


def _sizes(operands: Operands, attrs: Attrs) -> list[Size]:
    return sizes_of(next(value for value in operands if isinstance(value.type, Array)))


def _exactly(name: str, values: tuple[Any, ...], dtype: DType) -> Any:
    try:
        return dtype.type(_EXACT[name](*(value.item() for value in values)))
    except (ArithmeticError, ValueError):
        raise Failed from None


def _obeying(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def evaluate(*values: Any, errors: str = "ignore", order: Any = None, **attrs: Any) -> Any:
        integral = attrs.get("dtype", values[0].dtype)
        if errors != "ignore" and name in _EXACT and integral.kind in "iu":
            if errors == "exit":
                return _exactly(name, values, integral)
            if name in _WARNING_SCALAR_OPS and all(isinstance(v, np.generic) for v in values):
                return _EXACT[name](*values)
        if errors == "warn":
            return function(*values, **attrs)
        with np.errstate(all="raise" if errors == "exit" else "ignore", under="ignore"):
            try:
                return function(*values, **attrs)
            except FloatingPointError:
                raise Failed from None

    return evaluate


# NumPy reports integer overflow from a scalar's operators, and never from a ufunc.
_WARNING_SCALAR_OPS = ("add", "subtract", "multiply", "negative", "absolute")


def _tangent(f: Tangents, op: Op) -> Term | None:
    """Each function has its row in `partials`, which only a derivative pays to import."""
    from pijit.ir.ops.partials import tangent_of

    return tangent_of(f, op)


def _is_well_formed(op: Op) -> bool:
    arrays = _arrays(op.operands)
    if arrays and op.attrs.get("errors") == "exit":
        return False
    if op.name == "where":
        condition, chosen, other = op.operands
        if condition.dtype.kind != "b" or chosen.dtype != other.dtype:
            return False
    # Folding may give an op two different sizes below a check that is then sure to fail.
    return all(array.ndim == arrays[0].ndim for array in arrays)


# Most rows come from NumPy's list of ufuncs, so what differs among them is given by name.
_WORK = {
    name: work
    for work, names in (
        (1, "add subtract multiply negative positive absolute fabs square cast where conjugate"),
        (1, "equal not_equal less less_equal greater greater_equal isnan isinf isfinite signbit"),
        (1, "logical_and logical_or logical_xor logical_not invert real imag complex copysign"),
        (1, "bitcast"),
        (1, "bitwise_and bitwise_or bitwise_xor left_shift right_shift deg2rad rad2deg radians"),
        (2, "maximum minimum fmax fmin floor ceil trunc rint sign degrees"),
        (16, "divide reciprocal sqrt floor_divide remainder"),
    )
    for name in names.split()
}
_COMMUTATIVE = {
    *("add", "multiply", "minimum", "maximum", "equal", "not_equal"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "logical_and", "logical_or", "logical_xor"),
}


def _row(
    name: str, dtype: Callable[[Operands, Attrs], DType], function: Callable[..., Any], *keys: str
) -> Row:
    return Row(
        name,
        lambda operands, attrs: (_result(dtype(operands, attrs), operands, attrs),),
        _obeying(name, function),
        Effect.READS | Effect.FRESH,
        _sizes,
        _tangent,
        elementwise=True,
        commutative=name in _COMMUTATIVE,
        underflows=name not in ("add", "subtract", "negative", "absolute", "sqrt"),
        attrs=("errors", "order", *keys),
        accepts=_is_well_formed,
        work=_WORK.get(name, ROUTINE_WORK),
    )


def _ufunc_row(name: str, ufunc: np.ufunc) -> Row:
    return _row(name, lambda operands, _: _loop_result(ufunc, _dtypes(operands)), ufunc)


def _dtypes(operands: Operands) -> tuple[DType, ...]:
    return tuple(value.dtype for value in operands)


def _cast(value: Any, *, dtype: DType) -> Any:
    return (value.real if dtype.kind not in "cb" else value).astype(dtype)


def _complex(real: Any, imag: Any) -> Any:
    result = np.empty(np.broadcast(real, imag).shape, np.result_type(real, np.complex64))
    result.real, result.imag = real, imag
    return result[()]


def _libm(*values: Any, name: str, errors: str = "ignore") -> Any:
    suffix, kind = ("f", ctypes.c_float) if values[0].dtype.itemsize == 4 else ("", ctypes.c_double)
    address = platforms.c_function(name + suffix)
    assert address, name
    routine = ctypes.CFUNCTYPE(kind, *[kind] * len(values))(address)
    result = routine(*map(float, values))
    invalid = math.isnan(result) and not any(map(math.isnan, values))
    infinite = math.isinf(result) and all(map(math.isfinite, values))
    require(errors != "exit" or not (invalid or infinite))
    if errors == "warn" and (invalid or infinite):
        # NumPy has no call that only reports an error, so a division of the same kind stands in.
        np.divide(*((0.0, 0.0) if invalid else (1.0, 0.0) if values[0] == 0 else (1e308, 1e-308)))
    return values[0].dtype.type(result)


def _quiet_ufunc(*values: Any, **attrs: Any) -> Any:
    """Native code runs only while SciPy ignores errors, but a fold or an exit may come later."""
    with importlib.import_module("scipy.special").errstate(all="ignore"):
        return _named_ufunc(attrs)(*values)


def _part_dtype(operands: Operands, attrs: Attrs) -> DType:
    return np.finfo(operands[0].dtype).dtype


define(
    *(_ufunc_row(name, ufunc) for name, ufunc in UFUNCS.items()),
    # Any other elementwise ufunc with one result, such as those of scipy.special.
    _row(
        "ufunc",
        lambda operands, attrs: _loop_result(_named_ufunc(attrs), _dtypes(operands)),
        _quiet_ufunc,
        "module",
        "name",
    ),
    # A cast to the operand's own dtype is a copy.
    _row("cast", lambda _, attrs: attrs["dtype"], _cast, "dtype"),
    # The same bits as another real or integer dtype of the same size.
    _row(
        "bitcast", lambda _, attrs: attrs["dtype"], lambda x, dtype: x.copy().view(dtype), "dtype"
    ),
    _row("where", lambda operands, _: operands[1].dtype, lambda *values: np.where(*values)[()]),
    _row("real", _part_dtype, lambda value: value.real.copy()),
    _row("imag", _part_dtype, lambda value: value.imag.copy()),
    _row("complex", lambda operands, _: np.result_type(operands[0].dtype, np.complex64), _complex),
    # The C library's routine `name` on real scalars. The rows above give NumPy's own routine.
    Row(
        "libm",
        lambda operands, _: (operands[0].type,),
        _libm,
        derivative=_tangent,
        attrs=("name", "errors"),
        needs=Needs.NOTHING,
    ),
)
