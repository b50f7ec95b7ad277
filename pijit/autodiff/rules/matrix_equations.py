"""JVP rules for linear matrix equations, by the implicit function theorem.

Each equation is linear in its unknown, so the tangent solves the same equation with another right
side, and the transpose solves it for the transposed coefficients. SciPy solves both.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.autodiff.analysis.external_calls import ExternalCall
from pijit.autodiff.jvp import Linearizer
from pijit.autodiff.rules.linear_map import LinearMap, Shape
from pijit.ir.matching import array_in
from pijit.ir.terms import Term
from pijit.library.registry import differentiates


class Equation:
    """A solver, and copies of its coefficients for the backward run."""

    def __init__(self, solve: Any, *coefficients: Any) -> None:
        self.solve, self.coefficients = solve, [*map(np.array, coefficients)]


def solution(right: Any, shape: Shape, equation: Equation) -> Any:
    return equation.solve(*equation.coefficients, right)


def transposed_solution(right: Any, shape: Shape, equation: Equation) -> Any:
    return equation.solve(*(matrix.T for matrix in equation.coefficients), right)


def _matrices(f: Linearizer, call: ExternalCall, y: Term, count: int) -> list[Term]:
    found = [call.array, *map(array_in, call.others)]
    arrays = [f.wrap(value) for value in found if value]
    if call.keywords or len(found) != count or len(arrays) != count:
        raise NotImplementedError
    if any(a.ndim != 2 or a.dtype.kind == "c" for a in (*arrays, y)):
        raise NotImplementedError
    return arrays


def _change(f: Linearizer, matrix: Term, y: Term) -> Term:
    return f.tangent_or_zero(matrix.value).astype(y.dtype)


def _solved(f: Linearizer, call: ExternalCall, right: Term, y: Term, *coefficients: Term) -> Term:
    linear = LinearMap(solution, transposed_solution, y.dtype, y.dtype, given=1)
    return f.apply_linear(linear, right, y, f.call(Equation, call.function, *coefficients))


@differentiates("scipy.linalg", "solve_sylvester", of_all=True)
def _sylvester(f: Linearizer, call: ExternalCall, t: Term, y: Term) -> Term:
    a, b, q = _matrices(f, call, y, 3)
    return _solved(f, call, _change(f, q, y) - _change(f, a, y) @ y - y @ _change(f, b, y), y, a, b)


@differentiates("scipy.linalg", "solve_continuous_lyapunov", of_all=True)
def _continuous(f: Linearizer, call: ExternalCall, t: Term, y: Term) -> Term:
    a, q = _matrices(f, call, y, 2)
    moved = _change(f, a, y)
    return _solved(f, call, _change(f, q, y) - moved @ y - y @ moved.T, y, a)


@differentiates("scipy.linalg", "solve_discrete_lyapunov", of_all=True)
def _discrete(f: Linearizer, call: ExternalCall, t: Term, y: Term) -> Term:
    a, q = _matrices(f, call, y, 2)
    moved, fixed = _change(f, a, y), a.astype(y.dtype)
    return _solved(f, call, _change(f, q, y) + moved @ (y @ fixed.T) + (fixed @ y) @ moved.T, y, a)
