"""Ops on Python objects. Only `call`, `call_pure` and `project` can run Python code."""

from __future__ import annotations

import collections
import ctypes
import enum
import functools
import inspect
import types
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pijit import abi
from pijit.ir.ops.containers import DictValue, ListValue, read_record
from pijit.ir.ops.structs import StructValue
from pijit.ir.ops.table import (
    Effect,
    Failed,
    Needs,
    NoRule,
    Place,
    ReadBack,
    Row,
    define,
    gives,
    require,
)
from pijit.ir.types import BOOL, INT, OBJECT, Array, Scalar, Type, is_mapped, is_native, may_write

_PYTHON_CLASSES = {
    "bool": bool,
    "int64": int,
    "uint64": int,
    "float64": float,
    "complex128": complex,
}

_PLAIN_KEYS = (int, float, bool, str, bytes, types.NoneType, np.float64, np.int64)

# The `code` of a buffer is an array.array's typecode, or this.
BYTEARRAY = "bytearray"
BUFFER_DTYPES = {code: np.dtype(code) for code in "bBhHiIlLqQfd"} | {BYTEARRAY: np.dtype("B")}


def box(value: Any, *, python: bool = False, copy: bool = False) -> Any:
    if type(value) is StructValue:
        return value.box(box)
    if type(value) is not ListValue and type(value) is not DictValue:
        return value.item() if python else value
    if value.boxed is not None and not copy:
        return value.boxed
    made: Any = [] if isinstance(value, ListValue) else {}
    if not copy:
        value.boxed = made  # first, since a struct among its items may hold it
    read = functools.partial(read_record, inner=functools.partial(box, copy=copy))
    if isinstance(value, ListValue):
        made += (read(value.type.item, item) for item in value.items)
    else:
        key, item = value.type.key, value.type.value
        made |= {read(key, k): read(item, v) for k, v in filter(None, value.entries)}
    return made


def array_matches(value: Any, wanted: Array) -> bool:
    """Whether an object is an exact ndarray that the type describes."""
    if type(value) is not np.ndarray or not is_native(value.dtype):
        return False
    if (value.dtype, value.ndim) != (wanted.dtype, wanted.ndim):
        return False
    if any(want not in (None, size) for want, size in zip(wanted.shape, value.shape, strict=True)):
        return False
    if (wanted.writeable and not may_write(value)) or (is_mapped(value) and not wanted.mapped):
        return False
    stride = value.itemsize
    for axis in reversed(wanted.packed_axes):
        if value.size and value.shape[axis] != 1 and value.strides[axis] != stride:
            return False
        stride *= value.shape[axis]
    moving = [axis for axis in wanted.order if value.shape[axis] != 1 and value.strides[axis]]
    steps = [abs(value.strides[axis]) for axis in moving]
    return not value.size or steps == sorted(steps, reverse=True)


def _unbox(value: Any, *, type: Type, python: bool = False) -> Any:
    if isinstance(type, Array):
        require(array_matches(value, type))
        return value
    assert isinstance(type, Scalar)
    require(_class_of(value) is (_PYTHON_CLASSES[type.dtype.name] if python else type.dtype.type))
    try:
        return type.dtype.type(value)
    except OverflowError:
        raise Failed from None


def _class_of(value: Any) -> type:
    return type(value)


class Role(enum.StrEnum):
    """What a call is for. A call with no role is to one of pijit's other helpers."""

    PROGRAM = enum.auto()  # the program's own call, to a library or to opaque Python
    MAKE_TUPLE = enum.auto()  # materialises a named tuple or a slice from its items
    MAKE_OBJECT = enum.auto()  # materialises another virtual object
    MAKE_GENERATOR = enum.auto()
    FILL = enum.auto()  # gives a new object, the first argument, its parts
    BOX_NUMBER = enum.auto()  # chooses between Python's and NumPy's class for a boxed number

    __repr__ = str.__repr__


def _calling(throws: bool) -> Callable[..., Any]:
    def call(function: Any, *args: Any, keywords: tuple[str, ...] = (), **_: Any) -> Any:
        split = len(args) - len(keywords)
        try:
            return function(*args[:split], **dict(zip(keywords, args[split:], strict=True)))
        except BaseException as error:
            raise Failed(error if throws or not isinstance(error, Exception) else None) from None

    return call


