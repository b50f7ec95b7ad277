"""Builtin operations on builtin values, which run no Python: folded if constant, else called."""

from __future__ import annotations

import contextlib
import operator
import types
from typing import Any

import numpy as np

from pijit.capture.calls.python_calls import Arguments, Keywords, Trust, call_python
from pijit.capture.guards.class_lookup import PLAIN_CLASSES, is_immutable
from pijit.capture.observable.origins import sort_of
from pijit.capture.tracer import Tracer
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.nodes import (
    ArrayNode,
    Compound,
    Constant,
    NativeNode,
    NumberNode,
    ObjectNode,
    ValueNode,
    constant_value,
)
from pijit.deopt.kinds import CHARACTER, LIST, RANGE, SLICE, TUPLE
from pijit.errors import Reason
from pijit.ir.types import Dict, List, Record, Scalar
from pijit.library.protocol import Unsupported
from pijit.library.registry import Entry
from pijit.profiling.patterns import Pattern, loosened, pattern_of

BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "lshift", "rshift")
BINARY += ("and", "or", "xor")  # type: ignore[assignment]
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")

_OPERATORS = (*BINARY, *COMPARISONS, "neg", "pos", "invert", "getitem", "contains", "index", "not")
_IN_PLACE = frozenset(getattr(operator, f"__i{name}__") for name in BINARY)
_PURE_FUNCTIONS = frozenset(
    {getattr(operator, f"__{name}__") for name in _OPERATORS}
    | {operator.truth, abs, ascii, bin, bool, chr, complex, divmod, float, format, hash, hex, int}
    | {len, max, min, oct, ord, pow, repr, round, str, sum, sorted, tuple, list, set, frozenset}
)
_GROWING = (operator.pow, operator.ipow, pow, operator.lshift, operator.ilshift)
_GROWING += (operator.mul, operator.imul)  # type: ignore[assignment]
_SHRINKING = (operator.mod, operator.imod, operator.and_, operator.iand, len, int.bit_length)
# These take an item of a container as equal to itself.
_SEEKING = (*(getattr(operator, name) for name in (*COMPARISONS, "contains")), hash, set, frozenset)
_SEEKING += (tuple.index, tuple.count, min, max, sorted)
_LARGEST_FOLDED_COUNT = 1024
_SAMPLES = {str: "1", bytes: b"1", range: range(1), slice: slice(None)}


def is_pure_builtin(function: Any) -> bool:
    if type(function) in (types.MethodDescriptorType, types.WrapperDescriptorType):
        return function.__objclass__ in (*PLAIN_CLASSES, tuple, frozenset, slice)
    if type(function) not in (types.BuiltinFunctionType, type):
        return False
    return function in _PURE_FUNCTIONS or function in _IN_PLACE


def call_quietly(function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """The result, unless the call would warn or build something huge."""
    counts = [abs(value) for value in args if type(value) is int]
    is_product = function in (operator.mul, operator.imul) and len(counts) == len(args)
    if function in _GROWING and not is_product and counts[-1:] > [_LARGEST_FOLDED_COUNT]:
        raise Unsupported
    inverts_bool = function is operator.invert and type(args[0]) is bool
    if inverts_bool or any(isinstance(v, np.complexfloating) or v is NotImplemented for v in args):
        raise Unsupported
    try:
        with np.errstate(all="raise"):
            return function(*args, **kwargs)
    except FloatingPointError:
        raise Unsupported from None


def is_plain(t: Tracer, node: ValueNode, *, containers: bool = False) -> bool:
    """Whether no builtin operation on the value can run Python, or keep a part that may change."""
    node = t.state.view(node)
    if isinstance(node, Compound):
        if node.kind is LIST and containers:
            return all(is_plain(t, part) for part in node.parts)
        simple = node.kind in (SLICE, RANGE, CHARACTER) or (node.kind, node.data) == (TUPLE, tuple)
        return simple and all(is_plain(t, part) for part in node.parts)
    if isinstance(node, Constant):
        return is_immutable(node.value)
    if isinstance(node, ObjectNode):
        return node.cls in PLAIN_CLASSES
    if isinstance(node, NativeNode):
        return containers and not holds_containers(node)
    return isinstance(node, NumberNode)


def _record_of(node: NativeNode) -> Record:
    type = node.value.type
    assert isinstance(type, List | Dict)
    return type.item if isinstance(type, List) else type.value


def holds_containers(node: NativeNode) -> bool:
    return "o" in _record_of(node).form


def _holds_floats(t: Tracer, node: ValueNode) -> bool:
    """Whether it is a container that may have one among its items."""
    node = t.state.view(node)
    if isinstance(node, Compound):
        return any(sort_of(part) is float or _holds_floats(t, part) for part in node.parts)
    if not isinstance(node, NativeNode):
        return False
    fields = _record_of(node).fields
    return any(isinstance(field, Scalar) and field.dtype.kind in "fc" for field in fields)


def _sample(t: Tracer, node: ValueNode) -> Any:
    contents, cls = t.state.view(node), t.state.class_of(node)
    if (value := constant_value(node)) is not UNKNOWN:
        return value
    if isinstance(contents, Compound) and cls in (list, tuple):
        return cls(_sample(t, part) for part in contents.parts)
    if cls is None or isinstance(contents, ArrayNode | NativeNode):
        raise Unsupported
    return _SAMPLES[cls] if cls in _SAMPLES else cls(1)


def _result_pattern(t: Tracer, function: Any, args: Arguments, kwargs: Keywords) -> Pattern | None:
    if function in (str, repr, format, ascii, str.join, str.format):
        return Pattern(str)
    with contextlib.suppress(Exception):
        named = {name: _sample(t, node) for name, node in kwargs.items()}
        result = call_quietly(function, [_sample(t, node) for node in args], named)
        is_big = t.has_failed(Reason.OVERFLOW) or any(
            isinstance(node, ObjectNode) and node.cls is int for node in args
        )
        if type(result) is int and is_big and function not in _SHRINKING:
            return Pattern(int)
        return loosened(pattern_of(result))
    return None


def call_plain(t: Tracer, entry: Entry, args: Arguments, kwargs: Keywords) -> ValueNode:
    """Have native code call a pure builtin."""
    function = entry.function
    formats = function in (str, repr, format, ascii, str.format)
    for node in (*args, *kwargs.values()):
        is_shown_array = formats and isinstance(node, ArrayNode)
        if not (is_shown_array or is_plain(t, node, containers=function not in _IN_PLACE)):
            raise Unsupported
    if function in _SEEKING and any(_holds_floats(t, node) for node in args):
        t.origins.seeks_floats = True
    pattern = _result_pattern(t, function, args, kwargs)
    is_numpy = any(getattr(t.state.class_of(n), "__module__", "") != "builtins" for n in args)
    trust = Trust.WARNS if is_numpy and not formats else Trust.PURE
    return call_python(t, Constant(function), args, kwargs, trust, pattern)
