"""The CPU's cost model. Its unit of work is a simple operation on one lane of a vector, which takes
about an eighth of a cycle. Native code counts its work in the same unit on every processor."""

from __future__ import annotations

import math

from pijit.fusion.lower.forms import moving_axes
from pijit.ir.graph import Op
from pijit.ir.kernel.expr import FOLD_AXIS, Kind, Node
from pijit.ir.kernel.nest import LoopNest
from pijit.ir.ops import OPS
from pijit.ir.ops.table import ROUTINE_WORK
from pijit.ir.types import DType

_ACCESS, _GATHER, _SEARCH = 3, 12, 3 * ROUTINE_WORK
_SCALAR_PENALTY = 8
_UNKNOWN_TERMS = 64


def _weight_of(name: str, dtype: DType) -> int:
    """The work of an elementwise op on one element, given its first operand's dtype."""
    weight = OPS[name].work
    if dtype.kind != "c":
        return weight
    return ROUTINE_WORK if name == "absolute" else 4 * weight


def op_weight(op: Op) -> int:
    if op.name == "masked":
        return _weight_of(op.attrs["op"], op.operands[1].dtype)
    return _weight_of(op.name, op.operands[0].dtype)


def node_weight(node: Node) -> int:
    match node.kind:
        case Kind.APPLY:
            return _weight_of(node.data[0], node.args[0].dtype)
        case Kind.LOAD:
            is_gather = any(index.kind in (Kind.LOAD, Kind.APPLY) for index in node.args)
            return _GATHER if is_gather else _ACCESS
    return _SEARCH if node.kind is Kind.SEARCH else 0


def weight(nest: LoopNest) -> int:
    """The work of one iteration of the innermost loop."""
    inner = 1 << max(len(nest.extents) - 1, 0)
    terms = max((fold.args[0].number or _UNKNOWN_TERMS for fold in nest.folds), default=0)
    total = _ACCESS * len(nest.sinks) + terms * len(nest.folds)
    for node in nest.nodes:
        if node.axes >= inner or not nest.extents:
            total += node_weight(node) * (terms if node.axes & FOLD_AXIS.axes else 1)
    return total * (_SCALAR_PENALTY if nest.is_scalar else 1)


def most_work(*nests: LoopNest) -> float:
    """An upper bound on the work of some loop nests, which is infinite if a size is not known."""
    return sum(
        weight(nest) * math.prod(math.inf if n is None else max(n, 1) for n in nest.limits)
        for nest in nests
    )


def is_strided(nest: LoopNest) -> bool:
    """Whether the innermost loop walks some array across its rows."""
    inner = 1 << len(nest.extents) >> 1
    for array, accesses in nest.accesses.items():
        for axis in moving_axes(array.array)[:-1]:
            if any(access.indices and access.indices[axis].axes & inner for access in accesses):
                return True
    return False