def _failing(function: Callable[..., Any], *errors: type[Exception]) -> Callable[..., Any]:
    def evaluate(*values: Any, or_none: bool = False, home: str = "") -> Any:
        try:
            return function(*values)
        except errors:
            if or_none:
                return None
            raise Failed from None

    return evaluate


def _attribute(owner: Any, name: str) -> Any:
    found = inspect.getattr_static(owner, name)
    is_slot = isinstance(found, types.MemberDescriptorType)
    return object.__getattribute__(owner, name) if is_slot else found


def _character(text: str | bytes, position: Any) -> Any:
    return np.int64(ord(text[position : position + 1]))


def _compares_in_c(key: Any) -> bool:
    if isinstance(key, tuple) and not all(map(_compares_in_c, key)):
        return False
    return isinstance(type(key).__eq__, types.WrapperDescriptorType)


def _is_plain_lookup(table: Any, key: Any) -> Any:
    return np.bool_(all(_compares_in_c(other) or hash(other) != hash(key) for other in table))


def _is_unwatched(array: Any) -> Any:
    while isinstance(array, np.ndarray) and not weakref.getweakrefcount(array):
        array = array.base
    return np.bool_(array is None or isinstance(array, bytes))


def _contains(table: Any, key: Any) -> Any:
    require(_is_plain_lookup(table, key))
    return np.bool_(key in table)


def _lookup(table: Any, key: Any) -> Any:
    if not _is_plain_lookup(table, key):
        raise KeyError(key)
    return dict.__getitem__(table, key)


def _member(members: set[Any], cursor: int) -> tuple[Any, Any, Any]:
    """Reads the set's own table, in which each entry is a key and its hash."""
    _, _, mask, table = (ctypes.c_ssize_t * 4).from_address(id(members) + object.__basicsize__)
    words = (ctypes.c_ssize_t * (2 * mask + 2)).from_address(table)
    for at in range(cursor, mask + 1):
        if words[2 * at] and words[2 * at + 1] != -1:
            return np.int64(at + 1), ctypes.cast(words[2 * at], ctypes.py_object).value, None
    return np.int64(-1), None, None


def _entry(table: Any, cursor: Any) -> tuple[Any, Any, Any]:
    if type(table) is set:
        return _member(table, int(cursor))
    place, key, value = ctypes.c_ssize_t(cursor), ctypes.py_object(), ctypes.py_object()
    pointers = map(ctypes.byref, (place, key, value))
    if not ctypes.pythonapi.PyDict_Next(ctypes.py_object(table), *pointers):
        return np.int64(-1), None, None
    return np.int64(place.value), key.value, value.value


def _has_class(value: Any, kind: type) -> Any:
    return np.bool_(type(value) is kind)


def _length(value: Any) -> Any:
    return np.int64(len(value))


def _require_item(buffer: Any, position: Any, code: str) -> None:
    require(getattr(buffer, "typecode", BYTEARRAY) == code and 0 <= position < len(buffer))


def _buffer_item(buffer: Any, position: Any, *, code: str) -> Any:
    _require_item(buffer, position, code)
    return BUFFER_DTYPES[code].type(buffer[position])


def _set_buffer_item(buffer: Any, position: Any, item: Any, *, code: str) -> None:
    _require_item(buffer, position, code)
    buffer[position] = item.item()


def cache_parts(wrapper: Any) -> tuple[Any, Any, Any]:
    def field(kind: Any, offset: int) -> Any:
        return kind.from_address(id(wrapper) + offset).value

    is_typed, limit = field(ctypes.c_int, abi.CACHE_TYPED), field(ctypes.c_ssize_t, abi.CACHE_LIMIT)
    parts = (field(ctypes.py_object, offset) for offset in (abi.CACHE_TABLE, abi.CACHE_FUNCTION))
    return np.bool_(limit == -1 and not is_typed), next(parts), next(parts)


def _cache_count(wrapper: Any, *, offset: int) -> None:
    ctypes.c_ssize_t.from_address(id(wrapper) + offset).value += 1


