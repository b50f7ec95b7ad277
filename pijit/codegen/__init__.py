"""Turns a graph into LLVM IR. Importing the package fills the table of rules."""

from pijit.codegen import arrays, containers, fourier, numerics, objects, overlap, scalars
from pijit.codegen.program import Program, generate

__all__ = [
    "Program",
    "arrays",
    "containers",
    "fourier",
    "generate",
    "numerics",
    "objects",
    "overlap",
    "scalars",
]
