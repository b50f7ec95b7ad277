"""Runs an op that has no generated code in the evaluator, on boxed operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pijit import abi
from pijit.codegen import words
from pijit.codegen.context import Llvm
from pijit.codegen.emitter import Emitter, owner_of
from pijit.codegen.llvm import NULL, PTR
from pijit.codegen.ownership import refers
from pijit.codegen.rules import Rule
from pijit.errors import CompilerError
from pijit.ir.evaluator import run_op
from pijit.ir.graph import Op, Value
from pijit.ir.ops.table import Failed
from pijit.ir.types import OBJECT, Array, Dict, List, Type


class Evaluated:
    """Gives an op's results, or None if it exits. It does not keep the op's graph alive."""

    def __init__(self, op: Op) -> None:
        self.op = Op(op.name, (), op.attrs, tuple(Value(result.type) for result in op.results))
        self.exits = op.exit is not None

    def __call__(self, operands: tuple[Any, ...]) -> tuple[Any, ...] | None:
        try:
            results = run_op(self.op, list(operands))
        except Failed:
            if self.exits:
                return None
            raise CompilerError(f"{self.op.name} failed and has no exit") from None
        for result, value in zip(results, self.op.results, strict=True):
            if isinstance(wanted := value.type, Array) and not _suits(result, wanted):
                raise CompilerError(f"{self.op.name} gave an array that is not {wanted}")
        return results


def _suits(result: Any, wanted: Array) -> bool:
    if not isinstance(result, np.ndarray) or result.dtype != wanted.dtype:
        return False
    sizes = zip(wanted.shape, result.shape, strict=False)
    return result.ndim == wanted.ndim and all(n in (None, size) for n, size in sizes)


def call_python(emitter: Emitter, callee: Callable[..., Any], values: Sequence[Value]) -> Llvm:
    """Call an object on a tuple of values. The frame holds the result, under the object's class."""
    function, boxed = emitter.function, emitter.box_all(values)
    staged = emitter.stage([(OBJECT, function.object(callee)), (OBJECT, boxed)])
    arguments = function.offset(staged, abi.WORD)
    given = function.invoke("pijit_call", PTR, function.call, arguments, 1, NULL, 0)
    emitter.release(boxed)
    emitter.hold(type(callee), emitter.checked(given))
    return given


def read_item(emitter: Emitter, items: Llvm, position: int, type: Type) -> Any:
    """The machine value of a tuple's item."""
    function = emitter.function
    item = function.load(PTR, function.offset(items, abi.TUPLE_ITEMS + abi.WORD * position))
    return words.read_object(function, type, item)


def _emit(emitter: Emitter, op: Op, *_: Any) -> Any:
    function = emitter.function
    if any(isinstance(value.type, List | Dict) for value in op.operands + op.results):
        raise CompilerError(f"{op.name} has no rule, and the evaluator cannot share a container")
    given = call_python(emitter, Evaluated(op), op.operands)
    emitter.spend()
    if op.exit:
        emitter.exit_if(emitter.builder.icmp_unsigned("==", given, function.object(None)), op)
    results = []
    for position, value in enumerate(op.results):
        results.append(read_item(emitter, given, position, value.type))
        if refers(value):
            emitter.retain(owner_of(results[-1]))
    function.give_back(Evaluated, given)
    return results[0] if len(results) == 1 else results


FALLBACK = Rule(_emit, keeps=True, yields=True)
