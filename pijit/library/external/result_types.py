"""Learns the pattern of a call's result by trying it on probe inputs.

Native code checks every result against its pattern, so a wrong guess costs a side exit and never a
wrong answer. A size is static only if it stays the same, or follows a static size, while all that
is known only at run time varies between trials.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pijit import settings
from pijit.ir.graph import Const
from pijit.ir.types import Array, Shape, join
from pijit.library.external.probe_inputs import Trial, leaves
from pijit.library.operand_types import Boxed, Items, Number, Tensor
from pijit.library.unpatched_numpy import np
from pijit.profiling import schemas
from pijit.profiling.patterns import Pattern, pattern_of

_LARGEST_KEPT_SIZE = 8
_LARGEST_PROBE = 1 << 10
_MOST_COMBINATIONS = 1 << 18

# Gives a result's size from its sizes in two trials.
SizeRule = Callable[[int | None, int | None], int | None]


class GivesObjects(Exception):  # noqa: N818
    """The call makes an object array, which could come to hold anything."""


def of_reshape(args: Sequence[Any]) -> Pattern | None:
    """A reshape of an array in C order, whose sizes no trial could guess if they are unknown."""
    array, *given = leaves(list(args))
    if not (isinstance(array, Tensor) and all(type(n) in (int, Number) for n in given)):
        return None
    source = array.value.array
    is_unknown = None in source.shape or any(isinstance(n, Number) for n in given)
    if not (is_unknown and given and source.order == tuple(range(source.ndim))):
        return None
    shape = tuple(n if type(n) is int and n >= 0 else None for n in given)
    # Whether it is a view or a copy, its last axis is packed if the source's is.
    is_packed = source.dense > 0 and (source.shape[-1] or 2) > 1
    result = replace(source, shape=shape, order=tuple(range(len(shape))), dense=int(is_packed))
    return Pattern(np.ndarray, result)


def learn(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    sized_by_data: bool,
) -> Pattern:
    """What a call is expected to give, or the empty pattern if trials cannot tell."""
    operands = list(leaves([*args, *kwargs.values()]))
    one, other = _substitutes(operands)
    dynamic = any(map(_is_dynamic, operands))

    def attempt(variant: int, unknown: list[int], counts: list[tuple[int, int]]) -> Pattern | None:
        """The result of the first trial that the function accepts."""
        for size, (first, step) in itertools.product(unknown, counts):
            trial = Trial({**(other if variant else one), None: size}, first, step, variant)
            if found := _try(function, args, kwargs, trial):
                return found
        return None

    sizes = {one.get(n, n) for operand in operands for n in _shape(operand) if n is not None}
    beyond = max([_LARGEST_KEPT_SIZE, *one.values()]) + 1
    with settings.without_warnings(), np.errstate(all="ignore"):
        first = attempt(0, [beyond], [(3, 3)])
        if first and not (dynamic or one or sized_by_data):
            return first
        second = first and attempt(1, [2, beyond + 1], [(1, 1), (2, 2)])
        if first and second and not sized_by_data:
            followed: dict[Any, int] = {(one[n], other[n]): n for n in one}
            # Ratios of large numbers are lost in their probes, and may agree by chance.
            if any(_integer(operand) in one for operand in operands):
                followed |= {(n, n): n for n in sizes | {1} if n <= _LARGEST_KEPT_SIZE}
                return _merge(first, second, lambda m, n: followed.get((m, n)))
            return _merge(first, second, lambda m, n: m if m == n else followed.get((m, n)))
        # A run-time size may have to equal a static one, and an integer may be an axis or a count.
        first = first or attempt(0, [beyond, *sizes], [(1, 0), (0, 0), (6, -3)])
    return _merge(first, second or first, lambda m, n: None) if first else Pattern()


def _try(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], trial: Trial
) -> Pattern | None:
    try:
        positional = trial.probe(list(args))
        result = function(*positional, **{k: trial.probe(v) for k, v in kwargs.items()})
    except Exception:
        return None
    if any(type(part) is np.ndarray and part.dtype.hasobject for part in leaves(result)):
        raise GivesObjects
    return pattern_of(result)


def _shape(operand: Any) -> Shape:
    if isinstance(operand, Tensor):
        return operand.value.array.shape
    fields = operand.item.fields if isinstance(operand, Items) else ()
    return tuple(size for field in fields if isinstance(field, Array) for size in field.shape)


def _is_dynamic(operand: Any) -> bool:
    """Whether a size of the operand, or a number in it that could be one, is unknown as yet."""
    if isinstance(operand, Tensor):
        return None in _shape(operand) or operand.value.dtype.kind in "biu"
    if isinstance(operand, Number):
        return not isinstance(operand.value, Const)
    return isinstance(operand, Items | Boxed)


def _integer(operand: Any) -> int:
    if isinstance(operand, Number) and isinstance(operand.value, Const):
        operand = operand.value.value
    return int(operand) if isinstance(operand, int | np.integer) else 0


def _substitutes(operands: Sequence[Any]) -> tuple[dict[Any, int], dict[Any, int]]:
    """What replaces large sizes in each of two trials. Nothing does if the real call is cheap."""
    shapes = [[n or _LARGEST_KEPT_SIZE for n in _shape(operand)] for operand in operands]
    shapes += [[n] for n in map(_integer, operands) if n > 0]
    counts = [math.prod(shape) for shape in shapes]
    # A lone integer or vector can make a square matrix, as in `eye` and `vander`.
    cheap = max(counts, default=0) <= _LARGEST_PROBE and math.prod(counts) <= _MOST_COMBINATIONS
    if cheap and not any(None in _shape(v) or isinstance(v, Items) for v in operands):
        return {}, {}
    large = sorted({n for shape in shapes for n in shape if n > _LARGEST_KEPT_SIZE})
    return (
        {n: _LARGEST_KEPT_SIZE + 2 * rank + 2 for rank, n in enumerate(large)},
        {n: _LARGEST_KEPT_SIZE + 3 * rank + 5 for rank, n in enumerate(large)},
    )


def _merge(a: Pattern, b: Pattern, size: SizeRule) -> Pattern:
    if a.cls is not b.cls:
        return Pattern()
    if a.items is not None or b.items is not None:
        if a.items is None or b.items is None or len(a.items) != len(b.items):
            return Pattern(a.cls)
        items = tuple(_merge(m, n, size) for m, n in zip(a.items, b.items, strict=True))
        return Pattern(a.cls, items=items) if all(item.cls for item in items) else Pattern()
    if not (isinstance(a.type, Array) and isinstance(b.type, Array)):
        if a.schema and b.schema:
            return Pattern(a.cls, schema=schemas.joined(a.schema, b.schema))
        return a if a == b else Pattern()
    joined = join(a.type, b.type)
    if not isinstance(joined, Array):
        return Pattern()
    shape = tuple(map(size, a.type.shape, b.type.shape))
    # An axis that had one element in both trials has shown nothing of its stride.
    seen = zip(shape, a.type.shape, b.type.shape, strict=True)
    if any(n is None and {m, k} <= {0, 1} for n, m, k in seen):
        if len(shape) > 1:
            return Pattern()
        joined = replace(joined, dense=0)
    return Pattern(a.cls, replace(joined, shape=shape))
