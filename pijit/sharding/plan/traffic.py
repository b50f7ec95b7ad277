"""Accounts for the bytes that pass between shards."""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass

from pijit.errors import Location
from pijit.sharding.graph.nodes import Node
from pijit.sharding.graph.splits import (
    Cuts,
    box_at,
    cells,
    count_shards,
    cut_inside,
    hull,
    shape_of,
)
from pijit.sharding.plan.spmd import Fetch, SegmentBuilder


@dataclass(frozen=True)
class Exchange:
    """`kind` is combine, halo, reshard, gather or stage. `nbytes` is the sum over all shards."""

    kind: str
    nbytes: int
    detail: str
    where: Location | None = None

    def __str__(self) -> str:
        place = f" at {self.where}" if self.where else ""
        return f"{self.kind}: {self.nbytes:,} bytes, {self.detail}{place}"


def _describe(node: Node) -> str:
    return f"{node.dtype}[{', '.join(map(str, node.shape))}]"


def of_fold(node: Node) -> Exchange:
    assert node.signature.fold
    count = count_shards(cuts for label, cuts in node.domain.items() if label >= len(node.shape))
    each = node.nbytes // node.shape[0] if node.name == "prefix" else node.nbytes
    if node.name == "argreduce":
        each += math.prod(node.shape) * node.operands[0].dtype.itemsize
    what = {"prefix": "totals", "matmul": "partial products"}.get(node.name, "partial results")
    return Exchange("combine", each * count, f"{count} {what} ({node.signature.fold})", node.where)


def of_fetches(lowering: SegmentBuilder, stage: int) -> list[Exchange]:
    """A shard is taken to run where most of what it reads lies. All the rest must come to it."""
    alike: dict[tuple[Node, tuple[int | None, ...]], list[Fetch]] = {}
    for fetch in lowering.readers:
        if fetch.node.is_split:
            dimensions = tuple(span.label for span in fetch.region)
            alike.setdefault((fetch.node, dimensions), []).append(fetch)
    found = []
    for (node, dimensions), fetches in alike.items():
        read = moved = 0
        for index, cell in cells(lowering.grid):
            box = functools.reduce(hull, (box_at(each.region, index, cell) for each in fetches))
            elements = math.prod(shape_of(box))
            read += elements
            moved += elements - math.prod(map(_most_in_one_shard, box, node.grid))
        where, size = lowering.readers[fetches[0]], node.dtype.itemsize
        if node.name and node.stage < stage:
            found.append(Exchange("stage", read * size, f"{_describe(node)} moves on", where))
        elif moved:
            is_followed = [dimensions[axis] is not None for axis in node.domain]
            is_halo = all(is_followed) and 2 * moved < read
            kind = "halo" if is_halo else "gather" if set(dimensions) == {None} else "reshard"
            found.append(Exchange(kind, moved * size, f"of {_describe(node)}", where))
    return found


def _most_in_one_shard(ends: tuple[int, int], cuts: Cuts) -> int:
    return max(high - low for low, high in itertools.pairwise(cut_inside(ends, cuts)))
