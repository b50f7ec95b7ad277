"""Symbols for values other than integers, and the conversions between symbols and constants."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from pijit.symbolic.integers import IntSymbol

UNKNOWN_SIZE, UNKNOWN_RANK = -1, -2


@dataclass(frozen=True, eq=False)
class BoolSymbol:
    """A truth that is not known. Asking for it is a mistake, so it has none."""

    def __bool__(self) -> bool:
        raise TypeError("the truth of a symbol is not known")


@dataclass(frozen=True, eq=False)
class FloatSymbol:
    """A float that is NaN or lies in a range."""

    min: float = -math.inf
    max: float = math.inf


@dataclass(frozen=True, eq=False)
class StrSymbol:
    """A string that is not known."""


@dataclass(frozen=True, eq=False)
class ListSymbol:
    """A sequence of symbols or constants. With `items` of None, not even its length is known."""

    items: tuple[Symbolic, ...] | None = None

    @property
    def length(self) -> int | IntSymbol:
        return IntSymbol(min=0) if self.items is None else len(self.items)


Bool = bool | BoolSymbol
Symbolic: TypeAlias = Bool | int | IntSymbol | float | FloatSymbol | str | StrSymbol | ListSymbol


def from_constant(value: Any) -> Symbolic:
    """A number or string as itself, and a sequence or an array's values as a list of them."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, tuple | list):
        return ListSymbol(tuple(map(from_constant, value)))
    if not isinstance(value, Symbolic):
        raise TypeError(f"a {type(value).__name__} has no symbol")
    return value


def to_constant(symbol: Symbolic) -> Any | None:
    """The one value that a symbol can have, with a list as a tuple, or else None."""
    if isinstance(symbol, ListSymbol):
        items = [to_constant(item) for item in symbol.items or ()]
        return None if symbol.items is None or None in items else tuple(items)
    if isinstance(symbol, IntSymbol):
        return symbol.min if symbol.low == symbol.high else None
    return symbol if isinstance(symbol, int | float | str) else None


def from_shape(shape: Sequence[int | None]) -> ListSymbol:
    """A shape's sizes, where -1 or None is an unknown size and `(-2,)` is an unknown rank."""
    if tuple(shape) == (UNKNOWN_RANK,):
        return ListSymbol()
    if any(size is not None and size < UNKNOWN_SIZE for size in shape):
        raise ValueError(f"{tuple(shape)} is not a shape")
    return ListSymbol(tuple(IntSymbol(0) if n is None or n == UNKNOWN_SIZE else n for n in shape))


def to_shape(sizes: ListSymbol) -> tuple[int, ...]:
    if sizes.items is None:
        return (UNKNOWN_RANK,)
    known = map(to_constant, sizes.items)
    return tuple(UNKNOWN_SIZE if size is None else size for size in known)
