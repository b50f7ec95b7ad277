"""Linearises a kernel's indices into byte offsets, and collapses loops that walk memory as one.

    for i0 < 20, i1 < 30: a[i0, i1]    =>    for i0 < 1, i1 < 600: a[8*i1]

Two loops collapse if, in every offset, one step of the outer is a whole run of the inner.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pijit.codegen.function import ArrayRef
from pijit.fusion import cost
from pijit.ir.graph import Const, Value
from pijit.ir.kernel import expr as nodes
from pijit.ir.kernel.expr import AXES, ONE, ZERO, Kind, Node
from pijit.ir.kernel.nest import Kernel, LoopNest, Mode, Sink
from pijit.ir.ops import OPS
from pijit.ir.types import Array
from pijit.records import dataclass
from pijit.settings import Optimisation

POLYNOMIALS = (Kind.SUM, Kind.PRODUCT, Kind.AXIS)
_OPEN_ARRAY, _OPEN_ROW = 1 << 20, 1 << 9


@dataclass(frozen=True)
class FlatNest:
    """A loop nest in which each access has one index, in bytes. A loop that was collapsed into the
    next has one iteration. `source` is the nest as it was before."""

    nest: LoopNest
    source: LoopNest
    split: int | None
    row: Node = ONE  # the iterations of the split loop for each that the kernel's nests share

    @functools.cached_property
    def weight(self) -> int:
        return cost.weight(self.source)

    @property
    def limits(self) -> list[int | None]:
        """A bound on each loop's trip count."""
        loops = zip(self.nest.extents, self.source.extents, self.source.limits, strict=True)
        return [limit if ours is theirs else ours.number for ours, theirs, limit in loops]

    @property
    def is_one_loop(self) -> bool:
        """Whether every loop but the innermost has one iteration."""
        return all(extent is ONE for extent in self.nest.extents[:-1])

    @property
    def likely_length(self) -> int:
        """The innermost loop's trip count, or 0 if it may well be small. A dynamic size is taken
        to be large, unlike one that an induction variable or some data decide."""
        length = self.nest.extents[-1]
        if length.number is not None:
            return length.number
        scalars = [node.data for node in nodes.walk([length]) if node.kind is Kind.SCALAR]
        if self.limits[-1] is not None or not all(map(_follows_from_sizes, scalars)):
            return 0
        return _OPEN_ARRAY if self.is_one_loop else _OPEN_ROW


def _follows_from_sizes(value: Value, depth: int = 6) -> bool:
    if value.op is None:
        return isinstance(value, Const)
    if not (depth and OPS[value.op.name].elementwise):
        return value.op.name == "size"
    return all(_follows_from_sizes(operand, depth - 1) for operand in value.op.operands)


def linearise(kernel: Kernel, arrays: Mapping[Value, ArrayRef], keeps_rows: bool) -> list[FlatNest]:
    strides = {array: _strides(kernel, array, reference) for array, reference in arrays.items()}
    flats = [FlatNest(_in_bytes(nest, strides), nest, nest.split) for nest in kernel.nests]
    # The loop nests of a kernel share their outer loop, so all collapse it or none does.
    level = 0
    while (
        len(flats) > 1 and not keeps_rows and all(_can_collapse(flat.nest, level) for flat in flats)
    ):
        if len({flat.nest.extents[level + 1] for flat in flats}) > 1:
            break
        flats = [_collapsed(flat, level) for flat in flats]
        level += 1
    first_own = level + 1 if len(flats) > 1 or keeps_rows else level
    for place, flat in enumerate(flats):
        for inner in range(first_own, len(flat.nest.extents) - 1):
            if _can_collapse(flats[place].nest, inner):
                flats[place] = _collapsed(flats[place], inner)
    return flats


def with_rows_joined(flat: FlatNest) -> FlatNest:
    """A nest that shares its outer loop with others may still take a tile's rows as one."""
    level, is_plain = flat.split, all(s.mode in (Mode.STORE, Mode.DROP) for s in flat.nest.sinks)
    if level != len(flat.nest.extents) - 2 or not (is_plain and _can_collapse(flat.nest, level)):
        return flat
    return replace(_collapsed(flat, level), row=flat.nest.extents[-1])


def _strides(kernel: Kernel, array: Value, reference: ArrayRef) -> list[Node]:
    """Where it can be, a stride is a product of extents, so that two loops may collapse."""
    strides = [
        nodes.constant(stride) if isinstance(stride, int) else nodes.stride(array, axis)
        for axis, stride in enumerate(reference.strides)
    ]
    shape, stride = kernel.shape_of(array), nodes.constant(array.dtype.itemsize)
    for axis in reversed(array.array.packed_axes):
        strides[axis] = stride
        if (size := shape[axis]) is None:
            break
        stride = nodes.multiply(stride, size)
    return strides


def _in_bytes(nest: LoopNest, strides: Mapping[Value, Sequence[Node]]) -> LoopNest:
    def offset(array: Value, indices: Sequence[Node]) -> tuple[Node]:
        return (nodes.add(*map(nodes.multiply, indices, strides[array])),)

    def change(node: Node) -> Node:
        if node.kind is not Kind.LOAD:
            return node
        return nodes.load(node.data, offset(node.data, node.args), node.guard)

    def flat(sink: Sink) -> Sink:
        if sink.target is None or not isinstance(sink.target.type, Array):
            return sink
        # The row that KEEP writes is known only as the loop runs.
        indices = (ZERO, *sink.indices[1:]) if sink.mode is Mode.KEEP else sink.indices
        return replace(sink, indices=offset(sink.target, indices))

    return LoopNest(nest.extents, tuple(map(flat, nest.rewritten(change).sinks)))


def _own_slope(node: Node, axis: Node) -> Node:
    """A polynomial's slope, leaving out any that comes through the loads in it."""
    atoms = nodes.terms(node)[0] if node.kind in POLYNOMIALS else {}
    return nodes.linear(
        (nodes.product(f for f in nodes.factors(atom) if f is not axis), coefficient)
        for atom, coefficient in atoms.items()
        if axis in nodes.factors(atom)
    )


def _can_collapse(nest: LoopNest, level: int) -> bool:
    if level + 1 >= len(nest.extents) or not Optimisation.LOOP_COLLAPSING.is_on:
        return False
    for sink in nest.sinks:
        if (
            (sink.mode is Mode.FOLD and sink.level == level + 1)
            or (sink.mode is Mode.SCAN and sink.level in (level, level + 1))
            or (sink.mode is Mode.KEEP and level == 0)
        ):
            return False
    outer, inner, extent = AXES[level], AXES[level + 1], nest.extents[level + 1]
    used = {root for sink in nest.sinks for root in sink.roots}
    used.update(arg for node in nest.nodes if node.kind not in POLYNOMIALS for arg in node.args)
    return all(
        _own_slope(node, outer) is nodes.multiply(_own_slope(node, inner), extent)
        for node in used
        if node.kind in POLYNOMIALS
    )


def _collapsed(flat: FlatNest, level: int) -> FlatNest:
    sinks, extents = flat.nest.sinks, list(flat.nest.extents)
    roots = (root for sink in sinks for root in sink.roots)
    done = nodes.substitute(roots, {AXES[level]: ZERO})
    extents[level : level + 2] = ONE, nodes.multiply(extents[level], extents[level + 1])
    nest = LoopNest(tuple(extents), tuple(sink.mapped(done) for sink in sinks))
    return FlatNest(nest, flat.source, level + 1 if flat.split == level else flat.split)
