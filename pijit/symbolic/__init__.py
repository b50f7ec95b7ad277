"""Sizes and values as symbols: ranges, divisors, remainders and relations."""

from pijit.symbolic.arithmetic import join
from pijit.symbolic.declared import Symbol
from pijit.symbolic.integers import Int, IntSymbol
from pijit.symbolic.values import BoolSymbol, FloatSymbol, ListSymbol, StrSymbol

__all__ = [
    "BoolSymbol",
    "FloatSymbol",
    "Int",
    "IntSymbol",
    "ListSymbol",
    "StrSymbol",
    "Symbol",
    "join",
]
