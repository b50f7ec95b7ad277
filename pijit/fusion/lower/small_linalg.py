"""Small `solve`, `inv`, `det` and `cholesky`, written out as straight-line expressions.

Each also says whether its answer can be trusted. Where a pivot is all but zero, rounding decides
whether LAPACK calls the matrix singular, so that case is left to NumPy.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from pijit.ir.kernel import expr as nodes
from pijit.ir.kernel.expr import TRUE, Node
from pijit.ir.types import BOOL, FLOAT

Matrix = list[list[Node]]

_ZERO, _ONE, _TINY = (nodes.constant(number, FLOAT.dtype) for number in (0, 1, 1e-13))


def _do(name: str, *args: Node) -> Node:
    return nodes.apply(name, FLOAT.dtype, *args)


def _minus_product(value: Node, left: Node, right: Node) -> Node:
    return value if _ZERO in (left, right) else _do("subtract", value, _do("multiply", left, right))


def _all(conditions: list[Node]) -> Node:
    return functools.reduce(nodes.both, conditions, None) or TRUE


def _is_clear(pivot: Node, scale: Node) -> Node:
    return nodes.compare("greater", pivot, _do("multiply", scale, _TINY))


def _eliminate(rows: Matrix) -> tuple[list[Node], Node]:
    """Make the leading square upper triangular. Gives the tests of the pivots, and the sign."""
    side, sign, tests = len(rows), _ONE, []
    magnitudes = [[_do("absolute", row[k]) for row in rows] for k in range(side)]
    for k in range(side):
        for other in range(k + 1, side):
            swap = nodes.compare("greater", *(_do("absolute", rows[r][k]) for r in (other, k)))
            sign = nodes.choose(swap, _do("negative", sign), sign)
            for column in range(k, len(rows[k])):
                top, bottom = rows[k][column], rows[other][column]
                if top is not bottom:
                    rows[k][column] = nodes.choose(swap, bottom, top)
                    rows[other][column] = nodes.choose(swap, top, bottom)
        scale = functools.reduce(functools.partial(_do, "add"), magnitudes[k])
        tests.append(_is_clear(_do("absolute", rows[k][k]), scale))
        for row in rows[k + 1 :]:
            factor = _do("divide", row[k], rows[k][k])
            for column in range(k + 1, len(row)):
                row[column] = _minus_product(row[column], factor, rows[k][column])
    return tests, sign


def solve(matrix: Matrix, right: Matrix) -> tuple[Matrix, Node]:
    side = len(matrix)
    rows = [ours + theirs for ours, theirs in zip(matrix, right, strict=True)]
    tests, _ = _eliminate(rows)
    solution = [row[side:] for row in rows]
    for k in reversed(range(side)):
        solution[k] = [_do("divide", value, rows[k][k]) for value in solution[k]]
        for above in range(k):
            pairs = zip(solution[above], solution[k], strict=True)
            solution[above] = [_minus_product(ours, rows[above][k], x) for ours, x in pairs]
    return solution, _all(tests)


def inv(matrix: Matrix) -> tuple[Matrix, Node]:
    places = range(len(matrix))
    return solve(matrix, [[_ONE if r == c else _ZERO for c in places] for r in places])


def det(matrix: Matrix) -> tuple[Matrix, Node]:
    tests, total = _eliminate(matrix)
    for k, row in enumerate(matrix):
        total = _do("multiply", total, row[k])
    # NumPy adds logarithms, so a product that leaves the range on the way is not its answer.
    tests += [nodes.apply("isfinite", BOOL.dtype, total), nodes.compare("not_equal", total, _ZERO)]
    return [[total]], _all(tests)


def cholesky(matrix: Matrix) -> tuple[Matrix, Node]:
    lower = [[_ZERO] * len(matrix) for _ in matrix]
    tests = []
    for r, row in enumerate(matrix):
        for c in range(r + 1):
            rest = row[c]
            for k in range(c):
                rest = _minus_product(rest, lower[r][k], lower[c][k])
            lower[r][c] = _do("sqrt", rest) if r == c else _do("divide", rest, lower[c][c])
        tests.append(_is_clear(rest, _do("absolute", row[r])))
    return lower, _all(tests)


ROUTINES: dict[str, Callable[..., tuple[Matrix, Node]]] = {
    "solve": solve,
    "inv": inv,
    "det": det,
    "cholesky": cholesky,
}