def _counter_next(counter: Any) -> Any:
    require(
        ctypes.c_int64.from_address(id(counter) + abi.COUNTER_VALUE).value != abi.COUNTS_OBJECTS
    )
    return np.int64(next(counter))


def _set_cell(cell: Any, value: Any) -> None:
    cell.cell_contents = value


def _stored_item(sequence: Any, position: Any) -> Any:
    return (list if isinstance(sequence, list) else tuple).__getitem__(sequence, position)


def _slice(sequence: Any, *bounds: Any, as_tuple: bool = False) -> Any:
    items = _stored_item(sequence, slice(*bounds))
    return tuple(list(items)) if as_tuple else list(items)


def _splice(values: Any, start: Any, stop: Any, step: Any, items: Any) -> None:
    try:
        values[start:stop:step] = items
    except ValueError:
        raise Failed from None


def _is_plain_key(key: Any) -> bool:
    cls, model = type(key), tuple if issubclass(type(key), tuple) else object
    if any(cls is each for each in _PLAIN_KEYS):
        return True
    if any(getattr(cls, name) is not getattr(model, name) for name in ("__hash__", "__eq__")):
        return False
    return model is object or all(map(_is_plain_key, tuple.__iter__(key)))


def _discard(table: Any, key: Any, *, is_kept: bool = False) -> None:
    require(_is_plain_lookup(table, key))
    if isinstance(table, set):
        table.discard(key)
    else:
        dict.pop(table, key, None)


def _swap(items: Any, first: Any, second: Any) -> None:
    items[first], items[second] = items[second], items[first]


def _is_unbounded(queue: Any) -> Any:
    return np.bool_(queue.maxlen is None)


def _end(queue: Any, *, is_first: bool) -> Any:
    require(queue)
    return queue[0 if is_first else -1]


def _remove_end(queue: Any, *, is_first: bool) -> None:
    del queue[0 if is_first else -1]


_DATA = (types.NoneType, bool, int, float, str, tuple, list)
_DEEPEST_COMPARED = 8


def _order(a: Any, b: Any) -> tuple[bool, bool]:
    """Whether the first is less, and whether they are equal."""
    if type(a) is type(b) is tuple:
        for pair in zip(a, b, strict=False):
            if pair[0] is not pair[1] and not (order := _order(*pair))[1]:
                return order
        return len(a) < len(b), len(a) == len(b)
    require({type(a), type(b)} in ({int}, {float}, {int, float}, {str}))
    return a < b, a == b


def _less(a: Any, b: Any) -> Any:
    return np.bool_(_order(a, b)[0])


def _equal(a: Any, b: Any, depth: int = 0) -> Any:
    require(type(a) in _DATA and type(b) in _DATA)
    if type(a) is not type(b) or type(a) not in (list, tuple):
        return np.bool_(a == b)
    if type(a) is list and len(a) != len(b):
        return np.False_
    for x, y in zip(a, b, strict=False):
        require(x is y or depth < _DEEPEST_COMPARED)
        if x is not y and not _equal(x, y, depth + 1):
            return np.False_
    return np.bool_(len(a) == len(b))


def _truth(value: Any) -> Any:
    require(type(value) in (*_DATA, dict, set, frozenset))
    return np.bool_(bool(value))


def _object_for(value: Any, letter: str) -> Any:
    """An operand's letter in a `form` is "o" for an object, and "p" or "n" for a scalar that stands
    for a number of Python's or NumPy's."""
    return value.item() if letter == "p" else value


def _make_instance(layout: tuple[type, tuple[str, ...]], *values: Any, form: str = "") -> Any:
    made: Any = object.__new__(layout[0])
    for name, value, letter in zip(layout[1], values, form or "o" * len(values), strict=True):
        object.__setattr__(made, name, _object_for(value, letter))
    return made


def _set_instance(owner: Any, name: str, *operands: Any, form: str, **_: Any) -> None:
    object.__setattr__(owner, name, _make_instance(*operands, form=form))


def _reader(name: str, type: Type, evaluate: Callable[..., Any], *reads: Place, **more: Any) -> Row:
    return Row(name, gives(type), evaluate, Effect.READS_HEAP, reads=reads, **more)


