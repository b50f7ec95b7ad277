"""Ops that call a C function of the program's own, which ctypes or cffi has loaded."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

import numpy as np

from pijit.ir.ops.table import Effect, Needs, NoRule, Row, define, gives, require
from pijit.ir.types import INT, DType, Scalar


def _address(function: Any, result: Any, *arguments: Any, at: int) -> Any:
    is_same = function.restype is result and tuple(function.argtypes or ()) == arguments
    require(is_same and function.errcheck is None)
    return np.int64(ctypes.cast(function, ctypes.c_void_p).value or 0)


def _cdata_address(function: Any, name: str) -> Any:
    backend = sys.modules["_cffi_backend"]
    require(type(function) is backend._CDataBase and backend.typeof(function).cname == name)
    require(function)
    return np.int64(int(backend.cast(backend.new_primitive_type("intptr_t"), function)))


def call_special_strictly(name: str, *operands: Any) -> Any:
    """A ufunc of `scipy.special`, for a `call_pure` that exits if there is anything to report."""
    with np.errstate(all="raise", under="ignore"):
        return getattr(sys.modules["scipy.special._ufuncs"], name)(*operands)


def _call(address: Any, *arguments: Any, dtype: DType | None, is_cffi: bool = False) -> Any:
    kinds: Any = [np.ctypeslib.as_ctypes_type(argument.dtype) for argument in arguments]
    result: Any = None if dtype is None else np.ctypeslib.as_ctypes_type(dtype)
    found = ctypes.CFUNCTYPE(result, *kinds)(int(address))(*(x.item() for x in arguments))
    return None if dtype is None else dtype.type(found)


define(
    # foreign_address(function, result, *arguments) exits unless the function is declared with
    # these classes, and has no `errcheck`. Its declaration lies `at` bytes into the object.
    Row(
        "foreign_address",
        gives(INT),
        _address,
        Effect.READS_HEAP,
        attrs=("at",),
        needs_exit=True,
        nanoseconds=5,
    ),
    # cdata_address(function, name) exits unless it is cffi's, with a type of that name. Neither
    # that nor its address can change.
    Row("cdata_address", gives(INT), _cdata_address, needs_exit=True, needs=Needs.NOTHING),
    # foreign_call(address, *scalars) gives a `dtype`, or nothing. It runs without the GIL, and may
    # call back, or write through a pointer that it has kept. cffi keeps `errno` round its calls.
    Row(
        "foreign_call",
        lambda _, attrs: () if attrs["dtype"] is None else (Scalar(attrs["dtype"]),),
        _call,
        Effect.WORLD,
        attrs=("dtype", "is_cffi"),
    ),
    derivative=NoRule.DISCRETE,
)
