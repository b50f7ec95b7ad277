"""Sizes and values as symbols: ranges, divisors, remainders and relations."""

from pijit.symbolic.declared import Symbol
from pijit.symbolic.integers import Int, IntSymbol

__all__ = ["Int", "IntSymbol", "Symbol"]
