"""Instructions that build containers, strings and functions, and take sequences apart."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pijit.bytecode.instructions import Opcode
from pijit.capture.calls.dispatch import apply, apply_now
from pijit.capture.calls.inlining import Invoke, invoke_prelude
from pijit.capture.calls.pure_builtins import is_plain
from pijit.capture.calls.python_calls import Trust, call_function
from pijit.capture.collector import collect
from pijit.capture.containers.iterators import is_generator, is_iterable
from pijit.capture.containers.mappings import constant_key, new_container, put
from pijit.capture.containers.sequences import LARGEST_UNBUILT, is_sequence, spread_items, unpack
from pijit.capture.intrinsics.lists import new_list
from pijit.capture.intrinsics.tables import known_entries
from pijit.capture.intrinsics.texts import joined
from pijit.capture.observable.origins import has_floats
from pijit.capture.opcodes.table import Outcome, drop, handles, pop, push
from pijit.capture.prelude import containers
from pijit.capture.tracer import Tracer
from pijit.capture.values.escape import Pending, as_seen, box
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.nodes import (
    EMPTY_TUPLE,
    Compound,
    Constant,
    ObjectNode,
    ValueNode,
    as_number,
    dict_node,
    parts_of,
    tuple_node,
)
from pijit.capture.values.unions import narrow
from pijit.deopt.kinds import FUNCTION, TUPLE, FunctionData, Same
from pijit.ir.builder import constant
from pijit.library.external.catalogue import PLAIN_CLASSES
from pijit.library.protocol import Unsupported, WillRaise


@handles(Opcode.BUILD_TUPLE)
def _build_tuple(t: Tracer, count: int) -> Outcome:
    return push(t, tuple_node(pop(t, count)))


@handles(Opcode.BUILD_LIST)
def _build_list(t: Tracer, count: int) -> Outcome:
    return push(t, new_list(t, pop(t, count)))


def _make_set(*items: Any) -> set[Any]:
    return set(items)


def _make_dict(*parts: Any) -> dict[Any, Any]:
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _table(t: Tracer, cls: type, keys: Sequence[ValueNode], values: Sequence[ValueNode]) -> Outcome:
    """Keys may be equal without being known to be, so only constant ones give a known length."""
    known = [constant_key(t, key) for key in keys]
    if cls is dict and UNKNOWN not in known and len(known) <= LARGEST_UNBUILT:
        return push(t, t.allocate(dict_node(dict(zip(known, values, strict=True)))))
    if len(keys) < 2:
        with t.attempt():
            made = new_container(t, cls)
            for key, value in zip(keys, values, strict=True):
                put(t, made, key, value)
            return push(t, made)
    pairs = zip(keys, values, strict=True)
    parts = keys if cls is set else [part for pair in pairs for part in pair]
    t.origins.seeks_floats |= any(map(has_floats, keys))
    real = [ObjectNode(box(t, part)) for part in parts]
    trust = Trust.PURE if all(is_plain(t, key) for key in keys) else Trust.OPAQUE
    result = call_function(t, _make_set if cls is set else _make_dict, *real, trust=trust)
    return push(t, ObjectNode(result.value, collect(t, *parts).type))


@handles(Opcode.BUILD_SET)
def _build_set(t: Tracer, count: int) -> Outcome:
    return _table(t, set, pop(t, count), [EMPTY_TUPLE] * count)


@handles(Opcode.BUILD_DICT)
def _build_dict(t: Tracer, count: int) -> Outcome:
    parts = pop(t, 2 * count)
    return _table(t, dict, parts[::2], parts[1::2])


@handles(Opcode.BUILD_KEYED_DICT)
def _build_keyed_dict(t: Tracer, count: int) -> Outcome:
    *values, keys = pop(t, count + 1)
    return _table(t, dict, parts_of(keys, TUPLE) or (), values)


def _concatenate(*pieces: str) -> str:
    return "".join(pieces)


@handles(Opcode.BUILD_STRING)
def _build_string(t: Tracer, count: int) -> Outcome:
    pieces = pop(t, count)
    if (info := collect(t, *pieces)).value is not UNKNOWN:
        return push(t, Constant(info.value))
    with t.attempt():
        return push(t, joined(t, pieces))
    text = call_function(t, _concatenate, *pieces, trust=Trust.PURE)
    return push(t, ObjectNode(text.value, info.type))


@handles(Opcode.ADD_TO)
def _add_to(t: Tracer, arg: tuple[str, int]) -> Outcome:
    method, depth = arg
    values = pop(t, 2 if method == "__setitem__" else 1)
    target = t.frame.stack[-depth]
    if method in ("extend", "update", "merge"):
        values = [narrow(t, values[0], may_be_none=False)]
    cls = t.state.class_of(target)
    # What cannot be iterated or merged gets an error in the instruction's own words.
    if method in ("extend", "update") and not is_iterable(t, values[0]):
        raise Unsupported("unpacking an object of this class")
    if method == "extend" and t.state.class_of(values[0]) is tuple:
        items = spread_items(t, values[0])
        values = values if items is None else [tuple_node(items)]
    if method != "merge":
        if cls is dict and method == "update" and t.state.class_of(values[0]) is not dict:
            raise Unsupported("unpacking a mapping of this class")
        owner = cls or {"append": list, "extend": list, "add": set, "__setitem__": dict}.get(method)
        if owner is None:
            raise Unsupported("a literal whose class was lost")
        return drop(apply(t, getattr(owner, method), target, *values))
    if not isinstance(t.state.view(target), Compound):
        raise Unsupported("unpacking keywords that are not known")
    held = known_entries(t, target)
    with t.attempt():
        added = known_entries(t, values[0], may_guess=True)
        if held.keys() & added.keys():
            raise WillRaise
        t.state.update(target, dict_node(held | added))
        return None
    if held or not isinstance(real := t.state.view(values[0]), ObjectNode) or real.cls is not dict:
        raise Unsupported("unpacking keywords that are not known")
    copied = call_function(t, dict.copy, real, trust=Trust.PURE)
    t.frame.stack[-depth] = ObjectNode(copied.value, dict)
    return None


@handles(Opcode.LIST_TO_TUPLE)
def _list_to_tuple(t: Tracer, _: None) -> Outcome:
    return push(t, apply_now(t, tuple, t.frame.stack.pop()))


def _repeat_on_list(t: Tracer, make_list: Any, *args: ValueNode) -> Invoke:
    """Turn the iterable that was on top of the stack into a list, and run the instruction again."""
    running = invoke_prelude(t, make_list, *args)
    assert isinstance(running, Invoke)
    return replace(running, repeats=True)


@handles(Opcode.UNPACK)
def _unpack(t: Tracer, count: int) -> Outcome:
    sequence = narrow(t, t.frame.stack.pop(), may_be_none=False)
    if is_sequence(t, sequence):
        items = [as_seen(t, item, depth) for depth, item in enumerate(unpack(t, sequence, count))]
        t.frame.stack += items[::-1]
    elif is_iterable(t, sequence):
        return _repeat_on_list(t, containers.at_most, sequence, Constant(count))
    elif t.state.class_of(sequence) in PLAIN_CLASSES or as_number(sequence):
        raise WillRaise
    else:
        whole = call_function(t, containers.unpacker(count), sequence).value
        values = [t.value("object_item", whole, constant(index)) for index in range(count)]
        t.frame.stack += [Pending(value, site=t.next_site()) for value in reversed(values)]
    return None


@handles(Opcode.UNPACK_STAR)
def _unpack_star(t: Tracer, counts: tuple[int, int]) -> Outcome:
    (before, after), sequence = counts, narrow(t, t.frame.stack.pop(), may_be_none=False)
    if is_generator(t, sequence):
        return _repeat_on_list(t, containers.to_list, sequence)
    if (items := spread_items(t, sequence)) is None:
        raise Unsupported("a starred target for a sequence of unknown length")
    if len(items) < before + after:
        raise WillRaise
    split = len(items) - after
    t.frame.stack += [*items[:before], new_list(t, items[before:split]), *items[split:]][::-1]
    return None


@handles(Opcode.MAKE_FUNCTION)
def _make_function(t: Tracer, names: Sequence[str]) -> Outcome:
    *parts, code = pop(t, len(names) + 1)
    data = FunctionData(Same(code.info.value), Same(t.frame.globals), tuple(names))
    return push(t, t.allocate(Compound(FUNCTION, tuple(parts), data)))


@handles(Opcode.SET_FUNCTION_PART)
def _set_function_part(t: Tracer, name: str) -> Outcome:
    part, ref = pop(t, 2)
    function = t.state.view(ref)
    if not (isinstance(function, Compound) and isinstance(function.data, FunctionData)):
        raise Unsupported("a function that is half made")
    data = replace(function.data, parts=(*function.data.parts, name))
    t.state.update(ref, Compound(FUNCTION, (*function.parts, part), data))
    return push(t, ref)
