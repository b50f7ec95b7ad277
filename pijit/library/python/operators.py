"""Python's operators: which operand's rules apply, and whose scalar class the result has."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

from pijit.errors import Reason
from pijit.ir.builder import constant, constant_object
from pijit.ir.graph import Const, Exit, Op, Value
from pijit.ir.ops.elementwise import POWER_TAKES_ROOTS, UFUNCS
from pijit.ir.types import BOOL, COMPLEX, FLOAT, INT, Scalar, Type
from pijit.library.coercion import (
    UINT64,
    as_number,
    expect,
    is_number,
    is_sequence,
    number,
    python_number,
    settled,
    value_of,
    wrap,
)
from pijit.library.folding import folded
from pijit.library.numpy.casts import converted
from pijit.library.numpy.ufuncs import (
    BITWISE,
    COMPARISONS,
    ORDERINGS,
    call_ufunc,
    loop_of,
    specialised_integer,
)
from pijit.library.operand_types import Boxed, Items, Number, ScalarClass, Tensor, class_of
from pijit.library.protocol import Context, Unsupported, decide
from pijit.library.python import arithmetic, complex_arithmetic
from pijit.library.registry import rule
from pijit.library.unpatched_numpy import np

_FLAGGING = ("add", "subtract", "multiply", "divide", "floor_divide", "remainder")

# Each ufunc's operator, and the one that works in place.
_BINARY: dict[str, tuple[Callable[..., Any], ...]] = {
    "add": (operator.add, operator.iadd),
    "subtract": (operator.sub, operator.isub),
    "multiply": (operator.mul, operator.imul),
    "divide": (operator.truediv, operator.itruediv),
    "floor_divide": (operator.floordiv, operator.ifloordiv),
    "remainder": (operator.mod, operator.imod),
    "power": (operator.pow, operator.ipow),
    "left_shift": (operator.lshift, operator.ilshift),
    "right_shift": (operator.rshift, operator.irshift),
    "bitwise_and": (operator.and_, operator.iand),
    "bitwise_or": (operator.or_, operator.ior),
    "bitwise_xor": (operator.xor, operator.ixor),
    "less": (operator.lt,),
    "less_equal": (operator.le,),
    "greater": (operator.gt,),
    "greater_equal": (operator.ge,),
    "equal": (operator.eq,),
    "not_equal": (operator.ne,),
}
_UNARY: dict[str, tuple[Callable[..., Any], ...]] = {
    "negative": (operator.neg,),
    "positive": (operator.pos,),
    "absolute": (abs, operator.abs),
    "invert": (operator.invert, operator.inv),
}
# A NumPy integer scalar warns when these overflow; its ufuncs do not.
_OVERFLOWING = ("add", "subtract", "multiply", "negative", "absolute")
_POWER_UFUNCS = {(int, 2): np.square, (int, -1): np.reciprocal, (float, 0.5): np.sqrt}
# Folding a larger power or shift could take longer than the program.
_LARGEST_FOLDED_COUNT = 4096
_LARGEST_WIDENED = 2**512
_MASKED = ("add", "subtract", "multiply", "left_shift", "bitwise_or", "bitwise_xor", "invert")


def _expect_no_short_cut(context: Context, base: Tensor, exponent: Number) -> None:
    """NumPy 2.2 looks at the value of any scalar exponent, and may then keep the base's dtype."""
    if exponent.dtype.kind not in "iuf":
        return
    keeps_dtype = loop_of(context, np.power, (base, exponent))[-1] == base.dtype
    if not keeps_dtype:
        for value in (-1, 0, 0.5, 1, 2):
            expect(context, exponent != value)
    elif exponent.dtype.kind == "f":
        expect(context, exponent != 0.5)


def _as_short_cut(context: Context, base: Tensor, exponent: Number) -> Any:
    """The exponent, as a constant on a path where `**` calls another ufunc for it.

    On real bases that ufunc is the same thing.
    """
    if exponent.is_numpy:
        return exponent
    if base.dtype.kind == "b" and exponent.value.type == INT:
        raise Unsupported("a dtype that depends on an exponent")
    for cls, value in _POWER_UFUNCS if base.dtype.kind == "c" else ():
        if exponent.dtype == cls and decide(context, value_of(context, exponent == value)):
            return value if settled(context, exponent).is_python else exponent
    return exponent


def _array_binary(context: Context, name: str, a: Any, b: Any, out: Tensor | None) -> Any:
    if not all(isinstance(x, Tensor | Items) or is_number(x) or is_sequence(x) for x in (a, b)):
        raise Unsupported("an operand that may have its own operators")
    if name == "power" and isinstance(a, Tensor) and is_number(b):
        b = specialised_integer(context, b)
        if not POWER_TAKES_ROOTS and type(b) not in (int, float):
            _expect_no_short_cut(context, a, as_number(context, b))
        if isinstance(b, Number):
            b = _as_short_cut(context, a, b)
        ufunc = None if isinstance(b, Number) else _POWER_UFUNCS.get((type(b), b))
        if ufunc and (a.dtype.kind in "fc" or ufunc is np.square):
            return call_ufunc(context, ufunc, a, out=out)
    return call_ufunc(context, UFUNCS[name], a, b, out=out)


