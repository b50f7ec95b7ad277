"""Tests at run time whether a kernel would overwrite its own input, and if so reads from a copy."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from pijit import abi
from pijit.codegen.counted_loops import moved, subtract
from pijit.codegen.function import Function, Llvm, Variable
from pijit.codegen.kernels.expressions import COMPUTED, Operands, Scope
from pijit.codegen.llvm import NULL
from pijit.codegen.overlap import extent, overlap
from pijit.ir.kernel import expr as nodes
from pijit.ir.kernel.nest import Hazard


def _may_meet(scope: Scope, hazard: Hazard) -> Llvm:
    if hazard.apart is None:
        arrays = scope.operands.arrays
        return overlap(scope.function, arrays[hazard.source], arrays[hazard.target])
    scope.compute(node for node in nodes.walk([hazard.apart]) if node.kind in COMPUTED)
    return scope.builder.not_(scope.scalar(hazard.apart))


@contextmanager
def copied_on_overlap(
    function: Function, operands: Operands, hazards: Sequence[Hazard]
) -> Iterator[Operands]:
    """The operands, with each array that is in danger read from a copy while the body runs."""
    scope, builder = Scope(function, operands), function.builder
    sources, copies = dict(operands.sources), []
    for source in dict.fromkeys(hazard.source for hazard in hazards):
        tests = [_may_meet(scope, hazard) for hazard in hazards if hazard.source is source]
        array = operands.arrays[source]
        copy, data = Variable(function, NULL), Variable(function, array.data)
        with function.rarely(functools.reduce(builder.or_, tests)):
            low, length = extent(function, array)
            copy.set(owner := function.borrow(copy, length))
            start = function.offset(owner, abi.BUFFER_DATA)
            function.copy(start, moved(function, array.data, low), length)
            data.set(moved(function, start, subtract(function, 0, low)))
        sources[source] = replace(array, data=data.get(), region="")
        copies.append(copy)
    yield replace(operands, sources=sources)
    for copy in copies:
        with function.rarely(builder.not_(function.is_null(owner := copy.get()))):
            function.give_back(copy, owner)
