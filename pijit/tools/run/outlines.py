"""A first, cheap look at a function's bytecode, since loading the compiler costs too much."""

from __future__ import annotations

import dis
import inspect
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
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
_VARIABLE_ACCESS = re.compile("(LOAD|STORE)_(?:FAST|NAME|GLOBAL|DEREF)")
_CONSTANT_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT")
# How many numeric instructions outweigh one that works on text.
_TEXT_WEIGHT = 3


@dataclass(frozen=True)
class Mix:
    """What some instructions do.

    `loaded` has a variable for each time that it is read, and `operands` for each time that an
    operator reads or sets it. `callees` maps a call's offset to the variable that its expression
    starts with, and `always_called` has those of the calls that no branch skips.
    """

    arithmetic: int = 0
    text: int = 0
    calls_libraries: bool = False
    loaded: tuple[str, ...] = ()
    stored: frozenset[str] = frozenset()
    operands: tuple[str, ...] = ()
    callees: dict[int, str] = field(default_factory=dict)
    always_called: tuple[str, ...] = ()

    def outweighs(self, others: float) -> bool:
        """Whether the arithmetic counts for more than the text and so many other slow steps."""
        return self.arithmetic > _TEXT_WEIGHT * (self.text + others)

    @property
    def is_numeric(self) -> bool:
        return self.outweighs(0)

    @property
    def may_be_compiled(self) -> bool:
        """Code with no arithmetic of its own may drive functions that have."""
        return self.is_numeric or not self.text


@dataclass(frozen=True)
class Loop:
    """`members` are the offsets from which a loop can come round again. At each of them a `for`
    loop's iterator is surely on the stack, so the stack's first slot is safe to read.
    """

    header: int
    members: frozenset[int]
    is_for: bool
    mix: Mix

    def __contains__(self, offset: int) -> bool:
        return offset in self.members


@dataclass(frozen=True)
class Outline:
    """`loops` are outermost first. `back_edges` maps each place where an iteration starts to its
    header, leaving out those under a handler, which would see the frame being ended.

    `mix` is of all the instructions, and `is_numeric` judges those in loops, if there are any.
    """

    loops: tuple[Loop, ...] = ()
    back_edges: tuple[tuple[int, int], ...] = ()
    mix: Mix = Mix()
    is_function: bool = False

    @property
    def is_numeric(self) -> bool:
        return any(mix.is_numeric for mix in [loop.mix for loop in self.loops] or [self.mix])

    def outermost_loop(self, offset: int) -> Loop | None:
        return next((loop for loop in self.loops if offset in loop), None)

    def mix_at(self, offset: int) -> Mix:
        """That of the innermost loop."""
        return next((loop.mix for loop in reversed(self.loops) if offset in loop), self.mix)


def slot_names(code: CodeType) -> tuple[str, ...]:
    """A frame's locals, in CPython's order."""
    cells = (name for name in code.co_cellvars if name not in code.co_varnames)
    return (*code.co_varnames, *cells, *code.co_freevars)


def _word(instruction: dis.Instruction) -> object:
    return instruction.argval if instruction.opcode in _NAMING else instruction.argrepr


def _is_arithmetic(instruction: dis.Instruction) -> bool:
    word = _word(instruction)
    return word != "[]" if instruction.opname == "BINARY_OP" else word in _NUMERIC_MODULES


def _is_text(instruction: dis.Instruction) -> bool:
    if instruction.opname == "LOAD_CONST":
        return type(instruction.argval) is str and "%" in instruction.argval
    return instruction.opname == "BUILD_STRING" or _word(instruction) in _TEXT_NAMES


def _accesses(instruction: dis.Instruction) -> list[tuple[str, str]]:
    """LOAD or STORE, and the variable. From 3.13 one instruction may make two accesses."""
    kinds, value = _VARIABLE_ACCESS.findall(instruction.opname), instruction.argval
    return list(zip(kinds, value if isinstance(value, tuple) else (value,), strict=False))


