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
from pijit.ir.analysis.aliases import is_container
from pijit.ir.graph import Op, Value
from pijit.ir.ops.subroutines import callee_of, with_subroutines
from pijit.ir.subroutines import inline, returning_block
from pijit.ir.terms import Emitter
from pijit.ir.traits import slot_stored
from pijit.ir.types import Array, Scalar


def prepare(region: Region, inputs: Sequence[Value]) -> None:
    _inline_unreadable_calls(region)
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
    for block in region.blocks:
        emitter.block = block
        for op in [op for op in block.ops if is_written_result(op, activity)]:
            check_own_memory(emitter, op)
    lower_recurrences(region, activity)


def _inline_unreadable_calls(region: Region) -> None:
    """Activity follows only numbers and arrays through a call, and only to one `return`."""
    while calls := [op for op in region.ops() if op.name == "invoke" and not _is_readable(op)]:
        for call in calls:
            inline(region.graph, call)
        region.refresh()


def _is_readable(call: Op) -> bool:
    graphs = with_subroutines(callee_of(call).graph)
    calls = [call, *(op for each in graphs for op in each.ops() if op.name == "invoke")]
    is_plain = not any(is_container(v) for op in calls for v in op.operands)
    is_plain &= all(isinstance(v.type, Scalar | Array) for op in calls for v in op.results)
    return is_plain and all(returning_block(each.blocks()) for each in graphs)


def lower_recurrences(region: Region, activity: Activity) -> None:
    """Write as loops the active ops that have no rule of their own."""
    emitter = Emitter(region.graph)
    # A rewrite gives later ops operands that the analysis has not seen.
    active = {op for op in region.ops() if any(value in activity for value in op.operands)}
    for block in region.blocks:
        emitter.block = block
        for op in list(block.ops):
            if op.name == "list_sort" and op.operands[0] in activity:
                sort_by_moves(emitter, op)
            elif is_recurrence(op) and op in active:
                make_loop(emitter, op)
    region.refresh()
