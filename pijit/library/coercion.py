"""Moves between operands and IR values, and the checks that rules share."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from pijit.errors import Reason
from pijit.ir.builder import constant
from pijit.ir.graph import Const, Value
from pijit.ir.types import BOOL, DTYPES, INT, Array, DType, is_native
from pijit.library.operand_types import Boxed, Items, Number, ScalarClass, Tensor
from pijit.library.protocol import Context, Unsupported, WillRaise, decide
from pijit.library.registry import apply
from pijit.library.unpatched_numpy import np

# Stands for an argument that was not given, where None would mean something else.
ABSENT: Any = object()
PYTHON_NUMBERS = (bool, int, float, complex)
UINT64 = DTYPES["uint64"]
_NUMPY_NUMBERS = frozenset(dtype.type for dtype in DTYPES.values())


def is_constant_number(operand: Any) -> bool:
    return type(operand) in PYTHON_NUMBERS or type(operand) in _NUMPY_NUMBERS


def is_number(operand: Any) -> bool:
    return isinstance(operand, Number) or is_constant_number(operand)


def is_sequence(operand: Any) -> bool:
    return type(operand) in (tuple, list)


def as_tuple(operand: Any) -> tuple[Any, ...]:
    return tuple(operand) if is_sequence(operand) else (operand,)


def is_one_of(operand: Any, *words: str) -> bool:
    return type(operand) is str and operand in words


def as_number(context: Context, operand: Any) -> Number:
    """A number, constant or not, as a Number."""
    if isinstance(operand, Number):
        known = None if operand.tag is None else context.decided(operand.tag)
        return operand if known is None else Number(context, operand.value, ScalarClass.of(known))
    if not is_constant_number(operand):
        raise Unsupported(f"a {type(operand).__name__} where a number was expected")
    if type(operand) is int and not -(2**63) <= operand < 2**63:
        only_if(0 < operand < 2**64, "an integer wider than 64 bits")
        return Number(context, constant(operand, UINT64), ScalarClass.PYTHON)
    return Number(context, constant(operand), ScalarClass.of(type(operand) in _NUMPY_NUMBERS))


def scalar_of(context: Context, operand: Any) -> Number:
    """A number, or the element of an array with no axes."""
    if isinstance(operand, Tensor) and not operand.ndim:
        return Number(context, context.builder.value("load", operand.value), ScalarClass.NUMPY)
    return as_number(context, operand)


def number(
    context: Context, value: Value, scalar_class: ScalarClass, tag: Value | None = None
) -> Any:
    """The operand for a scalar value: the number itself, if it is known now."""
    if isinstance(tag, Const):
        scalar_class, tag = ScalarClass.of(tag.value), None
    if isinstance(value, Const) and scalar_class is not ScalarClass.EITHER:
        return value.value.item() if scalar_class is ScalarClass.PYTHON else value.value
    return Number(context, value, scalar_class, tag)


def python_number(context: Context, value: Value) -> Any:
    return number(context, value, ScalarClass.PYTHON)


def wrap(context: Context, value: Value) -> Any:
    """The operand for a result of NumPy: an array, or a NumPy scalar."""
    if isinstance(value.type, Array):
        return Tensor(context, value)
    return number(context, value, ScalarClass.NUMPY)


def value_of(context: Context, operand: Any) -> Value:
    if isinstance(operand, Value):
        return operand
    if isinstance(operand, Number | Tensor | Items | Boxed):
        return operand.value
    return as_number(context, operand).value


def emit(context: Context, name: str, /, *operands: Any, **attrs: Any) -> Any:
    """Append an op as it is, with no promotion, and give its result as NumPy's, if it has one."""
    results = context.builder.emit(name, *(value_of(context, x) for x in operands), **attrs)
    return wrap(context, results[0]) if results else None


def settled(context: Context, operand: Any) -> Any:
    """An operand that is known to be Python's or NumPy's, not EITHER."""
    if not isinstance(operand, Number) or operand.tag is None:
        return operand
    return Number(context, operand.value, ScalarClass.of(decide(context, operand.tag)))


def check(context: Context, condition: Any, reason: Reason = Reason.DOMAIN) -> None:
    """Deoptimise unless a bool is true."""
    value = value_of(context, condition)
    assert value.type == BOOL
    if not isinstance(value, Const):
        context.builder.emit("check", value, exit=context.exit(reason))
    elif not value.value:
        raise WillRaise(reason.cause)


@contextlib.contextmanager
def quietly(context: Context) -> Iterator[None]:
    """The ops emitted inside report no floating-point errors."""
    start = len(context.builder.block.ops)
    with np.errstate(all="ignore"):
        yield
    for op in context.builder.block.ops[start:]:
        if op.attrs.get("errors") == "warn":
            del op.attrs["errors"]


def speculate(context: Context, reason: Reason) -> None:
    """Decline, if exits for this reason were hot here."""
    only_if(not context.has_failed(reason), reason.cause)


def only_if(condition: object, what: str) -> None:
    """Decline a form of call that has no generated code."""
    if not condition:
        raise Unsupported(what)


