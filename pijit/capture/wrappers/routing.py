"""The entry points: sends a call or a loop that involves a wrapper to the rules for its sort."""

from __future__ import annotations

import operator
import types
from typing import Any

import numpy as np

from pijit import library
from pijit.capture.calls.python_calls import Arguments, Keywords
from pijit.capture.calls.to_library import from_operand
from pijit.capture.guards.class_lookup import class_lookup
from pijit.capture.guards.variable_reads import as_constant, class_member
from pijit.capture.tracer import Deoptimise, Tracer
from pijit.capture.values.escape import box
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.nodes import (
    NONE,
    ZERO,
    ArrayNode,
    Compound,
    Constant,
    ObjectNode,
    ValueNode,
    number_node,
    parts_of,
)
from pijit.capture.wrappers import arrays, grids, lines, storage, tables
from pijit.deopt.kinds import (
    COLUMN,
    ELEMENTS,
    FORWARD,
    INDEXER,
    LINE,
    METHOD,
    ROW,
    WRAPPERS,
    LineData,
)
from pijit.errors import Reason
from pijit.library.coercion import only_if
from pijit.library.protocol import Unsupported

_METHODS = (types.FunctionType, types.MethodDescriptorType)
# A virtual part would follow a change to these, where a real view does not.
_LAYOUT = ("shape", "strides", "dtype")


def is_wrapper(t: Tracer, node: ValueNode) -> bool:
    contents = t.state.view(node)
    if isinstance(contents, ObjectNode):
        schemas = t.inputs.schemas
        return contents.cls is not None and (contents.value in schemas or node in schemas)
    return parts_of(contents, *WRAPPERS) is not None


def _is_pandas(t: Tracer, node: ValueNode) -> bool:
    return parts_of(node, INDEXER, ROW) is not None or tables.table_of(t, node) is not None


def _is_line(t: Tracer, node: ValueNode) -> bool:
    return parts_of(t.state.view(node), LINE) is not None


def _name(t: Tracer, node: ValueNode) -> str:
    name = as_constant(t, node).info.value
    only_if(type(name) is str, "a name that is not known at capture")
    return str(name)


def _require_no_member(t: Tracer, owner: ValueNode, name: str) -> None:
    cls = t.state.class_of(owner)
    only_if(cls and class_member(t, cls, name) is UNKNOWN, "an attribute of the class")


def _attribute(t: Tracer, owner: ValueNode, name: str) -> ValueNode:
    cls = t.state.class_of(owner)
    if cls and isinstance(t.state.view(owner), Compound) and name != "resize":
        if type(class_lookup(cls, name)) in _METHODS:
            return Compound(METHOD, (Constant(class_member(t, cls, name)), owner))
    if _is_pandas(t, owner):
        return tables.attribute(t, owner, name)
    if grids.grid_of(t, owner):
        return grids.attribute(t, owner, name)
    if name in ("shape", "size", "ndim"):
        array = storage.shaped_like(t, owner)
        return from_operand(t, array.ndim if name == "ndim" else library.attribute(t, array, name))
    _require_no_member(t, owner, name)
    return storage.value_at(t, storage.named_field(t, owner, name))


def _length(t: Tracer, node: ValueNode) -> ValueNode:
    if (row := parts_of(node, ROW)) is not None:
        return Constant(len(row))
    if _is_pandas(t, node):
        only_if(tables.table_of(t, node), "the length of an indexer")
        return tables.length(t, node)
    return number_node(t.builder.size(storage.shaped_like(t, node).value, 0))


