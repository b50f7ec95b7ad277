"""Where arrays are cut, which sizes can be cut evenly, and the part that belongs to a shard."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from pijit.symbolic.declared import Symbol

# The positions at which an axis is cut, from 0 to its size.
Cuts = tuple[int, ...]
Grid = tuple[Cuts, ...]
# A start and a stop on each axis.
Box = tuple[tuple[int, int], ...]


def usable_divisor(size: int | Symbol | None) -> int:
    """The greatest number that divides every value the size can have."""
    if isinstance(size, Symbol):
        return size.min if size.min == size.max else math.gcd(size.divisor, size.remainder)
    return 1 if size is None else size


def whole_symbol(shard: Symbol, count: int, are_equal: bool = True) -> Symbol:
    """The size of `count` shards, each of which the symbol describes."""
    divisor = shard.divisor * (count if are_equal else 1)
    return replace(
        shard,
        min=shard.min * count,
        max=None if shard.max is None else shard.max * count,
        divisor=divisor,
        remainder=shard.remainder * count % divisor,
    )


def shard_symbol(whole: Symbol, count: int) -> Symbol:
    """The size of each of `count` shards, which are equal if the usable divisor allows."""
    least, most = whole.min // count, None if whole.max is None else -(-whole.max // count)
    if math.gcd(whole.divisor, whole.remainder) % count:
        return Symbol(whole.name, least, most)
    return Symbol(whole.name, least, most, whole.divisor // count, whole.remainder // count)


def format_symbol(symbol: Symbol) -> str:
    multiple = "N" if symbol.divisor == 1 else f"{symbol.divisor}N"
    return f"{symbol.name} = {multiple}" + (f"+{symbol.remainder}" if symbol.remainder else "")


def cuts_at(points: Sequence[int], size: int) -> Cuts:
    """Points outside the axis are dropped, so no shard is empty unless the axis is."""
    return (0, *sorted({point for point in points if 0 < point < size}), size)


def even_cuts(size: int, parts: int) -> Cuts:
    return cuts_at([size * n // parts for n in range(parts)], size)


def count_shards(grid: Iterable[Cuts]) -> int:
    return math.prod(len(cuts) - 1 for cuts in grid)


def cut_inside(ends: tuple[int, int], points: Sequence[int]) -> Cuts:
    """A range's two ends, and those of some sorted points that lie between them."""
    low, high = ends
    return (low, *points[bisect.bisect_right(points, low) : bisect.bisect_left(points, high)], high)


def cells(grid: Sequence[Cuts]) -> Iterator[tuple[tuple[int, ...], Box]]:
    """Each shard's number on every axis and its box, in C order."""
    for index in itertools.product(*(range(len(cuts) - 1) for cuts in grid)):
        yield index, tuple((cuts[n], cuts[n + 1]) for cuts, n in zip(grid, index, strict=True))


def whole_box(shape: Sequence[int]) -> Box:
    return tuple((0, size) for size in shape)


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in box)


def meet(a: Box, b: Box) -> Box:
    return tuple((max(p[0], q[0]), min(p[1], q[1])) for p, q in zip(a, b, strict=True))


def hull(a: Box, b: Box) -> Box:
    return tuple((min(p[0], q[0]), max(p[1], q[1])) for p, q in zip(a, b, strict=True))


def within(inner: Box, outer: Box) -> Box:
    """The inner box, counted from the outer one's corner."""
    return tuple((p[0] - q[0], p[1] - q[0]) for p, q in zip(inner, outer, strict=True))


@dataclass(frozen=True)
class Span:
    """The range of one axis that is needed, as a function of a range of something else.

    In a signature, `label` names an axis of the op. In a region, it names a dimension of the grid.
    What covers `[low, high)` of it needs `(high - low) * scale + length` elements from
    `low * scale + offset`. With no label, that is `length` elements from `offset`. With a `table`,
    a shard needs those between the entries at its number and the next.
    """

    label: int | None
    offset: int = 0
    length: int = 0
    scale: Fraction | int = 1
    table: tuple[int, ...] = ()

    def at(self, index: Sequence[int], box: Box) -> tuple[int, int]:
        if self.label is None:
            return self.offset, self.offset + self.length
        if self.table:
            return self.table[index[self.label]], self.table[index[self.label] + 1]
        low, high = box[self.label]
        start = int(low * self.scale) + self.offset
        return start, start + int((high - low) * self.scale) + self.length


Region = tuple[Span, ...]


def box_at(region: Region, index: Sequence[int], cell: Box) -> Box:
    """What a region is for one shard."""
    return tuple(span.at(index, cell) for span in region)


def whole_region(shape: Sequence[int]) -> Region:
    return tuple(Span(None, 0, size) for size in shape)
