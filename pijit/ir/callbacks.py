"""The objects through which native code calls the evaluator. They hold no graph."""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.errors import CompilerError
from pijit.ir.evaluator import run_noting_errors, run_op
from pijit.ir.graph import Op, Value
from pijit.ir.kernel.nest import Kernel
from pijit.ir.ops import OPS
from pijit.ir.ops.table import Failed
from pijit.ir.traits import can_warn
from pijit.ir.types import Array, fresh, may_be
from pijit.records import dataclass


class Evaluated:
    """Gives an op's results, or None if it exits. If it can warn, its kinds of error follow."""

    def __init__(self, op: Op) -> None:
        self.op = Op(op.name, (), op.attrs, tuple(Value(result.type) for result in op.results))
        self.exits = op.exit is not None

    def __call__(self, operands: tuple[Any, ...]) -> tuple[Any, ...] | None:
        try:
            if can_warn(self.op):
                results, kinds = run_noting_errors(self.op, list(operands))
            else:
                results, kinds = run_op(self.op, list(operands)), None
        except Failed:
            if self.exits:
                return None
            raise CompilerError(f"{self.op.name} failed and has no exit") from None
        for result, value in zip(results, self.op.results, strict=True):
            if isinstance(wanted := value.type, Array) and not _suits(result, wanted):
                raise CompilerError(f"{self.op.name} gave an array that is not {wanted}")
        return results if kinds is None else (*results, np.int32(kinds))


def _suits(result: Any, wanted: Array) -> bool:
    return isinstance(result, np.ndarray) and may_be(fresh(result.dtype, result.shape), wanted)


@dataclass(frozen=True)
class Replay:
    """Given the values of `names`, gives None if the sums stand. Otherwise it gives the kinds of
    error, and then the values as they should be."""

    kernel: Kernel
    names: tuple[Value, ...]

    def __call__(self, values: tuple[Any, ...]) -> tuple[Any, ...] | None:
        kernel, memory = self.kernel, dict(zip(self.names, values, strict=True))
        sums = [sink.target for nest in kernel.nests for sink in nest.signed_sums]
        if all(target in memory and np.isfinite(memory[target]).all() for target in sums):
            return None
        kinds: set[int] = set()
        with np.errstate(all="call", under="ignore", call=lambda _, flags: kinds.add(flags)):
            results = OPS["kernel"].evaluate(*map(memory.get, kernel.inputs), kernel=kernel)
        results = [results] if len(kernel.outputs) == 1 else results
        memory.update(zip(kernel.outputs, results, strict=True))
        return np.int32(np.bitwise_or.reduce([0, *kinds])), *memory.values()
