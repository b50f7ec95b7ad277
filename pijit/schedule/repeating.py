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

import functools
import itertools
import math
from collections.abc import Iterable, Sequence

from pijit.errors import Reason
from pijit.ir import kernel_nodes as nodes
from pijit.ir.aliases import Aliases, viewed
from pijit.ir.builder import Builder, constant
from pijit.ir.dominance import Loop, control_flow
from pijit.ir.graph import Exit, Graph, Op, Value
from pijit.ir.induction import induction_of
from pijit.ir.kernel import Kernel, Mode, Repeat, Sink, Sweep
from pijit.ir.kernel_nodes import AXES, Kind, Node
from pijit.ir.matching import made_by
from pijit.ir.ops import OPS, Effect
from pijit.ir.traits import can_warn
from pijit.ir.types import INT, Scalar
from pijit.schedule import cost
from pijit.schedule.cpu_schedule import CpuSchedule
from pijit.target import Target

# Bounds on one run of the kernel, if its sizes are not static.
_MOST_WORK, _MOST_TURNS = 1 << 30, 64
_MEMORY_WEIGHT = 512

Sizes = dict[tuple[Value, int], Node]


class _Declined(Exception):  # noqa: N818
    """The loop stays as it is."""


def _require(condition: object) -> None:
    if not condition:
        raise _Declined


def repeat_in_tiles(graph: Graph, aliases: Aliases, target: Target) -> None:
    for loop in control_flow(graph).loops:
        if len(loop.blocks) == 2 and any(op.name == "kernel" for op in loop.blocks[1].ops):
            try:
                _Repeater(graph, loop, aliases, target).run()
            except _Declined:
                continue


