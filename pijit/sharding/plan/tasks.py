"""Makes tasks of nodes: one for each shard of each segment, and those that join their results."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pijit.ir.analysis.control_flow import reach
from pijit.ir.text import format_graph
from pijit.ir.types import Array, fresh
from pijit.sharding.graph.nodes import VIEWS, Node
from pijit.sharding.graph.splits import Box, Cuts, box_at, cells, cut_inside, shape_of, within
from pijit.sharding.plan import traffic
from pijit.sharding.plan.pipeline_stages import assign_stages
from pijit.sharding.plan.placement import Reader, slices, storage_of
from pijit.sharding.plan.spmd import Feed, Measure, Output, SegmentBuilder
from pijit.sharding.run.task import (
    Chunk,
    Combine,
    Fact,
    Fold,
    Given,
    Into,
    Pick,
    Run,
    Segment,
    Source,
    Storage,
    Task,
)
from pijit.symbolic.declared import Symbol

# The most partial results that one task joins.
_FAN_IN = 32


class Plan:
    """`symbols` gives the per-shard symbol of the axes that have these cuts. A node that has a
    `destination` is written straight into that array, which shards can do if they share memory.
    """

    def __init__(
        self, stages: int, static_sizes: Collection[int], symbols: Mapping[Cuts, Symbol]
    ) -> None:
        self.stages, self.static_sizes, self.symbols = stages, static_sizes, symbols
        self.destinations: dict[Node, np.ndarray[Any, Any]] = {}
        self.exchanges: list[traffic.Exchange] = []
        self.segments: dict[Segment, None] = {}
        self.stored: weakref.WeakSet[Node] = weakref.WeakSet()

    def require(self, goals: Sequence[Node]) -> None:
        """Give each goal its storage, and so each node that must be in memory before it."""
        nodes = _unsettled(goals)
        if self.stages > 1:
            assign_stages(nodes, self.stages)
        wanted, levels = set(goals), dict[Node, int]()
        phases: dict[tuple[Any, ...], list[Node]] = {}
        for node in nodes:
            earlier = (levels[o] + int(o.stands_alone) for o in node.operands if o in levels)
            levels[node] = level = max(earlier, default=0)
            if node.stands_alone or node in wanted:
                is_sociable = (node.domain or node.is_light) and node.name != "joined"
                company = 0 if is_sociable else node.serial
                key = level, node.stage, company, tuple(node.domain.values())
                phases.setdefault(key, []).append(node)
        for key in sorted(phases):
            self._store(phases[key])

    def _store(self, nodes: Sequence[Node]) -> None:
        if not (nodes := [node for node in nodes if not node.is_leaf]):
            return
        if nodes[0].name == "joined":
            self._join(nodes[0])
        else:
            _Phase(self, nodes).make_tasks()

    def store_each(self, nodes: Iterable[Node]) -> None:
        for node in sorted(set(nodes), key=lambda node: node.serial):
            self._store([node])

    def settle(self, node: Node, chunks: Sequence[Chunk]) -> None:
        if not node.is_leaf:
            node.storage = Storage(chunks)
            node.settle()
            self.stored.add(node)

    def _join(self, node: Node) -> None:
        axis, parts = node.attrs["axis"], [part for part in node.operands[1:] if part.nbytes]
        self.store_each(parts)
        chunks, start = [], 0
        for part in parts:
            for chunk in storage_of(part).chunks:
                box = list(chunk.box)
                box[axis] = box[axis][0] + start, box[axis][1] + start
                chunks.append(replace(chunk, box=tuple(box)))
            start += part.shape[axis]
        self.settle(node, chunks)


def _unsettled(goals: Sequence[Node]) -> list[Node]:
    found = reach(goals, lambda node: () if node.is_leaf else (*node.operands, *node.companions))
    return sorted((node for node in found if not node.is_leaf), key=lambda node: node.serial)


@dataclass(eq=False)
class _Shard:
    """Its number on each dimension of the grid, its box, and the pieces in which it is run."""

    index: tuple[int, ...]
    cell: Box
    runs: list[Box]


class _Phase:
    """Nodes with one grid that need nothing of each other: one segment computes them all."""

    def __init__(self, plan: Plan, nodes: Sequence[Node]) -> None:
        self.plan, self.nodes, self.stage = plan, nodes, max(node.stage for node in nodes)
        self.grid = tuple(nodes[0].domain.values())
        self.lowering = SegmentBuilder(self.grid, plan.static_sizes)
        self.values = [self.lowering.owed(node) for node in nodes]
        self.regions = [self.lowering.own_region(node) for node in nodes]
        self.folds = {n: _fold(node) for n, node in enumerate(nodes) if node.is_fold}
        self.is_bare = len(nodes) == 1 and not self.folds
        self.is_heavy = bool(self.grid) and len(self.folds) < len(nodes) and not self.is_bare
        self.is_light = all(node.is_light and not node.is_split for node in nodes)
        self.written: set[int] = set()

    def make_tasks(self) -> None:
        plan, nodes = self.plan, self.nodes
        folded = [traffic.of_fold(nodes[n]) for n in self.folds]
        domains = [dict(node.domain) for node in nodes]
        plan.store_each(fetch.node for fetch in self.lowering.readers)
        plan.exchanges += [*traffic.of_fetches(self.lowering, self.stage), *folded]
        seams = self._seams()
        shards = [_Shard(index, cell, _pieces(cell, seams)) for index, cell in cells(self.grid)]
        segment = self._finish(is_pieced=any(len(shard.runs) > 1 for shard in shards))
        tasks = {shard: self._task(segment, shard) for shard in shards}
        for n, node in enumerate(nodes):
            if n not in self.folds:
                plan.settle(node, [self._chunk(n, *each) for each in tasks.items()])
        self._combine(tasks, domains)

    def _seams(self) -> list[list[int]]:
        """Where a region passes from one chunk to the next: cutting there saves joining them."""
        found: list[set[int]] = [set() for _ in self.grid]
        for fetch in self.lowering.readers:
            for axis, span in enumerate(fetch.region if fetch.node.storage else ()):
                if span.label is not None and (unit := self.lowering.units[span.label]):
                    seams = storage_of(fetch.node).seams(axis)
                    points = (-((span.offset - seam) // span.scale) for seam in seams)
                    found[span.label].update(point for point in points if point % unit == 0)
        return list(map(sorted, found))

    def _finish(self, is_pieced: bool) -> Segment:
        lowering, returned = self.lowering, []
        computes = any(op.name not in VIEWS for op in lowering.graph.entry.ops)
        for n, (node, values) in enumerate(zip(self.nodes, self.values, strict=True)):
            if n not in self.folds and (is_pieced or node in self.plan.destinations):
                is_packed = set(node.domain) <= set(node.order[:1])
                lowering.builder.emit("assign", lowering.target(n, node, is_packed), *values)
                self.written.add(n)
            else:
                returned += values
        lowering.builder.emit("return", *returned)
        facts = () if is_pieced else self._facts()
        segment = Segment(format_graph(lowering.graph), computes and bool(self.grid), facts)
        self.plan.segments[segment] = None
        return segment

    def _facts(self) -> tuple[Fact, ...]:
        found = []
        for number, feed in enumerate(self.lowering.feeds):
            for axis, span in enumerate(() if isinstance(feed, Measure) else feed.region):
                if span.label is None or span.table or (span.scale, span.length) != (1, 0):
                    continue
                if symbol := self.plan.symbols.get(self.grid[span.label]):
                    rule = symbol.min, symbol.max, symbol.divisor, symbol.remainder
                    found.append(Fact(number, axis, span.label, rule))
        return tuple(found)

    def _box(self, result: int, shard: _Shard) -> Box:
        return box_at(self.regions[result], shard.index, shard.cell)

    def _task(self, segment: Segment, shard: _Shard) -> Task:
        reader = Reader()
        for fetch, run in itertools.product(self.lowering.readers, shard.runs):
            reader.announce(fetch.node, box_at(fetch.region, shard.index, run))

        def argument(feed: Feed, run: Box) -> Source | Into:
            if isinstance(feed, Measure):
                start, stop = feed.span.at(shard.index, run)
                return Given(start if feed.is_start else stop - start)
            box = box_at(feed.region, shard.index, run)
            if isinstance(feed, Output):
                return Into(feed.result, within(box, self._box(feed.result, shard)))
            return reader.source(feed.node, box)

        feeds = self.lowering.feeds
        arguments = tuple(tuple(argument(feed, run) for feed in feeds) for run in shard.runs)
        results = tuple(self._result(n, shard) for n in range(len(self.nodes)))
        work = Run(segment, arguments, results, self.is_bare)
        name = "shard" if self.grid else "whole"
        return Task(name, work, list(reader.inputs), self.stage, self.is_light)

    def _result(self, n: int, shard: _Shard) -> Fold | Array | Given | None:
        if n not in self.written:
            return self.folds.get(n)
        node, box = self.nodes[n], self._box(n, shard)
        if node in self.plan.destinations:
            return Given(self.plan.destinations[node][slices(box)])
        return fresh(node.dtype, shape_of(box), node.order)

    def _chunk(self, result: int, shard: _Shard, task: Task) -> Chunk:
        box = self._box(result, shard)
        if self.is_heavy:
            return Chunk(box, Task("pick", Pick((result,)), [task], self.stage), 0)
        return Chunk(box, task, None if self.is_bare else result)

    def _combine(self, tasks: Mapping[_Shard, Task], domains: Sequence[dict[int, Cuts]]) -> None:
        """Folds that keep the same dimensions are joined by the same tasks."""
        alike: dict[tuple[tuple[int, ...], bool], list[int]] = {}
        for n, fold in self.folds.items():
            kept = tuple(d for d, label in enumerate(domains[n]) if label < len(self.regions[n]))
            alike.setdefault((kept, fold.is_prefix), []).append(n)
        for (kept, is_prefix), results in alike.items():
            groups: dict[tuple[int, ...], list[_Shard]] = {}
            for shard in tasks:
                groups.setdefault(tuple(shard.index[d] for d in kept), []).append(shard)
            joined = {
                group[0]: self._tree(results, [tasks[shard] for shard in group], is_prefix)
                for group in groups.values()
            }
            for position, n in enumerate(results):
                chunks = [Chunk(self._box(n, s), task, position) for s, task in joined.items()]
                self.plan.settle(self.nodes[n], chunks)

    def _tree(self, results: Sequence[int], tasks: list[Task], is_prefix: bool) -> Task:
        folds, positions = [self.folds[n] for n in results], tuple(results)
        is_light = all(self.nodes[n].is_light for n in results)
        if self.is_heavy:
            tasks = [Task("pick", Pick(positions), [task], self.stage, is_light) for task in tasks]
            positions = tuple(range(len(folds)))
        while len(tasks) > _FAN_IN and not is_prefix:
            work = Combine(tuple(zip(positions, folds, strict=True)), is_last=False)
            starts = range(0, len(tasks), _FAN_IN)
            tasks = [Task("combine", work, tasks[n : n + _FAN_IN], self.stage) for n in starts]
            positions = tuple(range(len(folds)))
        work = Combine(tuple(zip(positions, folds, strict=True)))
        return Task("combine", work, tasks, self.stage, is_light)


def _fold(node: Node) -> Fold:
    assert node.signature.fold
    return Fold(node.signature.fold, node.attrs.get("errors", "ignore"), node.name == "prefix")


def _pieces(cell: Box, seams: Sequence[list[int]]) -> list[Box]:
    return [box for _, box in cells(list(map(cut_inside, cell, seams)))]
