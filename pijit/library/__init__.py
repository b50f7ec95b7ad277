"""What NumPy, `math` and the builtins mean in IR ops. Importing the package fills the registry."""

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
from pijit.library.listed import foldable, is_listed, listed, pattern_of
from pijit.library.registry import has_rule

__all__ = [
    "attribute",
    "call",
    "complex_maths",
    "composite",
    "concatenation",
    "conversion",
    "creation",
    "foldable",
    "has_rule",
    "indexing",
    "is_listed",
    "listed",
    "maths",
    "operators",
    "pattern_of",
    "products",
    "reductions",
    "scalars",
    "selection",
]
