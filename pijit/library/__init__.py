"""What NumPy, `math` and the builtins mean in IR ops. Importing the package fills the registry."""

# ruff: noqa: F401

from pijit.library import composite
from pijit.library.decompositions import of_numpy, of_scipy
from pijit.library.dispatch import call
from pijit.library.numpy import (
    array_conversion,
    concatenation,
    creation,
    indexing,
    matrix_products,
    reductions,
    where_clip,
)
from pijit.library.numpy.attributes import attribute
from pijit.library.python import cmath_module, math_module, numeric_builtins, operators
from pijit.library.random import draws
from pijit.library.registry import look_up
from pijit.library.scipy import special, stats

__all__ = ["attribute", "call", "look_up"]
