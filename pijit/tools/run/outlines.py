"""A first, cheap look at a function's bytecode, since loading the compiler costs too much."""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
from dataclasses import dataclass
from types import CodeType

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_NUMERIC_MODULES = ("np", "numpy", "math", "cmath")
_TEXT_NAMES = frozenset(
    """str repr open split splitlines join strip lstrip rstrip lower upper replace format encode
    decode startswith endswith read readline write loads dumps match search sub findall hexdigest
    """.split()  # noqa: SIM905
)
# On large arrays these take as long in compiled code, which calls the same routines.
_LIBRARY_NAMES = frozenset(
    """@ dot matmul einsum tensordot solve inv svd eig eigh eigvals eigvalsh qr cholesky lstsq pinv
    det fft sort argsort unique median
    """.split()  # noqa: SIM905
)
_ENDS = ("JUMP_FORWARD", "JUMP_BACKWARD", "RETURN_VALUE", "RETURN_CONST", "RAISE_", "RERAISE")
_NAMING = frozenset(dis.hasname)
# How many numeric instructions outweigh one that works on text.
_TEXT_WEIGHT = 3


@dataclass(frozen=True)
class Loop:
    """`members` are the offsets from which a loop can come round again. At each of them a `for`
    loop's iterator is surely on the stack, so the stack's first slot is safe to read.
    """

    header: int
    members: frozenset[int]
    is_for: bool

    def __contains__(self, offset: int) -> bool:
        return offset in self.members


@dataclass(frozen=True)
class Outline:
    """`loops` are outermost first. `turns` maps each place where a turn starts to its header,
    leaving out those under a handler, which would see the frame being ended.

    The counts are of the instructions in loops, or of all if there is no loop.
    """

    loops: tuple[Loop, ...] = ()
    turns: tuple[tuple[int, int], ...] = ()
    arithmetic: int = 0
    text: int = 0
    calls_libraries: bool = False
    is_function: bool = False

    @property
    def is_numeric(self) -> bool:
        return self.arithmetic > _TEXT_WEIGHT * self.text

    @property
    def may_be_compiled(self) -> bool:
        """A function with no arithmetic of its own may drive those that have."""
        return self.is_function and (self.is_numeric or not self.text)

    def outermost_loop(self, offset: int) -> Loop | None:
        return next((loop for loop in self.loops if offset in loop), None)


def _word(instruction: dis.Instruction) -> object:
    return instruction.argval if instruction.opcode in _NAMING else instruction.argrepr


def _is_arithmetic(instruction: dis.Instruction) -> bool:
    word = _word(instruction)
    return word != "[]" if instruction.opname == "BINARY_OP" else word in _NUMERIC_MODULES


def _predecessors(listing: list[dis.Instruction]) -> dict[int, list[int]]:
    found: dict[int, list[int]] = {each.offset: [] for each in listing}
    for each, following in itertools.pairwise(listing):
        if not each.opname.startswith(_ENDS):
            found[following.offset].append(each.offset)
    for each in listing:
        if each.opcode in dis.hasjrel:
            found[each.argval].append(each.offset)
    return found


def _loops(listing: list[dis.Instruction], jumps: list[dis.Instruction]) -> list[Loop]:
    predecessors, loops = _predecessors(listing), []
    for header in {jump.argval for jump in jumps}:
        members, waiting = {header}, [jump.offset for jump in jumps if jump.argval == header]
        while waiting:
            if (offset := waiting.pop()) not in members:
                members.add(offset)
                waiting += predecessors[offset]
        # A handler's jump back into the code that it protects makes no loop.
        is_cycle = any(header in predecessors[offset] for offset in members)
        if is_cycle and 0 not in members:
            first = next(e for e in listing if e.offset >= header and e.opname != "EXTENDED_ARG")
            loops.append(Loop(header, frozenset(members), first.opname == "FOR_ITER"))
    return sorted(loops, key=lambda loop: -len(loop.members))


@functools.lru_cache(maxsize=1024)
def outline(code: CodeType) -> Outline:
    try:
        listing = list(dis.get_instructions(code))
    except ValueError:  # `dis` prints every constant, and a huge integer refuses
        return Outline()
    jumps = [each for each in listing if "JUMP_BACKWARD" in each.opname]
    loops = _loops(listing, jumps)
    headers = {loop.header: loop.header for loop in loops}
    turns = {j.offset: j.argval for j in jumps if j.opname == "JUMP_BACKWARD"} | headers
    for entry in vars(dis.Bytecode(code))["exception_entries"]:
        handled = range(entry.start, entry.end)
        turns = {at: to for at, to in turns.items() if at not in handled and to not in handled}
    hot = [each for each in listing if not loops or any(each.offset in loop for loop in loops)]
    return Outline(
        tuple(loops),
        tuple((offset, header) for offset, header in turns.items() if header in headers),
        sum(map(_is_arithmetic, hot)),
        sum(each.opname == "BUILD_STRING" or _word(each) in _TEXT_NAMES for each in hot),
        any(_word(each) in _LIBRARY_NAMES for each in hot),
        bool(code.co_flags & inspect.CO_OPTIMIZED and not code.co_flags & _SUSPENDS),
    )
