"""Rules for Python objects: boxing, calls, and reads and writes that run no Python code."""

from __future__ import annotations

import array
import struct
from contextlib import nullcontext
from typing import Any

from pijit import abi
from pijit.codegen import llvm, words
from pijit.codegen.emitter import Emitter, owner_of
from pijit.codegen.function import Llvm, i64
from pijit.codegen.llvm import I1, I32, I64, NULL, PTR
from pijit.codegen.ops.constructors import make
from pijit.codegen.rules import RULES, Gives, rule
from pijit.ir.graph import Op
from pijit.ir.ops.objects import BUFFER_DTYPES, BYTEARRAY
from pijit.ir.types import INT, OBJECT, Array, Dict, List, Scalar

_PURE = ("readonly", "willreturn")
_MOST_COMPARED = 8
_BOXERS = {"float64": "pijit_new_float", "int64": "pijit_new_int"}
_PAIR = llvm.vector(I64, 2)  # as in runtime/c/system.h
_INTEGER_UNBOXERS = {"int64": "pijit_unbox_int", "uint64": "pijit_unbox_unsigned"}
_PYTHON_CLASSES = {"b": bool, "f": float, "c": complex}
_RELEASE_FLAGS = {"displaced": abi.Store.DISPLACED, "owns_inputs": abi.Store.OWNS_INPUTS}
_EMPTY_ARRAYS = {code: array.array(code) for code in BUFFER_DTYPES if code != BYTEARRAY}
_SETTERS = {
    "object_append": "pijit_list_append",
    "object_insert": "pijit_list_insert",
    "object_reverse": "PyList_Reverse",
    "deque_append": "pijit_deque_append",
    "object_add": "pijit_set_add",
    "object_set_cell": "pijit_set_cell",
}


def field_of(emitter: Emitter, kind: Any, value: Llvm, offset: Any, region: str) -> Llvm:
    return emitter.function.load(kind, emitter.function.offset(value, offset), f"object.{region}")


def _ask(emitter: Emitter, name: str, result: llvm.Type, *arguments: Llvm) -> Llvm:
    """Call a C function that only reads objects."""
    return emitter.function.invoke(name, result, *arguments, region="object", traits=_PURE)


def class_of(emitter: Emitter, value: Llvm) -> Llvm:
    return field_of(emitter, PTR, value, abi.OBJECT_TYPE, "class")


def _has_flag(emitter: Emitter, value: Llvm, mask: int) -> Llvm:
    """An object may change its class, but never its layout."""
    kind = emitter.function.field(PTR, value, abi.OBJECT_TYPE, "layout")
    flags = emitter.function.field(I64, kind, abi.TYPE_FLAGS, "layout")
    return emitter.builder.is_nonzero(emitter.builder.and_(flags, i64(mask)))


@rule("box", keeps=True)
def _box(emitter: Emitter, op: Op, value: Any) -> Llvm:
    function, type = emitter.function, op.operands[0].type
    if isinstance(type, List | Dict) and op.attrs.get("copy"):
        return emitter.checked(function.invoke("pijit_box_copy", PTR, function.call, value))
    if isinstance(type, Scalar) and op.attrs.get("python"):
        if boxer := _BOXERS.get(type.dtype.name):
            return emitter.checked(function.invoke(boxer, PTR, value, region="count"))
        return emitter.box(type, value, "p")
    return emitter.box(type, value)


def _unbox_integer(emitter: Emitter, op: Op, value: Llvm, unboxer: str) -> Llvm:
    """An int of one digit, which is under 2**30, is read inline."""
    function, builder = emitter.function, emitter.builder

    def ask() -> Llvm:
        given = function.invoke(unboxer, _PAIR, value, region="object.value", traits=_PURE)
        number, failed = (builder.extract_element(given, lane) for lane in (0, 1))
        emitter.exit_if(builder.is_nonzero(failed), op)
        return number

    if op not in emitter.inlined:
        return ask()
    is_other = builder.icmp_unsigned("!=", class_of(emitter, value), function.object(int))
    function.leave_if(is_other, otherwise := function.block())
    sign = field_of(emitter, I64, value, abi.OBJECT_SIZE, "value")
    if abi.INTS_ARE_TAGGED:
        is_long = builder.icmp_unsigned(">=", sign, i64(2 << 3))
        sign = builder.sub(i64(1), builder.and_(sign, i64(3)))
    else:
        is_long = builder.icmp_unsigned(">", builder.add(sign, i64(1)), i64(2))
    function.leave_if(is_long, otherwise)
    digit = builder.zext(field_of(emitter, I32, value, abi.INT_DIGIT, "value"), I64)
    builder.jump(after := function.block(), builder.mul(sign, digit))
    builder.block = otherwise
    return builder.enter(after, ask())[0]


