"""Arrays from other things, and copies of arrays: `np.array`, `astype`, `concatenate` and kin."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from pijit.errors import Reason
from pijit.ir.builder import constant
from pijit.ir.graph import Value
from pijit.ir.types import FLOAT, Array, DType, List, Scalar
from pijit.library.broadcasting import agree, extents
from pijit.library.casts import cast, converted, copy_as, ordered, stored
from pijit.library.layouts import joined_order, memory_order
from pijit.library.operands import (
    UINT64,
    as_array,
    as_axis,
    as_dtype,
    as_number,
    check,
    is_number,
    is_sequence,
    static_bool,
    wrap,
)
from pijit.library.pristine import np
from pijit.library.protocol import Context, Unsupported, WillRaise
from pijit.library.registry import apply, rule
from pijit.library.reshaping import packed_as
from pijit.library.values import Flavour, Items, Tensor
from pijit.library.views import alias, merged, permuted, with_new_axes

# A longer display is quicker to convert in NumPy than to compile.
_MOST_LEAVES = 1024


def natural_dtype(context: Context, operand: Any) -> DType:
    """The dtype of the array that a number or array would become."""
    if isinstance(operand, Tensor):
        return operand.dtype
    scalar = as_number(context, operand)
    if scalar.dtype == UINT64 and scalar.flavour is Flavour.PYTHON:
        raise Unsupported("a dtype that depends on the size of an integer")
    return scalar.dtype


def _promoted(dtypes: Sequence[DType]) -> DType:
    return as_dtype(functools.reduce(np.promote_types, dtypes)) if dtypes else FLOAT.dtype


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


def _joined(context: Context, arrays: Sequence[Value], axis: int, order: Sequence[int]) -> Value:
    """Concatenate arrays of one dtype."""
    shapes = [extents(array) for array in arrays]
    for other, sizes in enumerate(zip(*shapes, strict=True)):
        if other != axis:
            agree(context, sizes)
    lengths = sorted(
        (context.builder.size(a, axis) for a in arrays), key=lambda n: n.op is not None
    )
    total = functools.reduce(functools.partial(context.builder.value, "add"), lengths)
    return context.builder.value("concatenate", total, *arrays, axis=axis, **ordered(order))


def _common_ndim(arrays: Sequence[Value]) -> int:
    if len({array.array.ndim for array in arrays}) != 1:
        raise WillRaise("the arrays differ in their number of axes")
    return arrays[0].array.ndim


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
    return _joined(context, rows, 0, range(_common_ndim(rows)))


def _from_items(context: Context, items: Value, dtype: DType | None) -> Value:
    assert isinstance(items.type, List)
    record, emit = items.type.item, context.builder.value
    field = record.fields[0]
    if record.form not in ("p", "n", "e", "a") or not isinstance(field, Scalar | Array):
        raise Unsupported("an array of a list of tuples or objects")
    wanted = field.dtype if dtype is None else dtype
    is_wide = record.form == "p" and field.dtype == UINT64 and dtype is None
    if is_wide or not np.can_cast(
        field.dtype, wanted, "same_kind" if wanted.kind == "f" else "safe"
    ):
        raise Unsupported("a list whose items would each need a check")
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
    if record.form in ("p", "e") and field.dtype.kind in "iu" and wanted.kind == "f":
        stacked = cast(context, stacked, FLOAT.dtype)
    return cast(context, stacked, wanted)


def _from_other(context: Context, source: Any, dtype: DType | None) -> Value:
    """A new array in C order from anything that is not one."""
    if isinstance(source, Items):
        return _from_items(context, source.value, dtype)
    if type(source) is range and len(source) and dtype is None:
        return as_array(
            context, apply(context, np.arange, source.start, source.stop, source.step)
        ).value
    if is_number(source):
        wanted = natural_dtype(context, source) if dtype is None else dtype
        return context.builder.value("full", converted(context, as_number(context, source), wanted))
    leaves = list(_leaves(source))
    if len(leaves) > _MOST_LEAVES:
        raise Unsupported("a very long display")
    if dtype is None:
        dtype = _promoted([natural_dtype(context, leaf) for leaf in leaves])
    return _from_display(context, source, dtype)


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
    if copy is not None and not static_bool(context, copy):
        raise Unsupported("copy=False")
    wanted = None if dtype is None else as_dtype(dtype)
    is_array = isinstance(object, Tensor)
    value = object.value if is_array else _from_other(context, object, wanted)
    wanted = value.dtype if wanted is None else wanted
    must_copy = is_array and copy is not None
    return Tensor(
        context, _in_order(context, value, wanted, "K" if order is None else order, must_copy)
    )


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
    if not isinstance(x, Tensor):
        raise Unsupported("np.astype of something other than an array")
    return astype(context, x, dtype, copy=copy)


@rule(np.ndarray.view)
def view(context: Context, a: Tensor, /) -> Tensor:
    return Tensor(context, alias(context, a.value))


def _parts(context: Context, arrays: Any, dtype: Any) -> tuple[list[Value], DType]:
    """The arrays to be joined, and the dtype of the result."""
    if not is_sequence(arrays) or not arrays:
        raise Unsupported("joining a number of arrays that is not known")
    parts = [as_array(context, each).value for each in arrays]
    wanted = as_dtype(np.result_type(*(part.dtype for part in parts)) if dtype is None else dtype)
    if not all(np.can_cast(part.dtype, wanted, "same_kind") for part in parts):
        raise WillRaise("an array cannot be cast to the dtype given")
    return parts, wanted


def _concatenated(context: Context, parts: Sequence[Value], axis: int, dtype: DType) -> Tensor:
    order = joined_order(context, parts)
    return Tensor(context, _joined(context, [cast(context, v, dtype) for v in parts], axis, order))


@rule(np.concatenate)
def concatenate(context: Context, arrays: Any, /, axis: Any = 0, *, dtype: Any = None) -> Tensor:
    parts, wanted = _parts(context, arrays, dtype)
    if axis is None:
        if any(map(is_number, arrays)):
            raise Unsupported("joining scalars, which are promoted differently")
        parts, axis = [merged(context, part) for part in parts], 0
    return _concatenated(context, parts, as_axis(context, axis, _common_ndim(parts)), wanted)


@rule(np.stack)
def stack(context: Context, arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Tensor:
    if isinstance(arrays, Items) and dtype is None:
        return _stack_items(context, arrays.value, axis)
    parts, wanted = _parts(context, arrays, dtype)
    along = as_axis(context, axis, _common_ndim(parts) + 1)
    if not parts[0].array.ndim:
        return as_array(context, arrays, wanted)
    layers = [with_new_axes(context, part, (along,)) for part in parts]
    return _concatenated(context, layers, along, wanted)


def _stack_items(context: Context, items: Value, axis: Any) -> Tensor:
    assert isinstance(items.type, List)
    field = items.type.item.fields[0]
    if not isinstance(field, Array) or field.order != tuple(range(field.ndim)):
        raise Unsupported("stacking a list of anything but arrays in C order")
    along, stacked = as_axis(context, axis, field.ndim + 1), _from_items(context, items, None)
    if not along:
        return Tensor(context, stacked)
    axes = [*range(1, along + 1), 0, *range(along + 1, field.ndim + 1)]
    moved = permuted(context, stacked, axes)
    return Tensor(context, copy_as(context, moved, moved.dtype, range(len(axes))))