def _numpy_binary(context: Context, name: str, a: Number, b: Number) -> Any:
    """An operator of NumPy's scalars. It falls to the ufunc if neither has the result's dtype."""
    ufunc = UFUNCS[name]
    if name not in _OVERFLOWING and name != "power":
        return call_ufunc(context, ufunc, a, b)
    dtype = loop_of(context, ufunc, (a, b))[-1]
    is_own = any(x.dtype == dtype and not x.is_python for x in (a, b))
    if a.value.type == BOOL and settled(context, a).is_numpy:
        is_own = False
    if not is_own or dtype.kind not in ("f" if name == "power" else "iu"):
        return call_ufunc(context, ufunc, a, b)
    x, y = converted(context, a, dtype), converted(context, b, dtype)
    if name != "power":
        return wrap(context, context.builder.value(name, x, y, errors="warn"))
    if arithmetic.known(y) == 2:
        return wrap(context, context.builder.value("multiply", x, x, errors="warn"))
    return wrap(context, context.builder.value("libm", x, y, name="pow", errors="warn"))


def _scalar_classes_agree(context: Context, name: str, a: Number, b: Number) -> bool:
    """Whether Python and NumPy give one dtype, and one value wherever the op does not exit."""
    if context.has_failed(Reason.DOMAIN) or context.has_failed(Reason.OVERFLOW):
        return False
    if a.value.type == b.value.type == BOOL:
        return name in COMPARISONS or name in BITWISE
    return all(x.dtype.kind != "c" and x.dtype != UINT64 for x in (a, b))


def either_tag(context: Context, a: Number, b: Number) -> Value | None:
    """Whether the result of two numbers, each Python's or EITHER, is NumPy's."""
    if a.tag is None or b.tag is None or a.tag is b.tag:
        return a.tag or b.tag
    return context.builder.value("logical_or", a.tag, b.tag)


def _scalar_binary(context: Context, name: str, a: Number, b: Number) -> Any:
    # np.float64 is a float, so a complex on its left keeps the operation to itself.
    is_python_complex = a.is_python and a.value.type == COMPLEX
    if is_python_complex and b.value.type == FLOAT and name not in ORDERINGS:
        return python_number(context, complex_arithmetic.binary(context, name, a.value, b.value))
    if ScalarClass.NUMPY in (a.scalar_class, b.scalar_class):
        return _numpy_binary(context, name, a, b)
    if tag := either_tag(context, a, b):
        if not _scalar_classes_agree(context, name, a, b):
            first = settled(context, a)
            second = b if first.is_numpy else settled(context, b)
            return _scalar_binary(context, name, first, second)
        result = arithmetic.binary(context, name, a.value, b.value, strict=True)
        if result.type == FLOAT and name in ("add", "subtract", "multiply", "divide"):
            context.builder.emit("numpy_if", result, tag)
        return number(context, result, ScalarClass.EITHER, tag)
    rules = complex_arithmetic if COMPLEX in (a.value.type, b.value.type) else arithmetic
    start = len(context.builder.block.ops)
    result = rules.binary(context, name, a.value, b.value)
    if name not in COMPARISONS and context.is_vectorized:
        _report_errors(context.builder.block.ops[start:])
    if name in ORDERINGS and context.is_vectorized and _ordering_flags_nan():
        _report_nans(context, a.value, b.value)
    return python_number(context, result)


def _report_errors(ops: Iterable[Op]) -> None:
    """Python ignores the status flags that its floats raise, but a ufunc round it reads them."""
    for op in ops:
        if op.name in _FLAGGING and op.result.type == FLOAT:
            op.attrs.setdefault("errors", "warn")


@functools.cache
def _ordering_flags_nan() -> bool:
    """Whether this build of Python orders floats by an instruction to which NaN is invalid."""
    kinds = []
    with np.errstate(invalid="call", call=lambda kind, _: kinds.append(kind)):
        np.frompyfunc(operator.lt, 2, 1)(float("nan"), 0.0)
    return bool(kinds)


def _report_nans(context: Context, a: Value, b: Value) -> None:
    """An invalid operation for each of the numbers that is NaN."""
    emit = context.builder.value
    for value in (a, b):
        if value.type == FLOAT and not (isinstance(value, Const) and value.value == value.value):
            term = emit("where", emit("isnan", value), constant(np.inf), constant(0.0))
            emit("subtract", term, term, errors="warn")


