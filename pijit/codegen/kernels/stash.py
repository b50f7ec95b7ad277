"""Tests at run time whether a kernel would overwrite its own input, and if so reads from a copy."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from pijit import abi
from pijit.codegen.context import ArrayRef, Function, Int, Llvm, i64
from pijit.codegen.kernels.control import greatest, least, moved, subtract
from pijit.codegen.kernels.folds import Variable
from pijit.codegen.kernels.scope import COMPUTED, Operands, Scope
from pijit.codegen.llvm import I64, NULL
from pijit.ir import kernel_nodes as nodes
from pijit.ir.kernel import Hazard


def _extent(function: Function, array: ArrayRef) -> tuple[Int, Int]:
    """The offset of an array's lowest byte, and how many bytes it spans: none if it is empty."""
    itemsize = array.type.dtype.itemsize
    if array.type.is_packed:
        return 0, function.product([*array.sizes, itemsize])
    low, high = 0, itemsize
    for size, stride in zip(array.sizes, array.strides, strict=True):
        reach = function.multiply(function.add(size, -1), stride)
        low = function.add(low, least(function, reach, 0))
        high = function.add(high, greatest(function, reach, 0))
    is_filled = functools.reduce(functools.partial(least, function), array.sizes, 1)
    return low, function.multiply(subtract(function, high, low), is_filled)


def _may_meet(scope: Scope, hazard: Hazard) -> Llvm:
    function, builder = scope.function, scope.builder
    if hazard.apart is not None:
        scope.compute(node for node in nodes.walk([hazard.apart]) if node.kind in COMPUTED)
        return builder.not_(scope.scalar(hazard.apart))
    ends = []
    for array in (scope.operands.arrays[value] for value in (hazard.source, hazard.target)):
        low, length = _extent(function, array)
        start = builder.ptrtoint(moved(function, array.data, low), I64)
        ends.append((start, builder.add(start, i64(length))))
    return builder.and_(
        builder.icmp_unsigned("<", ends[0][0], ends[1][1]),
        builder.icmp_unsigned("<", ends[1][0], ends[0][1]),
    )


@contextmanager
def protected(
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
            low, length = _extent(function, array)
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
