"""Calls of a ctypes or cffi function of numbers, made without those libraries.

The C function is as opaque as any unknown Python. Only the boxing, the conversions and libffi go.
"""

from __future__ import annotations

import ctypes
import functools
import struct
import sys
from typing import Any

import numpy as np

from pijit.capture.calls.dispatch import intrinsic
from pijit.capture.calls.to_library import to_operand
from pijit.capture.prelude import protocols
from pijit.capture.state import OWNERS, WORLD
from pijit.capture.tracer import Tracer
from pijit.capture.values.escape import box
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.nodes import NONE, ValueNode, number_node
from pijit.errors import Reason
from pijit.ir.builder import constant_object
from pijit.ir.graph import Value
from pijit.ir.types import DTYPES, FLOAT, INT, DType
from pijit.library.coercion import as_number, expect, only_if, speculate
from pijit.library.python.numeric_builtins import float_of

_FUNCTION: Any = vars(ctypes)["_CFuncPtr"]
_PLAIN_FLAGS = vars(ctypes)["_FUNCFLAG_CDECL"]
_NUMBERS: dict[Any, DType] = {
    getattr(ctypes, f"c_{name}"): DTYPES[np.dtype(getattr(ctypes, f"c_{name}")).name]
    for name in ("double", "float", "int", "uint", "long", "ulong", "longlong", "ulonglong")
}
_C_NAMES = {"double": "f", "float": "f", "ssize_t": "i", "size_t": "u"}
for _name in ("int", "long", "long long"):
    _C_NAMES |= {_name: "i", f"unsigned {_name}": "u"}
for _name in ("int32_t", "int64_t"):
    _C_NAMES |= {_name: "i", f"u{_name}": "u"}
# As `Declaration` in numerics.c.
_DECLARATION = struct.Struct("8P")


@functools.cache
def _declaration_offset() -> int | None:
    """Where this Python's ctypes keeps a function's declaration, if it is laid out as expected."""
    probe: Any = ctypes.CFUNCTYPE(None)(id(None))  # which is never called
    kinds = ctypes.c_double, ctypes.c_int
    probe.argtypes, probe.restype, probe.errcheck = kinds, ctypes.c_float, max
    memory = ctypes.string_at(id(probe), _FUNCTION.__basicsize__)
    if struct.unpack_from("P", memory, object.__basicsize__) != (ctypes.addressof(probe),):
        return None
    for at in range(object.__basicsize__, len(memory) - _DECLARATION.size + 1, 8):
        thunk, callback, converters, *rest = _DECLARATION.unpack_from(memory, at)
        if not (thunk or callback) and rest == [id(kinds), id(ctypes.c_float), 0, id(max), 0]:
            return at if converters else None
    return None


def _argument(t: Tracer, node: ValueNode, dtype: DType) -> Value:
    """As in ctypes, an integer wraps, and a double becomes a float, with no warning."""
    operand = as_number(t, to_operand(t, node))
    only_if(operand.dtype.kind in ("fi" if dtype.kind == "f" else "iu"), "such an argument")
    value = float_of(t, operand) if dtype.kind == "f" else operand.value
    return value if value.dtype == dtype else t.value("cast", value, dtype=dtype)


@intrinsic(_FUNCTION.__call__)
def _call(t: Tracer, callee: ValueNode, /, *args: ValueNode) -> ValueNode:
    function, at = t.inputs.example_of(callee), _declaration_offset()
    only_if(function is not UNKNOWN and at and not t.is_differentiating, "an unknown C function")
    only_if(t.inputs.is_in_one_memory, "an address in this process")
    result, kinds = function.restype, tuple(function.argtypes or ())
    is_plain = type(function)._flags_ == _PLAIN_FLAGS and function.errcheck is None
    only_if(is_plain and len(kinds) == len(args), "this declaration")
    numbers = (*kinds, *(() if result is None else (result,)))
    only_if(all(any(kind is known for known in _NUMBERS) for kind in numbers), "these types")
    speculate(t, Reason.TYPE)
    values = [_argument(t, node, _NUMBERS[kind]) for node, kind in zip(args, kinds, strict=True)]
    classes = map(constant_object, (result, *kinds))
    address = t.value("foreign_address", box(t, callee), *classes, at=at, exit=t.exit(Reason.TYPE))
    return _result(t, t.emit("foreign_call", address, *values, dtype=_NUMBERS.get(result)))


def _cffi_dtype(kind: Any) -> DType:
    only_if(kind.kind == "primitive" and kind.cname in _C_NAMES, "these types")
    size = sys.modules["_cffi_backend"].sizeof(kind)
    return DTYPES[np.dtype(f"{_C_NAMES[kind.cname]}{size}").name]


@intrinsic(protocols.call_cdata)
def _call_cdata(t: Tracer, callee: ValueNode, /, *args: ValueNode) -> ValueNode:
    function, backend = t.inputs.example_of(callee), sys.modules["_cffi_backend"]
    only_if(type(function) is backend._CDataBase, "an unknown C function")
    only_if(t.inputs.is_in_one_memory and not t.is_differentiating, "an address in this process")
    kind = backend.typeof(function)
    only_if(kind.kind == "function" and not kind.ellipsis, "this declaration")
    only_if(kind.abi == backend.FFI_DEFAULT_ABI and len(kind.args) == len(args), "this declaration")
    result = None if kind.result.kind == "void" else _cffi_dtype(kind.result)
    speculate(t, Reason.TYPE)
    values = []
    for node, dtype in zip(args, map(_cffi_dtype, kind.args), strict=True):
        values.append(_argument(t, node, dtype))
        if dtype.kind != "f":  # cffi raises where ctypes wraps
            number, limits = to_operand(t, node), np.iinfo(dtype)
            expect(t, (number >= limits.min) & (number <= limits.max))
    name = constant_object(kind.cname)
    address = t.value("cdata_address", box(t, callee), name, exit=t.exit(Reason.TYPE))
    return _result(t, t.emit("foreign_call", address, *values, dtype=result, is_cffi=True))


def _result(t: Tracer, results: tuple[Value, ...]) -> ValueNode:
    t.mark_written(WORLD, OWNERS)
    t.state.needs_recheck = True
    if not results:
        return NONE
    (value,) = results
    if value.dtype.itemsize < 8:
        value = t.value("cast", value, dtype=(FLOAT if value.dtype.kind == "f" else INT).dtype)
    return number_node(value)
