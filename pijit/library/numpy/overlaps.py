"""Finds the assignments in which NumPy may read what it has just written.

The IR's writes read all of their source first. So do most of NumPy's, but not all.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from pijit.errors import Reason
from pijit.ir.analysis.aliases import viewed
from pijit.ir.graph import Const, Value
from pijit.ir.ops import OPS, Effect
from pijit.ir.ops.table import static
from pijit.ir.types import Array
from pijit.library.coercion import expect
from pijit.library.protocol import Context


def is_new(array: Value) -> bool:
    """Whether an array is the very one that an op has allocated."""
    return array.op is not None and Effect.FRESH in OPS[array.op.name].effect


def _is_newer(context: Context, array: Value, other: Value) -> bool:
    """Whether an array is surely allocated after another came to be, and so is not that one."""
    if not is_new(array):
        return False
    if is_new(other) or other in context.builder.graph.inputs:
        return True
    for op in reversed(context.builder.block.ops):
        if op is array.op or op is other.op:
            return op is array.op
    return False


def are_same_view(a: Value, b: Value) -> bool:
    if a is b:
        return True
    if isinstance(a, Const) and isinstance(b, Const):
        return a.type == b.type and bool(a.value == b.value)
    if a.op is None or b.op is None or (a.op.name, a.op.attrs) != (b.op.name, b.op.attrs):
        return False
    row = OPS[a.op.name]
    is_arithmetic = row.elementwise and not isinstance(a.type, Array)
    is_pure = is_arithmetic or row.effect is Effect.VIEW or a.op.name in ("size", "bound")
    return is_pure and all(map(are_same_view, a.op.operands, b.op.operands))


class Walk(NamedTuple):
    """The array that a vector views, the axis along which it runs there, and its step if known."""

    base: Value
    axis: int
    step: int | None


def _walk(vector: Value) -> Walk:
    axis, step = 0, 1
    while (op := vector.op) and op.name in ("slice", "index", "transpose"):
        if op.name == "transpose":
            axis = op.attrs["axes"][axis]
        elif op.name == "index":
            axis += 1 if op.attrs["axis"] <= axis else 0
        elif op.attrs["axis"] == axis:
            step *= static(op.operands[3]) or 0  # zero stands for a step that is not known
        vector = op.operands[0]
    return Walk(vector, axis, step or None)


def _unsliced(view: Value, but: int | None = None) -> Value:
    """The array under any slices, down to one along the axis `but`."""
    while (op := view.op) and op.name == "slice" and op.attrs["axis"] != but:
        view = op.operands[0]
    return view


def _positions(target: Value, source: Value) -> tuple[Value, Value] | None:
    """Where two views lie along one axis of an array, as two of its columns do."""
    mine, theirs = _unsliced(target).op, _unsliced(source).op
    if not (mine and theirs and mine.name == theirs.name == "index" and mine.attrs == theirs.attrs):
        return None
    arrays = (_unsliced(op.operands[0], but=op.attrs["axis"]) for op in (mine, theirs))
    return (mine.operands[1], theirs.operands[1]) if are_same_view(*arrays) else None


def expect_apart(context: Context, target: Value, source: Value) -> None:
    """Speculate that a source, if it is an array, shares no memory with the target."""
    if not isinstance(source.type, Array):
        return
    emit = context.builder.value
    if positions := _positions(target, source):
        # Columns are interleaved, so their bounds would always overlap.
        expect(context, emit("not_equal", *positions), Reason.ALIASING)
        return
    base, other = viewed(target), viewed(source)
    if base is not other:
        if _is_newer(context, base, other) or _is_newer(context, other, base):
            return
        # Whole arrays are compared, so that a loop makes the check only once.
        target, source = base, other
    expect(context, emit("logical_not", emit("overlaps", target, source)), Reason.ALIASING)


def expect_mask_apart(context: Context, target: Value, mask: Value) -> None:
    """A target may be its own mask, since each element is then read before it is written."""
    if target.dtype == mask.dtype and not are_same_view(target, mask):
        expect_apart(context, target, mask)


def may_read_own_writes(context: Context, target: Value, source: Value) -> bool:
    """A plain assignment buffers every overlap but that of vectors that run one way at two paces.

    Two arrays that are not known to be one are checked to be apart, until that check fails.
    """
    if (target.array.ndim, source.array.ndim) != (1, 1) or source.array.shape == (1,):
        return False
    if target.dtype != source.dtype:
        expect_apart(context, target, source)
        return False
    mine, theirs = _walk(target), _walk(source)
    if are_same_view(mine.base, theirs.base):
        if mine.step is None or theirs.step is None or mine.axis != theirs.axis:
            return True
        return mine.step != theirs.step and mine.step * theirs.step > 0
    if target.array.is_packed and source.array.is_packed:
        return False
    if viewed(target) is viewed(source) or context.has_failed(Reason.ALIASING):
        return True
    expect_apart(context, target, source)
    return False


def expect_no_mirrors(context: Context, arrays: Iterable[Value]) -> None:
    """NumPy finds overlap from addresses, so with two maps of a file it buffers nothing, and what
    it writes depends on its loop."""
    mapped = dict.fromkeys(viewed(array) for array in arrays if array.array.mapped)
    for a, b in itertools.combinations(mapped, 2):
        if a.array.writeable or b.array.writeable:
            emit = context.builder.value
            expect(context, emit("logical_not", emit("mirrors", a, b)), Reason.ALIASING)
