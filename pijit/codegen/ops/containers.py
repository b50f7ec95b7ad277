"""Rules for native lists, heaps and dicts. Common cases are inline, and C does the rest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pijit import abi
from pijit.codegen import words
from pijit.codegen.counted_loops import loop
from pijit.codegen.emitter import Emitter, owner_of, static
from pijit.codegen.function import ArrayRef, Llvm, Variable, i64
from pijit.codegen.llvm import I32, I64, PTR, VOID
from pijit.codegen.ops.arrays import has_buffer
from pijit.codegen.ops.container_layout import Layout
from pijit.codegen.rules import Gives, rule
from pijit.ir.graph import Op
from pijit.ir.types import Array, Scalar

_ITEMS, _LENGTH, _CAPACITY = abi.CONTAINER_ITEMS, abi.CONTAINER_LENGTH, abi.CONTAINER_CAPACITY


def _layout(op: Op) -> Layout:
    return Layout(op.operands[0].type)


def _put(
    emitter: Emitter, layout: Layout, place: Llvm, fields: Sequence[Any], *, over: bool
) -> None:
    """Store an item with references of its own, perhaps `over` one that held some."""
    old = layout.read_owners(emitter.function, place) if over else []
    layout.write(emitter.function, place, fields)
    for type, field in zip(layout.fields, fields, strict=True):
        if not isinstance(type, Scalar):
            emitter.retain(owner_of(field))
    for owner in old:
        emitter.release(owner)


@rule("list_new", "dict_new")
def _new(emitter: Emitter, op: Op) -> Llvm:
    function = emitter.function
    form = words.form_table(function, Layout(op.result.type).form())
    made = function.invoke(
        "pijit_container_new", PTR, function.call, form, region="container", traits=["noalias"]
    )
    return emitter.checked(made)


@rule("list_length", "dict_length")
def _length(emitter: Emitter, op: Op, container: Llvm) -> Llvm:
    field = _LENGTH if op.name == "list_length" else abi.CONTAINER_COUNT
    return _layout(op).header(emitter.function, container, field)


@rule("list_get", "dict_entry", gives=Gives.LENT)
def _get(emitter: Emitter, op: Op, container: Llvm, position: Llvm) -> Any:
    function, layout = emitter.function, _layout(op)
    return layout.read(function, layout.place(function, container, static(position)))


@rule("list_set", keeps=True)
def _set(emitter: Emitter, op: Op, values: Llvm, position: Llvm, *fields: Any) -> None:
    layout = _layout(op)
    _put(emitter, layout, layout.place(emitter.function, values, position), fields, over=True)


@rule("list_append", "heap_push", keeps=True)
def _append(emitter: Emitter, op: Op, values: Llvm, *fields: Any) -> None:
    function, layout = emitter.function, _layout(op)
    length, capacity = (layout.header(function, values, field) for field in (_LENGTH, _CAPACITY))
    with function.rarely(emitter.builder.icmp_signed("==", length, capacity)):
        grown = function.invoke(
            "pijit_list_grow", I32, values, traits=["cold"], region=layout.region
        )
        emitter.check_status(grown)
    items = layout.header(function, values, _ITEMS)
    _put(emitter, layout, layout.at(function, items, length), fields, over=False)
    layout.set_header(function, values, _LENGTH, function.add(length, 1))
    if op.name == "heap_push":
        layout.call(function, "rise", items, length)


@rule("list_insert", keeps=True)
def _insert(emitter: Emitter, op: Op, values: Llvm, position: Llvm, *fields: Any) -> None:
    layout = _layout(op)
    place = emitter.function.invoke("pijit_list_open", PTR, values, position, region=layout.region)
    _put(emitter, layout, emitter.checked(place), fields, over=False)


@rule("list_pop")
def _pop(emitter: Emitter, op: Op, values: Llvm, position: Llvm) -> Any:
    function, builder, layout = emitter.function, emitter.builder, _layout(op)
    items = layout.header(function, values, _ITEMS)
    fields = layout.read(function, layout.at(function, items, position))
    shorter = function.add(layout.header(function, values, _LENGTH), -1)
    if static(position) == 0:
        capacity = layout.header(function, values, _CAPACITY)
        layout.set_header(function, values, _ITEMS, layout.at(function, items, 1))
        layout.set_header(function, values, _CAPACITY, function.add(capacity, -1))
    else:
        with builder.if_then(builder.icmp_signed("!=", position, shorter)):
            function.invoke("pijit_list_close", VOID, values, position, region=layout.region)
    layout.set_header(function, values, _LENGTH, shorter)
    return fields


@rule("env_open")
def _open(emitter: Emitter, op: Op, environment: Llvm) -> Any:
    return _pop(emitter, op, environment, i64(0))


@rule("heap_pop")
def _heap_pop(emitter: Emitter, op: Op, values: Llvm) -> Any:
    function, layout = emitter.function, _layout(op)
    items = layout.header(function, values, _ITEMS)
    fields = layout.read(function, items)
    shorter = function.add(layout.header(function, values, _LENGTH), -1)
    layout.set_header(function, values, _LENGTH, shorter)
    layout.call(function, "sink", items, shorter, 0, shorter)
    return fields


@rule("heapify")
def _heapify(emitter: Emitter, op: Op, values: Llvm) -> None:
    function, builder, layout = emitter.function, emitter.builder, _layout(op)
    items, length = (layout.header(function, values, field) for field in (_ITEMS, _LENGTH))
    parents = builder.lshr(length, i64(1))
    with loop(function, 0, parents) as done:
        position = builder.sub(function.add(parents, -1), done)
        layout.call(function, "sink", items, length, position, position)
    emitter.spend(length)


@rule("list_sort")
def _sort(emitter: Emitter, op: Op, values: Llvm) -> None:
    function, layout = emitter.function, _layout(op)
    merge = layout.routine(function, "merge_reversed" if op.attrs.get("reverse") else "merge")
    status = function.invoke("pijit_list_sort", I32, values, merge, region=layout.region)
    emitter.check_status(status)
    emitter.spend(function.multiply(layout.header(function, values, _LENGTH), 64))


@rule("list_stack", gives=Gives.ALLOCATED, accepts=has_buffer)
def _stack(emitter: Emitter, op: Op, values: Llvm, *sizes: Llvm) -> ArrayRef:
    function, array = emitter.function, emitter.allocate(op.result, sizes)
    first = _layout(op).fields[0]
    assert isinstance(first, Array | Scalar) and first.dtype == array.type.dtype
    rank = first.ndim if isinstance(first, Array) else -1
    staged = emitter.stage(sizes[1:])
    itemsize = first.dtype.itemsize
    agree = function.invoke("pijit_list_stack", I32, values, array.data, itemsize, rank, staged)
    if op.exit:
        emitter.exit_if(emitter.builder.icmp_signed("==", agree, I32(0)), op)
    emitter.spend(function.product(array.sizes))
    return array


def _key(emitter: Emitter, op: Op, fields: Sequence[Llvm]) -> list[Llvm]:
    count = _layout(op).key_width
    typed = zip(op.operands[1 : count + 1], fields, strict=False)
    return [
        words.widened(emitter.function, value.dtype, field)
        if isinstance(value.type, Scalar)
        else emitter.builder.ptrtoint(field, I64)
        for value, field in typed
    ]


@rule("dict_find")
def _find(emitter: Emitter, op: Op, table: Llvm, *fields: Llvm) -> Llvm:
    key, name = _key(emitter, op, fields), "pijit_dict_find"
    if len(key) in (1, 2):
        name += f"_{len(key)}"
    else:
        key = [emitter.stage(key)]
    region, traits = _layout(op).region, ("readonly", "willreturn")
    return emitter.function.invoke(name, I64, table, *key, region=region, traits=traits)


@rule("dict_put", keeps=True)
def _dict_put(emitter: Emitter, op: Op, table: Llvm, *fields: Any) -> None:
    function, builder, layout = emitter.function, emitter.builder, _layout(op)
    position = Variable(function, _find(emitter, op, table, *fields))
    with builder.if_then(builder.icmp_signed("<", position.get(), i64(0))):
        key = emitter.stage(_key(emitter, op, fields))
        added = function.invoke("pijit_dict_add", I64, table, key, region=layout.region)
        position.set(emitter.check_status(added))
        for type, field in zip(layout.fields[: layout.key_width], fields, strict=False):
            if not isinstance(type, Scalar):
                emitter.retain(field)
    _put(emitter, layout, layout.place(function, table, position.get()), fields, over=True)


@rule("dict_remove")
def _dict_remove(emitter: Emitter, op: Op, table: Llvm, position: Llvm) -> None:
    function = emitter.function
    emitter.check_status(function.invoke("pijit_dict_remove", I32, function.call, table, position))


@rule("dict_next")
def _dict_next(emitter: Emitter, op: Op, table: Llvm, position: Llvm) -> Llvm:
    region, traits = _layout(op).region, ("readonly", "willreturn")
    return emitter.function.invoke(
        "pijit_dict_next", I64, table, position, region=region, traits=traits
    )
