"""Keeps in memory the words that many exits hand over, so that each exit passes only the rest.

Exits are most of LLVM's work on scalar code: each has an argument for every live value, and keeps
all of them in the register allocator's care. But most of those values are the same at many exits.
Such a word is stored once, where it is defined, and the exits' tables say where it lies.

    %n = load ...                         %n = load ...;  store %n, %kept[0]
    loop: exit(table1, %n, %i)      =>    loop: exit(table1, %kept, %i)
          exit(table2, %n, %j)                  exit(table2, %kept, %j)

A definition dominates its uses, so the slot holds the very value that the exit would have passed.
A word is stored only if that is done seldom: outside the exit's loop, or else for many exits.
"""

from __future__ import annotations

from collections import Counter

from pijit import abi
from pijit.codegen import llvm
from pijit.codegen.function import Function, Llvm
from pijit.codegen.llvm import I64, PTR
from pijit.codegen.llvm.module import Block, Instruction
from pijit.ir.analysis.control_flow import Loop

# How many exits must need a word before it is stored, if they are in the loop that defines it.
_USES_IN_ONE_LOOP = 6


class KeptWords:
    """`loop` is the innermost loop around what is being emitted."""

    def __init__(self, function: Function) -> None:
        self._function, self.memory = function, llvm.Value(PTR, "%kept")
        self.loop: Loop | None = None
        self._loop_of: dict[Block, Loop | None] = {}
        self._uses: Counter[str] = Counter()
        self._slots: dict[str, int] = {}

    def note_block(self) -> None:
        """The current block is on the graph's main path, and not inside one op's own code."""
        self._loop_of[self._function.builder.block] = self.loop

    def slot_of(self, word: Llvm) -> int | None:
        """For an exit that needs the word. None if the exit must pass it."""
        if not (isinstance(word, Instruction) and word.block in self._loop_of):
            return None
        self._uses[word.name] += 1
        if word.name not in self._slots and self._is_worth_storing(word):
            function, slot = self._function, self._slots.setdefault(word.name, len(self._slots))
            with function.builder.inside(word.block):
                function.store(word, function.offset(self.memory, abi.WORD * slot), "frame")
        return self._slots.get(word.name)

    def _is_worth_storing(self, word: Instruction) -> bool:
        home = self._loop_of[word.block]
        if home is self.loop:
            return self._uses[word.name] >= (_USES_IN_ONE_LOOP if home else 2)
        return home is None or (self.loop is not None and self.loop.header in home)

    def close(self) -> None:
        if self._slots:
            memory = llvm.array(I64, len(self._slots))
            self._function.prologue.define_first(self.memory, "alloca", memory)
