"""pandas' columns as arrays, with the Series made only if it escapes.

pandas itself takes a column out of its frame, so copy-on-write knows of it. The program gets a
virtual `COLUMN`, since one such Series may serve every iteration of a loop. Arithmetic gives a
virtual `SERIES`, whose parts are its values, its index and its name:

    s = df["a"] * df["b"] + 1       %a = project <column>, %df, "a";  likewise %b
                                    project <aligned>, (index of %a), (index of %b)
                                    %s = add (multiply (values of %a), (values of %b)), 1

Without copy-on-write, as in pandas 2, a frame keeps one Series for each column, and the program
gets that.

Both are mutable, so one that escapes is real from then on. What needs alignment, has `attrs`, or
has a dtype that NumPy lacks is left to pandas.

`itertuples` loads numbers from the columns. A column of text or time stamps is at first left
`UNREAD`, and only a side exit makes its item. If the loop turns out to use that item, or to make an
opaque call that could change it, capture starts again and takes it from pandas' own iterator.
"""

from __future__ import annotations

import contextlib
import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pijit.capture.calls.python_calls import Arguments, Keywords, Trust, call_function
from pijit.capture.calls.to_library import from_operand, to_operand
from pijit.capture.guards.variable_reads import class_member
from pijit.capture.tracer import Tracer
from pijit.capture.values.escape import box, is_object
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.nodes import (
    NONE,
    ZERO,
    ArrayNode,
    Compound,
    ObjectNode,
    ValueNode,
    node_of,
    number_node,
    parts_of,
    reachable,
    tuple_node,
)
from pijit.capture.wrappers import storage
from pijit.capture.wrappers.arrays import COMPARISONS, method_of, own_member, ufunc_of
from pijit.capture.wrappers.storage import project, rule, unbox
from pijit.deopt import wrappers
from pijit.deopt.kinds import COLUMN, INDEX, INDEXER, ROW, ROWS, SERIES, UNREAD, SeriesData, Unread
from pijit.errors import Reason
from pijit.ir.builder import constant
from pijit.ir.graph import Value
from pijit.ir.traits import slot_loaded
from pijit.ir.types import COMPLEX, FLOAT, INT, Array, is_native
from pijit.library.coercion import (
    as_dtype,
    as_index,
    as_number,
    expect,
    is_number,
    number,
    only_if,
    quietly,
    same_size,
    settled,
)
from pijit.library.numpy.casts import cast
from pijit.library.operand_types import ScalarClass, Tensor
from pijit.library.protocol import Unsupported
from pijit.library.registry import accepts
from pijit.profiling.patterns import Pattern
from pijit.profiling.schemas import Table

_INDEXERS = ("iloc", "iat", "loc", "at")
_ARITHMETIC = (np.add, np.subtract, np.multiply, np.divide, np.power)
_LOGICAL = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
# A Series turns these ufuncs into operators with rules of their own, or into other methods.
_REDIRECTED = (np.floor_divide, np.remainder, np.left_shift, np.right_shift)
_UNARY = (np.negative, np.positive, np.absolute, np.invert)
_STORED_AS_THEY_ARE = {
    FLOAT.dtype: ("float64", "int64"),
    INT.dtype: ("int64",),
    np.dtype(bool): ("bool",),
}
_PYTHON_DTYPES = {"i": INT.dtype, "f": FLOAT.dtype, "c": COMPLEX.dtype}


def table_of(t: Tracer, node: ValueNode) -> Table | None:
    contents = t.state.view(node)
    if isinstance(contents, Compound) and isinstance(contents.data, SeriesData):
        values = contents.parts[0]
        own = values.value.array if isinstance(values, ArrayNode) else contents.data.values
        return Table(None, (own,), None, contents.data.is_counted)
    if isinstance(contents, ObjectNode) and contents.cls:
        schema = t.inputs.schemas.get(contents.value) or t.inputs.schemas.get(node)
        return schema if isinstance(schema, Table) else None
    return None


def table_as(t: Tracer, node: ValueNode, *, is_frame: bool) -> Table:
    table = table_of(t, node)
    if table is None or (table.labels is not None) != is_frame:
        raise Unsupported("not a DataFrame" if is_frame else "not a Series")
    return table


def real_table(t: Tracer, node: ValueNode) -> Value:
    """The real object, or the one that a virtual column or index stands for."""
    contents = t.state.view(node)
    return box(t, contents.parts[0] if isinstance(contents, Compound) else contents)


