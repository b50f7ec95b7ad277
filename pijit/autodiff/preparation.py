"""Readies a region for differentiation: follows its objects, and adds checks and loops."""

from __future__ import annotations

from collections.abc import Sequence

from pijit.autodiff.analysis.activity import Activity
from pijit.autodiff.analysis.bit_patterns import refuse_spelled_numbers
from pijit.autodiff.heap.escapes import watch_escapes
from pijit.autodiff.heap.identity_tracking import follow_identities
from pijit.autodiff.heap.runtime_checks import (
    check_objects,
    check_overlap,
    check_own_memory,
    is_written_result,
)
from pijit.autodiff.heap.slot_tracking import follow_objects, skip_boxes
from pijit.autodiff.lower_scans import is_recurrence, make_loop, sort_by_moves
from pijit.autodiff.regions import Region
from pijit.ir.graph import Value
from pijit.ir.terms import Emitter
from pijit.ir.traits import slot_stored


def prepare(region: Region, inputs: Sequence[Value]) -> None:
    skip_boxes(region)
    activity = Activity(region, inputs)
    if any(slot_stored(op) for op in region.ops()):
        follow_objects(region, activity)
        activity = Activity(region, inputs)
    emitter = Emitter(region.graph)
    refuse_spelled_numbers(region, activity)
    check_objects(region, activity, emitter)
    watch_escapes(region, activity)
    if follow_identities(region, activity):
        activity = Activity(region, inputs)
    check_overlap(region, emitter)
    # A rewrite gives later ops operands that the analysis has not seen.
    active = {op for op in region.ops() if any(value in activity for value in op.operands)}
    borrowed = {op for op in region.ops() if is_written_result(op, activity)}
    for block in region.blocks:
        emitter.block = block
        for op in list(block.ops):
            if op in borrowed:
                check_own_memory(emitter, op)
            elif op.name == "list_sort" and op.operands[0] in activity:
                sort_by_moves(emitter, op)
            elif is_recurrence(op) and op in active:
                make_loop(emitter, op)
    region.refresh()
