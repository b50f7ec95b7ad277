"""Sums of products: `einsum`, `tensordot` and their kin."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import string
from typing import Any

from pijit.errors import Reason
from pijit.ir.types import type_of_array
from pijit.library.coercion import (
    as_array,
    as_axes,
    as_tuple,
    emit,
    expect,
    is_sequence,
    only_if,
    quietly,
    static_int,
)
from pijit.library.composite.matrices import diagonal_view
from pijit.library.composite.shared import (
    cast,
    common_size,
    count_of,
    expect_same_shape,
    full_width,
    is_known_as,
    laid_out,
    owned,
    placed,
    promoted,
    reshaped,
    stretched,
    transposed,
    with_axes,
)
from pijit.library.numpy.layouts import miniature, result_order
from pijit.library.numpy.matrix_products import expect_finite
from pijit.library.numpy.views import flat
from pijit.library.operand_types import Tensor
from pijit.library.protocol import Context, Unsupported
from pijit.library.registry import apply, rule
from pijit.library.unpatched_numpy import np
from pijit.records import dataclass

# BLAS wins once each of a product's three extents is at least this.
_BLAS_EXTENT = 8
# What a size that varies is taken to be, and how much a product may outgrow the operands.
_LIKELY_EXTENT, _SPARE_ELEMENTS = 16, 1 << 20
# Testing a sum of so few terms would cost as much as making it.
_FEW_TERMS = 4
# The axes under an ellipsis get labels that no subscript can spell.
_ELLIPSIS_LABELS = string.digits
# In the order of the numbers that may stand for them.
_LETTERS = string.ascii_uppercase + string.ascii_lowercase


@dataclass(frozen=True, eq=False)
class Term:
    """An operand with a distinct label for each axis."""

    array: Any
    labels: str

    def sizes(self, labels: str) -> list[Any]:
        return [self.array.shape[self.labels.index(label)] for label in labels]

    def arranged(self, labels: str) -> Any:
        """The array with its axes in the order of `labels`, and size 1 for those that it lacks."""
        if not self.labels:
            return self.array
        mine = [label for label in labels if label in self.labels]
        array = transposed(self.array, [self.labels.index(label) for label in mine])
        if len(mine) == len(labels):
            return array
        return placed(array, len(labels), [labels.index(label) for label in mine])


def _among(labels: str, others: str, *, wanted: bool = True) -> str:
    return "".join(label for label in dict.fromkeys(labels) if (label in others) is wanted)


def _as_matrices(context: Context, term: Term, *groups: str) -> Any:
    """The term with each group of labels merged into one axis."""
    array = term.arranged("".join(groups))
    if all(len(group) == 1 for group in groups):
        return array
    sizes = [count_of(context, term.sizes(group)) for group in groups]
    # BLAS reads a transposed matrix in place, so that is better than a copy.
    order = [*range(len(groups) - 2), len(groups) - 1, len(groups) - 2]
    turned = term.arranged("".join(groups[k] for k in order))
    if turned.value.array.is_packed_as(range(turned.ndim)):
        return transposed(reshaped(turned, [sizes[k] for k in order]), order)
    return reshaped(array, sizes)


def _contract(context: Context, left: Term, right: Term, kept: str, innermost: str) -> Term:
    """The product of two terms, summed over the labels that they share and that are not kept."""
    shared = _among(left.labels, right.labels)
    batch, summed = _among(shared, kept), _among(shared, kept, wanted=False)
    rows, columns = (_among(term.labels, shared, wanted=False) for term in (left, right))
    extents = [
        math.prod(n if isinstance(n, int) else _BLAS_EXTENT for n in term.sizes(group))
        for term, group in ((left, rows), (left, summed), (right, columns))
    ]
    stretches = any(is_known_as(size, 1) for size in left.sizes(shared) + right.sizes(shared))
    if min(extents) < _BLAS_EXTENT or stretches or left.array.dtype.kind not in "fc":
        # The largest term sets the order of the axes, so that it is read along its memory.
        larger, smaller = sorted((left, right), key=lambda term: -len(term.labels))
        labels = larger.labels + _among(smaller.labels, larger.labels, wanted=False)
        products = apply(context, np.multiply, left.arranged(labels), right.arranged(labels))
        return _summed(context, Term(products, labels), summed)
    expect_same_shape(context, left.sizes(shared), right.sizes(shared))
    if innermost and innermost in rows:  # so that the result need not be transposed
        left, right, rows, columns = right, left, columns, rows
    a = _as_matrices(context, left, *batch, rows, summed)
    b = _as_matrices(context, right, *batch, summed, columns)
    result = emit(context, "matmul", a, b)
    if len(rows + columns) > 2:
        result = reshaped(result, left.sizes(batch + rows) + right.sizes(columns))
    return Term(result, batch + rows + columns)


def _contract_all(context: Context, terms: list[Term], result: str, may_factor: bool) -> Term:
    """The product of the terms, with some of its sums done. `result` is in the order of memory.

    The pair with the smallest product goes first. NumPy keeps no such products, so if one would be
    much larger than the operands and the result, the rest are multiplied as they are summed.
    """
    extents: dict[str, Any] = {}
    for term in terms:
        pairs = zip(term.labels, term.sizes(term.labels), strict=True)
        extents |= {label: n for label, n in pairs if is_known_as(extents.get(label, 1), 1)}
    given = [result, *(term.labels for term in terms)]

    def needed(*done: Term) -> str:
        return result + "".join(term.labels for term in terms if term not in done)

    def left_by(pair: tuple[Term, Term]) -> str:
        return _among(pair[0].labels + pair[1].labels, needed(*pair))

    def likely_size(labels: str) -> int:
        return math.prod(n if isinstance(n := extents[k], int) else _LIKELY_EXTENT for k in labels)

    def size(labels: str) -> Any:
        return math.prod(apply(context, float, extents[label]) for label in labels)

    if may_factor and len(terms) > 1:
        terms = [_summed(context, t, _among(t.labels, needed(t), wanted=False)) for t in terms]
    while len(terms) > 1:
        pair = min(itertools.combinations(terms, 2), key=lambda pair: likely_size(left_by(pair)))
        made = left_by(pair)
        if not (context.is_differentiating or any(set(made) <= set(some) for some in given)):
            if likely_size(made) > _SPARE_ELEMENTS + sum(map(likely_size, given)):
                return _product_of_all(context, terms, extents)
            expect(context, size(made) <= _SPARE_ELEMENTS + sum(map(size, given)), Reason.SHAPE)
        product = _contract(context, *pair, needed(*pair), result[-1:])
        terms = [product, *(term for term in terms if term not in pair)]
    return terms[0]


def _product_of_all(context: Context, terms: list[Term], extents: dict[str, Any]) -> Term:
    """Every factor is stretched first, so that fusion stores no partial product."""
    by_rank = sorted(terms, key=lambda term: -len(term.labels))
    labels = "".join(dict.fromkeys("".join(term.labels for term in by_rank)))
    sizes = [extents[label] for label in labels]
    factors = [
        stretched(context, term.arranged(labels), sizes) if term.labels else term.array
        for term in by_rank
    ]
    return Term(functools.reduce(operator.mul, factors), labels)


def _summed(context: Context, term: Term, labels: str) -> Term:
    if not labels:
        return term
    axes = tuple(sorted(map(term.labels.index, labels)))
    total = emit(context, "reduce", term.array, kind="add", axes=axes)
    return Term(total, _among(term.labels, labels, wanted=False))


def _parse(subscripts: str, ranks: list[int]) -> tuple[list[str], str]:
    """The labels of the operands and of the result, from subscripts that are known to be valid."""
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    spelled = given.split(",")
    hidden = [rank - len(s.replace("...", "")) for s, rank in zip(spelled, ranks, strict=True)]
    only_if(max(hidden) <= len(_ELLIPSIS_LABELS), "this many axes")
    dots = _ELLIPSIS_LABELS[: max(hidden)]
    if not arrow:
        result = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    inputs = [s.replace("...", dots[len(dots) - n :]) for s, n in zip(spelled, hidden, strict=True)]
    return inputs, result.replace("...", dots)


def _term(context: Context, array: Tensor, labels: str, may_copy: bool = False) -> Term:
    if not labels:
        return Term(emit(context, "load", array), labels)
    if len(set(labels)) == len(labels):
        return Term(array, labels)
    if len(labels) == 2:
        common_size(context, *array.shape)
        return Term(diagonal_view(context, array), labels[0])
    only_if(may_copy, "a diagonal of more than two axes")
    distinct, sizes = _among(labels, labels), dict[str, Any]()
    for label, size in zip(labels, array.shape, strict=True):
        sizes[label] = common_size(context, sizes.get(label, size), size)
    counts = {label: Term(emit(context, "iota", n), label) for label, n in sizes.items()}
    return Term(array[tuple(counts[label].arranged(distinct) for label in labels)], distinct)


def _spelled(context: Context, given: tuple[Any, ...]) -> tuple[Any, ...]:
    """The subscripts and the operands of a call that gives each operand a list of its labels."""

    def letters(labels: Any) -> str:
        only_if(is_sequence(labels), "this form of einsum")
        numbers = [None if label is ... else static_int(context, label) for label in labels]
        only_if(all(n is None or 0 <= n < len(_LETTERS) for n in numbers), "these labels")
        return "".join("..." if n is None else _LETTERS[n] for n in numbers)

    pairs = len(given) // 2
    inputs = ",".join(map(letters, given[1 : 2 * pairs : 2]))
    result = f"->{letters(given[-1])}" if len(given) % 2 else ""
    return inputs + result, *given[: 2 * pairs : 2]


def _term_count(arrays: list[Tensor], inputs: list[str], result: str) -> float:
    """How many terms go into each element of the result, or infinity if that is not known."""
    summed = {
        label: math.inf if size is None else size
        for array, labels in zip(arrays, inputs, strict=True)
        for label, size in zip(labels, array.value.array.shape, strict=True)
        if label not in result and size != 1
    }
    return math.prod(summed.values())


@rule(np.einsum)
def einsum(context: Context, subscripts: Any, /, *operands: Any, optimize: Any = False) -> Any:
    if isinstance(subscripts, Tensor):
        subscripts, *given = _spelled(context, (subscripts, *operands))
        operands = tuple(given)
    only_if(type(subscripts) is str and optimize is False and operands, "this form of einsum")
    arrays = [as_array(context, operand) for operand in operands]
    dtype = promoted(context, *arrays)
    only_if(dtype.kind != "b", "booleans")
    # NumPy itself validates the subscripts and shows how it lays the result out.
    try:
        model = np.einsum(subscripts, *(miniature(context, array.value) for array in arrays))
    except ValueError as error:
        raise Unsupported(str(error)) from None
    inputs, result = _parse(subscripts, [array.ndim for array in arrays])
    if len(arrays) == 1 and set(inputs[0]) == set(result):
        # With nothing to multiply or add, NumPy gives a view.
        only_if(result, "an array with no axes")
        term = _term(context, arrays[0], inputs[0])
        return term.array.transpose([term.labels.index(label) for label in result])
    order = type_of_array(np.asarray(model)).order
    is_tested = len(arrays) > 2 or _term_count(arrays, inputs, result) > _FEW_TERMS
    with quietly(context):
        terms = [
            _term(context, cast(array, dtype), labels, context.is_differentiating)
            for array, labels in zip(arrays, inputs, strict=True)
        ]
        term = _contract_all(context, terms, "".join(result[k] for k in order), is_tested)
        term = _summed(context, term, _among(term.labels, result, wanted=False))
        if dtype.kind in "fc" and term.array.value.op.name == "multiply":
            # Even a lone term is added to a positive zero.
            term = Term(term.array + 0, term.labels)
    sums = owned(term.arranged(result), order)
    if is_tested:
        expect_finite(context, sums)
    return sums


@rule(np.tensordot)
def tensordot(context: Context, a: Any, b: Any, axes: Any = 2) -> Any:
    left, right = with_axes(context, a), with_axes(context, b)
    if not is_sequence(axes):
        count = static_int(context, full_width(context, axes))
        only_if(0 <= count <= min(left.ndim, right.ndim), "this number of axes")
        axes = tuple(range(-count, 0)), tuple(range(count))
    only_if(len(axes) == 2, "axes that are not a pair")
    mine = as_axes(context, as_tuple(axes[0]), left.ndim)
    theirs = as_axes(context, as_tuple(axes[1]), right.ndim)
    only_if(len(mine) == len(theirs), "unequal numbers of axes")
    first = Term(left, string.ascii_letters[: left.ndim])
    second = Term(right, string.ascii_letters[: right.ndim])
    inner = "".join(first.labels[k] for k in mine), "".join(second.labels[k] for k in theirs)
    expect_same_shape(context, first.sizes(inner[0]), second.sizes(inner[1]))
    rows = _among(first.labels, inner[0], wanted=False)
    columns = _among(second.labels, inner[1], wanted=False)
    matrices = _as_matrices(context, first, rows, inner[0])
    result = apply(context, np.dot, matrices, _as_matrices(context, second, inner[1], columns))
    return reshaped(result, first.sizes(rows) + second.sizes(columns))


@rule(np.vdot)
def vdot(context: Context, a: Any, b: Any, /) -> Any:
    left, right = flat(context, a), flat(context, b)
    with quietly(context):
        left = np.conjugate(left) if left.dtype.kind == "c" else left
        total = apply(context, np.dot, left, right)
    expect_finite(context, total)
    return total


@rule(np.vecdot, np.linalg.vecdot)
def vecdot(context: Context, x1: Any, x2: Any, /) -> Any:
    left, right = with_axes(context, x1), with_axes(context, x2)
    only_if(promoted(context, left, right).kind == "f", "numbers that are not real floats")
    common_size(context, left.shape[-1], right.shape[-1])
    total = (left * right).sum(-1)
    return laid_out(total, result_order(context, [left.value, right.value], total.ndim, core=1))
