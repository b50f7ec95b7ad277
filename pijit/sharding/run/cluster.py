"""Hands tasks to Dask, takes chunks from a `dask.array`, and gives chunks back as one."""

from __future__ import annotations

import itertools
import operator
import pickle
import pkgutil
import threading
import uuid
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any

import cloudpickle
import dask
import dask.array as da
import numpy as np
from dask import task_spec
from dask.base import get_scheduler
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

from pijit import abi, settings
from pijit.errors import ShardingError
from pijit.sharding.graph.nodes import Node
from pijit.sharding.graph.splits import cells
from pijit.sharding.plan.placement import task_for
from pijit.sharding.run import dask_arrays
from pijit.sharding.run.task import Chunk, Given, Storage, Task, Work, in_order
from pijit.sharding.run.worker import lost_write, perform

# Arguments travel inside the graph, where the scheduler can give them out again if a worker dies.
_SETTINGS = {"distributed.admin.large-graph-warning-threshold": 1 << 62}
# Dask's settings are global, and each change restores what it saw, so changes must not overlap.
_settings_lock = threading.Lock()


def on_worker(version: str, modes: dict[str, Any], pickled_work: bytes, *inputs: Any) -> Any:
    """Every version of pijit must keep this name, and its first parameter."""
    if version != abi.VERSION:
        raise ShardingError(_mismatch(abi.VERSION, version))
    with np.errstate(**modes):
        return perform(pickle.loads(pickled_work), inputs)


def _by_name(function: Callable[..., Any]) -> str:
    """The scheduler unpickles the graph and may have no pijit, so workers look functions up."""
    return f"{function.__module__}:{function.__name__}"


def _mismatch(theirs: str, ours: str) -> str:
    return f"a worker has pijit {theirs} and the caller has {ours}; install one version on both"


def _last_steps(goals: Sequence[Task]) -> dict[Task, tuple[Work, list[Task]]]:
    """The closing tasks that touch only a few bytes: the caller does those faster than Dask."""
    needed, found = set(goals), {}
    for task in reversed(in_order(goals)):
        is_light = all(each.is_light for each in (task, *task.inputs))
        if task in needed and is_light and task.work and task.held is None and task.name != "shard":
            needed.update(task.inputs)
            found[task] = task.work, task.inputs
    return dict(reversed(found.items()))


def find_client(given: Any) -> Any:
    """The client that was given, or else the one that Dask would use, if any."""
    scheduler = get_scheduler() if given is None else None
    found = getattr(scheduler, "__self__", given)
    return found if hasattr(found, "nthreads") else None


