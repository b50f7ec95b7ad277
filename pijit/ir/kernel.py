"""What a `kernel` op does: loop nests, called sweeps, whose bodies send expressions to sinks."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pijit.errors import Location
from pijit.ir import kernel_nodes as nodes
from pijit.ir.graph import Op, Value
from pijit.ir.kernel_nodes import AXES, Kind, Node
from pijit.ir.types import Array, DType

# Work is counted in simple operations on one lane of a vector: about an eighth of a cycle.
THREADED_WORK = 400_000
SCALAR_PENALTY = 8
_UNKNOWN_COUNT = 64

_WEIGHTS = {
    name: weight
    for weight, names in (
        (1, "add subtract multiply negative positive absolute fabs square cast where conjugate"),
        (1, "equal not_equal less less_equal greater greater_equal isnan isinf isfinite signbit"),
        (1, "logical_and logical_or logical_xor logical_not invert real imag complex copysign"),
        (1, "bitwise_and bitwise_or bitwise_xor left_shift right_shift deg2rad rad2deg radians"),
        (2, "maximum minimum fmax fmin floor ceil trunc rint sign degrees"),
        (16, "divide reciprocal sqrt floor_divide remainder"),
    )
    for name in names.split()
}
LONG_OPERATION = 40


def weight_of(name: str, dtype: DType) -> int:
    """The work of an elementwise op on one element, given its first operand's dtype."""
    weight = _WEIGHTS.get(name, LONG_OPERATION)
    if dtype.kind != "c":
        return weight
    return LONG_OPERATION if name == "absolute" else 4 * weight


def weight_of_op(op: Op) -> int:
    return weight_of(op.attrs.get("op", op.name), op.operands[op.name == "masked"].dtype)


class Mode(enum.Enum):
    """What a sink does with the value of each turn."""

    STORE = enum.auto()  # target[indices] = value; where a `guard` fails it is so, and not stored
    UPDATE = enum.auto()  # target[indices] = kind(target[indices], value), in the loops' order
    TALLY = enum.auto()  # a packed vector takes the sum over loop 0 of two, in any order
    FOLD = enum.auto()  # the target takes the reduction over the loops from `level` inwards
    SCAN = enum.auto()  # target[indices] = kind(the same one turn back at `level`, value)
    KEEP = enum.auto()  # as STORE where `guard` holds; indices[0] counts such turns of loop 0
    DROP = enum.auto()  # the value is computed only for its warnings


@dataclass(frozen=True, eq=False)
class Sink:
    """The target is an array, or a scalar if it is written once.

    A `loose` sum need only be as accurate as BLAS. Indices that are `scattered` come from data, so
    two turns may write one element.
    """

    mode: Mode
    value: Node
    target: Value | None = None
    indices: tuple[Node, ...] = ()
    kind: str = ""
    level: int = 0
    errors: str = "ignore"
    guard: Node | None = None
    loose: bool = False
    scattered: bool = False

    @property
    def roots(self) -> tuple[Node, ...]:
        return (self.value, *self.indices, *([self.guard] if self.guard else []))

    def mapped(self, done: Mapping[Node, Node]) -> Sink:
        indices = tuple(done[index] for index in self.indices)
        guard = self.guard and done[self.guard]
        return replace(self, value=done[self.value], indices=indices, guard=guard)

    def may_split(self, level: int) -> bool:
        """Whether parts of this loop may run apart, in any order."""
        match self.mode:
            case Mode.UPDATE if not self.scattered:
                return any(index.axes >> level & 1 for index in self.indices)
            case Mode.TALLY:
                return level == 0
            case Mode.FOLD:
                return level < self.level or self.level == 0
            case Mode.SCAN:
                return level != self.level
        return not (self.scattered or self.mode is Mode.KEEP)


class Access(NamedTuple):
    """A read of an array, or a write by `sink`. A search has no indices, and may read anywhere."""

    array: Value
    indices: tuple[Node, ...]
    sink: Sink | None = None


@dataclass(frozen=True)
class Hazard:
    """A sweep may overwrite, in `target`, what a later turn reads from `source`.

    If they are one array, `apart` is true when it does not. If not, their addresses tell.
    """

    source: Value
    target: Value
    apart: Node | None = None