def _operands(listing: list[dis.Instruction]) -> Iterator[str]:
    loaded: list[str | None] = []
    for each, following in itertools.pairwise(listing):
        if each.opname == "BINARY_OP" and each.argrepr != "[]":
            yield from filter(None, loaded[-2:])
            yield from (name for kind, name in _accesses(following)[:1] if kind == "STORE")
        if not _accesses(each):
            loaded = [*loaded, None] if each.opname in _CONSTANT_LOADS else []
        for kind, name in _accesses(each):
            loaded = [*loaded, name] if kind == "LOAD" else []


def _callees(listing: list[dis.Instruction]) -> Iterator[tuple[int, str]]:
    variable_at = {}
    for each in listing:
        start = each.positions and (each.positions.lineno, each.positions.col_offset)
        if accesses := _accesses(each):
            variable_at[start] = accesses[0][1]
        elif each.opname.startswith(("CALL", "PRECALL")) and start in variable_at:
            yield each.offset, variable_at[start]


def _mix(listing: list[dis.Instruction]) -> Mix:
    callees, offsets = dict(_callees(listing)), {each.offset for each in listing}
    branches = (each for each in listing if "_IF_" in each.opname and each.argval in offsets)
    skipped = [range(each.offset, each.argval) for each in branches]
    # From 3.12 a branch may instead skip a jump to the next iteration.
    leaps = [each.offset for each in listing[:-1] if each.opname == "JUMP_BACKWARD"]
    skipped += [range(offset, listing[-1].offset) for offset in leaps]
    calls = (each.offset for each in listing if each.offset in callees and each.opname != "PRECALL")
    accesses = [access for each in listing for access in _accesses(each)]
    return Mix(
        sum(map(_is_arithmetic, listing)),
        sum(map(_is_text, listing)),
        any(_word(each) in _LIBRARY_NAMES for each in listing),
        tuple(name for kind, name in accesses if kind == "LOAD"),
        frozenset(name for kind, name in accesses if kind == "STORE"),
        tuple(_operands(listing)),
        callees,
        tuple(callees[at] for at in calls if not any(at in each for each in skipped)),
    )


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
            mix = _mix([each for each in listing if each.offset in members])
            loops.append(Loop(header, frozenset(members), first.opname == "FOR_ITER", mix))
    return sorted(loops, key=lambda loop: -len(loop.members))


# Keyed by identity: hashing a module's code walks all of its functions.
_OUTLINES: dict[int, tuple[CodeType, Outline]] = {}
_MOST_OUTLINES = 1024


def outline(code: CodeType) -> Outline:
    if (known := _OUTLINES.get(id(code))) is None:
        if len(_OUTLINES) > _MOST_OUTLINES:
            _OUTLINES.clear()
        known = _OUTLINES[id(code)] = code, _outline(code)
    return known[1]


def _outline(code: CodeType) -> Outline:
    try:
        listing = list(dis.get_instructions(code))
    except ValueError:  # `dis` prints every constant, and a huge integer refuses
        return Outline()
    jumps = [each for each in listing if "JUMP_BACKWARD" in each.opname]
    loops = _loops(listing, jumps)
    headers = {loop.header: loop.header for loop in loops}
    back_edges = {j.offset: j.argval for j in jumps if j.opname == "JUMP_BACKWARD"} | headers
    for entry in vars(dis.Bytecode(code))["exception_entries"]:
        handled = range(entry.start, entry.end)
        back_edges = {
            at: to for at, to in back_edges.items() if at not in handled and to not in handled
        }
    return Outline(
        tuple(loops),
        tuple((offset, header) for offset, header in back_edges.items() if header in headers),
        _mix(listing),
        bool(code.co_flags & inspect.CO_OPTIMIZED and not code.co_flags & _SUSPENDS),
    )
