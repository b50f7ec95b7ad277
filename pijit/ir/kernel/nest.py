"""What a `kernel` op computes: loop nests, whose bodies send expressions to sinks.

    for i0 < 300, i1 < 200:                   a loop nest, with its extents
        t0 = ($0[i0, i1] - $1[i1])            an expression; $0 and $1 are the op's operands
        store $2[i0, i1] <- t0                a sink
        fold add $3[i0] <- (t0 * t0)          another, which sums over i1

Nothing here speaks of vectors, threads or costs. Those belong to the op's `schedule` attribute and
to code generation.
"""

from __future__ import annotations

import enum
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import NamedTuple

from pijit.errors import Location
from pijit.ir.graph import Value
from pijit.ir.kernel import expr as nodes
from pijit.ir.kernel.expr import AXES, FOLD_AXIS, Kind, Node
from pijit.ir.types import Array
from pijit.records import dataclass

_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "less": "<"}
_LONGEST_INLINE = 60
# For each fold of booleans that may stop early, the value after which nothing can change it.
DECIDED_BY = {"logical_or": True, "argmax": True, "logical_and": False, "argmin": False}


class Mode(enum.Enum):
    """What a sink does with the value of each iteration."""

    STORE = enum.auto()  # target[indices] = value, which it already is where a `guard` fails
    UPDATE = enum.auto()  # target[indices] = kind(target[indices], value), in the loops' order
    SUM_ROWS = enum.auto()  # a vector takes the sum of a matrix's rows, in any order
    FOLD = enum.auto()  # the target takes the reduction over the loops from `level` inwards
    SCAN = enum.auto()  # target[indices] = kind(its predecessor along loop `level`, value)
    KEEP = enum.auto()  # as STORE where `guard` holds; indices[0] counts the rows kept so far
    DROP = enum.auto()  # the value is computed only for its warnings


@dataclass(frozen=True, eq=False)
class Sink:
    """The target is an array, or a scalar if it is written once.

    A `loose` sum need only be as accurate as BLAS. Indices that are `scattered` come from data, so
    two iterations may write one element.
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
        return (self.value, *self.indices) + ((self.guard,) if self.guard else ())

    def mapped(self, done: Mapping[Node, Node]) -> Sink:
        indices = tuple(done[index] for index in self.indices)
        guard = self.guard and done[self.guard]
        return replace(self, value=done[self.value], indices=indices, guard=guard)

    def may_split(self, level: int) -> bool:
        """Whether parts of this loop may run apart, in any order."""
        match self.mode:
            case Mode.UPDATE if not self.scattered:
                return any(index.axes & AXES[level].axes for index in self.indices)
            case Mode.SUM_ROWS:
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
    """A loop nest may overwrite, in `target`, what a later iteration reads from `source`.

    If they are one array, `apart` is true when it does not. If not, their addresses tell.
    """

    source: Value
    target: Value
    apart: Node | None = None


@dataclass(frozen=True, eq=False)
class LoopNest:
    """Loops, outermost first, around sinks. Every load sees memory as it was before the nest."""

    extents: tuple[Node, ...]
    sinks: tuple[Sink, ...]
    hazards: tuple[Hazard, ...] = ()

    @functools.cached_property
    def nodes(self) -> list[Node]:
        """All the expressions, children first."""
        tests = [hazard.apart for hazard in self.hazards if hazard.apart]
        roots = [root for sink in self.sinks for root in sink.roots]
        return nodes.walk([*self.extents, *tests, *roots])

    def extended(self, sinks: Sequence[Sink]) -> LoopNest:
        """With more sinks. Only their nodes are walked, so a long chain fuses in linear time."""
        nest, known = replace(self, sinks=(*self.sinks, *sinks)), set(self.nodes)
        new = nodes.walk((root for sink in sinks for root in sink.roots), known.__contains__)
        reads = [node for node in new if node.array is not None]
        vars(nest).update(nodes=self.nodes + new, reads=self.reads + reads)
        return nest

    def rewritten(self, change: Callable[[Node], Node]) -> LoopNest:
        """The same loops, with `change` applied to every node of the sinks, and no hazards."""
        done = nodes.rewrite((root for sink in self.sinks for root in sink.roots), change)
        return LoopNest(self.extents, tuple(sink.mapped(done) for sink in self.sinks))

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
    def overwrites_input(self) -> bool:
        return not {node.array for node in self.reads}.isdisjoint(s.target for s in self.sinks)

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
        """The outermost parallel loop: its iterations may run in any order."""
        levels = range(len(self.extents))
        return next((n for n in levels if all(sink.may_split(n) for sink in self.sinks)), None)

    @functools.cached_property
    def is_scalar(self) -> bool:
        """Whether the innermost loop carries a dependence, so that vectors are no use."""
        inner = len(self.extents) - 1
        return inner < 0 or any(
            (sink.mode is Mode.SCAN and sink.level == inner)
            or (sink.mode is Mode.UPDATE and sink.scattered)
            or (sink.mode is Mode.KEEP and inner == 0 and len(sink.indices) > 1)
            for sink in self.sinks
        )

    @functools.cached_property
    def signed_sums(self) -> list[Sink]:
        """The reassociated sums that report overflow, and for which it may depend on the order."""
        return [
            sink
            for sink in self.sinks
            if sink.mode in (Mode.FOLD, Mode.SUM_ROWS)
            and (sink.kind, sink.errors) == ("add", "warn")
            if not (nodes.is_never_negative(sink.value) or _is_widened(sink.value))
        ]

    @functools.cached_property
    def search(self) -> Sink | None:
        """The only sink, if it is a fold of booleans whose later terms need not be computed."""
        sink, *others = self.sinks
        is_decided = sink.value.dtype.kind == "b" and sink.kind in DECIDED_BY
        if others or sink.mode is not Mode.FOLD or not is_decided:
            return None
        return None if any(map(nodes.can_warn, self.nodes)) else sink

    @functools.cached_property
    def folds(self) -> list[Node]:
        return [node for node in self.nodes if node.kind is Kind.FOLD]

    @functools.cached_property
    def limits(self) -> tuple[int | None, ...]:
        """A bound on each loop's trip count, from the static sizes of the arrays it indexes."""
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


