"""Which loops touch no Python object, and so may run without the GIL.

Such a loop lets go of it at its first safepoint that pauses, so a short one never does. It takes it
back at each later pause, on its way out, and before it calls anything that needs it.
"""

from __future__ import annotations

from pijit.codegen.emitter import Emitter
from pijit.codegen.ops.fallback import FALLBACK
from pijit.codegen.rules import Gives, Rule
from pijit.ir.analysis.control_flow import ControlFlow, Loop, reach
from pijit.ir.graph import Block, Op
from pijit.ir.ops import OPS, Effect
from pijit.ir.traits import effect_bits
from pijit.ir.types import Array, Scalar

_PLAIN = {
    *("jump", "branch", "poll", "check", "bound", "libm", "multiply_modulo"),
    *("load", "store", "size", "stride", "overlaps", "empty", "full", "pack", "kernel"),
}


def is_plain(op: Op, rule: Rule) -> bool:
    """Whether the op is native arithmetic on numbers and arrays."""
    is_known = op.name in _PLAIN or OPS[op.name].elementwise or rule.gives is Gives.VIEW
    values = op.operands + op.results
    is_native = is_known and rule is not FALLBACK
    return is_native and all(isinstance(value.type, Scalar | Array) for value in values)


def unlocked_loops(flow: ControlFlow, rules: dict[Op, Rule], emitter: Emitter) -> dict[Block, Loop]:
    """For each block that may run without the GIL, the outermost loop that does."""
    polling = [b for b in flow.loop_of if any(op.name == "poll" for op in b.ops)]
    if not (polling and flow.is_reducible):
        return {}
    # A change to what the code itself may have written is noticed only across a pause.
    writes = (Effect.WRITES_HEAP | Effect.WORLD).value
    writers = [b for b in flow.blocks if any(effect_bits(op) & writes for op in b.ops)]
    locked = reach(writers, lambda block: block.successors)
    at_home = emitter.placement.local - emitter.placement.mixed
    for block in flow.loop_of:
        counts = any(emitter.ownership.owns(p) and p not in at_home for p in block.parameters)
        if counts or not all(is_plain(op, rules[op]) for op in block.ops):
            locked.add(block)
    found: dict[Block, Loop] = {}
    for loop in flow.loops:
        if locked.isdisjoint(loop.members) and not loop.members.isdisjoint(polling):
            found.update(dict.fromkeys(loop.blocks, loop))
    return found