def _fetcher(name: str, evaluate: Callable[..., Any], loads: Place, *also: Place, cost: int) -> Row:
    """A row for a load that may find nothing."""
    row = _reader(name, OBJECT, evaluate, loads, *also, loads=loads, nanoseconds=cost)
    return replace(row, attrs=("or_none",), needs_exit=True, needs=Needs.CLASS)


def _setter(name: str, evaluate: Callable[..., Any], place: Place, load: str, cost: int = 0) -> Row:
    """A row for an op that overwrites a slot with its last operand."""
    row = Row(name, gives(), evaluate, Effect.WRITES_HEAP, writes=(place,), nanoseconds=cost)
    return replace(row, read_back=ReadBack(load, slice(-1, None)))


def _storer(name: str, store: Callable[..., Any], place: Place, load: str) -> Row:
    """A setter that `passes/scalar/store_fusion.py` may give a number, and a `release`'s exit."""

    def evaluate(owner: Any, key: Any, value: Any, *, form: str = "o", **_: Any) -> None:
        store(owner, key, _object_for(value, form))

    return replace(_setter(name, evaluate, place, load, 5), attrs=("form", "owns_inputs", "home"))


def _decider(name: str, evaluate: Callable[..., Any], *reads: Place) -> Row:
    return _reader(name, BOOL, evaluate, Place.CLASSES, *reads, needs_exit=True, nanoseconds=8)


def _maker(name: str, evaluate: Callable[..., Any]) -> Row:
    return Row(name, gives(OBJECT), evaluate, Effect.FRESH, passes_on=True, nanoseconds=15)


def _changer(name: str, evaluate: Callable[..., Any], **more: Any) -> Row:
    return Row(name, gives(), evaluate, Effect.WRITES_HEAP, writes=(Place.SEQUENCES,), **more)


def _caller(name: str, effect: Effect, *, throws: bool, cost: int) -> Row:
    row = Row(name, gives(OBJECT), _calling(throws), effect, nanoseconds=cost)
    return replace(
        row, attrs=("keywords", "framed", "site", "role"), needs_exit=True, passes_on=True
    )


# An instance's attributes and a module's globals are also the entries of a dict.
_ENTRIES = Place.DICTS, Place.ATTRIBUTES

