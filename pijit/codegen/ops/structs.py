"""Rules for structs. A member is at a fixed offset, and `runtime/c/structs.c` owns the memory."""

from __future__ import annotations

import itertools
from typing import Any

from pijit import abi
from pijit.codegen import words
from pijit.codegen.emitter import Emitter, owner_of
from pijit.codegen.function import Function, Llvm
from pijit.codegen.llvm import PTR
from pijit.codegen.rules import Gives, rule
from pijit.ir.graph import Op
from pijit.ir.ops.structs import Member, Struct
from pijit.ir.types import Scalar, width_of


def _starts(struct: Struct) -> list[int]:
    """The word at which each member starts, and then the count of words."""
    return [0, *itertools.accumulate(width_of(member.type) for member in struct.members)]


def _form(function: Function, struct: Struct) -> Llvm:
    """The table that tells C all about a class of struct, and whose address stands for it."""
    starts = _starts(struct)
    owners = [starts[m.position] for m in struct.members if not isinstance(m.type, Scalar)]
    code, table = struct.origin or (None, None)
    form = [starts[-1], struct.may_cycle, *map(function.position_of, (struct.cls, code, table))]
    form += [len(struct.fields), len(owners), *owners]
    position = 0
    for field in struct.fields:
        first, position = position, position + len(field.types)
        flag = starts[first + len(field.record.fields)] if field.is_optional else -1
        stamp = starts[position - 1] if field.is_late else -1
        value = [0, *words.record_form(field.record)]
        form += [function.position_of(field.name), starts[first], flag, stamp, len(value), *value]
    return words.form_table(function, form)


def _place(function: Function, owner: Llvm, member: Member) -> tuple[Llvm, str]:
    """Its address, and its region."""
    start = _starts(member.struct)[member.position]
    region = f"struct.{function.position_of(member.struct.cls)}.{start}"
    return function.offset(owner, abi.STRUCT_WORDS + abi.WORD * start), region


@rule("struct_new")
def _new(emitter: Emitter, op: Op) -> Llvm:
    function = emitter.function
    form = _form(function, op.attrs["struct"])
    return emitter.checked(function.invoke("pijit_struct_new", PTR, function.call, form))


@rule("struct_is")
def _is(emitter: Emitter, op: Op, value: Llvm) -> Llvm:
    function = emitter.function
    form = function.field(PTR, value, abi.STRUCT_FORM, "struct.form")
    return emitter.builder.icmp_unsigned("==", form, _form(function, op.attrs["struct"]))


@rule("struct_get", gives=Gives.LENT)
def _get(emitter: Emitter, op: Op, owner: Llvm) -> Any:
    function, member = emitter.function, op.attrs["member"]
    return words.read(function, member.type, *_place(function, owner, member))


@rule("struct_set", "struct_init", keeps=True)
def _set(emitter: Emitter, op: Op, owner: Llvm, value: Any) -> None:
    function, member = emitter.function, op.attrs["member"]
    place, region = _place(function, owner, member)
    refers = not isinstance(member.type, Scalar)
    old = function.load(PTR, place, region) if refers and op.name == "struct_set" else None
    words.write(function, member.type, value, place, region)
    if refers:
        emitter.retain(owner_of(value))
    if old:
        emitter.release(old)
