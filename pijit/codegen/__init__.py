"""Turns a graph into LLVM IR. Importing the package fills the table of rules."""

from pijit.codegen import arrays, containers, draws, fourier, hints, numerics, objects, scalars
from pijit.codegen.program import Program, generate

__all__ = [
    "Program",
    "arrays",
    "containers",
    "draws",
    "fourier",
    "generate",
    "hints",
    "numerics",
    "objects",
    "scalars",
]
