"""Chooses the code for an elementwise op, and obeys its `errors` attribute."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pijit.codegen.function import Function, Variable
from pijit.codegen.llvm import I1, I32
from pijit.codegen.math.casts import cast, truth
from pijit.codegen.math.complexes import COMPLEX_OPS
from pijit.codegen.math.external import inner_loop, libm, libm_name
from pijit.codegen.math.fp_errors import ErrorTracker
from pijit.codegen.math.integers import BOOL_OPS, INTEGER_OPS
from pijit.codegen.math.reals import REAL_OPS
from pijit.codegen.math.simd import Value
from pijit.codegen.math.terms import Term, parts, unwrap, where, wrap
from pijit.codegen.math.underflow import watch_underflow
from pijit.codegen.math.vector_routines import vector_routine
from pijit.ir.ops.elementwise import UFUNCS
from pijit.ir.types import DType

Attrs = Mapping[str, Any]
Rule = Callable[..., Any]

_OPERATORS = ("multiply", "divide", "pow")


def _comparison(compare: Callable[[Term, Term | float], Term]) -> Rule:
    def emit(_: ErrorTracker, a: Term, b: Term) -> Term:
        if a.dtype == b.dtype:
            return compare(a, b)
        # int64 with uint64: where the signed one is negative, it compares with zero as with both.
        negative = (a if a.signed else b) < 0
        outcome = compare(a, 0) if a.signed else compare(b.like(0), b)
        return negative.pick(outcome, compare(a.view("u"), b.view("u")))

    return emit


_ANY_DTYPE: dict[str, Rule] = {
    "where": lambda _, condition, chosen, other: where(truth(condition), chosen, other),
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


class ErrorWatch(ErrorTracker):
    """Emits a run of ops, and one test for the errors of all those with errors="warn"."""

    def emit(
        self, name: str, attrs: Attrs, operands: Sequence[Value], dtypes: Sequence[DType]
    ) -> Value:
        if self.is_full:
            self.flush()
        self.errors = attrs.get("errors", "ignore")
        pairs = zip(operands, dtypes, strict=True)
        terms = [wrap(self.function.builder, operand, dtype) for operand, dtype in pairs]
        result = self._compute(name, attrs, terms, dtypes[0])
        # Of the ops that exit, only those of an operator may stand for NumPy's.
        is_numpys = self.errors == "warn" or (self.wanted and attrs.get("name", name) in _OPERATORS)
        if self.function.sees_underflow and is_numpys:
            watch_underflow(self, name, result, terms)
        return unwrap(result)

    def _compute(self, name: str, attrs: Attrs, terms: list[Any], dtype: DType) -> Any:
        if rule := _RULES[dtype.kind].get(name):
            return rule(self, *terms)
        if name == "cast":
            return cast(self, terms[0], attrs["dtype"])
        if name == "bitcast":
            return terms[0].view(attrs["dtype"].kind)
        if name == "libm":
            return libm(self, attrs["name"], *terms)
        if name == "ufunc":
            ufunc = getattr(importlib.import_module(attrs["module"]), attrs["name"])
            name = f"{attrs['module']}.{attrs['name']}"
        else:
            ufunc = UFUNCS[name]
        if self.lanes and (value := vector_routine(self, name, ufunc, *terms)):
            return value
        if not self.lanes and dtype == np.float64 and (routine := libm_name(name)):
            return libm(self, routine, *terms)
        return inner_loop(self, ufunc, *terms)


def emit_checked(
    function: Function, name: str, attrs: Attrs, operands: Sequence[Value], dtypes: Sequence[DType]
) -> tuple[Value, Value]:
    """The value of a scalar op with errors="exit", and whether it failed and must not be used."""
    builder, watch = function.builder, ErrorWatch(function)
    # Only an op with a cold path needs somewhere for it to leave the kinds.
    has_cold_path = name == "ufunc" or (dtypes[0].kind in "fc" and name != "cast")
    if has_cold_path:
        noted = Variable(function, I32(0))
        watch.note = lambda kinds: noted.set(builder.or_(noted.get(), kinds))
    value = watch.emit(name, {**attrs, "errors": "exit"}, operands, dtypes)
    failures = [condition.value for _, condition in watch.faults]
    watch.faults.clear()
    watch.flush()
    if has_cold_path:
        failures.append(builder.is_nonzero(noted.get()))
    return value, functools.reduce(builder.or_, failures) if failures else I1(0)
