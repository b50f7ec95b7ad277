"""What the builtins mean for the objects that capture tracks. Importing a module registers it."""

from pijit.capture.intrinsics import (
    attributes,
    derivatives,
    growing,
    iteration,
    lists,
    objects,
    operators,
    ordering,
    tables,
    vectorized,
)

__all__ = [
    "attributes",
    "derivatives",
    "growing",
    "iteration",
    "lists",
    "objects",
    "operators",
    "ordering",
    "tables",
    "vectorized",
]
