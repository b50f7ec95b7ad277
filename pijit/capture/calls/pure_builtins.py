"""Calls of the registry's pure builtins, which run no Python if their arguments are plain."""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.capture.calls.python_calls import Arguments, Keywords, Trust, call_python
from pijit.capture.guards.class_lookup import is_immutable
from pijit.capture.observable.origins import sort_of
from pijit.capture.tracer import Tracer
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.layouts import item_record
from pijit.capture.values.nodes import (
    ArrayNode,
    Compound,
    Constant,
    NativeNode,
    NumberNode,
    ObjectNode,
    ValueNode,
    parts_of,
)
from pijit.deopt.kinds import CHARACTER, ENCODED, LIST, MIXED, RANGE, SLICE
from pijit.errors import Reason
from pijit.ir.types import Scalar
from pijit.library.external.catalogue import PLAIN_CLASSES
from pijit.library.external.pure_builtins import Builtin
from pijit.library.folding import call_quietly
from pijit.library.protocol import Unsupported, WillRaise
from pijit.library.registry import Entry
from pijit.profiling.patterns import Pattern, loosened, pattern_of

_SAMPLES: dict[type, Any] = {str: "1", bytes: b"1", range: range(1), slice: slice(None)}
_SAMPLES |= {cls: cls(1, "s") for cls in (np.datetime64, np.timedelta64)}


def is_plain(t: Tracer, node: ValueNode, *, containers: bool = False) -> bool:
    """Whether no builtin operation on the value can run Python, or keep a part that may change."""
    node = t.state.view(node)
    if parts_of(node, ENCODED):
        return node.info.type in PLAIN_CLASSES
    if isinstance(node, Compound):
        is_value = node.kind in (SLICE, RANGE, CHARACTER, MIXED) or node.info.type is tuple
        is_simple = is_value or (containers and node.kind is LIST)
        return is_simple and all(is_plain(t, part) for part in node.parts)
    if isinstance(node, Constant):
        return is_immutable(node.value)
    if isinstance(node, ObjectNode):
        return node.cls in PLAIN_CLASSES
    if isinstance(node, NativeNode):
        return containers and not holds_containers(node)
    return isinstance(node, NumberNode)


def holds_containers(node: NativeNode) -> bool:
    return "o" in item_record(node.value.type).form


def is_uniform(node: NativeNode) -> bool:
    """Whether its items are numbers or arrays, or tuples of them, each of one dtype."""
    return {"o", "w"}.isdisjoint(item_record(node.value.type).form)


def holds_floats(t: Tracer, node: ValueNode) -> bool:
    """Whether it is a container that may have one among its items."""
    node = t.state.view(node)
    if isinstance(node, Compound):
        return any(sort_of(part) is float or holds_floats(t, part) for part in node.parts)
    if not isinstance(node, NativeNode):
        return False
    fields = item_record(node.value.type).fields
    return any(isinstance(field, Scalar) and field.dtype.kind in "fc" for field in fields)


def _sample(t: Tracer, node: ValueNode) -> Any:
    contents, cls = t.state.view(node), t.state.class_of(node)
    if (value := node.info.value) is not UNKNOWN:
        return value
    if isinstance(contents, Compound) and cls in (list, tuple):
        return cls(_sample(t, part) for part in contents.parts)
    if cls is None or isinstance(contents, ArrayNode | NativeNode):
        raise Unsupported
    return _SAMPLES[cls] if cls in _SAMPLES else cls(1)


def _result_pattern(t: Tracer, entry: Entry, args: Arguments, kwargs: Keywords) -> Pattern | None:
    if Builtin.FORMATS in entry.builtin or entry.function is str.join:
        return Pattern(str)
    try:
        named = {name: _sample(t, node) for name, node in kwargs.items()}
        result = call_quietly(entry, [_sample(t, node) for node in args], named)
        has_big = any(isinstance(node, ObjectNode) and node.cls is int for node in args)
        is_big = t.has_failed(Reason.OVERFLOW) or has_big
        if type(result) is int and is_big and Builtin.SHRINKS not in entry.builtin:
            return Pattern(int)
        return loosened(pattern_of(result))
    except TypeError:
        if any(node.info.value is None for node in args):
            raise WillRaise from None  # as in `best + 1`, on a path where `best` is still None
        return None
    except Exception:
        return None


def _keep_sets_real(t: Tracer, args: Arguments) -> None:
    """The call would get a copy of a native set, which can take far longer than `small & large`."""
    for contents in map(t.state.view, args):
        if isinstance(contents, NativeNode) and contents.cls is set:
            raise t.plans.restart_as_real(contents.site)


def call_plain(t: Tracer, entry: Entry, args: Arguments, kwargs: Keywords) -> ValueNode:
    """Have native code call a pure builtin."""
    formats, only_reads = Builtin.FORMATS in entry.builtin, Builtin.IN_PLACE not in entry.builtin
    for node in (*args, *kwargs.values()):
        is_shown_array = formats and isinstance(node, ArrayNode)
        if not (is_shown_array or is_plain(t, node, containers=only_reads)):
            raise Unsupported
    is_in_loop = t.state.weight > 1
    if is_in_loop and len(args) > 1 and not (formats or t.fullgraph):
        _keep_sets_real(t, args)
    if Builtin.SEEKS in entry.builtin and any(holds_floats(t, node) for node in args):
        t.origins.seeks_floats = True
    pattern = _result_pattern(t, entry, args, kwargs)
    is_numpy = any(getattr(t.state.class_of(n), "__module__", "") != "builtins" for n in args)
    trust = Trust.WARNS if is_numpy and not formats else Trust.PURE
    return call_python(t, Constant(entry.function), args, kwargs, trust, pattern)
