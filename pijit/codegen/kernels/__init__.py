"""LLVM for the `kernel` op: explicit vector loops, inline when small and threaded when large."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pijit.codegen.context import NULL, ArrayRef, Function, Int
from pijit.codegen.kernels.flatten import flatten
from pijit.codegen.kernels.lagging import launch_lagging
from pijit.codegen.kernels.launch import launch, measure
from pijit.codegen.kernels.nest import Nest, deliver
from pijit.codegen.kernels.scope import Operands, Scope
from pijit.codegen.kernels.stash import protected
from pijit.codegen.kernels.tallies import clear, tallies_of
from pijit.ir.graph import Op, Value
from pijit.ir.kernel import Kernel


def emit_kernel(
    function: Function, op: Op, operands: Sequence[Any], spend: Callable[[Int], None]
) -> list[Any]:
    """Emit a kernel, tell `spend` of its work, and give its scalar results."""
    kernel: Kernel = op.attrs["kernel"]
    given = dict(zip(kernel.inputs, operands, strict=True))
    arrays = {key: value for key, value in given.items() if isinstance(value, ArrayRef)}
    scalars = {key: value for key, value in given.items() if key not in arrays}
    arrays.update((value, _unplaced(function, value)) for value in kernel.scratch)
    flats = flatten(kernel, arrays)
    hazards = [hazard for sweep in kernel.sweeps for hazard in sweep.hazards]
    with protected(function, Operands(scalars, arrays, arrays), hazards) as safe:
        spend(function.multiply(*measure(Scope(function, safe), flats)))
        results: dict[Value, Any] = {}
        if kernel.lag:
            launch_lagging(function, flats, safe, kernel.lag)
        elif len(flats) > 1 or kernel.is_large:
            results = launch(function, flats, safe, kernel.scratch)
        else:
            nest = Nest(function, flats[0])
            for target in tallies_of(flats).values():
                clear(function, arrays[target])
            nest.run(safe)
            results = nest.results
            for sink, accumulator in nest.totals.items():
                deliver(Scope(function, safe), sink, accumulator, results)
    return [results[output] for output in kernel.outputs]


def _unplaced(function: Function, scratch: Value) -> ArrayRef:
    """A scratch array's layout. Only its outermost size may be unknown, and no stride needs it."""
    array = scratch.array
    sizes = tuple(size or 0 for size in array.shape)
    strides = function.packed_strides(array, sizes)
    return ArrayRef(array, None, NULL, sizes, tuple(map(strides.get, range(array.ndim))), region="")
