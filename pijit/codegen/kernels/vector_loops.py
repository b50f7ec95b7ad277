"""Vector loop emission: strip-mines the innermost loop, and covers what is left over.

    for i0 < 10:                  for i in range(0, 8, 4):
        store y[i0] <- x[i0]  =>      y[i : i + 4] = x[i : i + 4]
                                  y[8:12] = x[8:12], under the mask <1, 1, 0, 0>

No dependence test is needed here. Fusion has made the iterations independent, or else marked the
nest as scalar, and then it is left alone. Lanes that are masked off touch no memory and raise no
warning.

Each copy of the body costs compile time, so a separate remainder loop is the last resort. A heavy
body has its last vector step back to overlap the one before, if working on an element twice changes
nothing. With AVX-512 it may be masked in every iteration instead.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from pijit.codegen.counted_loops import least, loop, moved, subtract
from pijit.codegen.function import Int, Llvm, i64
from pijit.codegen.kernels.expressions import COMPUTED, Scope
from pijit.codegen.kernels.flags import folded_flags
from pijit.codegen.kernels.linearise import FlatNest
from pijit.codegen.kernels.strips import Strip
from pijit.codegen.llvm import I32, I64, VOID
from pijit.codegen.math import simd
from pijit.ir.kernel import expr as nodes
from pijit.ir.kernel.expr import AXES, ONE, ZERO, Kind, Node
from pijit.ir.kernel.nest import Mode, Sink
from pijit.ir.types import BOOL
from pijit.settings import Optimisation
from pijit.target import Target

MOST_LANES = 64
# From so many lanes on, flags are quicker as bits than as a vector.
FLAG_LANES = 32


def is_pairwise(sink: Sink) -> bool:
    """Whether a sum must be as accurate as NumPy's pairwise one."""
    return sink.kind == "add" and sink.value.dtype.kind in "fc" and not sink.loose


def _is_gathered(load: Node, axis: Node, target: Target) -> bool:
    stride = nodes.slope(load.args[0], axis)
    return not stride or stride.number is None or abs(stride.number) > target.widest_shuffle * 8


def choose_lanes(flat: FlatNest, target: Target, gate: Node | None) -> int | None:
    """The elements in each iteration of the innermost loop: one register of them, or a few."""
    nest, level = flat.nest, len(flat.nest.extents) - 1
    if flat.source.is_scalar or nest.extents[level] is ONE:
        return None
    varying = [n for n in nest.nodes if n.kind in COMPUTED and n.axes >> level & 1]
    dtypes = [node.dtype for node in (*varying, *(sink.value for sink in nest.sinks))]
    if _counts_flags(flat):
        dtypes = [BOOL.dtype]
    parts = (simd.part_dtype(dtype) if dtype.kind == "c" else dtype for dtype in dtypes)
    lanes = target.vector_bytes // max(part.itemsize for part in parts)
    gathers = any(n.kind is Kind.LOAD and _is_gathered(n, AXES[level], target) for n in varying)
    if any(sink.mode is Mode.KEEP for sink in nest.sinks) and level == 0:
        lanes = min(lanes, target.kept_lanes)
    elif not gathers and Optimisation.VECTOR_UNROLLING.is_on:
        lanes *= _registers(flat, lanes, len(varying), target)
    if gate and gate.kind is Kind.LOAD and flat.weight <= target.light_weight and not gathers:
        lanes = max(lanes, target.kept_lanes)  # few tests then pass over a sparse mask
    if (longest := flat.limits[level]) is not None:
        lanes = min(lanes, 1 << max(longest - 1, 1).bit_length())
    return min(lanes, MOST_LANES)


def jams_dots(flat: FlatNest, target: Target) -> bool:
    """Whether the nest multiplies the long rows of a matrix that is too large for the cache."""
    sinks, limits = flat.nest.sinks, flat.limits
    if (
        len(limits) < 2
        or flat.weight > target.light_weight
        or not Optimisation.UNROLL_AND_JAM.is_on
    ):
        return False
    dots = [sink for sink in sinks if sink.mode is Mode.FOLD and sink.level == len(limits) - 1]
    others = [sink for sink in sinks if sink not in dots]
    if len(dots) != 1 or any(sink.mode is not Mode.SUM_ROWS for sink in others):
        return False
    dtype = dots[0].value.dtype
    row_bytes = (limits[-1] or 0) * dtype.itemsize
    is_large = (
        row_bytes >= target.stream_bytes and row_bytes * (limits[-2] or 0) >= target.streamed_bytes
    )
    return is_large and dots[0].loose and dtype.kind == "f"