def _new(t: Tracer, contents: Compound) -> ValueNode:
    ref = t.state.allocate(t.next_site(), contents)
    t.inputs.note_schema(ref, table_of(t, ref))  # for after it has escaped
    return ref


def copies_on_write(t: Tracer) -> bool:
    mode = wrappers.copy_mode()
    only_if(type(mode) is bool, "pandas' warnings about copy-on-write")
    project(t, wrappers.in_copy_mode, mode)
    return bool(mode)


def column(t: Tracer, frame: ValueNode, label: Any, *, is_attribute: bool = False) -> ValueNode:
    table = table_as(t, frame, is_frame=True)
    labels = table.labels or ()
    only_if(type(label) in (str, int) and label in labels, "a column that the frame lacks")
    own_member(t, frame, "__getattr__" if is_attribute else "__getitem__")
    real = project(t, wrappers.column, real_table(t, frame), label, is_attribute)
    cls, values = sys.modules["pandas"].Series, table.columns[labels.index(label)]
    if not copies_on_write(t):
        t.inputs.note_schema(real, Table(None, (values,), table.index, table.is_counted))
        return ObjectNode(real, cls)
    index = _new(t, Compound(INDEX, (ObjectNode(project(t, wrappers.index_of, real)),)))
    data = SeriesData(cls, table.is_counted, values)
    return _new(t, Compound(COLUMN, (ObjectNode(real), index), data))


def _values(t: Tracer, series: ValueNode) -> Tensor:
    (type,) = table_as(t, series, is_frame=False).columns
    if parts := parts_of(t.state.view(series), SERIES):
        values: Tensor = to_operand(t, parts[0])
        return values
    if type is None or not is_native(type.dtype):
        raise Unsupported("a Series of this dtype")
    return Tensor(
        t, unbox(t, project(t, wrappers.values_of, real_table(t, series)), _given(t, type))
    )


def _given(t: Tracer, type: Array) -> Array:
    """The type of what `to_numpy` gives for a column that is stored with this one."""
    return replace(type, writeable=False) if copies_on_write(t) else type


def _index(t: Tracer, table: ValueNode) -> ValueNode:
    if parts := parts_of(t.state.view(table), COLUMN, SERIES):
        return parts[1]
    return ObjectNode(project(t, wrappers.index_of, real_table(t, table)))


def _name(t: Tracer, series: ValueNode) -> Value:
    if parts := parts_of(t.state.view(series), SERIES):
        return box(t, parts[2])
    return project(t, wrappers.name_of, real_table(t, series))


def as_array(t: Tracer, series: ValueNode) -> ValueNode:
    (type,) = table_as(t, series, is_frame=False).columns
    if type is None or is_native(type.dtype):
        values = _values(t, series).value
        return ArrayNode(t.value("read_only", values) if copies_on_write(t) else values)
    real = ObjectNode(project(t, wrappers.values_of, real_table(t, series)), np.ndarray)
    t.inputs.note_schema(real.value, _given(t, type))
    return storage.get_item(t, real, node_of(slice(None))) if copies_on_write(t) else real


def _to_numpy(t: Tracer, series: ValueNode, dtype: ValueNode = NONE) -> ValueNode:
    (type,), wanted = table_as(t, series, is_frame=False).columns, to_operand(t, dtype)
    only_if(wanted is None or (type and as_dtype(wanted) == type.dtype), "a conversion")
    return as_array(t, series)


def length(t: Tracer, table: ValueNode) -> ValueNode:
    own_member(t, table, "__len__")
    if parts := parts_of(t.state.view(table), SERIES):
        return from_operand(t, to_operand(t, parts[0]).size)
    index = project(t, wrappers.index_of, real_table(t, table))
    return number_node(unbox(t, project(t, len, index), INT, python=True))


def attribute(t: Tracer, owner: ValueNode, name: str) -> ValueNode:
    if isinstance(owner, Compound) and owner.kind is ROW:
        assert isinstance(owner.data, tuple)
        fields = wrappers.row_class(*owner.data)._fields
        only_if(name in fields, "another attribute of a row")
        return item_of_row(t, owner.parts[fields.index(name)])
    if (table := table_of(t, owner)) is None:
        raise Unsupported("not a table")
    if name in _INDEXERS:
        own_member(t, owner, name)
        return Compound(INDEXER, (owner,), name)
    if name == "shape":
        own_member(t, owner, name)
        if table.labels is None:
            return tuple_node([length(t, owner)])
        project(t, wrappers.with_labels, real_table(t, owner), table.labels)
        return tuple_node([length(t, owner), node_of(len(table.labels))])
    if name == "values":
        own_member(t, owner, name)
        return as_array(t, owner)
    is_free = class_member(t, t.state.class_of(owner) or object, name) is UNKNOWN
    only_if(is_free and not name.startswith("_"), "an attribute of the class")
    return column(t, owner, name, is_attribute=True)


