"""`array.array` and `bytearray`, which stay real while their items are read and written in place.

    a[i] += 1.0         %j = bound %i, (buffer_length %a)
                        %x = buffer_item %a, %j {code='d'} else TYPE
                        buffer_set_item %a, %j, (add %x, 1.0) {code='d'} else TYPE

Each op finds the memory through the object, so none is exported, and the object can still be
resized. The typecode is a guess that the op checks. Where there is no guess, or it has failed, the
item is reached by a call, which runs no Python.
"""

from __future__ import annotations

import array
import operator
from typing import Any

import numpy as np

from pijit.capture.calls.dispatch import intrinsic
from pijit.capture.calls.inlining import Result
from pijit.capture.calls.pure_builtins import is_plain
from pijit.capture.calls.python_calls import Trust, call_function
from pijit.capture.tracer import Tracer
from pijit.capture.values.escape import box
from pijit.capture.values.nodes import NONE, ObjectNode, ValueNode, as_number, number_node
from pijit.capture.values.type_hints import seen_here
from pijit.errors import Reason
from pijit.ir.builder import constant
from pijit.ir.graph import Value
from pijit.ir.ops.objects import BUFFER_DTYPES, BYTEARRAY
from pijit.ir.types import FLOAT, INT
from pijit.library.protocol import Unsupported

_BUFFERS = (array.array, bytearray)


def _require_numbers(t: Tracer, *nodes: ValueNode) -> None:
    if t.is_differentiating or not all(map(as_number, nodes)):
        raise Unsupported


def _known_code(t: Tracer, buffer: ValueNode) -> str | None:
    if t.state.class_of(buffer) is bytearray:
        return BYTEARRAY
    example = t.inputs.example_of(t.state.view(buffer))
    return example.typecode if type(example) is array.array else None


def _likely_code(t: Tracer, buffer: ValueNode, has_floats: bool) -> str:
    code = _known_code(t, buffer) or ("d" if has_floats else "")
    if code not in BUFFER_DTYPES or t.has_failed(Reason.TYPE):
        raise Unsupported
    return code


def _position(t: Tracer, buffer: Value, index: ValueNode) -> Value:
    position, count = t.integer(index), t.value("buffer_length", buffer)
    return t.value("bound", position, count, exit=t.exit(Reason.BOUNDS))


def _cast(t: Tracer, value: Value, dtype: Any) -> Value:
    return value if value.dtype == dtype else t.value("cast", value, dtype=dtype)


@intrinsic(operator.getitem, on=_BUFFERS)
def _get(t: Tracer, buffer: ValueNode, index: ValueNode, /) -> Result:
    _require_numbers(t, index)
    with t.attempt():
        has_floats = not _known_code(t, buffer) and [p.cls for p in seen_here(t)] == [float]
        code, real = _likely_code(t, buffer, has_floats), box(t, buffer)
        position = _position(t, real, index)
        item = t.value("buffer_item", real, position, code=code, exit=t.exit(Reason.TYPE))
        number = _cast(t, item, FLOAT.dtype if item.dtype.kind == "f" else INT.dtype)
        if item.dtype == np.uint64:
            t.check(t.value("greater_equal", number, constant(0)), Reason.TYPE)
        return number_node(number)
    return call_function(t, operator.getitem, buffer, index, trust=Trust.WRITES)


def _as_item(t: Tracer, node: ValueNode, dtype: Any) -> Value:
    """The number as the buffer would store it. One that is out of range is left to CPython."""
    number = as_number(node)
    if not number or number.value.dtype.kind == "c":
        raise Unsupported
    if dtype.kind == "f":
        return _cast(t, _cast(t, number.value, FLOAT.dtype), dtype)
    whole, limits = t.integer(node), np.iinfo(dtype)
    if dtype != INT.dtype:
        t.check(t.value("greater_equal", whole, constant(limits.min)), Reason.TYPE)
    if dtype.itemsize < INT.dtype.itemsize:
        t.check(t.value("less_equal", whole, constant(limits.max)), Reason.TYPE)
    return _cast(t, whole, dtype)


@intrinsic(operator.setitem, on=_BUFFERS)
def _set(t: Tracer, buffer: ValueNode, index: ValueNode, value: ValueNode, /) -> Result:
    _require_numbers(t, index, value)
    with t.attempt():
        code, real = _likely_code(t, buffer, t.state.class_of(value) is float), box(t, buffer)
        item, position = _as_item(t, value, BUFFER_DTYPES[code]), _position(t, real, index)
        t.emit("buffer_set_item", real, position, item, code=code, exit=t.exit(Reason.TYPE))
        return NONE
    call_function(t, operator.setitem, buffer, index, value, trust=Trust.WRITES)
    return NONE


@intrinsic(array.array.append, bytearray.append)
def _append(t: Tracer, buffer: ValueNode, value: ValueNode, /) -> Result:
    _require_numbers(t, value)
    if (number := as_number(value)) and number.value.dtype.kind == "c":
        raise Unsupported  # NumPy's would warn
    append = bytearray.append if t.state.class_of(buffer) is bytearray else array.array.append
    call_function(t, append, buffer, value, trust=Trust.WRITES)
    return NONE


def _made(t: Tracer, cls: type, code: Any, function: Any, *args: ValueNode) -> ValueNode:
    """A new buffer. An empty array stands as its example, to tell its typecode."""
    made = call_function(t, function, *args, trust=Trust.PURE).value
    if cls is array.array and code in BUFFER_DTYPES:
        t.inputs.examples[made] = array.array(code)
    return ObjectNode(made, cls)


def _require_plain(t: Tracer, nodes: tuple[ValueNode, ...]) -> None:
    if t.is_differentiating or not all(is_plain(t, node, containers=True) for node in nodes):
        raise Unsupported


@intrinsic(array.array)
def _new_array(t: Tracer, code: ValueNode, /, *items: ValueNode) -> Result:
    _require_plain(t, items)
    if type(known := code.info.value) is not str or len(known) != 1 or known not in BUFFER_DTYPES:
        raise Unsupported
    return _made(t, array.array, known, array.array, code, *items)


@intrinsic(bytearray)
def _new_bytearray(t: Tracer, /, *items: ValueNode) -> Result:
    _require_plain(t, items)
    if len(items) > 1:
        raise Unsupported  # a codec may be written in Python
    return _made(t, bytearray, None, bytearray, *items)


@intrinsic(operator.mul, on=_BUFFERS)
def _repeat(t: Tracer, buffer: ValueNode, times: ValueNode, /) -> Result:
    _require_numbers(t, times)
    t.require(times, int)
    cls = bytearray if t.state.class_of(buffer) is bytearray else array.array
    return _made(t, cls, _known_code(t, buffer), operator.mul, buffer, times)


@intrinsic(list, on=_BUFFERS)
def _to_list(t: Tracer, buffer: ValueNode, /) -> Result:
    _require_numbers(t)
    return call_function(t, list, buffer, trust=Trust.PURE, cls=list)