def _counts_flags(flat: FlatNest) -> bool:
    """Whether a long loop has nothing wider than a byte but the counts of its flags."""
    nest = flat.nest
    counted = [folded_flags(sink) for sink in nest.sinks]
    if flat.likely_length < MOST_LANES or None in counted:
        return False
    computed = [node for node in nodes.walk(filter(None, counted)) if node.kind in COMPUTED]
    return all(node.dtype.itemsize == 1 for node in computed)


def _registers(flat: FlatNest, lanes: int, size: int, target: Target) -> int:
    """The unroll factor: how many registers each of `size` values takes."""
    nest, weight = flat.nest, flat.weight
    folds = [sink for sink in nest.sinks if sink.mode is Mode.FOLD]
    length = flat.likely_length
    is_long = length >= 16 * lanes
    if nest.folds:
        return 4 if size <= 6 else 1
    if jams_dots(flat, target):
        return 2
    is_light = weight <= target.light_weight
    if is_light and nest.sinks[-1].mode in (Mode.UPDATE, Mode.SUM_ROWS) and not folds:
        most = 4 if (flat.limits[-1] or length) >= 16 * lanes else 2
        sums = sum(sink.mode is Mode.SUM_ROWS for sink in nest.sinks)
        return most if sums <= 2 else 2 if sums <= 5 else 1
    if is_light and folds and len(folds) <= 2:
        return 4 if is_long and not any(map(is_pairwise, folds)) else 2
    is_likely_long = length >= 8 * lanes if length else flat.is_one_loop
    if not is_likely_long or len(folds) > 6:
        return 1
    if is_light and is_long:  # only the loop's own cost is saved
        return 4 if flat.is_one_loop and length <= target.cached_elements else 2
    if weight <= target.heavy_weight:
        return 1
    return 4 if weight <= target.vast_weight and length >= target.vast_length else 2


def can_repeat(flat: FlatNest) -> bool:
    """Whether working on an element twice changes nothing, but for folds, which can mask it."""
    nest = flat.nest
    return not nest.overwrites_input and all(
        sink.mode in (Mode.STORE, Mode.DROP, Mode.FOLD) and not sink.scattered
        for sink in nest.sinks
    )


def vector_iterations(
    scope: Scope, flat: FlatNest, lanes: int, bounds: tuple[Int, Int], may_repeat: bool, unit: int
) -> Iterator[Scope]:
    """Open the innermost loop, and give a scope for each copy of its body."""
    function, axis = scope.function, AXES[len(flat.nest.extents) - 1]
    (start, stop), length, target = bounds, flat.nest.extents[-1].number, function.target
    count = subtract(function, stop, start)
    is_static, is_light = isinstance(count, int), flat.weight <= target.light_weight
    exact = is_static and count <= target.exact_elements
    is_even = is_static and (count % lanes == 0 or count < lanes)
    if not is_static and length is not None and length % lanes == unit % lanes == 0:
        with loop(function, start, stop, lanes) as counter:
            yield scope.inner(axis, counter, Strip(function, lanes, lanes))
        return
    if is_light and (head := _peeled_iterations(scope, flat, lanes, start)) is not None:
        yield from _aligned_iterations(scope, axis, lanes, bounds, head)
        return
    if may_repeat and not is_light and not is_even and (length or 0) >= lanes:
        # The last vector steps back to fit, so nothing is masked.
        with loop(function, start, stop, lanes) as counter:
            place = least(function, counter, subtract(function, stop, lanes))
            strip = Strip(function, lanes, lanes)
            strip.skip(subtract(function, counter, place))
            yield scope.inner(axis, place, strip)
        return
    if target.avx512 and not is_light and not is_even and flat.likely_length < target.vast_length:
        with loop(function, start, stop, lanes) as counter:
            left = least(function, subtract(function, stop, counter), lanes)
            yield scope.inner(axis, counter, Strip(function, lanes, left))
        return
    left = count % lanes if is_static else function.builder.and_(count, I64(lanes - 1))
    middle = subtract(function, stop, left)
    if not is_static or count >= lanes:
        with loop(function, start, middle, lanes) as counter:
            yield scope.inner(axis, counter, Strip(function, lanes, lanes, exact))
    if not is_static:
        with function.builder.if_then(function.builder.icmp_signed(">", left, I64(0))):
            yield scope.inner(axis, middle, Strip(function, lanes, left))
    elif left:
        yield scope.inner(axis, middle, Strip(function, lanes, left, exact))


