"""Widening: runs a nest's body once on arrays. Both arms of a branch run, and `where` chooses."""

from __future__ import annotations

import itertools
from dataclasses import field, replace
from typing import Any, NamedTuple

import numpy as np

from pijit.ir.analysis.control_flow import ControlFlow, Incoming, Loop
from pijit.ir.analysis.induction import Induction
from pijit.ir.builder import constant
from pijit.ir.graph import Block, Const, Edge, Op, Value
from pijit.ir.matching import OPPOSITE, made_by
from pijit.ir.ops import OPS
from pijit.ir.ops.table import quiet
from pijit.ir.traits import can_warn
from pijit.ir.types import BOOL, Array, Scalar
from pijit.passes.vectorise import reductions
from pijit.passes.vectorise.dependences import Access, Dependences
from pijit.passes.vectorise.iteration_space import Space
from pijit.passes.vectorise.nests import Declined, Nest
from pijit.passes.vectorise.overflow import watch_overflow
from pijit.passes.vectorise.reductions import Reduction
from pijit.records import dataclass

IDLE_OPS = ("poll", "anchor", "numpy_if", "trap")
_MODEST = 1e9

# On real numbers these give the same bits for a scalar as for an array, and none warns of ones.
EXACT_OPS = {
    *("add", "subtract", "multiply", "divide", "sqrt", "square", "negative", "absolute", "cast"),
    *("where", "minimum", "maximum", "floor", "ceil", "trunc", "rint", "copysign", "fabs"),
    *("logical_and", "logical_or", "logical_xor", "logical_not", "isnan", "isinf", "isfinite"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"),
    *OPPOSITE,
}


@dataclass(frozen=True)
class _Exceeds:
    """`term > total`, for a running total. It is good only for finding the largest term."""

    term: Value
    reduction: Reduction


Wide = Value | Reduction | _Exceeds
_ALL, _NONE = constant(True), constant(False)


class _Store(NamedTuple):
    """What an element holds in each iteration on a path, and which of those stored it."""

    value: Value
    mask: Value


@dataclass
class _Path:
    """The iterations that come this way, or None for all, and their pending stores."""

    taken: Value | None = None
    stored: dict[Access, _Store] = field(default_factory=dict)


class Widener:
    """`safe` are the accesses that are in range in every iteration, whatever branches it takes."""

    def __init__(
        self, space: Space, flow: ControlFlow, safe: set[Access], dependences: Dependences
    ) -> None:
        self.space, self.nest, self.flow = space, space.nest, flow
        self.safe, self.dependences = safe, dependences
        self.values: dict[Value, Wide] = {}
        self.paths: dict[Edge, _Path] = {}
        # By a value and a mask, the number that the value holds in the lanes outside the mask.
        self.idle: dict[tuple[Value, Value], Any] = {}
        # For each parameter of the innermost header, its value before the nest.
        self.starts = _starts(self.nest)
        self.records: list[_Exceeds] = []

    def run(self) -> list[Value]:
        """Emit all the iterations, and give what the outer header's parameters then hold."""
        for level, loop in enumerate(self.nest.loops):
            self.values.update((p, Reduction(p)) for p in loop.header.parameters)
            self.values[self.nest.inductions[level].index] = self.space.indices(level)
        inner = self.nest.inner
        for block in self.nest.outer.blocks:
            if self.flow.number[block] <= self.flow.number[inner.header]:
                self._run_block(block, _Path())
        path, arguments = self._run_body(inner)
        last = dict(zip(inner.header.parameters, arguments, strict=True))
        for record in self.records:
            final = last.get(record.reduction.parameter)
            if not (isinstance(final, Reduction) and final.term is record.term):
                raise Declined
        finals = iter([self._final(parameter, last[parameter]) for parameter in self.starts])
        self._flush(path)
        outer = self.nest.inductions[0]
        return [
            outer.start if parameter is outer.index else next(finals)
            for parameter in self.nest.outer.header.parameters
        ]

    def _final(self, parameter: Value, last: Wide) -> Value:
        if isinstance(last, Reduction) and last.parameter is parameter:
            return reductions.finish(self.space, last, self.starts[parameter])
        if isinstance(last, Value) and isinstance(last.type, Scalar):
            return last
        raise Declined

    def _wide(self, value: Value) -> Wide:
        return value if self.nest.is_invariant(value) else self.values[value]

    def _plain(self, value: Value) -> Value:
        return _as_value(self._wide(value))

    def _run_body(self, loop: Loop) -> tuple[_Path, list[Wide]]:
        """One iteration after its header: the path to the back edges, and their arguments."""
        for block in loop.blocks[1:]:
            if (owner := self.flow.loop_of[block]) is loop:
                path, arguments = self._merge(self.flow.incoming[block])
                if self.flow.runs_every_iteration(loop, block):
                    path.taken = None
                self.values.update(zip(block.parameters, arguments, strict=True))
                self._run_block(block, path)
            elif owner.header is block and owner.parent is loop:
                path, arguments = self._merge(owner.entries)
                if path.taken:
                    raise Declined
                self._flush(path)
                run = self._unroll if owner in self.nest.unrolled else self._repeat
                run(owner, self.nest.serial[owner], list(map(_as_value, arguments)))
        return self._merge(loop.back_edges)

    def _run_header(self, loop: Loop, values: list[Value]) -> None:
        self.values.update(zip(loop.header.parameters, values, strict=True))
        self._run_block(loop.header, _Path())

    def _unroll(self, loop: Loop, induction: Induction, values: list[Value]) -> None:
        position = loop.header.parameters.index(induction.index)
        for _ in range(induction.trip_count or 0):
            with self.space.iteration(induction.index, values[position]):
                self._run_header(loop, values)
                path, arguments = self._run_body(loop)
                self._flush(path)
            values = list(map(_as_value, arguments))
        self.space.bind(induction.index, values[position])
        self._run_header(loop, values)

    def _repeat(self, loop: Loop, induction: Induction, starts: list[Value]) -> None:
        """Keep a serial loop. What it carries lives in arrays, unless all lanes agree on it."""
        space, parameters = self.space, loop.header.parameters
        shared = [n for n, start in enumerate(starts) if _is_shared(loop, induction, n, start)]
        values = [Value(v.type) if n in shared else self._copy(v) for n, v in enumerate(starts)]
        header, body, after = Block([values[n] for n in shared]), Block(), Block()
        index = _as_scalar(values[parameters.index(induction.index)])
        space.jump(header, *(starts[n] for n in shared))
        space.block = header
        space.bind(induction.index, index)
        self._run_header(loop, values)
        test = space.value(induction.test, index, _as_scalar(self._plain(induction.limit)))
        space.branch(test, Edge(body), Edge(after))
        space.block = body
        with space.iteration(induction.index, index):
            path, arguments = self._run_body(loop)
            ends = list(map(_as_value, arguments))
            changed = [n for n, end in enumerate(ends) if n not in shared and end is not values[n]]
            sources = [self._copy(ends[n]) if ends[n] in values else ends[n] for n in changed]
            self._flush(path)
            for n, source in zip(changed, sources, strict=True):
                space.emit("assign", values[n], source)
        ends[parameters.index(induction.index)] = space.value(
            "add", index, constant(induction.step)
        )
        space.jump(header, *(_as_scalar(ends[n]) for n in shared))
        space.block = after

    def _copy(self, value: Value) -> Value:
        if isinstance(value.type, Array):
            return self.space.apply("cast", value, dtype=value.dtype)
        return self.space.spread(value)

    def _flush(self, path: _Path) -> None:
        for access, (source, mask) in path.stored.items():
            target = self.space.view(access)
            assert target is not None
            if mask is _ALL:
                self.space.emit("assign", target, source)
            else:
                self.space.emit("assign", target, source, mask)
        path.stored = {}

    def _must_follow(self, access: Access, stored: dict[Access, _Store]) -> bool:
        return any(frozenset({access, store}) in self.dependences.ordered for store in stored)

    def _merge(self, incoming: list[Incoming]) -> tuple[_Path, list[Wide]]:
        (_, first), *others = incoming
        taken, stored = self.paths[first].taken, dict(self.paths[first].stored)
        arguments = [self._wide(value) for value in first.arguments]
        for _, edge in others:
            other = self.paths[edge]
            if other.taken is None or taken is None:
                raise Declined
            for access in {**stored, **other.stored}:
                theirs, ours = self._held(access, other.stored), self._held(access, stored)
                value = self._select(other.taken, theirs.value, ours.value)
                stored[access] = _Store(value, self._either(other.taken, theirs, taken, ours))
            if any(self._must_follow(access, stored) for access in stored):
                raise Declined
            pairs = zip(map(self._wide, edge.arguments), arguments, strict=True)
            arguments = [self._choose(other.taken, a, b) for a, b in pairs]
            taken = self.space.apply("logical_or", taken, other.taken)
        return _Path(taken, stored), arguments

    def _held(self, access: Access, stored: dict[Access, _Store]) -> _Store:
        return stored.get(access) or _Store(self._read(access), _NONE)

    def _either(self, first: Value, a: _Store, second: Value, b: _Store) -> Value:
        """The iterations that store an element, given those of two paths and their stores."""
        if a.mask is _ALL and b.mask is _NONE:
            return first
        if a.mask is _NONE and b.mask is _ALL:
            return second
        return self._select(first, a.mask, b.mask)

    def _select(self, condition: Value, a: Value, b: Value) -> Value:
        return a if a is b else self.space.apply("where", condition, a, b)

    def _choose(self, condition: Value, a: Wide, b: Wide) -> Wide:
        if isinstance(a, Reduction) or isinstance(b, Reduction):
            return reductions.choose(
                self.space, condition, _as_reduction(a, b), _as_reduction(b, a)
            )
        return self._select(condition, _as_value(a), _as_value(b))

    def _run_block(self, block: Block, path: _Path) -> None:
        if not all(isinstance(parameter.type, Scalar) for parameter in block.parameters):
            raise Declined
        for op in block.ops[:-1]:
            self.space.where = op.where
            if op.name in ("load", "store") and self._must_follow(Access.of(op), path.stored):
                if path.taken:
                    raise Declined
                self._flush(path)
            if op.name == "store":
                path.stored[Access.of(op)] = _Store(self._plain(op.operands[1]), _ALL)
            elif op.name == "load":
                self.values[op.result] = self._held(Access.of(op), path.stored).value
            elif op.name not in IDLE_OPS:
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
        if (view := self.space.view(access)) is None:
            indices = [self.space.spread(self._plain(index)) for index in access.indices]
            return self.space.value("gather", access.array, *indices)
        # A view would show later stores. The scheduler makes no copy where none is needed.
        is_live = access.array in self.dependences.written and isinstance(view.type, Array)
        return self._copy(view) if is_live else view

    def _compute(self, op: Op, taken: Value | None) -> Wide:
        operands = [self._wide(value) for value in op.operands]
        plain = [value for value in operands if isinstance(value, Value)]
        if len(plain) < len(operands):
            return self._accumulate(op, operands, taken)
        if op.exit:
            tag = self._plain(self.nest.tags[op.result])
            if isinstance(tag, Const) and tag.value:
                return self._warning(op, plain, taken)
            self._warning(op, plain, self.space.apply("logical_and", taken, tag) if taken else tag)
            return self.space.apply(op.name, *plain)
        if can_warn(op) and op.operands[0].dtype.kind != "f":
            return watch_overflow(self.space, op.name, plain, taken)
        if can_warn(op):
            return self._warning(op, plain, taken)
        return self.space.apply(op.name, *plain, **op.attrs)

    def _warning(self, op: Op, operands: list[Value], taken: Value | None) -> Value:
        """The op, which warns only in the lanes that are taken, and means nothing in the rest."""
        attrs = {**op.attrs, "errors": "warn"}
        if not taken:
            return self.space.apply(op.name, *operands, **attrs)
        # The other lanes compute on ones, unless what an operand holds there is known to be safe.
        idle = [v.value if isinstance(v, Const) else self.idle.get((v, taken)) for v in operands]
        if (held := _idle_result(op, idle)) is None:
            held = _idle_result(op, idle := [None] * len(idle))
        operands = [
            self._select(taken, value, constant(1, value.dtype)) if known is None else value
            for value, known in zip(operands, idle, strict=True)
        ]
        result = self.space.apply(op.name, *operands, **attrs)
        self.idle[result, taken] = held
        return result

    def _accumulate(self, op: Op, operands: list[Wide], taken: Value | None) -> Wide:
        if op.name == "where":
            test, chosen, other = operands
            if not isinstance(test, _Exceeds):
                return self._choose(_as_value(test), chosen, other)
            # Among other floats than magnitudes, it would matter whether -0.0 or 0.0 came first.
            is_magnitude = made_by(op.operands[1], "absolute") and chosen is test.term
            if not (is_magnitude and other is test.reduction):
                raise Declined
            return reductions.extend(
                self.space, test.reduction, reductions.LARGEST_FLOAT, test.term
            )
        if len(operands) != 2 or op.exit or (can_warn(op) and op.result.dtype.kind != "f"):
            raise Declined
        reduction, term = operands
        if is_swapped := not isinstance(reduction, Reduction):
            reduction, term = term, reduction
        if not isinstance(reduction, Reduction) or (is_swapped and op.name == "subtract"):
            raise Declined
        if op.name == ("greater" if is_swapped else "less"):
            return _Exceeds(_as_value(term), reduction)
        if isinstance(term, _Exceeds):
            # Some iteration sets a record if and only if some term exceeds the initial value.
            if op.name != "logical_or" or taken or term.reduction.term:
                raise Declined
            self.records.append(term)
            term = self.space.apply("greater", term.term, self._start_of(term.reduction))
        reduction = replace(reduction, warns=reduction.warns or can_warn(op))
        return reductions.extend(self.space, reduction, op.name, _as_value(term))

    def _start_of(self, reduction: Reduction) -> Value:
        if reduction.parameter not in self.starts:
            raise Declined
        return self.starts[reduction.parameter]


def _idle_result(op: Op, numbers: list[Any]) -> Any:
    """The op's result on these numbers, with ones for None, if it is far from any error."""
    pairs = zip(op.operands, numbers, strict=True)
    given = [value.dtype.type(1 if number is None else number) for value, number in pairs]
    with np.errstate(all="ignore"):
        result = OPS[op.name].evaluate(*given, **quiet(op))
    return result if op.result.dtype.kind == "f" and 1 / _MODEST < abs(result) < _MODEST else None


def _is_shared(loop: Loop, induction: Induction, position: int, start: Value) -> bool:
    """Whether a serial loop's parameter is its index, or a flag that every iteration sets."""
    is_set = all(isinstance(edge.arguments[position], Const) for _, edge in loop.back_edges)
    is_index = loop.header.parameters[position] is induction.index
    return isinstance(start.type, Scalar) and (is_index or (is_set and len(loop.back_edges) == 1))


def _as_value(wide: Wide) -> Value:
    if not isinstance(wide, Value):
        raise Declined
    return wide


def _as_scalar(value: Value) -> Value:
    if not isinstance(value.type, Scalar):
        raise Declined
    return value


def _as_reduction(wide: Wide, other: Wide) -> Reduction:
    """One side of a choice whose other side may be the total. To set a flag is to `or` it."""
    if isinstance(wide, Reduction):
        return wide
    if not (isinstance(other, Reduction) and isinstance(wide, Const) and wide.type == BOOL):
        raise Declined
    return Reduction(other.parameter, "logical_or" if wide.value else "logical_and", wide)


def _starts(nest: Nest) -> dict[Value, Value]:
    """Follow each outer parameter but the index in to the innermost loop."""
    found = {}
    entry = nest.outer.entries[0].edge
    for parameter, start in zip(nest.outer.header.parameters, entry.arguments, strict=True):
        if parameter is nest.inductions[0].index:
            continue
        for outer, inner in itertools.pairwise(nest.loops):
            back = outer.next_of(parameter)[0]
            if back not in inner.header.parameters or inner.start_of(back) is not parameter:
                raise Declined
            parameter = back
        found[parameter] = start
    if any(len(loop.header.parameters) != len(found) + 1 for loop in nest.loops):
        raise Declined
    return found
