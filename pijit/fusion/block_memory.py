"""Which ops of one block may write to an array, by their positions in the block."""

from __future__ import annotations

from pijit.ir.analysis.aliases import OUTSIDE, Aliases, has_contents
from pijit.ir.graph import Block, Op, Value
from pijit.ir.ops import OPS, Effect
from pijit.ir.ops.table import Place
from pijit.ir.traits import can_warn, has_effect
from pijit.ir.types import Array


class BlockMemory:
    def __init__(self, block: Block, aliases: Aliases) -> None:
        self.aliases = aliases
        self.position = {op: n for n, op in enumerate(block.ops)}
        self._answers: dict[tuple[Value, Value], bool] = {}
        self._writers = [(n, op) for n, op in enumerate(block.ops) if has_effect(op)]
        self._traps = [n for n, op in enumerate(block.ops) if op.name == "trap"]

    def new_array(self, type: Array) -> Value:
        """A temporary that is no other array."""
        op = Op("empty", ())
        op.results = (Value(type, op),)
        self.position[op] = len(self.position)
        return op.result

    def _born(self, value: Value) -> int:
        return self.position.get(value.op, -1) if value.op else -1

    def may_alias(self, a: Value, b: Value) -> bool:
        if (a, b) not in self._answers:
            self._answers[a, b] = self.aliases.may_alias_in_scope(a, b, self._born)
        return self._answers[a, b]

    def _writes(self, op: Op, array: Value) -> bool:
        if Effect.WORLD in OPS[op.name].effect:
            return True  # even if it cannot, a warning may not move past the call
        if Place.BUFFERS in OPS[op.name].writes:
            return OUTSIDE in self.aliases.places(array)
        return Effect.WRITES in OPS[op.name].effect and self.may_alias(op.operands[0], array)

    def is_written(self, array: Value, after: int, before: int) -> bool:
        """Whether an op strictly between two positions may change an array's contents."""
        return any(after < n < before and self._writes(op, array) for n, op in self._writers)

    def is_repeatable(self, op: Op, before: int) -> bool:
        """Whether running an op again, just before a position, gives what its result then holds.

        One that can have an error must also stay before its trap.
        """
        if can_warn(op) and any(self.position[op] < n < before for n in self._traps):
            return False
        arrays = filter(has_contents, (*op.operands, *op.results))
        return not any(self.is_written(array, self.position[op], before) for array in arrays)
