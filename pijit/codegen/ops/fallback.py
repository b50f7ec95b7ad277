"""Runs an op that has no generated code in the evaluator, on boxed operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pijit import abi
from pijit.codegen import words
from pijit.codegen.emitter import Emitter, owner_of
from pijit.codegen.function import Llvm
from pijit.codegen.llvm import NULL, PTR
from pijit.codegen.math.fp_errors import KINDS
from pijit.codegen.refcounts import refers
from pijit.codegen.rules import Rule
from pijit.errors import CompilerError
from pijit.ir.callbacks import Evaluated
from pijit.ir.graph import Op, Value
from pijit.ir.traits import can_warn
from pijit.ir.types import Dict, List, Scalar, Type


def call_python(emitter: Emitter, callee: Callable[..., Any], values: Sequence[Value]) -> Llvm:
    """Call an object on a tuple of values. The frame holds the result, under the object's class."""
    function, boxed = emitter.function, emitter.box_all(values)
    arguments = function.offset(emitter.stage([function.object(callee), boxed]), abi.WORD)
    given = function.invoke("pijit_call", PTR, function.call, arguments, 1, NULL, 0)
    emitter.release(boxed)
    emitter.hold(type(callee), emitter.checked(given))
    return given


def read_item(emitter: Emitter, items: Llvm, position: int, type: Type) -> Any:
    """The machine value of a tuple's item."""
    item = emitter.function.field(PTR, items, abi.TUPLE_ITEMS + abi.WORD * position)
    return words.read_object(emitter.function, type, item)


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
    if can_warn(op):
        function.note_fp(read_item(emitter, given, len(results), Scalar(KINDS)))
    function.give_back(Evaluated, given)
    return results


FALLBACK = Rule(_emit, keeps=True, yields=True)
