"""Chooses each op's form: whether it becomes a kernel, and what loops a reduction gets."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable, Sequence

from pijit.ir.graph import Op, Value
from pijit.ir.matching import made_by
from pijit.ir.ops import OPS
from pijit.ir.ops.linalg import is_small
from pijit.ir.types import Array
from pijit.target import Target

UNROLLED_TERMS = 8  # as in NumPy's pairwise sum
_LONGEST_PACK = 128
_LONGEST_WINDOW = 256
_SHORTEST_SIDE = 128
_FEWEST_POINTS = 32
_MOST_SKINNY_TERMS = 1 << 15  # beyond this, the blocks of BLAS make the more accurate sum


class Form(enum.Enum):
    MAP = enum.auto()  # each element is an expression of its indices
    UNROLLED = enum.auto()  # a reduction with no loop, and so an expression too
    LOOPED = enum.auto()  # an expression with a loop in it; vectors run along a kept axis
    ROWS = enum.auto()  # vectors run along the reduced axes
    COLUMNS = enum.auto()  # partial results are kept in memory
    PAIRS = enum.auto()  # as COLUMNS, over pairs of points; each lane has a point of its own
    SPREAD = enum.auto()  # a few long dot products, side by side
    OTHER = enum.auto()  # an op with loops of its own


EXPRESSIONS = (Form.MAP, Form.UNROLLED, Form.LOOPED)


def count(sizes: Iterable[int | None]) -> float:
    """The product of some sizes, or infinity if one is not known."""
    return math.prod(math.inf if size is None else size for size in sizes)


def moving_axes(array: Array) -> list[int]:
    """The axes that need a loop, outermost in memory first."""
    return [axis for axis in array.order if array.shape[axis] != 1]


def reduced_axes(op: Op) -> list[int]:
    """Those of the first operand's moving axes that a reduction removes."""
    return [axis for axis in moving_axes(op.operands[0].array) if axis in removed_axes(op)]


def removed_axes(op: Op) -> Sequence[int]:
    if op.name == "matmul":
        return [op.operands[0].array.ndim - 1]
    return list(op.attrs["axes"]) if op.name == "reduce" else [op.attrs["axis"]]


def term_count(op: Op) -> float:
    return count(op.operands[0].array.shape[axis] for axis in reduced_axes(op))


def _slides(value: Value, depth: int = 4) -> bool:
    """Whether the last two axes both step through the same memory, as sliding windows do."""
    op = value.op
    if op is None or not depth or not isinstance(value.type, Array):
        return False
    if op.name == "windows":
        return bool(moving_axes(value.type)[-2:] == [op.attrs["axis"], value.type.ndim - 1])
    if op.name == "read_only":
        return _slides(op.operands[0], depth)
    arrays = [v for v in op.operands if isinstance(v.type, Array)]
    whole = [v for v in arrays if not made_by(v, "broadcast")]
    is_map = OPS[op.name].elementwise and bool(whole)
    return bool(is_map and all(_slides(array, depth - 1) for array in whole))


def sums_windows(op: Op) -> bool:
    """Whether a vector is best made of one element from each of several windows."""
    source, terms = op.operands[0], term_count(op)
    # Over a long window NumPy's pairwise sum is more accurate, and so is BLAS's in float32.
    is_sum = op.attrs.get("kind") == "add" and source.dtype.kind in "fc"
    may_be_long = not is_sum and (op.name != "matmul" or source.dtype.char not in "fF")
    is_short = terms <= _LONGEST_WINDOW or (terms == math.inf and may_be_long)
    return is_short and reduced_axes(op) == [source.array.ndim - 1] and _slides(source)


def _reduction_form(op: Op, target: Target) -> Form | None:
    source, kind = op.operands[0].array, op.attrs["kind"]
    if source.dtype.kind == "c" and kind not in ("add", "multiply"):
        return None
    moving, reduced, terms = moving_axes(source), reduced_axes(op), term_count(op)
    kept = count(source.shape[axis] for axis in moving if axis not in reduced)
    rounds = source.dtype.kind in "fc" and kind in ("add", "multiply")
    if terms <= UNROLLED_TERMS:
        return Form.UNROLLED
    if kept >= UNROLLED_TERMS and terms > target.looped_terms and sums_windows(op):
        return Form.LOOPED
    is_short = terms <= target.looped_terms and kept >= UNROLLED_TERMS
    if moving[-1] in reduced:
        if rounds and kind == "multiply":  # NumPy multiplies in order
            return Form.LOOPED if len(reduced) == 1 else None
        if is_short:
            return Form.UNROLLED if rounds or len(reduced) > 1 else Form.LOOPED
        return Form.ROWS
    if len(reduced) > 1:
        return Form.UNROLLED if is_short else Form.COLUMNS
    form = Form.LOOPED if op.name == "argreduce" else _column_form(terms, kept, target)
    return Form.PAIRS if form is Form.COLUMNS and pairwise_ops(op, target) else form


