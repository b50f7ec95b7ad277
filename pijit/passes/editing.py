"""Moved to `pijit.ir.matching`."""

from pijit.ir.matching import made_by, number

__all__ = ["made_by", "number"]
