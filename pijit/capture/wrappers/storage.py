"""Reaches the plain arrays inside objects that wrap them, so that no new dtype enters the IR.

Such an object stays real. To use it, native code asks for a plain view of its *storage* with a
`project` op, and unboxes that. The two ops check all that the object's schema led capture to guess.
Only opaque Python can change their answer, so they are shared and moved out of loops.

    p = a[i]            %b = project <array_storage>, %a, ...       the first byte of each record
                        %j = bound %i, (size (unbox %b))            p is virtual: (%a, %i)
    p["x"] += 1.0       %x = unbox (project <array_storage>, %a, ("x",), ...)
                        store %x, (add (load %x, %j), 1.0), %j

What comes out is a plain number or array, or else virtual. A record or a view is a `PART`, which is
materialised by subscripting the real array again. A date or a float16 is `ENCODED`, and is
materialised as a view of its bits. Any use that has no rule gets the real object.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pijit import library
from pijit.capture.calls.to_library import from_operand, to_operand
from pijit.capture.state import WORLD
from pijit.capture.tracer import Tracer
from pijit.capture.values.nodes import ArrayNode, Compound, ObjectNode, ValueNode, parts_of
from pijit.deopt import wrappers
from pijit.deopt.kinds import ENCODED, PART, PartData
from pijit.errors import Reason
from pijit.ir.builder import constant_object
from pijit.ir.graph import Value
from pijit.ir.traits import is_fresh
from pijit.ir.types import Array, DType, Scalar, Type, is_native
from pijit.library.coercion import as_index, expect, is_number, only_if, speculate, value_of, wrap
from pijit.library.dtypes import dates, encodings
from pijit.library.dtypes.encodings import Encoded, has_encoding, storage_dtype
from pijit.library.numpy.views import alias
from pijit.library.operand_types import Number, Tensor
from pijit.library.protocol import Unsupported
from pijit.records import dataclass
from pijit.runtime import _native

# A longer chain of subscripts, as `a = a[1:]` makes in a loop, is left to NumPy.
_MOST_KEYS = 3


def project(t: Tracer, function: Callable[..., Any], *operands: Any) -> Value:
    """Call one of `deopt/wrappers.py` or `runtime/c/storage.c`, on IR values and constants."""
    speculate(t, Reason.TYPE)
    values = (each if isinstance(each, Value) else constant_object(each) for each in operands)
    return t.value("project", constant_object(function), *values, exit=t.exit(Reason.TYPE))


def unbox(t: Tracer, value: Value, type: Type, *, python: bool = False) -> Value:
    return t.value("unbox", value, type=type, python=python, exit=t.exit(Reason.TYPE))


def rule(t: Tracer, function: Any, *operands: Any, **named: Any) -> Any:
    """The function's generated form."""
    return library.call(t, t.look_up(function), operands, named)


def _schema(t: Tracer, node: ValueNode) -> Array | Scalar | None:
    """That of a real array or scalar. A guard holds an input to it, so that another unit or record
    type gets a variant of its own."""
    schema = t.inputs.schemas.get(node.value) if isinstance(node, ObjectNode) else None
    if not isinstance(schema, Array | Scalar) or t.state.class_of(node) is None:
        return None
    if source := t.inputs.source_of(node):
        t.inputs.guard_schema(source, schema)
    return schema


@dataclass(frozen=True)
class Part:
    """A real array, or what some subscripts give of it."""

    root: ObjectNode
    keys: tuple[ValueNode, ...]
    data: PartData

    @property
    def node(self) -> ValueNode:
        return Compound(PART, (self.root, *self.keys), self.data)

    @property
    def has_fields(self) -> bool:
        return self.data.dtype.names is not None


def part_of(t: Tracer, node: ValueNode) -> Part | None:
    if isinstance(node, Compound) and node.kind is PART:
        root, *keys = node.parts
        assert isinstance(root, ObjectNode) and isinstance(node.data, PartData)
        return Part(root, tuple(keys), node.data)
    if isinstance(schema := _schema(t, node), Array):
        assert isinstance(node, ObjectNode) and node.cls
        return Part(node, (), PartData(node.cls, schema.dtype, schema.ndim, schema, ()))
    return None


def _opened(t: Tracer, part: Part) -> Tensor:
    """The storage of the part's field in the whole array. Fields commute with the other keys."""
    layout, dtype = part.data.whole, part.data.dtype
    only_if(dtype.itemsize if part.has_fields else has_encoding(dtype), f"an array of {dtype}")
    path = tuple(step for step in part.data.steps if step is not None)
    # Sharing the value at once lets the rules see that `a["x"] += y` assigns a view to itself.
    key = part.root.value, path
    if key in t.state.boxes and WORLD not in t.state.written:
        return Tensor(t, t.state.boxes[key])
    outer, shape, dense = layout.dtype, layout.shape, layout.dense
    for name in path:
        shape, dense, outer = shape + outer[name].shape, outer[name].ndim, outer[name].base
    order = (*layout.order, *range(layout.ndim, len(shape)))
    type = replace(layout, dtype=storage_dtype(dtype), shape=shape, order=order)
    given = part.root.value, part.root.cls, layout.dtype.type, path, dtype, type.dtype
    if part.root.cls is np.memmap:
        project(t, wrappers.mapped, part.root.value)
    storage = project(t, _native.array_storage, *given)
    array = unbox(t, storage, replace(type, dense=0 if part.has_fields else dense))
    t.state.boxes = {**t.state.boxes, key: array}
    return Tensor(t, array)


