"""Applies ops to nodes: at once if all is small and at hand, and otherwise by making a node."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pijit.errors import Location, Reason
from pijit.ir.evaluator import run_op
from pijit.ir.graph import Const, Op, Value
from pijit.ir.ops import OPS
from pijit.ir.types import BOOL, INT, Array, Scalar, Type, fresh, identity
from pijit.sharding.graph.nodes import VIEWS, Node, computed, domain_of, following, known, literal
from pijit.sharding.graph.splits import Cuts, cuts_at

# The caller computes with arrays of up to this many bytes itself.
SMALL = 1 << 15
_MOST_NODES = 50_000
# A larger new array is made in shards, even if it never meets a split one.
_MOST_MADE_WHOLE = 1 << 26


class Indivisible(Exception):  # noqa: N818
    """The call is sound, but must run in one piece."""


class Trace:
    """`resolve(nodes)` runs tasks until the caller holds each node's value."""

    def __init__(self, resolve: Callable[[Sequence[Node]], None], inputs: Sequence[Node]) -> None:
        self._resolve, self.rounds = resolve, 0
        self._splits = [(node.shape, dict(node.domain)) for node in inputs if node.is_split]
        self.where: Location | None = None
        self._count = 0

    def resolve(self, nodes: Sequence[Node]) -> None:
        self.rounds += 1
        self._resolve(nodes)

    def apply(self, name: str, /, *operands: Node | int, **attrs: Any) -> Node:
        """An op that cannot fail."""
        nodes = [literal(each) if isinstance(each, int) else each for each in operands]
        return self.run(name, nodes, attrs)

    def run(
        self,
        name: str,
        operands: Sequence[Node],
        attrs: dict[str, Any],
        failure: Reason | None = None,
    ) -> Node:
        """Raises `Failed` if the op is run at once and takes its exit."""
        types = OPS[name].infer([_typed_value(node) for node in operands], attrs)
        type = types[0] if types else BOOL
        if self._is_immediate(name, operands, type):
            op = Op(name, (), attrs, tuple(map(Value, types)))
            results = run_op(op, [node.value for node in operands])
            return known(results[0] if results else np.True_, type)
        if name == "scan" and attrs["axis"] in operands[0].domain:
            return self._carried_scan(operands[0], attrs, type)
        if name == "gather" and _picks_in_each_row(operands[0], operands[1:]):
            name, operands = "row_gather", [operands[0], *operands[2:]]
        node = self.node(name, operands, attrs, type)
        node.failure = failure
        node.is_kept |= failure is not None
        if name == "concatenate":
            _keep_parts_in_place(node)
        if name in ("empty", "full", "iota") and node.nbytes > _MOST_MADE_WHOLE:
            node.domain = self._split_like_inputs(node.shape)
        return node

    def _split_like_inputs(self, shape: tuple[int, ...]) -> dict[int, Cuts]:
        """The split of an input of this shape, or else of one with an axis of the same size."""
        for other, domain in self._splits:
            if other == shape:
                return dict(domain)
        return following(shape, (domain for _, domain in self._splits))

    def node(self, name: str, operands: Sequence[Node], attrs: dict[str, Any], type: Type) -> Node:
        self._count += 1
        if self._count > _MOST_NODES:
            raise Indivisible(f"its loops make more than {_MOST_NODES} operations on arrays")
        return computed(name, operands, attrs, type, self.where)

    def _is_immediate(self, name: str, operands: Sequence[Node], type: Type) -> bool:
        if not all(node.is_known for node in operands):
            return False
        if name == "load" or name == "unbox":
            return True
        if any(node.is_split for node in operands):
            return False
        nbytes = Node(type).nbytes
        if name in VIEWS:
            return nbytes <= max(operands[0].nbytes, SMALL)
        return nbytes <= SMALL and all(node.nbytes <= SMALL for node in operands)

    def copy(self, array: Node, order: Sequence[int]) -> Node:
        return self.apply("cast", array, dtype=array.dtype, order=tuple(order))

    def spread(self, value: Node, like: Node) -> Node:
        """A scalar as an array of the other's shape."""
        return value if isinstance(value.type, Array) else self.apply("full", value, *like.shape)

    def _prefix(self, array: Node, axis: int, kind: str, errors: str = "ignore") -> Node:
        """Row `n` joins all the shards before the n-th along the axis."""
        rest = [size for other, size in enumerate(array.shape) if other != axis]
        type = fresh(array.dtype, [len(array.domain[axis]), *rest])
        return self.node("prefix", [array], {"kind": kind, "axes": (axis,), "errors": errors}, type)

    def _carried_scan(self, array: Node, attrs: dict[str, Any], type: Type) -> Node:
        carries = self._prefix(array, attrs["axis"], attrs["kind"], attrs.get("errors", "ignore"))
        node = self.node("carried_scan", [array, carries], attrs, type)
        node.is_kept = True
        return node

    def compress(self, array: Node, mask: Node, count: Node, attrs: dict[str, Any]) -> Node:
        """Each shard keeps its own rows, once the caller knows how many those are."""
        if 0 not in mask.domain:
            self.resolve([count])
            return self.run("compress", [array, mask, count], attrs)
        offsets = self._prefix(self.apply("cast", mask, dtype=INT.dtype), 0, "add")
        self.resolve([offsets])
        ends, rows = offsets.value.tolist(), mask.domain[0]
        shape = ends[-1], *array.shape[1:]
        if not ends[-1]:
            return self.apply("empty", *shape, dtype=array.dtype)
        # A shard that keeps nothing is joined to a neighbour.
        cuts = cuts_at(ends, ends[-1])
        table = (0, *(rows[ends.index(cut)] for cut in cuts[1:-1]), rows[-1])
        if len(cuts) == 2:
            return self.run("compress", [array, mask, literal(ends[-1])], attrs)
        type = fresh(array.dtype, shape, attrs.get("order"))
        node = self.node("filter", [array, mask, literal(ends[-1])], {"cuts": table}, type)
        node.domain, node.is_kept = {0: cuts}, True
        return node

    def masked_reduce(self, array: Node, mask: Node, attrs: dict[str, Any]) -> Node:
        """A reduction over the rows that a mask keeps, with no need to know their number."""
        keeps = self.apply("broadcast", mask, *array.shape, axes=(0,))
        neutral = 0 if attrs["kind"] == "add" else identity(attrs["kind"], array.dtype)
        chosen = self.apply("where", keeps, array, literal(neutral, array.dtype), order=array.order)
        return self.run("reduce", [chosen], attrs)

    def scattered(self, target: Node, source: Node, indices: Sequence[Node], **attrs: Any) -> Node:
        """The target after a scatter. Shards whose values are combined each scatter into a copy."""
        kind = attrs.get("kind")
        if _picks_in_each_row(target, indices):
            return self.node("row_scatter", [target, source, *indices[1:]], attrs, target.type)
        if kind in _COMBINABLE and any(node.is_split for node in (source, *indices)):
            type = fresh(target.dtype, target.shape)
            combined = self.node("partial_scatter", [source, *indices], attrs, type)
            errors = attrs.get("errors", "ignore")
            return self.apply(kind, target, combined, errors=errors, order=target.order)
        return self.node("scattered", [target, source, *indices], attrs, target.type)

    def replaced(self, array: Node, part: Node, axis: int, start: int, step: int) -> Node:
        """The array with new contents in one slice."""
        size, length = array.shape[axis], part.shape[axis]
        if step != 1:
            bounds = [literal(number) for number in (start, length, step)]
            return self.node("update", [array, part, *bounds], {"axis": axis}, array.type)
        if length in (0, size):
            return part if length else array
        before = self.apply("slice", array, 0, start, 1, axis=axis)
        after = self.apply("slice", array, start + length, size - start - length, 1, axis=axis)
        parts = [each for each in (before, part, after) if each.shape[axis]]
        joined = self.apply("concatenate", size, *parts, axis=axis, order=array.order)
        if joined.name == "joined" and array.is_split:
            joined.domain = domain_of(array.grid)
        return joined


