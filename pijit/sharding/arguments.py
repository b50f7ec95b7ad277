"""Holds a call's arguments to their declarations and strategy, and says where they are cut."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pijit.driver import declared_shapes
from pijit.driver.options import DeclaredShape, Options
from pijit.errors import ShapeError, ShardingError
from pijit.ir.types import is_native
from pijit.sharding.graph.splits import (
    Cuts,
    Grid,
    cuts_at,
    even_cuts,
    format_symbol,
    shard_symbol,
    usable_divisor,
    whole_symbol,
)
from pijit.symbolic.declared import Symbol

Rule = Symbol | int | None
_MOST_SUGGESTIONS = 12


def is_chunked(value: Any) -> bool:
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(value, module.Array)


@dataclass
class Splits:
    """`grids` has the cuts of each array that is not left to inference, by the array's `id`.

    `options` declares the whole of each argument, and `symbols` one shard between some cuts.
    """

    options: Options
    devices: int
    grids: dict[int, Grid] = field(default_factory=dict)
    symbols: dict[Cuts, Symbol] = field(default_factory=dict)


def split_arguments(options: Options, named: Mapping[str, Any], devices: int) -> Splits:
    """`devices` is the number that one stage has."""
    strategy, shapes = options.parallel.strategy or {}, dict(options.shapes or {})
    splits, wholes = Splits(options, devices), dict[Any, Symbol]()
    for name, counts in strategy.items():
        _check_strategy(name, counts, named[name], devices, options.parallel.stages)
    for name, array in named.items():
        if not is_chunked(array):
            continue
        _check_chunks(name, array)
        rules = _rules(name, shapes.get(name), array.ndim, array.shape)
        grid = splits.grids[id(array)] = _shards(name, array, rules, strategy.get(name), devices)
        if isinstance(shapes.get(name), tuple):
            shapes[name] = tuple(_whole(*pair, wholes) for pair in zip(rules, grid, strict=True))
        pairs = zip(grid, rules, strict=True)
        splits.symbols |= {cuts: rule for cuts, rule in pairs if isinstance(rule, Symbol)}
    splits.options = replace(options, shapes=shapes or None)
    declared_shapes.check_call(splits.options, named)
    for name, array in named.items():
        if not isinstance(array, np.ndarray):
            continue
        rules = _rules(name, shapes.get(name), array.ndim, array.shape)
        if name in strategy:
            splits.grids[id(array)] = _even_grid(name, array.shape, rules, strategy[name])
        counts = strategy.get(name, [devices] * array.ndim)
        for size, rule, count in zip(array.shape, rules, counts, strict=True):
            if isinstance(rule, Symbol):
                splits.symbols.setdefault(even_cuts(size, count), shard_symbol(rule, count))
    return splits


def _check_chunks(name: str, array: Any) -> None:
    if any(map(math.isnan, array.shape)):
        raise ShardingError(
            f"argument {name!r} has chunks of unknown size; call its compute_chunk_sizes() first"
        )
    if not is_native(array.dtype) or type(array._meta) is not np.ndarray:
        raise ShardingError(
            f"argument {name!r} has {type(array._meta).__name__} chunks of {array.dtype};"
            " only plain ndarrays of booleans, integers, floats and complex numbers are sharded"
        )


def _check_strategy(
    name: str, counts: Sequence[int], array: Any, devices: int, stages: int
) -> None:
    if not (isinstance(array, np.ndarray) or is_chunked(array)):
        kind = type(array).__name__
        raise ShardingError(f"argument {name!r} has a strategy, but is a {kind}, not an array")
    if len(counts) != array.ndim:
        example = (devices, *[1] * array.ndim)[: array.ndim]
        raise ShardingError(
            f"argument {name!r} has {array.ndim} axes, but its strategy {counts} has length"
            f" {len(counts)}; give one split for each axis, as in {example}"
        )
    if (needed := math.prod(counts)) > devices:
        each = f" in each of {stages} stages" if stages > 1 else ""
        axes = ", ".join(f"{count} on axis {a}" for a, count in enumerate(counts) if count > 1)
        raise ShardingError(
            f"the strategy {counts} of argument {name!r} ({axes}) needs {needed} devices, but"
            f" there are {devices}{each}; splits whose product is at most {devices} would work"
        )


def _rules(name: str, declared: DeclaredShape | None, ndim: int, shape: Any) -> Sequence[Rule]:
    if not isinstance(declared, tuple):
        return [None] * ndim
    if len(declared) != ndim:
        raise ShapeError(
            f"argument {name!r} has shape {shape}, but is declared with {len(declared)} axes"
        )
    return declared


def _even_grid(
    name: str, shape: Sequence[int], rules: Sequence[Rule], counts: Sequence[int]
) -> Grid:
    """A size that no symbol describes is its own divisor, in each call."""
    for axis, (size, rule, count) in enumerate(zip(shape, rules, counts, strict=True)):
        divisor = usable_divisor(rule if isinstance(rule, Symbol) else size)
        if divisor % count:
            what = f"size {size}"
            if isinstance(rule, Symbol):
                what = f"the symbol {format_symbol(rule)}"
            fitting = (n for n in range(1, min(divisor, 1 << 16) + 1) if divisor % n == 0)
            listed = ", ".join(map(str, itertools.islice(fitting, _MOST_SUGGESTIONS)))
            raise ShardingError(
                f"argument {name!r}, axis {axis}, cannot be split {count} ways: {what} has the"
                f" usable divisor {divisor}; splits that would work: {listed}"
            )
    return tuple(map(even_cuts, shape, counts))


def _shards(
    name: str, array: Any, rules: Sequence[Rule], counts: Sequence[int] | None, devices: int
) -> Grid:
    """An array's own chunks, unless only another split agrees with what was asked and declared."""
    ends = (list(itertools.accumulate(sizes)) for sizes in array.chunks)
    own = tuple(map(cuts_at, ends, array.shape))
    fault = _fault(name, own, rules)
    if counts is None:
        default = (devices, *[1] * array.ndim)[: array.ndim]
        even = tuple(map(even_cuts, array.shape, default))
        if fault and (array.shape[0] % devices or _fault(name, even, rules)):
            raise fault
        return even if fault else own
    # Finer chunks are kept: they may be all that fits in a worker.
    pairs = zip(array.numblocks, counts, strict=True)
    fits = (blocks % n == 0 and (n > 1 or blocks == 1) for blocks, n in pairs)
    even = _even_grid(name, array.shape, [None] * array.ndim, counts)
    if all(fits) and not fault:
        return own
    if fault := _fault(name, even, rules):
        raise fault
    return even


def _fault(name: str, grid: Grid, rules: Sequence[Rule]) -> ShapeError | None:
    for axis, (cuts, rule) in enumerate(zip(grid, rules, strict=True)):
        for size in sorted(set(np.diff(cuts).tolist())):
            fault = f"it must be {rule}" if isinstance(rule, int) and size != rule else None
            if fault := rule.violation(size) if isinstance(rule, Symbol) else fault:
                return ShapeError(
                    f"argument {name!r}, axis {axis}, has a shard of size {size}: {fault}"
                    " (a declaration describes one shard of a dask.array)"
                )
    return None


def _whole(rule: Rule, cuts: Cuts, wholes: dict[Any, Symbol]) -> Rule:
    """Axes that were declared with one symbol, and have as many shards, still share one."""
    count, are_equal = len(cuts) - 1, len(set(np.diff(cuts).tolist())) == 1
    if not isinstance(rule, Symbol) or count == 1:
        return rule * count if isinstance(rule, int) else rule
    return wholes.setdefault((rule, count), whole_symbol(rule, count, are_equal))
