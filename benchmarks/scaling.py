"""Measures how compiling grows with a program: each shape at its usual size, and at ten times that.

Times are CPU seconds for the first calls, with an empty cache. Memory is the growth of the peak
resident size. Each figure comes from a process of its own. The output is a Markdown table.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time

import numpy as np

import pijit

HEAD = """
import functools, math
import numpy as np
opaque = functools.lru_cache(maxsize=0)(lambda value: value)
"""


def function(lines, result="x", name="f"):
    body = "".join(f"    {line}\n" for text in lines for line in text.splitlines())
    return f"def {name}(a, x, n):\n{body}    return {result}\n"


def scalar_statements(size):
    return function(f"x = x * 0.5 + a[{k % 50}] / (n + {k + 1})" for k in range(size))


def array_statements(size):
    forms = "a = a * 0.5 + {}", "x += (a * {}).sum()", "a[1:] = np.abs(a[:-1] - {})"
    return function((forms[k % 3].format(k) for k in range(size)), "a, x")


def branches(size):
    form = "if a[{0} % 50] > x:\n    x += {0}\nelse:\n    n += 1"
    return function(map(form.format, range(size)), "x, n")


def loops(size):
    form = "for i in range(n):\n    x = x * 0.5 + a[i]\n    a[i] = x - {}"
    return function(map(form.format, range(size)))


def nested_loops(size):
    lines = [
        f"{'    ' * k}for i{k} in range(n - 2):\n{'    ' * k}    x += a[i{k}]" for k in range(size)
    ]
    return function(["x = 0", *lines])


def helpers(size):
    form = "for i in range(n):\n    x = x * 0.5 + a[i]", "x = max(x, a[n]) + 1", "x -= math.sin(x)"
    defined = [function([form[k % 3]], name=f"g{k}") for k in range(size)]
    return "".join(defined) + function(f"x = g{k}(a, x, n)" for k in range(size))


def live_locals(size):
    names = [f"v{k}" for k in range(size)]
    turn = (f"    v{k} += a[(i + {k}) % len(a)] * v{(k + 1) % size}" for k in range(size))
    lines = [" = ".join([*names, "0.001"]), "for i in range(n):", *turn]
    return function(lines, " + ".join(names))


def containers(size):
    form = "v = []\nfor i in range(n):\n    v.append(i)\nv.append({}.5)\nx += v[n // 2]"
    return function(map(form.format, range(size)))


def opaque_calls(size):
    form = "    x = opaque(x) * 0.5 + (a * {}).sum()"
    return function(["for _ in range(n):", *map(form.format, range(size))])


# Python itself allows no more than 20 loops in a nest.
USUAL_SIZES = {
    scalar_statements: 40,
    array_statements: 15,
    branches: 15,
    loops: 5,
    nested_loops: 2,
    helpers: 12,
    live_locals: 15,
    containers: 3,
    opaque_calls: 6,
}


def first_calls(shape, size):
    """Seconds, megabytes and compiles. A second call compiles again with what the first taught."""
    exec(HEAD + shape(size), namespace := {"__name__": "scaled"})
    compiled = pijit.jit(namespace["f"])
    peak, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    for _ in range(2):
        compiled(np.linspace(0, 1, 1000), 0.5, 3)
    seconds = time.process_time() - began
    megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak) / 1024
    return seconds, megabytes, compiled.stats().compiles


def measure(shape, size):
    with tempfile.TemporaryDirectory() as cache:
        os.environ["PIJIT_CACHE_DIR"] = cache
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply(first_calls, (shape, 1))
            return pool.apply(first_calls, (shape, size))


def main():
    shapes = {shape.__name__: shape for shape in USUAL_SIZES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SHAPE", help=", ".join(shapes))
    print("| Shape | Sizes | CPU seconds | Ratio | Megabytes | Compiles |\n" + "|---" * 6 + "|")
    for name in parser.parse_args().names or shapes:
        size = USUAL_SIZES[shapes[name]]
        small, large = (measure(shapes[name], size * factor) for factor in (1, 10))
        print(
            f"| {name.replace('_', ' ')} | {size}, {size * 10} | {small[0]:.2f}, {large[0]:.2f} "
            f"| {large[0] / small[0]:.0f} | {small[1]:.0f}, {large[1]:.0f} "
            f"| {small[2]}, {large[2]} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
