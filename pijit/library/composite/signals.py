"""Sliding windows, and the convolution and correlation of a vector with a short one."""

from __future__ import annotations

from typing import Any

from pijit.errors import Reason
from pijit.library.coercion import (
    as_axis,
    as_tuple,
    emit,
    expect,
    is_one_of,
    only_if,
    quietly,
    specialised,
    static_bool,
)
from pijit.library.composite.shared import (
    cast,
    cut,
    integer,
    laid_out,
    of_rank,
    promoted,
    reversed_along,
    with_axes,
)
from pijit.library.operand_types import Tensor
from pijit.library.protocol import Context
from pijit.library.registry import apply, rule
from pijit.library.unpatched_numpy import np

# With more taps than the second of these, NumPy's dot product for each output is as quick.
_WRITTEN_TAPS, _MOST_TAPS = 16, 256


def _windows(context: Context, array: Tensor, axis: int, length: Any) -> Any:
    """The length is known to be positive, and no more than the axis has."""
    return emit(context, "windows", array, array.shape[axis] - (length - 1), length, axis=axis)


@rule(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    context: Context, x: Any, window_shape: Any, axis: Any = None, *, writeable: Any = False
) -> Any:
    array = with_axes(context, x)
    only_if(not static_bool(context, writeable), "windows that can be written")
    lengths = [integer(context, specialised(context, n)) for n in as_tuple(window_shape)]
    given = range(array.ndim) if axis is None else as_tuple(axis)
    axes = [as_axis(context, each, array.ndim) for each in given]
    only_if(0 < len(set(axes)) == len(axes) == len(lengths), "these axes")
    for each, length in zip(axes, lengths, strict=True):
        expect(context, (length > 0) & (length <= array.shape[each]), Reason.SHAPE)
        array = _windows(context, array, each, length)
    return emit(context, "read_only", array)


def _slide(context: Context, a: Any, v: Any, mode: Any, *, backwards: bool) -> Any:
    """The sum of shifted copies of a signal, each scaled by one tap."""
    signal, taps = of_rank(context, a, 1), of_rank(context, v, 1)
    dtype, count = promoted(context, signal, taps), taps.shape[0]
    expect(context, (count > 0) & (count <= _MOST_TAPS), Reason.SHAPE)
    margins = {"valid": (0, 0), "same": (count // 2, (count - 1) // 2), "full": (count - 1,) * 2}
    only_if(is_one_of(mode, *margins) and dtype.kind in "iuf", "this mode or dtype")
    expect(context, signal.shape[0] >= count, Reason.SHAPE)
    signal, taps = cast(signal, dtype), cast(taps, dtype)
    if mode != "valid":
        # NumPy leaves out the terms beyond the ends, which zeros match only for finite taps.
        expect(context, np.isfinite(taps))
        signal = apply(context, np.pad, signal, margins[mode])
    if not (isinstance(count, int) and count <= _WRITTEN_TAPS):
        only_if(not context.is_differentiating, "a loop over the taps has the quicker derivative")
        # Vectors run along the signal, so its elements must lie side by side.
        windows = _windows(context, laid_out(signal), 0, count)
        return emit(context, "matmul", windows, reversed_along(taps, 0) if backwards else taps)
    length = signal.shape[0] - (count - 1)
    total = dtype.type(0)
    with quietly(context):
        for shift in range(count):
            tap = emit(context, "load", taps, count - 1 - shift if backwards else shift)
            total = np.add(total, cut(signal, 0, shift, length) * tap)
    return total


@rule(np.convolve)
def convolve(context: Context, a: Any, v: Any, mode: Any = "full") -> Any:
    return _slide(context, a, v, mode, backwards=True)


@rule(np.correlate)
def correlate(context: Context, a: Any, v: Any, mode: Any = "valid") -> Any:
    return _slide(context, a, v, mode, backwards=False)
