"""Strength reduction: compares a length with a constant by its square, and so takes no root.

    sqrt(x*x + y*y) < 2.5        =>        x*x + y*y < 6.249999999999999

A rounded root never falls as its argument grows, so there is a first float whose root reaches the
constant, and the comparison with that is exact. The magnitude of a complex number is such a root,
as nearly as its vector formula is, and a square that overflows or underflows is on the right side.
NumPy's vector loop for that magnitude reports no error, so none is lost.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.ir.kernel import expr as nodes
from pijit.ir.kernel.expr import Kind, Node
from pijit.ir.types import BOOL

_LEAST, _GREATEST = 1e-12, 1e12
# Each comparison, as one with the first float whose root reaches the constant, or passes it.
_BY_SQUARE = {
    "less": ("less", False),
    "greater_equal": ("greater_equal", False),
    "less_equal": ("less", True),
    "greater": ("greater_equal", True),
}


def without_root(node: Node) -> Node:
    if node.kind is not Kind.APPLY or node.data[0] not in _BY_SQUARE:
        return node
    (length, bound), (name, passes) = node.args, _BY_SQUARE[node.data[0]]
    is_real = bound.kind is Kind.CONSTANT and bound.dtype.kind == "f"
    if not (is_real and _LEAST < bound.data < _GREATEST and length.kind is Kind.APPLY):
        return node
    wanted = np.nextafter(bound.data, bound.dtype.type(np.inf)) if passes else bound.data
    square, operand = nodes.constant(_first_with_root(wanted), bound.dtype), length.args[0]
    if length.data[0] == "sqrt" and nodes.is_never_negative(operand):
        # To divide by -0.0, which counts as not negative, gives minus infinity.
        applied = (part for part in nodes.walk([operand]) if part.kind is Kind.APPLY)
        divides = any(part.data[0] == "divide" for part in applied)
        return node if divides else nodes.compare(name, operand, square)
    if length.data[0] != "absolute" or operand.dtype.kind != "c":
        return node
    parts = [nodes.apply(part, bound.dtype, operand) for part in ("real", "imag")]
    total = nodes.apply("add", bound.dtype, *(nodes.apply("square", p.dtype, p) for p in parts))
    test = nodes.compare(name, total, square)
    for part in parts if name != "less" else ():  # infinity wins over NaN in the other part
        test = nodes.compare("logical_or", test, nodes.apply("isinf", BOOL.dtype, part))
    return test


def _first_with_root(root: Any) -> Any:
    square, zero, far = root * root, type(root)(0), type(root)(np.inf)
    while np.sqrt(square) >= root:
        square = np.nextafter(square, zero)
    while np.sqrt(square) < root:
        square = np.nextafter(square, far)
    return square
