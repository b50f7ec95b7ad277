"""Turns a scheduled graph into LLVM text. Importing the package fills the table of rules.

`program.generate` is the entry point. It has `refcounts` and `stack_allocation` analyse the graph,
and then emits each op by its rule in `ops/`. `kernels/` writes loop nests, `math/` elementwise ops,
and `llvm/` the text itself.
"""

# ruff: noqa: F401

from pijit.codegen.ops import (
    arrays,
    constructors,
    containers,
    foreign,
    instances,
    numerics,
    objects,
    random_draws,
    scalars,
    structs,
)
from pijit.codegen.program import Program, generate

__all__ = ["Program", "generate"]