def _is_mask_modulus(a: Any, b: Any) -> bool:
    is_int = isinstance(a, Number) and class_of(a) is int
    return is_int and type(b) is int and b > 0 and b.bit_count() == 1


def _python_integer(context: Context, boxed: Value, type: Type, exit: Exit) -> Any:
    value = context.builder.value("unbox", boxed, type=type, python=True, exit=exit)
    return python_number(context, value)


def _unboxed(context: Context, operand: Any) -> Any:
    """An `int` that was too wide for int64, as uint64 if that held it at capture."""
    if not (isinstance(operand, Boxed) and type(operand.example) is int):
        return operand
    if not 2**63 <= operand.example < 2**64 or context.has_failed(Reason.OVERFLOW):
        return operand
    return _python_integer(context, operand.value, Scalar(UINT64), context.exit(Reason.OVERFLOW))


def _widened(name: str, operand: Any, partner: Any) -> Any:
    """A constant too wide for any integer dtype as a float, where that changes nothing."""
    if type(operand) is not int or not 2**64 <= abs(operand) < _LARGEST_WIDENED:
        return operand
    if not isinstance(partner, Number | Tensor) or name in COMPARISONS:
        return operand
    scales = name == "divide" and operand.bit_count() == 1 and partner.dtype.kind in "iu"
    return float(operand) if scales or partner.dtype.kind == "f" else operand


def _is_worth_fixing(name: str, a: Any) -> bool:
    """A constant exponent, or a constant mask or modulus of a computed number, saves work."""
    is_computed = isinstance(a, Number) and a.value.op and a.value.op.name in _MASKED
    return name == "power" or (name in ("bitwise_and", "remainder") and bool(is_computed))


def binary(name: str, in_place: bool, context: Context, a: Any, b: Any, /) -> Any:
    a, b = _unboxed(context, a), _widened(name, _unboxed(context, b), a)
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        if in_place and not (isinstance(a, Tensor) or is_number(a)):
            raise Unsupported("an in-place operator of a sequence")
        return _array_binary(context, name, a, b, a if in_place and isinstance(a, Tensor) else None)
    if _is_worth_fixing(name, a):
        b = specialised_integer(context, b)
    is_growing = name in ("power", "left_shift") and type(a) in (bool, int) and type(b) is int
    if is_growing and b > _LARGEST_FOLDED_COUNT:
        raise Unsupported("a very large integer")
    if (result := folded(_BINARY[name][0], (a, b))) is not None:
        return result
    if name == "remainder" and _is_mask_modulus(a, b):
        name, b = "bitwise_and", b - 1
    return _scalar_binary(context, name, as_number(context, a), as_number(context, b))


def unary(name: str, context: Context, a: Any, /) -> Any:
    if isinstance(a, Tensor):
        return call_ufunc(context, UFUNCS[name], a)
    is_deprecated = name == "invert" and type(a) is bool
    if not is_deprecated and (result := folded(_UNARY[name][0], (a,))) is not None:
        return result
    x = as_number(context, a)
    if x.value.type == BOOL or context.has_failed(Reason.OVERFLOW):
        x = settled(context, x)
    if not x.is_numpy:
        rules = complex_arithmetic if x.value.type == COMPLEX else arithmetic
        return number(context, rules.unary(context, name, x.value), x.scalar_class, x.tag)
    if name in _OVERFLOWING and x.dtype.kind in "iu":
        return wrap(context, context.builder.value(name, x.value, errors="warn"))
    if name == "absolute" and x.dtype.kind == "c":
        parts = (context.builder.value(part, x.value) for part in ("real", "imag"))
        return wrap(context, context.builder.value("libm", *parts, name="hypot", errors="warn"))
    return call_ufunc(context, UFUNCS[name], x)


@rule(divmod)
def divmod_(context: Context, a: Any, b: Any, /) -> tuple[Any, Any]:
    return binary("floor_divide", False, context, a, b), binary("remainder", False, context, a, b)


@rule(pow)
def power(context: Context, base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return binary("power", False, context, base, exp)
    if (result := folded(pow, (base, exp, mod))) is not None:
        return result
    terms = [as_number(context, _unboxed(context, term)) for term in (base, exp, mod)]
    if not all(x.is_python and x.dtype.kind in "iu" for x in terms):
        raise Unsupported("a modular power of anything but Python's integers")
    # Python does the work, and the result is known to fit where the modulus does.
    emit, exit = context.builder.value, context.exit(Reason.DOMAIN)
    boxes = [emit("box", x.value, python=True) for x in terms]
    result = emit("call_pure", constant_object(pow), *boxes, exit=exit)
    return _python_integer(context, result, terms[2].value.type, exit)


for _name, _functions in _BINARY.items():
    for _position, _function in enumerate(_functions):
        rule(_function)(functools.partial(binary, _name, _position == 1))
for _name, _functions in _UNARY.items():
    rule(*_functions)(functools.partial(unary, _name))
