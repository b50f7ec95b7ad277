"""Arrays from other things, and copies of arrays: `np.array`, `astype` and their kin."""

from __future__ import annotations

import functools
from typing import Any

from pijit.ir.graph import Value
from pijit.ir.types import DType
from pijit.library.coercion import as_dtype, as_number, only_if, static_bool, wrap
from pijit.library.numpy.casts import cast, copy_as
from pijit.library.numpy.layouts import memory_order
from pijit.library.numpy.literals import new_array
from pijit.library.numpy.reshaping import packed_as
from pijit.library.numpy.views import alias, with_new_axes
from pijit.library.operand_types import Tensor
from pijit.library.protocol import Context
from pijit.library.registry import rule
from pijit.library.unpatched_numpy import np


def _in_order(context: Context, array: Value, dtype: DType, order: Any, copy: bool) -> Value:
    """The array itself if it will do, and otherwise a copy."""
    must_copy = copy or dtype != array.dtype
    if not must_copy and type(order) is str and order.upper() == "K":
        return array
    axes = memory_order(context, order, array.array.ndim, array)
    return copy_as(context, array, dtype, axes) if must_copy else packed_as(context, array, axes)


@rule(np.array)
def array_(
    context: Context, object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K"
) -> Tensor:
    only_if(copy is None or static_bool(context, copy), "copy=False")
    wanted = None if dtype is None else as_dtype(dtype)
    is_array = isinstance(object, Tensor)
    value = object.value if is_array else new_array(context, object, wanted)
    wanted = value.dtype if wanted is None else wanted
    must_copy, order = is_array and copy is not None, "K" if order is None else order
    return Tensor(context, _in_order(context, value, wanted, order, must_copy))


@rule(np.asarray, np.asanyarray)
def asarray(context: Context, a: Any, dtype: Any = None, order: Any = None) -> Tensor:
    return array_(context, a, dtype, copy=None, order=order)


def _contiguous(order: str, context: Context, a: Any, dtype: Any = None) -> Tensor:
    result = asarray(context, a, dtype, order)
    return result if result.ndim else Tensor(context, with_new_axes(context, result.value, (0,)))


rule(np.ascontiguousarray)(functools.partial(_contiguous, "C"))
rule(np.asfortranarray)(functools.partial(_contiguous, "F"))


@rule(np.copy)
def copy(context: Context, a: Any, order: Any = "K") -> Tensor:
    return array_(context, a, order=order)


@rule(np.ndarray.copy)
def _copy_method(context: Context, a: Any, /, order: Any = "C") -> Any:
    return array_(context, a, order="C" if order is None else order) if isinstance(a, Tensor) else a


@rule(np.ndarray.astype, np.generic.astype)
def astype(context: Context, a: Any, /, dtype: Any, order: Any = "K", *, copy: Any = True) -> Any:
    wanted = as_dtype(dtype)
    if not isinstance(a, Tensor):
        return wrap(context, cast(context, as_number(context, a).value, wanted))
    return Tensor(context, _in_order(context, a.value, wanted, order, static_bool(context, copy)))


@rule(np.astype)
def _astype_function(context: Context, x: Any, dtype: Any, /, *, copy: Any = True) -> Any:
    only_if(isinstance(x, Tensor), "np.astype of something other than an array")
    return astype(context, x, dtype, copy=copy)


@rule(np.ndarray.view)
def view(context: Context, a: Tensor, /) -> Tensor:
    return Tensor(context, alias(context, a.value))
