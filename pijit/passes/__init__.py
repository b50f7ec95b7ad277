"""Simplifications from IR to IR. Each changes a graph in place; `PASSES` is their order."""

from __future__ import annotations

from collections.abc import Callable

from pijit.ir.graph import Graph
from pijit.passes.batching import batch_products
from pijit.passes.checks import remove_checks
from pijit.passes.induction import merge_counters
from pijit.passes.motion import hoist_invariants
from pijit.passes.polls import drop_anchors, drop_polls
from pijit.passes.releases import drop_idle_releases
from pijit.passes.signs import trust_square_roots
from pijit.passes.simplify import simplify, then_simplify
from pijit.passes.vectorise import vectorise_loops
from pijit.passes.wrapping import mark_wide_products, reduce_wide_products, wrap_masked_integers

PASSES: tuple[Callable[[Graph], None], ...] = (
    simplify,
    then_simplify(drop_idle_releases),
    wrap_masked_integers,
    mark_wide_products,
    trust_square_roots,
    merge_counters,
    drop_polls,
    then_simplify(remove_checks),
    then_simplify(hoist_invariants),
    then_simplify(batch_products),
    then_simplify(vectorise_loops),
    drop_anchors,
    reduce_wide_products,
)
