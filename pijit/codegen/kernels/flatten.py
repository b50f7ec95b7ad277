"""Turns a kernel's indices into byte offsets, and joins the loops that walk memory as one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pijit.codegen.context import ArrayRef
from pijit.ir import kernel_nodes as nodes
from pijit.ir.graph import Value
from pijit.ir.kernel import Kernel, Mode, Sink, Sweep
from pijit.ir.kernel_nodes import AXES, ONE, ZERO, Kind, Node
from pijit.ir.types import Array

POLYNOMIALS = (Kind.SUM, Kind.PRODUCT, Kind.AXIS)


@dataclass(frozen=True)
class Flat:
    """A sweep in which each access has one index, in bytes. A loop that was joined to the next has
    one turn. `source` still answers questions about cost."""

    sweep: Sweep
    source: Sweep
    split: int | None

    @property
    def limits(self) -> list[int | None]:
        """The most turns that each loop can take."""
        loops = zip(self.sweep.extents, self.source.extents, self.source.limits, strict=True)
        return [limit if ours is theirs else ours.number for ours, theirs, limit in loops]


def flatten(kernel: Kernel, arrays: Mapping[Value, ArrayRef]) -> list[Flat]:
    flats = [Flat(_in_bytes(sweep, arrays), sweep, sweep.split) for sweep in kernel.sweeps]
    # The sweeps of a kernel share their outer loop, so all join it to the next or none does.
    level = 0
    while len(flats) > 1 and not kernel.lag and all(_can_join(flat.sweep, level) for flat in flats):
        if len({flat.sweep.extents[level + 1] for flat in flats}) > 1:
            break
        flats = [_joined(flat, level) for flat in flats]
        level += 1
    for place, flat in enumerate(flats):
        for inner in range(level + (len(flats) > 1), len(flat.sweep.extents) - 1):
            if _can_join(flats[place].sweep, inner):
                flats[place] = _joined(flats[place], inner)
    return flats


def stride_node(array: Value, reference: ArrayRef, axis: int) -> Node:
    stride = reference.strides[axis]
    return nodes.constant(stride) if isinstance(stride, int) else nodes.stride(array, axis)


def _in_bytes(sweep: Sweep, arrays: Mapping[Value, ArrayRef]) -> Sweep:
    def offset(array: Value, indices: Sequence[Node]) -> tuple[Node]:
        strides = [stride_node(array, arrays[array], axis) for axis in range(len(indices))]
        return (nodes.add(*map(nodes.multiply, indices, strides)),)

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

    done = nodes.rewrite((root for sink in sweep.sinks for root in sink.roots), change)
    return Sweep(sweep.extents, tuple(flat(sink.mapped(done)) for sink in sweep.sinks))


def _own_slope(node: Node, axis: Node) -> Node:
    """A polynomial's slope, leaving out any that comes through the loads in it."""
    atoms = nodes.terms(node)[0] if node.kind in POLYNOMIALS else {}
    return nodes.linear(
        (nodes.product(f for f in nodes.factors(atom) if f is not axis), coefficient)
        for atom, coefficient in atoms.items()
        if axis in nodes.factors(atom)
    )


def _can_join(sweep: Sweep, level: int) -> bool:
    if level + 1 >= len(sweep.extents):
        return False
    for sink in sweep.sinks:
        if (
            (sink.mode is Mode.FOLD and sink.level == level + 1)
            or (sink.mode is Mode.SCAN and sink.level in (level, level + 1))
            or (sink.mode is Mode.KEEP and level == 0)
        ):
            return False
    outer, inner, extent = AXES[level], AXES[level + 1], sweep.extents[level + 1]
    used = {root for sink in sweep.sinks for root in sink.roots}
    used.update(arg for node in sweep.nodes if node.kind not in POLYNOMIALS for arg in node.args)
    return all(
        _own_slope(node, outer) is nodes.multiply(_own_slope(node, inner), extent)
        for node in used
        if node.kind in POLYNOMIALS
    )


def _joined(flat: Flat, level: int) -> Flat:
    sinks, extents = flat.sweep.sinks, list(flat.sweep.extents)
    roots = (root for sink in sinks for root in sink.roots)
    done = nodes.substitute(roots, {AXES[level]: ZERO})
    extents[level : level + 2] = ONE, nodes.multiply(extents[level], extents[level + 1])
    sweep = Sweep(tuple(extents), tuple(sink.mapped(done) for sink in sinks))
    return Flat(sweep, flat.source, level + 1 if flat.split == level else flat.split)
