"""Transposition rules: one for each linear op that a JVP rule can emit.

Complex numbers count as pairs of reals, so a product's transpose takes the conjugate.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pijit.autodiff.backward.cotangents import Adjoints
from pijit.autodiff.regions import element_count
from pijit.autodiff.singularities import Guard, guarded
from pijit.ir.builder import constant
from pijit.ir.edit import copy_graph
from pijit.ir.graph import Op, Value
from pijit.ir.ops.derivatives import custom_parts, packed
from pijit.ir.terms import Term, is_array, where
from pijit.ir.types import COMPLEX, INT, Array, Type
from pijit.records import dataclass


@dataclass(frozen=True)
class Step:
    """A linear op to transpose."""

    op: Op
    adjoints: Adjoints
    guard: Guard | None

    def primal(self, value: Value) -> Term:
        return self.adjoints.recall(value)

    def is_linear(self, value: Value) -> bool:
        return value in self.adjoints.recall.forward.linear

    def guarded(self, product: Term, g: Term, factor: Term) -> Term:
        assert self.guard
        return guarded(self.op, self.guard, product, g, factor)

    def dense(self, g: Term) -> Term:
        """The result's cotangent as an array, if the result is one."""
        like = self.op.result
        if is_array(g.value) or not is_array(like):
            return g
        return g.filled(self.adjoints.recall.sizes(like), like.array.order)

    def add(self, value: Value, g: Term) -> None:
        """Pass on a cotangent of the result's shape. A scalar operand stood for every element."""
        if self.is_linear(value):
            self.adjoints.add(value, g if is_array(value) else self.dense(g).sum())


Rule = Callable[[Step, Term], None]


def _multiply(step: Step, g: Term) -> None:
    tangent, factor = step.op.operands
    if not step.is_linear(tangent):
        tangent, factor = factor, tangent
    known = step.primal(factor).conj()
    step.add(tangent, known.copy() if g.number == 1 else step.guarded(g * known, g, known))


def _divide(step: Step, g: Term) -> None:
    tangent, divisor = step.op.operands
    known = step.primal(divisor).conj()
    step.add(tangent, step.guarded(g / known, g, known))


def _add(step: Step, g: Term) -> None:
    first, second = step.op.operands
    step.add(first, g)
    step.add(second, g if step.op.name == "add" else -g)


def _where(step: Step, g: Term) -> None:
    condition, chosen, other = step.op.operands
    if step.is_linear(chosen):
        step.add(chosen, where(step.primal(condition), g, 0))
    if step.is_linear(other):
        step.add(other, where(step.primal(condition), 0, g))


def _unary(transpose: Callable[[Term, Any], Term]) -> Rule:
    return lambda step, g: step.add(step.op.operands[0], transpose(g, step.op.operands[0].dtype))


def _cast(g: Term, dtype: Any) -> Term:
    return (g if dtype.kind == "c" else g.real).astype(dtype)


def _pack(step: Step, g: Term) -> None:
    for indices, item in zip(np.ndindex(*step.op.attrs["shape"]), step.op.operands, strict=True):
        if step.is_linear(item):
            step.adjoints.add(item, g.emitter.term("load", g, *indices) if is_array(g.value) else g)


def _concatenate(step: Step, g: Term) -> None:
    axis, start = step.op.attrs["axis"], g.emitter.wrap(constant(0))
    for part in step.op.operands[1:]:
        length = step.adjoints.recall.sizes(part)[axis]
        step.adjoints.add(part, g.slice(axis, start, length) if is_array(g.value) else g)
        start = start + length


def _reduce(step: Step, g: Term) -> None:
    (array,) = step.op.operands
    kept = [axis for axis in range(array.array.ndim) if axis not in step.op.attrs["axes"]]
    sizes = step.adjoints.recall.sizes(array) if is_array(g.value) else []
    step.adjoints.add(array, g.spread(sizes, kept))


def _scan(step: Step, g: Term) -> None:
    axis = step.op.attrs["axis"]
    sums = g.emitter.term("scan", step.dense(g).flipped(axis), kind="add", axis=axis)
    step.adjoints.add(step.op.operands[0], sums.flipped(axis))


def _load(step: Step, g: Term) -> None:
    array, *indices = step.op.operands
    emitter, at = g.emitter, [*map(step.primal, indices)]
    with step.adjoints.target(array) as place:
        emitter.do("store", place, emitter.term("load", place, *at) + g, *at)


def _gather(step: Step, g: Term) -> None:
    array, *indices = step.op.operands
    at = [*map(step.primal, indices)]
    if step.op.name == "compress":
        at = [g.emitter.term("compress", g.emitter.term("iota", at[0].sizes[0]), *at)]
    with step.adjoints.target(array) as place:
        g.emitter.do("scatter", place, g, *at, kind="add")


