"""Writes LLVM's text form.

A program is generated on every start, since its text is its key in the disk cache. So each line is
formatted once, as it is made, which takes a fraction of the time of llvmlite's own builder.
"""

from pijit.codegen.llvm.builder import Builder
from pijit.codegen.llvm.module import Block, Function, Instruction, Module, Phi
from pijit.codegen.llvm.values import (
    F32,
    F64,
    I1,
    I8,
    I32,
    I64,
    NULL,
    PTR,
    VOID,
    Constant,
    Type,
    Value,
    array,
    integer,
    struct,
    vector,
)

__all__ = [
    "F32",
    "F64",
    "I1",
    "I8",
    "I32",
    "I64",
    "NULL",
    "PTR",
    "VOID",
    "Block",
    "Builder",
    "Constant",
    "Function",
    "Instruction",
    "Module",
    "Phi",
    "Type",
    "Value",
    "array",
    "integer",
    "struct",
    "vector",
]