def expect(context: Context, condition: Any, reason: Reason = Reason.DOMAIN) -> None:
    """Speculate that a condition holds everywhere. Where it does not, NumPy is called."""
    if isinstance(condition, Value):
        condition = wrap(context, condition)
    if isinstance(condition, Tensor):
        condition = condition.all()
    if isinstance(condition, Number):
        speculate(context, reason)
        check(context, condition, reason)
    else:
        only_if(condition, reason.cause)


def as_array(context: Context, operand: Any, dtype: Any = None) -> Tensor:
    """What `np.asarray` gives."""
    if isinstance(operand, Tensor) and dtype is None:
        return operand
    array: Tensor = apply(context, np.asarray, operand, dtype)
    return array


def number_or_array(context: Context, operand: Any) -> Any:
    """A number as it is, so that Python's stay weak, and anything else as an array."""
    return operand if is_number(operand) else as_array(context, operand)


def as_dtype(spec: Any) -> DType:
    """The dtype that a constant names, if IR values may have it."""
    is_class = type(spec) is type and (spec in PYTHON_NUMBERS or issubclass(spec, np.generic))
    only_if(is_class or isinstance(spec, str | np.dtype), "a dtype that is not known at capture")
    try:
        dtype: DType = np.dtype(spec)
    except TypeError:
        raise WillRaise("not a dtype") from None
    only_if(is_native(dtype), f"dtype {dtype}")
    return DTYPES[dtype.name]


def as_index(context: Context, operand: Any) -> Value:
    """An integer other than a bool, as int64."""
    if isinstance(operand, Value):
        return operand
    value = scalar_of(context, operand).value
    only_if(value.dtype.kind in "iu", f"a {value.dtype} where an integer was expected")
    if value.type == INT:
        return value
    if value.dtype == UINT64:
        exit = context.exit(Reason.BOUNDS)
        return context.builder.value("cast", value, dtype=INT.dtype, errors="exit", exit=exit)
    return context.builder.value("cast", value, dtype=INT.dtype)


def specialised(context: Context, operand: Any) -> Any:
    """A number as a constant, if it is an input that capture can fix; else the operand itself."""
    if not isinstance(operand, Number) or operand.scalar_class is ScalarClass.EITHER:
        return operand
    value = operand.value
    known = value.value.item() if isinstance(value, Const) else context.specialise(value)
    if known is None:
        return operand
    return number(context, constant(known, operand.dtype), operand.scalar_class)


def static_int(context: Context, operand: Any) -> int:
    """An integer that must be known at capture."""
    value = as_index(context, specialised(context, operand))
    if not isinstance(value, Const):
        raise Unsupported("an integer that must be known at capture")
    return int(value.value)


def static_bool(context: Context, operand: Any) -> bool:
    """A flag such as `keepdims`. Some are read as integers, which NumPy's own bool is not."""
    flag = as_number(context, operand)
    if flag.dtype.kind not in "bi" or settled(context, flag).is_numpy:
        raise Unsupported("a flag that is not Python's bool")
    return bool(specialised(context, operand))


def as_axis(context: Context, operand: Any, ndim: int) -> int:
    axis = static_int(context, operand)
    try:
        return int(normalize_axis_index(axis, ndim))
    except (IndexError, OverflowError) as error:
        raise (WillRaise if ndim else Unsupported)(str(error)) from None


def as_axes(context: Context, operand: Any, ndim: int) -> tuple[int, ...]:
    """None, an axis or a tuple of axes, as distinct axes in the order given."""
    if operand is None:
        return tuple(range(ndim))
    given = operand if type(operand) is tuple else (operand,)
    axes = tuple(as_axis(context, axis, ndim) for axis in given)
    if len(set(axes)) != len(axes):
        raise WillRaise("an axis is repeated")
    return axes


def as_size(context: Context, operand: Any) -> Value:
    """An integer that is to become a size, fixed if it is an input. It may be negative."""
    return as_index(context, specialised(context, operand))


def is_length(value: Value) -> bool:
    """Whether an integer measures something that exists."""
    return value.op is not None and value.op.name in ("size", "list_length", "object_length")


def as_shape(context: Context, operand: Any) -> list[Value]:
    """A size or a sequence of sizes, checked not to be negative."""
    sizes = [as_size(context, n) for n in as_tuple(operand)]
    for size in sizes:
        if not is_length(size):
            check(context, context.builder.value("greater_equal", size, constant(0)))
    return sizes


def same_size(context: Context, *sizes: Any) -> Value:
    """Check that sizes are equal, and give the one that says most."""
    values = [as_index(context, size) for size in sizes]
    best = next((value for value in values if isinstance(value, Const)), values[0])
    for value in values:
        if value is not best:
            check(context, context.builder.value("equal", value, best), Reason.SHAPE)
    return best


def product(context: Context, sizes: Sequence[Value]) -> Value:
    """The number of elements in an array that exists, so that it cannot overflow."""
    factor = int(np.prod([size.value for size in sizes if isinstance(size, Const)]))
    unknown = [size for size in sizes if not isinstance(size, Const)]
    total, *rest = unknown if unknown and factor == 1 else (*unknown, constant(factor))
    for size in rest:
        total = context.builder.value("multiply", total, size)
    return total


def require_writeable(array: Tensor) -> None:
    if not array.value.array.writeable:
        raise WillRaise("the array is read-only")
