"""Dependence tests: whether a loop nest's writes can reach what its other iterations read.

Two accesses to one array are independent if, on some axis, their indices never meet. Indices are
polynomials, and three tests are tried: unequal constants, disjoint ranges (Banerjee's bounds), and
the GCD test. Each may fail to prove independence, and none can claim it falsely.

    a[i0]     <- a[i0] * 2          the same element, read before it is written: no hazard
    a[2*i0]   <- a[2*i0 + 1]        independent by the GCD test
    a[k, i0]  <- a[j, i0]           Hazard(a, a, apart=k > j or j > k), tested at run time
    a[i0]     <- b[i0 + 1]          Hazard(b, a) if they may alias: their addresses are tested
    a[i0 + 1] <- a[i0]              Hazard(a, a, apart=False): the caller must use a temporary

There are no direction vectors, so a nest is never reversed to avoid a hazard. Nothing is known of
an index that comes from data.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping, Sequence

from pijit.fusion.block_memory import BlockMemory
from pijit.ir.graph import Value
from pijit.ir.kernel import expr as nodes
from pijit.ir.kernel.expr import AXES, FALSE, FOLD_AXIS, Kind, Node
from pijit.ir.kernel.nest import Hazard, LoopNest, Mode, Sink
from pijit.ir.types import Array

Extents = Mapping[Node, Node]


def extents_of(nest: LoopNest) -> Extents:
    extents = dict(zip(AXES, nest.extents, strict=False))
    if len(counts := {fold.args[0] for fold in nest.folds}) == 1:
        extents[FOLD_AXIS] = counts.pop()
    return extents


def _gaps(ours: Node, theirs: Node, extents: Extents) -> list[Node]:
    """Integers of which one is positive only if two indices never meet, in any iterations."""
    first, second = nodes.span(ours, extents), nodes.span(theirs, extents)
    if first is None or second is None:
        return []
    return [nodes.subtract(second[0], first[1]), nodes.subtract(first[0], second[1])]


def _never_equal(ours: Node, theirs: Node, extents: Extents) -> bool:
    if ours is theirs or ours.kind is theirs.kind is Kind.CONSTANT:
        return ours is not theirs
    if any((gap.number or 0) > 0 for gap in _gaps(ours, theirs, extents)):
        return True
    moving = [c for index in (ours, theirs) for a, c in nodes.terms(index)[0].items() if a.axes]
    others, offset = nodes.terms(nodes.subtract(ours, theirs))
    step = math.gcd(*moving, *others.values())
    return step > 1 and offset % step != 0


def are_apart(ours: Sequence[Node], theirs: Sequence[Node], extents: Extents) -> bool:
    """Whether two accesses to one array surely have no element in common."""
    return any(_never_equal(a, b, extents) for a, b in zip(ours, theirs, strict=True))


def _apart_test(read: Node, sink: Sink, extents: Extents) -> Node:
    """A run-time test that two accesses to one array are apart, or false if they seldom will be."""
    if read.kind is not Kind.LOAD:
        return FALSE
    pairs = [(a, b) for a, b in zip(read.args, sink.indices, strict=True) if a is not b]
    fixed_reads, fixed_writes = (
        {n for n, pair in enumerate(pairs) if not pair[side].axes} for side in (0, 1)
    )
    # A row meets a column.
    if fixed_reads and fixed_writes and fixed_reads.isdisjoint(fixed_writes):
        return FALSE
    tests = [
        nodes.compare("greater", gap, nodes.ZERO)
        for n in sorted(fixed_reads | fixed_writes)
        for gap in _gaps(*pairs[n], extents)
        if gap.number is None
    ]
    either = functools.partial(nodes.compare, "logical_or")
    return functools.reduce(either, tests) if tests else FALSE


def hazards(
    reads: Iterable[Node], sinks: Iterable[Sink], extents: Extents, memory: BlockMemory
) -> list[Hazard]:
    """What must be tested before the sinks may run in one loop with the reads."""
    found: dict[Hazard, None] = {}
    targets: dict[Value, list[Sink]] = {}
    for sink in sinks:
        if sink.target is not None and isinstance(sink.target.type, Array):
            targets.setdefault(sink.target, []).append(sink)
    for read in reads:
        source = read.array
        assert source is not None
        for target in (target for target in targets if memory.may_alias(source, target)):
            if source is not target:
                found[Hazard(source, target)] = None
                continue
            for sink in targets[target]:
                if not _is_harmless(read, sink, extents):
                    found[Hazard(source, target, _apart_test(read, sink, extents))] = None
    return list(found)


def lag_of(nest: LoopNest) -> int | None:
    """For a stencil in place: the most rows between one that is read and the one written."""
    (target,) = {sink.target for sink in nest.sinks}
    assert target is not None
    written = nest.sinks[0].indices
    axes = [axis for axis, index in enumerate(written) if index.axes == AXES[0].axes]
    step = nodes.slope(written[axes[0]], AXES[0]) if axes else None
    if step is None or step.number is None or not all(a.indices for a in nest.accesses[target]):
        return None
    rows = (access.indices[axes[0]] for access in nest.accesses[target])
    gaps = [nodes.subtract(row, written[axes[0]]).number for row in rows]
    return None if None in gaps else max(1, *(abs(gap or 0) for gap in gaps))


def _is_harmless(read: Node, sink: Sink, extents: Extents) -> bool:
    if read.kind is not Kind.LOAD or sink.scattered:
        return False
    is_own = read.args == sink.indices and sink.mode is Mode.STORE
    return is_own or are_apart(read.args, sink.indices, extents)
