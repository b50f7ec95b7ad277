"""Environment conversion: replaces the ops on environments with plain values.

    %e = env_new
    env_add %e, %a {key='w'}                ->      %sum = add %a, %b
    env_add %e, %b {key='w'}
    %g = env_get %e, %zeros {key='w'}               (%sum stands for %g)

An environment is filled in the block that makes it, and is never passed on, so each `env_get` has
one answer. Calls and recursion are inlined into one graph, so no program needs more.
"""

from __future__ import annotations

from collections.abc import Hashable

from pijit.errors import CompilerError
from pijit.ir.edit import refill
from pijit.ir.graph import Block, Graph, Value
from pijit.ir.terms import Emitter
from pijit.ir.traits import use_counts


def convert_environments(graph: Graph) -> None:
    homes: dict[Value, Block] = {}
    held: dict[tuple[Value, Hashable], Value] = {}
    found: dict[Value, Value] = {}
    for block in graph.blocks():
        emitter = Emitter(graph, block)
        for op in refill(block):
            if op.name == "env_new":
                homes[op.result] = block
            elif op.name == "env_add" and homes.get(op.operands[0]) is block:
                entry, value = (op.operands[0], op.attrs["key"]), op.operands[1]
                held[entry] = emitter.value("add", held[entry], value) if entry in held else value
            elif op.name == "env_get" and op.operands[0] in homes:
                found[op.result] = held.get((op.operands[0], op.attrs["key"]), op.operands[1])
            else:
                block.ops.append(op)
    graph.replace(found)
    if not homes.keys().isdisjoint(use_counts(graph.blocks())):
        raise CompilerError("an environment escapes")
