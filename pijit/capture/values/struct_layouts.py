"""Gives each class of struct its layout, and starts capture again if the plan outgrows one."""

from __future__ import annotations

from collections.abc import Hashable

from pijit.capture.observable.dead_variables import is_break
from pijit.capture.tracer import Tracer
from pijit.capture.values.item_plans import planned_fields
from pijit.capture.values.nodes import StructClass, StructEscapes
from pijit.deopt.kinds import FunctionData
from pijit.errors import Reason
from pijit.ir.ops.derivatives import MARKS
from pijit.ir.ops.structs import Struct


def _planned(t: Tracer, struct_class: StructClass) -> Struct:
    if (fields := planned_fields(t, struct_class)) is None:
        raise StructEscapes
    data = struct_class.variety
    origin = (data.code.target, data.globals.target) if isinstance(data, FunctionData) else ()
    may_cycle = struct_class in t.plans.reached_from(t.plans.sites_in([struct_class]))
    return Struct(struct_class.cls, origin, fields, may_cycle)


def _plan_of(t: Tracer, site: Hashable) -> Hashable:
    return t.plans.layouts.get(site), site in t.plans.optional


def note_read(t: Tracer, site: Hashable) -> None:
    """What is read here has only the classes that have been stored so far."""
    if t.plans.structs:
        t.sites_read.setdefault(site, _plan_of(t, site))


def follow_plans(t: Tracer) -> bool:
    """Take up the changes to the plans. True if ops have been emitted that they rule out."""
    if t.structs_checked_at == t.plans.changes:
        return False
    t.structs_checked_at = t.plans.changes
    is_outgrown = any(_plan_of(t, site) != plan for site, plan in t.sites_read.items())
    for struct_class, old in list(t.structs.items()):
        new = _planned(t, struct_class)
        if (new.fields, new.may_cycle) != (old.fields, old.may_cycle):
            t.structs[struct_class], is_outgrown = new, True
    return is_outgrown


def struct_of(t: Tracer, struct_class: StructClass) -> Struct:
    if t.is_differentiating:
        raise StructEscapes
    if follow_plans(t):
        t.restart_soon()
    if struct_class not in t.structs:
        t.structs[struct_class] = _planned(t, struct_class)
    return t.structs[struct_class]


def review_structs(t: Tracer) -> None:
    """Once the graph is whole. An exit converts all the structs, so none may be a likely one."""
    t.plans.is_stale |= follow_plans(t)
    for op in t.graph.ops() if t.structs else ():
        is_cut = op.name == "leave" and op.exit and op.exit.reason in (Reason.SPLIT, Reason.LEARNED)
        if is_cut or is_break(op) or op.name in MARKS:
            raise StructEscapes
