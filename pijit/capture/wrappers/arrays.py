"""Operators, ufuncs, casts and reductions on dates, float16, swapped bytes and mapped arrays."""

from __future__ import annotations

import math
import operator
import re
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pijit.capture.calls.python_calls import Arguments, Keywords
from pijit.capture.calls.to_library import to_operand
from pijit.capture.guards.variable_reads import class_member
from pijit.capture.tracer import Tracer
from pijit.capture.values.nodes import ArrayNode, ValueNode
from pijit.capture.wrappers.storage import node_for, operand_of, rule
from pijit.deopt.kinds import Same
from pijit.ir.builder import constant
from pijit.ir.graph import Value
from pijit.ir.types import INT, Array, DType, Scalar
from pijit.library.coercion import as_index, is_number, only_if, value_of, wrap
from pijit.library.dtypes import dates
from pijit.library.dtypes.encodings import (
    Encoded,
    decoded,
    gives_half,
    has_encoding,
    is_half,
    is_long_long,
    narrowed,
    promoted,
)
from pijit.library.numpy.views import alias
from pijit.library.operand_types import Tensor
from pijit.library.protocol import Unsupported

_BINARY = """add:add sub:subtract mul:multiply truediv:divide floordiv:floor_divide mod:remainder
    pow:power and_:bitwise_and or_:bitwise_or xor:bitwise_xor lshift:left_shift
    rshift:right_shift"""
_OTHERS = """lt:less le:less_equal gt:greater ge:greater_equal eq:equal ne:not_equal neg:negative
    pos:positive invert:invert abs:absolute"""
_PAIRS = [pair.split(":") for pair in f"{_BINARY} {_OTHERS}".split()]
UFUNCS = {Same(getattr(operator, name)): getattr(np, ufunc) for name, ufunc in _PAIRS}
UFUNCS[Same(abs)] = np.absolute
IN_PLACE = {
    Same(getattr(operator, f"i{name.rstrip('_')}")): getattr(operator, name)
    for name, _ in _PAIRS[: len(_BINARY.split())]
}
# NumPy computes these for float16 in float32, and rounds the result.
_BY_WAY_OF_FLOAT32 = (
    *(np.add, np.subtract, np.multiply, np.divide),
    *(np.negative, np.absolute, np.square, np.sqrt),
)
COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_TESTS = (*COMPARISONS, np.isnan, np.isinf, np.isfinite, np.signbit)
_CONVERSIONS = (float, int, bool, operator.truth, np.float32, np.float64)
_REDUCTIONS = ("sum", "mean", "min", "max", "any", "all")
# What a date's text must be, so that it is not "now" and has no time zone.
_ISO_DATE = re.compile(r"NaT|\d{4}(-\d\d){0,2}(T\d\d(:\d\d){0,2}(\.\d+)?)?")


def ufunc_of(function: Any) -> np.ufunc | None:
    """The elementwise ufunc with one result that the function is, or that an operator calls."""
    if type(function) is np.ufunc:
        is_numpys = getattr(np, function.__name__, None) is function
        return function if is_numpys and function.nout == 1 and not function.signature else None
    return UFUNCS.get(Same(function))


def method_of(function: Any) -> str:
    """The special method that an operator calls."""
    return f"__{function.__name__.rstrip('_')}__"


def own_member(t: Tracer, node: ValueNode, name: str) -> Any:
    """What a library's class holds under the name, if the program has not replaced it."""
    member = class_member(t, cls := t.state.class_of(node) or object, name)
    home = getattr(member.fget if type(member) is property else member, "__module__", None)
    package = cls.__module__.partition(".")[0]
    only_if(str(home).partition(".")[0] == package, f"a {name} that is not {package}'s own")
    return member


def _is_array(operand: Any) -> bool:
    return isinstance(operand, Tensor) or (
        isinstance(operand, Encoded) and isinstance(operand.bits.type, Array)
    )


def _operands(t: Tracer, args: Arguments) -> list[Any]:
    operands = [operand_of(t, node) for node in args]
    for each in operands:
        is_whole_array = isinstance(each, Tensor) and each.ndim
        only_if(is_whole_array or isinstance(each, Encoded) or is_number(each), "this operand")
    return operands


def _computed(t: Tracer, function: Any, ufunc: np.ufunc, operands: Sequence[Any]) -> ValueNode:
    only_if(len(operands) == ufunc.nin, "an output for a ufunc")
    if any(map(dates.is_date, operands)):
        return node_for(t, dates.call_ufunc(t, ufunc, operands))
    is_rounded = ufunc not in _TESTS and gives_half(t, operands)
    only_if(not is_rounded or ufunc in _BY_WAY_OF_FLOAT32, "a result of float16")
    result = rule(t, function, *promoted(t, operands, ufunc in _TESTS))
    return node_for(t, narrowed(t, result) if is_rounded else result)


def elementwise(t: Tracer, function: Any, args: Arguments) -> ValueNode:
    """A ufunc of a memmap gives a plain array, and that of any byte order gives this machine's."""
    plain = IN_PLACE.get(Same(function), function)
    if (ufunc := ufunc_of(plain)) is None:
        raise Unsupported
    operands = _operands(t, args)
    if plain is function or not _is_array(operands[0]):
        return _computed(t, plain, ufunc, operands)
    only_if(isinstance(operands[0], Tensor), "an operator in place on this dtype")
    only_if(not gives_half(t, operands), "a result of float16")
    rule(t, function, *promoted(t, operands, False))
    return args[0]


