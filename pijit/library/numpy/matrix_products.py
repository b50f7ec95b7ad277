"""Matrix products."""

from __future__ import annotations

import operator
from typing import Any

from pijit.errors import Reason
from pijit.ir.graph import Value
from pijit.library.coercion import as_array, as_dtype, expect, only_if, quietly
from pijit.library.numpy.broadcasting import agree, extents, stacked_alike
from pijit.library.numpy.casts import cast, copy_as
from pijit.library.numpy.ufuncs import (
    call_ufunc,
    check_output_cast,
    deliver_unstretched,
    single_out,
)
from pijit.library.numpy.views import with_new_axes, without_axes
from pijit.library.operand_types import Tensor
from pijit.library.protocol import Context, WillRaise
from pijit.library.registry import rule
from pijit.library.unpatched_numpy import np
from pijit.library.versions import NUMPY_RELEASE

_DOT_WARNS = NUMPY_RELEASE >= (2, 3)
_FUSED_TERMS, _LARGEST_COPIED_OUTPUT = 4, 1 << 16


def _without_axis(context: Context, stack: Value, axis: int) -> Value:
    """NumPy's result owns its memory. The copy fuses with the product or its readers."""
    return copy_as(context, without_axes(context, stack, (axis,)), stack.dtype, None)


def _product(context: Context, left: Value, right: Value) -> Value:
    errors: dict[str, Any] = {"errors": "warn"} if left.dtype.kind in "fc" else {}
    if max(left.array.ndim, right.array.ndim) <= 2:
        return context.builder.value("matmul", left, right, **errors)
    if left.array.ndim == 1:
        rows = _product(context, with_new_axes(context, left, (0,)), right)
        return _without_axis(context, rows, rows.array.ndim - 2)
    if right.array.ndim == 1:
        columns = _product(context, left, with_new_axes(context, right, (1,)))
        return _without_axis(context, columns, columns.array.ndim - 1)
    return context.builder.value("matmul", *stacked_alike(context, [left, right]), **errors)


@rule(np.matmul)
def _ufunc(context: Context, x1: Any, x2: Any, /, out: Any = None) -> Any:
    target = single_out(out)
    if target is not None and target.ndim > 1 and not context.is_differentiating:
        terms = as_array(context, x1).shape[-1:]
        if not all(isinstance(count, int) and count <= _FUSED_TERMS for count in terms):
            # BLAS would fill a temporary, where NumPy has it write to the output itself.
            expect(context, target.size <= _LARGEST_COPIED_OUTPUT, Reason.SHAPE)
    return matmul(context, x1, x2, out)


def matmul(context: Context, x1: Any, x2: Any, out: Any = None) -> Any:
    left, right = as_array(context, x1), as_array(context, x2)
    if not (left.ndim and right.ndim):
        raise WillRaise("a matrix product needs axes")
    dtype, target = as_dtype(np.promote_types(left.dtype, right.dtype)), single_out(out)
    check_output_cast(dtype, target)
    agree(context, [extents(left.value)[-1], extents(right.value)[-min(right.ndim, 2)]])
    result = _product(context, *(cast(context, side.value, dtype) for side in (left, right)))
    return deliver_unstretched(context, result, target)


@rule(operator.matmul)
def _operator(context: Context, a: Any, b: Any, /) -> Any:
    only_if(isinstance(a, Tensor) or isinstance(b, Tensor), "operands that have no `@`")
    return matmul(context, a, b)


@rule(operator.imatmul)
def imatmul(context: Context, a: Any, b: Any, /) -> Any:
    only_if(isinstance(a, Tensor) and isinstance(b, Tensor) and b.ndim >= 2, "this use of `@=`")
    return matmul(context, a, b, a)


@rule(np.dot, np.ndarray.dot)
def dot(context: Context, a: Any, b: Any) -> Any:
    left, right = as_array(context, a), as_array(context, b)
    if not left.ndim and not right.ndim:
        return call_ufunc(context, np.multiply, left, right)
    only_if(left.ndim and right.ndim in (1, 2), "a dot product that is not a matrix product")
    if _DOT_WARNS:
        return matmul(context, left, right)
    with quietly(context):
        product = matmul(context, left, right)
    is_of_squares = left.value is right.value and left.dtype.kind != "c"
    if not (isinstance(product, Tensor) or is_of_squares):
        expect_finite(context, product)
    return product


def expect_finite(context: Context, sums: Any) -> None:
    """For sums that report no overflow. Whether one is infinite or NaN may depend on the order of
    its terms, and on whether a factor was taken out of it."""
    if sums.dtype.kind in "fc" and not context.is_in_surrogate:
        expect(context, np.isfinite(sums))
