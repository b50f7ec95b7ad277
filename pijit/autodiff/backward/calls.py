"""Divides the backward graph of a subroutine between the callee and a stub that each caller copies.

The stub calls the backward subroutine, and opens the environment in which the gradients of captured
weights come back. Where calls add up their shares of one cotangent, a share that is a product of
far smaller arrays crosses the call as those factors. It fuses with the sum, and is never stored:

    graph f.backward                    stub(%gy, %x, ...):
      %g = multiply %gy, %slope           %gx, %env = invoke %gy, %x, ... {callee=@f.backward}
      %env = list_new                     %g = env_open %env
      list_append %env, %g                %gw = multiply (broadcast %g), (broadcast %x)
      return %gx, %env                    return %gx, %gw
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from pijit.autodiff.analysis.overwrites import Overwrites
from pijit.autodiff.heap.environments import close_environment
from pijit.ir.analysis.aliases import is_view
from pijit.ir.analysis.control_flow import depth_first
from pijit.ir.edit import copy_op
from pijit.ir.graph import Const, Graph, Value
from pijit.ir.ops import OPS
from pijit.ir.ops.subroutines import Subroutine
from pijit.ir.subroutines import returning_block
from pijit.ir.terms import Emitter, is_array
from pijit.ir.traits import is_fresh

# A factor has at most this share of its product's elements. A size that varies is taken as usual.
_OF_PRODUCT, _USUAL_SIZE = 1 / 8, 64


def stub_of(
    backward: Graph,
    captured: Sequence[bool],
    finish: Callable[[Graph], Subroutine],
    *,
    are_summed: bool,
) -> Graph:
    """One block that takes and gives what the graph did. `captured` has a flag for each result."""
    blocks = backward.blocks()
    last, overwrites = returning_block(blocks), Overwrites(blocks)
    assert last
    shares, inputs = last.terminator.operands, set(backward.inputs)
    parts = [(are_summed and _factors(v, inputs, overwrites)) or [v] for v in shares]
    plain = {v: None for own, flag in zip(parts, captured, strict=True) if not flag for v in own}
    results = [value for value in plain if value not in inputs]
    others = dict.fromkeys(value for own in parts for value in own if value not in plain)
    enclosed = [value for value in others if value not in inputs]
    with (emitter := Emitter(backward)).before(last, last.terminator):
        handles = [close_environment(emitter, enclosed)] if enclosed else []
    last.terminator.operands = *results, *handles

    stub = Emitter(Graph(backward.name))
    names = {value: stub.input(value.type) for value in backward.inputs}
    # The callee is made last, since its passes change the ops that the stub copies.
    arrivals = {value: Value(value.type) for value in (*results, *enclosed)}
    names |= arrivals

    def again(value: Value) -> Value:
        if value not in names and value.op:
            stub.block.ops.append(copy_op(value.op, [*map(again, value.op.operands)]))
            names[value] = stub.block.ops[-1].result
        return names.get(value, value)

    stub.emit("return", *map(again, shares))
    with stub.before(stub.block, stub.block.ops[0]):
        given = list(stub.emit("invoke", *stub.graph.inputs, callee=finish(backward)))
        given += stub.emit("env_open", given.pop()) if enclosed else ()
    stub.graph.replace(dict(zip(arrivals.values(), given, strict=True)))
    return stub.graph


def _count(value: Value) -> int:
    shape = value.array.shape if is_array(value) else ()
    return math.prod(_USUAL_SIZE if size is None else size for size in shape)


def _factors(share: Value, inputs: set[Value], overwrites: Overwrites) -> list[Value] | None:
    """The small values from which cheap ops make a share, if it is made in that way."""

    def is_factor(value: Value) -> bool:
        is_own = not is_array(value) or value in inputs or is_fresh(value.op)
        return is_own and _count(value) <= _OF_PRODUCT * _count(share)

    def operands(value: Value) -> Sequence[Value]:
        return value.op.operands if value.op and not is_factor(value) else ()

    values = [v for v in depth_first([share], operands) if not isinstance(v, Const)]
    for op in (value.op for value in values if not is_factor(value)):
        if (
            op is None
            or op.exit
            or not (is_view(op) or OPS[op.name].is_cheap or op.name == "matmul")
        ):
            return None
        # The stub repeats the op once the whole backward run is over.
        if any(overwrites.is_written_after(op, value) for value in op.operands + op.results):
            return None
    return [value for value in values if is_factor(value)]
