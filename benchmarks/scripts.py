"""Times whole scripts under `pijit run`: `python benchmarks/scripts.py [NAME...]`.

Each is run by `python`, by `pijit run`, and, if it has a function marked `#@`, by `python` with the
decorator there. Every run is a new process with an empty cache, and all must print the same.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

NUMERIC = {
    "one_long_call": """
        import numpy as np
        #@
        def mandelbrot(n, limit=200):
            out = np.zeros((n, n), np.int64)
            for i in range(n):
                for j in range(n):
                    c, z, k = complex(-2 + 3 * j / n, -1.5 + 3 * i / n), 0j, 0
                    while k < limit and z.real * z.real + z.imag * z.imag < 4:
                        z, k = z * z + c, k + 1
                    out[i, j] = k
            return out
        print(mandelbrot(600).sum())
        """,
    "many_calls": """
        import numpy as np
        #@
        def step(p, v, dt=1e-3):
            v = v - dt * p / np.sqrt((p * p).sum()) ** 3
            return p + dt * v, v
        p, v = np.array([1.0, 0, 0]), np.array([0, 0.9, 0.1])
        for _ in range(600_000):
            p, v = step(p, v)
        print(p.round(6))
        """,
    "large_arrays": """
        import numpy as np
        #@
        def relax(u):
            u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        def main():
            u = np.random.default_rng(0).random((500, 500))
            for _ in range(3000):
                relax(u)
            print(u[250, 250])
        main()
        """,
    "while_loop": """
        #@
        def settle(x, limit):
            turns = 0
            while x > limit:
                x, turns = x - 2e-7 * x * (1 + x * x), turns + 1
            return turns
        print(settle(1.0, 1e-3))
        """,
    "recursion": """
        #@
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
        print(fibonacci(37))
        """,
    "top_level_loop": """
        import math
        total = 0.0
        for i in range(20_000_000):
            x = (i + 0.5) / 20_000_000
            total += math.sqrt(1 - x * x)
        print(total)
        """,
}

NOTHING_TO_GAIN = {
    "empty": "print()",
    "small_calls": """
        class Word:
            def __init__(self, text):
                self.text = text
            def loud(self):
                return self.text.upper()
        def main():
            print(len({Word(str(i)).loud()[-2:] for i in range(4_000_000)}))
        main()
        """,
    "huge_integers": """
        def fibonacci(n, a=0, b=1):
            for _ in range(n):
                a, b = b, a + b
            return a
        print(fibonacci(400_000).bit_length())
        """,
    "dictionaries": """
        def tally(counts):
            for i in range(10_000_000):
                key = i % 1000
                counts[key] = counts.get(key, 0) + 1
            return counts
        print(len(tally({})))
        """,
    "library_calls": """
        import zlib
        def digest(data, total=0):
            for i in range(100_000):
                total = (total * 31 + zlib.adler32(data) + i) % 1_000_003
            return total
        print(digest(bytes(20_000)))
        """,
    "matrix_products": """
        import numpy as np
        def power(a):
            for _ in range(100):
                a = a @ a
                a = a / a.max()
            return a
        print(power(np.random.default_rng(0).random((600, 600))).max())
        """,
}


def run_once(text, *words):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "script.py").write_text(text)
        command = [sys.executable, *words, "script.py"]
        start = time.perf_counter()
        output = subprocess.check_output(
            command, cwd=folder, env=os.environ | {"PIJIT_CACHE_DIR": f"{folder}/cache"}
        )
        return time.perf_counter() - start, output


def best_times(text, repeats):
    """The ways take turns, so that a slow spell of the machine falls on all of them."""
    text = textwrap.dedent(text)
    ways = {"python": (text,), "run": (text, "-m", "pijit", "run")}
    if "#@" in text:
        ways["decorator"] = ("import pijit\n" + text.replace("#@", "@pijit.jit"),)
    rounds = [{way: run_once(*how) for way, how in ways.items()} for _ in range(repeats)]
    if len({output for runs in rounds for _, output in runs.values()}) > 1:
        sys.exit(f"The outputs differ: {rounds}")
    return {way: min(runs[way][0] for runs in rounds) for way in ways}


def gain_row(python, run, decorator=None):
    if decorator is None:
        return f"{python:.2f} s", f"{run:.2f} s", "", "", ""
    shares = f"{decorator / run:.2f}", f"{(python - run) / (python - decorator):.2f}"
    return f"{python:.2f} s", f"{run:.2f} s", f"{decorator:.2f} s", *shares


def loss_row(python, run):
    return tuple(f"{each:.2f} s" for each in (python, run, run - python, 0.05 * python + 0.2))


TABLES = (
    (NUMERIC, gain_row, ("decorator", "of its speed-up", "of its saving")),
    (NOTHING_TO_GAIN, loss_row, ("loss", "5% + 0.2 s")),
)


def main():
    known = [*NUMERIC, *NOTHING_TO_GAIN]
    parser = argparse.ArgumentParser(description="Time whole scripts under pijit run.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--repeats", type=int, default=3, help="runs of each way (3)")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"no such script: {', '.join(sorted(unknown))}")
    for scripts, row, headings in TABLES:
        table = Table("script", "python", "pijit run", *headings, box=box.SIMPLE_HEAD)
        for name, text in scripts.items():
            if name in (options.names or known):
                table.add_row(name, *row(**best_times(text, max(1, options.repeats))))
        if table.rows:
            Console(width=100).print(table)


if __name__ == "__main__":
    main()
