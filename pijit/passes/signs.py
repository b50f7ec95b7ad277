"""Sign analysis of floats: the square root of a sum of squares, or the like, needs no domain check.

A NaN passes through a square root without an error, so it counts as not negative.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pijit.ir.dominance import control_flow
from pijit.ir.edit import stop_failing
from pijit.ir.graph import Const, Graph, Value, arguments_in
from pijit.ir.types import Scalar

_MOST_VALUES = 64

# These give no negative float unless one of their last two operands is negative. A quotient is not
# among them, since -0.0 counts as not negative here.
_PRESERVING = ("add", "multiply", "minimum", "maximum", "where", "cast", "sqrt")


def trust_square_roots(graph: Graph) -> None:
    flow = control_flow(graph)
    ops = (op for block in flow.blocks for op in block.ops if op.name == "sqrt")
    roots = [op for op in ops if "errors" in op.attrs and _is_real(op.result)]
    if not roots:
        return
    passed = arguments_in(flow.blocks)
    for op in roots:
        if _is_never_negative(op.operands[0], passed):
            stop_failing(op)


def _is_real(value: Value) -> bool:
    return isinstance(value.type, Scalar) and value.dtype.kind == "f"


def _is_never_negative(root: Value, passed: Mapping[Value, Sequence[Value]]) -> bool:
    seen, pending = {root}, [root]
    while pending:
        value = pending.pop()
        op = value.op
        if not _is_real(value) or len(seen) > _MOST_VALUES:
            return False
        if isinstance(value, Const) and value.value >= 0:
            continue
        if op and (op.name in ("absolute", "fabs", "square") or _is_square(op.name, op.operands)):
            continue
        sources = op.operands[-2:] if op and op.name in _PRESERVING else passed.get(value)
        if sources is None:
            return False
        pending += set(sources) - seen
        seen.update(sources)
    return True


def _is_square(name: str, operands: tuple[Value, ...]) -> bool:
    return name == "multiply" and operands[0] is operands[1]