@dataclass(frozen=True, eq=False)
class Sweep:
    """Loops, outermost first, around sinks. Every load sees memory as it was before the sweep."""

    extents: tuple[Node, ...]
    sinks: tuple[Sink, ...]
    hazards: tuple[Hazard, ...] = ()

    @functools.cached_property
    def nodes(self) -> list[Node]:
        """All the expressions, children first."""
        tests = [hazard.apart for hazard in self.hazards if hazard.apart]
        roots = [root for sink in self.sinks for root in sink.roots]
        return nodes.walk([*self.extents, *tests, *roots])

    def rewritten(self, change: Callable[[Node], Node]) -> Sweep:
        """The same loops, with `change` applied to every node of the sinks, and no hazards."""
        done = nodes.rewrite((root for sink in self.sinks for root in sink.roots), change)
        return Sweep(self.extents, tuple(sink.mapped(done) for sink in self.sinks))

    @functools.cached_property
    def reads(self) -> list[Node]:
        return [node for node in self.nodes if node.array is not None]

    @functools.cached_property
    def accesses(self) -> dict[Value, list[Access]]:
        """By array, with the reads first."""
        found: dict[Value, list[Access]] = {}
        for node in self.reads:
            assert node.array is not None
            indices = node.args if node.kind is Kind.LOAD else ()
            found.setdefault(node.array, []).append(Access(node.array, indices))
        for sink in self.sinks:
            if sink.target is not None and isinstance(sink.target.type, Array):
                found.setdefault(sink.target, []).append(Access(sink.target, sink.indices, sink))
        return found

    @functools.cached_property
    def scalars(self) -> list[Value]:
        return [node.data for node in self.nodes if node.kind is Kind.SCALAR]

    @property
    def operands(self) -> list[Value]:
        measured = [node.data[0] for node in self.nodes if node.kind is Kind.SIZE]
        tested = [hazard.source for hazard in self.hazards]
        return [*self.accesses, *self.scalars, *measured, *tested]

    @functools.cached_property
    def split(self) -> int | None:
        """The outermost loop that threads may share."""
        levels = range(len(self.extents))
        return next((n for n in levels if all(sink.may_split(n) for sink in self.sinks)), None)

    @functools.cached_property
    def is_scalar(self) -> bool:
        """Whether each turn of the innermost loop waits for the last, so vectors are no use."""
        inner = len(self.extents) - 1
        return inner < 0 or any(
            (sink.mode is Mode.SCAN and sink.level == inner)
            or (sink.mode is Mode.UPDATE and sink.scattered)
            or (sink.mode is Mode.KEEP and inner == 0 and len(sink.indices) > 1)
            for sink in self.sinks
        )

    @functools.cached_property
    def is_strided(self) -> bool:
        """Whether the innermost loop walks some array across its rows."""
        inner = 1 << len(self.extents) >> 1
        for array, accesses in self.accesses.items():
            shape = array.array.shape
            for axis in [axis for axis in array.array.order if shape[axis] != 1][:-1]:
                if any(a.indices and a.indices[axis].axes & inner for a in accesses):
                    return True
        return False

    @functools.cached_property
    def weight(self) -> int:
        """The work of one turn of the innermost loop."""
        inner = 1 << max(len(self.extents) - 1, 0)
        turns = max((n.args[0].number or _UNKNOWN_COUNT for n in self.folds), default=0)
        total = 3 * len(self.sinks) + turns * len(self.folds)
        for node in self.nodes:
            if node.axes >= inner or not self.extents:
                total += _weight(node) * (turns if node.axes & nodes.TURN.axes else 1)
        return total * (SCALAR_PENALTY if self.is_scalar else 1)

    @functools.cached_property
    def signed_sums(self) -> list[Sink]:
        """The reassociated sums that report overflow, and for which it may depend on the order."""
        return [
            sink
            for sink in self.sinks
            if sink.mode in (Mode.FOLD, Mode.TALLY) and (sink.kind, sink.errors) == ("add", "warn")
            if not (nodes.is_never_negative(sink.value) or _is_widened(sink.value))
        ]

    @functools.cached_property
    def folds(self) -> list[Node]:
        return [node for node in self.nodes if node.kind is Kind.FOLD]

    @functools.cached_property
    def limits(self) -> tuple[int | None, ...]:
        """The most turns that each loop can take, since it indexes arrays of known sizes."""
        limits = [extent.number for extent in self.extents]
        if None not in limits:
            return tuple(limits)
        accesses = [(n.data, n.args) for n in self.reads if n.kind is Kind.LOAD and not n.guard]
        for level, extent in enumerate(self.extents):
            sizes = [
                size
                for array, indices in accesses
                for size, index in zip(array.array.shape, indices, strict=True)
                if size is not None and (step := nodes.slope(index, AXES[level])) and step.number
            ]
            limits[level] = min(sizes, default=None) if extent.number is None else extent.number
        return tuple(limits)

    @property
    def most_work(self) -> float:
        return self.weight * math.prod(math.inf if n is None else max(n, 1) for n in self.limits)


