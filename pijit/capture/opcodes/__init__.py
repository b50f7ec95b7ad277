"""The meaning of each instruction. Importing a module fills its part of the table."""

from pijit.capture.opcodes import building, control, matching, variables

__all__ = ["building", "control", "matching", "variables"]
