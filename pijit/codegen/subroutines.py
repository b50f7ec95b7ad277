"""The calling convention of subroutines.

Numbers, and the parts of arrays that their types leave open, are LLVM's own arguments. The caller
keeps each argument alive. The callee writes its results, with references of their own, to words in
the caller's frame. It returns null if an error is set, and otherwise those words, of which the
first is zero or else the number of an exit, counted from one.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pijit import abi
from pijit.codegen import llvm, words
from pijit.codegen.emitter import Emitter, owner_of
from pijit.codegen.function import ArrayRef, Function, Llvm, from_parts, i64, part_type, parts_of
from pijit.codegen.llvm import I64, PTR, VOID, module
from pijit.codegen.rules import RULES, Rule
from pijit.errors import CompilerError
from pijit.ir.analysis.control_flow import ControlFlow
from pijit.ir.graph import Exit, Op
from pijit.ir.ops.subroutines import Subroutine, exit_through
from pijit.ir.types import Array, Scalar, Type, width_of


def _by_writer(emitter: Emitter, op: Op, *operands: Any) -> None:
    raise CompilerError("only the writer of a whole graph knows its subroutines")


# A callee may keep a reference to an argument while it runs, so none is on the stack.
RULES["invoke"] = Rule(_by_writer, keeps=True, yields=True)


def _loose_axes(array: Array) -> list[int]:
    return [axis for axis in range(array.ndim) if axis not in array.packed_axes]


def _parameter_types(type: Type) -> list[llvm.Type]:
    if isinstance(type, Array):
        return [PTR, PTR, *[I64] * (type.shape.count(None) + len(_loose_axes(type)))]
    if isinstance(type, Scalar):
        return [part_type(type.dtype)] * (2 if type.dtype.kind == "c" else 1)
    return [PTR]


def _arguments(type: Type, value: Any) -> Sequence[Llvm]:
    if not isinstance(type, Array):
        return parts_of(value)
    sizes = [size for size, known in zip(value.sizes, type.shape, strict=True) if known is None]
    strides = [value.strides[axis] for axis in _loose_axes(type)]
    return [value.owner, value.data, *map(i64, sizes + strides)]


def _parameter(function: Function, type: Type, parts: Iterator[Llvm]) -> Any:
    if not isinstance(type, Array):
        return from_parts(itertools.islice(parts, len(_parameter_types(type))))
    owner, data = next(parts), next(parts)
    sizes = tuple(next(parts) if size is None else size for size in type.shape)
    strides = function.strides(type, sizes, lambda axis: next(parts))
    return ArrayRef(type, owner, data, sizes, strides, 0, "data.input")


def _is_whole(array: ArrayRef) -> bool:
    return isinstance(array.marks, int) and array.marks == abi.WHOLE


def declare(parent: Function, callee: Subroutine) -> Function:
    parameters = [part for value in callee.graph.inputs for part in _parameter_types(value.type)]
    function = parent.child("subroutine", PTR, [PTR, *parameters])
    # The alias regions of one function say nothing of another's.
    function.llvm.attributes.add("noinline")
    return function


class SubroutineEmitter(Emitter):
    """Emits a subroutine's own function, and then any number of calls of it."""

    def __init__(
        self, function: Function, flow: ControlFlow, rules: Mapping[Op, Rule], callee: Subroutine
    ) -> None:
        super().__init__(function, flow, rules, counts_work=False)
        self._callee, (self._results, *given) = callee, function.arguments
        *self._starts, self._width = itertools.accumulate(map(width_of, callee.results), initial=1)
        # The results that may be views, or not all that their owners hold.
        self._partial: set[int] = set()
        self._failures: dict[Exit, module.Block] = {}
        parts = iter(given)
        for value in callee.graph.inputs:
            self.define(value, _parameter(function, value.type, parts))

    def exit_block(self, exit: Exit) -> module.Block:
        if exit not in self._failures:
            self.exits.append(exit)
            self._failures[exit] = self.function.block()
            with self.builder.inside(self._failures[exit]):
                self.builder.invoke("pijit_hold_gil", VOID, [self.function.call])
                self._leave(len(self.exits))
        return self._failures[exit]

    def give(self, results: Sequence[Any]) -> None:
        """In place of a `return`."""
        function = self.function
        for n, (type, result) in enumerate(zip(self._callee.results, results, strict=True)):
            if not isinstance(type, Scalar):
                self.retain(owner_of(result))
            if isinstance(type, Array) and not _is_whole(result):
                self._partial.add(n)
            words.write(function, type, result, self._place(function, self._results, n))
        self._leave(0)

    def _leave(self, status: int) -> None:
        self.function.store(i64(status), self._results)
        self.finish(self._results)

    def _place(self, function: Function, results: Llvm, position: int) -> Llvm:
        return function.offset(results, abi.WORD * self._starts[position])

    def call_from(self, caller: Emitter, op: Op, operands: Sequence[Any]) -> list[Any]:
        function, builder, inputs = caller.function, caller.builder, self._callee.graph.inputs
        results = function.spare(abi.WORD * self._width, "results")
        pairs = zip(inputs, operands, strict=True)
        given = [part for value, operand in pairs for part in _arguments(value.type, operand)]
        caller.checked(builder.call(self.function.llvm, [function.call, results, *given]))
        caller.spend()
        if self.exits:
            status = function.load(I64, results)
            with function.rarely(builder.is_nonzero(status)):
                *others, last = (exit_through(op, exit) for exit in self.exits)
                for number, exit in enumerate(others, 1):
                    is_taken = builder.icmp_signed("==", status, i64(number))
                    function.leave_if(is_taken, caller.exit_block(exit))
                builder.branch(caller.exit_block(last))
        found = []
        for n, value in enumerate(op.results):
            found.append(words.read(function, value.type, self._place(function, results, n)))
            if isinstance(value.type, Array) and n not in self._partial:
                found[-1] = replace(found[-1], marks=abi.WHOLE)
        return found
