"""Turns a code object into version-neutral instructions."""

from __future__ import annotations

import collections
import dis
import functools
import inspect
import weakref
import zlib
from types import CodeType

from pijit.bytecode import versions
from pijit.bytecode.instructions import Instruction, Opcode
from pijit.bytecode.start import parameters_of
from pijit.bytecode.translate import Piece, Source, translate
from pijit.bytecode.versions import Real
from pijit.errors import Error
from pijit.records import dataclass


class DecodeError(Error):
    """A code object is of a form that pijit cannot take apart, so it has to run as it is."""


@dataclass(frozen=True)
class Handler:
    """Where an exception goes, the stack depth kept, and whether the raising offset is pushed."""

    target: int
    depth: int
    pushes_offset: bool


@dataclass(frozen=True)
class Step:
    """How CPython runs one instruction. A jump among `real` goes to the step `jump`."""

    real: tuple[Real, ...]
    position: dis.Positions | None = None
    handler: Handler | None = None
    jump: int | None = None


@dataclass(frozen=True, eq=False)
class Decoded:
    """`parameters` are in frame order, *args and **kwargs last. `steps` match `instructions`."""

    code: CodeType
    instructions: tuple[Instruction, ...]
    steps: tuple[Step, ...]
    parameters: tuple[str, ...]
    free: tuple[str, ...]

    @functools.cached_property
    def name(self) -> str:
        """The code's name in sites: the same in every process, and new if the code is edited."""
        code = self.code
        shape = code.co_code + code.co_linetable + ascii((code.co_names, self.slots)).encode()
        return f"{code.co_filename}:{code.co_firstlineno}:{code.co_qualname}:{zlib.crc32(shape):x}"

    @property
    def slots(self) -> tuple[str, ...]:
        return _slots(self.code)

    @property
    def suspends(self) -> bool:
        """Whether this is a generator or a coroutine."""
        kinds = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
        return bool(self.code.co_flags & kinds)


# Keyed by identity, because code objects from different files can be equal.
_DECODED: weakref.WeakValueDictionary[int, Decoded] = weakref.WeakValueDictionary()
_RECENT: collections.deque[Decoded] = collections.deque(maxlen=512)


def decode(code: CodeType) -> Decoded:
    """The same object for the same code while it is in use. Raises DecodeError."""
    decoded = _DECODED.get(id(code))
    if decoded is None:
        decoded = _DECODED[id(code)] = _decode(code)
        _RECENT.append(decoded)
    return decoded


def register(decoded: Decoded) -> None:
    """Make `decode` give this for its code, for as long as the caller keeps it."""
    _DECODED[id(decoded.code)] = decoded


def index_of(code: CodeType, offset: int) -> int:
    """The index of the instruction that a frame at this offset is about to run."""
    return _split(code)[1][offset]


def _slots(code: CodeType) -> tuple[str, ...]:
    """The names of a frame's locals, in CPython's order."""
    cells = (name for name in code.co_cellvars if name not in code.co_varnames)
    return (*code.co_varnames, *cells, *code.co_freevars)


def _split(code: CodeType) -> tuple[list[tuple[Piece, dis.Instruction]], dict[int, int]]:
    """Each piece with the instruction it came from, and the first piece at or after each offset."""
    try:
        everything = list(dis.get_instructions(code))
    except ValueError as error:  # `dis` prints every constant, and a huge integer refuses
        raise DecodeError(f"{code.co_qualname} cannot be disassembled: {error}") from error
    listing = [each for each in everything if each.opname != "EXTENDED_ARG"]
    pieces: list[tuple[Piece, dis.Instruction]] = []
    index_at, position = {}, 0
    for each in everything:
        index_at[each.offset] = len(pieces)
        if each.opname != "EXTENDED_ARG":
            pieces += [(piece, each) for piece in translate(Source(code, listing, position))]
            position += 1
    return pieces, index_at


def _handlers(code: CodeType, index_at: dict[int, int]) -> dict[int, Handler]:
    """The handler of each offset that has one."""
    handlers: dict[int, Handler] = {}
    for entry in vars(dis.Bytecode(code))["exception_entries"]:
        handler = Handler(index_at[entry.target], entry.depth, entry.lasti)
        handlers |= dict.fromkeys(range(entry.start, entry.end, 2), handler)
    return handlers


def _is_handled(steps: list[Step], handler: Handler | None) -> bool:
    """Whether a user's handler is reached. Generators and comprehensions have hidden ones."""
    seen = set()
    while handler is not None and handler not in seen:
        if Real("PUSH_EXC_INFO") in steps[handler.target].real:
            return True
        seen.add(handler)
        handler = steps[handler.target].handler
    return False


def _decode(code: CodeType) -> Decoded:
    if not code.co_flags & inspect.CO_OPTIMIZED:
        raise DecodeError(f"{code.co_qualname} is the body of a module or a class")
    if len(set(_slots(code))) != len(_slots(code)):
        raise DecodeError(f"a comprehension in {code.co_qualname} reuses a free variable's name")
    pieces, index_at = _split(code)
    handlers = _handlers(code, index_at)
    steps = []
    for piece, origin in pieces:
        jumps = any(real.name in versions.JUMPS for real in piece.real)
        jump = index_at[origin.argval] if jumps else None
        steps.append(Step(piece.real, origin.positions, handlers.get(origin.offset), jump))
    handled = {handler: _is_handled(steps, handler) for handler in {None, *handlers.values()}}

    instructions, line = [], code.co_firstlineno
    for (piece, _), step in zip(pieces, steps, strict=True):
        line = (step.position and step.position.lineno) or line
        target = step.jump
        if piece.opcode is Opcode.FOR_ITER and target is not None and versions.has("END_FOR"):
            target += 1
        is_handled = handled[step.handler]
        instructions.append(Instruction(piece.opcode, piece.arg, line, target, is_handled))
    return Decoded(code, tuple(instructions), tuple(steps), parameters_of(code), code.co_freevars)
