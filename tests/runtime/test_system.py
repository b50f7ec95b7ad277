"""What the extension asks of the operating system, on every platform: stacks, threads, a clock
and a private cache."""

import os
import subprocess
import sys
import textwrap

import pytest

from pijit.runtime import cache


def run(folder, text, *launcher, **variables):
    (script := folder / "script.py").write_text(textwrap.dedent(text))
    environment = {**os.environ, **variables}
    command = [sys.executable, *launcher, script]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done


def test_deep_recursion_small_stacks_and_threads(tmp_path):
    text = """
        import sys, threading, numpy as np, pijit
        sys.setrecursionlimit(100_000)

        @pijit.jit
        def walk(node):
            return 0 if node is None else int(str(node[0]).isdigit()) + walk(node[1])

        # CPython itself could not free it on a small stack.
        chain = None
        for k in range(30_000):
            chain = k, chain

        def descend():
            print(walk(chain), walk(chain))

        @pijit.jit(fullgraph=True)
        def triangles(out):
            for i in range(len(out)):
                for j in range(i):
                    out[i] += j
            return (out[:, None] - out).max()

        threading.stack_size(512 << 10)
        thread = threading.Thread(target=descend)
        thread.start(), thread.join(), descend()
        print(triangles(np.zeros(3000, int)) == 2999 * 2998 // 2, walk.stats().compiles > 0)
    """
    assert run(tmp_path, text, PIJIT_NUM_THREADS="3").stdout.split() == ["30000"] * 4 + ["True"] * 2


def test_pijit_run_has_a_clock(tmp_path):
    text = """
        import sys
        def work(n):
            return sum(i * i % 7 for i in range(n))
        for _ in range(20_000):
            total = work(7000)
            if "pijit.driver.compiler" in sys.modules:
                break
        print(total)
    """
    done = run(tmp_path, text, "-m", "pijit", "run", PIJIT_LOG="info")
    assert done.stdout.split() == ["14000"] and "is hot" in done.stderr


@pytest.mark.skipif(sys.platform != "win32", reason="elsewhere a folder's mode says who can write")
def test_a_cache_outside_the_home_is_not_trusted(tmp_path, monkeypatch):
    monkeypatch.setenv("PIJIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    cache.write(key := cache.key("entry"), b"\r\n\x1a\n")
    assert cache.read(key) == b"\r\n\x1a\n" and cache.obstacle() is None
    monkeypatch.setenv("USERPROFILE", str(tmp_path / "elsewhere"))
    assert cache.read(key) is None and "outside your home" in cache.obstacle()
