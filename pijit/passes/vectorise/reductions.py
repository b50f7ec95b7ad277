"""Reductions whose order does not matter: sums of integers, extremes, and `any` or `all`.

A sum of floats is one too where the program allows it, by `prange` or `reassociate=True`.
"""

from __future__ import annotations

from typing import Any

from pijit.ir.builder import constant
from pijit.ir.graph import Value
from pijit.ir.types import Array, identity
from pijit.passes.vectorise.iteration_space import Space
from pijit.passes.vectorise.nests import Declined
from pijit.records import dataclass

_INTEGER_KINDS = ("add", "minimum", "maximum", "bitwise_and", "bitwise_or", "bitwise_xor")
_BOOL_KINDS = ("logical_and", "logical_or")

# `if term > total: total = term` skips NaNs as this ufunc does.
LARGEST_FLOAT = "fmax"


@dataclass(frozen=True)
class Reduction:
    """A header's parameter, combined by the ufunc `kind` with a term that does not depend on it."""

    parameter: Value
    kind: str = ""
    term: Value | None = None
    warns: bool = False

    @property
    def attrs(self) -> dict[str, Any]:
        return {"errors": "warn"} if self.warns else {}


def extend(space: Space, reduction: Reduction, kind: str, term: Value) -> Reduction:
    if kind == "subtract":
        kind, term = "add", space.apply("negative", term)
    reals = (LARGEST_FLOAT, "add") if space.may_reorder else (LARGEST_FLOAT,)
    allowed = {"b": _BOOL_KINDS, "i": _INTEGER_KINDS, "u": _INTEGER_KINDS, "f": reals}
    if kind not in allowed.get(term.dtype.kind, ()) or reduction.kind not in ("", kind):
        raise Declined
    if reduction.term:
        term = space.apply(kind, reduction.term, term, **reduction.attrs)
    return Reduction(reduction.parameter, kind, term, reduction.warns)


def choose(space: Space, condition: Value, a: Reduction, b: Reduction) -> Reduction:
    kinds = {a.kind, b.kind} - {""}
    if a.parameter is not b.parameter or len(kinds) > 1:
        raise Declined
    if not kinds:
        return a
    (kind,) = kinds
    nothing = constant(identity("maximum" if kind == LARGEST_FLOAT else kind, a.parameter.dtype))
    term = space.apply("where", condition, a.term or nothing, b.term or nothing)
    return Reduction(a.parameter, kind, term, a.warns or b.warns)


def finish(space: Space, reduction: Reduction, start: Value) -> Value:
    if reduction.term is None:
        return start
    terms = space.spread(reduction.term)
    assert isinstance(terms.type, Array)
    axes = tuple(range(terms.type.ndim))
    found = space.value("reduce", terms, kind=reduction.kind, axes=axes, **reduction.attrs)
    if reduction.kind == LARGEST_FLOAT:
        return space.value("where", space.value("greater", found, start), found, start)
    return space.value(reduction.kind, start, found, **reduction.attrs)
