"""Every op of the IR. Importing the package fills the table."""

from pijit.ir.ops import (  # noqa: F401
    arrays,
    containers,
    control,
    derivatives,
    draws,
    elementwise,
    environments,
    fourier,
    hints,
    kernel,
    linalg,
    objects,
    strides,
    views,
)
from pijit.ir.ops.table import OPS, Effect, Row

__all__ = ["OPS", "Effect", "Row"]
