"""Functions that write into one of their arguments."""

from __future__ import annotations

from typing import Any

from pijit.library.coercion import (
    as_array,
    emit,
    is_number,
    number_or_array,
    only_if,
    require_writeable,
    value_of,
)
from pijit.library.composite.matrices import diagonal_view
from pijit.library.composite.rearranging import key_along_axis
from pijit.library.composite.shared import (
    at_least,
    cast,
    common_size,
    expect_same_shape,
    indices_in,
    promoted,
    stretched,
)
from pijit.library.numpy.broadcasting import store_where
from pijit.library.numpy.overlaps import expect_apart, expect_mask_apart, may_read_own_writes
from pijit.library.numpy.subscripts import in_range
from pijit.library.operand_types import Tensor
from pijit.library.protocol import Context
from pijit.library.registry import apply, rule
from pijit.library.unpatched_numpy import np
from pijit.library.versions import NUMPY_RELEASE

_WRAPPING = (np.add, np.subtract, np.multiply)
_COMBINING = (*_WRAPPING, np.maximum, np.minimum, np.bitwise_and, np.bitwise_or, np.bitwise_xor)


def _target(operand: Any) -> Tensor:
    only_if(isinstance(operand, Tensor) and operand.ndim, "a target that is not an array with axes")
    require_writeable(operand)
    target: Tensor = operand
    return target


@rule(np.ufunc.at)
def at(context: Context, ufunc: np.ufunc, a: Any, indices: Any, b: Any, /) -> Any:
    target = _target(a)
    if NUMPY_RELEASE >= (2, 6) and is_number(b):
        b = apply(context, promoted(context, target, b).type, b)
    amounts = as_array(context, b)
    only_if(ufunc in _COMBINING and target.dtype.kind in "iuf", "this ufunc or dtype")
    only_if(target.dtype.kind != "f" or "bitwise" not in ufunc.__name__, "bits of floats")
    # NumPy combines in the promoted dtype, which is the same thing where integers only wrap.
    common = promoted(context, target, amounts)
    only_if(common == target.dtype or (common.kind in "iu" and ufunc in _WRAPPING), "a wider dtype")
    keys = indices if type(indices) is tuple else (indices,)
    only_if(0 < len(keys) <= target.ndim, "this many indices")
    given = [indices_in(context, key) for key in keys]
    only_if(any(index.ndim for index in given), "indices with no axes")
    given = [at_least(index, 1) for index in given]
    chosen = [
        Tensor(context, in_range(context, index.value, value_of(context, size)))
        for index, size in zip(given, target.shape, strict=False)
    ]
    sizes = list(max(chosen, key=lambda index: index.ndim).shape)
    chosen = [stretched(context, index, sizes) for index in chosen]
    amounts = stretched(context, cast(amounts, target.dtype), [*sizes, *target.shape[len(keys) :]])
    emit(context, "scatter", target, amounts, *chosen, kind=ufunc.__name__, errors="warn")


@rule(np.copyto)
def copyto(context: Context, dst: Any, src: Any, *, where: Any = True) -> Any:
    target, source = _target(dst), number_or_array(context, src)
    only_if(promoted(context, target, source) == target.dtype, "a cast that may lose")
    if where is True:
        target[...] = source
        return
    mask, shape = as_array(context, where), list(target.shape)
    only_if(mask.dtype == bool, "a mask that is not boolean")
    expect_mask_apart(context, target.value, mask.value)
    if is_number(source):
        source = apply(context, target.dtype.type, source)
    else:
        if may_read_own_writes(context, target.value, source.value):
            expect_apart(context, target.value, source.value)
        source = stretched(context, cast(source, target.dtype), shape)
    mask = stretched(context, mask, shape)
    store_where(context, target.value, mask.value, value_of(context, source))


@rule(np.putmask)
def putmask(context: Context, a: Any, /, mask: Any, values: Any) -> Any:
    target, where = _target(a), as_array(context, mask)
    only_if(is_number(values) and where.ndim == target.ndim, "values that repeat")
    expect_same_shape(context, target.shape, where.shape)
    copyto(context, target, values, where=where)


@rule(np.put_along_axis)
def put_along_axis(context: Context, arr: Any, indices: Any, values: Any, axis: Any) -> Any:
    key = key_along_axis(context, arr, indices, axis)
    arr[key] = values


@rule(np.fill_diagonal)
def fill_diagonal(context: Context, a: Any, val: Any) -> Any:
    target = _target(a)
    only_if(target.ndim == 2, "more or fewer than two axes")
    view = diagonal_view(context, target)
    if not is_number(val):
        # NumPy reads and writes element by element, so a view of the target would see new values.
        only_if(isinstance(val, Tensor) and val.ndim == 1, "values that are not a vector")
        expect_apart(context, target.value, val.value)
        common_size(context, val.shape[0], view.shape[0])
    only_if(promoted(context, target, val) == target.dtype, "a cast that may lose")
    view[...] = val
