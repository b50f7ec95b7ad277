"""Views as maps from their indices to those of the array beneath, so that kernels need no views."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pijit.ir.builder import known_size
from pijit.ir.graph import Op, Value
from pijit.ir.kernel import expr as nodes
from pijit.ir.kernel.expr import ZERO, Node
from pijit.ir.matching import made_by
from pijit.ir.ops import OPS
from pijit.ir.ops.table import SizeOf, static

_SIGNS = {"add": (1, 1), "subtract": (1, -1), "negative": (-1,)}


class Reach(NamedTuple):
    """The array under some views, whether they show all of it, and whether some of it twice."""

    base: Value
    whole: bool
    repeats: bool


def integer(value: Value, depth: int = 3) -> Node:
    """An int64 as a polynomial, so that `k + 1` is known to follow `k`."""
    if depth and (op := made_by(value, *_SIGNS)):
        parts = [integer(operand, depth - 1) for operand in op.operands]
        return nodes.linear(zip(parts, _SIGNS[op.name], strict=True))
    return nodes.scalar(value)


def size_node(array: Value, axis: int) -> Node:
    size = known_size(array, axis)
    if isinstance(size, SizeOf):
        return nodes.size(*size)
    if op := made_by(size, "size"):
        return size_node(op.operands[0], op.attrs["axis"])
    return integer(size)


def _split_axes(op: Op) -> list[list[int]] | None:
    """For each axis of a reshape's source, the result's axes that it was split into."""
    source, result = op.operands[0], op.result
    if 0 in source.array.shape:
        return None
    left = [axis for axis, size in enumerate(result.array.shape) if size != 1]
    groups = []
    for axis in range(source.array.ndim):
        wanted, total, group = size_node(source, axis), nodes.ONE, []
        while total is not wanted:
            if not left:
                return None
            group.append(left.pop(0))
            total = nodes.multiply(total, size_node(result, group[-1]))
        groups.append(group)
    return None if left else groups


def _mapped_view(value: Value) -> Op | None:
    """The op that makes a view, if its indices are a polynomial map of its source's."""
    if op := made_by(value, "reshape"):
        return None if _split_axes(op) is None else op
    return value.op if value.op and OPS[value.op.name].is_index_map else None


def reach(value: Value) -> Reach:
    whole, repeats = True, False
    while op := _mapped_view(value):
        source = op.operands[0].array
        if op.name == "broadcast":
            placed = dict(zip(op.attrs["axes"], source.shape, strict=True))
            added = [n for axis, n in enumerate(value.array.shape) if placed.get(axis, 1) == 1]
            repeats |= any(n != 1 for n in added)
            whole &= all(added)  # a size that is not known may be zero
        elif op.name in ("slice", "index"):
            before = source.shape[op.attrs["axis"]]
            after = static(op.operands[2]) if op.name == "slice" else 1
            whole &= before is not None and before == after
        elif op.name == "windows":
            repeats = True
        elif op.name == "diagonal":
            whole = False
        value = op.operands[0]
    return Reach(value, whole, repeats)


def locate(value: Value, indices: Sequence[Node]) -> tuple[Value, tuple[Node, ...]]:
    """The array beneath any views, and the indices in it of one of the value's elements."""
    while op := _mapped_view(value):
        value, indices = op.operands[0], _beneath(op, list(indices))
    pairs = zip(indices, value.array.shape, strict=True)
    return value, tuple(ZERO if size == 1 else index for index, size in pairs)


def _beneath(op: Op, indices: list[Node]) -> list[Node]:
    match op.name:
        case "slice":
            _, start, _, step = op.operands
            axis = op.attrs["axis"]
            steps = nodes.multiply(indices[axis], integer(step))
            indices[axis] = nodes.add(integer(start), steps)
        case "index":
            indices.insert(op.attrs["axis"], integer(op.operands[1]))
        case "transpose":
            return [indices[op.attrs["axes"].index(axis)] for axis in range(len(indices))]
        case "broadcast":
            pairs = zip(op.attrs["axes"], op.operands[0].array.shape, strict=True)
            return [ZERO if size == 1 else indices[axis] for axis, size in pairs]
        case "windows":
            offset = indices.pop()
            indices[op.attrs["axis"]] = nodes.add(indices[op.attrs["axis"]], offset)
        case "diagonal":
            return indices * 2
        case "reshape":
            return [flat_index(op.result, indices, group) for group in _split_axes(op) or ()]
    return indices


def flat_index(array: Value, indices: Sequence[Node], axes: Sequence[int]) -> Node:
    """An element's position along some axes that are taken as one, in C order."""
    index = ZERO
    for axis in axes:
        index = nodes.add(nodes.multiply(index, size_node(array, axis)), indices[axis])
    return index


class Sizes:
    """Union-find over the sizes that the ops seen so far in a block have shown to be equal."""

    def __init__(self) -> None:
        self._parent: dict[Node, Node] = {}
        # Where each temporary has its sizes from.
        self.temporaries: dict[Value, Sequence[SizeOf]] = {}

    def find(self, size: Node) -> Node:
        while size in self._parent:
            size = self._parent[size]
        return size

    def of(self, array: Value, axis: int) -> Node:
        if array in self.temporaries:
            array, axis = self.temporaries[array][axis]
        return self.find(size_node(array, axis))

    def equate(self, arrays: Sequence[Value]) -> None:
        for other in arrays[1:]:
            for axis in range(other.array.ndim):
                self._join(self.of(arrays[0], axis), self.of(other, axis))

    def equate_terms(self, left: Value, right: Value) -> None:
        """The axes that a matrix product sums over."""
        self._join(self.of(left, left.array.ndim - 1), self.of(right, max(right.array.ndim - 2, 0)))

    def _join(self, ours: Node, theirs: Node) -> None:
        if ours is not theirs and theirs.number is None:
            self._parent[theirs] = ours