def pairwise_ops(op: Op, target: Target) -> set[Op]:
    """For a reduction of a short vector for each pair of points, such as a sum of forces, the ops
    that give something for each pair. It is empty unless they all start from single points."""

    def long_axes(array: Array) -> list[int]:
        return [n for n in array.order if count([array.shape[n]]) > target.unrolled_axis]

    source = op.operands[0].array
    moving = moving_axes(source)
    if len(moving) != 3 or long_axes(source) != moving[:2] or 0 in source.shape:
        return set()
    if count(source.shape[n] for n in moving[:2] if n not in reduced_axes(op)) < _FEWEST_POINTS:
        return set()
    found: set[Op] = set()
    pending = [op.operands[0]]
    while pending:
        value = pending.pop()
        if not isinstance(value.type, Array) or len(long_axes(value.type)) < 2 or value.op in found:
            continue
        if (maker := value.op) is None:
            return set()
        is_short_sum = maker.name == "reduce" and term_count(maker) <= target.unrolled_axis
        if OPS[maker.name].elementwise or is_short_sum:
            found.add(maker)
        elif maker.name not in ("broadcast", "reshape"):
            return set()
        pending += maker.operands
    return found


def _column_form(terms: float, kept: float, target: Target) -> Form:
    in_registers = terms <= target.looped_terms or kept <= target.register_elements
    return Form.LOOPED if in_registers or terms * kept <= target.cached_elements else Form.COLUMNS


def _matmul_form(op: Op, target: Target) -> Form | None:
    left, right = (operand.array for operand in op.operands)
    if left.dtype.kind == "b":
        return None
    terms = term_count(op)
    if count([right.shape[max(right.ndim - 2, 0)]]) < terms:
        return None
    rows, columns = count(left.shape[-2:-1]), count(right.shape[-1:] if right.ndim > 1 else ())
    stacked = count(left.shape[:-2]) > 1 or count(right.shape[:-2]) > 1
    vectors = columns * left.dtype.itemsize / target.blas_vector_bytes
    vectors = vectors if vectors == math.inf else math.ceil(vectors)
    steps = rows * terms * vectors * (4 if left.dtype.kind == "c" else 1)
    is_light = steps <= target.blas_unrolled_steps
    is_flat = rows == 1 or columns == 1
    if terms <= 4 or (terms <= UNROLLED_TERMS and (is_light or is_flat or columns <= 8)):
        return Form.UNROLLED
    if columns == 1 and rows >= UNROLLED_TERMS and sums_windows(op):
        return Form.LOOPED
    along_rows = moving_axes(left)[-1] == left.ndim - 1
    along_columns = moving_axes(right)[-1:] == [max(right.ndim - 2, 0)]
    if is_flat and (along_rows if rows != 1 else along_columns):
        is_short = terms <= target.looped_terms and rows * columns >= UNROLLED_TERMS
        return Form.UNROLLED if is_short else Form.ROWS
    has_few_results = rows * columns <= target.spread_elements and not stacked
    if has_few_results and terms > target.register_elements:
        return Form.SPREAD
    if is_flat:
        # Unlike a sum over an outer axis, a product may be added up in parts, by several threads.
        is_long = terms > target.looped_terms and terms * rows * columns > target.cached_elements
        return Form.COLUMNS if is_long else _column_form(terms, rows * columns, target)
    if left.dtype.kind in "iu":  # NumPy has no BLAS for integers
        return Form.ROWS if along_columns else Form.LOOPED
    if is_skinny_product(op, target):
        return Form.COLUMNS
    return Form.LOOPED if steps <= target.blas_looped_steps and not along_columns else None


def is_skinny_product(op: Op, target: Target) -> bool:
    """Whether a few rows meet a large matrix, which BLAS would spend most of its time packing."""
    left, right = (operand.array for operand in op.operands)
    if (left.ndim, right.ndim) != (2, 2) or left.dtype.kind != "f" or not target.fma:
        return False
    rows, terms, columns = (count([size]) for size in (*left.shape, right.shape[1]))
    return (
        any(1 < rows <= most and terms * columns >= least for most, least in target.skinny_products)
        and columns < math.inf
        and min(terms, columns) >= _SHORTEST_SIDE
        and terms <= _MOST_SKINNY_TERMS
        and right.order[-1] == 1
        and 1 in right.packed_axes
    )


def form_of(op: Op, target: Target) -> Form | None:
    """How an op is computed in a kernel, or None if it is not."""
    arrays = [v.type for v in (*op.operands, *op.results) if isinstance(v.type, Array)]
    if not arrays:
        return None
    if OPS[op.name].elementwise:
        return None if op.exit else Form.MAP
    match op.name:
        case "full" | "iota" | "gather" | "concatenate":
            return Form.MAP
        case "searchsorted":
            table, keys = (value.dtype for value in op.operands)
            return Form.MAP if table == keys and table.kind != "c" else None
        case "pack":
            return Form.MAP if 0 < len(op.operands) <= _LONGEST_PACK else None
        case "assign" | "scatter" | "compress":
            return Form.OTHER
        case "scan":
            return None if arrays[0].dtype.kind == "c" and op.attrs["kind"] != "add" else Form.OTHER
        case "reduce" | "argreduce":
            return _reduction_form(op, target)
        case "matmul":
            return _matmul_form(op, target)
        case "linalg":
            is_written_out = is_small(op.attrs["name"], arrays[0], op.operands[-1].array)
            return Form.OTHER if is_written_out else None
    return None