def _position(t: Tracer, series: ValueNode, key: Any, *, by_label: bool) -> Any:
    only_if(is_number(key), "a key that is not an integer")
    position = as_index(t, key)
    if by_label:
        only_if(table_as(t, series, is_frame=False).is_counted, "a label to look up")
        project(t, wrappers.counted, real_table(t, _index(t, series)))
        expect(t, t.value("greater_equal", position, constant(0)))
    return key


def _element(t: Tracer, series: ValueNode, key: Any, *, by_label: bool) -> ValueNode:
    position = _position(t, series, key, by_label=by_label)
    return from_operand(t, rule(t, operator.getitem, _values(t, series), position))


def get_item(t: Tracer, owner: ValueNode, key_node: ValueNode) -> ValueNode:
    key = to_operand(t, key_node)
    if row := parts_of(owner, ROW):
        only_if(type(key) is int and -len(row) <= key < len(row), "this item of a row")
        return item_of_row(t, row[key])
    indexer = owner.data if isinstance(owner, Compound) and owner.kind is INDEXER else None
    source = (parts_of(owner, INDEXER) or [owner])[0]
    if (table := table_of(t, source)) is None:
        raise Unsupported("not a table")
    by_label = indexer not in ("iloc", "iat")
    if table.labels is None:
        own_member(t, source, "__getitem__")
        return _element(t, source, key, by_label=by_label)
    if indexer is None:
        return column(t, source, key)
    only_if(type(key) is tuple and len(key) == 2, "a key that is not a row and a column")
    row_key, label = key
    if not by_label:
        only_if(type(label) is int and 0 <= label < len(table.labels), "this column")
        project(t, wrappers.with_labels, real_table(t, source), table.labels)
        label = table.labels[label]
    return _element(t, column(t, source, label), row_key, by_label=by_label)


def _is_held(t: Tracer, series: ValueNode) -> bool:
    """pandas warns of an assignment to a Series that has no other reference."""
    maker = series.value.op if isinstance(series, ObjectNode) else None
    variables = (node for frame in t.state.frames for node in frame.locals.values())
    return bool(maker and slot_loaded(maker)) or series in reachable(variables, t.state.heap)


def set_item(t: Tracer, owner: ValueNode, key: ValueNode, value: ValueNode) -> ValueNode:
    """One element of a Series. While its values are shared, the write is a side exit, in which
    pandas copies them. That teaches nothing, since the next write will find it alone."""
    indexer = owner.data if isinstance(owner, Compound) and owner.kind is INDEXER else None
    series = (parts_of(owner, INDEXER) or [owner])[0]
    table, contents = table_as(t, series, is_frame=False), t.state.view(series)
    only_if(_is_held(t, series) and not parts_of(contents, COLUMN), "a chained assignment")
    own_member(t, series, "__setitem__")
    (type,), given = table.columns, as_number(t, to_operand(t, value))
    if type is None or given.dtype.name not in _STORED_AS_THEY_ARE.get(type.dtype, ()):
        raise Unsupported("a value that may change the dtype")
    if given.dtype.kind != type.dtype.kind:
        expect(t, (given > -(2**53)) & (given < 2**53))
    if isinstance(contents, Compound):
        values = _values(t, series)
    else:
        only_if(type.writeable, "values that are read-only")
        real = real_table(t, series)
        t.check(is_object(t, project(t, wrappers.is_alone, real), True), Reason.SHARED)
        values = Tensor(t, unbox(t, project(t, wrappers.stored_values, real), type))
    position = _position(t, series, to_operand(t, key), by_label=indexer not in ("iloc", "iat"))
    expect(t, position < values.size)  # a label that is missing is added
    rule(t, operator.setitem, values, position, given)
    return NONE


def as_python(t: Tracer, operand: Any) -> Any:
    """The number that `item()` gives."""
    value = as_number(t, operand).value
    if value.dtype.kind == "u" and value.dtype.itemsize == INT.dtype.itemsize:
        expect(t, t.value("less", value, constant(2**63, value.dtype)))
    kind = "i" if value.dtype.kind == "u" else value.dtype.kind
    return number(t, cast(t, value, _PYTHON_DTYPES.get(kind, value.dtype)), ScalarClass.PYTHON)


