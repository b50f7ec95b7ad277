"""Rules that make real tuples, lists, dicts, strings and closures, each by one call of C."""

from __future__ import annotations

from typing import Any

from pijit.codegen.emitter import ALLOWANCE, Emitter
from pijit.codegen.function import Llvm
from pijit.codegen.llvm import PTR
from pijit.codegen.rules import Gives, rule
from pijit.ir.graph import Op
from pijit.ir.ops.constructors import FUNCTION_PARTS
from pijit.ir.types import INT

_BIRTH_WORK = 40
# A loop pauses after so many births, so that the collector can run as often as in CPython.
_BIRTHS_PER_PAUSE = 720


def count_birth(emitter: Emitter) -> None:
    emitter.spend(ALLOWANCE // _BIRTHS_PER_PAUSE, counted=_BIRTH_WORK)


def make(emitter: Emitter, name: str, *arguments: Any) -> Llvm:
    """A new object that the collector tracks."""
    count_birth(emitter)
    return emitter.checked(emitter.function.invoke(name, PTR, emitter.function.call, *arguments))


@rule("make_tuple", "make_list")
def _make_sequence(emitter: Emitter, op: Op, *items: Llvm) -> Llvm:
    is_list = int(op.name == "make_list")
    return make(emitter, "pijit_make_sequence", emitter.stage(items), len(items), is_list)


@rule("make_named_tuple")
def _make_named_tuple(emitter: Emitter, op: Op, cls: Llvm, *items: Llvm) -> Llvm:
    return make(emitter, "pijit_make_named_tuple", emitter.stage(items), len(items), cls)


@rule("make_dict")
def _make_dict(emitter: Emitter, op: Op, keys: Llvm, *values: Llvm) -> Llvm:
    return make(emitter, "pijit_make_dict", keys, emitter.stage(values))


@rule("make_cell", "make_function")
def _make_of_objects(emitter: Emitter, op: Op, *parts: Llvm) -> Llvm:
    return make(emitter, f"pijit_{op.name}", *parts)


@rule("make_text")
def _make_text(emitter: Emitter, op: Op, *pieces: Llvm) -> Llvm:
    integers = sum(1 << n for n, piece in enumerate(op.operands) if piece.type == INT)
    given = emitter.stage(pieces), len(pieces), integers
    made = emitter.checked(emitter.function.invoke("pijit_make_text", PTR, *given))
    emitter.spend(_BIRTH_WORK)
    return made


@rule("function_part", gives=Gives.LENT)
def _function_part(emitter: Emitter, op: Op, function: Llvm) -> Llvm:
    number, traits = FUNCTION_PARTS.index(op.attrs["part"]), ("readonly", "willreturn")
    return emitter.function.invoke(
        "pijit_function_part", PTR, function, number, region="object", traits=traits
    )
