"""Fusion: lowers the array ops of each block to a few loop nests, which `kernel` ops run.

`schedule` is the entry point, and its stages come in this order:

1. `rewrite/` changes array ops into others that leave fewer arrays in memory.
2. `rematerialise` frees the arrays that only a side exit would need.
3. `scheduler` takes one block at a time. `producer_fusion` chooses the ops to inline, `lower/`
   builds a loop nest for each of the others, and `dependence_dag` orders the nests, while
   `loop_fusion` merges those that it can.
4. `rewrite/time_tiling` tiles loops whose bodies are now only kernels.

Nothing fuses across the end of a block. No pass may run afterwards, since a `kernel` op may write
to any of its operands.
"""

from __future__ import annotations

from collections import Counter

from pijit.errors import Location
from pijit.fusion.block_memory import BlockMemory
from pijit.fusion.cpu_schedule import is_threaded
from pijit.fusion.lower.forms import form_of
from pijit.fusion.rematerialise import rematerialise_arrays
from pijit.fusion.rewrite import peepholes
from pijit.fusion.rewrite.mask_predication import predicate_masks
from pijit.fusion.rewrite.time_tiling import tile_time_loops
from pijit.fusion.safepoints import is_safepoint
from pijit.fusion.scheduler import BlockScheduler
from pijit.ir import edit
from pijit.ir.analysis.aliases import Aliases
from pijit.ir.graph import Block, Graph, Value
from pijit.ir.kernel.nest import format_kernel
from pijit.ir.ops.subroutines import callee_of, subroutines_of, with_subroutines
from pijit.ir.subroutines import copy_of
from pijit.ir.traits import uses
from pijit.records import dataclass
from pijit.settings import Optimisation
from pijit.target import Target


@dataclass(frozen=True)
class KernelInfo:
    """A kernel as `explain` shows it. A `threaded` one of unknown size is so when it is large."""

    text: str
    lines: set[Location]
    operations: int
    threaded: bool


def schedule(graph: Graph, target: Target) -> None:
    """Fuse the array ops of each block, in place. Subroutines may have other callers, so the graph
    is given copies of them."""
    copies = {callee: copy_of(callee) for callee in subroutines_of(graph)}
    for each in (graph, *(copy.graph for copy in copies.values())):
        for call in (op for op in each.ops() if op.name == "invoke"):
            call.attrs["callee"] = copies[callee_of(call)]
        _schedule(each, target)


def _schedule(graph: Graph, target: Target) -> None:
    blocks = graph.blocks()
    busy = [b for b in blocks if any(form_of(op, target) or op.name == "matmul" for op in b.ops)]
    edit.remove(set(blocks).difference(busy), is_safepoint)
    if not busy:
        return
    peepholes.forward_sizes(graph)
    exported = _exported(blocks)
    for block in busy:
        if Optimisation.STACKED_MATMUL.is_on:
            peepholes.flatten_stacks(graph, block, target)
        if Optimisation.COPY_ELISION.is_on:
            peepholes.elide_copies(graph, block, target)
            peepholes.lay_out_products(graph, block, target)
        if Optimisation.MASK_PREDICATION.is_on:
            predicate_masks(graph, block)
    aliases = Aliases(graph)
    exits = Counter(s for b in blocks for s in {op.exit.snapshot for op in b.ops if op.exit})
    shared = {snapshot for snapshot, users in exits.items() if users > 1}
    for block in busy:
        # The iterations of a `prange` may write one array through different masks.
        if Optimisation.STORE_BLENDING.is_on and not graph.independent:
            peepholes.drop_private_masks(block, aliases)
        if Optimisation.REMATERIALISATION.is_on:
            rematerialise_arrays(block, BlockMemory(block, aliases), shared, target)
    for block in busy:
        BlockScheduler(graph, block, aliases, exported, target).run()
    peepholes.drop_unused_views(graph)
    if Optimisation.TIME_TILING.is_on:
        tile_time_loops(graph, aliases, target)


def _exported(blocks: list[Block]) -> set[Value]:
    """The values that are passed on an edge, or used outside the block that makes them."""
    exported: set[Value] = set()
    for block in blocks:
        made = {value for op in block.ops for value in op.results}
        exported.update(value for op in block.ops for value in uses(op) if value not in made)
        exported.update(value for edge in block.edges for value in edge.arguments)
    return exported


def describe(graph: Graph) -> list[KernelInfo]:
    """The kernels of a scheduled graph in order, and then those of its subroutines."""
    ops = (op for each in with_subroutines(graph) for op in each.ops())
    kernels = {op: op.attrs["kernel"] for op in ops if op.name == "kernel"}
    return [
        KernelInfo("\n".join(format_kernel(k)), set(k.lines), k.operations, is_threaded(op))
        for op, k in kernels.items()
    ]
