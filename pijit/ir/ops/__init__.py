"""Every op of the IR. Importing the package fills the table."""
# ruff: noqa: F401

from pijit.ir.ops import (
    arrays,
    constructors,
    containers,
    control,
    derivatives,
    draws,
    elementwise,
    environments,
    foreign,
    fourier,
    hints,
    kernel,
    linalg,
    objects,
    strides,
    structs,
    subroutines,
    views,
)
from pijit.ir.ops.table import OPS, Effect, Row

__all__ = ["OPS", "Effect", "Row"]
