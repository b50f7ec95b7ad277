"""Calls of a function under `functools.cache`, or `lru_cache(maxsize=None)`.

The wrapper's own dict is searched and filled, and its own counts are kept, so compiled and plain
callers share one cache. A miss inlines the function. The wrapper's layout is private to CPython, so
it is tried on a sample first. A bounded or typed cache, or a call with keywords, stays opaque.
"""

from __future__ import annotations

import functools
import gc
import itertools
from types import FunctionType
from typing import Any

from pijit import abi
from pijit.capture.calls.dispatch import CACHE_WRAPPER, intrinsic
from pijit.capture.calls.inlining import Result, function_of, invoke_prelude
from pijit.capture.calls.pure_builtins import is_plain
from pijit.capture.prelude import memoising
from pijit.capture.tracer import Tracer
from pijit.capture.values.escape import box
from pijit.capture.values.nodes import NONE, ObjectNode, ValueNode, tuple_node
from pijit.capture.values.type_hints import seen_here
from pijit.errors import Reason
from pijit.ir.ops.objects import cache_parts
from pijit.library.protocol import Unsupported

# One argument of these classes is its own key.
_BARE_KEYS = (int, str)


@functools.cache
def _layout_is_known() -> bool:
    if CACHE_WRAPPER.__basicsize__ < abi.CACHE_MISSES + abi.WORD:
        return False

    def words(wrapper: Any) -> list[int]:
        offsets = abi.CACHE_TABLE, abi.CACHE_FUNCTION, abi.CACHE_HITS, abi.CACHE_MISSES
        return [memoising.word(wrapper, offset).value for offset in offsets]

    sample: Any = functools.cache(slice)
    for args in itertools.chain([(7,)] * 3, [("a",), (0.5,), (1, 2)]):
        sample(*args)
    keys = [7, "a", (0.5,), (1, 2)]
    tables = [id(d) for d in gc.get_referents(sample) if type(d) is dict and list(d) == keys]
    if words(sample) != [*tables, id(slice), 2, 4]:
        return False
    others = functools.lru_cache(5)(slice), functools.lru_cache(None, typed=True)(slice)
    return [bool(cache_parts(each)[0]) for each in (sample, *others)] == [True, False, False]


def _key(t: Tracer, args: tuple[ValueNode, ...]) -> ValueNode:
    classes = [t.state.class_of(node) for node in args]
    if None in classes or slice in classes or not all(is_plain(t, node) for node in args):
        raise Unsupported
    return args[0] if len(args) == 1 and classes[0] in _BARE_KEYS else tuple_node(args)


@intrinsic(CACHE_WRAPPER.__call__, on=[CACHE_WRAPPER])
def _call(t: Tracer, wrapper: ValueNode, /, *args: ValueNode) -> Result:
    source = t.inputs.source_of(wrapper)
    if not source or t.is_differentiating or t.has_failed(Reason.CHANGED) or not _layout_is_known():
        raise Unsupported
    is_simple, example, wrapped = cache_parts(source.example)
    if not is_simple or type(wrapped) is not FunctionType:
        raise Unsupported
    if vars(source.example).get("__wrapped__") is not wrapped:
        raise Unsupported
    key = _key(t, args)
    function = t.inputs.wrap(t.inputs.attribute(source, "__wrapped__", wrapped), t.stable)
    function_of(t, function)  # a function that cannot be inlined is better called by its wrapper
    has_form, table, called = t.emit("cache_parts", box(t, wrapper))
    t.check(has_form, Reason.CHANGED)
    t.check(t.value("same", called, box(t, function)), Reason.CHANGED)
    t.inputs.examples[table] = example
    t.hints.setdefault(table, seen_here(t))
    real = ObjectNode(table, dict)
    return invoke_prelude(t, memoising.memoised, wrapper, real, key, function, *args)


def _count(offset: int, t: Tracer, wrapper: ValueNode, /) -> Result:
    t.emit("cache_count", box(t, wrapper), offset=offset)
    return NONE


intrinsic(memoising.count_hit)(functools.partial(_count, abi.CACHE_HITS))
intrinsic(memoising.count_miss)(functools.partial(_count, abi.CACHE_MISSES))
