"""Values as 8-byte words in memory, and the forms by which C reads them (see support.h)."""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Sequence
from typing import Any

from pijit import abi
from pijit.codegen.exit_words import KeptWords
from pijit.codegen.function import ArrayRef, Function, Int, Llvm, i64, part_type, parts_of
from pijit.codegen.llvm import F64, I32, I64, PTR, VOID
from pijit.ir.types import Array, DType, Record, Scalar, Type

OWNER, ARRAY, VIEW, REPEAT, CONSTANT, TUPLE, ORIGIN, WHOLE = map(ord, "oav=k(iw")
_NEXT_WORD, _NEXT_DOUBLE = -(1 << 31), 1 - (1 << 31)
_FIRST_KEPT, _LEAST_LITERAL = 2 - (1 << 31), -(1 << 30)


def form_table(function: Function, form: Sequence[int]) -> Llvm:
    return function.module.table(struct.pack(f"{len(form)}i", *form))


def form_of(type: Type, letter: str = "n") -> list[int]:
    if isinstance(type, Scalar):
        return [ord(letter), type.dtype.num]
    if isinstance(type, Array):
        return [ARRAY, type.dtype.num, type.ndim, int(type.writeable)]
    return [OWNER]


def record_form(record: Record) -> list[int]:
    fields = iter(record.fields)
    open_tuples: list[list[list[int]]] = [[]]  # the forms of each one's items so far
    for letter in record.form:
        if letter == "(":
            open_tuples.append([])
        elif letter == ")":
            items = open_tuples.pop()
            open_tuples[-1].append([TUPLE, len(items), *itertools.chain(*items)])
        elif letter in "iw":
            open_tuples[-1][-1].insert(0, ORIGIN if letter == "i" else WHOLE)
        else:
            open_tuples[-1].append(form_of(next(fields), letter))
        if letter in "eiw":
            next(fields)
    return open_tuples[0][0]


def widened(function: Function, dtype: DType, value: Llvm) -> Llvm:
    """A bool or integer as a whole word."""
    return (function.builder.sext if dtype.kind == "i" else function.builder.zext)(value, I64)


def split(function: Function, type: Type, value: Any) -> list[Int]:
    """A value's words: Python ints, pointers, i64s and doubles."""
    builder = function.builder
    if isinstance(type, Array):
        return [value.owner or 0, value.marks, value.data, *value.sizes, *value.strides]
    if not isinstance(type, Scalar):
        return [value]
    if type.dtype.kind not in "fc":
        return [widened(function, type.dtype, value)]
    if type.dtype.char in "dD":
        return list(parts_of(value))
    low, *high = (builder.zext(builder.bitcast(part, I32), I64) for part in parts_of(value))
    return [builder.or_(low, builder.shl(high[0], i64(32))) if high else low]


def pass_words(
    function: Function,
    name: str,
    leading: Sequence[Llvm],
    form: Sequence[int],
    words: Sequence[Int],
    kept: KeptWords | None = None,
) -> Llvm:
    """Call a C function that boxes words. Those that are not static become variadic arguments,
    which cost LLVM far less time than stores would, unless they are `kept` in memory already."""
    template, given, reads_kept = [len(words)], [], False
    for word in words:
        if isinstance(word, int) and _LEAST_LITERAL <= word < 1 << 31:
            template.append(word)
        elif kept and (slot := kept.slot_of(word)) is not None:
            given += [] if reads_kept else [kept.memory]
            template.append(_FIRST_KEPT + slot)
            reads_kept = True
        else:
            given.append(i64(word))
            template.append(_NEXT_DOUBLE if given[-1].type == F64 else _NEXT_WORD)
    fixed = [function.call, *leading, form_table(function, [*template, *form])]
    traits = ["cold"] if name == "pijit_exit" else []
    if name != "pijit_exit":  # which does so itself
        function.hold_gil()
    return function.builder.invoke(name, PTR, fixed + given, traits, len(fixed))


def write_words(function: Function, words: Sequence[Int], pointer: Llvm, region: str = "") -> None:
    for position, word in enumerate(words):
        function.store(i64(word), function.offset(pointer, abi.WORD * position), region)


def write(function: Function, type: Type, value: Any, pointer: Llvm, region: str = "") -> None:
    if isinstance(type, Scalar) and type.dtype.kind in "fc":
        function.store_scalar(type.dtype, value, pointer, region)
    else:
        write_words(function, split(function, type, value), pointer, region)


def read(function: Function, type: Type, pointer: Llvm, region: str = "") -> Any:
    def word(position: int, kind: Any = I64) -> Llvm:
        return function.field(kind, pointer, abi.WORD * position, region)

    if isinstance(type, Array):
        sizes = tuple(word(3 + axis) if n is None else n for axis, n in enumerate(type.shape))
        strides = function.strides(type, sizes, lambda axis: word(3 + type.ndim + axis))
        return ArrayRef(type, word(0, PTR), word(2, PTR), sizes, strides, word(1))
    if not isinstance(type, Scalar):
        return word(0, PTR)
    if type.dtype.kind in "fc":
        return function.load_scalar(type.dtype, pointer, region)
    return function.builder.trunc(word(0), part_type(type.dtype))


def read_ndarray(function: Function, type: Array, owner: Llvm, region: str = "data") -> ArrayRef:
    """An ndarray that is known to have this type."""

    @functools.cache
    def field(offset: int) -> Llvm:
        return function.field(PTR, owner, offset, "object.array")

    def number(offset: int, axis: int) -> Llvm:
        return function.field(I64, field(offset), abi.WORD * axis, "object.array")

    sizes = tuple(
        function.bounded(number(abi.ARRAY_SIZES, axis), 60) if size is None else size
        for axis, size in enumerate(type.shape)
    )
    strides = function.strides(type, sizes, functools.partial(number, abi.ARRAY_STRIDES))
    return ArrayRef(type, owner, field(abi.ARRAY_DATA), sizes, strides, abi.WHOLE, region)


def read_object(function: Function, type: Type, value: Llvm, region: str = "data") -> Any:
    """The machine value of an object that is known to suit the type."""
    if isinstance(type, Array):
        return read_ndarray(function, type, value, region)
    if not isinstance(type, Scalar):
        return value
    slot = function.alloca(I64, 2)
    function.invoke("pijit_read_scalar", VOID, value, type.dtype.num, slot)
    return function.load_scalar(type.dtype, slot)