def _peeled_iterations(scope: Scope, flat: FlatNest, lanes: int, start: Int) -> Llvm | None:
    """How many elements come before the first store that is aligned, if long rows make that pay."""
    sinks, axis = flat.nest.sinks, AXES[len(flat.nest.extents) - 1]
    stores = [sink for sink in sinks if sink.mode is Mode.STORE]
    if not Optimisation.STORE_ALIGNMENT.is_on:
        return None
    if not stores or any(sink.mode not in (Mode.STORE, Mode.DROP) for sink in sinks):
        return None
    target, line = scope.function.target, scope.function.target.line_bytes
    array, (offset,), size = stores[0].target, stores[0].indices, stores[0].value.dtype.itemsize
    is_long = (flat.likely_length or flat.limits[-1] or 0) * size >= target.aligned_row_bytes
    if not (is_long and target.avx512 and nodes.slope(offset, axis) is nodes.constant(size)):
        return None
    first = scope.inner(axis, start)
    if array is None or lanes * size < line or not first.is_plain(offset):
        return None
    builder = scope.builder
    address = builder.ptrtoint(first.address(scope.operands.arrays[array], offset), I64)
    return builder.udiv(builder.and_(builder.sub(I64(0), address), I64(line - 1)), I64(size))


def _aligned_iterations(
    scope: Scope, axis: Node, lanes: int, bounds: tuple[Int, Int], head: Llvm
) -> Iterator[Scope]:
    """One masked copy of the body takes first the head, and then the tail."""
    function, builder, (start, stop) = scope.function, scope.builder, bounds
    first = least(function, function.add(start, head), stop)
    left = builder.and_(i64(subtract(function, stop, first)), I64(lanes - 1))
    last = subtract(function, stop, left)
    with loop(function, 0, 2, may_unroll=False) as part:
        is_head = builder.icmp_signed("==", part, I64(0))
        count = builder.select(is_head, subtract(function, first, start), left)
        with builder.if_then(builder.icmp_signed(">", count, I64(0))):
            place = builder.select(is_head, i64(start), last)
            yield scope.inner(axis, place, Strip(function, lanes, count))
        with loop(function, first, builder.select(is_head, last, first), lanes) as counter:
            yield scope.inner(axis, counter, Strip(function, lanes, lanes))


def prefetch(scope: Scope, flat: FlatNest) -> None:
    """Ask early for the large arrays that a loop streams through. The processor's own prefetcher
    stops at every page, which matters little once it has several rows to follow."""
    if not Optimisation.PREFETCHING.is_on or jams_dots(flat, scope.function.target):
        return
    target, length = scope.function.target, flat.limits[-1]
    distance, line = target.prefetch_distance, target.line_bytes
    for array, accesses in flat.nest.accesses.items():
        reference = scope.operands.arrays[array]
        size = math.prod(n or target.prefetched_bytes for n in array.array.shape)
        if size * array.dtype.itemsize < target.prefetched_bytes:
            continue
        offsets = [access.indices[0] for access in accesses if access.indices]
        leader = max(offsets, key=lambda offset: nodes.terms(offset)[1], default=ZERO)
        stride = (nodes.slope(leader, scope.axis) or ZERO).number or 0
        is_long = length is None or length * stride >= distance // 2
        if 0 < stride <= line and is_long and reference.region and scope.is_plain(leader):
            pointer = scope.address(reference, leader)
            for ahead in range(distance, distance + stride * (scope.lanes or 1), line):
                place = moved(scope.function, pointer, ahead)
                scope.function.invoke("llvm.prefetch.p0", VOID, place, I32(0), I32(3), I32(1))
