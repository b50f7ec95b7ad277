"""Brings arrays to one shape.

Only a size whose type says 1 stretches. Any other pair of sizes is checked to be equal.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pijit.errors import Reason
from pijit.ir.builder import constant, known_size
from pijit.ir.graph import Value
from pijit.ir.ops.table import SizeOf, static
from pijit.ir.types import Array
from pijit.library.coercion import only_if, same_size, speculate
from pijit.library.numpy.casts import ordered
from pijit.library.numpy.layouts import result_order
from pijit.library.protocol import Context, WillRaise

# A size that has not been read from its array yet costs no op.
Extent = Value | SizeOf


def extents(array: Value) -> list[Extent]:
    return [known_size(array, axis) for axis in range(array.array.ndim)]


def read(context: Context, extent: Extent) -> Value:
    return context.builder.size(*extent) if isinstance(extent, SizeOf) else extent


def _identity(extent: Extent) -> Any:
    if isinstance(extent, Value) and extent.op and extent.op.name == "size":
        return SizeOf(extent.op.operands[0], extent.op.attrs["axis"])
    return extent if static(extent) is None else static(extent)


def are_one_size(a: Extent, b: Extent) -> bool:
    """Whether two sizes are known to be equal without a check."""
    return bool(_identity(a) == _identity(b))


def agree(context: Context, sizes: Sequence[Extent]) -> Extent:
    """The one size that all these must be."""
    distinct = {_identity(size): size for size in sizes}
    if len(distinct) == 1:
        return sizes[0]
    if sum(isinstance(key, int) for key in distinct) > 1:
        raise WillRaise(Reason.SHAPE.cause)
    speculate(context, Reason.SHAPE)
    return same_size(context, *(read(context, size) for size in distinct.values()))


def common_shape(context: Context, shapes: Sequence[Sequence[Extent]]) -> list[Extent]:
    """What `np.broadcast_shapes` gives."""
    result: list[Extent] = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        sizes = [shape[axis] for shape in shapes if len(shape) >= -axis]
        fixed = [size for size in sizes if static(size) != 1]
        result.append(agree(context, fixed) if fixed else constant(1))
    return result


def check_stretches(context: Context, shape: Sequence[Extent], target: Sequence[Extent]) -> None:
    """Check that a shape broadcasts to the target, which does not stretch."""
    if len(shape) > len(target):
        raise WillRaise(Reason.SHAPE.cause)
    for size, wanted in zip(reversed(shape), reversed(target), strict=False):
        if static(size) != 1:
            agree(context, [wanted, size])


def stretched(context: Context, value: Value, shape: Sequence[Extent]) -> Value:
    """An array in a shape to which it is known to broadcast. A scalar stays as it is."""
    if not isinstance(value.type, Array):
        return value
    first = len(shape) - value.type.ndim
    pairs = zip(value.type.shape, shape[first:], strict=True)
    if not first and all(have != 1 or static(want) == 1 for have, want in pairs):
        return value
    sizes = [read(context, size) for size in shape]
    return context.builder.value("broadcast", value, *sizes, axes=tuple(range(first, len(shape))))


def stacked_alike(context: Context, matrices: Sequence[Value]) -> list[Value]:
    """Stacks of matrices, broadcast along all but their last two axes."""
    stack = common_shape(context, [extents(each)[:-2] for each in matrices])
    order = result_order(context, matrices, len(stack), core=2)
    only_if(list(order) == sorted(order), "stacks of matrices that are not in C order")
    return [stretched(context, each, stack + extents(each)[-2:]) for each in matrices]


def shape_of(context: Context, values: Sequence[Value]) -> list[Extent]:
    """The shape to which these scalars and arrays broadcast."""
    return common_shape(context, [extents(v) for v in values if isinstance(v.type, Array)])


def elementwise(
    context: Context,
    name: str,
    /,
    *values: Value,
    shape: Sequence[Extent] | None = None,
    like: Sequence[Value] = (),
    **attrs: Any,
) -> Value:
    """An elementwise op on values of the right dtypes. A `shape` given has been checked.

    If the values were computed on the way, `like` gives the operands whose strides NumPy sees.
    """
    if not any(isinstance(value.type, Array) for value in values):
        return context.builder.value(name, *values, **attrs)
    shape = shape_of(context, values) if shape is None else shape
    operands = [stretched(context, value, shape) for value in values]
    layout = ordered(result_order(context, like or values, len(shape)))
    return context.builder.value(name, *operands, **attrs, **layout)


def everywhere(context: Context, test: Value) -> Value:
    """Whether a bool, or every element of an array of them, is true."""
    if not isinstance(test.type, Array):
        return test
    axes = tuple(range(test.type.ndim))
    return context.builder.value("reduce", test, kind="logical_and", axes=axes)


def store_where(context: Context, target: Value, mask: Value, value: Value) -> None:
    """Store a value in the elements that a mask picks. Both are known to broadcast."""
    shape = extents(target)
    mask, value = stretched(context, mask, shape), stretched(context, value, shape)
    merged = context.builder.value("where", mask, value, target, **ordered(target.array.order))
    context.builder.emit("assign", target, merged, mask)