def _read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def _call_whole(
    pickled: bytes, modes: dict[str, Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Loaded in the task, a function whose module is missing raises, and the worker lives on."""
    function = cloudpickle.loads(pickled)
    # A write would be lost with the worker's copy, or else spoil a chunk that others read.
    views = {id(value): _read_only(value) for value in (*args, *kwargs.values())}
    named = {name: views[id(value)] for name, value in kwargs.items()}
    try:
        with np.errstate(**modes):
            return function(*(views[id(value)] for value in args), **named)
    except ValueError as error:
        if str(error).endswith("is read-only"):
            raise lost_write(function.__name__) from error
        raise


class Cluster:
    """With no client, tasks go to the scheduler that `dask.array` would use."""

    def __init__(self, client: Any, stages: int) -> None:
        if getattr(client, "status", None) in ("closing", "closed"):
            raise ShardingError("the client has been closed; decorate again with one that is open")
        if getattr(client, "asynchronous", False):
            raise ShardingError("a sharded call waits, so its client cannot be asynchronous")
        self.client, self.stages = client, stages
        self.workers: dict[str, int] = dict(sorted(client.nthreads().items())) if client else {}
        # An adaptive cluster has no workers until it is sent tasks.
        self.devices = sum(self.workers.values()) or settings.device_count()
        if client and not self.workers:
            self.devices = max(self.devices, stages)
        self._token, self._numbers = uuid.uuid4().hex, itertools.count()
        self._keys: dict[Task, Hashable] = {}
        self._sources: dict[Task, Any] = {}  # the graph behind each chunk of an argument
        self._modes = {k: "raise" if v in ("call", "log") else v for k, v in np.geterr().items()}

    def take(self, array: Any) -> Storage:
        """The chunks of a dask.array, which stay wherever they are or will be."""
        array = dask_arrays.optimised(array)
        grid = [tuple(itertools.accumulate(sizes, initial=0)) for sizes in array.chunks]
        chunks = []
        for (_, box), key in zip(cells(grid), flatten(array.__dask_keys__()), strict=True):
            if array.size == 0 or all(start < stop for start, stop in box):
                chunks.append(Chunk(box, task := Task("chunk")))
                self._keys[task], self._sources[task] = key, array.__dask_graph__()
        return Storage(chunks)

    def _key(self, task: Task) -> Hashable:
        if task not in self._keys:
            group = f"pijit-{task.name}-{self._token}{task.stage:x}"
            self._keys[task] = group, next(self._numbers)
        return self._keys[task]

    def _entry(self, task: Task) -> Any:
        key = self._key(task)
        if task.held is not None:
            return task.held
        if isinstance(task.work, Given):
            return task_spec.DataNode(key, task.work.value)
        inputs = [task_spec.TaskRef(self._key(each)) for each in task.inputs]
        function = task_spec.Task(None, pkgutil.resolve_name, _by_name(on_worker))
        given = abi.VERSION, self._modes, cloudpickle.dumps(task.work)
        return task_spec.Task(key, operator.call, function, *given, *inputs)

    def _graph(self, tasks: Iterable[Task], name: str, last: dict[Any, Any]) -> Any:
        """One layer for each stage, with the workers that it prefers. Any other may step in."""
        stages: list[dict[Hashable, Any]] = [{} for _ in range(self.stages)]
        # Dask's own culling may keep an argument's graph that nothing reads, and then fail on it.
        sources = {}
        for task in tasks:
            if task.work is None:
                sources[id(self._sources[task])] = self._sources[task]
            else:
                key = self._key(task)
                is_last = isinstance(key, tuple) and key[0] == name
                (last if is_last else stages[task.stage])[key] = self._entry(task)
        graph = HighLevelGraph.merge(*sources.values())
        layers, needs = dict(graph.layers), dict(graph.dependencies)
        for stage, entries in enumerate([*stages, last]):
            label = name if entries is last else f"{name}-stage-{stage}"
            needs[label] = set(layers)
            layers[label] = MaterializedLayer(entries, annotations=self._placement(stage))
        return HighLevelGraph(layers, needs)

    def _placement(self, stage: int) -> dict[str, Any] | None:
        workers = list(self.workers)
        if self.stages == 1 or stage == self.stages or not workers:
            return None
        first, end = (len(workers) * n // self.stages for n in (stage, stage + 1))
        return {"workers": workers[first : max(end, first + 1)], "allow_other_workers": True}

    def run(
        self, wanted: Sequence[Task], done: Sequence[Task], kept: Collection[Task]
    ) -> list[Any]:
        """Give the results of `wanted`, wait for `done`, and hold on to those in `kept`."""
        last = _last_steps([*wanted, *done])
        needed = [each for _, inputs in last.values() for each in inputs]
        fetched = [task for task in dict.fromkeys([*wanted, *needed]) if task not in last]
        results = self._submit(fetched, [task for task in done if task not in last], kept)
        values = dict(zip(fetched, results, strict=True))
        for task, (work, inputs) in last.items():
            values[task] = perform(work, [values[each] for each in inputs])
        for task in last.keys() & kept:
            task.held, task.inputs = task_spec.DataNode(self._key(task), values[task]), []
        return [values[task] for task in wanted]

    def _submit(
        self, wanted: Sequence[Task], done: Sequence[Task], kept: Collection[Task]
    ) -> list[Any]:
        if not (tasks := in_order([*wanted, *done])):
            return []
        held = [task for task in tasks if task in kept and task.held is None and task.work]
        name = f"pijit-wait-{self._token}-{next(self._numbers)}"
        waited = [task_spec.TaskRef(self._key(task)) for task in done]
        # A task that only waits, so that its inputs stay where they are.
        last = {name: task_spec.Task(name, len, task_spec.List(*waited))} if done else {}
        graph, keys = self._graph(tasks, name, last), [*map(self._key, wanted), *last]
        return self._get(graph, keys, held)[: len(wanted)]

    def _get(self, graph: Any, keys: list[Any], held: list[Task]) -> list[Any]:
        """The results for these keys. Each `held` task is given a handle on its own."""
        held_keys = list(map(self._key, held))
        graph = graph.cull({*keys, *held_keys})
        if self.client is None:
            values = list(get_scheduler(cls=da.Array)(graph, keys + held_keys))
            handles = list(map(task_spec.DataNode, held_keys, values[len(keys) :]))
        else:
            with _settings_lock, dask.config.set(_SETTINGS):
                futures = self.client.get(graph, keys + held_keys, sync=False)
            try:
                values, handles = self.client.gather(futures[: len(keys)]), futures[len(keys) :]
            except (ImportError, AttributeError, TypeError, pickle.UnpicklingError):
                self._compare_versions()
                raise
        for task, handle in zip(held, handles, strict=True):
            task.held, task.inputs = handle, []
        return list(values[: len(keys)])

    def _compare_versions(self) -> None:
        """A worker that cannot even read a task may have another pijit, or none."""

        def version() -> str:  # nested, so that it is sent by value
            try:
                return str(__import__("pijit").__version__)
            except ImportError:
                return "(not installed)"

        for theirs in self.client.run(version).values():
            if theirs != abi.VERSION:
                raise ShardingError(_mismatch(theirs, abi.VERSION))

    def chunked(self, node: Node) -> Any:
        """The node as a dask.array. Stages are started now: Dask's optimiser forgets workers."""
        name = f"pijit-{uuid.uuid4().hex}"
        blocks = {(name, *index): task_for(node, box) for index, box in cells(node.grid)}
        for key, task in blocks.items():
            self._keys.setdefault(task, key)
        if self.stages > 1 and self.client:
            self._start(list(blocks.values()))
        others = {key: own for key, task in blocks.items() if (own := self._key(task)) != key}
        last = {key: dask_arrays.same_as(key, own) for key, own in others.items()}
        graph = self._graph(in_order(list(blocks.values())), name, last)
        sizes = tuple(tuple(np.diff(cuts).tolist()) for cuts in node.grid)
        # Dask would otherwise compute the result on the caller's own threads.
        scheduler = None if self.client is find_client(None) else self.client.get
        return dask_arrays.from_graph(graph, name, sizes, node.dtype, scheduler)

    def _start(self, tasks: list[Task]) -> None:
        tasks = [task for task in tasks if task.held is None and task.work]
        self._get(self._graph(in_order(tasks), f"pijit-start-{self._token}", {}), [], tasks)

    def wrap(self, value: Any) -> Any:
        """A small result that the caller already holds, as a dask.array like the others."""
        return dask_arrays.from_value(np.array(value))

    def in_one_task(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        # Passed as keywords, some names would be taken for options of Dask's own.
        parts = cloudpickle.dumps(function), self._modes, args, kwargs
        found = dask.delayed(pkgutil.resolve_name)(_by_name(_call_whole))
        call = dask.delayed(operator.call, pure=False)(found, *parts)
        return call.compute(scheduler=self.client or get_scheduler(cls=da.Array))
