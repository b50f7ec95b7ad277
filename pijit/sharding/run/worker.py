"""Does the work of one task, in the caller's process or a worker's."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pijit.driver.journal import Journal
from pijit.errors import ShardingError
from pijit.ir.evaluator import Exited, evaluate
from pijit.ir.graph import Graph
from pijit.ir.ops.objects import array_matches
from pijit.ir.parser import parse_graph
from pijit.ir.types import Array, DType, fresh, identity
from pijit.runtime import _native
from pijit.runtime.conditions import Condition
from pijit.runtime.locking import compile_lock
from pijit.sharding.plan.placement import slices
from pijit.sharding.run.task import (
    Combine,
    Fold,
    Given,
    Into,
    Part,
    Pick,
    Run,
    Segment,
    Source,
    Work,
)
from pijit.symbolic.integers import IntSymbol

NDArray = np.ndarray[Any, Any]
_MOST_SEGMENTS = 256


class CheckFailed(Exception):  # noqa: N818
    """A task took an exit. Its arguments are the reason's name, the line and the op's name."""


def lost_write(name: str) -> ShardingError:
    return ShardingError(
        f"{name} cannot be sharded on Dask: it writes to an argument, of which workers have only"
        " copies; return a new array instead"
    )


@dataclass(eq=False)
class _Loaded:
    graph: Graph
    executable: _native.Executable | None = None
    failures: Sequence[tuple[str, str]] = ()  # each exit's reason and op


@functools.lru_cache(_MOST_SEGMENTS)
def _load(segment: Segment) -> _Loaded:
    # The parser uses `ast`, which two threads cannot enter at once on Python 3.11.
    with compile_lock():
        return _Loaded(parse_graph(segment.text))


def _graph_of(segment: Segment) -> Graph:
    """A new graph, which knows the symbols that were declared for one shard."""
    graph, symbols = parse_graph(segment.text), dict[Any, IntSymbol]()
    graph.speculative = False  # a task cannot be compiled again
    for number, axis, dimension, rule in segment.facts:
        value = graph.inputs[number]
        unknown = (IntSymbol(0) if size is None else size for size in value.array.shape)
        sizes = list(graph.facts.get(value, unknown))
        sizes[axis] = symbols.setdefault(dimension, IntSymbol(*rule))
        graph.facts[value] = tuple(sizes)
    return graph


def _compiled(segment: Segment, journal: Journal | None) -> _native.Executable:
    from pijit.driver import pipeline  # a worker that only moves data never needs LLVM

    with compile_lock():
        # Threads that missed the cache together have each parsed their own copy.
        loaded = _load(segment)
        if loaded.executable is None:
            pipeline.optimise(graph := _graph_of(segment))
            names = {op.exit: op.name for op in graph.ops() if op.exit}
            built = pipeline.build(graph)
            loaded.failures = [(exit.reason.name, names.get(exit, "")) for exit in built.exits]
            loaded.executable = built.code.load()
            if journal:
                journal.note_build(built.is_from_disk)
        return loaded.executable


def allocate(type: Array) -> NDArray:
    model = np.empty([type.shape[axis] or 0 for axis in type.order], type.dtype)
    array = model.transpose(np.argsort(type.order))
    return model if type.order == tuple(sorted(type.order)) else np.empty_like(array)


def _read(source: Source, inputs: Sequence[Any]) -> Any:
    if isinstance(source, Given):
        return source.value
    if isinstance(source, Part):
        value = inputs[source.input]
        value = value if source.position is None else value[source.position]
        if source.promised:
            _require(value, source.promised)
        return value if source.box is None else value[slices(source.box)]
    array = allocate(source.type)
    for box, part in source.parts:
        array[slices(box)] = _read(part, inputs)
    return array


def _require(chunk: Any, promised: Array) -> None:
    kind, found = type(chunk), (getattr(chunk, "dtype", None), np.shape(chunk))
    if found != (promised.dtype, promised.shape) or isinstance(chunk, np.ma.MaskedArray):
        raise ShardingError(
            f"a chunk is a {kind.__name__} of {found[0]} with shape {found[1]}, but its"
            f" dask.array promises an ndarray of {promised.dtype} with shape {promised.shape}"
        )


def _fitted(value: Any, type: Any) -> Any:
    """A chunk is laid out as whoever made it chose, and native code takes its type on trust."""
    if not isinstance(type, Array) or array_matches(value, type):
        return value
    return copied(value, type.dtype, type.order)


def copied(value: Any, dtype: DType, order: Sequence[int]) -> NDArray:
    copy = allocate(fresh(dtype, np.shape(value), order))
    copy[...] = value
    return copy


def _caller(segment: Segment, journal: Journal | None) -> Callable[[list[Any]], Sequence[Any]]:
    loaded = _load(segment)
    graph = loaded.graph
    executable = None
    if segment.is_native and not _native.error_mode() and Condition(0).holds():
        executable = loaded.executable or _compiled(segment, journal)

    def call(arguments: list[Any]) -> Sequence[Any]:
        fitted = [_fitted(a, value.type) for a, value in zip(arguments, graph.inputs, strict=True)]
        if executable:
            results = executable(*fitted)
            if isinstance(results, _native.Exit):
                reason, name = _load(segment).failures[results.number]
                raise results.error or CheckFailed(reason, int(results.values[0]), name)
            return results if isinstance(results, tuple) else (results,)
        outcome = evaluate(graph, *fitted)
        if isinstance(outcome, Exited):
            name = next(op.name for op in graph.ops() if op.exit is outcome.exit)
            raise CheckFailed(outcome.exit.reason.name, int(outcome.values[0]), name)
        return outcome

    return call


def _joined(fold: Fold, first: Any, second: Any) -> Any:
    with np.errstate(all=None if fold.errors == "warn" else "ignore"):
        if fold.width == 1:
            return getattr(np, fold.kind)(first, second)
        # As in NumPy, the first NaN wins, and so does the first of equals.
        beats = np.less if fold.kind == "argmin" else np.greater
        wins = (beats(second[0], first[0]) | (second[0] != second[0])) & (first[0] == first[0])
        return tuple(np.where(wins, b, a)[()] for a, b in zip(first, second, strict=True))


def _destination(result: Fold | Array | Given | None) -> Any:
    if isinstance(result, Array):
        return allocate(result)
    return result.value if isinstance(result, Given) else None


def _run(work: Run, inputs: Sequence[Any], journal: Journal | None) -> Any:
    call, results = _caller(work.segment, journal), list(map(_destination, work.results))
    for arguments in work.arguments:
        given = [
            results[a.result][(*slices(a.box), ...)] if isinstance(a, Into) else _read(a, inputs)
            for a in arguments
        ]
        returned = iter(call(given))
        for n, result in enumerate(work.results):
            if result is None:
                results[n] = next(returned)
            elif isinstance(result, Fold):
                partial = next(returned) if result.width == 1 else (next(returned), next(returned))
                results[n] = partial if results[n] is None else _joined(result, results[n], partial)
    return results[0] if work.is_bare else tuple(results)


def _combine(fold: Fold, partials: list[Any], is_last: bool) -> Any:
    join = functools.partial(_joined, fold)
    if fold.is_prefix:
        first = np.full_like(partials[0], identity(fold.kind, partials[0].dtype))
        return np.stack(list(itertools.accumulate(partials, join, initial=first)))
    # Pairwise, which is no less accurate than NumPy's own order.
    while len(partials) > 1:
        pairs = map(join, partials[::2], partials[1::2])
        partials = [*pairs, *partials[len(partials) // 2 * 2 :]]
    return partials[0][1] if fold.width == 2 and is_last else partials[0]


def perform(work: Work, inputs: Sequence[Any], journal: Journal | None = None) -> Any:
    if isinstance(work, Run):
        return _run(work, inputs, journal)
    if isinstance(work, Pick):
        return tuple(inputs[0][position] for position in work.positions)
    if isinstance(work, Combine):
        return tuple(
            _combine(fold, [each[position] for each in inputs], work.is_last)
            for position, fold in work.folds
        )
    value = _read(work, inputs)
    # A view would keep all of its chunk in a worker's memory.
    return value.copy(order="K") if isinstance(work, Part) and work.box else value