define(
    # A scalar becomes a NumPy scalar, or a `python` number. An array that is not a view made here
    # always gives the same ndarray, and a struct, list or dict the same object unless `copy` is
    # set. Since that object does not follow later changes, it is asked for only on the way out.
    Row(
        "box",
        gives(OBJECT),
        box,
        Effect.READS | Effect.FRESH,
        attrs=("python", "copy"),
        nanoseconds=5,
    ),
    # Exits unless the object's exact class, and an array's layout, are those of `type`.
    Row(
        "unbox",
        lambda _, attrs: (attrs["type"],),
        _unbox,
        Effect.READS_HEAP,
        attrs=("type", "python"),
        needs_exit=True,
        reads=(Place.CLASSES,),
        needs=Needs.NOTHING,
        nanoseconds=1,
    ),
    # call(function, *arguments), the last of which are named by `keywords`. An exception is handed
    # to the exit, which throws it. call_pure writes nothing that exists already, so its exit drops
    # an Exception and lets CPython make the call again. Either result may alias the arguments.
    # If it is `framed`, the first operand calls the second under fake frames. Native code puts the
    # frames of a call's `site` in place of those. Its `role` is a Role.
    _caller("call", Effect.WORLD, throws=True, cost=100),
    _caller("call_pure", Effect.READS_HEAP | Effect.FRESH, throws=False, cost=60),
    # project(function, *objects) is a pure call that gives a part of an object, such as an array's
    # field or a table's column. Only opaque Python changes the answer, and the program never gets
    # the result itself. The function takes objects of any class, and raises for the wrong ones.
    replace(
        _caller("project", Effect.READS_HEAP, throws=False, cost=5),
        attrs=(),
        reads=(Place.CLASSES,),
        needs=Needs.NOTHING,
    ),
    _maker("make_tuple", lambda *items: items),
    _maker("make_list", lambda *items: list(items)),
    # make_instance((class, names), *values) runs neither `__new__` nor `__init__`.
    Row(
        "make_instance",
        gives(OBJECT),
        _make_instance,
        Effect.FRESH,
        attrs=("form",),
        passes_on=True,
    ),
    Row("select_object", gives(OBJECT), lambda test, a, b: a if test else b),
    # has_class(object, class) tests the exact class.
    _reader("has_class", BOOL, _has_class, Place.CLASSES, needs=Needs.NOTHING),
    # The stored length of a list, tuple, dict, set, str or bytes, whatever a subclass overrides.
    _reader("object_length", INT, _length, Place.SEQUENCES, *_ENTRIES, needs=Needs.CLASS),
    # Positions in a list or tuple are in range. character(text, position) is a code point or byte.
    _reader(
        "object_item", OBJECT, _stored_item, Place.SEQUENCES, loads=Place.SEQUENCES, passes_on=True
    ),
    _storer("object_set_item", list.__setitem__, Place.SEQUENCES, "object_item"),
    _changer("object_append", list.append, drops_nothing=True),
    # The position of an insertion may also be the list's length.
    _changer("object_insert", list.insert, drops_nothing=True, nanoseconds=5),
    _changer("object_reverse", list.reverse, stores_nothing=True, drops_nothing=True),
    # object_slice(sequence, start, stop, step) gives a new list, or tuple. The step is not zero.
    Row(
        "object_slice",
        gives(OBJECT),
        _slice,
        Effect.READS_HEAP | Effect.FRESH,
        attrs=("as_tuple",),
        reads=(Place.SEQUENCES,),
        passes_on=True,
        nanoseconds=5,
    ),
    # object_splice(list, start, stop, step, sequence) assigns to a slice. It exits instead if that
    # would raise, or if an item could be seen to die.
    _changer("object_splice", _splice, needs_exit=True, nanoseconds=5),
    _changer("object_swap", _swap, stores_nothing=True, drops_nothing=True),
    # The item that is removed has been read, so this is not the last reference to it.
    _changer("object_remove", list.__delitem__, stores_nothing=True),
    # Of a deque. Its end is the first item or the last, and exits if there is none. Nothing is
    # dropped by an append, which follows a test that the deque has no greatest length.
    _reader("deque_length", INT, _length, Place.SEQUENCES, needs=Needs.CLASS),
    _reader("deque_is_unbounded", BOOL, _is_unbounded, Place.CLASSES, needs=Needs.CLASS),
    _reader("deque_end", OBJECT, _end, Place.SEQUENCES, attrs=("is_first",), needs_exit=True),
    _changer("deque_append", collections.deque.append, drops_nothing=True, nanoseconds=5),
    _changer("deque_remove", _remove_end, attrs=("is_first",), stores_nothing=True, nanoseconds=5),
    # a < b for ints, floats, strings and tuples. It exits if another class would decide.
    _decider("object_less", _less),
    # The same for a == b, and for truth. These also take None, bools and lists.
    _decider("object_equal", _equal, Place.SEQUENCES),
    _decider("object_truth", _truth, Place.SEQUENCES, *_ENTRIES),
    Row("character", gives(INT), _character),
    # These exit when there is nothing to read, or with `or_none` give None. So does a lookup
    # that would run Python. An attribute is one that the instance's dict, a slot or the class holds
    # as plain data.
    _fetcher("object_lookup", _failing(_lookup, KeyError), *_ENTRIES, cost=12),
    # A `home` of "slot" or "class" says where it is likely to be, which changes only the speed.
    replace(
        _fetcher("object_attribute", _failing(_attribute, AttributeError), *_ENTRIES[::-1], cost=3),
        attrs=("or_none", "home"),
    ),
    _fetcher("object_cell", _failing(lambda c: c.cell_contents, ValueError), Place.CELLS, cost=0),
    # object_entry(table, cursor) gives the cursor after the next entry of a dict or set, with its
    # key and value, or else -1. The first cursor is 0.
    Row(
        "object_entry",
        gives(INT, OBJECT, OBJECT),
        _entry,
        Effect.READS_HEAP,
        reads=_ENTRIES,
        passes_on=True,
        nanoseconds=5,
    ),
    # It needs an exit if the table may have a key that compares in Python.
    _reader("object_contains", BOOL, _contains, *_ENTRIES, needs=Needs.CLASS, nanoseconds=12),
    # Whether a lookup of the key in a dict or set would meet no key that compares in Python.
    _reader("is_plain_lookup", BOOL, _is_plain_lookup, *_ENTRIES),
    # Whether nothing could see an array die: no weak reference, and no other owner of its memory.
    _reader("is_unwatched", BOOL, _is_unwatched, Place.CLASSES),
    # Whether the key's own hash and comparisons run no Python. Ops on tables assume so.
    _reader("is_plain_key", BOOL, lambda key: np.bool_(_is_plain_key(key)), Place.CLASSES),
    replace(_storer("object_put", dict.__setitem__, Place.DICTS, "object_lookup"), nanoseconds=15),
    # To a set, after a test that the lookup is plain.
    Row(
        "object_add",
        gives(),
        set.add,
        Effect.WRITES_HEAP,
        writes=(Place.DICTS,),
        drops_nothing=True,
        nanoseconds=8,
    ),
    # Takes a key out of a dict or set, if it is there. It exits instead if that would run Python,
    # or if the key could be seen to die, or the value, unless that has been read and `is_kept`.
    Row(
        "object_discard",
        gives(),
        _discard,
        Effect.WRITES_HEAP,
        attrs=("is_kept",),
        needs_exit=True,
        writes=(Place.DICTS,),
        stores_nothing=True,
        nanoseconds=8,
    ),
    _storer("object_set_attribute", object.__setattr__, Place.ATTRIBUTES, "object_attribute"),
    # object_set_instance(owner, name, layout, *numbers) stores what `make_instance` would give.
    Row(
        "object_set_instance",
        gives(),
        _set_instance,
        Effect.WRITES_HEAP,
        attrs=("form", "owns_inputs", "home"),
        writes=(Place.ATTRIBUTES,),
    ),
    _setter("object_set_cell", _set_cell, Place.CELLS, "object_cell"),
    derivative=NoRule.FOLLOWED,
)

