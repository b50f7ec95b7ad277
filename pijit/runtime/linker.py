"""Puts an object file into executable memory.

The objects are ELF on every system, and their few relocations are simple. Loading LLVM for its own
linker would cost a disk hit more than all the rest. That linker also maps code and constants apart,
and aborts the process if a large array comes to lie between them.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import mmap
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from pijit import abi, platforms
from pijit.errors import CompilerError
from pijit.runtime import _native
from pijit.runtime.relocations import ARCHITECTURES, STUB_SIZE, Relocation


class Code:
    """The addresses of the symbols that were asked for, valid while `memory` lives."""

    def __init__(self, addresses: tuple[int, ...], memory: object) -> None:
        self.addresses, self.memory = addresses, memory


class Source(NamedTuple):
    """Compressed LLVM text, the cache's key for its optimised code, and the time that takes."""

    llvm: bytes
    key: str
    seconds: float


class MachineCode(NamedTuple):
    """An object file that holds no address, and the objects that its code names by position.

    Baseline code, which LLVM has not optimised, comes with its `source`.
    """

    image: bytes
    objects: tuple[Any, ...]
    source: Source | None = None

    def link(self) -> Code:
        return link(self.image, (abi.ENTRY, abi.INPUT_COUNT))

    def load(self) -> _native.Executable:
        """The code is freed when the executable dies."""
        code = self.link()
        entry, input_count = code.addresses
        return _native.Executable(entry, input_count, self.objects, code)


@functools.cache
def _distributions() -> ctypes.CDLL:
    return ctypes.CDLL(importlib.import_module("numpy.random._generator").__file__)


@functools.cache
def _resolve(name: str) -> int:
    """A symbol of the extension, of NumPy's random distributions, or else of the process."""
    if name.startswith("random_"):
        address = ctypes.cast(getattr(_distributions(), name, 0), ctypes.c_void_p).value
    else:
        address = _native.symbols.get(name) or platforms.c_function(name)
    if not address:
        raise CompilerError(f"generated code needs the missing symbol {name}")
    return address


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


_SYMBOL_TABLE, _RELOCATIONS, _ZEROS = 2, 4, 8
_WRITTEN, _LOADED = 1, 2


def link(image: bytes, names: Sequence[str]) -> Code:
    architecture = ARCHITECTURES[struct.unpack_from("H", image, 18)[0]]
    (table,), (count,) = struct.unpack_from("Q", image, 40), struct.unpack_from("H", image, 60)
    sections = [
        _Section(*struct.unpack_from("IIQQQQIIQQ", image, table + 64 * n)) for n in range(count)
    ]

    def content(section: _Section) -> bytes:
        return image[section.offset : section.offset + section.size]

    symbol_table = next(section for section in sections if section.kind == _SYMBOL_TABLE)
    symbols = list(struct.iter_unpack("IBBHQQ", content(symbol_table)))
    strings = content(sections[symbol_table.link])
    starts, code_size, size = _lay_out(sections, STUB_SIZE * len(symbols))
    memory, (pages, base) = bytearray(size), _native.map_pages(size)
    for number, start in starts.items():
        if sections[number].kind != _ZEROS:
            memory[start : start + sections[number].size] = content(sections[number])

    addresses, named = [], {}
    for number, (name_at, _, _, home, value, _) in enumerate(symbols):
        name = strings[name_at : strings.index(0, name_at)].decode()
        is_foreign = not home and name not in ("", "_GLOBAL_OFFSET_TABLE_")
        named[name] = _resolve(name) if is_foreign else base + starts.get(home, 0) + value
        addresses.append(named[name])
        struct.pack_into("8sQ", memory, STUB_SIZE * number, architecture.stub, named[name])

    for section in (s for s in sections if s.kind == _RELOCATIONS and s.info in starts):
        for offset, kind, symbol, addend in struct.iter_unpack("QIIq", content(section)):
            at, stub = starts[section.info] + offset, base + STUB_SIZE * symbol
            relocation = Relocation(kind, addend, base + at, addresses[symbol], stub)
            patch = architecture.relocate(relocation, int.from_bytes(memory[at : at + 4], "little"))
            memory[at : at + len(patch)] = patch

    try:
        _native.fill_pages(pages, memory, code_size)
    except OSError as error:
        raise CompilerError(f"memory cannot be made executable: {error}") from None
    return Code(tuple(named[name] for name in names), pages)


def _lay_out(sections: list[_Section], end: int) -> tuple[dict[int, int], int, int]:
    """Where each loaded section starts, where the read-only pages end, and where all do."""
    starts, ends = {}, []
    for flags in (_LOADED, _LOADED | _WRITTEN):
        for number, section in enumerate(sections):
            if section.flags & (_LOADED | _WRITTEN) == flags:
                starts[number] = end + -end % (section.alignment or 1)
                end = starts[number] + section.size
        ends.append(end := end + -end % mmap.PAGESIZE)
    return starts, ends[0], ends[1]
