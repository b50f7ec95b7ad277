"""Times value and gradient: pijit on unchanged NumPy, against rewrites for jax.jit and PyTorch.

    python benchmarks/gradients.py [-k WORD] [--engines pijit,jax,torch]
    python benchmarks/gradients.py --long-loop

Everything is float64 on the CPU. Each engine runs in a process of its own, with its data already in
its own arrays, and all their gradients must agree.
"""

import argparse
import functools
import multiprocessing
import resource
import statistics
import time
import timeit

import numpy as np
from gradients_objectives import OBJECTIVES

SECONDS_PER_CASE = 1.0


def with_pijit(objective):
    import pijit

    both = pijit.value_and_grad(objective.function, weights=objective.weights or None)
    call = functools.partial(both, objective.x, *objective.data)
    return call, lambda found: [found[0], *found[1]] if objective.weights else [found]


def alone(objective):
    """The compiled function with no gradient, for scale."""
    import pijit

    return functools.partial(pijit.jit(objective.function), objective.x, *objective.data), None


def with_jax(objective):
    import jax

    jax.config.update("jax_enable_x64", True)
    both = jax.jit(jax.value_and_grad(functools.partial(objective.for_jax, jax)))
    args = jax.device_put([[objective.x, *objective.weights], *objective.data])
    return lambda: jax.block_until_ready(both(*args)), list


def with_torch(objective):
    import torch

    torch.set_default_dtype(torch.float64)
    params = [torch.tensor(x, requires_grad=True) for x in (objective.x, *objective.weights)]
    data = [torch.tensor(x) if isinstance(x, np.ndarray) else x for x in objective.data]

    def call():
        value = objective.for_torch(torch, params, *data)
        return value, torch.autograd.grad(value, params)

    return call, list


ENGINES = {"function": alone, "pijit": with_pijit, "jax": with_jax, "torch": with_torch}


def measure(engine, word):
    """For each objective: the best seconds per call, and the gradients as one vector."""
    results = {}
    for make in (make for make in OBJECTIVES if word in make.__name__):
        call, as_list = ENGINES[engine](make())
        found = call()
        gradient = as_list and np.concatenate([np.asarray(g).ravel() for g in as_list(found[1])])
        once = timeit.timeit(call, number=1)
        number, repeat = max(1, int(SECONDS_PER_CASE / 20 / once)), 20 if once < 0.05 else 3
        best = min(timeit.repeat(call, number=number, repeat=repeat)) / number
        results[make.__name__] = best, gradient
    return results


def race(engines, word):
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        results = {engine: pool.apply(measure, (engine, word)) for engine in ("function", *engines)}
    rivals = [engine for engine in engines if engine != "pijit"]
    print(f"{'microseconds':32}" + "".join(f"{engine:>12}" for engine in results))
    costs, gains = [], []
    for name, (seconds, gradient) in results["pijit"].items():
        for rival in rivals:
            room = 1e-7 * np.abs(gradient).max()
            np.testing.assert_allclose(results[rival][name][1], gradient, 1e-7, room, err_msg=name)
        print(f"{name:32}" + "".join(f"{times[name][0] * 1e6:12.1f}" for times in results.values()))
        costs.append(seconds / results["function"][name][0])
        gains += [min(results[rival][name][0] for rival in rivals) / seconds] if rivals else []
    print(f"value and gradient cost {statistics.geometric_mean(costs):.2f}x the function (geomean)")
    if gains:
        gain = statistics.geometric_mean(gains)
        print(f"pijit is {gain:.2f}x as fast as the better rival (geomean)")


def long_loop():
    """100,000 steps over 10,000 elements: 8 GB of states, if each were kept."""
    import pijit

    def burgers(u):
        u = u.copy()
        for _ in range(100_000):
            u[1:-1] += 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2]) - 0.01 * u[1:-1] * (u[2:] - u[:-2])
        return np.sum(u**3)

    u = np.sin(np.linspace(0, np.pi, 10_000))
    start = time.perf_counter()
    gradient = pijit.grad(burgers)(u)
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    function = pijit.jit(burgers)
    slope = (function(u * (1 + 1e-6)) - function(u * (1 - 1e-6))) / 2e-6
    np.testing.assert_allclose(gradient @ u, slope, rtol=1e-6)
    print(f"{seconds:.1f} s with compiling; the process peaked at {peak / 1e3:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only objectives whose name holds this")
    parser.add_argument("--engines", default="pijit,jax,torch")
    parser.add_argument("--long-loop", action="store_true", help="measure memory instead")
    options = parser.parse_args()
    if options.long_loop:
        long_loop()
    else:
        race(dict.fromkeys(["pijit", *options.engines.split(",")]), options.k)