def _operand(t: Tracer, node: ValueNode, ufunc: np.ufunc) -> Any:
    """pandas' arithmetic takes NumPy's scalars for Python's, which adapt to the column's dtype."""
    operand = _values(t, node) if table_of(t, node) else to_operand(t, node)
    if isinstance(operand, Tensor):
        only_if(operand.ndim == 1, "an array that is not a column")
        kind = operand.dtype.kind
    else:
        kind = (scalar := settled(t, as_number(t, operand))).dtype.kind
        operand = as_python(t, scalar) if ufunc in _ARITHMETIC and scalar.is_numpy else scalar
    is_logical = ufunc in (*_LOGICAL, np.invert)
    only_if(kind == "b" if is_logical else kind in "iuf", f"{ufunc.__name__} of this dtype")
    return operand


def _labels(t: Tracer, series: Sequence[ValueNode]) -> tuple[ValueNode, ValueNode]:
    """The index and the name of a result."""
    index, name = _index(t, series[0]), _name(t, series[0])
    for other in series[1:]:
        project(t, wrappers.aligned, real_table(t, index), real_table(t, _index(t, other)))
        name = project(t, wrappers.common_name, name, _name(t, other))
    return index, ObjectNode(name)


def _is_plainly_computed(operands: Sequence[Any]) -> bool:
    """pandas hands long columns to numexpr, if that is installed, whose promotions are its own."""
    wide = (FLOAT.dtype, np.dtype(bool))
    arrays = (each for each in operands if isinstance(each, Tensor))
    return "numexpr" not in sys.modules or all(array.dtype in wide for array in arrays)


def elementwise(t: Tracer, function: Any, args: Arguments) -> ValueNode:
    ufunc = ufunc_of(function)
    if ufunc is None or len(args) != ufunc.nin or ufunc in _REDIRECTED:
        raise Unsupported("this operation on a Series")
    series = [node for node in args if table_of(t, node)]
    operands = [_operand(t, node, ufunc) for node in args]
    is_operator = ufunc in (*_ARITHMETIC, *COMPARISONS, *_LOGICAL)
    only_if(not is_operator or _is_plainly_computed(operands), "an operator under numexpr")
    for node in series:
        own_member(t, node, "__array_ufunc__" if function is ufunc else method_of(function))
    same_size(t, *(each.size for each in operands if isinstance(each, Tensor)))
    index, name = _labels(t, series)
    is_unary_operator = ufunc in _UNARY and function is not np.invert
    if (is_unary_operator or (len(series) > 1 and not is_operator)) and copies_on_write(t):
        view = ObjectNode(project(t, wrappers.index_view, real_table(t, index)))
        index = _new(t, Compound(INDEX, (view,)))
    # pandas turns the ufunc of an operator into that operator, and ignores its errors.
    plain = operator.pow if ufunc is np.power else function
    with quietly(t) if is_operator else contextlib.nullcontext():
        result = rule(t, plain, *operands)
    is_counted = table_as(t, series[0], is_frame=False).is_counted
    data = SeriesData(sys.modules["pandas"].Series, is_counted, None)
    return _new(t, Compound(SERIES, (ArrayNode(result.value), index, name), data))


def _reduced(on_floats: Any, on_integers: Any, t: Tracer, series: ValueNode) -> ValueNode:
    """NaN is skipped. With no values, or in another dtype, pandas' answers are its own."""
    values = _values(t, series)
    only_if(values.dtype in (FLOAT.dtype, INT.dtype, np.dtype(bool)), "a reduction of this dtype")
    expect(t, values.size > 0)
    return from_operand(t, rule(t, on_floats if values.dtype.kind == "f" else on_integers, values))


def _sum(t: Tracer, series: ValueNode) -> ValueNode:
    return _reduced(np.nansum, np.sum, t, series)


def _mean(t: Tracer, series: ValueNode) -> ValueNode:
    return _reduced(np.nanmean, np.mean, t, series)


def new_rows(t: Tracer, table: ValueNode, columns: Sequence[ValueNode], data: Any) -> ValueNode:
    count = length(t, table)
    return _new(t, Compound(ROWS, (ZERO, count, *columns), data))


