"""Puts an object file into executable memory.

On x86-64 Linux this module does it alone, since the few relocations are simple and loading LLVM
would cost a disk hit more than all the rest. Elsewhere LLVM's own linker does.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import itertools
import mmap
import platform
import re
import struct
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from pijit import abi
from pijit.errors import CompilerError
from pijit.runtime import _native
from pijit.runtime.locking import compile_lock

LINKS_ALONE = sys.platform == "linux" and platform.machine() == "x86_64"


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


def link(image: bytes, names: Sequence[str]) -> Code:
    if LINKS_ALONE:
        return link_elf(image, names)
    with compile_lock():
        return link_with_llvm(image, names)


@functools.cache
def _library(module: str | None) -> ctypes.CDLL:
    return ctypes.CDLL(module and importlib.import_module(module).__file__, use_errno=True)


@functools.cache
def _resolve(name: str) -> int:
    """A symbol of the extension, of NumPy's random distributions, or else of the process."""
    if name in _native.symbols:
        return _native.symbols[name]
    library = _library("numpy.random._generator" if name.startswith("random_") else None)
    try:
        return ctypes.cast(library[name], ctypes.c_void_p).value or 0
    except AttributeError:
        raise CompilerError(f"generated code needs the missing symbol {name}") from None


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
_ABSOLUTE, _RELATIVE, _THROUGH_STUB, _THROUGH_TABLE = 1, 2, 4, (9, 41, 42)
# Each symbol has a stub that jumps through the address that follows it.
_STUB, _STUB_SIZE = b"\xff\x25\x02\x00\x00\x00\xcc\xcc", 16


def link_elf(image: bytes, names: Sequence[str]) -> Code:
    (table,), (count,) = struct.unpack_from("Q", image, 40), struct.unpack_from("H", image, 60)
    sections = [
        _Section(*struct.unpack_from("IIQQQQIIQQ", image, table + 64 * n)) for n in range(count)
    ]

    def content(section: _Section) -> bytes:
        return image[section.offset : section.offset + section.size]

    symbol_table = next(section for section in sections if section.kind == _SYMBOL_TABLE)
    symbols = list(struct.iter_unpack("IBBHQQ", content(symbol_table)))
    strings = content(sections[symbol_table.link])
    starts, code_size, size = _lay_out(sections, _STUB_SIZE * len(symbols))
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for number, start in starts.items():
        if sections[number].kind != _ZEROS:
            memory[start : start + sections[number].size] = content(sections[number])

    addresses, named = [], {}
    for number, (name_at, _, _, home, value, _) in enumerate(symbols):
        name = strings[name_at : strings.index(0, name_at)].decode()
        is_foreign = not home and name not in ("", "_GLOBAL_OFFSET_TABLE_")
        named[name] = _resolve(name) if is_foreign else base + starts.get(home, 0) + value
        addresses.append(named[name])
        struct.pack_into("8sQ", memory, _STUB_SIZE * number, _STUB, named[name])

    for section in (s for s in sections if s.kind == _RELOCATIONS and s.info in starts):
        for offset, kind, symbol, addend in struct.iter_unpack("QIIq", content(section)):
            place, target = starts[section.info] + offset, addresses[symbol]
            if kind == _ABSOLUTE:
                struct.pack_into("Q", memory, place, target + addend)
                continue
            if kind in _THROUGH_TABLE:
                target = base + _STUB_SIZE * symbol + len(_STUB)
            elif kind == _THROUGH_STUB and abs(target - base) > 1 << 30:
                target = base + _STUB_SIZE * symbol
            elif kind not in (_RELATIVE, _THROUGH_STUB):
                raise CompilerError(f"the linker does not know relocation type {kind}")
            struct.pack_into("i", memory, place, target + addend - base - place)

    span = ctypes.c_void_p(base), ctypes.c_size_t(code_size)
    if _library(None).mprotect(*span, mmap.PROT_READ | mmap.PROT_EXEC):
        raise CompilerError(f"memory cannot be made executable (errno {ctypes.get_errno()})")
    return Code(tuple(named[name] for name in names), memory)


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


_library_numbers = itertools.count()


@functools.cache
def _llvm_linker() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.create_lljit_compiler()


def link_with_llvm(image: bytes, names: Sequence[str]) -> Code:
    from llvmlite import binding

    builder = binding.JITLibraryBuilder().add_object_img(image).add_current_process()
    for name in {*_native.symbols, *map(bytes.decode, re.findall(rb"random_\w+(?=\0)", image))}:
        builder.import_symbol(name, _resolve(name))
    for name in names:
        builder.export_symbol(name)
    library = builder.link(_llvm_linker(), f"pijit{next(_library_numbers)}")
    return Code(tuple(library[name] for name in names), library)
