"""The slow, obvious meaning of a graph, against which passes and native code are tested."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pijit.ir.graph import Const, Exit, Graph, Op, Value
from pijit.ir.ops import OPS, Effect
from pijit.ir.ops.objects import box
from pijit.ir.ops.subroutines import callee_of, exit_through
from pijit.ir.ops.table import Failed
from pijit.ir.traits import can_warn
from pijit.ir.types import Array, Scalar
from pijit.records import dataclass

_ERROR_BITS = {"divide by zero": 1, "overflow": 2, "underflow": 4, "invalid value": 8}


@dataclass(frozen=True)
class Exited:
    """A run that took an exit, with its snapshot's values boxed and any exception to throw."""

    exit: Exit
    values: tuple[Any, ...]
    error: BaseException | None = None


def evaluate(graph: Graph, *arguments: Any) -> tuple[Any, ...] | Exited:
    """Run a graph. Scalars come back as NumPy scalars, and native containers as Python's."""
    outcome = _run(graph, arguments)
    return outcome if isinstance(outcome, Exited) else _boxed(outcome)


def _run(graph: Graph, arguments: Sequence[Any]) -> list[Any] | Exited:
    known: dict[Value, Any] = {}

    def read(values: tuple[Value, ...]) -> list[Any]:
        return [v.value if isinstance(v, Const) else known[v] for v in values]

    block, errors = graph.entry, 0
    passed = [
        parameter.dtype.type(argument) if isinstance(parameter.type, Scalar) else argument
        for parameter, argument in zip(graph.inputs, arguments, strict=True)
    ]
    while True:
        known.update(zip(block.parameters, passed, strict=True))
        for op in block.ops:
            try:
                if op.name == "leave" or (op.name == "trap" and errors):
                    raise Failed
                if op.name == "invoke":
                    if isinstance(given := _run(callee_of(op).graph, read(op.operands)), Exited):
                        exit = exit_through(op, given.exit)
                        return exited(exit, _boxed(read(exit.snapshot.values)), given.error)
                    results = tuple(given)
                elif graph.error_mode and (can_warn(op) or op.name == "kernel"):
                    results, kinds = run_noting_errors(op, read(op.operands))
                    errors |= kinds
                else:
                    results = run_op(op, read(op.operands))
                known.update(zip(op.results, results, strict=True))
            except Failed as failure:
                assert op.exit, f"{op.name} failed and has no exit"
                return exited(op.exit, _boxed(read(op.exit.snapshot.values)), failure.error)
        last = block.terminator
        if last.name == "return":
            return read(last.operands)
        edge = block.edges[1 if last.name == "branch" and not read(last.operands)[0] else 0]
        block, passed = edge.target, read(edge.arguments)


def exited(exit: Exit, values: tuple[Any, ...], error: BaseException | None) -> Exited:
    """Complete an exit from the values that its snapshot lists."""
    return Exited(exit, rematerialise(exit.snapshot.recipe, values), error)


def rematerialise(recipe: Graph | None, values: tuple[Any, ...]) -> tuple[Any, ...]:
    results = evaluate(recipe, *values) if recipe else values
    assert isinstance(results, tuple)
    return results


def run_op(op: Op, operands: list[Any]) -> tuple[Any, ...]:
    """One op's results, each new array laid out as its type says."""
    row = OPS[op.name]
    result = row.evaluate(*operands, **op.attrs)
    if len(op.results) != 1:
        return tuple(result) if op.results else ()
    if isinstance(op.result.type, Array) and Effect.FRESH in row.effect:
        return (_laid_out(np.asarray(result), op.result.type),)
    return (result,)


def run_noting_errors(op: Op, operands: list[Any]) -> tuple[tuple[Any, ...], int]:
    """An op's results, and NumPy's bits for the errors that it would have reported."""
    found = [0]
    modes: Any = {kind: "call" for kind, mode in np.geterr().items() if mode != "ignore"}
    with np.errstate(**modes, call=lambda kind, _: found.append(_ERROR_BITS[kind])):
        return run_op(op, operands), sum(set(found))


def _laid_out(array: np.ndarray[Any, Any], wanted: Array) -> np.ndarray[Any, Any]:
    if array.transpose(wanted.order).flags.c_contiguous and array.base is None:
        return array
    model = np.empty([array.shape[axis] for axis in wanted.order], wanted.dtype)
    copy = np.empty_like(model.transpose(np.argsort(wanted.order)))
    copy[...] = array
    return copy


def _boxed(values: list[Any]) -> tuple[Any, ...]:
    return tuple(map(box, values))
