"""Speculation safety: proves that an op's operands are valid where a pass would like to run it."""

from __future__ import annotations

from collections.abc import Callable

from pijit.ir.graph import Op
from pijit.ir.matching import number
from pijit.ir.ops import OPS
from pijit.ir.ops.table import Needs
from pijit.ir.types import Array
from pijit.passes.range_analysis.queries import RangeQueries


def is_safe(known: RangeQueries, op: Op) -> bool:
    if OPS[op.name].elementwise:
        return _elementwise(known, op)
    if OPS[op.name].needs is Needs.NOTHING:
        return True
    return op.name in _PROOFS and _PROOFS[op.name](known, op)


def _elementwise(known: RangeQueries, op: Op) -> bool:
    if op.name == "power" and op.result.dtype.kind == "i" and op.exit is None:
        exponent = number(op.operands[1])
        if exponent is None or exponent < 0:
            return False
    arrays = [value for value in op.operands if isinstance(value.type, Array)]
    return all(
        known.are_equal(known.size(arrays[0], axis), known.size(other, axis))
        for other in arrays[1:]
        for axis in range(other.array.ndim)
    )


def _load(known: RangeQueries, op: Op) -> bool:
    array, *indices = op.operands
    return all(known.is_index(known.form(i), known.size(array, n)) for n, i in enumerate(indices))


def _index(known: RangeQueries, op: Op) -> bool:
    return known.is_index(known.form(op.operands[1]), known.size(op.operands[0], op.attrs["axis"]))


def _slice(known: RangeQueries, op: Op) -> bool:
    start, length, step = map(known.form, op.operands[1:])
    size = known.size(op.operands[0], op.attrs["axis"])
    if step.number is None or not known.proves(length):
        return False
    if step.number == 1:
        return known.proves(start) and known.proves(size - start - length)
    return known.is_index(start, size) and known.is_index(start.plus(length - 1, step.number), size)


def _sizes_from(first: int) -> Callable[[RangeQueries, Op], bool]:
    return lambda known, op: all(known.proves(known.form(size)) for size in op.operands[first:])


def _broadcast(known: RangeQueries, op: Op) -> bool:
    array, *sizes = op.operands
    return _sizes_from(1)(known, op) and all(
        array.array.shape[n] == 1 or known.are_equal(known.size(array, n), known.form(sizes[axis]))
        for n, axis in enumerate(op.attrs["axes"])
    )


def _is_static(known: RangeQueries, op: Op) -> bool:
    arrays = [v.type for v in op.operands + op.results if isinstance(v.type, Array)]
    return not any(None in array.shape for array in arrays)


def _reduce(known: RangeQueries, op: Op) -> bool:
    axes = op.attrs["axes"] if op.name == "reduce" else [op.attrs["axis"]]
    has_identity = op.attrs["kind"] in ("add", "multiply", "logical_and", "logical_or")
    return has_identity or all(known.proves(known.size(op.operands[0], n) - 1) for n in axes)


def _matmul(known: RangeQueries, op: Op) -> bool:
    left, right = op.operands
    if max(left.array.ndim, right.array.ndim) > 2:
        return _is_static(known, op)
    return known.are_equal(known.size(left, left.array.ndim - 1), known.size(right, 0))


_PROOFS: dict[str, Callable[[RangeQueries, Op], bool]] = {
    "load": _load,
    "index": _index,
    "slice": _slice,
    "broadcast": _broadcast,
    "iota": _sizes_from(0),
    "full": _sizes_from(1),
    "matmul": _matmul,
    **dict.fromkeys(("reduce", "argreduce"), _reduce),
    **dict.fromkeys(("reshape", "diagonal", "concatenate", "linalg"), _is_static),
}
