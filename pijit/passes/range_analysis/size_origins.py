"""Traces each size of each array to its origin, through ops and around loops."""

from __future__ import annotations

from pijit.ir.analysis.control_flow import ControlFlow
from pijit.ir.builder import size_source
from pijit.ir.graph import Const, Value, arguments_in
from pijit.ir.ops.table import Size, SizeOf
from pijit.ir.types import Array
from pijit.passes.scalar.phi_elimination import collapse


class Sizes:
    """An origin is a number, an integer value, or an axis of an array whose sizes have no rule.

    Its definition dominates the array's, and two sizes with one origin are equal.
    """

    def __init__(self, flow: ControlFlow) -> None:
        self._traced: dict[Size, Size] = {}
        merges: dict[Size, list[Size]] = {
            SizeOf(parameter, axis): [self._trace(SizeOf(array, axis)) for array in arguments]
            for parameter, arguments in arguments_in(flow.blocks).items()
            if isinstance(parameter.type, Array)
            for axis, size in enumerate(parameter.type.shape)
            if size is None
        }
        self._carried = collapse(merges)

    def origin(self, array: Value, axis: int) -> Size:
        size = self._trace(SizeOf(array, axis))
        return self._carried.get(size, size)

    def _trace(self, size: Size) -> Size:
        trail = []
        while size not in self._traced and (earlier := _step_back(size)) is not None:
            trail.append(size)
            size = earlier
        size = self._traced.get(size, size)
        self._traced.update(dict.fromkeys(trail, size))
        return size


def _step_back(size: Size) -> Size | None:
    if isinstance(size, SizeOf):
        return size_source(size)
    if isinstance(size, Const):
        return int(size.value)
    if isinstance(size, Value) and size.op is not None and size.op.name == "size":
        return SizeOf(size.op.operands[0], size.op.attrs["axis"])
    return None
