"""The meaning of each instruction. Importing a module fills its part of the table."""

# ruff: noqa: F401

from pijit.capture.opcodes import building, control, iterating, matching, variables
