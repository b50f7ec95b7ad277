"""Chooses the code for an elementwise op, and obeys its `errors` attribute."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pijit.codegen.function import Function
from pijit.codegen.llvm import I1, I32
from pijit.codegen.math.casts import cast, truth
from pijit.codegen.math.complexes import COMPLEX_OPS
from pijit.codegen.math.external import inner_loop, libm, libm_name
from pijit.codegen.math.fp_errors import KINDS, ErrorTracker, either
from pijit.codegen.math.integers import BOOL_OPS, INTEGER_OPS
from pijit.codegen.math.reals import REAL_OPS
from pijit.codegen.math.simd import Lanes, Value
from pijit.codegen.math.terms import Pair, Term, parts, unwrap, wrap
from pijit.codegen.math.vector_routines import vector_routine
from pijit.ir.ops.elementwise import UFUNCS
from pijit.ir.types import DType

Attrs = Mapping[str, Any]
Rule = Callable[..., Any]


def _comparison(compare: Callable[[Term, Term | float], Term]) -> Rule:
    def emit(_: ErrorTracker, a: Term, b: Term) -> Term:
        if a.dtype == b.dtype:
            return compare(a, b)
        # int64 with uint64: where the signed one is negative, it compares with zero as with both.
        negative = (a if a.signed else b) < 0
        outcome = compare(a, 0) if a.signed else compare(b.like(0), b)
        return negative.pick(outcome, compare(a.view("u"), b.view("u")))

    return emit


def _where(_: ErrorTracker, condition: Term | Pair, chosen: Term | Pair, other: Term | Pair) -> Any:
    holds = truth(condition)
    picked = [holds.pick(a, b) for a, b in zip(parts(chosen), parts(other), strict=True)]
    return picked[0] if isinstance(chosen, Term) else tuple(picked)


_ANY_DTYPE: dict[str, Rule] = {
    "where": _where,
    "real": lambda _, z: parts(z)[0],
    "imag": lambda _, z: z.like(0) if isinstance(z, Term) else z[1],
    "complex": lambda _, real, imag: (real, imag),
    "logical_and": lambda _, a, b: truth(a) & truth(b),
    "logical_or": lambda _, a, b: truth(a) | truth(b),
    "logical_xor": lambda _, a, b: truth(a) ^ truth(b),
    "logical_not": lambda _, x: ~truth(x),
}

_ORDERED: dict[str, Rule] = {
    **_ANY_DTYPE,
    "equal": _comparison(Term.eq),
    "not_equal": _comparison(Term.ne),
    "less": _comparison(Term.__lt__),
    "less_equal": _comparison(Term.__le__),
    "greater": _comparison(Term.__gt__),
    "greater_equal": _comparison(Term.__ge__),
}

# By the kind of the first operand's dtype.
_RULES: dict[str, dict[str, Rule]] = {
    "b": _ORDERED | BOOL_OPS,
    "i": _ORDERED | INTEGER_OPS,
    "u": _ORDERED | INTEGER_OPS,
    "f": _ORDERED | REAL_OPS,
    "c": _ANY_DTYPE | COMPLEX_OPS,
}


def _compute(
    tracker: ErrorTracker,
    name: str,
    attrs: Attrs,
    operands: Sequence[Value],
    dtypes: Sequence[DType],
) -> Value:
    builder = tracker.function.builder
    terms: list[Any] = [wrap(builder, x, dtype) for x, dtype in zip(operands, dtypes, strict=True)]
    if rule := _RULES[dtypes[0].kind].get(name):
        return unwrap(rule(tracker, *terms))
    if name == "cast":
        return unwrap(cast(tracker, terms[0], attrs["dtype"]))
    if name == "libm":
        return libm(tracker, attrs["name"], *terms).value
    if name == "ufunc":
        ufunc = getattr(importlib.import_module(attrs["module"]), attrs["name"])
        name = f"{attrs['module']}.{attrs['name']}"
    else:
        ufunc = UFUNCS[name]
    if tracker.lanes and (value := vector_routine(tracker, name, ufunc, *terms)):
        return unwrap(value)
    if not tracker.lanes and dtypes[0] == np.float64 and (routine := libm_name(name)):
        return libm(tracker, routine, *terms).value
    return unwrap(inner_loop(tracker, ufunc, *terms))


def emit(
    function: Function,
    name: str,
    attrs: Attrs,
    operands: Sequence[Value],
    dtypes: Sequence[DType],
    lanes: Lanes = None,
) -> Value:
    """The op's value, with its errors ignored."""
    return _compute(
        ErrorTracker(function, lanes, None, function.note_fp), name, attrs, operands, dtypes
    )


def emit_checked(
    function: Function, name: str, attrs: Attrs, operands: Sequence[Value], dtypes: Sequence[DType]
) -> tuple[Value, Value]:
    """The value of a scalar op with errors="exit", and whether it failed and must not be used."""
    builder = function.builder
    slot: Value = None
    # Only an op with a cold path needs somewhere for it to leave the kinds.
    if name == "ufunc" or (dtypes[0].kind in "fc" and name != "cast"):
        slot = function.alloca(I32)
        builder.store(I32(0), slot)

    def noted() -> Term:
        return Term(builder, builder.load(I32, slot), KINDS)

    def note(kinds: Value) -> None:
        builder.store(builder.or_(noted().value, kinds), slot)

    tracker = ErrorTracker(function, None, None, note)
    tracker.errors = "exit"
    value = _compute(tracker, name, attrs, operands, dtypes)
    failures = [condition for _, condition in tracker.faults]
    tracker.faults.clear()
    tracker.flush()
    if slot:
        failures.append(noted().ne(0))
    return value, either(failures).value if failures else I1(0)


class ErrorWatch:
    """Emits a run of ops, and one test for the errors of all those with errors="warn"."""

    def __init__(
        self, function: Function, lanes: Lanes = None, mask: Value = None, *, is_hot: bool = True
    ) -> None:
        self._ledger = ErrorTracker(function, lanes, mask, function.note_fp)
        self._ledger.is_hot = is_hot

    def emit(
        self, name: str, attrs: Attrs, operands: Sequence[Value], dtypes: Sequence[DType]
    ) -> Value:
        if self._ledger.is_full:
            self.flush()
        self._ledger.errors = attrs.get("errors", "ignore")
        return _compute(self._ledger, name, attrs, operands, dtypes)

    def defer(self, value: Value, is_retry: Value) -> None:
        """The caller will notice if this is not finite, and then comes again with `is_retry`."""
        self._ledger.defer(value if isinstance(value, tuple) else (value,), is_retry)

    def flush(self) -> None:
        self._ledger.flush()