def _is_of_int(op: Op) -> bool:
    return op.result.type == INT and bool(op.attrs.get("python"))


@rule("unbox", gives=Gives.VIEW, has_fast_path=_is_of_int)
def _unbox(emitter: Emitter, op: Op, value: Llvm) -> Any:
    function, builder, type = emitter.function, emitter.builder, op.result.type
    if isinstance(type, Array):
        shape = [-1 if size is None else size for size in type.shape]
        header = type.dtype.num, type.ndim, type.dense, type.writeable, type.mapped
        form = (*header, *type.order, *shape)
        table = function.module.table(struct.pack(f"{len(form)}q", *form))
        fits = _ask(emitter, "pijit_array_matches", I32, value, table)
        emitter.exit_if(builder.icmp_signed("==", fits, I32(0)), op)
        return words.read_ndarray(function, type, value)
    dtype, python = op.result.dtype, op.attrs.get("python")
    if python and (unboxer := _INTEGER_UNBOXERS.get(dtype.name)):
        return _unbox_integer(emitter, op, value, unboxer)
    wanted = function.object(_PYTHON_CLASSES[dtype.kind] if python else dtype.type)
    emitter.exit_if(builder.icmp_unsigned("!=", class_of(emitter, value), wanted), op)
    if python and dtype.kind == "b":
        return builder.icmp_unsigned("==", value, function.object(True))
    return function.load_scalar(dtype, function.offset(value, abi.OBJECT_PAYLOAD), "object.value")


@rule("call", "call_pure", "project", yields=True)
def _call(emitter: Emitter, op: Op, *operands: Llvm) -> Llvm:
    function, keywords = emitter.function, tuple(op.attrs.get("keywords", ()))
    names = function.object(keywords) if keywords else NULL
    if "site" in op.attrs:
        # The callee can be shown the variables of the exit's snapshot.
        assert op.exit
        staged = emitter.stage([function.object(op.attrs["site"]), *operands[1:]])
        given = function.offset(staged, 2 * abi.WORD), i64(len(operands) - 2 - len(keywords)), names
        result = emitter.call_with_exit("pijit_call_from_site", given, op.exit)
        with function.rarely(function.is_null(result)):
            emitter.finish(function.load(PTR, staged))
    else:
        arguments = function.offset(emitter.stage(operands), abi.WORD)
        count, is_pure = len(operands) - 1 - len(keywords), int(op.name != "call")
        result = function.invoke("pijit_call", PTR, function.call, arguments, count, names, is_pure)
        emitter.exit_if(function.is_null(result), op)
    emitter.spend()
    return result


def _may_be_last(emitter: Emitter, op: Op, value: Llvm) -> Llvm:
    """False if the object is no input, and has more references than the frame has to it."""
    function, builder = emitter.function, emitter.builder
    held: Llvm = I32(0)
    for root in emitter.ownership.needed(op):
        if root is op.operands[0] or isinstance(root.type, Array):
            held = builder.add(held, I32(1))
        elif root.type == OBJECT:
            is_same = builder.icmp_unsigned("==", emitter.get(root), value)
            held = builder.add(held, builder.zext(is_same, I32))
    scattered = builder.mul(builder.ptrtoint(value, I64), i64(abi.FILTER_MULTIPLIER))
    inputs = function.field(I64, function.call, abi.CALL_INPUT_FILTER, "call")
    may_be_input = builder.trunc(builder.lshr(inputs, builder.lshr(scattered, i64(58))), I1)
    count = function.load(I32, value, "count")
    return builder.or_(may_be_input, builder.icmp_unsigned("<=", count, held))


def _is_of_variable(op: Op) -> bool:
    return op.operands[0].type == OBJECT and not op.attrs.get("displaced")


