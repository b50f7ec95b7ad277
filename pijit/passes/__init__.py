"""The optimisation passes. Each changes a graph in place, and `PASSES` is their order.

A pass keeps every result, write, warning and deoptimisation that a program could see. It may add a
check only where a failure resumes CPython before anything that the check stands for has happened.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from pijit.ir.graph import Graph
from pijit.passes.loops.batch_matvec import batch_products
from pijit.passes.loops.induction_elimination import merge_inductions
from pijit.passes.loops.licm import hoist_invariants
from pijit.passes.loops.promises import note_promises
from pijit.passes.loops.safepoint_elimination import drop_anchors, drop_safepoints
from pijit.passes.scalar.check_elimination import remove_checks
from pijit.passes.scalar.modular_ints import (
    mark_wide_products,
    reduce_wide_products,
    wrap_masked_integers,
)
from pijit.passes.scalar.release_elimination import drop_idle_releases
from pijit.passes.scalar.traps import merge_traps
from pijit.passes.short_axes import version_short_axes
from pijit.passes.simplify import simplify
from pijit.passes.vectorise import vectorise_loops
from pijit.settings import Optimisation

Pass = Callable[[Graph], None]


def _optional(switch: Optimisation, rewrite: Callable[[Graph], bool | None]) -> Pass:
    """A pass that can be switched off. If `rewrite` returns True, the graph is simplified again."""

    @functools.wraps(rewrite)
    def run(graph: Graph) -> None:
        if switch.is_on and rewrite(graph):
            simplify(graph)

    return run


def reassociate(graph: Graph) -> None:
    if graph.reassociates or graph.independent:
        from pijit.passes.loops.reassociation import split_sums

        split_sums(graph)


PASSES: tuple[Pass, ...] = (
    simplify,
    _optional(Optimisation.SHORT_AXIS_VERSIONING, version_short_axes),
    note_promises,
    _optional(Optimisation.RELEASE_ELIMINATION, drop_idle_releases),
    _optional(Optimisation.MODULAR_INTS, wrap_masked_integers),
    _optional(Optimisation.MODULAR_PRODUCTS, mark_wide_products),
    _optional(Optimisation.INDUCTION_MERGING, merge_inductions),
    _optional(Optimisation.SAFEPOINT_ELIMINATION, drop_safepoints),
    _optional(Optimisation.CHECK_ELIMINATION, remove_checks),
    merge_traps,
    _optional(Optimisation.LICM, hoist_invariants),
    _optional(Optimisation.MATVEC_BATCHING, batch_products),
    _optional(Optimisation.VECTORISER, vectorise_loops),
    drop_anchors,
    reassociate,
    _optional(Optimisation.MODULAR_PRODUCTS, reduce_wide_products),
)
