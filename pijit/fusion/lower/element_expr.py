"""An array's element as an expression of its indices, through views and inlined ops."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence

from pijit.fusion.lower.forms import (
    UNROLLED_TERMS,
    Form,
    moving_axes,
    reduced_axes,
    removed_axes,
    sums_windows,
)
from pijit.fusion.lower.index_maps import Sizes, flat_index, locate
from pijit.fusion.lower.thresholds import without_root
from pijit.ir.graph import Op, Value
from pijit.ir.kernel import expr as nodes
from pijit.ir.kernel.expr import AXES, FALSE, FOLD_AXIS, TRUE, ZERO, Kind, Node
from pijit.ir.ops import OPS
from pijit.ir.traits import can_warn
from pijit.ir.types import BOOL, INT, Array

Indices = Sequence[Node]


def every_index(shape: Sequence[int | None]) -> Iterator[tuple[Node, ...]]:
    """The indices, as constants, of each element of a static shape."""
    return itertools.product(*(map(nodes.constant, range(size or 0)) for size in shape))


def errors_of(op: Op) -> str:
    return str(op.attrs.get("errors", "ignore"))


def kind_of(op: Op) -> str:
    """The ufunc, or the arg function, that a reduction combines its terms with."""
    return "add" if op.name == "matmul" else str(op.attrs["kind"])


class ElementBuilder:
    """Builds the expressions of a loop nest with these extents, and adds their ops to `used`."""

    def __init__(
        self, inlined: Mapping[Op, Form], sizes: Sizes, extents: Sequence[Node], used: set[Op]
    ) -> None:
        self.sizes, self._inlined, self._used = sizes, inlined, used
        self._extents = dict(zip(AXES, extents, strict=False))
        self._known: dict[tuple[Value, tuple[Node, ...], Node | None], Node] = {}

    def at(self, value: Value, indices: Indices, guard: Node | None = None) -> Node:
        """One element of an array. A scalar stands for every element."""
        if not isinstance(value.type, Array):
            return nodes.scalar(value)
        base, indices = locate(value, indices)
        if base.op is None or base.op not in self._inlined:
            return nodes.load(base, indices, guard)
        key = base, indices, guard
        if key not in self._known:
            self._known[key] = self.computed(base.op, self._inlined[base.op], indices, guard)
        return self._known[key]

    def computed(self, op: Op, form: Form, indices: Indices, guard: Node | None = None) -> Node:
        """One element of the result of an op whose form is an expression."""
        self._used.add(op)
        if form is not Form.MAP:
            return self._reduced(op, form, indices, guard)
        if OPS[op.name].elementwise:
            args = [self.at(operand, indices, guard) for operand in op.operands]
            attrs = {key: item for key, item in op.attrs.items() if key not in ("order", "dtype")}
            if op.name == "masked":
                guard = nodes.both(guard, args.pop(0))
            if can_warn(op):
                guard = self._if_filled(op.result, indices, args, guard)
            name = attrs.pop("op", op.name)
            return without_root(nodes.apply(name, op.result.dtype, *args, guard=guard, **attrs))
        first = op.operands[0]
        match op.name:
            case "full":
                return nodes.scalar(first)
            case "iota":
                return indices[0]
            case "pack":
                return self._packed(op, indices)
            case "searchsorted":
                key = self.at(op.operands[1], indices, guard)
                return nodes.search(first, op.attrs.get("side", "left"), key)
            case "gather":
                rank = op.operands[1].array.ndim
                picks = [self.at(index, indices[:rank], guard) for index in op.operands[1:]]
                return self.at(first, [*picks, *indices[rank:]], guard)
        return self._concatenated(op, list(indices), guard)

    def _if_filled(
        self, array: Value, indices: Indices, args: Sequence[Node], guard: Node | None
    ) -> Node | None:
        """A loop-invariant op is hoisted, and must not warn if that loop is empty."""
        moved = functools.reduce(operator.or_, (arg.axes for arg in args))
        for axis, (index, size) in enumerate(zip(indices, array.array.shape, strict=True)):
            if size == 0 or (size is None and index.axes and not index.axes & moved):
                guard = nodes.both(guard, self._less(ZERO, self.sizes.of(array, axis)))
        return guard

    def _less(self, left: Node, right: Node) -> Node:
        """Whether one index is below another, as a constant where the loops' extents settle it."""
        if span := nodes.span(nodes.subtract(right, left), self._extents):
            low, high = span
            if low.number is not None and low.number > 0:
                return TRUE
            if high.number is not None and high.number <= 0:
                return FALSE
        return nodes.compare("less", left, right)

    def _packed(self, op: Op, indices: Indices) -> Node:
        flat = flat_index(op.result, indices, range(len(indices)))
        items = [nodes.scalar(operand) for operand in op.operands]
        if flat.number is not None:
            return items[flat.number % len(items)]  # under a guard it may be out of range
        tests = [self._less(flat, nodes.constant(end)) for end in range(1, len(items))]
        return _first_true([*tests, TRUE], items)

    def _concatenated(self, op: Op, indices: list[Node], guard: Node | None) -> Node:
        axis, start = op.attrs["axis"], ZERO
        index, cases = indices[axis], []
        after = guard
        for place, piece in enumerate(op.operands[1:], start=2):
            end = nodes.add(start, self.sizes.of(piece, axis))
            is_inside = TRUE if place == len(op.operands) else self._less(index, end)
            if is_inside is not FALSE:
                indices[axis] = nodes.subtract(index, start)
                cases.append((is_inside, self.at(piece, indices, nodes.both(after, is_inside))))
                if is_inside is TRUE:
                    break
                after = nodes.both(guard, nodes.apply("logical_not", BOOL.dtype, is_inside))
            start = end
        if self._picks_rows(cases):
            # The choice is made on the index, so the load needs no mask of its own.
            columns = zip(*(element.args for _, element in cases), strict=True)
            picks = [_first_true([test for test, _ in cases], column) for column in columns]
            return nodes.load(cases[0][1].data, picks, guard)
        return _first_true(*zip(*cases, strict=True))

    def _picks_rows(self, cases: list[tuple[Node, Node]]) -> bool:
        """Whether all cases load one array, and the innermost loop does not bear on the choice."""
        first, inner = cases[0][1], max(len(self._extents) - 1, 0)
        for test, element in cases:
            if element.kind is not Kind.LOAD or element.data is not first.data:
                return False
            pairs = zip(element.args, first.args, strict=True)
            differing = [index for pair in pairs if pair[0] is not pair[1] for index in pair]
            if any(node.axes >> inner for node in (test, *differing)):
                return False
        return len(cases) > 1

    def term(self, op: Op, kept: Indices, iterations: Indices, guard: Node | None = None) -> Node:
        """What a reduction combines into one element, at these indices of its reduced axes."""
        self._used.add(op)
        if op.name == "matmul":
            return self._product(op, list(kept), iterations[0] if iterations else ZERO, guard)
        source, removed = op.operands[0], removed_axes(op)
        moving, rest = dict(zip(reduced_axes(op), iterations, strict=True)), iter(kept)
        at = [moving.get(a, ZERO) if a in removed else next(rest) for a in range(source.array.ndim)]
        return self.at(source, at, guard)

    def _product(self, op: Op, kept: list[Node], iteration: Node, guard: Node | None) -> Node:
        left, right = op.operands
        column = [kept.pop()] if right.array.ndim > 1 else []
        stack = kept[: max(right.array.ndim - 2, 0)]
        first = self.at(left, [*kept, iteration], guard)
        second = self.at(right, [*stack, iteration, *column], guard)
        return nodes.apply("multiply", left.dtype, first, second, guard=guard, errors=errors_of(op))

    def _summed_in_groups(self, op: Op, count: Node, indices: Indices, guard: Node | None) -> Node:
        """Each iteration adds up several terms as a tree, which shortens the loop-carried path."""

        def term(iteration: Node) -> Node:
            return self.term(op, indices, [iteration], guard)

        def summed(count: Node, value: Node) -> Node:
            return nodes.fold("add", count, value, errors_of(op), guard)

        if count.number is None:
            width = nodes.constant(UNROLLED_TERMS)
            iterations = nodes.apply("floor_divide", INT.dtype, count, width)
        else:
            iterations = nodes.constant(count.number // UNROLLED_TERMS)
        first, done = (nodes.linear([(n, UNROLLED_TERMS)]) for n in (FOLD_AXIS, iterations))
        group = [term(nodes.add(first, nodes.constant(n))) for n in range(UNROLLED_TERMS)]
        sums = [summed(iterations, combined(op, group, guard, pairwise=True))]
        if (left := nodes.subtract(count, done)).number is None:
            sums.append(summed(left, term(nodes.add(done, FOLD_AXIS))))
        sums += [term(nodes.add(done, nodes.constant(n))) for n in range(left.number or 0)]
        return combined(op, sums, guard)

    def _reduced(self, op: Op, form: Form, indices: Indices, guard: Node | None) -> Node:
        source, axes = op.operands[0], reduced_axes(op)
        if form is Form.LOOPED:
            count = self.sizes.of(source, axes[0])
            if kind_of(op) == "add" and sums_windows(op):
                return self._summed_in_groups(op, count, indices, guard)
            term = self.term(op, indices, [FOLD_AXIS], guard)
            return nodes.fold(kind_of(op), count, term, errors_of(op), guard)
        shape = [source.array.shape[axis] for axis in axes]
        terms = [self.term(op, indices, at, guard) for at in every_index(shape)]
        if op.name == "argreduce":
            return _best_position(terms, op.attrs["kind"])
        start = nodes.identity(kind_of(op), source.dtype)
        is_pairwise = axes[-1:] == moving_axes(source.array)[-1:] and kind_of(op) == "add"
        total = combined(op, terms, guard, is_pairwise) if terms else start
        # NumPy's sums start from +0.0, and so never give -0.0.
        is_signed = kind_of(op) == "add" and source.dtype.kind in "fc"
        return nodes.apply("add", source.dtype, total, start) if is_signed else total


def _first_true(tests: Sequence[Node], values: Sequence[Node]) -> Node:
    """The value of the first test that holds. The last always does."""
    chosen = values[-1]
    for test, value in zip(tests[-2::-1], values[-2::-1], strict=True):
        chosen = value if value is chosen else nodes.choose(test, value, chosen)
    return chosen


def combined(op: Op, terms: list[Node], guard: Node | None = None, pairwise: bool = False) -> Node:
    """Some terms of a reduction as one, in order or else as NumPy pairs them up."""

    def join(left: Node, right: Node) -> Node:
        return nodes.apply(kind_of(op), left.dtype, left, right, guard=guard, errors=errors_of(op))

    if pairwise and len(terms) >= UNROLLED_TERMS:
        whole = len(terms) - len(terms) % UNROLLED_TERMS
        sums = [
            functools.reduce(join, terms[n:whole:UNROLLED_TERMS]) for n in range(UNROLLED_TERMS)
        ]
        while len(sums) > 1:
            sums = list(map(join, sums[::2], sums[1::2]))
        terms = sums + terms[whole:]
    return functools.reduce(join, terms)


def _best_position(terms: list[Node], kind: str) -> Node:
    """The first of the greatest or least terms, or the first NaN."""
    best, position = terms[0], ZERO
    for iteration, term in enumerate(terms[1:], start=1):
        holds = nodes.compare("greater_equal" if kind == "argmax" else "less_equal", best, term)
        if term.dtype.kind == "f":
            holds = nodes.compare("logical_or", holds, nodes.apply("isnan", BOOL.dtype, best))
        best = nodes.choose(holds, best, term)
        position = nodes.choose(holds, position, nodes.constant(iteration))
    return position
