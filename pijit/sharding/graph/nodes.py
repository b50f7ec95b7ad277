"""The values of one call, none of them ever changed, each with its sizes and its split."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pijit.errors import Location, Reason
from pijit.ir.types import INT, OBJECT, Array, DType, Scalar, Type, fresh, type_of_array
from pijit.sharding.graph.propagation import Signature, signature
from pijit.sharding.graph.splits import Cuts, Grid, count_shards, cuts_at
from pijit.sharding.run.task import Storage

UNKNOWN: Any = type("Unknown", (), {})()
VIEWS = frozenset({"slice", "index", "transpose", "broadcast", "reshape", "component", "read_only"})
# A longer chain of ops is cut, so that unrolled loops give graphs of a bounded size.
LONGEST_CHAIN = 400
# Moving this many bytes takes far less time than starting a task.
_LIGHT = 1 << 18

_serials = itertools.count()


@dataclass(eq=False)
class Node:
    """An op on other nodes, or a leaf: a `value` that the caller holds, or `storage` elsewhere.

    `domain` has the cuts of each label that is split. A node is computed anew by each segment
    that reads it, unless it is a fold or is to be `kept`. `failure` is set if it may exit.
    """

    type: Type
    name: str = ""
    operands: tuple[Node, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)
    signature: Signature = field(default_factory=lambda: Signature(()))
    domain: dict[int, Cuts] = field(default_factory=dict)
    value: Any = UNKNOWN
    storage: Storage | None = None
    where: Location | None = None
    failure: Reason | None = None
    is_literal: bool = False
    is_kept: bool = False
    stage: int = 0
    chain: int = 0
    is_shifted: bool = False
    serial: int = field(default_factory=_serials.__next__)

    def __post_init__(self) -> None:
        self.shape: tuple[int, ...] = getattr(self.type, "shape", ())

    @property
    def dtype(self) -> DType:
        assert isinstance(self.type, Scalar | Array)
        return self.type.dtype

    @property
    def order(self) -> tuple[int, ...]:
        return self.type.order if isinstance(self.type, Array) else ()

    @property
    def nbytes(self) -> int:
        is_numeric = isinstance(self.type, Scalar | Array)
        return math.prod(self.shape) * self.dtype.itemsize if is_numeric else 0

    @property
    def is_light(self) -> bool:
        return self.type != OBJECT and self.nbytes <= _LIGHT

    @property
    def grid(self) -> Grid:
        return tuple(self.domain.get(axis, (0, size)) for axis, size in enumerate(self.shape))

    @property
    def is_split(self) -> bool:
        return any(label < len(self.shape) for label in self.domain)

    @property
    def is_fold(self) -> bool:
        """Whether each shard gives only a partial result."""
        return any(label >= len(self.shape) for label in self.domain)

    @property
    def is_known(self) -> bool:
        return self.value is not UNKNOWN

    @property
    def is_leaf(self) -> bool:
        return self.is_known or self.storage is not None

    @property
    def stands_alone(self) -> bool:
        """Whether those who read the node read it from memory."""
        return self.is_leaf or self.is_kept or self.is_fold

    @property
    def companions(self) -> Sequence[Node]:
        """The results of a rolled loop, which must all be stored in the same run of it."""
        return self.attrs["loop"].results if self.name == "loop" else ()

    def beneath_views(self) -> Node:
        node = self
        while node.name in VIEWS and not node.stands_alone:
            node = node.operands[0]
        return node

    def settle(self) -> None:
        """Become a leaf, and let go of all that the node was computed from."""
        self.operands = ()
        self.domain = {a: cuts for a, cuts in self.domain.items() if a < len(self.shape)}


def domain_of(grid: Grid) -> dict[int, Cuts]:
    return {axis: cuts for axis, cuts in enumerate(grid) if len(cuts) > 2}


def following(shape: Sequence[int], domains: Iterable[dict[int, Cuts]]) -> dict[int, Cuts]:
    """A split of the first axis that is as long as one which these domains split."""
    by_size = {cuts[-1]: cuts for domain in domains for cuts in domain.values()}
    return next(({axis: by_size[size]} for axis, size in enumerate(shape) if size in by_size), {})


def known(value: Any, type: Type) -> Node:
    return Node(type_of_array(value) if isinstance(type, Array) else type, value=value)


def literal(value: Any, dtype: DType = INT.dtype) -> Node:
    """A number that is the same in every call, and so may be compiled into a segment."""
    return Node(Scalar(dtype), value=dtype.type(value), is_literal=True)


def computed(
    name: str,
    operands: Sequence[Node],
    attrs: Mapping[str, Any],
    type: Type,
    where: Location | None,
) -> Node:
    """A node that is split as its operand with the most shards is."""
    if isinstance(type, Array) and name not in VIEWS:
        type = fresh(type.dtype, type.shape, type.order)
    node = Node(type, name, tuple(operands), attrs, where=where)
    node.signature = signature(name, operands, node.shape, attrs)
    offers = [(_carried(node, at), each) for at, each in enumerate(operands) if each.domain]
    if offers and 0 not in node.shape:
        node.domain = dict(sorted(max(offers, key=_strength)[0].items()))
    if name == "slice" and attrs["axis"] in operands[0].domain:
        # A halo of a halo would be recomputed once for each path to it.
        base = operands[0].beneath_views()
        base.is_kept |= base.is_shifted
        node.is_shifted = True
    inlined = [operand for operand in operands if not operand.stands_alone]
    node.is_shifted |= any(operand.is_shifted for operand in inlined)
    node.chain = 1 + max((operand.chain for operand in inlined), default=0)
    node.is_kept = node.chain > LONGEST_CHAIN and name not in VIEWS
    return node


def _strength(offer: tuple[dict[int, Cuts], Node]) -> tuple[int, int]:
    domain, operand = offer
    return count_shards(list(domain.values())), operand.nbytes


def _carried(node: Node, position: int) -> dict[int, Cuts]:
    """The split that the node would have if it followed this operand."""
    operand, domain = node.operands[position], {}
    for axis, cuts in operand.domain.items():
        read = node.signature.reads[position][axis] if axis < len(operand.shape) else None
        if read is None or read.label is None or read.table:
            continue
        if read.label >= len(node.shape):
            domain[read.label] = cuts
            continue
        points = [-((read.offset - cut) // read.scale) for cut in cuts]
        if node.name == "reshape":
            points = [point for point in points if (point * read.scale).denominator == 1]
        if len(moved := cuts_at(points, node.shape[read.label])) > 2:
            domain[read.label] = moved
    return domain
