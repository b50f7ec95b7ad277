"""Takes the graph out of a `dask.array`, and makes one from a graph.

Dask has two classes of array. The one that `array.query-planning` selects holds an expression,
and the other holds a graph. pijit works with the second, and converts at the edges.
"""

from __future__ import annotations

import functools
import importlib
import math
import operator
import uuid
from collections.abc import Hashable
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask import task_spec
from dask.array.core import Array as GraphArray
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph

_HELD = "pijit-held-"


class _Held(GraphArray):  # type: ignore[misc]
    """A result that is in the caller's memory, and need not visit a worker to be computed."""

    __slots__ = ()

    def compute(self, **options: Any) -> Any:
        if not self.name.startswith(_HELD):
            return super().compute(**options)
        (value,) = self.dask.values()
        return value.copy(order="K") if value.ndim else value[()]


def same_as(key: Hashable, other: Hashable) -> Any:
    """A task whose result is another's. Unlike an alias, no optimiser renames it."""
    return task_spec.Task(key, operator.getitem, task_spec.List(task_spec.TaskRef(other)), 0)


def optimised(array: Any) -> GraphArray:
    """The same chunks from fewer tasks, unless that would lose annotations such as `retries`."""
    if not isinstance(array, GraphArray):
        planned = array.optimize()
        name = next(flatten(planned.__dask_keys__()))[0]
        graph = HighLevelGraph.from_collections(name, planned.__dask_graph__())
        return GraphArray(graph, name, array.chunks, meta=array._meta)
    graph = array.__dask_graph__()
    is_annotated = any(layer.annotations for layer in graph.layers.values())
    if is_annotated or len(graph) <= math.prod(array.numblocks):
        return array
    return dask.optimize(array)[0]


def from_graph(graph: Any, name: str, chunks: Any, dtype: Any, scheduler: Any) -> Any:
    """With a `scheduler`, the array is computed there and not on Dask's default one."""
    meta = np.empty((0,) * len(chunks), dtype)
    if da.Array is not GraphArray:
        return _planned(GraphArray(graph, name, chunks, meta=meta), scheduler)
    kind = GraphArray
    if scheduler:
        members = {"__slots__": (), "__dask_scheduler__": staticmethod(scheduler)}
        kind = type("Array", (GraphArray,), members)
    return kind(graph, name, chunks, meta=meta)


def from_value(array: np.ndarray[Any, Any]) -> Any:
    if da.Array is not GraphArray:
        return da.from_array(array, chunks=-1)
    name = f"{_HELD}{uuid.uuid4().hex}"
    graph, chunks = {(name, *[0] * array.ndim): array}, tuple((size,) for size in array.shape)
    return _Held(graph, name, chunks, meta=np.empty((0,) * array.ndim, array.dtype))


def _planned(array: GraphArray, scheduler: Any) -> Any:
    rebuild = importlib.import_module("dask.array._array_expr._collection").from_graph
    sources = {(f"{array.name}-planned", *key[1:]): key for key in flatten(array.__dask_keys__())}
    graph = {**array.dask, **{key: same_as(key, source) for key, source in sources.items()}}
    planned = rebuild(graph, array._meta, array.chunks, list(sources), array.name)
    if not scheduler:
        return planned
    # These first make a new array of the plain class, which has no `__dask_scheduler__` of ours.
    members: dict[str, Any] = {
        name: functools.partialmethod(getattr(da.Array, name), scheduler=scheduler)
        for name in ("compute", "persist")
    }
    members["__dask_scheduler__"] = staticmethod(scheduler)
    return type("Array", (da.Array,), members)(planned.expr)
