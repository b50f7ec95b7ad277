"""Convolution and correlation of a vector with a short one."""

from __future__ import annotations

from typing import Any

from pijit.errors import Reason
from pijit.library.composite.shared import cast, cut, of_rank, promoted
from pijit.library.operands import emit, expect, only_if, quietly
from pijit.library.pristine import np
from pijit.library.protocol import Context
from pijit.library.registry import apply, rule

_MOST_TAPS = 16


def _slide(context: Context, a: Any, v: Any, mode: Any, *, backwards: bool) -> Any:
    """The sum of shifted copies of a signal, each scaled by one tap."""
    signal, taps = of_rank(context, a, 1), of_rank(context, v, 1)
    dtype, count = promoted(context, signal, taps), taps.shape[0]
    only_if(isinstance(count, int) and 0 < count <= _MOST_TAPS, "a long or varying kernel")
    margins = {"valid": (0, 0), "same": (count // 2, (count - 1) // 2), "full": (count - 1,) * 2}
    only_if(type(mode) is str and mode in margins and dtype.kind in "iuf", "this mode or dtype")
    expect(context, signal.shape[0] >= count, Reason.SHAPE)
    signal, taps = cast(signal, dtype), cast(taps, dtype)
    if mode != "valid":
        # NumPy leaves out the terms beyond the ends, which zeros match only for finite taps.
        expect(context, np.isfinite(taps))
        signal = apply(context, np.pad, signal, margins[mode])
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
