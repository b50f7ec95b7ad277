"""Loop fusion: adds a loop nest to a kernel, in the loops of one of its nests or tile by tile.

Nests with the same loops become one, and a load of what was just stored takes the stored value:

    for i0 < n: store t[i0] <- sqrt(x[i0])        for i0 < n:
    for i0 < n: fold add r <- t[i0] * t[i0]  =>       t0 = sqrt(x[i0])
                                                      store t[i0] <- t0
                                                      fold add r <- t0 * t0

That is sound if no dependence between the two crosses iterations. Each write of the first nest must
be to the very element that the second accesses, or provably to none that it does. Where the second
writes an array that may alias one that the first reads, the nest gets a `Hazard` to test.

Otherwise two nests may still share their outermost loop, if they meet only within one row:

    for i0 < m, i1 < n: fold maximum top[i0] <- a[i0, i1]
    for i0 < m, i1 < n: store b[i0, i1] <- a[i0, i1] - top[i0]

Such a kernel runs all its nests on a tile of rows before the next tile, so that `a` is read from
memory once. Loops are never shifted, interchanged or peeled to make them fuse.

A search of an array of booleans may stop at its first element, as NumPy's does, which it could not
in the company of other work. So it joins only the kernel that fills that array.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pijit.fusion import cost
from pijit.fusion.block_memory import BlockMemory
from pijit.fusion.dependence import are_apart, extents_of, hazards
from pijit.fusion.lower.forms import count
from pijit.fusion.lower.index_maps import Sizes
from pijit.ir.graph import Value
from pijit.ir.kernel import expr as nodes
from pijit.ir.kernel.expr import AXES, Kind, Node
from pijit.ir.kernel.nest import Access, LoopNest, Mode, Sink
from pijit.settings import Optimisation
from pijit.target import Target


def merge(
    nests: Sequence[LoopNest], new: LoopNest, memory: BlockMemory, sizes: Sizes, target: Target
) -> list[LoopNest] | None:
    """A kernel's loop nests with one more that ran after them, if it can join them."""
    written = {sink.target for nest in nests for sink in nest.sinks}
    searched = [_searched_array(nest, target) for nest in (*nests, new)]
    if any(array and array not in written for array in searched):
        return None
    merged = _merged(nests, new, memory, sizes, target)
    if merged and any(nest.signed_sums for nest in merged) and not _can_run_twice(merged):
        return None
    return merged


def _searched_array(nest: LoopNest, target: Target) -> Value | None:
    """The array of booleans, if a nest only searches a long run of one."""
    if not (nest.search and Optimisation.EARLY_EXIT.is_on):
        return None
    is_long = count(nest.limits[nest.search.level :]) > target.exact_elements
    return nest.search.value.array if is_long else None


def _can_run_twice(nests: Sequence[LoopNest]) -> bool:
    """A kernel whose sum overflows is run again (see `codegen/kernels/overflow_replay.py`)."""
    read = set()
    for nest in nests:
        read |= {node.array for node in nest.reads}
        if nest.hazards or any(s.target in read or s.mode is Mode.UPDATE for s in nest.sinks):
            return False
    return True


def _merged(
    nests: Sequence[LoopNest], new: LoopNest, memory: BlockMemory, sizes: Sizes, target: Target
) -> list[LoopNest] | None:
    conflicts = [list(_conflicts(nest, new, memory)) for nest in nests]
    for place in reversed(range(len(nests))):
        may_pass = all(_share_row(*pair) for earlier in conflicts[:place] for pair in earlier)
        if may_pass and _are_alike(nests[place], new, sizes, target):
            fused = _fused(nests[place], new, conflicts[place], memory)
            if fused is not None and (len(nests) == 1 or _can_tile(fused)):
                return [*nests[:place], fused, *nests[place + 1 :]]
        if conflicts[place]:
            break
    if (
        Optimisation.TILE_FUSION.is_on
        and all(map(_can_tile, (*nests, new)))
        and sizes.find(nests[0].extents[0]) is sizes.find(new.extents[0])
        and max(map(cost.most_work, (*nests, new))) >= target.tiled_work
        and (any(conflicts) or any(_read_same_rows(nest, new) for nest in nests))
        and all(_share_row(*pair) for pairs in conflicts for pair in pairs)
    ):
        return [*nests, new]
    return None