def _matmul(step: Step, g: Term) -> None:
    (left, right), emitter = step.op.operands, g.emitter
    is_left = step.is_linear(left)
    tangent, other = (left, right) if is_left else (right, left)
    known, g = step.primal(other).conj(), step.dense(g)
    if known.ndim == 1 and tangent.array.ndim == 1:
        share = step.guarded(g * known, g, known)
    elif known.ndim == 1:
        share = emitter.outer(g, known) if is_left else emitter.outer(known, g)
        if not is_left and share.ndim > 2:
            share = share.transpose([*range(1, share.ndim - 1), 0, share.ndim - 1])
    elif tangent.array.ndim == 1 and known.ndim > 2:
        over = [a for a in range(known.ndim) if a != known.ndim - (2 if is_left else 1)]
        share = (known * g.spread(known.sizes, over)).sum(over)
    elif tangent.array.ndim == 1:
        share = known @ g if is_left else g @ known
    else:
        share = g @ known.T if is_left else known.T @ g
    step.adjoints.add(tangent, share)


def _solve(step: Step, g: Term) -> None:
    matrix, right = step.op.operands
    step.adjoints.add(right, g.emitter.solve(step.primal(matrix).T.conj(), step.dense(g)))


def _fourier(step: Step, g: Term) -> None:
    """The adjoint of a transform is the opposite one."""
    (vector, factor, length), name = step.op.operands, step.op.attrs["name"]
    emitter, (size,), g = g.emitter, step.adjoints.recall.sizes(vector), step.dense(g)
    count = step.primal(length)
    if name.startswith("rfft"):
        count = 2 * count - (2 if name.endswith("even") else 1)
    opposite = "fft" if name.startswith("i") else "ifft"
    share = emitter.term(
        "fourier", g.astype(COMPLEX.dtype), step.primal(factor), count, name=opposite
    )
    if name == "irfft":
        # Each coefficient stands for its mirror image too.
        twice = 2 * emitter.term("iota", count)
        share = where(
            twice > count, 0, where(twice.equals(0) | twice.equals(count), share, 2 * share)
        )
    kept = emitter.apply("minimum", count, size)
    with step.adjoints.target(vector) as place:
        part = place.slice(0, 0, kept)
        emitter.do("assign", part, part + _cast(share.slice(0, 0, kept), vector.dtype))


def _linear(step: Step, g: Term) -> None:
    array, given = step.op.operands[0], [step.primal(v).value for v in step.op.operands[2:]]
    adjoint, sizes = step.op.attrs["map"].transposed(), step.adjoints.recall.sizes(array)
    step.adjoints.add(array, adjoint.emit(g.emitter, step.dense(g), sizes, given))


# Rules for ops that give one value. Each takes that value's cotangent, which is not zero.
RULES: dict[str, Rule] = {
    "add": _add,
    "subtract": _add,
    "multiply": _multiply,
    "divide": _divide,
    "where": _where,
    "negative": _unary(lambda g, _: -g),
    "conjugate": _unary(lambda g, _: g.conj()),
    "cast": _unary(_cast),
    "real": _unary(lambda g, dtype: g.astype(dtype)),
    "imag": _unary(lambda g, dtype: g.astype(dtype) * 1j),
    "full": _unary(lambda g, _: g),
    "pack": _pack,
    "concatenate": _concatenate,
    "reduce": _reduce,
    "scan": _scan,
    "load": _load,
    "gather": _gather,
    "compress": _gather,
    "matmul": _matmul,
    "linalg": _solve,
    "linear": _linear,
    "fourier": _fourier,
}


def _store(step: Step) -> None:
    array, source, *indices = step.op.operands
    if place := step.adjoints.current(array):
        emitter, at = place.emitter, [*map(step.primal, indices)]
        step.adjoints.add(source, emitter.term("load", place, *at))
        emitter.do("store", place, emitter.number(0, place.dtype), *at)


def _assign(step: Step) -> None:
    target, source = step.op.operands
    g = step.adjoints.overwrite(target)
    if g and step.is_linear(source) and not is_array(source):
        g = g.filled(step.adjoints.recall.sizes(target)).sum()
    step.adjoints.add(source, g)


def _are_distinct(indices: list[Value]) -> bool:
    """Whether one of the index arrays is a count, or a selection from one."""
    for index in indices:
        while index.op and index.op.name == "compress":
            index = index.op.operands[0]
        if index.op and index.op.name == "iota":
            return True
    return False


