"""What the builtins mean for the objects that capture tracks. Importing a module registers it."""

# ruff: noqa: F401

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
