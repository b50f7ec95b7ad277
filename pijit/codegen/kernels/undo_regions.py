"""Tells the pool what a kernel will overwrite, so that it can be put back (see undo.h)."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from pijit.codegen import words
from pijit.codegen.function import Int, Llvm
from pijit.codegen.kernels.expressions import Scope
from pijit.codegen.kernels.linearise import FlatNest
from pijit.codegen.llvm import I64, NULL
from pijit.ir.graph import Value
from pijit.ir.kernel import expr as nodes
from pijit.ir.kernel.expr import AXES, ZERO
from pijit.ir.kernel.nest import LoopNest, Sink


def regions(scope: Scope, flats: Sequence[FlatNest], visible: Collection[Value]) -> Llvm:
    sinks = [(f.nest, sink) for f in flats for sink in f.nest.sinks if sink.target in visible]
    if not sinks:
        return NULL
    table = [len(sinks), *(word for pair in sinks for word in _region(scope, *pair))]
    memory = scope.function.alloca(I64, len(table))
    words.write_words(scope.function, table, memory)
    return memory


def _region(scope: Scope, nest: LoopNest, sink: Sink) -> list[Int]:
    """Just the elements that are written, which are evenly spaced along each loop."""
    assert sink.target is not None
    array, (offset,) = scope.operands.arrays[sink.target], sink.indices
    loops = {a: n for a, n in zip(AXES, nest.extents, strict=False) if offset.axes & a.axes}
    steps = [step for axis in loops if (step := nodes.slope(offset, axis))]
    assert len(steps) == len(loops)
    first = nodes.substitute([offset], dict.fromkeys(loops, ZERO))[offset]
    sizes_and_strides = map(scope.integer, (*loops.values(), *steps))
    return [len(loops), sink.target.dtype.itemsize, scope.address(array, first), *sizes_and_strides]
