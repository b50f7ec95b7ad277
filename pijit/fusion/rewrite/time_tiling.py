"""Time tiling: runs many iterations of a loop on one tile of its arrays before the next tile.

The tile then stays in the cache, and threads meet once in many iterations.

    body():                                 body():
      kernel {for i0 < n:                     %count = minimum (%steps - %k), 7669
        store x[i0] <- x[i0] * 0.5}    =>     kernel {%count times, adding 1 to %k:
      jump header(%k + 1)                       for i0 < n: store x[i0] <- x[i0] * 0.5}
                                              jump header(%k + %count)

The loop remains, with its safepoint, and `%count` fills a few milliseconds. Code generation puts
the loop over tiles outside the repeats.

That interchange is sound if each row depends on itself alone: every access to a written array has
the same index on one axis, which only the nests' outermost loop moves. Arrays that may alias are
tested first, with an exit. Checks must be loop-invariant and come before the first kernel.

Only a counted loop with a step of one and a body of one block is tiled. There is no skewing, so a
stencil that reads its neighbouring rows is left alone.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Sequence

from pijit.errors import Reason
from pijit.fusion import cost
from pijit.fusion.cpu_schedule import CpuSchedule
from pijit.ir.analysis.aliases import Aliases, viewed
from pijit.ir.analysis.control_flow import Loop, control_flow
from pijit.ir.analysis.induction import induction_of
from pijit.ir.builder import Builder, constant
from pijit.ir.graph import Exit, Graph, Op, Value
from pijit.ir.kernel import expr as nodes
from pijit.ir.kernel.expr import AXES, Kind, Node
from pijit.ir.kernel.nest import Kernel, LoopNest, Mode, Repeat, Sink
from pijit.ir.matching import made_by
from pijit.ir.ops import OPS, Effect
from pijit.ir.traits import can_warn
from pijit.ir.types import INT, Scalar
from pijit.target import Target

Sizes = dict[tuple[Value, int], Node]
Pairs = list[tuple[Value, Value]]


class _Declined(Exception):  # noqa: N818
    """The loop stays as it is."""


def _require(condition: object) -> None:
    if not condition:
        raise _Declined


def tile_time_loops(graph: Graph, aliases: Aliases, target: Target) -> None:
    for loop in control_flow(graph).loops:
        if len(loop.blocks) == 2 and any(op.name == "kernel" for op in loop.blocks[1].ops):
            with contextlib.suppress(_Declined):
                _TimeTiler(graph, loop, aliases, target).run()


class _TimeTiler:
    """Nothing is changed until nothing more can be declined."""

    def __init__(self, graph: Graph, loop: Loop, aliases: Aliases, target: Target) -> None:
        self.graph, self.aliases, self.target = graph, aliases, target
        self.header, self.body = loop.blocks
        _require([op.name for op in self.header.ops[:-2]] == ["poll"] and len(self.body.edges) == 1)
        counter = induction_of(loop)
        if counter is None or counter.inclusive or abs(counter.step) != 1 or self.body.parameters:
            raise _Declined
        self.index, self.limit, self.step = counter.index, counter.limit, counter.step
        arguments = self.body.edges[0].arguments
        self.following = dict(zip(self.header.parameters, arguments, strict=True))
        _require(self.limit not in self.following)
        _require(self.header.ops[1].results == self.header.terminator.operands)
        # The scalars that follow from the induction variable, as expressions of it.
        self.varying = {self.index: nodes.scalar(self.index)}
        self.invariant: list[Op] = []
        self.kernels: list[Kernel] = []

    def run(self) -> None:
        for op in self.body.ops[:-1]:
            self._classify(op)
        nests = [self._in_counter(nest) for kernel in self.kernels for nest in kernel.nests]
        _require(_is_worthwhile(nests, self.target) and self._keeps_warnings(nests))
        sizes = {key: size for kernel in self.kernels for key, size in kernel.sizes.items()}
        copies = self._carry_in_place(nests, sizes)
        nests = [*copies, *nests]
        written = {sink.target for nest in nests for sink in nest.sinks if sink.target}
        _require(all(_keeps_to_its_rows(array, nests, self.index) for array in written))
        self._emit(nests, len(copies), sizes, self._must_be_apart(nests, written))

    def _carry_in_place(self, nests: list[LoopNest], sizes: Sizes) -> list[LoopNest]:
        """Update each loop-carried array in place. Gives the nests that make the first copies."""
        carried = {a: b for a, b in self.following.items() if a is not b and a is not self.index}
        _require(len(set(carried.values())) == len(carried))
        measured = {viewed(value) for op in self.invariant for value in op.operands}
        measured.update(value for nest in nests for value in nest.operands)
        copies = []
        for before, after in carried.items():
            _require(made_by(after, "empty") in self.invariant)
            _require(before not in measured or _has_same_shape(before, after, sizes))
            copies += _in_place(nests, before, after)
        arrays = [array for nest in nests for array in nest.accesses]
        _require(carried.keys().isdisjoint(map(viewed, [*arrays, *self._loaded()])))
        return copies

    def _loaded(self) -> list[Value]:
        """The arrays from which the loop reads single elements."""
        return [op.operands[0] for op in self.body.ops if op.name == "load"]

    def _classify(self, op: Op) -> None:
        is_varying = any(value in self.varying for value in op.operands)
        if op.name == "kernel":
            self.kernels.append(kernel := op.attrs["kernel"])
            _require(not (kernel.outputs or op.attrs["schedule"].lag))
        elif is_varying:
            _require(not op.exit and len(op.results) == 1 and isinstance(op.result.type, Scalar))
            self.varying[op.result] = self._node(op)
        else:
            is_scalar = OPS[op.name].elementwise and isinstance(op.result.type, Scalar)
            is_plain = op.name in ("size", "empty", "load", "check", "bound")
            _require(is_scalar or is_plain or Effect.VIEW in OPS[op.name].effect)
            _require(not (op.exit and self.kernels))
            self.invariant.append(op)

    def _node(self, op: Op) -> Node:
        _require(op.name == "load" or OPS[op.name].elementwise)
        operands = op.operands[1:] if op.name == "load" else op.operands
        args = [self.varying.get(value) or nodes.scalar(value) for value in operands]
        if op.name == "load":
            return nodes.load(op.operands[0], args)
        _require(op.result.dtype.kind == "f" or not can_warn(op))
        if op.result.type == INT and op.name in ("add", "subtract"):
            return nodes.add(*args) if op.name == "add" else nodes.subtract(*args)
        attrs = {key: item for key, item in op.attrs.items() if key != "dtype"}
        return nodes.apply(op.name, op.result.dtype, *args, **attrs)

    def _in_counter(self, nest: LoopNest) -> LoopNest:
        scalars = {nodes.scalar(value): node for value, node in self.varying.items()}
        _require(nest.split == 0 and nest.extents[0] is self.kernels[0].nests[0].extents[0])
        _require(scalars.keys().isdisjoint(nodes.walk(nest.extents)))
        _require(all(hazard.apart is None for hazard in nest.hazards))
        _require(not any(sink.mode is Mode.SUM_ROWS for sink in nest.sinks))
        _require(not nest.signed_sums)
        return nest.rewritten(lambda node: scalars.get(node, node))

    def _keeps_warnings(self, nests: Sequence[LoopNest]) -> bool:
        """A scalar that may warn must still be computed, which takes a row that uses it."""
        used = {node for nest in nests if nest.extents[0].number for node in nest.nodes}
        return all(node in used for node in self.varying.values() if nodes.can_warn(node))

    def _must_be_apart(self, nests: Sequence[LoopNest], written: set[Value]) -> Pairs:
        loaded = self._loaded()
        _require(written.isdisjoint(loaded))
        scratch = {array for kernel in self.kernels for array in kernel.temporaries}
        arrays = dict.fromkeys([*(array for nest in nests for array in nest.accesses), *loaded])
        made = {op.result for op in self.invariant if op.name == "empty"} | scratch
        pairs = []
        for a, b in itertools.combinations(arrays, 2):
            if a in written or b in written:
                _require(viewed(a) is not viewed(b))
                if made.isdisjoint(map(viewed, (a, b))) and self.aliases.may_alias(a, b):
                    pairs.append((a, b))
        _require(self.graph.speculative or not pairs)
        return pairs

    def _emit(self, nests: Sequence[LoopNest], once: int, sizes: Sizes, apart: Pairs) -> None:
        jump, builder = self.body.terminator, Builder(self.graph, self.body)
        builder.where = next(op.where for op in self.body.ops if op.name == "kernel")
        self.body.ops = list(self.invariant)
        at_header = self.header.ops[0].exit
        assert at_header is not None
        exit = Exit(at_header.snapshot, Reason.HOISTED, builder.where, at_header.site)
        for pair in apart:
            is_apart = builder.value("logical_not", builder.value("overlaps", *pair))
            builder.emit("check", is_apart, exit=exit)
        low, high = (self.index, self.limit) if self.step > 0 else (self.limit, self.index)
        left = builder.value("subtract", high, low)
        count = builder.value("minimum", left, _most_iterations(builder, nests, self.target))
        count = builder.value("maximum", count, constant(1))
        scratch = tuple(array for kernel in self.kernels for array in kernel.temporaries)
        operands = [value for nest in nests for value in nest.operands if value not in scratch]
        kernel = Kernel(
            tuple(nests),
            tuple(dict.fromkeys([*operands, self.index, count])),
            lines=frozenset().union(*(kernel.lines for kernel in self.kernels)),
            operations=sum(kernel.operations for kernel in self.kernels),
            sizes=sizes,
            repeat=Repeat(self.index, self.step, count, once),
        )
        builder.emit("kernel", *kernel.inputs, kernel=kernel, schedule=CpuSchedule(is_large=True))
        advanced = builder.value("add" if self.step > 0 else "subtract", self.index, count)
        self.body.edges[0].arguments = tuple({**self.following, self.index: advanced}.values())
        self.body.ops.append(jump)


def _most_iterations(builder: Builder, nests: Sequence[LoopNest], target: Target) -> Value:
    """The iterations of one run of the kernel. Heavy nests need few to hide memory's latency."""
    weight = sum(map(cost.weight, nests))
    fewest = max(min(target.memory_weight // weight, target.time_tile_iterations), 1)
    if (most_work := cost.most_work(*nests)) < math.inf:
        return constant(max(target.time_tile_work // int(most_work), fewest))
    parts = ((functools.reduce(nodes.multiply, s.extents), cost.weight(s)) for s in nests)
    work = builder.value("maximum", _value_of(builder, nodes.linear(parts)), constant(1))
    iterations = builder.value("floor_divide", constant(target.dynamic_time_tile_work), work)
    iterations = builder.value("minimum", iterations, constant(target.dynamic_time_tile_iterations))
    return builder.value("maximum", iterations, constant(fewest))


def _value_of(builder: Builder, size: Node) -> Value:
    """Compute a polynomial in sizes and scalars outside any kernel."""
    atoms, offset = nodes.terms(size)
    total: Value = constant(offset)
    for atom, coefficient in atoms.items():
        term: Value = constant(coefficient)
        for factor in nodes.factors(atom):
            value = builder.size(*factor.data) if factor.kind is Kind.SIZE else factor.data
            term = builder.value("multiply", term, value)
        total = builder.value("add", total, term)
    return total


def _is_worthwhile(nests: Sequence[LoopNest], target: Target) -> bool:
    """Whether the arrays outgrow the first cache, in which a strided element takes a whole line."""
    is_strided = any(map(cost.is_strided, nests))
    fewest = target.time_tiled_strided_elements if is_strided else target.time_tiled_elements
    return any(cost.most_work(nest) >= fewest * cost.weight(nest) for nest in nests)


def _keeps_to_its_rows(array: Value, nests: Sequence[LoopNest], counter: Value) -> bool:
    """Whether every access has, on one axis, the same index, which only the outer loop moves."""
    accesses = [access.indices for nest in nests for access in nest.accesses.get(array, ())]
    for first, *others in zip(*accesses, strict=False):
        slope, parts = nodes.slope(first, AXES[0]), nodes.walk([first])
        is_invariant = nodes.scalar(counter) not in parts and not any(part.array for part in parts)
        is_row = first.axes == AXES[0].axes and slope is not None and bool(slope.number)
        if is_row and is_invariant and all(index is first for index in others):
            return True
    return False


def _has_same_shape(a: Value, b: Value, sizes: Sizes) -> bool:
    pairs = enumerate(zip(a.array.shape, b.array.shape, strict=True))
    return all(
        m == n if m or n else sizes.get((a, k), a) is sizes.get((b, k)) for k, (m, n) in pairs
    )


def _in_place(nests: list[LoopNest], before: Value, after: Value) -> list[LoopNest]:
    """Have the loop nests read `after` in place of `before`, its value from the iteration before.
    Gives the loop nest, if one is needed, that first copies it there."""
    readers = [n for n, nest in enumerate(nests) if before in nest.accesses]
    if not readers:
        return []
    writers = [n for n, nest in enumerate(nests) if any(s.target is after for s in nest.sinks)]
    _require(len(writers) == 1 and readers[-1] <= writers[0])
    writer = nests[writers[0]]
    sinks = [sink for sink in writer.sinks if sink.target is after]
    places = {sink.indices for sink in sinks}
    _require(all(sink.mode is Mode.STORE and not sink.scattered for sink in sinks))
    for reader in (nests[n] for n in readers):
        _require(reader.extents == writer.extents)
        _require(all(a.indices in places and not a.sink for a in reader.accesses[before]))

    def in_place(node: Node) -> Node:
        return nodes.load(after, node.args, node.guard) if node.array is before else node

    for n in readers:
        nests[n] = nests[n].rewritten(in_place)
    copies = [Sink(Mode.STORE, nodes.load(before, s.indices), after, s.indices) for s in sinks]
    return [LoopNest(writer.extents, tuple(copies))]
