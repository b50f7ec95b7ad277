"""How the linker writes an address into x86-64 and AArch64 code.

Each symbol has a stub, which jumps through the address that follows it. So a call reaches any
distance, and that address also serves as the symbol's entry in the global offset table.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import NamedTuple

from pijit.errors import CompilerError

STUB_SIZE, _ENTRY_AT = 16, 8


class Relocation(NamedTuple):
    """The last three are addresses."""

    kind: int
    addend: int
    place: int
    symbol: int
    stub: int


def _unknown(kind: int) -> CompilerError:
    return CompilerError(f"the linker does not know relocation type {kind}")


_X86_ABSOLUTE, _X86_RELATIVE, _X86_CALL, _X86_THROUGH_TABLE = 1, 2, 4, (9, 41, 42)


def _x86_64(relocation: Relocation, old: int) -> bytes:
    kind, addend, place, target, stub = relocation
    if kind == _X86_ABSOLUTE:
        return struct.pack("Q", target + addend)
    if kind in _X86_THROUGH_TABLE:
        target = stub + _ENTRY_AT
    elif kind == _X86_CALL and abs(target - place) > 1 << 30:
        target = stub
    elif kind not in (_X86_RELATIVE, _X86_CALL):
        raise _unknown(kind)
    return struct.pack("i", target + addend - place)


_ARM_ABSOLUTE, _ARM_RELATIVE, _ARM_BRANCHES = 257, {260: "q", 261: "i"}, (282, 283)
_ARM_PAGE, _ARM_TABLE_PAGE, _ARM_TABLE_OFFSET = 275, 311, 312
# An `add`, load or store takes the place within a page, in units of this many bytes.
_ARM_OFFSET_UNITS = {277: 1, 278: 1, 284: 2, 285: 4, 286: 8, 299: 16, _ARM_TABLE_OFFSET: 8}


def _signed(number: int, bits: int) -> int:
    if not -(1 << bits - 1) <= number < 1 << bits - 1:
        raise CompilerError("a relocation does not reach its symbol")
    return number % (1 << bits)


def _aarch64(relocation: Relocation, old: int) -> bytes:
    kind, addend, place, target, stub = relocation
    if kind in (_ARM_TABLE_PAGE, _ARM_TABLE_OFFSET):
        target = stub + _ENTRY_AT
    elif kind in _ARM_BRANCHES and abs(target - place) > 1 << 26:
        target = stub
    target += addend
    if kind == _ARM_ABSOLUTE:
        return struct.pack("Q", target)
    if kind in _ARM_RELATIVE:
        return struct.pack(_ARM_RELATIVE[kind], target - place)
    if kind in _ARM_BRANCHES:
        field = _signed((target - place) // 4, 26)
    elif kind in (_ARM_PAGE, _ARM_TABLE_PAGE):
        high, low = divmod(_signed((target >> 12) - (place >> 12), 21), 4)
        field = low << 29 | high << 5
    elif kind in _ARM_OFFSET_UNITS:
        field = target % 4096 // _ARM_OFFSET_UNITS[kind] << 10
    else:
        raise _unknown(kind)
    return struct.pack("I", old | field)


class Architecture(NamedTuple):
    """`relocate` is given the four bytes at the place, and gives those to put there."""

    stub: bytes
    relocate: Callable[[Relocation, int], bytes]


# By ELF's number for the machine.
ARCHITECTURES = {
    62: Architecture(b"\xff\x25\x02\x00\x00\x00\xcc\xcc", _x86_64),  # jmp [rip + 2]
    183: Architecture(struct.pack("2I", 0x58000050, 0xD61F0200), _aarch64),  # ldr x16, 8; br x16
}
