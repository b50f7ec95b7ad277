"""Rematerialisation for the cold path of vector code, so that the hot path keeps nothing for it.

To tell which errors happened, the cold path needs the operands and result of every op. Holding them
all until the test would spill most of them. So it is given only the addresses of what was loaded,
and a table of recipes from which C computes the rest again (`runtime/c/ufuncs.c`).

    %x = load %p;  %a = fmul %x, %x;  %b = fadd %a, %e
    if isnan(%b - %b): cold path(%p, %e, [load, multiply 0 0, add 1 2])

That is sound because these ops are correctly rounded, in C as in LLVM, and because whoever records
a load tests for errors, or forgets the load, before the next store. Any other value is held.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable

from pijit import abi
from pijit.codegen.function import Function, Int, i64
from pijit.codegen.math import simd
from pijit.codegen.math.simd import Value
from pijit.codegen.math.terms import Term


class Formula(enum.IntEnum):
    LOAD = 0
    ADD = enum.auto()
    SUBTRACT = enum.auto()
    MULTIPLY = enum.auto()
    DIVIDE = enum.auto()
    NEGATIVE = enum.auto()
    ABSOLUTE = enum.auto()
    SQRT = enum.auto()


EMITTERS: dict[Formula, Callable[..., Term]] = {
    Formula.ADD: Term.__add__,
    Formula.SUBTRACT: Term.__sub__,
    Formula.MULTIPLY: Term.__mul__,
    Formula.DIVIDE: Term.__truediv__,
    Formula.NEGATIVE: Term.__neg__,
    Formula.ABSOLUTE: Term.__abs__,
    Formula.SQRT: Term.sqrt,
}

# For each vector that is still in memory, what emits the address of its first lane and its stride.
Loads = dict[Value, Callable[[], tuple[Value, Int]]]
Recipes = dict[Value, tuple[Formula, tuple[Term, ...]]]

# The slot of a load starts with two words.
LEAST_SLOT_BYTES = 2 * abi.WORD


class Slots:
    """Numbers some vectors of one dtype, and all that they are recomputed from."""

    def __init__(self, terms: Iterable[Term], recipes: Recipes, loads: Loads) -> None:
        self.numbers: dict[Value, int] = {}
        self.rows: list[tuple[int, int, int, int]] = []
        self.held: list[Term] = []
        self._recipes, self._loads = recipes, loads
        for term in terms:
            self._add(term)

    def _add(self, term: Term) -> int:
        if term.value not in self.numbers:
            formula, operands = self._recipes.get(term.value, (Formula.LOAD, ()))
            sources = [self._add(operand) for operand in operands] or [0]
            number = self.numbers[term.value] = len(self.numbers)
            if operands or term.value in self._loads:
                self.rows.append((formula, number, sources[0], sources[-1]))
            else:
                self.held.append(term)
        return self.numbers[term.value]

    def stage(self, function: Function, slot_bytes: int) -> Value:
        """Memory in which the slots of held values are filled, and those of loads say where."""
        # C reads 16 bytes at a time, so the last slot is padded.
        nbytes = len(self.numbers) * slot_bytes + 16
        memory = function.spare(
            1 << (nbytes - 1).bit_length(), "steps", function.target.vector_bytes
        )
        for term in self.held:
            slot = function.offset(memory, self.numbers[term.value] * slot_bytes)
            simd.store(function.builder, term.value, slot, term.dtype)
        for value, number in self.numbers.items():
            if value in self._loads:
                pointer, stride = self._loads[value]()
                function.store(pointer, function.offset(memory, number * slot_bytes))
                function.store(i64(stride), function.offset(memory, number * slot_bytes + abi.WORD))
        return memory
