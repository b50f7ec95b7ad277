"""The rows of `DataFrame.iterrows`, each of which becomes a Series only if it escapes.

As in pandas, the rows come from the frame's `values`, which are taken once and have one dtype. A
row of numbers is copied at once. A row of objects is its position, since nothing can change those.
"""

from __future__ import annotations

import operator
import sys
from typing import Any

import numpy as np

from pijit.bytecode.instructions import Opcode
from pijit.capture.calls.python_calls import Trust, call_function, call_python
from pijit.capture.calls.to_library import from_operand, to_operand
from pijit.capture.guards.variable_reads import class_member
from pijit.capture.tracer import Tracer
from pijit.capture.values.escape import call_helper
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.nodes import (
    ArrayNode,
    Compound,
    Constant,
    ObjectNode,
    ValueNode,
    number_node,
    tuple_node,
)
from pijit.capture.wrappers import tables
from pijit.capture.wrappers.arrays import own_member
from pijit.capture.wrappers.storage import project, rule, unbox
from pijit.deopt import wrappers
from pijit.deopt.kinds import LINE, LineData, Unread
from pijit.errors import Reason
from pijit.ir.builder import constant_object
from pijit.ir.types import BOOL, FLOAT, INT, Array, DType, is_native
from pijit.library.coercion import only_if, speculate
from pijit.library.protocol import Unsupported
from pijit.profiling.patterns import Pattern

_OBJECTS = np.dtype(object)
_ITEMS = {"f": Pattern(float, FLOAT), "i": Pattern(int, INT), "b": Pattern(bool, BOOL)}


def _common(dtypes: tuple[DType | None, ...]) -> DType:
    """The dtype that the frame's values are expected to have."""
    numbers = [dtype for dtype in dtypes if dtype is not None and dtype.kind in "iuf"]
    only_if(numbers, "a frame with no numbers, whose rows pandas may convert")
    common = np.result_type(*numbers) if len(numbers) == len(dtypes) else _OBJECTS
    only_if(common == _OBJECTS or is_native(common), "rows of this dtype")
    return common


def start(t: Tracer, method: Any, frame: ValueNode) -> ValueNode:
    """pandas takes the values at the first step, so the loop must begin at once."""
    table = tables.table_as(t, frame, is_frame=True)
    following = t.frame.decoded.instructions[t.frame.index + 1]
    only_if(following.opcode is Opcode.GET_ITER, "rows that are not looped over at once")
    only_if(own_member(t, frame, "iterrows") is method, "another method")
    only_if(tables.copies_on_write(t), "rows that are views")
    dtypes = tuple(column.dtype if column else None for column in table.columns)
    is_by_rows = len({*dtypes}) == 1 and not any(
        column and column.dense for column in table.columns
    )
    order = (0, 1) if is_by_rows else (1, 0)
    data = LineData(sys.modules["pandas"].Series, table.labels or (), dtypes, order)
    real = project(t, wrappers.with_labels, tables.real_table(t, frame), data.labels)
    common = _common(dtypes)
    speculate(t, Reason.RAISE)
    keys = tables.keys_of(t, real, table)
    if isinstance(keys, Compound) and isinstance(keys.data, Unread):
        raise t.plans.restart_as_real(keys.data)
    lines = call_helper(t, wrappers.Lines, real, constant_object(common))
    return tables.new_rows(t, frame, [keys, ObjectNode(lines)], data)


def step(t: Tracer, rows: Compound) -> tuple[ValueNode, ValueNode] | None:
    (position, count, keys, lines), data = rows.parts, rows.data
    assert isinstance(data, LineData) and isinstance(lines, ObjectNode)
    if not t.decide(t.value("less", t.integer(position), t.integer(count))):
        return None
    values, index = position, to_operand(t, position)
    if (dtype := _common(data.dtypes)) != _OBJECTS:
        kind = Array(dtype, (None, len(data.labels)), data.order, 0, writeable=False)
        table = unbox(t, project(t, wrappers.values_in, lines.value), kind)
        row = rule(t, operator.getitem, to_operand(t, ArrayNode(table)), index)
        values = ArrayNode(rule(t, np.copy, row).value)
    if isinstance(keys, ArrayNode):
        key = rule(t, operator.getitem, to_operand(t, keys), index)
        label = from_operand(t, tables.as_python(t, key))
    else:
        label = ObjectNode(call_function(t, next, keys, trust=Trust.WRITES).value)
    line = t.state.allocate(t.next_site(), Compound(LINE, (lines, label, values), data))
    return tuple_node((label, line)), number_node(t.offset(t.integer(position), 1))


def read(t: Tracer, function: Any, line: ValueNode, key: ValueNode) -> ValueNode:
    """`row["a"]` or `row.a`."""
    contents, label = t.state.view(line), to_operand(t, key)
    assert isinstance(contents, Compound) and isinstance(contents.data, LineData)
    data = contents.data
    only_if(type(label) in (str, int) and label in data.labels, "a label that the row lacks")
    if function is getattr:
        is_free = class_member(t, data.cls, label) is UNKNOWN and not label.startswith("_")
        only_if(is_free, "an attribute of the class")
    elif function is not operator.getitem:
        raise Unsupported("this use of a row")
    own_member(t, line, "__getitem__")
    (lines, _, values), column = contents.parts, data.labels.index(label)
    if isinstance(values, ArrayNode):
        return from_operand(t, rule(t, operator.getitem, to_operand(t, values), column))
    dtype, given = data.dtypes[column], (lines, values, Constant(column))
    pattern = None if dtype is None else _ITEMS.get(dtype.kind)
    return call_python(t, Constant(wrappers.line_item), given, None, Trust.PURE, pattern)
