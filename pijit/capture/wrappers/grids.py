"""xarray's arrays as plain ones, with the DataArray made only if it escapes.

Arithmetic gives a virtual `GRID`: its values, and a private DataArray that has its labels. xarray
itself works out the name and the attributes, on arrays of one element. Operands whose dimensions
or coordinates differ are left to xarray.
"""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from pijit.capture.calls.python_calls import Arguments, Keywords, Trust, call_function
from pijit.capture.calls.to_library import from_operand, to_operand
from pijit.capture.guards.variable_reads import class_member
from pijit.capture.tracer import Tracer
from pijit.capture.values.escape import box
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.nodes import (
    ArrayNode,
    Compound,
    Constant,
    ObjectNode,
    ValueNode,
    parts_of,
)
from pijit.capture.wrappers.arrays import method_of, own_member, ufunc_of
from pijit.capture.wrappers.storage import project, rule, unbox
from pijit.deopt import wrappers
from pijit.deopt.kinds import GRID
from pijit.errors import Reason
from pijit.ir.graph import Value
from pijit.library.coercion import as_number, only_if, quietly, same_size, settled, speculate
from pijit.library.operand_types import Number, Tensor
from pijit.library.protocol import Unsupported
from pijit.profiling.schemas import Grid


def grid_of(t: Tracer, node: ValueNode) -> Grid | None:
    contents, schemas = t.state.view(node), t.inputs.schemas
    if parts := parts_of(contents, GRID):
        assert isinstance(parts[0], ArrayNode)
        return Grid(None, (parts[0].value.array,))
    if isinstance(contents, ObjectNode) and contents.cls:
        schema = schemas.get(contents.value) or schemas.get(node)
        return schema if isinstance(schema, Grid) else None
    return None


def _values(t: Tracer, node: ValueNode) -> Tensor:
    if parts := parts_of(t.state.view(node), GRID):
        values: Tensor = to_operand(t, parts[0])
        return values
    grid = grid_of(t, node)
    if grid is None or grid.names is not None:
        raise Unsupported("not a DataArray")
    return Tensor(t, unbox(t, project(t, wrappers.grid_values, box(t, node)), grid.arrays[0]))


def _labels(t: Tracer, node: ValueNode) -> Value:
    parts = parts_of(t.state.view(node), GRID)
    return box(t, parts[1] if parts else node)


def get_item(t: Tracer, dataset: ValueNode, key: ValueNode) -> ValueNode:
    """A variable is a real DataArray, since it shares what can be changed with its Dataset."""
    grid, name = grid_of(t, dataset), to_operand(t, key)
    if not (grid and grid.names and type(name) is str and name in grid.names):
        raise Unsupported("not a variable of a Dataset")
    own_member(t, dataset, "__getitem__")
    speculate(t, Reason.TYPE)
    cls = sys.modules["xarray"].DataArray
    made = call_function(t, wrappers.grid_variable, dataset, key, trust=Trust.PURE).value
    t.inputs.note_schema(made, Grid(None, (grid.arrays[grid.names.index(name)],)))
    return ObjectNode(made, cls)


def attribute(t: Tracer, owner: ValueNode, name: str) -> ValueNode:
    if name in ("values", "data"):
        own_member(t, owner, name)
        return from_operand(t, _values(t, owner))
    only_if(class_member(t, t.state.class_of(owner) or object, name) is UNKNOWN, "a member")
    own_member(t, owner, "__getattr__")
    return get_item(t, owner, Constant(name))


def _operand(t: Tracer, node: ValueNode) -> Number | Tensor:
    operand = _values(t, node) if grid_of(t, node) else to_operand(t, node)
    found: Number | Tensor = (
        operand if isinstance(operand, Tensor) else settled(t, as_number(t, operand))
    )
    return found


def _elementwise(t: Tracer, function: Any, args: Arguments) -> ValueNode:
    ufunc = ufunc_of(function)
    if ufunc is None or len(args) != ufunc.nin:
        raise Unsupported("this operation on a DataArray")
    operands = [_operand(t, node) for node in args]
    arrays = [each for each in operands if isinstance(each, Tensor)]
    only_if(len({array.ndim for array in arrays}) == 1, "operands of different ranks")
    for sizes in zip(*(array.shape for array in arrays), strict=True):
        same_size(t, *sizes)
    # An operator of NumPy's own array or scalar calls the ufunc, which does report errors.
    first = operands[0]
    is_own = grid_of(t, args[0]) or (isinstance(first, Number) and first.is_python)
    called = function if is_own else ufunc
    for node in (node for node in args if grid_of(t, node)):
        own_member(t, node, "__array_ufunc__" if called is ufunc else method_of(function))
    given = (_labels(t, node) if grid_of(t, node) else None for node in args)
    labels = ObjectNode(project(t, wrappers.grid_labels, called, *given))
    with contextlib.nullcontext() if called is ufunc else quietly(t):
        values = ArrayNode(rule(t, called, *operands).value)
    cls = sys.modules["xarray"].DataArray
    made = t.state.allocate(t.next_site(), Compound(GRID, (values, labels), cls))
    t.inputs.note_schema(made, grid_of(t, made))  # for after it has escaped
    return made


def call(t: Tracer, function: Any, args: Arguments, kwargs: Keywords) -> ValueNode:
    only_if(not kwargs, "keywords")
    if getattr(function, "__name__", None) == "to_numpy" and len(args) == 1:
        only_if(own_member(t, args[0], "to_numpy") is function, "another method")
        return from_operand(t, _values(t, args[0]))
    return _elementwise(t, function, args)
