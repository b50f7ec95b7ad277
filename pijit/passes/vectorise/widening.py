"""Runs a nest's body once on arrays. Both arms of a branch run, and `where` chooses."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field

from pijit.ir.aliases import viewed
from pijit.ir.builder import constant
from pijit.ir.graph import Block, Edge, Op, Value
from pijit.ir.traits import can_warn
from pijit.ir.types import Array, Scalar
from pijit.passes.editing import OPPOSITE, make
from pijit.passes.ranges import Ranges
from pijit.passes.vectorise import totals
from pijit.passes.vectorise.accesses import Access
from pijit.passes.vectorise.nests import Declined
from pijit.passes.vectorise.space import Space
from pijit.passes.vectorise.totals import Total

# On real numbers these give the same bits for a scalar as for an array, and none warns of ones.
EXACT_OPS = {
    *("add", "subtract", "multiply", "divide", "sqrt", "square", "negative", "absolute", "cast"),
    *("where", "minimum", "maximum", "floor", "ceil", "trunc", "rint", "copysign", "fabs"),
    *("logical_and", "logical_or", "logical_xor", "logical_not", "isnan", "isinf", "isfinite"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"),
    *OPPOSITE,
}

# A comparison with a running total, which is good only for finding the largest term.
_COMPARED = Total(constant(False))

Wide = Value | Total


@dataclass
class _Path:
    """The turns that come this way, or None for all of them, and what they have stored so far."""

    taken: Value | None = None
    stored: dict[Access, Value] = field(default_factory=dict)


class Widener:
    """`safe` are the accesses that are in range on every turn, whatever branches it takes."""

    def __init__(self, space: Space, ranges: Ranges, safe: set[Access]) -> None:
        self.space, self.nest, self.flow, self.safe = space, space.nest, ranges.flow, safe
        self.values: dict[Value, Wide] = {}
        self.paths: dict[Edge, _Path] = {}
        self.view = functools.cache(space.view)

    def run(self) -> tuple[dict[Access, Value], list[Wide]]:
        """What the turns store, and the arguments of the innermost back edge."""
        for level, loop in enumerate(self.nest.loops):
            self.values.update((p, Total(p)) for p in loop.header.parameters)
            self.values[self.nest.counters[level].index] = self.space.counter(level)
        inner, number = self.nest.inner, self.flow.number
        ((latch, back),) = inner.back_edges
        for block in self.nest.outer.blocks:
            if block in inner or number[block] < number[inner.header]:
                is_branched = block in inner and block is not inner.header
                self._run_block(block, self._enter(block, latch) if is_branched else _Path())
        return self.paths[back].stored, [self._wide(value) for value in back.arguments]

    def _wide(self, value: Value) -> Wide:
        return value if self.nest.is_invariant(value) else self.values[value]

    def _plain(self, value: Value) -> Value:
        if not isinstance(wide := self._wide(value), Value):
            raise Declined
        return wide

    def _enter(self, block: Block, latch: Block) -> _Path:
        (_, first), *others = self.flow.incoming[block]
        path = self.paths[first]
        taken, stored = path.taken, dict(path.stored)
        arguments = [self._wide(value) for value in first.arguments]
        for _, edge in others:
            other = self.paths[edge]
            if other.taken is None or taken is None:
                raise Declined
            for access in {**stored, **other.stored}:
                sides = (side.get(access) or self._read(access) for side in (other.stored, stored))
                stored[access] = self._select(other.taken, *sides)
            pairs = zip(map(self._wide, edge.arguments), arguments, strict=True)
            arguments = [self._choose(other.taken, a, b) for a, b in pairs]
            taken = self.space.apply("logical_or", taken, other.taken)
        self.values.update(zip(block.parameters, arguments, strict=True))
        return _Path(None if self.flow.dominates(block, latch) else taken, stored)

    def _select(self, condition: Value, a: Value, b: Value) -> Value:
        return a if a is b else self.space.apply("where", condition, a, b)

    def _choose(self, condition: Value, a: Wide, b: Wide) -> Wide:
        if isinstance(a, Value) and isinstance(b, Value):
            return self._select(condition, a, b)
        if isinstance(a, Value) or isinstance(b, Value) or _COMPARED in (a, b):
            raise Declined
        return totals.choose(self.space, condition, a, b)

    def _run_block(self, block: Block, path: _Path) -> None:
        if not all(isinstance(parameter.type, Scalar) for parameter in block.parameters):
            raise Declined
        for op in block.ops[:-1]:
            self.space.where = op.where
            if op.name == "store":
                path.stored[Access.of(op)] = self._plain(op.operands[1])
            elif op.name == "load":
                self.values[op.result] = path.stored.get(Access.of(op)) or self._read(Access.of(op))
            elif op.name not in ("poll", "anchor"):
                self.values[op.result] = self._compute(op, path.taken)
        if len(block.edges) == 1 or self.flow.loop_of[block].header is block:
            self.paths.update(dict.fromkeys(block.edges, path))
            return
        condition = self._plain(block.terminator.operands[0])
        sides = condition, self.space.apply("logical_not", condition)
        for edge, side in zip(block.edges, sides, strict=True):
            taken = self.space.apply("logical_and", path.taken, side) if path.taken else side
            self.paths[edge] = _Path(taken, path.stored)

    def _read(self, access: Access) -> Value:
        if access not in self.safe:
            raise Declined
        if (view := self.view(access)) is not None:
            return view
        indices = [self.space.spread(self._plain(index)) for index in access.indices]
        return self.space.emit("gather", access.array, *indices)

    def _compute(self, op: Op, taken: Value | None) -> Wide:
        operands = [self._wide(value) for value in op.operands]
        plain = [value for value in operands if isinstance(value, Value)]
        if len(plain) < len(operands):
            return self._accumulate(op, operands)
        if taken and can_warn(op):
            plain = [self._select(taken, value, constant(1, value.dtype)) for value in plain]
        return self.space.apply(op.name, *plain, **op.attrs)

    def _accumulate(self, op: Op, operands: list[Wide]) -> Wide:
        if op.name in ("less", "greater"):
            return _COMPARED
        if op.name == "where" and operands[0] is not _COMPARED:
            return self._choose(self._plain(op.operands[0]), *operands[1:])
        kind, pair = op.name, op.operands
        if op.name == "where":
            kind, pair = totals.LARGEST_FLOAT, totals.raised_to_magnitude(op) or ()
        elif op.name != "subtract" and isinstance(operands[0], Value):
            pair = pair[::-1]
        if len(pair) != 2 or can_warn(op):
            raise Declined
        total = self._wide(pair[0])
        if not isinstance(total, Total) or total is _COMPARED:
            raise Declined
        return totals.extend(self.space, total, kind, self._plain(pair[1]))

    def store(self, stored: dict[Access, Value]) -> None:
        """Write everything, after all else has been read."""
        sources = list(stored.values())
        for n, source in enumerate(sources):
            is_view = isinstance(source.type, Array) and viewed(source) is not source
            if n and is_view and viewed(source) in {viewed(access.array) for access in stored}:
                sources[n] = self.space.apply("cast", source, dtype=source.dtype)
        for access, source in zip(stored, sources, strict=True):
            target = self.view(access)
            assert target is not None
            self.space.ops.append(make("assign", target, source, where=self.space.where))
