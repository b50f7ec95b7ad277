"""What NumPy, `math` and the builtins mean in IR ops. Importing the package fills the registry."""

# ruff: noqa: F401

from pijit.library import (
    complex_maths,
    composite,
    concatenation,
    conversion,
    creation,
    indexing,
    maths,
    operators,
    products,
    reductions,
    scalars,
    selection,
)
from pijit.library.attributes import attribute
from pijit.library.calls import call
from pijit.library.registry import look_up

__all__ = ["attribute", "call", "look_up"]
