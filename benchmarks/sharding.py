"""Races sharded functions against the same expressions in dask.array, on one local cluster.

It also measures what a task and a byte cost there, and from those works out how much data a
cluster of each size needs. The output is the Markdown between the markers in docs/sharding.md.
"""

import argparse
import gc
import importlib
import itertools
import math
import statistics
import sys
import time

import dask.array as da
import distributed
import numpy as np

import pijit
from pijit.sharding.function import describe
from pijit.tools import machine

COLUMNS, CENTRES, WORKERS = 16, 8, 2
CLUSTERS = 10, 1000
NETWORK = 1.25e9  # bytes a second on a link of 10 Gbit/s


def standardise(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


def gram(x):
    return x.T @ x


def stencil(x):
    return 0.25 * (x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:])


def argmin(x):
    return x.argmin()


def cumsum(x):
    return x.cumsum(axis=0)


def kmeans_step(x, centres):
    labels = ((centres**2).sum(axis=1) - 2 * (x @ centres.T)).argmin(axis=1)
    members = (labels[:, None] == np.arange(len(centres))).astype(x.dtype)
    return members.T @ x / members.sum(axis=0)[:, None]


def logistic_gradient(w, x, y):
    return x.T @ (1 / (1 + np.exp(-(x @ w))) - y) / len(y)


def programs(x, y):
    random = np.random.default_rng(1)
    yield from ((function, (x,)) for function in (standardise, gram, stencil, argmin, cumsum))
    yield kmeans_step, (x, random.normal(size=(CENTRES, COLUMNS)))
    yield logistic_gradient, (random.normal(size=COLUMNS), x, y)


def finished(client, function, args):
    """The result in memory: on the workers if it has many chunks, and else on the caller."""
    result = function(*args)
    if result.npartitions == 1:
        return result.compute()
    distributed.wait(result := client.persist(result))
    return result


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def median_time(action, repeats):
    return statistics.median(seconds(action) for _ in range(repeats))


def keys_held(client):
    """The tasks that the scheduler knows, and those whose results a worker holds."""
    known = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))
    return set(known).union(*client.run(lambda dask_worker: list(dask_worker.data)).values())


def forget(client, inputs):
    """Wait until only the inputs are left. Dask names a result by its expression, so one that
    lingered would be found again, not computed; and freeing it would slow the next run."""
    gc.collect()
    deadline = time.monotonic() + 60
    while not keys_held(client) <= inputs:
        if time.monotonic() > deadline:
            raise TimeoutError("the cluster still holds an earlier result")
        time.sleep(0.05)


def agree(ours, theirs):
    if isinstance(ours, da.Array):
        ours, theirs = ours[::1009].compute(), theirs[::1009].compute()
    np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-7)


def task_costs(client, count=100):
    """The seconds for one task alone, and for each of many that do nothing."""
    numbers = itertools.count()

    def run(tasks):
        client.gather(client.map(abs, list(itertools.islice(numbers, tasks))))

    return median_time(lambda: run(1), 9), median_time(lambda: run(count), 3) / count


def bandwidth(client, nbytes=1 << 26):
    """The bytes a second from one worker to another."""
    first, second = client.nthreads()
    times = []
    for _ in range(3):
        block = client.submit(np.ones, nbytes, np.uint8, workers=[first], pure=False)
        distributed.wait(block)
        start = time.perf_counter()
        client.submit(len, block, workers=[second]).result()
        times.append(time.perf_counter() - start)
    return nbytes / statistics.median(times)


def shard_speed(function, args, repeats):
    """The bytes of input a second on one core, with no cluster."""
    local = [a.blocks[0].compute() if isinstance(a, da.Array) else a for a in args]
    sharded = pijit.jit(function, parallel=pijit.Parallel(devices=2))
    sharded(*local)
    start = time.process_time()
    for _ in range(repeats):
        sharded(*local)
    return max(a.nbytes for a in local) * repeats / (time.process_time() - start)


