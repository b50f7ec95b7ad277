"""The kinds of object that can be virtual, and how each is materialised from its parts."""

from __future__ import annotations

import collections
import enum
import functools
import inspect
import itertools
import types
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from pijit.bytecode.decode import decode
from pijit.deopt import resume, wrappers
from pijit.ir.types import Array, DType
from pijit.records import dataclass
from pijit.runtime import _native


@dataclass(frozen=True, eq=False)
class Kind:
    """A class of object that need not exist, and how to make it when it must.

    `make(data, *parts)` gives the object. A kind that can contain itself is made with no parts,
    and then `fill(object, data, *parts)` completes it. `moving` lists the parts that each
    iteration of a loop changes.
    """

    name: str
    cls: Callable[[Any], type | None]
    make: Callable[..., Any]
    fill: Callable[..., Any] | None = None
    moving: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        _BY_NAME[self.name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _kind_named, (self.name,)


_BY_NAME: dict[str, Kind] = {}


def _kind_named(name: str) -> Kind:
    return _BY_NAME[name]


@dataclass(frozen=True, eq=False)
class Same:
    """Makes any object hashable, by identity."""

    target: Any

    def __hash__(self) -> int:
        return id(self.target)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other.target is self.target


@dataclass(frozen=True)
class ContainerClass:
    """A class of container, with a defaultdict's factory or a deque's greatest length."""

    cls: type
    parameter: Any = None

    @property
    def is_boxed_as_it_is(self) -> bool:
        return self.cls in (list, dict)

    def make(self, boxed: Any = ()) -> Any:
        """The real container, from the list or dict as which a native one is boxed.

        A set's items are added in their first order, which gives the table, and so the order of
        iteration, that CPython would have had.
        """
        if self.cls is collections.deque:
            return collections.deque(boxed, self.parameter)
        if self.cls is collections.defaultdict:
            return collections.defaultdict(self.parameter, boxed)
        return self.cls(list(boxed) if self.cls is set else boxed)


def number_of_class(number: Any, is_numpy: Any) -> Any:
    """A NumPy scalar as it is, or as Python's number."""
    return number if is_numpy else number.item()


def _make_mixed(_: None, real: Any, is_integer: bool) -> Any:
    if not is_integer:
        return real
    return int(real) if type(real) is float else np.int64(real)


def _fill_cell(cell: types.CellType, _: None, *contents: Any) -> None:
    for value in contents:
        cell.cell_contents = value


@dataclass(frozen=True)
class FunctionData:
    """A function made during the call. `parts` names its parts."""

    code: Same
    globals: Same
    parts: tuple[str, ...]


def _make_function(data: FunctionData, *values: Any) -> Any:
    parts = dict(zip(data.parts, values, strict=True))
    function = types.FunctionType(
        data.code.target, data.globals.target, None, parts.get("defaults"), parts.get("closure")
    )
    function.__kwdefaults__ = parts.get("kwdefaults")
    if notes := parts.get("annotations"):
        function.__annotations__ = dict(zip(notes[::2], notes[1::2], strict=True))
    if "annotate" in parts:
        setattr(function, "__annotate__", parts["annotate"])  # noqa: B010
    return function


def _make_method(_: None, function: Any, owner: Any) -> Any:
    builtin = isinstance(function, types.MethodDescriptorType | types.WrapperDescriptorType)
    return function.__get__(owner) if builtin else types.MethodType(function, owner)


def _make_partial(keywords: tuple[str, ...], function: Any, *values: Any) -> Any:
    split = len(values) - len(keywords)
    named = dict(zip(keywords, values[split:], strict=True))
    return functools.partial(function, *values[:split], **named)


def _positioned(iterator: Any, position: int) -> Any:
    if hasattr(iterator, "__setstate__"):
        iterator.__setstate__(position)
    else:
        next(itertools.islice(iterator, position, position), None)
    return iterator


def _over(make: Callable[[Any], Any], _: None, items: Any, position: int) -> Any:
    """A list that has shrunk from under its iterator may grow again before the next item."""
    missing = position + (make is reversed) - len(items) if type(items) is list else 0
    if missing <= 0:
        return _positioned(make(items), position)
    items += [None] * missing
    iterator = _positioned(make(items), position)
    del items[-missing:]
    return iterator


def _make_dict_iterator(view: str, table: Any, position: int, length: int, _: int = 0) -> Any:
    """A dict that has changed size is given its old size while the iterator is made."""
    removed = [table.popitem() for _ in range(len(table) - length)]
    added = {object(): None for _ in range(length - len(table))}
    dict.update(table, added)
    iterator = _positioned(iter(getattr(table, view)()), position)
    for key in added:
        dict.__delitem__(table, key)
    dict.update(table, reversed(removed))
    return iterator


def _make_entry_iterator(view: str, table: Any, cursor: int, left: int, size: int) -> Any:
    items = table if type(table) is set else getattr(dict, view)(table)
    return _native.place_iterator(iter(items), cursor, left, size)


def _make_set_iterator(_: None, table: Any, position: int, order: tuple[Any, ...]) -> Any:
    """A set that has changed size may change back before the next item is asked for."""

    def rest(table: Any) -> Any:
        if len(table) == len(order):
            return _positioned(iter(table), position)
        spoiled = iter(grown := {0})
        grown.add(1)
        return spoiled

    later = map(rest, [table])
    return next(later) if len(table) == len(order) else itertools.chain.from_iterable(later)


@dataclass(frozen=True)
class Emptied:
    """An exhausted iterator that `make` gave, over a container of this class."""

    make: Callable[[Any], Any]
    cls: type


class End:
    """What native code is given by a real iterator that has no more items."""


class Spent(enum.Enum):
    """What an exhausted generator was."""

    GENERATOR = enum.auto()
    PRELUDE_ITERATOR = enum.auto()


def _make_exhausted(spent: Spent | Emptied) -> Any:
    if isinstance(spent, Emptied):
        empty = np.empty(0) if spent.cls is np.ndarray else spent.cls()
        next(iterator := iter(spent.make(empty)), None)
        return iterator
    generator = (item for item in range(0))
    generator.close()
    return generator


# The classes of the numbers that a dead variable holds unboxed, by their tags.
DEAD_NUMBERS = (None, bool, np.bool_, int, np.int64, float, np.float64)


def _make_remains(_: bool, held: Any, tag: int = 0, integer: int = 0, real: float = 0) -> Any:
    cls: Any = DEAD_NUMBERS[tag]
    return held if cls is None else cls(real if issubclass(cls, float) else integer)


@dataclass(frozen=True)
class Suspended:
    """Where a generator stands. Its parts are these locals, then its stack.

    One that stands in for a `builtin` iterator is made by calling that with its parameters. One
    that `is_open` has a handler or a delegate, so closing it may do more than drop its variables.
    """

    code: Same
    globals: Same
    index: int = -1
    names: tuple[str, ...] = ()
    builtin: Callable[..., Any] | None = None
    is_open: bool = False


@dataclass(frozen=True)
class Stacked:
    """A generator that is a record on a stack. Its parent has `age` older ones there."""

    code: Same
    globals: Same
    age: int


def _class_of_generator(data: Suspended) -> type | None:
    return None if resume.is_prelude(data.globals.target) else types.GeneratorType


def _class_of_exhausted(spent: Spent | Emptied) -> type | None:
    return types.GeneratorType if spent is Spent.GENERATOR else None


def _make_running(data: Suspended, *_: Any) -> Any:
    return resume.running_generator(data.code.target, data.globals.target)


def frame_of_generator(data: Suspended, *values: Any) -> resume.Frame:
    named = zip(data.names, values, strict=False)
    variables = {name: value for name, value in named if value is not resume.NULL}
    stack = list(values[len(data.names) :])
    return resume.Frame(data.code.target, data.globals.target, data.index, variables, stack)


def _make_generator(data: Suspended, *values: Any) -> Any:
    frame = frame_of_generator(data, *values)
    code, variables = frame.code, dict[str, Any](frame.locals)
    if data.builtin:
        return data.builtin(*(variables[name] for name in decode(code).parameters))
    if data.index:
        return resume.suspended_generator(frame)
    cells = tuple(variables[name] for name in code.co_freevars)
    function = types.FunctionType(code, data.globals.target, closure=cells)
    names = list(decode(code).parameters)
    keywords = variables[names.pop()] if code.co_flags & inspect.CO_VARKEYWORDS else {}
    extra = variables[names.pop()] if code.co_flags & inspect.CO_VARARGS else ()
    keywords |= {name: variables[name] for name in names[code.co_argcount :]}
    return function(*(variables[name] for name in names[: code.co_argcount]), *extra, **keywords)


@dataclass(frozen=True)
class PartData:
    """The class, dtype and rank of what these steps give of an array with the schema `whole`."""

    cls: type
    dtype: DType
    ndim: int
    whole: Array
    steps: tuple[str | None, ...]


@dataclass(frozen=True)
class SeriesData:
    """As in a `Table`, whether the index is the default one, and the type of a column's values."""

    cls: type
    is_counted: bool
    values: Array | None


@dataclass(frozen=True)
class LineData:
    """The class of the rows of `iterrows`, their labels, and the dtypes of the frame's columns."""

    cls: type
    labels: tuple[str | int, ...]
    dtypes: tuple[DType | None, ...]
    order: tuple[int, int]  # that of the axes of the frame's values


@dataclass(frozen=True)
class Unread:
    """A column of the rows that were made at the site."""

    site: Hashable
    column: int


def _unknown(_: Any) -> None:
    return None


TUPLE = Kind("tuple", lambda cls: cls, lambda cls, *items: tuple.__new__(cls, items))
SLICE = Kind("slice", lambda _: slice, lambda _, *bounds: slice(*bounds))
LIST = Kind("list", lambda _: list, lambda _: [], lambda made, _, *items: made.extend(items))
# The data is the tuple of keys, each an exact str or int.
DICT = Kind(
    "dict",
    lambda _: dict,
    lambda _: {},
    lambda made, keys, *values: made.update(zip(keys, values, strict=True)),
)
# Any other container, before its first item decides how it is stored. The data is its class.
EMPTY = Kind(
    "empty",
    lambda container_class: container_class.cls,
    lambda container_class: container_class.make(),
)
CELL = Kind("cell", lambda _: types.CellType, lambda _: types.CellType(), _fill_cell)
# The data is the class and the names of the attributes set so far.
INSTANCE = Kind("instance", lambda data: data[0], _native.new_instance, _native.fill_instance)
FUNCTION = Kind("function", lambda _: types.FunctionType, _make_function)
METHOD = Kind("method", _unknown, _make_method)
PARTIAL = Kind("partial", lambda _: functools.partial, _make_partial)
# The data is `operator.attrgetter` or `itemgetter`.
GETTER = Kind("getter", lambda cls: cls, lambda cls, *keys: cls(*keys))
SUPER = Kind("super", lambda _: super, lambda _, cls, owner: super(cls, owner))
RANGE = Kind("range", lambda _: range, lambda _, *bounds: range(*bounds))
CHARACTER = Kind("character", lambda _: str, lambda _, code: chr(code))
# An int or a float. The parts are its value as a float, and whether it is an integer.
MIXED = Kind("mixed", _unknown, _make_mixed)
# The data is "keys", "values" or "items".
VIEW = Kind("view", lambda name: type(getattr({}, name)()), lambda name, d: getattr(d, name)())

RANGE_ITERATOR = Kind("range iterator", _unknown, lambda _, *b: iter(range(*b)), moving=(0,))
FORWARD = Kind("iterator", _unknown, functools.partial(_over, iter), moving=(1,))
BACKWARD = Kind("reversed", _unknown, functools.partial(_over, reversed), moving=(1,))
DICT_ITERATOR = Kind("dict iterator", _unknown, _make_dict_iterator, moving=(1,))
# Of a native dict that has gaps. A fourth part is the number of the entry after the last.
GAPPED_ITERATOR = Kind("gapped iterator", _unknown, _make_dict_iterator, moving=(1, 3))
# Of a real dict. The parts are those that CPython's has: the dict, the cursor among its entries,
# the count of items left, and the size at the start.
ENTRY_ITERATOR = Kind("entry iterator", _unknown, _make_entry_iterator, moving=(1, 2))
ENUMERATE = Kind("enumerate", lambda _: enumerate, lambda _, it, n: enumerate(it, n), moving=(1,))
ZIP = Kind("zip", lambda _: zip, lambda strict, *iterators: zip(*iterators, strict=strict))
# The parts are the set, the position, and a tuple of the items in CPython's order.
SET_ITERATOR = Kind("set iterator", _unknown, _make_set_iterator, moving=(1,))
# `np.ndindex` of one size. The parts are the position and the size.
INDICES = Kind("indices", _unknown, lambda _, at, n: _positioned(np.ndindex(n), at), moving=(0,))
GENERATOR = Kind("generator", _class_of_generator, _make_generator)
# A generator whose variables are in a frame. Its data has no names, and -1 for an index.
RUNNING = Kind("running", _unknown, _make_running)
# The records of a generator that calls itself. The data is their `Places`.
STACK = Kind("stack", _unknown, lambda places, *parts: places.rebuild(*parts))
# The parts are the stack, and the position of the record.
STACKED = Kind("stacked", lambda _: types.GeneratorType, lambda _, stack, at: stack.take(at))
# In a record, an object that all the generators share. The data is its position among those.
OUTSIDE = Kind("outside", _unknown, _unknown)
EXHAUSTED = Kind("exhausted", _class_of_exhausted, _make_exhausted)

# These stand for objects that wrap an array (see `capture/wrappers/`).
# A date, a float16 or an array of such. The part is its bits, and the data its class and dtype.
ENCODED = Kind("encoded", lambda data: data[0], wrappers.make_encoded)
# A record or a view. The parts are the real array and the keys.
PART = Kind("part", lambda data: data.cls, wrappers.make_part)
# The first part of a column and of an index is a real one that the program is never given.
COLUMN = Kind("column", lambda data: data.cls, wrappers.make_column)
INDEX = Kind("index", _unknown, lambda _, index: index.view())
SERIES = Kind("series", lambda data: data.cls, wrappers.make_series)
INDEXER = Kind("indexer", _unknown, lambda name, table: getattr(table, name))
ROW = Kind("row", _unknown, wrappers.make_row)
# A column that the loop over its rows does not read, or with a position one of its items.
UNREAD = Kind("unread", _unknown, wrappers.make_unread)
# A row of `iterrows`. The data is a `LineData`.
LINE = Kind("line", lambda data: data.cls, wrappers.make_line)
GRID = Kind("grid", lambda cls: cls, wrappers.make_grid)
WRAPPERS = (ENCODED, PART, COLUMN, SERIES, INDEXER, ROW, LINE, GRID)
ELEMENTS = Kind("elements", _unknown, functools.partial(_over, iter), moving=(1,))
ROWS = Kind("rows", _unknown, wrappers.make_rows, moving=(0,))

# What a dead variable holds: an object, or NULL if it is unbound. If the data is true, that is the
# variable's very value, or else a tag, an integer and a float follow and give it. Otherwise the
# object only keeps alive what the variable did.
REMAINS = Kind("remains", _unknown, _make_remains)
# The kinds that never change, and so are held by value and not in the heap.
BY_VALUE = (
    TUPLE,
    SLICE,
    METHOD,
    PARTIAL,
    SUPER,
    RANGE,
    CHARACTER,
    VIEW,
    ENCODED,
    PART,
    INDEXER,
    ROW,
)
ITERATORS = (
    RANGE_ITERATOR,
    FORWARD,
    BACKWARD,
    DICT_ITERATOR,
    GAPPED_ITERATOR,
    ENTRY_ITERATOR,
    SET_ITERATOR,
    ENUMERATE,
    ZIP,
    INDICES,
    ELEMENTS,
    ROWS,
    EXHAUSTED,
)