def _is_widened(node: Node) -> bool:
    """Whether a float comes from a dtype whose values are too small for their sum to overflow."""
    if node.kind is not Kind.APPLY or node.data[0] != "cast":
        return False
    source = node.args[0].dtype
    return source.kind in "biu" or (source.char in "fF" and node.dtype.char in "dD")


class Repeat(NamedTuple):
    """The loop nests after the first `once` run `iterations` times, and each time `step` is added
    to the operand `counter`, and the two arrays that are `swapped`, if any, change places."""

    counter: Value
    step: int
    iterations: Value
    once: int
    swapped: tuple[Value, ...] = ()


@dataclass(frozen=True, eq=False)
class Kernel:
    """What to compute: loop nests that run in order. How is the op's `schedule` attribute.

    Nodes name the op's operands as `inputs`, and its results as `outputs`. `sizes` has the unknown
    sizes of arrays that equal the extent of a loop, by array and axis.
    """

    nests: tuple[LoopNest, ...]
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...] = ()
    lines: frozenset[Location] = frozenset()
    operations: int = 0
    sizes: Mapping[tuple[Value, int], Node] = field(default_factory=dict)
    repeat: Repeat | None = None

    @functools.cached_property
    def temporaries(self) -> list[Value]:
        """The arrays that exist only inside the kernel. Each row of one is written and read in
        the same iteration of the outermost loop, whose extent the nests then share."""
        arrays = dict.fromkeys(array for nest in self.nests for array in nest.accesses)
        return [array for array in arrays if array not in self.inputs]

    def shape_of(self, array: Value) -> list[Node | None]:
        return [
            self.sizes.get((array, axis)) if size is None else nodes.constant(size)
            for axis, size in enumerate(array.array.shape)
        ]

    def renamed(self, names: Mapping[Value, Value]) -> Kernel:
        """The same computation on other values, with no hazards. It must not repeat."""
        roots = [node for nest in self.nests for node in nest.nodes]
        done = nodes.rewrite(roots, lambda node: nodes.renamed(node, names))
        nests = []
        for nest in self.nests:
            sinks = (
                replace(s.mapped(done), target=s.target and names[s.target]) for s in nest.sinks
            )
            nests.append(LoopNest(tuple(done[extent] for extent in nest.extents), tuple(sinks)))
        inputs, outputs = (tuple(map(names.__getitem__, of)) for of in (self.inputs, self.outputs))
        sizes = {(names[a], axis): done[n] for (a, axis), n in self.sizes.items() if a in names}
        return Kernel(tuple(nests), inputs, outputs, sizes=sizes)

    def __str__(self) -> str:
        return "{" + "; ".join(line.strip() for line in format_kernel(self)) + "}"

    __repr__ = __str__


