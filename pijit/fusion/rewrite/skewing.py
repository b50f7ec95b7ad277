"""Skewing: finds how far each loop nest of a time step must trail those before it, in rows.

    for i0 < n: store v[i0 + 1] <- u[i0] + u[i0 + 2]        its row is i0 + 1, and it trails by 0
    for i0 < n: store u[i0 + 1] <- v[i0] + v[i0 + 2]        its row is i0 + 1, and it trails by 1
    once: store u[0] <- u[1]                                its row is 1, and it trails by 2

Every access of a nest to an array that the loop writes must lie a fixed, small number of rows from
the nest's own row, on the array's outermost axis. Two iterations can then touch one element only if
their rows are within a known distance. If the later one trails by at least that much, a row may be
taken through many steps before its far neighbours start (`codegen/kernels/split_tiles.py`).

An array that is only written, at a place that the loop's counter decides, needs no such order. A
loop is left alone if a row depends on a distant one, as under periodic boundaries, or on a sum.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from pijit.fusion.cpu_schedule import Skew, Trail
from pijit.fusion.lower.forms import moving_axes
from pijit.fusion.lower.index_maps import size_node
from pijit.ir.graph import Value
from pijit.ir.kernel import expr as nodes
from pijit.ir.kernel.expr import AXES, Kind, Node
from pijit.ir.kernel.nest import Access, LoopNest, Mode, Sink
from pijit.ir.types import fresh

_FARTHEST = 4  # in rows, from a nest's own
_FIXED = (Kind.CONSTANT, Kind.SCALAR, Kind.SIZE, Kind.SUM, Kind.PRODUCT)


class _Touch(NamedTuple):
    array: Value
    offset: int
    writes: bool


class _Placed(NamedTuple):
    first_row: Node
    moves: bool
    touches: set[_Touch]


class Skewer:
    """The `swapped` arrays change places after each step, and so count as one."""

    def __init__(self, nests: Sequence[LoopNest], counter: Value, swapped: Sequence[Value]) -> None:
        self._counter, self._swapped = nodes.scalar(counter), swapped
        targets = {sink.target for nest in nests for sink in nest.sinks if sink.target}
        self._ordered = {array for array in targets if not self._is_log(array, nests)} | {*swapped}
        self.nests = [part for nest in nests for part in self._by_boundary(nest)]

    def _is_log(self, array: Value, nests: Sequence[LoopNest]) -> bool:
        first, *others = (access for nest in nests for access in nest.accesses.get(array, ()))
        gaps = (nodes.subtract(index, self._counter).number for index in first.indices)
        return not others and any(gap is not None for gap in gaps)

    def _rows(self, nest: LoopNest) -> list[tuple[Access, Node | None]]:
        accesses = [a for array in self._ordered for a in nest.accesses.get(array, ())]
        axes = [moving_axes(a.array.array)[:1] if a.indices else [] for a in accesses]
        pairs = zip(accesses, axes, strict=True)
        return [(a, a.indices[axis[0]] if axis else None) for a, axis in pairs]

    def _by_boundary(self, nest: LoopNest) -> list[LoopNest]:
        """A nest that was fused from those of both ends of an array, as two again."""
        rows = [row.number if row else None for _, row in self._rows(nest)]
        numbers = [row for row in rows if row is not None]
        if len(numbers) < len(rows) or not rows or max(numbers) - min(numbers) <= 4 * _FARTHEST:
            return [nest]
        sides: dict[bool, list[Sink]] = {}
        for sink in nest.sinks:
            own = [row.number for _, row in self._rows(LoopNest(nest.extents, (sink,))) if row]
            are_near = {(row or 0) - min(numbers) <= 2 * _FARTHEST for row in own}
            if len(are_near) > 1:
                return [nest]
            sides.setdefault(False not in are_near, []).append(sink)
        return [LoopNest(nest.extents, tuple(sinks)) for sinks in sides.values()]

    def _place(self, nest: LoopNest) -> _Placed | None:
        if any(s.mode not in (Mode.STORE, Mode.DROP) or s.scattered for s in nest.sinks):
            return None
        # What a guard keeps from being read may lie outside the array.
        if any(read.guard and read.array in self._ordered for read in nest.reads):
            return None
        rows = [(access, row) for access, row in self._rows(nest) if row]
        if not rows or len(rows) < len(self._rows(nest)):
            return None
        gaps = [nodes.subtract(row, rows[0][1]).number for _, row in rows]
        numbers = [gap for gap in gaps if gap is not None]
        if len(numbers) < len(gaps) or max(numbers) - min(numbers) > 2 * _FARTHEST:
            return None
        middle = (min(numbers) + max(numbers) + 1) // 2
        row = nodes.linear([(rows[0][1], 1)], middle)
        first_row = nodes.subtract(row, AXES[0]) if row.axes else row
        parts = nodes.walk([first_row])
        if self._counter in parts or any(part.kind not in _FIXED for part in parts):
            return None
        touches = {
            _Touch(self._name(access.array), gap - middle, bool(access.sink))
            for (access, _), gap in zip(rows, numbers, strict=True)
        }
        return _Placed(first_row, bool(row.axes), touches)

    def _name(self, array: Value) -> Value:
        return self._swapped[0] if array in self._swapped else array

    def skew(self, once: int) -> Skew | None:
        """The first `once` nests run only in the first step."""
        placed = [found for nest in self.nests if (found := self._place(nest))]
        if len(placed) < len(self.nests):
            return None
        shifts: list[int] = []

        def least_shift(later: _Placed) -> int:
            pairs = zip(placed, shifts, strict=False)
            found = ((shift, _distances(each.touches, later.touches)) for each, shift in pairs)
            return max((shift + max(gaps) for shift, gaps in found if gaps), default=0)

        for each in placed:
            shifts.append(least_shift(each))
        pairs = list(zip(placed, shifts, strict=True))
        period = max(1, *(least_shift(each) - shift for each, shift in pairs[once:]))
        return Skew(tuple(Trail(each.first_row, each.moves, n) for each, n in pairs), period)


class DoubleBuffer(NamedTuple):
    """The first of the `nests` fills the `copy` of the array. The `temporary` is not needed."""

    nests: list[LoopNest]
    array: Value
    copy: Value
    temporary: Value


def double_buffered(nests: Sequence[LoopNest], position: int) -> DoubleBuffer | None:
    """Lets the stencil in place whose two nests start here go back and forth between its array and
    a copy, which then change places. Nothing else may write to the array, so the edges agree."""
    fill, write = nests[position : position + 2]
    before, after = nests[:position], nests[position + 2 :]
    (filled, *_), (written, *_) = fill.sinks, write.sinks
    array, temporary = written.target, filled.target
    assert array is not None and temporary is not None
    is_plain = len(fill.sinks) == len(write.sinks) == 1 and fill.extents == write.extents
    if not (is_plain and written.value is nodes.load(temporary, filled.indices)):
        return None
    type, sinks = array.array, [sink for nest in (*before, *after) for sink in nest.sinks]
    if type.mapped or not type.is_packed or any(sink.target is array for sink in sinks):
        return None
    copy = Value(fresh(type.dtype, type.shape, type.order))

    def from_copy(node: Node) -> Node:
        return nodes.renamed(node, {array: copy}) if node.array is array else node

    axes = dict(zip(moving_axes(type), AXES, strict=False))
    at = tuple(axes.get(axis, nodes.ZERO) for axis in range(type.ndim))
    extents = tuple(size_node(array, axis) for axis in axes)
    start = LoopNest(extents, (Sink(Mode.STORE, nodes.load(array, at), copy, at),))
    step = LoopNest(fill.extents, (replace(written, value=filled.value),))
    reading = [nest.rewritten(from_copy) for nest in (*before, step)]
    return DoubleBuffer([start, *reading, *after], array, copy, temporary)


def _distances(first: Collection[_Touch], second: Collection[_Touch]) -> list[int]:
    """How far apart the rows of two iterations are if one writes what the other touches."""
    pairs = ((a, b) for a in first for b in second if a.array is b.array)
    return [abs(a.offset - b.offset) for a, b in pairs if a.writes or b.writes]
