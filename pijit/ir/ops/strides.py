"""Ops for the few things NumPy does that depend on an array's actual strides or flags."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from pijit.ir.ops.table import Effect, Row, define, gives, sizes_of
from pijit.ir.types import INT

NDArray = np.ndarray[Any, Any]


def _read_only(array: NDArray) -> NDArray:
    view = array.view()
    view.flags.writeable = False
    return view


define(
    # The step in bytes along an axis that is not packed.
    Row("stride", gives(INT), lambda array, *, axis: np.int64(array.strides[axis])),
    Row(
        "read_only",
        lambda operands, _: (replace(operands[0].array, writeable=False),),
        _read_only,
        Effect.VIEW,
        lambda operands, _: sizes_of(operands[0]),
    ),
    # copy_into(target, source) is NumPy's own assignment of vectors. Unlike `assign`, it may read
    # what it has just written, if the two overlap and their strides differ.
    Row("copy_into", gives(), np.copyto, Effect.READS | Effect.WRITES),
)
