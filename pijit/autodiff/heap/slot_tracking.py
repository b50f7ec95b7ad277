"""Follows a value that is stored in an older object and read back, such as a model's state.

Beside each such attribute, entry or cell, a native list holds the last object that was stored and
the value that it was made from. A read that finds that very object takes the value instead.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from pijit.autodiff.analysis.activity import Activity
from pijit.autodiff.jvp import record_of
from pijit.autodiff.regions import Region, after
from pijit.ir.edit import block_of
from pijit.ir.graph import Block, Const, Edge, Op, Value
from pijit.ir.matching import made_by
from pijit.ir.ops.table import Place
from pijit.ir.terms import Emitter, is_inexact
from pijit.ir.traits import slot_loaded, slot_stored
from pijit.ir.types import OBJECT, List, Type, fits, may_be

_INSPECTIONS = ("unbox", "has_class", "same")


def _identity(value: Value) -> Hashable:
    if not isinstance(value, Const):
        return value
    return value.value if type(value.value) is str else id(value.value)


def _place(op: Op) -> Hashable | None:
    """The place that an op reads or writes, if its name is a constant."""
    slot = slot_stored(op) or slot_loaded(op)
    address = op.operands[: 1 if slot is Place.CELLS else 2]
    if slot is Place.SEQUENCES or not all(isinstance(key, Const) for key in address[1:]):
        return None
    return slot, *map(_identity, address)


def _stored(write: Op) -> Value | None:
    box = made_by(write.operands[-1], "box")
    return box.operands[0] if box and is_inexact(box.operands[0].type) else None


def assumed(emitter: Emitter, value: Value, type: Type) -> Value:
    """The value with a more exact type, for use only once its object has unboxed as that."""
    if fits(value.type, type):
        return value
    same = emitter.value("transpose", value, axes=tuple(range(value.array.ndim)))
    same.type = type
    return same


def skip_boxes(region: Region) -> None:
    """What is unboxed from a box made here is the value itself, once its type is checked."""
    emitter, same = Emitter(region.graph), dict[Value, Value]()
    for block in region.blocks:
        for op in [op for op in block.ops if op.name == "unbox" and is_inexact(op.result.type)]:
            box = made_by(op.operands[0], "box")
            if box and may_be(box.operands[0].type, op.result.type):
                with emitter.before(block, op):
                    same[op.result] = assumed(emitter, box.operands[0], op.result.type)
    if same:
        region.graph.replace(same)


def follow_objects(region: Region, activity: Activity) -> None:
    """Afterwards the reads in `region.followed` give only what was there before the region."""
    writes: dict[Hashable, list[Op]] = defaultdict(list)
    users: dict[Value, list[Op]] = defaultdict(list)
    for op in region.ops():
        if slot_stored(op):
            writes[_place(op)].append(op)
        for operand in op.operands:
            users[operand].append(op)
    passed = {value for block in region.blocks for edge in block.edges for value in edge.arguments}
    homes, unboxes = region.homes(), defaultdict[tuple[Hashable, Type], list[Op]](list)
    # A write under a name that varies could be to any of its owner's places.
    unsure = {_identity(op.operands[0]) for op in writes.pop(None, ())}
    for read in [op for op in region.ops() if slot_loaded(op) and _place(op) in writes]:
        owner, stores = read.operands[0], writes[_place(read)]
        varied = [op for op in stores if activity.is_varied(op.operands[-1])]
        if not varied or not all(map(_stored, varied)) or owner in homes:
            continue
        is_only_unboxed = all(op.name in _INSPECTIONS for op in users[read.result])
        if is_only_unboxed and read.result not in passed and _identity(owner) not in unsure:
            region.followed.add(read)
            for op in users[read.result]:
                if op.name == "unbox" and is_inexact(op.result.type):
                    unboxes[_place(read), op.result.type].append(op)
    for (place, type), ops in unboxes.items():
        _mirror(region, type, writes[place], ops)
    region.refresh()


def _mirror(region: Region, type: Type, writes: list[Op], unboxes: list[Op]) -> None:
    emitter, graph = Emitter(region.graph), region.graph
    with emitter.before(region.first, region.first.ops[1]):
        held = emitter.value("list_new", type=List(record_of([OBJECT, type])))
    for write in writes:
        if (value := _stored(write)) and may_be(value.type, type):
            with emitter.before(block_of(graph, write), write):
                with emitter.only_if(emitter.term("list_length", held) > 0):
                    emitter.do("list_pop", held, 0)
                emitter.do("list_append", held, write.operands[-1], assumed(emitter, value, type))
    for unbox in unboxes:
        look, rest = Block(), Block([chosen := Value(type)])
        graph.replace({unbox.result: chosen})
        with after(emitter, unbox):
            is_held = emitter.term("list_length", held) > 0
            emitter.branch(is_held.value, Edge(look), Edge(rest, (unbox.result,)))
            emitter.block = look
            stored, value = emitter.emit("list_get", held, emitter.plain(0))
            is_same = emitter.value("same", stored, unbox.operands[0])
            emitter.branch(is_same, Edge(rest, (value,)), Edge(rest, (unbox.result,)))
            emitter.block = rest