def size(nbytes):
    power = min(max(int(math.log10(max(nbytes, 1))) // 3, 0), 4)
    return f"{nbytes / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def race(client, function, args, inputs, shards, repeats):
    sharded = pijit.jit(function, parallel=pijit.Parallel(client=client))
    with distributed.get_task_stream(client) as stream:
        result = finished(client, sharded, args)
    agree(result, finished(client, function, args))
    del result
    times = {sharded: [], function: []}
    for _ in range(repeats):
        for each, taken in times.items():
            forget(client, inputs)
            taken.append(seconds(lambda each=each: finished(client, each, args)))
    ours, theirs = map(statistics.median, times.values())
    print(f"{function.__name__}: {theirs:.2f} s against {ours:.2f} s", file=sys.stderr)
    return {
        "name": function.__name__,
        "ours": ours,
        "theirs": theirs,
        "tasks": len(stream.data) / shards,
        "moved": sum(exchange.nbytes for exchange in describe(sharded, args)) / shards,
        "speed": shard_speed(function, args, repeats),
    }


def break_even(row, workers, task, rate):
    """The input for which the time D / (W s) + W (k t + b / B) is least at W workers."""
    return workers**2 * row["speed"] * (row["tasks"] * task + row["moved"] / rate)


def report(rows, x, latency, task, rate):
    print(f"Input: float64{list(x.shape)}, {size(x.nbytes)} in {x.npartitions} chunks, in the")
    print(f"memory of {WORKERS} workers of one thread.")
    print(", ".join(map(" ".join, machine.describe(["numpy", "dask"]).items())) + ".")
    print(f"One task alone takes {latency * 1e3:.1f} ms, and each of many {task * 1e3:.2f} ms (t).")
    print(f"Workers exchange {size(rate)}/s (B, taken as at most {size(NETWORK)}/s).\n")
    heads = ["Program", "dask.array", "pijit", "Speed-up", "s", "k", "b"]
    heads += [f"{workers:,} workers pay above" for workers in CLUSTERS]
    print("| " + " | ".join(heads) + " |\n|---|" + "--:|" * (len(heads) - 1))
    for row in rows:
        cells = [f"`{row['name']}`", *(f"{row[key] * 1e3:.0f} ms" for key in ("theirs", "ours"))]
        cells += [f"{row['theirs'] / row['ours']:.1f}x", f"{size(row['speed'])}/s"]
        cells += [f"{row['tasks']:.1f}", size(row["moved"])]
        cells += [size(break_even(row, workers, task, min(rate, NETWORK))) for workers in CLUSTERS]
        print("| " + " | ".join(cells) + " |")
    mean = statistics.geometric_mean(row["theirs"] / row["ours"] for row in rows)
    print(f"| Geomean | | | **{mean:.1f}x** |" + " |" * (len(heads) - 4))


def spread(client, array):
    """The array in memory, each worker with an equal run of its chunks. Dask's own choice varies
    from run to run, and may leave one worker with most of them."""
    workers, count = sorted(client.nthreads()), array.npartitions
    parts = [
        client.persist(block, workers=[workers[n * len(workers) // count]], optimize_graph=True)
        for n, block in enumerate(array.blocks)
    ]
    distributed.wait(parts)
    whole = client.persist(da.concatenate(parts))
    distributed.wait(whole)
    return whole


def import_all():
    for name in ("dask.array", "pijit.sharding.run.cluster", "pijit.driver.pipeline"):
        importlib.import_module(name)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--chunks", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with (
        distributed.LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            env={"PIJIT_NUM_THREADS": "1"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.run(import_all)
        random, length = da.random.default_rng(0), -(-options.rows // options.chunks)
        x = random.normal(size=(options.rows, COLUMNS), chunks=(length, COLUMNS))
        y = (random.random(options.rows, chunks=length) > 0.5).astype(float)
        x, y = spread(client, x), spread(client, y)
        inputs = keys_held(client)
        costs = *task_costs(client), bandwidth(client)
        rows = [
            race(client, *each, inputs, x.npartitions, options.repeats) for each in programs(x, y)
        ]
    report(rows, x, *costs)


if __name__ == "__main__":
    main()
