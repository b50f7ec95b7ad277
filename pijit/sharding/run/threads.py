"""Runs tasks on threads of this process: one pool for each stage."""

from __future__ import annotations

import contextvars
from collections.abc import Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from pijit.driver.journal import Journal
from pijit.sharding.run.task import Task, Work, in_order
from pijit.sharding.run.worker import perform


class Threads:
    def __init__(self, devices: int, stages: int, journal: Journal) -> None:
        self.width, self.stages, self.journal = devices // stages, stages, journal

    def run(
        self, wanted: Sequence[Task], done: Sequence[Task], kept: Collection[Task]
    ) -> list[Any]:
        """Give the results of `wanted`, wait for `done`, and hold on to those in `kept`."""
        pools = [ThreadPoolExecutor(self.width, "pijit-shard") for _ in range(self.stages)]
        try:
            futures = self._submit(pools, [*wanted, *done], kept)
            return [future.result() for future in futures][: len(wanted)]
        finally:
            for pool in pools:
                pool.shutdown(wait=False, cancel_futures=True)
            for pool in pools:
                pool.shutdown()

    def _submit(
        self, pools: Sequence[ThreadPoolExecutor], goals: Sequence[Task], kept: Collection[Task]
    ) -> list[Future[Any]]:
        """A task waits only for those submitted before it, so the pools cannot deadlock."""
        futures: dict[Task, Future[Any]] = {}
        for task in in_order(goals):
            if task.held is not None:
                futures[task] = task.held
                continue
            # The context carries np.errstate.
            inputs, context = [futures[each] for each in task.inputs], contextvars.copy_context()
            assert task.work
            futures[task] = pools[task.stage].submit(context.run, self._perform, task.work, inputs)
        results = [futures[task] for task in goals]
        for task in futures.keys() & kept:
            task.held, task.inputs = futures[task], []
        return results

    def _perform(self, work: Work, inputs: Sequence[Future[Any]]) -> Any:
        return perform(work, [future.result() for future in inputs], self.journal)