@rule("release", has_fast_path=_is_of_variable)
def _release(emitter: Emitter, op: Op, value: Any) -> None:
    if (owner := owner_of(value)) is None:
        return  # an array on the stack, which Python has never seen
    if op.operands[0] in emitter.ownership.borrowed and not op.attrs.get("displaced"):
        return  # its lender holds it, and has a release of its own
    function = emitter.function
    flags = sum(bit for name, bit in _RELEASE_FLAGS.items() if op.attrs.get(name))
    is_quick = op in emitter.inlined and len(emitter.ownership.needed(op)) <= _MOST_COMPARED
    with function.rarely(_may_be_last(emitter, op, owner)) if is_quick else nullcontext():
        arguments = function.call, *emitter.held_slots(op), owner, flags
        is_due = function.invoke("pijit_death_is_due", I32, *arguments, traits=_PURE)
        emitter.exit_if(emitter.builder.is_nonzero(is_due), op)


@rule("keep_alive", yields=True)
def _keep_alive(emitter: Emitter, op: Op, value: Any) -> None:
    """Its operand is released after it, like that of any op that is its last use."""


@rule("same", keeps=True, accepts=lambda op: not isinstance(op.operands[0].type, Array | Scalar))
def _same(emitter: Emitter, op: Op, a: Llvm, b: Llvm) -> Llvm:
    return emitter.builder.icmp_unsigned("==", a, b)


@rule("select_object")
def _select(emitter: Emitter, op: Op, test: Llvm, a: Llvm, b: Llvm) -> Llvm:
    return emitter.retain(emitter.builder.select(test, a, b))


@rule("has_class")
def _has_class(emitter: Emitter, op: Op, value: Llvm, wanted: Llvm) -> Llvm:
    return emitter.builder.icmp_unsigned("==", class_of(emitter, value), wanted)


@rule("object_length")
def _length(emitter: Emitter, op: Op, value: Llvm) -> Llvm:
    is_set = emitter.builder.not_(_has_flag(emitter, value, abi.SIZED_FLAGS))
    offset = emitter.builder.select(is_set, i64(abi.SET_SIZE), i64(abi.OBJECT_SIZE))
    return field_of(emitter, I64, value, offset, "size")


@rule("object_item", gives=Gives.LENT)
def _item(emitter: Emitter, op: Op, sequence: Llvm, position: Llvm) -> Llvm:
    function = emitter.function
    # A tuple that has an item is long enough to be read as a list.
    items = emitter.builder.select(
        _has_flag(emitter, sequence, abi.LIST_FLAG),
        field_of(emitter, PTR, sequence, abi.LIST_ITEMS, "items"),
        function.offset(sequence, abi.TUPLE_ITEMS),
    )
    return field_of(emitter, PTR, items, function.multiply(position, abi.WORD), "item")


@rule("object_swap")
def _swap(emitter: Emitter, op: Op, values: Llvm, *positions: Llvm) -> None:
    function, items = emitter.function, field_of(emitter, PTR, values, abi.LIST_ITEMS, "items")
    places = [function.offset(items, function.multiply(each, abi.WORD)) for each in positions]
    held = [function.load(PTR, place, "object.item") for place in places]
    for item, place in zip(reversed(held), places, strict=True):
        function.store(item, place, "object.item")


def _spend_on(emitter: Emitter, sequence: Llvm) -> None:
    emitter.spend(field_of(emitter, I64, sequence, abi.OBJECT_SIZE, "size"))


@rule("object_slice")
def _slice(emitter: Emitter, op: Op, sequence: Llvm, *bounds: Llvm) -> Llvm:
    is_list = int(not op.attrs.get("as_tuple"))
    made = make(emitter, "pijit_slice", sequence, emitter.stage(bounds), is_list)
    _spend_on(emitter, made)
    return made


@rule("object_splice")
def _splice(emitter: Emitter, op: Op, values: Llvm, *operands: Llvm) -> None:
    function, (*bounds, items) = emitter.function, operands
    _spend_on(emitter, values)
    given = function.call, values, emitter.stage(bounds), items, *emitter.held_slots(op)
    emitter.exit_if(emitter.builder.is_nonzero(function.invoke("pijit_splice", I32, *given)), op)