def _is_widened(node: Node) -> bool:
    """Whether a float comes from a dtype whose values are too small for their sum to overflow."""
    if node.kind is not Kind.APPLY or node.data[0] != "cast":
        return False
    source = node.args[0].dtype
    return source.kind in "biu" or (source.char in "fF" and node.dtype.char in "dD")


def _weight(node: Node) -> int:
    match node.kind:
        case Kind.APPLY:
            return weight_of(node.data[0], node.args[0].dtype)
        case Kind.LOAD:
            return 12 if any(index.kind in (Kind.LOAD, Kind.APPLY) for index in node.args) else 3
    return 3 * LONG_OPERATION if node.kind is Kind.SEARCH else 0


class Stops(enum.IntEnum):
    """When a signal's exception may end a kernel."""

    NEVER = 0
    AT_START = 1
    ANYWHERE = 2


class Repeat(NamedTuple):
    """The sweeps after the first `once` run `turns` times, with the operand `counter` moved on by
    `step` each time."""

    counter: Value
    step: int
    turns: Value
    once: int


@dataclass(frozen=True, eq=False)
class Kernel:
    """Sweeps that run in order. Nodes name the op's operands as `inputs`, its results as `outputs`.

    Several sweeps have one outer extent, and each reads only the row that the others write in the
    same turn of that loop. So they can run a few rows at a time, and `scratch` arrays, which
    nothing else reads, need hold only those rows.

    With a `lag` there are two sweeps instead. The first fills an array that only the second reads,
    and reads the second's target no further than that many rows from the one it is computing.

    `sizes` has the unknown sizes of arrays that equal the extent of a loop, by array and axis.

    A kernel that `stops` throws at its op's exit, or with none leaves the function. It first puts
    back what it has written to the arrays that are `visible`.
    """

    sweeps: tuple[Sweep, ...]
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...] = ()
    scratch: tuple[Value, ...] = ()
    lines: frozenset[Location] = frozenset()
    operations: int = 0
    lag: int = 0
    sizes: Mapping[tuple[Value, int], Node] = field(default_factory=dict)
    repeat: Repeat | None = None
    stops: Stops = Stops.NEVER
    visible: tuple[Value, ...] = ()

    def shape_of(self, array: Value) -> list[Node | None]:
        return [
            self.sizes.get((array, axis)) if size is None else nodes.constant(size)
            for axis, size in enumerate(array.array.shape)
        ]

    @property
    def most_work(self) -> float:
        return sum(sweep.most_work for sweep in self.sweeps)

    @property
    def is_large(self) -> bool:
        """Whether the work may be enough to share, or to give up the GIL for."""
        return bool(self.repeat) or self.most_work >= THREADED_WORK

    @property
    def is_threaded(self) -> bool:
        return self.is_large and all(sweep.split is not None for sweep in self.sweeps)

    def __str__(self) -> str:
        from pijit.ir.kernel_text import format_kernel  # which imports this module

        return "{" + "; ".join(line.strip() for line in format_kernel(self)) + "}"

    __repr__ = __str__