def storage_of(t: Tracer, part: Part, keys: Sequence[ValueNode] | None = None) -> Any:
    """An array or a number, after all of the part's keys or else after these."""
    storage = _opened(t, part)
    for key in part.keys if keys is None else keys:
        storage = rule(t, operator.getitem, storage, _key(t, key))
    return storage


def _typed(t: Tracer, storage: Any, dtype: DType) -> Any:
    return storage if is_native(dtype) else Encoded(value_of(t, storage), dtype)


def operand_of(t: Tracer, node: ValueNode) -> Any:
    """As `to_operand`. A mapped array gives a plain one, and another dtype an `Encoded`."""
    if isinstance(node, Compound) and node.kind is ENCODED:
        assert isinstance(node.data, tuple)
        return Encoded(value_of(t, to_operand(t, node.parts[0])), node.data[1])
    if part := part_of(t, node):
        only_if(not part.has_fields and part.data.cls is not np.recarray, "a record as an operand")
        return _typed(t, storage_of(t, part), part.data.dtype)
    if schema := _schema(t, node):
        assert isinstance(node, ObjectNode)
        only_if(has_encoding(schema.dtype), f"a scalar of {schema.dtype}")
        plain = storage_dtype(schema.dtype)
        bits = project(t, _native.scalar_storage, node.value, schema.dtype, plain)
        return Encoded(unbox(t, bits, Scalar(plain)), schema.dtype)
    return to_operand(t, node)


def node_for(t: Tracer, result: Any) -> ValueNode:
    """As `from_operand`. A scalar is always in this machine's byte order."""
    if isinstance(result, Encoded) and isinstance(result.bits.type, Scalar):
        result = encodings.unswapped(t, result)
    if not isinstance(result, Encoded):
        return from_operand(t, wrap(t, result) if isinstance(result, Value) else result)
    cls: Any = np.ndarray if isinstance(result.bits.type, Array) else result.dtype.type
    return Compound(ENCODED, (from_operand(t, wrap(t, result.bits)),), (cls, result.dtype))


def _key(t: Tracer, node: ValueNode) -> Any:
    """A subscript. One that is encoded, as the number of a bin of time is, is decoded."""
    if parts_of(node, ENCODED):
        key = operand_of(t, node)
        only_if(key.dtype.kind in "iu", "a key that is not an integer")
        return encodings.decoded(t, key)
    return to_operand(t, node)


def _is_basic(key: Any) -> bool:
    """Whether it has only integers and slices, and so leaves a field's own axes alone."""
    if type(key) is tuple:
        return bool(key) and all(type(each) is not tuple and _is_basic(each) for each in key)
    if isinstance(key, Number | np.integer):
        return key.dtype.kind in "iu"
    return type(key) in (int, slice)


def _field(part: Part, name: str) -> Part:
    data = part.data
    only_if(name in (data.dtype.names or ()), "a field that the record lacks")
    dtype, ndim = data.dtype[name].base, data.ndim + data.dtype[name].ndim
    only_if(not dtype.shape and (dtype.kind == "V" or not dtype.names), "a field of this dtype")
    keeps_attributes = data.cls is np.recarray or (data.cls is np.record and not ndim)
    if keeps_attributes and dtype.names is not None:
        dtype = np.dtype((np.record, dtype))
    is_plain = not data.ndim or (data.cls is np.recarray and dtype.names is None)
    cls = dtype.type if not ndim else np.ndarray if is_plain else data.cls
    return replace(part, data=PartData(cls, dtype, ndim, data.whole, (*data.steps, name)))


def _indexed(part: Part, key: ValueNode, operand: Any) -> Part:
    data, each = part.data, operand if type(operand) is tuple else (operand,)
    only_if(len(each) <= data.ndim and len(part.keys) < _MOST_KEYS, "too many subscripts")
    ndim = data.ndim - sum(type(one) is not slice for one in each)
    only_if(data.cls is not np.recarray or data.dtype.type is np.record, "a recarray of no records")
    cls = data.cls if ndim else data.dtype.type
    steps = (*data.steps, None)
    return Part(part.root, (*part.keys, key), PartData(cls, data.dtype, ndim, data.whole, steps))


def _subscripted(t: Tracer, part: Part, key: ValueNode) -> Part | None:
    """None for a key that is neither a field's name nor basic."""
    if type(operand := _key(t, key)) is str:
        return _field(part, operand)
    return _indexed(part, key, operand) if _is_basic(operand) else None