@rule("object_discard")
def _discard(emitter: Emitter, op: Op, table: Llvm, key: Llvm) -> None:
    function, is_kept = emitter.function, int(op.attrs.get("is_kept", False))
    given = function.call, table, key, is_kept, *emitter.held_slots(op)
    emitter.exit_if(emitter.builder.is_nonzero(function.invoke("pijit_discard", I32, *given)), op)


@rule("object_remove")
def _remove(emitter: Emitter, op: Op, values: Llvm, position: Llvm) -> None:
    emitter.check_status(emitter.function.invoke("pijit_list_remove", I32, values, position))


@rule("deque_length")
def _deque_length(emitter: Emitter, op: Op, queue: Llvm) -> Llvm:
    return field_of(emitter, I64, queue, abi.OBJECT_SIZE, "size")


@rule("deque_is_unbounded")
def _is_unbounded(emitter: Emitter, op: Op, queue: Llvm) -> Llvm:
    return emitter.builder.is_nonzero(_ask(emitter, "pijit_deque_is_unbounded", I32, queue))


@rule("deque_end", gives=Gives.LENT)
def _end(emitter: Emitter, op: Op, queue: Llvm) -> Llvm:
    return found(
        emitter, op, _ask(emitter, "pijit_deque_end", PTR, queue, int(op.attrs["is_first"]))
    )


@rule("deque_remove")
def _remove_end(emitter: Emitter, op: Op, queue: Llvm) -> None:
    emitter.function.invoke("pijit_deque_remove", llvm.VOID, queue, int(op.attrs["is_first"]))


@rule("object_less", "object_equal", "object_truth")
def _decide(emitter: Emitter, op: Op, *operands: Llvm) -> Llvm:
    answer = _ask(emitter, op.name.replace("object", "pijit"), I32, *operands)
    emitter.exit_if(emitter.builder.icmp_signed("<", answer, I32(0)), op)
    return emitter.builder.is_nonzero(answer)


@rule("character")
def _character(emitter: Emitter, op: Op, text: Llvm, position: Llvm) -> Llvm:
    function, builder = emitter.function, emitter.builder
    traits = "readnone", "willreturn", "speculatable"
    layout = function.invoke("pijit_text", _PAIR, text, traits=traits)
    address, width = (builder.extract_element(layout, lane) for lane in (0, 1))
    data = builder.inttoptr(address, PTR)
    # The four bytes that end with the character are read, whatever its width: a header comes first.
    last = builder.gep(data, builder.sub(width, i64(4)))
    place = builder.gep(last, function.multiply(position, width))
    bits = builder.zext(function.load(I32, place, "text", align=1), I64)
    return builder.lshr(bits, builder.sub(i64(32), builder.shl(width, i64(3))))


@rule("buffer_length")
def _buffer_length(emitter: Emitter, op: Op, buffer: Llvm) -> Llvm:
    return field_of(emitter, I64, buffer, abi.OBJECT_SIZE, "size")


def _place_in_buffer(emitter: Emitter, op: Op, buffer: Llvm, position: Llvm) -> Llvm:
    function, builder, code = emitter.function, emitter.builder, op.attrs["code"]
    is_wrong = builder.icmp_unsigned(">=", position, _buffer_length(emitter, op, buffer))
    if code != BYTEARRAY:
        owners = buffer, function.object(_EMPTY_ARRAYS[code])
        ours, wanted = (function.field(PTR, o, abi.TYPED_DESCRIPTOR, "layout") for o in owners)
        is_wrong = builder.or_(is_wrong, builder.icmp_unsigned("!=", ours, wanted))
    emitter.exit_if(is_wrong, op)
    offset = abi.BYTEARRAY_ITEMS if code == BYTEARRAY else abi.TYPED_ITEMS
    items = field_of(emitter, PTR, buffer, offset, "items")
    return function.offset(items, function.multiply(position, BUFFER_DTYPES[code].itemsize))


@rule("buffer_item")
def _buffer_item(emitter: Emitter, op: Op, buffer: Llvm, position: Llvm) -> Any:
    place = _place_in_buffer(emitter, op, buffer, position)
    return emitter.function.load_scalar(op.result.dtype, place, "data")