def _iterated(
    t: Tracer, real: Value, type: Array | None, values_of: Any, name: Unread
) -> ValueNode:
    """A column's numbers. Any other is left unread, or else has pandas' own iterator."""
    if type and is_native(type.dtype):
        return ArrayNode(unbox(t, project(t, values_of, real), _given(t, type)))
    items = ObjectNode(project(t, wrappers.column_items, real))
    if name.site not in t.plans.real and name not in t.plans.real:
        return Compound(UNREAD, (items,), name)
    return ObjectNode(call_function(t, wrappers.iterate, items, trust=Trust.PURE).value)


def keys_of(t: Tracer, frame: Value, table: Table) -> ValueNode:
    """The index, as a column of the frame's rows."""
    keys, name = project(t, wrappers.index_of, frame), Unread(("rows", t.state.context), -1)
    return _iterated(t, keys, table.index, wrappers.index_values, name)


def item_of_row(t: Tracer, item: ValueNode) -> ValueNode:
    """For an item that the program is about to get."""
    if isinstance(item, Compound) and isinstance(item.data, Unread):
        raise t.plans.restart_as_real(item.data)
    return item


def as_tuple(t: Tracer, items: Sequence[ValueNode]) -> ValueNode:
    """For items that the program is about to get, all of them."""
    for item in items:
        if isinstance(item, Compound) and isinstance(item.data, Unread):
            raise t.plans.restart_as_real(item.data.site)
    return tuple_node(items)


def _itertuples(
    t: Tracer, frame: ValueNode, index: ValueNode | None = None, name: ValueNode | None = None
) -> ValueNode:
    table = table_as(t, frame, is_frame=True)
    has_index = True if index is None else to_operand(t, index)
    title = "Pandas" if name is None else to_operand(t, name)
    only_if(type(has_index) is bool and type(title) in (str, type(None)), "these arguments")
    labels = table.labels or ()
    fields = ("Index", *labels) if has_index else labels
    only_if(labels, "a frame with no columns")
    try:
        wrappers.row_class("Row" if title is None else title, fields)
    except ValueError:
        raise Unsupported("not a name for a class") from None
    real = project(t, wrappers.with_labels, real_table(t, frame), labels)
    site, columns = ("rows", t.state.context), []
    if has_index:
        columns.append(keys_of(t, real, table))
    for n, (label, values) in enumerate(zip(labels, table.columns, strict=True)):
        series = project(t, wrappers.column, real, label, False)
        columns.append(_iterated(t, series, values, wrappers.values_of, Unread(site, n)))
    return new_rows(t, frame, columns, (title, fields))


def iterate(t: Tracer, series: ValueNode) -> ValueNode:
    own_member(t, series, "__iter__")
    return new_rows(t, series, [ArrayNode(_values(t, series).value)], None)


def next_row(t: Tracer, rows: Compound) -> tuple[ValueNode, ValueNode] | None:
    position, count = map(t.integer, rows.parts[:2])
    if not t.decide(t.value("less", position, count)):
        return None
    columns = rows.parts[2:]
    items: dict[int, ValueNode] = {}
    for n, each in enumerate(columns):
        if isinstance(each, ArrayNode):
            element = rule(t, operator.getitem, to_operand(t, each), to_operand(t, rows.parts[0]))
            items[n] = from_operand(t, as_python(t, element))
        elif isinstance(each, Compound):
            items[n] = Compound(UNREAD, (*each.parts, rows.parts[0]), each.data)
    # These write, so they come after every check.
    for n, each in enumerate(columns):
        if n not in items:
            item = call_function(t, next, each, trust=Trust.WRITES).value
            items[n] = ObjectNode(item, patterns=(Pattern(str),))
    parts = tuple(items[n] for n in range(len(columns)))
    data: Any = rows.data
    following = number_node(t.offset(position, 1))
    if data is None:
        return parts[0], following
    return as_tuple(t, parts) if data[0] is None else Compound(ROW, parts, data), following


METHODS: dict[str, Callable[..., ValueNode]] = {
    "to_numpy": _to_numpy,
    "abs": lambda t, series: elementwise(t, abs, [series]),
    "itertuples": _itertuples,
    "sum": _sum,
    "mean": _mean,
}


def call_method(t: Tracer, function: Any, args: Arguments, kwargs: Keywords) -> ValueNode:
    name = function.__name__
    only_if(name in METHODS and own_member(t, args[0], name) is function, "another method")
    only_if(accepts(METHODS[name], len(args), tuple(kwargs)), "these arguments")
    return METHODS[name](t, *args, **kwargs)