def value_at(t: Tracer, part: Part) -> ValueNode:
    storage, data = storage_of(t, part), part.data
    if data.cls is np.memmap:
        expect(t, storage.size > 0, Reason.SHAPE)  # an empty view is a plain ndarray
    if data.cls is np.ndarray and is_native(data.dtype):
        return ArrayNode(storage.value if part.keys else alias(t, storage.value))
    if data.ndim or part.has_fields:
        return part.node
    return node_for(t, _typed(t, storage, data.dtype))


def _subscriptable(t: Tracer, owner: ValueNode) -> tuple[Tensor, DType]:
    array = operand_of(t, owner)
    storage = wrap(t, array.bits) if isinstance(array, Encoded) else array
    if not isinstance(storage, Tensor):
        raise Unsupported("a subscript of a scalar")
    return storage, array.dtype


def get_item(t: Tracer, owner: ValueNode, key: ValueNode) -> ValueNode:
    part = part_of(t, owner)
    if part and (inner := _subscripted(t, part, key)):
        return value_at(t, inner)
    storage, dtype = _subscriptable(t, owner)
    picked = rule(t, operator.getitem, storage, _key(t, key))
    if t.state.class_of(owner) is np.memmap:
        only_if(isinstance(picked, Tensor) and is_fresh(picked.value.op), "this view of a memmap")
    return node_for(t, _typed(t, picked, dtype))


def _bits_to_store(t: Tracer, value: Any, dtype: DType) -> Any:
    if is_native(dtype):
        return encodings.decoded(t, value)
    if isinstance(value, Encoded) and value.dtype == dtype:
        return wrap(t, value.bits)
    if dates.is_date(value) and dtype.kind in "mM":
        return wrap(t, dates.in_unit(t, value, dtype))
    if dtype == encodings.HALF and not dates.is_date(value):
        return wrap(t, encodings.narrowed(t, encodings.decoded(t, value)).bits)
    only_if(is_number(value), f"this store to an array of {dtype}")
    return wrap(t, encodings.swapped(t, value, dtype))


def _copy_record(t: Tracer, target: Part | None, source: Part) -> None:
    """Field by field, where those are numbers or dates that fill the record."""
    dtype = source.data.dtype
    if target is None or target.data.ndim or target.data.dtype != dtype:
        raise Unsupported("this store of a record")
    names, fields = dtype.names or (), dict[str, Any](dtype.fields or {})
    is_flat = all(has_encoding(dtype[name]) and dtype[name].kind != "b" for name in names)
    ends = [*itertools.accumulate((dtype[name].itemsize for name in names), initial=0)]
    is_packed = [*(fields[name][1] for name in names), dtype.itemsize] == ends
    only_if(is_flat and is_packed and target.data.steps[-1] is None, "a record of these fields")
    for part in (target, source):
        project(t, wrappers.with_dtype, part.root.value, part.data.whole.dtype)
    places = [storage_of(t, _field(target, name), target.keys[:-1]) for name in names]
    items = [storage_of(t, _field(source, name)) for name in names]
    # Every check comes before the first store.
    key = _key(t, target.keys[-1])
    only_if(type(key) is not tuple and all(p.value.array.writeable for p in places), "this store")
    indices = [
        t.value("bound", as_index(t, key), t.builder.size(p.value, 0), exit=t.exit(Reason.BOUNDS))
        for p in places
    ]
    for place, item, index in zip(places, items, indices, strict=True):
        t.emit("store", place.value, value_of(t, item), index)


def set_item(t: Tracer, owner: ValueNode, key: ValueNode, value: ValueNode) -> None:
    part, record = part_of(t, owner), part_of(t, value)
    if part and record and record.has_fields and not record.data.ndim:
        return _copy_record(t, _subscripted(t, part, key), record)
    given = operand_of(t, value)
    if part and type(name := _key(t, key)) is str:
        field = _field(part, name)
        only_if(not field.has_fields, "a store of whole records")
        dtype, target = field.data.dtype, storage_of(t, field, field.keys[:-1])
        place = _key(t, field.keys[-1]) if field.keys else ...
    else:
        (target, dtype), place = _subscriptable(t, owner), _key(t, key)
    rule(t, operator.setitem, target, place, _bits_to_store(t, given, dtype))


def named_field(t: Tracer, owner: ValueNode, name: str) -> Part:
    """The field that an attribute of a recarray or of one of its records stands for."""
    part = part_of(t, owner)
    if part is None or part.data.cls not in (np.recarray, np.record):
        raise Unsupported("an attribute of a plain array")
    return _field(part, name)


def shaped_like(t: Tracer, node: ValueNode) -> Tensor:
    """A plain array with the same shape."""
    if part := part_of(t, node):
        storage = storage_of(t, part)
    else:
        storage = to_operand(t, node.parts[0]) if isinstance(node, Compound) else None
    if not isinstance(storage, Tensor):
        raise Unsupported("the shape of a scalar")
    return storage
