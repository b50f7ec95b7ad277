"""Finding elements, looking values up in tables, and counting them into bins."""

from __future__ import annotations

import functools
import operator
from typing import Any

from pijit.errors import Reason
from pijit.ir import contraction
from pijit.ir.types import FLOAT, INT
from pijit.library.coercion import (
    as_array,
    emit,
    expect,
    is_number,
    is_one_of,
    is_sequence,
    only_if,
    quietly,
    specialised,
)
from pijit.library.composite.shared import (
    cast,
    common_size,
    copied,
    cut,
    expect_same_shape,
    indices_in,
    integer,
    is_real,
    laid_out,
    of_rank,
    promoted,
    unwrapped,
    with_axes,
)
from pijit.library.numpy.subscripts import true_positions
from pijit.library.numpy.views import flat
from pijit.library.operand_types import Tensor
from pijit.library.protocol import Context
from pijit.library.registry import apply, rule
from pijit.library.unpatched_numpy import np

# NumPy's histogram adds up weights in blocks of this many, which fixes how the sums round.
_HISTOGRAM_BLOCK = 65536
# For one key, checking that a longer table is sorted would cost more than NumPy's call.
_LONGEST_CHECKED_TABLE = 4096
_ENTRIES_CHECKED_PER_KEY = 128
_LONGEST_RANKED = 32


def _coordinates(context: Context, array: Tensor) -> list[Tensor]:
    return [Tensor(context, v) for v in true_positions(context, cast(array, np.bool_).value)]


@rule(np.flatnonzero)
def flatnonzero(context: Context, a: Any) -> Any:
    return _coordinates(context, flat(context, with_axes(context, a)))[0]


@rule(np.argwhere)
def argwhere(context: Context, a: Any) -> Any:
    return apply(context, np.stack, _coordinates(context, with_axes(context, a))).T


@rule(np.nonzero, np.ndarray.nonzero)
def nonzero(context: Context, a: Any) -> Any:
    coordinates = _coordinates(context, with_axes(context, a))
    if len(coordinates) == 1:
        return tuple(coordinates)
    # NumPy gives the columns of one matrix.
    table = apply(context, np.stack, coordinates, 1)
    return tuple(table[:, k] for k in range(len(coordinates)))


