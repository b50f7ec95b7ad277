"""LLVM for the `kernel` op: explicit vector loops, inline when small and threaded when large.

`linearise` turns indices into byte offsets and collapses loops, and `copy_on_overlap` tests
the hazards. A small kernel's loops are then written in place by `loop_nest`. A large one's go into
a function of their own, which `outlining` gives to the thread pool.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from pijit.codegen.function import ArrayRef, Function, Int, Variable, i64
from pijit.codegen.kernels.copy_on_overlap import copied_on_overlap
from pijit.codegen.kernels.expressions import Operands, Scope
from pijit.codegen.kernels.in_place_stencil import launch_lagging
from pijit.codegen.kernels.linearise import FlatNest, linearise
from pijit.codegen.kernels.loop_nest import NestWriter, deliver
from pijit.codegen.kernels.outlining import launch, measure
from pijit.codegen.kernels.partial_sums import clear, partial_sums_of
from pijit.codegen.kernels.split_tiles import launch_skewed
from pijit.codegen.llvm import NULL
from pijit.fusion import cost
from pijit.ir.graph import Op, Value
from pijit.ir.kernel.expr import ONE
from pijit.ir.kernel.nest import Kernel
from pijit.settings import Optimisation

# A body of so few nodes costs little to compile twice, and much to call through the pool.
_COPIED_NODES = 48
# LLVM's time grows faster than a function does, so a long one takes in only the smallest kernels.
_CROWDED_BLOCKS, _SLIGHT_WORK = 1500, 512
_HOT_WORK = 1024


def emit_kernel(
    function: Function,
    op: Op,
    operands: Sequence[Any],
    spend: Callable[[Int], None],
    in_loop: bool = False,
    before: Callable[[Scope, list[FlatNest]], None] = lambda scope, flats: None,
) -> list[Any]:
    """Emit a kernel, tell `spend` of its work, and give its scalar results. `before` is shown its
    loops just before they are written."""
    kernel: Kernel = op.attrs["kernel"]
    given = dict(zip(kernel.inputs, operands, strict=True))
    arrays = {key: value for key, value in given.items() if isinstance(value, ArrayRef)}
    scalars = {key: value for key, value in given.items() if key not in arrays}
    arrays.update((value, _unplaced(value)) for value in kernel.temporaries)
    schedule = op.attrs["schedule"]
    flats = linearise(kernel, arrays, keeps_rows=bool(schedule.lag or schedule.skew))
    hazards = [hazard for nest in kernel.nests for hazard in nest.hazards]
    with copied_on_overlap(function, Operands(scalars, arrays, arrays), hazards) as safe:
        # The nests of a skewed kernel do not share their outer loop.
        groups = [[flat] for flat in flats] if schedule.skew else [flats]
        works = [function.multiply(*measure(Scope(function, safe), group)) for group in groups]
        work = functools.reduce(function.add, works)
        spend(function.multiply(work, scalars[kernel.repeat.iterations]) if kernel.repeat else work)
        function.is_hot |= cost.most_work(*kernel.nests) >= _HOT_WORK
        before(Scope(function, safe), flats)
        results = _run(function, op, flats, safe, work, in_loop)
    return [results[output] for output in kernel.outputs]


def _run(
    function: Function, op: Op, flats: list[FlatNest], operands: Operands, work: Int, in_loop: bool
) -> dict[Value, Any]:
    kernel, schedule = op.attrs["kernel"], op.attrs["schedule"]
    if schedule.lag or schedule.skew:
        (launch_lagging if schedule.lag else launch_skewed)(function, op, flats, operands)
        return {}
    flat, *others = flats
    if others or kernel.repeat or (flat.nest.extents and _is_crowded(function, work)):
        return launch(function, op, flats, operands)
    if not (flat.nest.extents and schedule.is_large):
        return _inline(function, flat, operands)
    if in_loop and _may_be_short(flat) and Optimisation.SHORT_KERNEL_VERSIONING.is_on:
        return _inline_if_short(function, op, flat, operands, work)
    return launch(function, op, flats, operands)


def _is_crowded(function: Function, work: Int) -> bool:
    is_slight = isinstance(work, int) and work < _SLIGHT_WORK
    return len(function.llvm.blocks) > _CROWDED_BLOCKS and not is_slight


def _inline(function: Function, flat: FlatNest, operands: Operands) -> dict[Value, Any]:
    writer = NestWriter(function, flat)
    for target in partial_sums_of([flat]).values():
        clear(function, operands.arrays[target])
    writer.run(operands)
    for sink, accumulator in writer.totals.items():
        deliver(Scope(function, operands), sink, accumulator, writer.results)
    return writer.results


def _may_be_short(flat: FlatNest) -> bool:
    is_vector = sum(extent is not ONE for extent in flat.nest.extents) == 1
    return is_vector and not flat.likely_length and len(flat.source.nodes) <= _COPIED_NODES


def _inline_if_short(
    function: Function, op: Op, flat: FlatNest, operands: Operands, work: Int
) -> dict[Value, Any]:
    builder = function.builder
    is_large = builder.icmp_signed(">=", i64(work), i64(function.target.threaded_work))
    large, small, after = (function.block() for _ in range(3))
    builder.weigh(builder.cbranch(is_large, large, small), 1, 99)
    builder.block = after
    with builder.inside(large, after):
        results = launch(function, op, [flat], operands)
        variables = {key: Variable(function, value) for key, value in results.items()}
    with builder.inside(small, after):
        for key, value in _inline(function, flat, operands).items():
            variables[key].set(value)
    return {key: variable.get() for key, variable in variables.items()}


def _unplaced(scratch: Value) -> ArrayRef:
    """A scratch array with no memory yet. `linearise` works out its strides from the extents."""
    unknown = (0,) * scratch.array.ndim
    return ArrayRef(scratch.array, None, NULL, unknown, unknown, region="")
