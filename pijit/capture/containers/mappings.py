"""Keys and values of dicts and sets, however each is stored."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from pijit.capture.calls.pure_builtins import is_plain
from pijit.capture.containers.sequences import LARGEST_UNBUILT, choose
from pijit.capture.guards.class_lookup import class_lookup
from pijit.capture.guards.inputs import LONGEST_GUARDED, Source
from pijit.capture.guards.variable_reads import as_constant, class_member
from pijit.capture.observable.lifetimes import overwrite
from pijit.capture.observable.origins import has_floats
from pijit.capture.state import ENTRIES, OWNERS, WORLD
from pijit.capture.tracer import Tracer
from pijit.capture.values.escape import box, call_helper, expect, has_own_ops, is_object
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.item_plans import admit_struct
from pijit.capture.values.layouts import Layout, Slot
from pijit.capture.values.native_containers import layout_in, lower, read_item, stored_fields
from pijit.capture.values.nodes import (
    NO_STRUCT,
    NONE,
    Compound,
    Constant,
    NativeNode,
    ObjectNode,
    StructClass,
    StructNode,
    ValueNode,
    as_number,
    dict_node,
    parts_of,
    tuple_node,
)
from pijit.capture.values.struct_layouts import note_read
from pijit.capture.values.type_hints import place_of, remember, seen_here
from pijit.deopt.kinds import DICT, DICT_ITERATOR, EMPTY, GAPPED_ITERATOR, ContainerClass
from pijit.errors import Reason
from pijit.ir.builder import constant, constant_object
from pijit.ir.graph import Value
from pijit.ir.matching import made_by
from pijit.ir.types import INT, Scalar
from pijit.library.protocol import Unsupported
from pijit.profiling import questions
from pijit.profiling.patterns import including
from pijit.runtime import _native

DICTS = (dict, collections.defaultdict, collections.Counter)
_SAMPLED_VALUES = 4
_KEYS = "<the keys>"  # beside a dict's place, that of the hints about its keys


def constant_key(t: Tracer, key: ValueNode) -> Any:
    """A key that is known and is equal only to keys of its own class, or UNKNOWN."""
    value = as_constant(t, key).info.value
    return value if type(value) in (str, int) else UNKNOWN


def _may_be_plain(t: Tracer, key: ValueNode) -> bool:
    """Whether its class, if that is known, leaves hashing to `object` or `tuple`."""
    if (cls := t.state.class_of(key)) is None:
        return isinstance(key, ObjectNode)
    model = tuple if issubclass(cls, tuple) else object
    return all(class_lookup(cls, name) is vars(model)[name] for name in ("__hash__", "__eq__"))


def _is_struct_key(t: Tracer, key: ValueNode) -> bool:
    """Whether it is, or could be, a struct that is equal only to itself."""
    contents = t.state.view(key)
    if isinstance(contents, StructNode):
        classes = [each.cls if type(each) is StructClass else None for each in contents.choices]
    else:
        classes = [contents.info.type] if admit_struct(t, key) else []
    members = ((cls, name) for cls in classes if cls for name in ("__hash__", "__eq__"))
    constants = (each for each in getattr(contents, "choices", ()) if type(each) is not StructClass)
    is_plain_class = all(class_member(t, cls, name) is vars(object)[name] for cls, name in members)
    return bool(classes) and is_plain_class and all(each == NO_STRUCT for each in constants)


def require_key(t: Tracer, key: ValueNode) -> None:
    """Hashing it must run no Python. If only its real object can tell that, there is a check."""
    if t.state.class_of(key) is slice:
        raise Unsupported
    if is_plain(t, key) or _is_struct_key(t, key):
        return
    if not (has_own_ops(t) and _may_be_plain(t, key)):
        raise Unsupported
    t.check(t.value("is_plain_key", _box_key(t, key)), Reason.DOMAIN)


def discard(t: Tracer, table: ValueNode, key: ValueNode, is_kept: bool = False) -> None:
    """Take a key out of a real dict or set, if it is there."""
    operands = box(t, table), _box_key(t, key)
    _note_key_written(t, table, key)
    t.emit("object_discard", *operands, is_kept=is_kept, exit=t.exit(Reason.LIFETIME))
    t.mark_written(ENTRIES, OWNERS)


def known_keys(t: Tracer, table: ValueNode, may_guess: bool = False) -> tuple[Any, ...] | None:
    """The keys in order, if the dict was made here or is a small one that has kept its keys.

    One that the guards cannot reach `may` be guessed to have the keys of its example.
    """
    table = t.state.view(table)
    if isinstance(table, Compound):
        return tuple(table.named) if table.kind is DICT else ()
    example, source = t.inputs.example_of(table), t.inputs.source_of(table)
    if type(example) is not dict or len(example) > LONGEST_GUARDED or not (source or may_guess):
        return None
    keys = tuple(example)
    if any(type(key) is not str for key in keys) or t.has_failed(Reason.MISSING):
        return None
    if source is None:
        t.inputs.ask(questions.keys_of_sample, questions.Sample(example))
    elif t.inputs.ask(questions.fixes_keys, source.path, 3, source):
        t.inputs.guards.keys(source.register, keys)
    else:
        return None
    if source is None or not t.is_unwritten(ENTRIES):
        unchanged = call_helper(t, _native.has_keys, box(t, table), constant_object(keys))
        t.check(is_object(t, unchanged, True), Reason.MISSING)
    return keys


def size(t: Tracer, table: ValueNode) -> Value:
    table = t.state.view(table)
    if table.info.len is not None:
        return constant(table.info.len)
    if isinstance(table, NativeNode):
        return t.value("dict_length", table.value)
    return t.value("object_length", box(t, table))


def _key_fields(t: Tracer, table: NativeNode, layout: Layout, key: ValueNode) -> list[Value]:
    """A key to look up. Integers of any class are equal by value."""
    if isinstance(layout, Slot) and layout.choices and _is_struct_key(t, key):
        struct = lower(t, key)
        assert isinstance(struct, StructNode)
        return [struct.value]
    if isinstance(layout, Slot) and isinstance(layout.type, Scalar) and (number := as_number(key)):
        dtype = number.value.dtype
        if dtype == layout.type.dtype:
            return [number.value]
        if layout.type == INT and dtype.kind in "biu" and dtype.itemsize < 8:
            return [t.value("cast", number.value, dtype=INT.dtype)]
    if isinstance(layout, tuple) and isinstance(key, Compound) and key.data is tuple:
        if len(layout) == len(key.parts):
            pairs = zip(layout, key.parts, strict=True)
            return [field for pair in pairs for field in _key_fields(t, table, *pair)]
    raise t.plans.restart_as_real(table.site)


def _position_of(t: Tracer, table: NativeNode, key: ValueNode) -> Value | None:
    layout = layout_in(t, table)
    assert isinstance(layout, tuple)
    position = t.value("dict_find", table.value, *_key_fields(t, table, layout[0], key))
    return position if t.decide(t.value("greater_equal", position, constant(0))) else None


def may_have_gaps(t: Tracer, table: ValueNode) -> bool:
    """For a dict that is about to be iterated."""
    if not isinstance(contents := t.state.view(table), NativeNode):
        return False
    if t.plans.shrinking.isdisjoint(t.plans.group(contents.site)):
        t.gapless.add(contents.site)
        return False
    return True


def next_entry(t: Tracer, table: ValueNode, cursor: Value) -> Value:
    if not isinstance(contents := t.state.view(table), NativeNode):
        raise Unsupported("a dict that escaped while it was iterated")
    if t.is_differentiating:
        raise t.plans.restart_as_real(contents.site)
    return t.value("dict_next", contents.value, cursor)


def take_out(t: Tracer, table: NativeNode, key: ValueNode) -> ValueNode | None:
    """Remove an entry, and give its value. Only a real iterator knows where that leaves it, and
    only a real set how it changes the order."""
    iterators = (parts_of(n, DICT_ITERATOR, GAPPED_ITERATOR) for n in t.state.reachable())
    iterated = (t.state.view(parts[0]) for parts in iterators if parts)
    is_iterated = any(
        isinstance(n, NativeNode) and n.value.type == table.value.type for n in iterated
    )
    if is_iterated or t.recursions or t.plans.stacks or table.cls is set:
        raise t.plans.restart_as_real(table.site)
    if table.site not in t.plans.shrinking:
        t.plans.shrinking.add(table.site)
        review_gaps(t)
    require_key(t, key)
    if (position := _position_of(t, table, key)) is None:
        return None
    value = entry_at(t, table, position, "values")
    t.emit("dict_remove", table.value, position)
    return value


def review_gaps(t: Tracer) -> None:
    """Plan again if a dict with gaps has been iterated as if it had none."""
    groups = map(t.plans.group, t.gapless)
    t.plans.is_stale |= not all(map(t.plans.shrinking.isdisjoint, groups))


def entry_at(t: Tracer, table: ValueNode, position: Value, view: str) -> ValueNode:
    """What the "keys", "values" or "items" view gives at a position that is in range."""
    contents = t.state.view(table)
    if isinstance(contents, NativeNode):
        entry = read_item(t, contents, "dict_entry", position)
        assert isinstance(entry, Compound)
        if view != "values":
            t.origins.note_keys_read(contents.site)
        return {"keys": entry.parts[0], "values": entry.parts[1], "items": entry}[view]
    keys = known_keys(t, table)
    if not keys:
        raise Unsupported("a dict that changed while it was iterated")
    key = choose(t, [Constant(key) for key in keys], position)
    if view == "keys":
        return key
    value = find(t, table, key)
    assert value is not None
    return value if view == "values" else tuple_node((key, value))


def expect_entry(t: Tracer, table: ValueNode, found: Sequence[Value], view: str) -> ValueNode:
    """What a real set, or a real dict's view, gives for an entry's key and value."""
    example, place = t.inputs.example_of(t.state.view(table)), place_of(t, table)
    entries: Iterable[Any] = dict.items(example) if type(example) in DICTS else ()
    entries = zip(example) if type(example) is set else entries
    samples = list(itertools.islice(entries, _SAMPLED_VALUES)) * 2
    pairs = [p.items for p in seen_here(t) if p.items and len(p.items) == 2 and view == "items"]

    def part(n: int) -> ValueNode:
        likely = *t.hints.get(place if n else (place, _KEYS), ()), *(pair[n] for pair in pairs)
        likely = functools.reduce(including, likely, ())
        return expect(t, found[n], [sample[n] for sample in samples], likely)

    return tuple_node(map(part, (0, 1))) if view == "items" else part(int(view == "values"))


def find(
    t: Tracer,
    table: ValueNode,
    key: ValueNode,
    *,
    wants_value: bool = True,
    is_likely: bool = False,
) -> ValueNode | None:
    """The value under the key, or None on the path where there is none.

    A key that `is_likely` to be in a real dict is not first asked for.
    """
    contents = t.state.view(table)
    require_key(t, key)
    if isinstance(contents, Compound) and not contents.parts:
        return None
    known = constant_key(t, key)
    if isinstance(contents, Compound):
        if known is not UNKNOWN:
            return contents.named.get(known)
        contents = lower(t, table)
    if isinstance(contents, NativeNode):
        if t.plans.structs and contents.site not in t.plans.layouts:
            note_read(t, contents.site)
            return None  # it is always empty, and the form of its keys is not known
        if (position := _position_of(t, contents, key)) is None:
            return None
        return entry_at(t, contents, position, "values") if wants_value else NONE
    return _find_in_object(t, contents, key, known, wants_value, is_likely)


def _box_key(t: Tracer, key: ValueNode) -> Value:
    if t.has_failed(Reason.DOMAIN) and not t.is_differentiating:
        raise Unsupported("a key that compares in Python")
    t.origins.seeks_floats |= has_floats(key)
    return box(t, key)


def key_to_write(t: Tracer, table: ValueNode, key: ValueNode) -> Value:
    """A key for a real dict or set, once it is checked that finding it will run no Python."""
    boxed = _box_key(t, key)
    if not t.is_differentiating:
        t.check(t.value("is_plain_lookup", box(t, table), boxed), Reason.DOMAIN)
    _note_key_written(t, table, key)
    return boxed


def _guards_can_find(t: Tracer, table: Source, key: Any) -> bool:
    if key is UNKNOWN or not _native.is_plain_lookup(table.example, key):
        return False
    t.inputs.guards.plain_lookup(table.register, key)
    return True


def _find_in_object(
    t: Tracer, table: ValueNode, key: ValueNode, known: Any, wants_value: bool, is_likely: bool
) -> ValueNode | None:
    example = t.inputs.example_of(table)
    source = t.inputs.source_of(table) if type(example) in DICTS else None
    if source and t.is_unwritten(ENTRIES, known) and _guards_can_find(t, source, known):
        held = t.inputs.lookup(source, known)
        if held.example is UNKNOWN:
            t.inputs.guards.missing(held.register)
            return None
        return t.inputs.wrap(held)
    operands = box(t, table), _box_key(t, key)
    is_known = type(example) in DICTS and known is not UNKNOWN
    has_example = is_known and _native.is_plain_lookup(example, known) and known in example
    if not ((is_likely or has_example) and wants_value) or t.has_failed(Reason.MISSING):
        if not t.decide(t.value("object_contains", *operands, exit=t.exit(Reason.DOMAIN))):
            return None
    if not wants_value:
        return NONE
    value = t.value("object_lookup", *operands, exit=t.exit(Reason.MISSING))
    if has_example:
        return expect(t, value, [example[known]])
    values = example.values() if type(example) in DICTS else ()
    samples = list(itertools.islice(values, _SAMPLED_VALUES))
    return expect(t, value, samples * 2, t.hints.get(place_of(t, table), ()))


def put(t: Tracer, table: ValueNode, key: ValueNode, value: ValueNode) -> None:
    """Store an entry. The values of a set are empty tuples."""
    contents = t.state.view(table)
    require_key(t, key)
    known = constant_key(t, key)
    if isinstance(contents, Compound) and contents.kind is DICT and known is not UNKNOWN:
        if len(held := contents.named | {known: value}) <= LARGEST_UNBUILT:
            t.state.update(table, dict_node(held))
            return
    entry = tuple_node((key, value))
    contents = lower(t, table, entry)
    if isinstance(contents, NativeNode):
        t.emit("dict_put", contents.value, *stored_fields(t, contents, entry))
        return
    if t.state.class_of(table) is set:
        if not has_own_ops(t):
            raise Unsupported
        t.emit("object_add", box(t, contents), key_to_write(t, contents, key))
        remember(t, (place_of(t, contents), _KEYS), key)
        t.mark_written(ENTRIES)
        return
    source = t.inputs.source_of(contents) if type(known) is str else None
    is_guarded = source and t.is_unwritten(ENTRIES) and _guards_can_find(t, source, known)
    is_replaced = source and is_guarded and known in source.example
    if source and is_replaced:
        t.inputs.guards.present(t.inputs.lookup(source, known).register)
    overwrite(t, "object_put", box(t, contents), key_to_write(t, contents, key), box(t, value))
    remember(t, place_of(t, contents), value)
    remember(t, (place_of(t, contents), _KEYS), key)
    t.mark_written(*([known] if is_replaced else [ENTRIES, known]))


def _note_key_written(t: Tracer, table: ValueNode, key: ValueNode) -> None:
    """A dict may hold a module's globals or an object's attributes, which the guards have read."""
    if t.state.class_of(table) is not dict or t.state.class_of(key) is not str:
        return
    if type(name := key.info.value) is str:
        t.mark_written(name)
    elif made_by(box(t, table), "make_dict"):
        return
    elif t.has_failed(Reason.ALIASING):
        t.mark_written(WORLD)
        t.state.needs_recheck = True
    else:
        guards, boxed = t.inputs.guards, box(t, key)
        if t.decide(t.value("object_contains", constant_object(guards.keys_loaded), boxed)):
            is_loaded = call_helper(t, guards.has_loaded, box(t, table), boxed)
            t.check(is_object(t, is_loaded, False), Reason.ALIASING)


def is_table(t: Tracer, node: ValueNode) -> bool:
    return t.state.class_of(node) in (*DICTS, set)


def new_container(t: Tracer, cls: type, parameter: Any = None) -> ValueNode:
    empty = dict_node({}) if cls is dict else Compound(EMPTY, (), ContainerClass(cls, parameter))
    return t.allocate(empty)
