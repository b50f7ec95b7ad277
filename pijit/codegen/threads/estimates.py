"""The work of a loop, in scalar operations, as far as it can be told before the loop runs."""

from __future__ import annotations

import math

from pijit.fusion import cost
from pijit.ir.analysis.control_flow import ControlFlow, Loop
from pijit.ir.analysis.induction import induction_of
from pijit.ir.graph import Op
from pijit.ir.ops import OPS

# What is taken for an inner loop's iterations, or a kernel's, if their number is not known.
GUESSED_TRIPS = 100
_GUESSED_OUTER_TRIPS = 10_000
# A loop with less is not worth compiling twice.
_LEAST_WORK = 400_000
# Recording and folding what an iteration gives costs about as much as one this light.
_LIGHT_ITERATION = 30
_LANES = 8  # the kernels' units of work in a scalar operation


def _work_of(op: Op) -> float:
    if op.name == "kernel":
        nests = op.attrs["kernel"].nests
        sizes = (math.prod(n or GUESSED_TRIPS for n in nest.limits) for nest in nests)
        return sum(cost.weight(n) * size for n, size in zip(nests, sizes, strict=True)) / _LANES
    row = OPS[op.name]
    return row.work if row.elementwise or op.name == "libm" else 1


def own_work(flow: ControlFlow, loop: Loop) -> float:
    """Of one iteration, without the inner loops."""
    return sum(_work_of(op) for b in loop.blocks if flow.loop_of[b] is loop for op in b.ops)


def _work(flow: ControlFlow, loop: Loop, guess: int) -> float:
    induction = induction_of(loop)
    trips = induction.trip_count if induction else None
    inner = sum(_work(flow, child, GUESSED_TRIPS) for child in loop.children)
    return (guess if trips is None else trips) * (own_work(flow, loop) + inner)


def may_be_long(flow: ControlFlow, loop: Loop, is_promised: bool = False) -> bool:
    """A `prange` of unknown length is taken to be long."""
    if not (is_promised or loop.children) and own_work(flow, loop) < _LIGHT_ITERATION:
        return False
    guess = _LEAST_WORK if is_promised else GUESSED_TRIPS if loop.parent else _GUESSED_OUTER_TRIPS
    return _work(flow, loop, guess) >= _LEAST_WORK