def _can_tile(nest: LoopNest) -> bool:
    return nest.split == 0 and not nest.hazards


def _conflicts(
    first: LoopNest, second: LoopNest, memory: BlockMemory
) -> Iterator[tuple[Access, Access]]:
    """The pairs of accesses that may meet in memory, of which at least one is a write."""
    for array, ours in first.accesses.items():
        for other, theirs in second.accesses.items():
            if (ours[-1].sink or theirs[-1].sink) and memory.may_alias(array, other):
                yield from ((a, b) for a in ours for b in theirs if a.sink or b.sink)


def _share_row(ours: Access, theirs: Access) -> bool:
    """Whether two accesses can meet only in one iteration of the outermost loop."""
    pairs = zip(ours.indices, theirs.indices, strict=False)
    return ours.array is theirs.array and any(a is b is AXES[0] for a, b in pairs)


def _read_same_rows(first: LoopNest, second: LoopNest) -> bool:
    return any(
        _share_row(ours, theirs)
        for array, accesses in second.accesses.items()
        for ours in first.accesses.get(array, ())
        for theirs in accesses
    )


def _are_alike(first: LoopNest, second: LoopNest, sizes: Sizes, target: Target) -> bool:
    """Whether two nests have the same loops, and one body could hold both of theirs."""
    return (
        Optimisation.LOOP_FUSION.is_on
        and list(map(sizes.find, first.extents)) == list(map(sizes.find, second.extents))
        and (first.is_scalar, first.split) == (second.is_scalar, second.split)
        and len(first.nodes) + len(second.nodes) <= target.fused_nodes
        and _skips_rows(first) is _skips_rows(second)
    )


def _fused(
    first: LoopNest, second: LoopNest, conflicts: list[tuple[Access, Access]], memory: BlockMemory
) -> LoopNest | None:
    """One loop nest that does the work of two, with each stored value passed straight on."""
    extents = dict(zip(AXES, first.extents, strict=False))
    stored: dict[tuple[object, ...], Node] = {}
    overwritten: dict[Sink, Sink] = {}  # each store, and the later one to the same element
    for ours, theirs in conflicts:
        if ours.sink is None:
            continue
        if ours.array is not theirs.array or len(ours.indices) != len(theirs.indices):
            return None
        if ours.sink.mode is Mode.KEEP or ours.sink.scattered:
            return None
        if ours.indices == theirs.indices and ours.sink.mode is Mode.STORE:
            if theirs.sink is None:
                stored[ours.array, ours.indices] = ours.sink.value
            elif theirs.sink.mode is Mode.STORE and not theirs.sink.scattered:
                overwritten[ours.sink] = theirs.sink
            else:
                return None
        elif not are_apart(ours.indices, theirs.indices, extents):
            return None
    crossed = hazards(first.reads, second.sinks, extents_of(first), memory) if extents else []
    if any(hazard.apart for hazard in crossed):
        return None

    def forward(node: Node) -> Node:
        return stored.get((node.data, node.args), node) if node.kind is Kind.LOAD else node

    sinks = second.rewritten(forward).sinks if stored else second.sinks
    later = dict(zip(second.sinks, sinks, strict=True))
    for sink, last in overwritten.items():
        later[last] = _covering(later[last], sink)
    tests = dict.fromkeys([*first.hazards, *second.hazards, *crossed])
    if not overwritten and len(tests) == len(first.hazards):
        return first.extended(sinks)
    earlier = (Sink(Mode.DROP, s.value) if s in overwritten else s for s in first.sinks)
    return LoopNest(first.extents, (*earlier, *later.values()), tuple(tests))


def _covering(store: Sink, earlier: Sink) -> Sink:
    """A store that also stands for an earlier one. Outside its guard it has the earlier's value."""
    if store.guard is None or earlier.guard is None:
        return replace(store, guard=None)
    return replace(store, guard=nodes.compare("logical_or", earlier.guard, store.guard))


def _skips_rows(nest: LoopNest) -> Node | None:
    """The mask by which a nest leaves out whole rows, and so all the work of its inner loops."""
    sink = nest.sinks[0]
    return sink.guard if sink.mode is Mode.KEEP and len(sink.indices) > 1 else None
