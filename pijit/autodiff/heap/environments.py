"""Environment conversion: the gradients of captured weights become plain values, or cross a call.

The environment that a `pull` gives is used only in the block that makes it, and leaves nothing
behind. That of a subroutine's backward run outlives it. It is a native record of the gradients of
the weights that the callee captures, or of their factors, and the call gives its handle. Like any
container, the record is released when it dies, and on every exit.

    graph f.backward                            %gx, %env = invoke %gy, ... {callee=@f.backward}
      %env = list_new                           %gw, %gb = env_open %env
      list_append %env, %gw, %gb
      return %gx, %env
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from pijit.autodiff.jvp import record_of
from pijit.ir.edit import refill
from pijit.ir.graph import Graph, Value
from pijit.ir.terms import Emitter
from pijit.ir.types import List


def close_environment(emitter: Emitter, gradients: Sequence[Value]) -> Value:
    """The handle of an environment that holds these new values, for one `env_open` to take."""
    handle = emitter.value("list_new", type=List(record_of([value.type for value in gradients])))
    emitter.emit("list_append", handle, *gradients)
    return handle


def dissolve_environments(graph: Graph) -> None:
    found: dict[Value, Value] = {}
    for block in graph.blocks():
        emitter, held = Emitter(graph, block), dict[Hashable, Value]()
        for op in refill(block):
            if op.name in ("env_add", "env_get"):
                place, value = (op.operands[0], op.attrs["key"]), op.operands[1]
                if op.name == "env_get":
                    found[op.result] = held.get(place, value)
                else:
                    held[place] = (
                        (emitter.wrap(held[place]) + value).value if place in held else value
                    )
            elif op.name != "env_new":
                block.ops.append(op)
    graph.replace(found)
