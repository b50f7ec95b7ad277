"""New arrays from numbers, ranges, nested sequences and native lists."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from pijit.errors import Reason
from pijit.ir.builder import constant
from pijit.ir.graph import Value
from pijit.ir.types import FLOAT, Array, DType, Scalar
from pijit.library.coercion import (
    UINT64,
    as_dtype,
    as_number,
    check,
    is_number,
    is_sequence,
    only_if,
    value_of,
)
from pijit.library.numpy.casts import cast, converted, stored
from pijit.library.numpy.concatenation import common_ndim, joined
from pijit.library.numpy.views import with_new_axes
from pijit.library.operand_types import Items, Tensor
from pijit.library.protocol import Context, Unsupported, WillRaise
from pijit.library.registry import apply
from pijit.library.unpatched_numpy import np

# A longer literal is quicker to convert in NumPy than to compile. Constants cost far less.
_MOST_VARIABLES, _MOST_LEAVES = 1024, 16_384


def natural_dtype(context: Context, operand: Any) -> DType:
    """The dtype of the array that a number or array would become."""
    if isinstance(operand, Tensor):
        return operand.dtype
    scalar = as_number(context, operand)
    if scalar.dtype == UINT64 and scalar.is_python:
        raise Unsupported("a dtype that depends on the size of an integer")
    return scalar.dtype


def _leaves(nest: Any) -> Iterator[Any]:
    if is_sequence(nest):
        for item in nest:
            yield from _leaves(item)
    else:
        yield nest


def _display_shape(nest: Any) -> tuple[int, ...]:
    """The shape of nested sequences of scalars."""
    if not is_sequence(nest):
        return ()
    inner = {_display_shape(item) for item in nest} or {()}
    if len(inner) > 1:
        raise WillRaise("the sequences differ in length")
    return (len(nest), *inner.pop())


def _from_display(context: Context, nest: Any, dtype: DType) -> Value:
    if isinstance(nest, Tensor):
        return cast(context, nest.value, dtype)
    leaves = list(_leaves(nest))
    if not any(isinstance(leaf, Tensor) and leaf.ndim for leaf in leaves):
        shape = _display_shape(nest)
        if not leaves:
            return context.builder.value("empty", *map(constant, shape), dtype=dtype)
        items = (
            cast(context, context.builder.value("load", leaf.value), dtype)
            if isinstance(leaf, Tensor)
            else stored(context, leaf, dtype)
            for leaf in leaves
        )
        return context.builder.value("pack", *items, shape=shape)
    rows = [with_new_axes(context, _from_display(context, item, dtype), (0,)) for item in nest]
    return joined(context, rows, 0, range(common_ndim(rows)))


def _from_items(context: Context, source: Items, dtype: DType | None) -> Value:
    items, emit = source.value, context.builder.value
    field, form = source.item.fields[0], source.item.form.removesuffix("i")
    if form not in ("p", "n", "e", "a") or not isinstance(field, Scalar | Array):
        raise Unsupported("an array of a list of tuples or objects")
    wanted = field.dtype if dtype is None else dtype
    is_wide = form == "p" and field.dtype == UINT64 and dtype is None
    fits = np.can_cast(field.dtype, wanted, "same_kind" if wanted.kind == "f" else "safe")
    only_if(fits and not is_wide, "a list whose items would each need a check")
    length, sizes = emit("list_length", items), []
    # An empty list says nothing of its items, and gives a vector of floats.
    if isinstance(field, Array) or (dtype is None and field != FLOAT):
        check(context, emit("greater", length, constant(0)), Reason.TYPE)
    if isinstance(field, Array) and None in field.shape:
        sizes = context.builder.sizes(emit("list_get", items, constant(0)))
    elif isinstance(field, Array):
        sizes = [constant(size) for size in field.shape]
    exit = context.exit(Reason.SHAPE)
    stacked = emit("list_stack", items, length, *sizes, dtype=field.dtype, exit=exit)
    if form in ("p", "e") and field.dtype.kind in "iu" and wanted.kind == "f":
        stacked = cast(context, stacked, FLOAT.dtype)
    return cast(context, stacked, wanted)


def new_array(context: Context, source: Any, dtype: DType | None) -> Value:
    """A new array in C order from anything that is not one."""
    if isinstance(source, Items):
        return _from_items(context, source, dtype)
    if type(source) is range and len(source) and dtype is None:
        return value_of(context, apply(context, np.arange, source.start, source.stop, source.step))
    if is_number(source):
        wanted = natural_dtype(context, source) if dtype is None else dtype
        return context.builder.value("full", converted(context, as_number(context, source), wanted))
    leaves = list(_leaves(source))
    variables = sum(type(leaf) not in (bool, int, float) for leaf in leaves)
    only_if(len(leaves) <= _MOST_LEAVES and variables <= _MOST_VARIABLES, "a very long literal")
    if dtype is None:
        dtypes = [natural_dtype(context, leaf) for leaf in leaves]
        dtype = as_dtype(functools.reduce(np.promote_types, dtypes)) if dtypes else FLOAT.dtype
    return _from_display(context, source, dtype)