# Ops on an array.array or a bytearray, which only a call can resize. An access exits if the buffer
# has another `code`, or if the position is out of range, as another thread may have made it.
define(
    _reader("buffer_length", INT, _length, Place.CLASSES, needs=Needs.CLASS),
    Row(
        "buffer_item",
        lambda _, attrs: (Scalar(BUFFER_DTYPES[attrs["code"]]),),
        _buffer_item,
        Effect.READS_HEAP,
        attrs=("code",),
        needs_exit=True,
        reads=(Place.BUFFERS,),
        nanoseconds=1,
    ),
    Row(
        "buffer_set_item",
        gives(),
        _set_buffer_item,
        Effect.WRITES_HEAP,
        attrs=("code",),
        needs_exit=True,
        writes=(Place.BUFFERS,),
        nanoseconds=1,
    ),
    derivative=NoRule.DISCRETE,  # capture makes no access inside a derivative
)

# Ops on the wrapper that `functools.cache` makes, and on an `itertools.count`.
define(
    # Whether it is neither bounded nor typed, its dict, and its function. None of them changes.
    Row(
        "cache_parts",
        gives(BOOL, OBJECT, OBJECT),
        cache_parts,
        Effect.READS_HEAP,
        reads=(Place.CLASSES,),
        passes_on=True,
        needs=Needs.CLASS,
    ),
    # The counter's next value. It exits unless that counts machine integers by ones.
    Row(
        "counter_next",
        gives(INT),
        _counter_next,
        Effect.WRITES_HEAP,
        needs_exit=True,
        writes=(Place.COUNTS,),
        nanoseconds=1,
    ),
    # Adds one to the wrapper's count of hits or of misses.
    Row(
        "cache_count",
        gives(),
        _cache_count,
        Effect.WRITES_HEAP,
        attrs=("offset",),
        writes=(Place.COUNTS,),
        nanoseconds=1,
    ),
    derivative=NoRule.DISCRETE,
)
