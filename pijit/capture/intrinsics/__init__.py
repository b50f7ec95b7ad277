"""What the builtins mean for the objects that capture tracks. Importing a module registers it."""

from pijit.capture.intrinsics import attributes, iteration, lists, objects, operators, tables

__all__ = ["attributes", "iteration", "lists", "objects", "operators", "tables"]
