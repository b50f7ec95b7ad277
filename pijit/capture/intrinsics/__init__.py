"""What the builtins mean for the objects that capture tracks. Importing a module registers it."""

# ruff: noqa: F401

from pijit.capture.intrinsics import (
    attributes,
    buffers,
    closures,
    copying,
    custom_rules,
    derivatives,
    fields,
    foreign,
    iteration,
    libraries,
    list_methods,
    lists,
    memoising,
    objects,
    operators,
    ordering,
    overloads,
    tables,
    texts,
    vectorized,
)