_COMBINABLE = ("add", "multiply", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor")


def _picks_in_each_row(table: Node, indices: Sequence[Node]) -> bool:
    """Whether this is `table[np.arange(len(table)), ...]`, which no shard need share."""
    rows = indices[0]
    if len(indices) < 2 or rows.shape != table.shape[:1]:
        return False
    while not rows.is_leaf and rows.name != "iota":
        first = rows.operands[0] if rows.operands else rows
        is_copy = rows.name == "cast" and first.dtype == rows.dtype
        if is_copy or (rows.name == "broadcast" and first.shape == rows.shape):
            rows = first
        elif rows.name == "where" and _tests_for_negative(first, rows.operands[2]):
            rows = rows.operands[2]
        else:
            return False
    is_at_hand = rows.is_known and np.array_equal(rows.value, np.arange(table.shape[0]))
    return is_at_hand or rows.name == "iota"


def _tests_for_negative(test: Node, index: Node) -> bool:
    if test.name != "less" or test.is_leaf:
        return False
    tested, zero = test.operands
    return tested is index and zero.is_literal and bool(zero.value == 0)


def _typed_value(node: Node) -> Value:
    """A value from which a row can infer exact sizes."""
    if isinstance(node.type, Array):
        return Value(fresh(node.type.dtype, node.shape))
    is_number = node.is_known and isinstance(node.type, Scalar)
    return Const(node.type, node.value) if is_number else Value(node.type)


def _keep_parts_in_place(node: Node) -> None:
    """Along a split axis, a concatenation is only its parts' shards under new positions."""
    axis, parts = node.attrs["axis"], node.operands[1:]
    shards = [part.domain[axis] for part in parts if axis in part.domain]
    if not shards or not node.nbytes:
        return
    # A thin part, such as a boundary row, does not deserve a shard of its own.
    thin = max(cuts[-1] // (len(cuts) - 1) for cuts in shards) // 2
    starts = list(itertools.accumulate((part.shape[axis] for part in parts), initial=0))
    points: list[int] = []
    for part, start in zip(parts, starts, strict=False):
        cuts: Cuts = part.grid[axis]
        is_apart = part.shape[axis] > thin and start - (points[-1] if points else 0) > thin
        points += [start + cut for cut in cuts[(0 if is_apart else 1) : -1]]
    node.name, node.is_kept = "joined", True
    node.domain = dict(sorted({**node.domain, axis: cuts_at(points, starts[-1])}.items()))
