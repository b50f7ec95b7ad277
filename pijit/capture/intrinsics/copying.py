"""`copy.copy` and `copy.deepcopy`: at capture if the parts are known, and otherwise in C."""

from __future__ import annotations

import copy
import copyreg
import functools
from dataclasses import replace

import numpy as np

from pijit.capture.calls.dispatch import apply, call, intrinsic
from pijit.capture.calls.inlining import Result
from pijit.capture.calls.python_calls import Trust, call_function
from pijit.capture.collector import exact_class
from pijit.capture.containers.sequences import is_real, real_slice
from pijit.capture.guards.class_lookup import class_lookup, is_mutable_class
from pijit.capture.guards.inputs import Source
from pijit.capture.guards.variable_reads import class_member
from pijit.capture.tracer import Tracer
from pijit.capture.values.escape import box, call_helper, has_own_ops
from pijit.capture.values.layouts import item_record
from pijit.capture.values.nodes import (
    ArrayNode,
    Compound,
    Constant,
    NativeNode,
    NumberNode,
    ObjectNode,
    StructNode,
    ValueNode,
    as_number,
)
from pijit.capture.values.structs import contents_of
from pijit.capture.values.type_hints import copy_hints
from pijit.deopt.kinds import DICT, INSTANCE, LIST
from pijit.errors import Reason
from pijit.ir.builder import constant_object
from pijit.library.protocol import Unsupported
from pijit.runtime import _native

# Each of these is its own copy.
_ATOMS = (type(None), bool, int, float, complex, str, bytes)
# A class that has any of these of its own decides how it is copied.
_PROTOCOL = (
    *("__copy__", "__deepcopy__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"),
    *("__getnewargs__", "__getnewargs_ex__", "__getattr__", "__getattribute__"),
    *("__new__", "__class__"),
)


def _copy_of_leaf(t: Tracer, node: ValueNode) -> ValueNode:
    if isinstance(node, ArrayNode):
        made = call(t, Constant(np.ndarray.copy), [node], {"order": Constant("K")})
        assert isinstance(made, ValueNode)
        return made
    if exact_class(t, node) in _ATOMS:
        return node
    if (number := as_number(node)) is None:
        raise Unsupported
    return NumberNode(number.value, number.scalar_class, number.tag)  # one with no origin


def _require_default_protocol(t: Tracer, cls: type) -> None:
    names = *_PROTOCOL, "__slots__"
    if any(class_member(t, cls, name) is not class_lookup(object, name) for name in names):
        raise Unsupported
    reducers, guards = copyreg.dispatch_table, t.inputs.guards
    if not _native.is_plain_lookup(reducers, cls) or cls in reducers:
        raise Unsupported
    table = Source(guards.constant(reducers), reducers, "copyreg.dispatch_table")
    guards.missing(t.inputs.lookup(table, cls).register, t.stable)


def _copy_of_real(is_deep: bool, t: Tracer, node: ValueNode, /) -> ValueNode:
    """C gives None if some object on the way would run Python."""
    cls = exact_class(t, node)
    if not has_own_ops(t) or t.has_failed(Reason.DOMAIN):
        raise Unsupported
    is_instance = is_mutable_class(cls) and all(
        class_lookup(cls, name) is class_lookup(object, name) for name in _PROTOCOL
    )
    if not (is_instance or (is_deep and cls in (list, tuple, dict, set))):
        raise Unsupported
    fixed = map(constant_object, (is_deep, _PROTOCOL, copyreg.dispatch_table))
    made = call_helper(t, _native.plain_copy, box(t, node), *fixed)
    t.check(t.value("has_class", made, constant_object(cls)), Reason.DOMAIN)
    copy_hints(t, node, made)
    return ObjectNode(made, cls)


intrinsic(copy.copy, is_fallback=True)(functools.partial(_copy_of_real, False))
intrinsic(copy.deepcopy, is_fallback=True)(functools.partial(_copy_of_real, True))


@intrinsic(copy.copy)
def _shallow_copy(t: Tracer, node: ValueNode, /) -> Result:
    contents, cls = t.state.view(node), t.state.class_of(node)
    if is_real(t, node, list):
        return real_slice(t, node)
    if isinstance(contents, ObjectNode) and cls is list:
        return call_function(t, list.copy, contents, trust=Trust.PURE, cls=list)
    if isinstance(contents, Compound | NativeNode) and (cls is list or cls is dict):
        return apply(t, cls, node)
    if isinstance(contents, StructNode) and cls and is_mutable_class(cls):
        contents = contents_of(t, contents)
    if isinstance(contents, Compound) and contents.kind is INSTANCE and cls:
        _require_default_protocol(t, cls)
        return t.allocate(replace(contents))
    return node if cls is tuple else _copy_of_leaf(t, node)


@intrinsic(copy.deepcopy)
def _deep_copy(t: Tracer, root: ValueNode, /) -> Result:
    """What is one object in the original is one in the copy. Two arrays may be one, unknown to
    capture, so there may be only one."""
    if isinstance(native := t.state.view(root), NativeNode):
        form = item_record(native.value.type).form
        if native.cls is not list or form not in ("p", "pi"):
            raise Unsupported
        return apply(t, list, root)
    copies: dict[ValueNode, ValueNode] = {}

    def copy_of(node: ValueNode) -> ValueNode:
        if node in copies:
            return copies[node]
        contents, cls = t.state.view(node), t.state.class_of(node)
        if not isinstance(contents, Compound):
            if isinstance(node, ArrayNode) and any(isinstance(n, ArrayNode) for n in copies):
                raise Unsupported
            copies[node] = _copy_of_leaf(t, contents)
        elif cls is tuple:
            parts = tuple(map(copy_of, contents.parts))
            if parts != contents.parts:
                raise Unsupported  # two that look apart may be one
            copies[node] = node
        elif contents.kind in (LIST, DICT, INSTANCE) and cls:
            if contents.kind is INSTANCE:
                _require_default_protocol(t, cls)
            made = copies[node] = t.state.allocate((t.state.context, len(copies)), contents)
            t.state.update(made, replace(contents, parts=tuple(map(copy_of, contents.parts))))
        else:
            raise Unsupported
        return copies[node]

    return copy_of(root)