@rule(np.argsort, np.ndarray.argsort)
def argsort(context: Context, a: Any, axis: Any = -1, kind: Any = None) -> Any:
    """Each element's rank is the number of those that come before it.

    Unless the sort is stable, the order of ties depends on NumPy's loop, so they are left to it.
    """
    keys = of_rank(context, a, 1)
    (count,), is_stable = keys.shape, is_one_of(kind, "stable", "mergesort")
    only_if(isinstance(count, int) and 0 < count <= _LONGEST_RANKED, "a long array")
    only_if(is_real(keys) and (is_stable or kind is None), "this sort")
    only_if(axis is None or (type(axis) is int and axis in (0, -1)), "this axis")
    positions, precedes = emit(context, "iota", count), keys[:, None] < keys
    if is_stable:
        precedes = precedes | ((keys[:, None] == keys) & (positions[:, None] < positions))
    ranks = precedes.sum(0)
    expect(context, ranks.sum() == count * (count - 1) // 2)
    order = emit(context, "full", np.int64(0), count)
    emit(context, "scatter", order, positions, ranks)
    return order


def _keys(context: Context, operand: Any) -> Any:
    """An array, or a NumPy scalar where it would have no axes."""
    if is_number(operand):
        return apply(context, promoted(context, operand).type, operand)
    return unwrapped(as_array(context, operand))


def _expect_enough_keys(context: Context, table: Tensor, keys: Any) -> None:
    """NumPy only bisects a table, so it is called for keys too few to repay a look at it all."""
    count = keys.size if isinstance(keys, Tensor) else 1
    longest = _LONGEST_CHECKED_TABLE + count * _ENTRIES_CHECKED_PER_KEY
    expect(context, table.shape[0] <= longest, Reason.SHAPE)


def _search(context: Context, table: Tensor, keys: Any, side: Any) -> Any:
    """For an array of keys, the table must be sorted."""
    only_if(is_one_of(side, "left", "right") and is_real(table, keys), "this search")
    dtype = promoted(context, table, keys)
    return emit(context, "searchsorted", cast(table, dtype), cast(keys, dtype), side=side)


@rule(np.searchsorted, np.ndarray.searchsorted)
def searchsorted(context: Context, a: Any, v: Any, side: Any = "left") -> Any:
    table, keys = of_rank(context, a, 1), _keys(context, v)
    if isinstance(keys, Tensor) and is_real(table):
        _expect_enough_keys(context, table, keys)
        following = table[1:]
        expect(context, (table[:-1] <= following) | np.isnan(following))
    return _search(context, table, keys, side)


@rule(np.isin)
def isin(context: Context, element: Any, test_elements: Any, *, invert: Any = False) -> Any:
    """Each element is compared with each entry of a short table."""
    keys, table = with_axes(context, element), of_rank(context, test_elements, 1)
    (count,) = table.shape
    expect(context, count <= _LONGEST_RANKED, Reason.SHAPE)
    is_exact = promoted(context, keys, table).kind in (keys.dtype.kind, table.dtype.kind)
    only_if(type(invert) is bool and is_real(keys, table) and is_exact, "these operands")
    if isinstance(count, int) and count:
        found = functools.reduce(operator.or_, (np.equal(keys, table[n]) for n in range(count)))
    else:
        found = np.equal(keys[..., None], table).any(-1)
    return laid_out(~found if invert else found)


def _expect_sorted(context: Context, table: Tensor, keys: Any) -> None:
    size = table.shape[0]
    is_short = isinstance(size, int) and size <= _LONGEST_CHECKED_TABLE
    only_if(is_short or isinstance(keys, Tensor), "one key in a long table")
    expect(context, size > 1, Reason.SHAPE)
    expect(context, cut(table, 0, 0, size - 1) <= cut(table, 0, 1, size - 1))


@rule(np.digitize)
def digitize(context: Context, x: Any, bins: Any, right: Any = False) -> Any:
    table = of_rank(context, bins, 1)
    only_if(type(right) is bool and is_real(table), "these bins")
    _expect_sorted(context, table, x)
    return _search(context, table, _keys(context, x), "left" if right else "right")


def _pick(context: Context, table: Tensor, position: Any) -> Any:
    """The elements at positions that are known to be in range."""
    return emit(context, "gather" if isinstance(position, Tensor) else "load", table, position)


@rule(np.interp)
def interp(context: Context, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    given = _keys(context, x), of_rank(context, xp, 1), of_rank(context, fp, 1)
    only_if(is_real(*given), "complex numbers")
    keys, knots, values = (cast(operand, FLOAT.dtype) for operand in given)
    last = common_size(context, knots.shape[0], values.shape[0]) - 1
    if not context.is_differentiating:
        only_if(contraction.interp_is_plain(np.interp), "this NumPy's rounding")
        _expect_enough_keys(context, knots, keys)
    _expect_sorted(context, knots, keys)
    only_if(all(end is None or is_number(end) for end in (left, right)), "these end values")
    below = values[0] if left is None else apply(context, np.float64, left)
    above = values[last] if right is None else apply(context, np.float64, right)
    with quietly(context):
        position = emit(context, "searchsorted", knots, keys, side="right") - 1
        position = np.minimum(np.maximum(position, 0), last - 1)
        x0, y0 = _pick(context, knots, position), _pick(context, values, position)
        x1, y1 = _pick(context, knots, position + 1), _pick(context, values, position + 1)
        slope = (y1 - y0) / (x1 - x0)
        result = slope * (keys - x0) + y0
        # Next to an infinite value NumPy tries from the other end, and then a level line.
        result = emit(context, "where", np.isnan(result), slope * (keys - x1) + y1, result)
        for condition, value in (
            ((np.isnan(result) & (y0 == y1)) | (keys == x0), y0),
            (keys == knots[last], values[last]),
            (keys < knots[0], below),
            (keys > knots[last], above),
            (np.isnan(keys), keys),
        ):
            result = emit(context, "where", condition, value, result)
    return laid_out(result)


def _weights(context: Context, weights: Any, data: Tensor) -> Any:
    """What each element adds to its bin."""
    if weights is None:
        return emit(context, "full", np.int64(1), *data.shape)
    array = of_rank(context, weights, data.ndim)
    only_if(is_real(array), "complex weights")
    expect_same_shape(context, array.shape, data.shape)
    return cast(array, FLOAT.dtype)


@rule(np.bincount)
def bincount(context: Context, x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    bins = indices_in(context, of_rank(context, x, 1))
    length = integer(context, specialised(context, minlength))
    amounts = _weights(context, weights, bins)
    expect(context, bins.shape[0] > 0)
    # A given length is nearly always the whole length, and then the result's size is known.
    is_given = not (isinstance(length, int) and length <= 0)
    if is_given and not context.has_failed(Reason.SHAPE):
        expect(context, (bins >= 0) & (bins < length), Reason.SHAPE)
    else:
        expect(context, (bins.min() >= 0) & (length >= 0))
        length = apply(context, max, apply(context, int, bins.max()) + 1, length)
    counts = emit(context, "full", amounts.dtype.type(0), length)
    emit(context, "scatter", counts, amounts, bins, kind="add")
    return counts


def _equal_bins(context: Context, data: Tensor, bins: Any, ends: Any) -> tuple[Any, Any]:
    """The edges of bins of one width, and the bin of each element that lies inside them."""
    count = integer(context, specialised(context, bins))
    expect(context, (count > 0) & (data.shape[0] > 0))
    ends = (data.min(), data.max()) if ends is None else ends
    only_if(is_sequence(ends) and len(ends) == 2 and all(map(is_number, ends)), "this range")
    only_if(promoted(context, *ends) in (FLOAT.dtype, INT.dtype), "a range in single precision")
    low, high = (apply(context, np.float64, end) for end in ends)
    with quietly(context):
        expect(context, (low < high) & np.isfinite(high - low))
        edges = apply(context, np.linspace, low, high, count + 1)
        expect(context, edges[:-1] < edges[1:])
        scaled = (data - low) / (high - low) * count
        is_inside = (data >= low) & (data <= high)
        guess = np.minimum(np.where(is_inside, scaled, 0).astype(int), count - 1)
        # Rounding can put an element one bin out.
        guess = guess - (data < _pick(context, edges, guess)) * (guess > 0)
        return edges, guess + ((data >= _pick(context, edges, guess + 1)) & (guess < count - 1))


@rule(np.histogram)
def histogram(
    context: Context, a: Any, bins: Any = 10, range: Any = None, *, weights: Any = None
) -> Any:
    array = with_axes(context, a)
    exact = array.dtype == FLOAT.dtype or (array.dtype.kind in "iu" and array.dtype.itemsize < 8)
    only_if(exact, f"a histogram of {array.dtype}")
    only_if(weights is None or as_array(context, weights).dtype == FLOAT.dtype, "these weights")
    amounts = flat(context, _weights(context, weights, array))
    data = cast(flat(context, array), FLOAT.dtype)
    if is_number(bins):
        edges, found = _equal_bins(context, data, bins, range)
    else:
        only_if(weights is None and type(bins) is not str, "these bins")
        edges = of_rank(context, bins, 1)
        _expect_sorted(context, edges, data)
        found = np.minimum(_search(context, edges, data, "right") - 1, edges.shape[0] - 2)
    # Whatever lies outside the edges is counted in a spare bin at the end.
    count = edges.shape[0] - 1
    found = np.where((data >= edges[0]) & (data <= edges[count]), found, count)
    if weights is None:
        counts = emit(context, "full", np.int64(0), count + 1)
        emit(context, "scatter", counts, amounts, found, kind="add")
        return copied(cut(counts, 0, 0, count)), edges
    blocks = (data.shape[0] - 1) // _HISTOGRAM_BLOCK + 1
    if not context.is_differentiating:
        # NumPy keeps the sums of only one block at a time.
        expect(context, (blocks <= 2) | (count <= _HISTOGRAM_BLOCK // 4), Reason.SHAPE)
    sums = emit(context, "full", np.float64(0), blocks, count + 1)
    block = emit(context, "iota", data.shape[0]) // _HISTOGRAM_BLOCK
    emit(context, "scatter", sums, amounts, block, found, kind="add")
    return cut(sums, 1, 0, count).sum(0), edges
