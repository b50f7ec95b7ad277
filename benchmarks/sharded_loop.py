"""Races a sharded time loop that needs no exchange against `map_blocks` and against NumPy.

python benchmarks/sharded_loop.py [--steps N]
"""

import argparse
import time

import dask.array as da
import distributed
import numpy as np

import pijit
from pijit.tools.units import duration

SIZE, WORKERS, REPEATS = 200_000, 2, 3


def oscillate(x, steps):
    v = np.zeros_like(x)
    for _ in range(steps):
        v = v - 0.01 * (x + x * x * x)
        x = x + 0.01 * v
    return x


def report(name, action, wanted):
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        result = action()
        times.append(time.perf_counter() - start)
        np.testing.assert_array_equal(result, wanted)
    print(f"{name:32}{duration(min(times)):>10}   first {duration(times[0])}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    steps, x = parser.parse_args().steps, np.linspace(0, 1, SIZE)
    wanted = oscillate(x, steps)
    report("NumPy", lambda: oscillate(x, steps), wanted)
    on_threads = pijit.jit(oscillate, parallel=pijit.Parallel(devices=WORKERS))
    report("pijit, sharded on threads", lambda: on_threads(x, steps), wanted)
    local = {"host": "127.0.0.1", "dashboard_address": None}
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=WORKERS, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        chunks = da.from_array(x, chunks=SIZE // WORKERS)
        blocks = chunks.map_blocks(oscillate, steps, dtype=x.dtype)
        report("map_blocks", blocks.compute, wanted)
        on_workers = pijit.jit(oscillate, parallel=pijit.Parallel(client=client))
        report("pijit, sharded on workers", lambda: on_workers(chunks, steps).compute(), wanted)


if __name__ == "__main__":
    main()