# Text


def format_kernel(kernel: Kernel) -> list[str]:
    """Operands are `$0`, `$1`..., results `r0`..., and temporary arrays `s0`..."""
    groups = {"$": kernel.inputs, "r": kernel.outputs, "s": kernel.temporaries}
    names = {v: f"{prefix}{n}" for prefix, values in groups.items() for n, v in enumerate(values)}
    texts = [list(_format_nest(nest, names)) for nest in kernel.nests]
    if repeat := kernel.repeat:
        counter, step, iterations, once, swapped = repeat
        swaps = f" and swapping {', '.join(names[array] for array in swapped)}" if swapped else ""
        repeated = ["    " + line for text in texts[once:] for line in text]
        texts[once:] = [
            [f"{names[iterations]} times, adding {step} to {names[counter]}{swaps}:", *repeated]
        ]
    return [line for text in texts for line in text]


def _format_nest(nest: LoopNest, names: Mapping[Value, str]) -> Iterator[str]:
    uses = Counter(child for node in nest.nodes for child in node.children)
    uses.update(root for sink in nest.sinks for root in sink.roots)
    texts: dict[Node, str] = {}
    lines: list[str] = []
    for node in nest.nodes:
        text = _format_expression(node, texts, names)
        is_shared = uses[node] > 1 and node.kind in (Kind.APPLY, Kind.FOLD, Kind.SEARCH)
        if is_shared or len(text) > _LONGEST_INLINE:
            lines.append(f"t{len(lines)} = {text}")
            text = f"t{len(lines) - 1}"
        texts[node] = text
    loops = ", ".join(f"i{n} < {texts[extent]}" for n, extent in enumerate(nest.extents))
    yield f"for {loops}:" if loops else "once:"
    for line in lines + [_format_sink(sink, texts, names) for sink in nest.sinks]:
        yield "    " + line


def _format_sink(sink: Sink, texts: Mapping[Node, str], names: Mapping[Value, str]) -> str:
    words = [sink.mode.name.lower(), sink.kind]
    if sink.target is not None:
        indices = ", ".join(texts[index] for index in sink.indices)
        words += [names[sink.target] + (f"[{indices}]" if indices else ""), "<-"]
    words += [texts[sink.value], f"if {texts[sink.guard]}" if sink.guard else ""]
    return " ".join(filter(None, words))


def _format_expression(node: Node, texts: Mapping[Node, str], names: Mapping[Value, str]) -> str:
    args = [texts[arg] for arg in node.args]
    match node.kind:
        case Kind.CONSTANT:
            return str(node.data)
        case Kind.SCALAR:
            return names[node.data]
        case Kind.SIZE:
            return f"{names[node.data[0]]}.shape[{node.data[1]}]"
        case Kind.AXIS:
            return "k" if node is FOLD_AXIS else f"i{node.data}"
        case Kind.SUM:
            coefficients, offset = node.data
            parts = [a if c == 1 else f"{c}*{a}" for a, c in zip(args, coefficients, strict=True)]
            parts += [str(offset)] if offset else []
            return f"({' + '.join(parts)})".replace("+ -", "- ")
        case Kind.PRODUCT:
            return "*".join(args)
        case Kind.LOAD:
            return f"{names[node.data]}[{', '.join(args)}]"
        case Kind.FOLD:
            return f"{node.data[0]}({args[1]} for k < {args[0]})"
        case Kind.SEARCH:
            return f"searchsorted({names[node.data[0]]}, {args[0]})"
    name, attrs = node.data
    if name in _OPERATORS:
        return f"({args[0]} {_OPERATORS[name]} {args[1]})"
    return f"{node.dtype if name == 'cast' else dict(attrs).get('name', name)}({', '.join(args)})"
