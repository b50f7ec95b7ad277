"""Turns a graph into LLVM IR. Importing the package fills the table of rules."""

from pijit.codegen import arrays, containers, draws, numerics, objects, scalars
from pijit.codegen.program import Program, generate

__all__ = [
    "Program",
    "arrays",
    "containers",
    "draws",
    "generate",
    "numerics",
    "objects",
    "scalars",
]