def _dtype_named(t: Tracer, node: ValueNode) -> DType:
    spec = to_operand(t, node)
    is_class = type(spec) is type and (spec in (int, float) or issubclass(spec, np.generic))
    only_if(is_class or isinstance(spec, str | np.dtype), "a dtype that is not known at capture")
    try:
        dtype: DType = np.dtype(spec)
    except (TypeError, ValueError):
        raise Unsupported("not a dtype") from None
    return dtype


def _astype(t: Tracer, owner: ValueNode, dtype: ValueNode) -> ValueNode:
    value, wanted = operand_of(t, owner), _dtype_named(t, dtype)
    only_if(isinstance(value, Encoded) and t.state.class_of(owner) is not np.memmap, "this cast")
    if dates.is_date(value):
        return node_for(t, dates.astype(t, value, wanted))
    method = np.ndarray.astype if _is_array(value) else np.generic.astype
    return node_for(t, rule(t, method, decoded(t, value), wanted))


def _view(t: Tracer, owner: ValueNode, dtype: ValueNode) -> ValueNode:
    value = operand_of(t, owner)
    is_count = dates.is_date(value) and _dtype_named(t, dtype) is INT.dtype
    only_if(is_count and t.state.class_of(owner) is not np.memmap, "this view")
    return node_for(t, alias(t, value.bits) if _is_array(value) else value.bits)


def _as_array(t: Tracer, a: ValueNode) -> ValueNode:
    array = operand_of(t, a)
    only_if(isinstance(array, Tensor) and t.state.class_of(a) is np.memmap, "this conversion")
    return ArrayNode(alias(t, array.value))


def _differences(t: Tracer, a: ValueNode) -> ValueNode:
    value = operand_of(t, a)
    only_if(dates.is_date(value) and _is_array(value), "differences of this")
    counts = wrap(t, value.bits)
    sides = (Encoded(each.value, value.dtype) for each in (counts[..., 1:], counts[..., :-1]))
    return node_for(t, dates.call_ufunc(t, np.subtract, list(sides)))


def _converted(t: Tracer, function: Any, args: Arguments) -> ValueNode:
    """A function of Python's numbers, to which a float16 is exactly its value."""
    operands = _operands(t, args)
    only_if(not any(map(_is_array, operands)), "an array as a number")
    return node_for(t, rule(t, function, *(decoded(t, each) for each in operands)))


def _reduced(t: Tracer, function: Any, args: Arguments, kwargs: Keywords) -> ValueNode:
    array = operand_of(t, args[0])
    is_simple = len(args) + len(kwargs) <= 2 and kwargs.keys() <= {"axis"}
    keeps_dtype = is_half(array) or is_long_long(array)
    only_if(is_simple and _is_array(array) and not keeps_dtype, "this reduction")
    named = {name: to_operand(t, node) for name, node in kwargs.items()}
    rest = (to_operand(t, node) for node in args[1:])
    return node_for(t, rule(t, function, decoded(t, array), *rest, **named))


_BY_FUNCTION: dict[tuple[Same, int], Callable[..., ValueNode]] = {
    (Same(np.ndarray.astype), 2): _astype,
    (Same(np.generic.astype), 2): _astype,
    (Same(np.ndarray.view), 2): _view,
    (Same(np.generic.view), 2): _view,
    (Same(np.asarray), 1): _as_array,
    (Same(np.diff), 1): _differences,
}
_REDUCERS = {Same(getattr(owner, name)) for owner in (np, np.ndarray) for name in _REDUCTIONS}


def call(t: Tracer, function: Any, args: Arguments, kwargs: Keywords) -> ValueNode:
    if args and Same(function) in _REDUCERS:
        return _reduced(t, function, args, kwargs)
    only_if(not kwargs, "keywords")
    if handler := _BY_FUNCTION.get((Same(function), len(args))):
        return handler(t, *args)
    is_math = type(function) is types.BuiltinFunctionType and function.__self__ is math
    if is_math or any(function is each for each in _CONVERSIONS):
        return _converted(t, function, args)
    return elementwise(t, function, args)


def construct(t: Tracer, cls: Any, args: Arguments) -> ValueNode:
    """`np.timedelta64(count, unit)`, or a date from its text."""
    only_if(0 < len(args) < 3, "a date with no value")
    value, *unit = (to_operand(t, node) for node in args)
    only_if(all(type(each) is str for each in unit), "a unit that is not known at capture")
    is_text = type(value) is str and _ISO_DATE.fullmatch(value)
    only_if(is_text or (unit and is_number(value)), "this value for a date")
    try:
        sample = cls(value if is_text else 0, *unit)
    except (TypeError, ValueError, OverflowError):
        raise Unsupported("not a date") from None
    only_if(has_encoding(sample.dtype), f"a date of {sample.dtype}")
    if is_text:
        count: Value = constant(sample.view(np.int64))
    else:
        is_int = t.state.class_of(args[0]) is int or cls is np.timedelta64
        only_if(is_int and value_of(t, value).type == Scalar(INT.dtype), "this count for a date")
        count = as_index(t, value)
    t.inputs.has_wrappers = True
    return node_for(t, Encoded(count, sample.dtype))
