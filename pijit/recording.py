"""Has a derivative's graph keep the record of its effects that `pijit.undoing` takes back."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pijit.autodiff.activity import is_from_heap
from pijit.autodiff.calls import carries, is_opaque
from pijit.autodiff.families import Families
from pijit.errors import Reason
from pijit.ir.builder import constant_object
from pijit.ir.graph import Const, Graph, Op, Value
from pijit.ir.terms import Emitter, is_array
from pijit.passes.editing import made_by
from pijit.places import Attribute, Elements, Entry, Items, Place, Stream
from pijit.undoing import Begin, Once, save


def _new_items(values: list[Any]) -> Place:
    return Items(values, list.__len__(values))


def _if_view(array: Any) -> Place | None:
    return None if array.base is None else Elements(array)


# For each op that changes an object: the operands that say what, and the kind of place.
_PLACES: dict[str, tuple[slice, Any]] = {
    "object_set_attribute": (slice(2), Attribute),
    "object_set_cell": (slice(1), Attribute),
    "object_put": (slice(2), Entry),
    "object_set_item": (slice(1), Items),
    "object_append": (slice(1), _new_items),
    "draw": (slice(1), Stream),
    "draw_into": (slice(1, 2), Stream),
}


def record_effects(graph: Graph) -> bool:
    """For an optimised graph. False if it changes nothing that is older than its run."""
    saves = [*_saves(graph)]
    calls = [op for op in graph.ops() if op.name == "call" and op.exit]
    calls = [op for op in calls if op.exit and op.exit.reason is not Reason.DERIVATIVE]
    if not (saves or calls):
        return False
    for op in calls:
        assert op.exit
        once = Once(op.exit.site, only_reports=not is_opaque(op), carries=carries(op))
        op.operands = constant_object(once), *op.operands
    emitter, entry = Emitter(graph), graph.entry
    homes = {op: block for block in graph.blocks() for op in block.ops}
    first, inputs, done = entry.ops[0], set(graph.inputs), set[Any]()
    with emitter.before(entry, first):
        emitter.call(Begin())
    for before, kind, address in saves:
        # What is known on entry is saved there, and not on each turn of a loop.
        is_known = all(isinstance(v, Const) or v in inputs for v in address)
        op = first if before is None or is_known else before
        key = op, kind, *(id(v.value) if isinstance(v, Const) else v for v in address)
        if key not in done:
            done.add(key)
            with emitter.before(homes[op], op):
                emitter.call(save, kind, *address)
    return True


def _saves(graph: Graph) -> Iterator[tuple[Op | None, Any, tuple[Value, ...]]]:
    """Each place that may be written, after the op before which it must be saved."""
    families = Families(graph.blocks())
    yield from ((None, Elements, (v,)) for v in graph.inputs if families.is_written(v))
    for block in graph.blocks():
        for op, following in zip(block.ops, block.ops[1:], strict=False):
            if op.name in _PLACES:
                address = op.operands[_PLACES[op.name][0]]
                # A listed call may give back an older generator, but never an older container.
                is_new = made_by(address[0], "call_pure", "make_list")
                if not is_new or op.name.startswith("draw"):
                    yield op, _PLACES[op.name][1], address
            elif op.name == "unbox" and is_array(op.result) and families.is_written(op.result):
                is_listed = not is_from_heap(op.result) and made_by(op.operands[0], "call_pure")
                yield following, _if_view if is_listed else Elements, op.operands
