"""What NumPy, `math` and the builtins mean in IR ops."""

from pijit.library.registry import call, has_rule

__all__ = ["call", "has_rule"]
