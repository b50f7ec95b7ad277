"""Forward rules: how each op's tangent is made from its operands', by ops that are linear in them.

A rule takes the linearizer and the op, and gives the result's tangent, or None for zero. It raises
NotImplementedError for a form that has no derivative here.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from pijit.autodiff.listed import listed_call, tangent_of
from pijit.autodiff.partials import PARTIALS, name_of
from pijit.autodiff.terms import Term, total, where
from pijit.ir.graph import Op
from pijit.ir.ops import OPS

if TYPE_CHECKING:
    from pijit.autodiff.forward import Linearizer

Rule = Callable[["Linearizer", Op], Term | None]

EXTREMES = ("maximum", "minimum", "fmax", "fmin")


def quiet(op: Op) -> dict[str, Any]:
    """The op's attributes, for a copy that reports no errors."""
    return {key: value for key, value in op.attrs.items() if key != "errors"}


def _elementwise(f: Linearizer, op: Op) -> Term | None:
    if name_of(op) not in PARTIALS:
        raise NotImplementedError
    operands, result = [*map(f.wrap, op.operands)], f.wrap(op.result)
    tangents = [*map(f.tangent, op.operands)]
    if op.name == "subtract" and all(tangents):
        return f.term("subtract", *tangents)
    if op.name == "where" and all(tangents[1:]):
        return f.term("where", operands[0], *tangents[1:])
    if op.name == "multiply" and op.operands[0] is op.operands[1] and tangents[0]:
        return tangents[0] * (operands[0] + operands[0])
    f.uses_libm = op.name == "libm"
    shares = []
    for tangent, partial in zip(tangents, PARTIALS[name_of(op)], strict=True):
        if tangent and not partial:
            raise NotImplementedError
        if tangent and partial:
            shares.append(partial(tangent, result, *operands))
    f.uses_libm = False
    return total(shares)


def _linear_in(positions: slice) -> Rule:
    """For an op that is linear in these operands together."""

    def rule(f: Linearizer, op: Op) -> Term | None:
        operands = list(op.operands)
        operands[positions] = [f.tangent_or_zero(value).value for value in operands[positions]]
        results = f.do(op.name, *operands, **quiet(op))
        return results[0] if results else None

    return rule


_FIRST = _linear_in(slice(1))


def _write(f: Linearizer, op: Op) -> None:
    target, source, *indices = op.operands
    kind, change = op.attrs.get("kind", ""), f.tangent(source)
    if kind not in ("", "add", "subtract"):
        raise NotImplementedError
    if kind and change:
        signed = change if kind == "add" else -change
        f.do("scatter", f.tangent_or_zero(target), signed, *indices, kind="add")
    elif not kind:
        f.do(op.name, f.tangent_or_zero(target), change or f.number(0, target.dtype), *indices)


def _reduce(f: Linearizer, op: Op) -> Term | None:
    if op.attrs["kind"] == "add":
        return _FIRST(f, op)
    if op.attrs["kind"] not in EXTREMES:
        raise NotImplementedError
    array, axes = f.wrap(op.operands[0]), op.attrs["axes"]
    kept = [axis for axis in range(array.ndim) if axis not in axes]
    # Elements that tie share the derivative.
    is_chosen = array.equals(f.wrap(op.result).spread(array.sizes, kept))
    chosen = where(is_chosen, f.tangent_or_zero(array.value), 0)
    return chosen.sum(axes) * (1 / is_chosen.astype(array.dtype).sum(axes))


def _scan(f: Linearizer, op: Op) -> Term | None:
    if op.attrs["kind"] != "add":
        raise NotImplementedError
    return _FIRST(f, op)


def _matmul(f: Linearizer, op: Op) -> Term | None:
    left, right = map(f.wrap, op.operands)
    of_left, of_right = map(f.tangent, op.operands)
    return total([of_left and of_left @ right, of_right and left @ of_right])


def _solve(f: Linearizer, op: Op) -> Term | None:
    of_matrix, of_right = map(f.tangent, op.operands)
    change = total([of_right, of_matrix and of_matrix @ -f.wrap(op.result)])
    return change and f.solve(f.wrap(op.operands[0]), change)


def _inv(f: Linearizer, op: Op) -> Term:
    inverse = f.wrap(op.result)
    return -(inverse @ f.tangent_or_zero(op.operands[0]) @ inverse)


def _det(f: Linearizer, op: Op) -> Term:
    (matrix,) = op.operands
    return (f.tangent_or_zero(matrix) * f.inverse(f.wrap(matrix)).T).sum() * f.wrap(op.result)


def _cholesky(f: Linearizer, op: Op) -> Term:
    """NumPy reads only the lower triangle, so only that has a derivative."""
    lower, given = f.wrap(op.result), f.tangent_or_zero(op.operands[0])
    offset, inverse = f.above_diagonal(lower.sizes[0]), f.inverse(lower)
    halved = where(offset.equals(0), f.number(0.5, lower.dtype), (offset < 0).astype(lower.dtype))
    triangle = given * halved
    inner = inverse @ (triangle + triangle.T.conj()) @ inverse.T.conj()
    return lower @ (inner * halved)


_LINALG: dict[str, Rule] = {"solve": _solve, "inv": _inv, "det": _det, "cholesky": _cholesky}


def _unbox(f: Linearizer, op: Op) -> Term | None:
    call = listed_call(op)
    if call is None:
        raise NotImplementedError
    return tangent_of(f, call, op.result)


def _copy_into(f: Linearizer, op: Op) -> None:
    """NumPy's assignment differs from `assign` only if its operands overlap."""
    target, source = op.operands
    if f.activity.families.of(target) == f.activity.families.of(source):
        is_apart = f.term("same", f.call(np.shares_memory, target, source), f.boxed(False))
        f.check(is_apart, "an assignment between overlapping views has no derivative")
    f.do("assign", f.tangent_or_zero(target), f.tangent_or_zero(source))


def _read_only(f: Linearizer, op: Op) -> Term:
    (array,) = op.operands
    return f.term("transpose", f.tangent_or_zero(array), axes=tuple(range(array.array.ndim)))


_VIEWS = ("slice", "index", "transpose", "broadcast", "reshape", "component", "diagonal")

RULES: dict[str, Rule] = {
    **{name: _elementwise for name, row in OPS.items() if row.elementwise},
    "libm": _elementwise,
    **dict.fromkeys((*_VIEWS, "load", "gather", "compress", "full"), _FIRST),
    "pack": _linear_in(slice(None)),
    "concatenate": _linear_in(slice(1, None)),
    **dict.fromkeys(("store", "assign", "scatter"), _write),
    "reduce": _reduce,
    "scan": _scan,
    "matmul": _matmul,
    "linalg": lambda f, op: _LINALG[op.attrs["name"]](f, op),
    "unbox": _unbox,
    "copy_into": _copy_into,
    "read_only": _read_only,
    "fourier": _FIRST,
}