def _on_owner(t: Tracer, function: Any, owner: ValueNode, *rest: ValueNode) -> ValueNode | None:
    """None if the function is not one that only its first argument decides."""
    is_pandas = _is_pandas(t, owner)
    if function is getattr and len(rest) == 1:
        return _attribute(t, owner, _name(t, rest[0]))
    if function is len and not rest:
        return _length(t, owner)
    if function is operator.getitem and len(rest) == 1:
        of_others = grids.get_item if grids.grid_of(t, owner) else storage.get_item
        get_item = tables.get_item if is_pandas else of_others
        return get_item(t, owner, rest[0])
    if function is operator.setitem and parts_of(t.state.view(owner), COLUMN):
        # pandas finds a chained assignment by counting references.
        raise Deoptimise(Reason.UNSUPPORTED, "an assignment to a column taken from a frame")
    if function is operator.setitem and len(rest) == 2 and is_pandas:
        return tables.set_item(t, owner, *rest)
    if function is setattr and len(rest) == 2 and not is_pandas:
        if (name := _name(t, rest[0])) in _LAYOUT and not grids.grid_of(t, owner):
            raise Deoptimise(Reason.UNSUPPORTED, f"setting an array's {name}")
        _require_no_member(t, owner, name)
        storage.named_field(t, owner, name)
        storage.set_item(t, owner, *rest)
        return NONE
    return None


def call(t: Tracer, function: Any, args: Arguments, kwargs: Keywords) -> ValueNode:
    """Raises Unsupported if no argument is a wrapper, or if there is no rule for this use."""
    only_if(args and not t.is_differentiating, "a wrapper in a derivative")
    if function is np.datetime64 or function is np.timedelta64:
        only_if(not kwargs and t.inputs.opens_wrappers, "this form of a date")
        return arrays.construct(t, function, args)
    only_if(any(is_wrapper(t, node) for node in args), "no wrapper")
    if any(_is_line(t, node) for node in args):
        only_if(len(args) == 2 and not kwargs and _is_line(t, args[0]), "this use of a row")
        return lines.read(t, function, *args)
    has_owner = is_wrapper(t, args[0])
    if has_owner and not kwargs and (result := _on_owner(t, function, *args)):
        return result
    if any(grids.grid_of(t, node) for node in args):
        return grids.call(t, function, args, kwargs)
    if not any(_is_pandas(t, node) for node in args):
        is_array = (has_owner or isinstance(args[0], ArrayNode)) and not kwargs
        if function is operator.getitem and len(args) == 2 and is_array:
            return storage.get_item(t, *args)
        if function is operator.setitem and len(args) == 3 and is_array:
            storage.set_item(t, *args)
            return NONE
        return arrays.call(t, function, args, kwargs)
    if type(function) is types.FunctionType and tables.table_of(t, args[0]):
        if function.__name__ == "iterrows" and len(args) == 1 and not kwargs:
            return lines.start(t, function, args[0])
        return tables.call_method(t, function, args, kwargs)
    if function is np.asarray and len(args) == 1 and not kwargs:
        return tables.as_array(t, args[0])
    only_if(not kwargs, "keywords")
    return tables.elementwise(t, function, args)


def with_real_owner(t: Tracer, function: Any, args: Arguments) -> Arguments:
    """A virtual wrapper lacks the attributes of the real one, so that is what is asked for them."""
    if not args or not any(function is each for each in (getattr, hasattr, setattr)):
        return args
    if parts_of(t.state.view(args[0]), *WRAPPERS) is None:
        return args
    cls = t.state.class_of(args[0])
    return [ObjectNode(box(t, args[0]), cls), *args[1:]]


def iterate(t: Tracer, node: ValueNode) -> ValueNode:
    only_if(is_wrapper(t, node) and not t.is_differentiating, "no wrapper")
    only_if(not _is_line(t, node), "a loop over a row")
    if (row := parts_of(node, ROW)) is not None:
        return t.state.allocate(t.next_site(), Compound(FORWARD, (tables.as_tuple(t, row), ZERO)))
    if _is_pandas(t, node):
        return tables.iterate(t, node)
    storage.shaped_like(t, node)
    return t.state.allocate(t.next_site(), Compound(ELEMENTS, (node, ZERO)))


def step(t: Tracer, iterator: Compound) -> tuple[ValueNode, ValueNode] | None:
    """The next item and the position after it, or None on the path where there is none."""
    if isinstance(iterator.data, LineData):
        return lines.step(t, iterator)
    if iterator.kind is not ELEMENTS:
        return tables.next_row(t, iterator)
    array, position = iterator.parts
    if not is_wrapper(t, array):
        raise Unsupported("an array whose schema has been lost")
    if not t.decide(t.value("less", t.integer(position), t.integer(_length(t, array)))):
        return None
    return storage.get_item(t, array, position), number_node(t.offset(t.integer(position), 1))