class _Repeater:
    """Nothing is changed until nothing more can be declined."""

    def __init__(self, graph: Graph, loop: Loop, aliases: Aliases, target: Target) -> None:
        self.graph, self.aliases, self.target = graph, aliases, target
        self.header, self.body = loop.blocks
        _require([op.name for op in self.header.ops[:-2]] == ["poll"] and len(self.body.edges) == 1)
        self.poll, counter = self.header.ops[0], induction_of(loop)
        if counter is None or counter.inclusive or abs(counter.step) != 1 or self.body.parameters:
            raise _Declined
        self.index, self.limit, self.step = counter.index, counter.limit, counter.step
        arguments = self.body.edges[0].arguments
        self.following = dict(zip(self.header.parameters, arguments, strict=True))
        _require(self.limit not in self.following)
        _require(self.header.ops[1].results == self.header.terminator.operands)
        # The scalars that follow from the induction variable, as expressions of it.
        self.moving = {self.index: nodes.scalar(self.index)}
        self.steady: list[Op] = []
        self.kernels: list[Kernel] = []

    def run(self) -> None:
        for op in self.body.ops[:-1]:
            self._sort(op)
        sweeps = [self._in_counter(sweep) for kernel in self.kernels for sweep in kernel.sweeps]
        _require(_is_worthwhile(sweeps, self.target) and self._keeps_warnings(sweeps))
        sizes = {key: size for kernel in self.kernels for key, size in kernel.sizes.items()}
        copies = self._carry_in_place(sweeps, sizes)
        sweeps = [*copies, *sweeps]
        written = {sink.target for sweep in sweeps for sink in sweep.sinks if sink.target}
        _require(all(_keeps_to_its_rows(array, sweeps, self.index) for array in written))
        self._emit(sweeps, len(copies), sizes, self._must_be_apart(sweeps, written))

    def _carry_in_place(self, sweeps: list[Sweep], sizes: Sizes) -> list[Sweep]:
        """Update in place each array that one turn makes for the next. Gives the first copies."""
        carried = {a: b for a, b in self.following.items() if a is not b and a is not self.index}
        _require(len(set(carried.values())) == len(carried))
        measured = {viewed(value) for op in self.steady for value in op.operands}
        measured.update(value for sweep in sweeps for value in sweep.operands)
        copies = []
        for before, after in carried.items():
            _require(made_by(after, "empty") in self.steady)
            _require(before not in measured or _has_same_shape(before, after, sizes))
            copies += _in_place(sweeps, before, after)
        arrays = [array for sweep in sweeps for array in sweep.accesses]
        _require(carried.keys().isdisjoint(map(viewed, [*arrays, *self._loaded()])))
        return copies

    def _loaded(self) -> list[Value]:
        """The arrays from which the loop reads single elements."""
        return [op.operands[0] for op in self.body.ops if op.name == "load"]

    def _sort(self, op: Op) -> None:
        is_moving = any(value in self.moving for value in op.operands)
        if op.name == "kernel":
            self.kernels.append(kernel := op.attrs["kernel"])
            _require(not (kernel.outputs or op.attrs["schedule"].lag))
        elif is_moving:
            _require(not op.exit and len(op.results) == 1 and isinstance(op.result.type, Scalar))
            self.moving[op.result] = self._node(op)
        else:
            is_scalar = OPS[op.name].elementwise and isinstance(op.result.type, Scalar)
            is_plain = op.name in ("size", "empty", "load", "check", "bound")
            _require(is_scalar or is_plain or Effect.VIEW in OPS[op.name].effect)
            _require(not (op.exit and self.kernels))
            self.steady.append(op)

    def _node(self, op: Op) -> Node:
        _require(op.name == "load" or OPS[op.name].elementwise)
        operands = op.operands[1:] if op.name == "load" else op.operands
        args = [self.moving.get(value) or nodes.scalar(value) for value in operands]
        if op.name == "load":
            return nodes.load(op.operands[0], args)
        _require(op.result.dtype.kind == "f" or not can_warn(op))
        if op.result.type == INT and op.name in ("add", "subtract"):
            return nodes.add(*args) if op.name == "add" else nodes.subtract(*args)
        attrs = {key: item for key, item in op.attrs.items() if key != "dtype"}
        return nodes.apply(op.name, op.result.dtype, *args, **attrs)

    def _in_counter(self, sweep: Sweep) -> Sweep:
        scalars = {nodes.scalar(value): node for value, node in self.moving.items()}
        _require(sweep.split == 0 and sweep.extents[0] is self.kernels[0].sweeps[0].extents[0])
        _require(scalars.keys().isdisjoint(nodes.walk(sweep.extents)))
        _require(all(hazard.apart is None for hazard in sweep.hazards))
        _require(not any(sink.mode is Mode.TALLY for sink in sweep.sinks))
        _require(not sweep.signed_sums)
        return sweep.rewritten(lambda node: scalars.get(node, node))

    def _keeps_warnings(self, sweeps: Sequence[Sweep]) -> bool:
        """A scalar that may warn must still be computed, which takes a row that uses it."""
        used = {node for sweep in sweeps if sweep.extents[0].number for node in sweep.nodes}
        return all(node in used for node in self.moving.values() if nodes.can_warn(node))

    def _must_be_apart(
        self, sweeps: Sequence[Sweep], written: set[Value]
    ) -> list[tuple[Value, Value]]:
        loaded = self._loaded()
        _require(written.isdisjoint(loaded))
        scratch = {array for kernel in self.kernels for array in kernel.temporaries}
        arrays = dict.fromkeys([*(array for sweep in sweeps for array in sweep.accesses), *loaded])
        made = {op.result for op in self.steady if op.name == "empty"} | scratch
        pairs = []
        for a, b in itertools.combinations(arrays, 2):
            if a in written or b in written:
                _require(viewed(a) is not viewed(b))
                if made.isdisjoint(map(viewed, (a, b))) and self.aliases.may_alias(a, b):
                    pairs.append((a, b))
        _require(self.graph.speculative or not pairs)
        return pairs

    def _emit(
        self,
        sweeps: Sequence[Sweep],
        once: int,
        sizes: Sizes,
        apart: Iterable[tuple[Value, Value]],
    ) -> None:
        jump, builder = self.body.terminator, Builder(self.graph, self.body)
        builder.where = next(op.where for op in self.body.ops if op.name == "kernel")
        self.body.ops = list(self.steady)
        assert self.poll.exit is not None
        exit = Exit(self.poll.exit.snapshot, Reason.HOISTED, builder.where, self.poll.exit.site)
        for pair in apart:
            is_apart = builder.value("logical_not", builder.value("overlaps", *pair))
            builder.emit("check", is_apart, exit=exit)
        low, high = (self.index, self.limit) if self.step > 0 else (self.limit, self.index)
        left = builder.value("subtract", high, low)
        count = builder.value("minimum", left, _most_turns(builder, sweeps, self.target))
        count = builder.value("maximum", count, constant(1))
        scratch = tuple(array for kernel in self.kernels for array in kernel.temporaries)
        operands = [value for sweep in sweeps for value in sweep.operands if value not in scratch]
        kernel = Kernel(
            tuple(sweeps),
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


def _most_turns(builder: Builder, sweeps: Sequence[Sweep], target: Target) -> Value:
    """The iterations of one run of the kernel. Heavy nests need few to hide the time that memory takes."""
    fewest = max(
        min(_MEMORY_WEIGHT // sum(map(cost.weight, sweeps)), target.time_tile_iterations), 1
    )
    if (most_work := cost.most_work(*sweeps)) < math.inf:
        return constant(max(target.time_tile_work // int(most_work), fewest))
    parts = ((functools.reduce(nodes.multiply, s.extents), cost.weight(s)) for s in sweeps)
    work = builder.value("maximum", _value_of(builder, nodes.linear(parts)), constant(1))
    turns = builder.value("floor_divide", constant(_MOST_WORK), work)
    turns = builder.value("minimum", turns, constant(_MOST_TURNS))
    return builder.value("maximum", turns, constant(fewest))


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


def _is_worthwhile(sweeps: Sequence[Sweep], target: Target) -> bool:
    """Whether the arrays outgrow the first cache, in which a strided element takes a whole line."""
    is_strided = any(map(cost.is_strided, sweeps))
    fewest = target.time_tiled_strided_elements if is_strided else target.time_tiled_elements
    return any(cost.most_work(sweep) >= fewest * cost.weight(sweep) for sweep in sweeps)


def _keeps_to_its_rows(array: Value, sweeps: Sequence[Sweep], counter: Value) -> bool:
    """Whether every access has, on one axis, the same index, which only the outer loop moves."""
    accesses = [access.indices for sweep in sweeps for access in sweep.accesses.get(array, ())]
    for first, *others in zip(*accesses, strict=False):
        slope, parts = nodes.slope(first, AXES[0]), nodes.walk([first])
        is_steady = nodes.scalar(counter) not in parts and not any(part.array for part in parts)
        is_row = first.axes == AXES[0].axes and slope is not None and bool(slope.number)
        if is_row and is_steady and all(index is first for index in others):
            return True
    return False


def _has_same_shape(a: Value, b: Value, sizes: Sizes) -> bool:
    pairs = enumerate(zip(a.array.shape, b.array.shape, strict=True))
    return all(
        m == n if m or n else sizes.get((a, k), a) is sizes.get((b, k)) for k, (m, n) in pairs
    )


def _in_place(sweeps: list[Sweep], before: Value, after: Value) -> list[Sweep]:
    """Have the sweeps read `after` in place of `before`, its value from the turn before. Gives the
    sweep, if one is needed, that first copies it there."""
    readers = [n for n, sweep in enumerate(sweeps) if before in sweep.accesses]
    if not readers:
        return []
    writers = [n for n, sweep in enumerate(sweeps) if any(s.target is after for s in sweep.sinks)]
    _require(len(writers) == 1 and readers[-1] <= writers[0])
    writer = sweeps[writers[0]]
    sinks = [sink for sink in writer.sinks if sink.target is after]
    places = {sink.indices for sink in sinks}
    _require(all(sink.mode is Mode.STORE and not sink.scattered for sink in sinks))
    for reader in (sweeps[n] for n in readers):
        _require(reader.extents == writer.extents)
        _require(all(a.indices in places and not a.sink for a in reader.accesses[before]))

    def in_place(node: Node) -> Node:
        return nodes.load(after, node.args, node.guard) if node.array is before else node

    for n in readers:
        sweeps[n] = sweeps[n].rewritten(in_place)
    copies = [Sink(Mode.STORE, nodes.load(before, s.indices), after, s.indices) for s in sinks]
    return [Sweep(writer.extents, tuple(copies))]
