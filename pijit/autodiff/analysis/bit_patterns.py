"""Refuses a real number that is made from integers which spell a differentiated one.

An integer that is computed from a real is constant almost everywhere, so it has no derivative to
lose. That is not so of the bits of a float, or the terms of its ratio, from which it can be had
again. Such integers may choose branches and elements, but the result may not be computed from them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from pijit.autodiff.analysis.activity import Activity, heap_place
from pijit.autodiff.analysis.calls import callee_of, describe, is_opaque, moves
from pijit.autodiff.regions import Region
from pijit.ir.analysis.aliases import item_of
from pijit.ir.analysis.control_flow import reach
from pijit.ir.graph import Const, Op, Value
from pijit.ir.ops import OPS
from pijit.ir.terms import is_inexact, refusal
from pijit.ir.traits import slot_loaded, slot_stored, stores_record, writes_elements
from pijit.ir.types import Array, Scalar
from pijit.runtime.reachability import package_of, words

# The functions of the libraries below that give a number's representation, and not its value.
_SPELLING = words(
    """view getfield frombuffer fromstring tobytes dumps ndarray memoryview bytes bytearray
    as_integer_ratio hex hash str repr format"""
)
_LIBRARIES = (
    *("numpy", "scipy", "pandas", "sklearn", "math", "cmath", "builtins", "_operator"),
    *("bisect", "_bisect", "heapq", "_heapq", "random", "collections", "pijit"),
)
_OF_ALL_OPERANDS = ("pack", "concatenate", "matmul", "libm", "invoke", "make_tuple", "make_list")
_OF_NONE = ("size", "stride", "object_length", "argreduce", "searchsorted", "empty", "iota")


def refuse_spelled_numbers(region: Region, activity: Activity) -> None:
    calls = [op for op in region.ops() if op.name in ("call", "call_pure") and _spells(op)]
    calls = [op for op in calls if any(map(activity.is_varied, op.operands))]
    if not calls:
        return
    onward: dict[Hashable, list[Hashable]] = defaultdict(list)
    for source, target in _links(region, activity):
        onward[source].append(target)
    node, results = activity.classes.of, [v for op in region.ops() for v in op.results]
    needed = {node(v) for v in results if is_inexact(v.type) and activity.is_useful(v)}
    integers = {node(v) for v in results if isinstance(v.type, Scalar | Array) and _may_spell(v)}
    for call in calls:
        spelled = integers & reach([node(call.result)], onward.__getitem__)
        if not needed.isdisjoint(reach(spelled, onward.__getitem__)):
            why = f"the result is computed from what {describe(call)} gave, which has no derivative"
            raise refusal(call, why)


def _spells(op: Op) -> bool:
    function = callee_of(op)[0]
    if moves(op) or function is None:
        return not moves(op)
    if getattr(function, "__name__", None) in _SPELLING:
        return True
    home = getattr(function, "__objclass__", function)
    return is_opaque(op) and package_of(home) not in _LIBRARIES


def _may_spell(value: Value) -> bool:
    """Reals are left to activity analysis, and a comparison keeps nothing of a number."""
    is_number = isinstance(value.type, Scalar | Array)
    return not isinstance(value, Const) and (not is_number or value.dtype.kind in "iu")


def _links(region: Region, activity: Activity) -> Iterator[tuple[Hashable, Hashable]]:
    node = activity.classes.of
    for block in region.blocks:
        for edge in region.edges(block):
            yield from ((node(a), node(p)) for a, p in edge.bindings() if _may_spell(a))
        for op in block.ops:
            sources: list[Hashable] = [node(v) for v in _data_of(op) if _may_spell(v)]
            targets: list[Hashable] = [node(v) for v in op.results]
            if writes_elements(op) or stores_record(op):
                targets.append(node(op.operands[0]))
            elif slot_stored(op):
                targets.append(heap_place(op))
            elif slot_loaded(op):
                sources.append(heap_place(op))
            yield from ((source, target) for source in sources for target in targets)


def _data_of(op: Op) -> Sequence[Value]:
    """The operands whose values go into what the op gives or writes, unlike indices and sizes."""
    if op.name in _OF_NONE or not op.operands:
        return ()
    if op.name in ("call", "call_pure"):
        return op.operands if _spells(op) else callee_of(op)[1][:1]
    if stores_record(op):
        return item_of(op)
    if writes_elements(op):
        return op.operands[1:2]
    if slot_stored(op):
        return op.operands[-1:]
    if op.name in _OF_ALL_OPERANDS or OPS[op.name].elementwise:
        return op.operands
    return op.operands[:1]
