"""Ops for the few things NumPy does that depend on an array's actual strides or flags."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from pijit.ir.graph import Op
from pijit.ir.ops.table import Effect, NoRule, Place, Row, define, gives, sizes_of
from pijit.ir.types import INT, NDArray

if TYPE_CHECKING:
    from pijit.ir.terms import Tangents, Term


def _read_only(array: NDArray) -> NDArray:
    view = array.view()
    view.flags.writeable = False
    return view


def _read_only_tangent(f: Tangents, op: Op) -> Term:
    (array,) = op.operands
    return f.term("transpose", f.tangent_or_zero(array), axes=tuple(range(array.array.ndim)))


def _copy_tangent(f: Tangents, op: Op) -> None:
    """NumPy's assignment differs from `assign` only if its operands overlap."""
    target, source = op.operands
    if f.may_overlap(target, source):
        is_apart = f.term("same", f.call(np.shares_memory, target, source), f.boxed(False))
        f.check(is_apart, "an assignment between overlapping views has no derivative")
    f.do("assign", f.tangent_or_zero(target), f.tangent_or_zero(source))


define(
    # The step in bytes along an axis.
    Row(
        "stride",
        gives(INT),
        lambda array, *, axis: np.int64(array.strides[axis]),
        derivative=NoRule.DISCRETE,
        attrs=("axis",),
    ),
    Row(
        "read_only",
        lambda operands, _: (replace(operands[0].array, writeable=False),),
        _read_only,
        Effect.VIEW,
        lambda operands, _: sizes_of(operands[0]),
        derivative=_read_only_tangent,
        is_index_map=True,
    ),
    # copy_into(target, source) is NumPy's own assignment of vectors. Unlike `assign`, it may read
    # what it has just written, if the two overlap and their strides differ.
    Row(
        "copy_into",
        gives(),
        np.copyto,
        Effect.READS | Effect.WRITES,
        derivative=_copy_tangent,
        writes=(Place.ELEMENTS,),
    ),
)
