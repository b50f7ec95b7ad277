"""Loops over booleans, which take a vector of flags as the bits of one integer.

A fold of flags is then a test or a count of those bits, and needs no vector of partial results.
A search stops at the first vector that decides it, as NumPy's `any` and `argmax` do.

A nest's gate is a flag without which an iteration does nothing: the mask of a selection or of a
masked write. Rows and vectors in which it is nowhere true are skipped, so that a sparse mask costs
little more than reading it. That is sound if all that could warn is under the gate too.
"""

from __future__ import annotations

from pijit.codegen import llvm
from pijit.codegen.function import Llvm
from pijit.codegen.kernels.expressions import Scope
from pijit.codegen.kernels.linearise import FlatNest
from pijit.codegen.llvm import I1, I64
from pijit.codegen.math import simd
from pijit.ir.builder import constant, fold
from pijit.ir.kernel import expr as nodes
from pijit.ir.kernel.expr import Kind, Node
from pijit.ir.kernel.nest import DECIDED_BY, Mode, Sink
from pijit.ir.ops.table import ROUTINE_WORK
from pijit.settings import Optimisation

# In a shorter loop, the branches that are mispredicted cost more than skipping saves.
_FEWEST_GATED = 256
# A light fold has nothing to save but loads, which matter once it has outgrown the cache.
_FEWEST_GATED_IN_FOLD = 1 << 17


def _applied(node: Node, name: str) -> bool:
    return node.kind is Kind.APPLY and node.data[0] == name


def folded_flags(sink: Sink) -> Node | None:
    """The flags, if the sink only searches them or counts them."""
    value = sink.value
    if sink.mode is not Mode.FOLD:
        return None
    if value.dtype.kind == "b":
        return value if sink.kind in DECIDED_BY else None
    is_count = sink.kind == "add" and value.dtype.kind in "iu" and value.dtype.itemsize == 8
    is_of_flags = _applied(value, "cast") and value.args[0].dtype.kind == "b"
    return value.args[0] if is_count and is_of_flags else None


def new_lanes(scope: Scope, flags: Node, wanted: bool = True) -> Llvm:
    """The lanes that have the wanted flag, and that no earlier iteration has covered."""
    builder, value = scope.builder, scope.vector(flags)
    found = value if wanted else builder.not_(value)
    return builder.and_(found, scope.strip.unseen) if scope.strip and scope.strip.unseen else found


def any_set(scope: Scope, lanes: Llvm) -> Llvm:
    """Registers are combined first, which is quicker than taking the bits of each."""
    while (simd.lanes_of(lanes) or 1) > scope.function.target.vector_bytes:
        lanes = scope.builder.or_(*simd.halves(scope.builder, lanes))
    return simd.any_lane(scope.builder, lanes)


def as_bits(scope: Scope, lanes: Llvm) -> Llvm:
    if count := simd.lanes_of(lanes):
        lanes = scope.builder.bitcast(lanes, llvm.integer(count))
    return lanes if lanes.type == I64 else scope.builder.zext(lanes, I64)


def first_lane(scope: Scope, lanes: Llvm) -> Llvm:
    return scope.function.invoke("llvm.cttz.i64", I64, as_bits(scope, lanes), I1(1))


def _gate_of_sink(sink: Sink) -> Node | None:
    if sink.mode is Mode.STORE and sink.guard is None and _applied(sink.value, "where"):
        mask, _, old = sink.value.args  # as in a masked write to an array that nothing else sees
        return mask if old.array is sink.target and old.args == sink.indices else None
    if sink.mode is Mode.STORE or (sink.mode is Mode.KEEP and len(sink.indices) == 1):
        return sink.guard
    if sink.mode is not Mode.FOLD or sink.kind.startswith("arg"):
        return None
    value = sink.value
    if _applied(value, "where") and value.args[2] is nodes.identity(sink.kind, value.dtype):
        return value.args[0]
    return folded_flags(sink) if sink.kind == "add" else None


def _is_silent_without(node: Node, gate: Node) -> bool:
    """Whether an op is masked where the gate is false, or is given harmless numbers there."""
    if node.guard is gate:
        return True
    idle = [x.args[2] if _applied(x, "where") and x.args[0] is gate else x for x in node.args]
    if node.kind is not Kind.APPLY or any(x.kind is not Kind.CONSTANT for x in idle):
        return False
    name, attrs = node.data
    return fold(name, [constant(x.data) for x in idle], dict(attrs)) is not None


def gate_of(flat: FlatNest) -> Node | None:
    """The nest's gate, if it has one that is worth a branch."""
    nest = flat.nest
    sinks = [sink for sink in nest.sinks if sink.mode is not Mode.DROP]
    gates = set(map(_gate_of_sink, sinks))
    gate = gates.pop() if len(gates) == 1 else None
    if gate is None or not Optimisation.MASK_SKIPPING.is_on:
        return None
    level, own = gate.axes.bit_length(), set(nodes.walk([gate]))
    if not level or any(sink.mode is Mode.FOLD and sink.level >= level for sink in sinks):
        return None
    skipped = [n for n in nest.nodes if n.axes.bit_length() >= level and n not in own]
    if any(nodes.can_warn(node) and not _is_silent_without(node, gate) for node in skipped):
        return None
    if level < len(nest.extents):
        return gate
    # To compute a mask is to read the arrays, which is most of the work of a light loop, unless
    # it folds another array than those.
    is_heavy = flat.weight >= ROUTINE_WORK
    is_light_fold = not is_heavy and all(sink.mode is Mode.FOLD for sink in sinks)
    is_long = flat.likely_length >= (_FEWEST_GATED_IN_FOLD if is_light_fold else _FEWEST_GATED)
    spares_an_array = is_light_fold and any(node.kind is Kind.LOAD for node in skipped)
    return gate if is_long and (is_heavy or spares_an_array or gate.kind is Kind.LOAD) else None
