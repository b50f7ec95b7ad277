"""Reverse mode for containers.

Each item that is put in a container gets a slot in a list that only grows, where its cotangent
gathers. The container's mirror holds slot numbers, so no op on it has to be undone. The mirror of
a container of containers holds their mirrors, before its own slot number.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from pijit.autodiff.analysis.overwrites import Overwrites
from pijit.autodiff.backward.cotangents import Adjoints
from pijit.autodiff.jvp import Linearizer, container_of, record_of
from pijit.ir.analysis.aliases import field_types, is_container, item_of
from pijit.ir.builder import constant
from pijit.ir.edit import make
from pijit.ir.graph import Op, Value
from pijit.ir.ops.derivatives import packed
from pijit.ir.terms import Emitter, Term, is_array
from pijit.ir.traits import stores_record
from pijit.ir.types import INT, Dict, List, Type
from pijit.records import dataclass


@dataclass(frozen=True)
class _Access:
    """The slot of an op's item, or an array of slots, and for each field its store and value."""

    slot: Value
    stores: Sequence[Value]
    item: Sequence[Value]


class Slots:
    """Rewrites the forward run as it is made. The linear ops stay, to be transposed and removed."""

    def __init__(self, forward: Linearizer, overwrites: Overwrites) -> None:
        self._forward, self._overwrites = forward, overwrites
        self._emitter = Emitter(forward.graph)
        self._stores: dict[Hashable, list[Value]] = {}
        self._accesses: dict[Op, _Access] = {}
        mirrors = [value for value in forward.linear if is_container(value)]
        found = [
            (block, op, item_of(op), self._stores_of(op.operands[0]))
            for block in forward.region.blocks
            for op in list(block.ops)
            if op in forward.linear_ops and op.operands and is_container(op.operands[0])
        ]
        for mirror in mirrors:
            mirror.type = _numbered(mirror.type)
            forward.linear.remove(mirror)
            if mirror.op and mirror.op.name in ("list_new", "dict_new"):
                mirror.op.attrs["type"] = mirror.type
                forward.linear_ops.remove(mirror.op)
        for block, op, item, stores in found:
            with self._emitter.before(block, op):
                self._accesses[op] = self._rewrite(op, item, stores)

    def __contains__(self, op: Op) -> bool:
        return op in self._accesses

    def _stores_of(self, mirror: Value) -> list[Value]:
        classes = self._overwrites.classes
        if classes.of(mirror) not in self._stores:
            stores = self._stores[classes.of(mirror)] = []
            for position, type in enumerate(field_types(mirror)):
                if isinstance(type, List | Dict):
                    continue
                is_shared = classes.field(mirror, position) in self._overwrites.shared
                op = make("list_new", type=List(record_of([type if is_shared else packed(type)])))
                self._forward.region.on_entry(op)
                stores.append(op.result)
        return self._stores[classes.of(mirror)]

    def _rewrite(self, op: Op, item: Sequence[Value], stores: list[Value]) -> _Access:
        emitter, (mirror, *rest) = self._emitter, op.operands
        if op.name == "list_stack":
            slots = emitter.value(op.name, mirror, rest[0], dtype=INT.dtype, exit=emitter.failure())
            return _Access(slots, stores, op.results)
        address, inner = rest[: len(rest) - len(item)], [*filter(is_container, item)]
        item = [value for value in item if not is_container(value)]
        if stores_record(op):
            slot = emitter.value("list_length", stores[0]) if stores else constant(0)
            emitter.emit(op.name, mirror, *address, *inner, slot)
            for store, value in zip(stores, item, strict=True):
                emitter.emit("list_append", store, self._first_contents(store, value))
        else:
            *read, slot = emitter.emit(op.name, mirror, *rest)
            reader = emitter.block.ops[-1]
            reader.results = (*read[: len(read) - len(inner)], *inner, slot)
            for value in inner:
                value.op = reader
            for store, value in zip(stores, item, strict=True):
                if self._overwrites.is_shared(value):
                    value.op = Op("list_get", (store, slot), results=(value,), where=op.where)
                    emitter.block.ops.append(value.op)
            op.results = tuple(value for value in op.results if value.op is op)
        return _Access(slot, stores, item)

    def _first_contents(self, store: Value, value: Value) -> Value:
        if self._overwrites.is_shared(value):
            return value
        zero = self._emitter.number(0, value.dtype)
        if not is_array(value):
            return zero.value
        self._forward.block = self._emitter.block
        order = Value(field_types(store)[0]).array.order
        return zero.filled(self._forward.sizes(value), order).value

    def transpose(self, op: Op, adjoints: Adjoints) -> None:
        access, recall, emitter = self._accesses[op], adjoints.recall, adjoints.emitter
        if op.name == "list_stack":
            if g := adjoints.take(op.result):
                slots, first = recall(access.slot), recall(access.stores[0])
                with emitter.repeat(0, slots.sizes[0]) as position:
                    share = g.at(0, position) if is_array(g.value) else g
                    _accumulate(first, slots.at(0, position), share)
            return
        for store, value in zip(access.stores, access.item, strict=True):
            if self._overwrites.is_shared(value):
                continue
            if stores_record(op):
                adjoints.add(value, _emptied(recall(store), recall(access.slot)))
            elif g := adjoints.take(value):
                _accumulate(recall(store), recall(access.slot), g)


def _numbered(mirror: Type) -> List | Dict:
    inner = [_numbered(type) for type in field_types(mirror) if isinstance(type, List | Dict)]
    return container_of(mirror, [*inner, INT])


def _accumulate(store: Term, slot: Term, g: Term) -> None:
    held = store.emitter.term("list_get", store, slot)
    _replace(store, slot, held, held + g)


def _emptied(store: Term, slot: Term) -> Term:
    """What a slot has gathered. It is left at zero, for another backward run."""
    held = store.emitter.term("list_get", store, slot)
    g = held.copy()
    _replace(store, slot, held, store.emitter.number(0, g.dtype))
    return g


def _replace(store: Term, slot: Term, held: Term, new: Term) -> None:
    if is_array(held.value):
        store.emitter.do("assign", held, new)
    else:
        store.emitter.do("list_set", store, slot, new)
