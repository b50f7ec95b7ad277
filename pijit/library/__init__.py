"""What NumPy, `math` and the builtins mean in IR ops."""

from pijit.library.listed import foldable, is_listed, listed, pattern_of
from pijit.library.registry import call, has_rule

__all__ = ["call", "foldable", "has_rule", "is_listed", "listed", "pattern_of"]