def _last_writers(place: Term, at: list[Term]) -> Term:
    """For each write of a scatter, whether no later one goes to the same element."""
    emitter, sizes = place.emitter, at[0].sizes
    numbers = emitter.term("iota", element_count(emitter, sizes)).reshape(sizes)
    writers = emitter.term("empty", *place.sizes[: len(at)], dtype=INT.dtype)
    emitter.do("scatter", writers, numbers, *at)
    return emitter.term("gather", writers, *at).equals(numbers)


def _scatter(step: Step) -> None:
    target, source, *indices = step.op.operands
    if (place := step.adjoints.current(target)) is None:
        return
    emitter, at = place.emitter, [*map(step.primal, indices)]
    overwrites = not step.op.attrs.get("kind")
    if step.is_linear(source):
        g = emitter.term("gather", place, *at)
        if overwrites and not _are_distinct(indices):
            g = where(_last_writers(place, at).spread(g.sizes, range(at[0].ndim)), g, 0)
        step.adjoints.add(source, g if is_array(source) else g.sum())
    if overwrites:
        emitter.do("scatter", place, emitter.number(0, place.dtype), *at)


@dataclass(frozen=True)
class _Coerced:
    """Calls a custom rule, and gives each cotangent the type that native code expects."""

    adapt: Callable[..., Any]
    types: tuple[Type, ...]
    __name__ = "the backward rule of a custom_vjp"

    def __call__(self, rule: Any, residuals: Any, *values: Any) -> tuple[Any, ...]:
        split = len(values) - len(self.types)
        found = self.adapt(rule, residuals, values[:split], values[split:])
        return tuple(map(self._coerced, found, self.types))

    def _coerced(self, g: Any, type: Any) -> Any:
        if not isinstance(type, Array):
            return type.dtype.type(g)
        ranked = np.array(np.transpose(g, type.order), type.dtype, order="C")
        return ranked.transpose(np.argsort(type.order))


def _custom(step: Step) -> None:
    op, adjoints, recall = step.op, step.adjoints, step.adjoints.recall
    emitter, (_, arguments, kept) = adjoints.emitter, custom_parts(op)
    found = [adjoints.take(result) for result in op.results]
    if not any(found):
        return
    cotangents = []
    for result, g in zip(op.results, found, strict=True):
        whole = g or emitter.number(0, result.dtype)
        cotangents.append(whole.filled(recall.sizes(result)).copy() if is_array(result) else whole)
    shapes = [
        emitter.value("make_tuple", *map(emitter.boxed, recall.sizes(v) if is_array(v) else []))
        for v in arguments
    ]
    types = tuple(packed(value.type) for value in arguments)
    (rule, saved), adapt = map(step.primal, op.operands[:2]), op.attrs["adapt"]
    cotangents = [g.conj() for g in cotangents]
    called = emitter.call(_Coerced(adapt, types), rule, saved, *cotangents, *shapes, pure=False)
    shares = [
        emitter.unboxed(emitter.value("object_item", called, constant(position)), type)
        for position, type in enumerate(types)
    ]
    is_nested = sum(other.name == "derive" for other in recall.forward.graph.ops()) > 1
    if is_nested and getattr(adapt, "vjp", None):
        everything = emitter.value("make_tuple", *map(emitter.boxed, (saved, *cotangents)))
        operands = rule, everything, *shares, *map(step.primal, kept), *cotangents
        shares = emitter.do("custom", *operands, count=len(shares), kept=0, adapt=adapt.pull_back)
    for argument, share in zip(arguments, shares, strict=True):
        adjoints.add(argument, share.conj())


def _invoke(step: Step) -> None:
    op, adjoints, emitter = step.op, step.adjoints, step.adjoints.emitter
    stub, count = op.attrs["backward"], op.attrs["count"]
    found = [adjoints.take(result) for result in op.results]
    if not any(found):
        return
    given = []
    for result, g, like in zip(op.results, found, stub.inputs, strict=False):
        whole = g or emitter.number(0, result.dtype)
        if is_array(result):
            whole = whole.filled(adjoints.recall.sizes(result), like.array.order)
        given.append(emitter.conform(whole.conj(), like).value)
    given += [step.primal(value).value for value in op.operands[count:]]
    (block,) = copy_graph(stub, dict(zip(stub.inputs, given, strict=True)))
    for each in block.ops[:-1]:
        each.where = each.where or op.where
        emitter.block.ops.append(each)
    for tangent, share in zip(op.operands, block.terminator.operands, strict=False):
        adjoints.add(tangent, emitter.wrap(share).conj())


# Rules for the other ops, which take what they need themselves.
EFFECTS: dict[str, Callable[[Step], None]] = {
    "store": _store,
    "assign": _assign,
    "scatter": _scatter,
    "custom": _custom,
    "invoke_linear": _invoke,
}