@rule("buffer_set_item")
def _set_buffer_item(emitter: Emitter, op: Op, buffer: Llvm, position: Llvm, item: Llvm) -> None:
    place = _place_in_buffer(emitter, op, buffer, position)
    emitter.function.store_scalar(op.operands[2].dtype, item, place, "data")


@rule("cache_parts", gives=Gives.LENT)
def _cache_parts(emitter: Emitter, op: Op, wrapper: Llvm) -> list[Llvm]:
    function, builder = emitter.function, emitter.builder
    limit = function.field(I64, wrapper, abi.CACHE_LIMIT, "layout")
    is_typed = builder.is_nonzero(function.field(I32, wrapper, abi.CACHE_TYPED, "layout"))
    is_simple = builder.and_(builder.icmp_signed("==", limit, i64(-1)), builder.not_(is_typed))
    offsets = abi.CACHE_TABLE, abi.CACHE_FUNCTION
    return [is_simple, *(function.field(PTR, wrapper, offset, "layout") for offset in offsets)]


@rule("cache_count")
def _cache_count(emitter: Emitter, op: Op, wrapper: Llvm) -> None:
    function, place = emitter.function, emitter.function.offset(wrapper, op.attrs["offset"])
    count = emitter.builder.add(function.load(I64, place, "object.tally"), i64(1))
    function.store(count, place, "object.tally")


@rule("counter_next")
def _counter_next(emitter: Emitter, op: Op, counter: Llvm) -> Llvm:
    function, place = emitter.function, emitter.function.offset(counter, abi.COUNTER_VALUE)
    value = function.load(I64, place, "object.tally")
    emitter.exit_if(emitter.builder.icmp_signed("==", value, i64(abi.COUNTS_OBJECTS)), op)
    function.store(emitter.builder.add(value, i64(1)), place, "object.tally")
    return value


def found(emitter: Emitter, op: Op, value: Llvm) -> Llvm:
    is_missing = emitter.function.is_null(value)
    if op.attrs.get("or_none"):
        return emitter.function.unless(is_missing, value, lambda: _none(emitter, op))
    emitter.exit_if(is_missing, op)
    return value


def _none(emitter: Emitter, op: Op) -> Llvm:
    none = emitter.function.object(None)
    return none if RULES[op.name].gives is Gives.LENT else emitter.retain(none)


@rule("object_lookup", gives=Gives.LENT)
def _lookup(emitter: Emitter, op: Op, table: Llvm, key: Llvm) -> Llvm:
    return found(emitter, op, _ask(emitter, "pijit_dict_item", PTR, table, key))


@rule("object_entry", gives=Gives.LENT)
def _entry(emitter: Emitter, op: Op, table: Llvm, cursor: Llvm) -> list[Llvm]:
    function, pair = emitter.function, emitter.function.spare(2 * abi.WORD, "entry")
    following = function.invoke("pijit_dict_entry", I64, table, cursor, pair)
    return [following, function.load(PTR, pair), function.field(PTR, pair, abi.WORD)]


@rule("object_cell", gives=Gives.LENT)
def _cell(emitter: Emitter, op: Op, cell: Llvm) -> Llvm:
    return found(emitter, op, field_of(emitter, PTR, cell, abi.OBJECT_PAYLOAD, "item"))


@rule("object_contains")
def _contains(emitter: Emitter, op: Op, table: Llvm, key: Llvm) -> Llvm:
    answer = _ask(emitter, "pijit_contains", I32, table, key)
    if op.exit:
        emitter.exit_if(emitter.builder.icmp_signed("<", answer, I32(0)), op)
    return emitter.builder.icmp_signed(">", answer, I32(0))


@rule("is_plain_lookup", "is_plain_key", "is_unwatched")
def _is_plain(emitter: Emitter, op: Op, *operands: Llvm) -> Llvm:
    return emitter.builder.is_nonzero(_ask(emitter, f"pijit_{op.name}", I32, *operands))


@rule(*_SETTERS)
def _set(emitter: Emitter, op: Op, *operands: Llvm) -> None:
    emitter.check_status(emitter.function.invoke(_SETTERS[op.name], I32, *operands))
    if op.name in ("object_insert", "object_reverse"):
        _spend_on(emitter, operands[0])
