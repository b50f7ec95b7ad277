"""Forks, processes that share a cache and die, a full disk, little memory and deep stacks."""

import signal

WORK = """
import os, resource, signal, sys, threading
import numpy as np
import pijit

def norm(a, n):
    total = 0.0
    for _ in range(n):
        total += np.floor(np.sqrt(a * a)).sum()
    return total

def check(size=100):
    compiled, a = pijit.jit(norm), np.arange(float(size))
    assert compiled(a, 2) == norm(a, 2)
    print(compiled.stats().native_builds, compiled.stats().disk_hits, flush=True)
    return compiled
"""

FORK = """
a = np.arange(2e6)
compiled, stop = check(len(a)), threading.Event()

def busy():
    while not stop.is_set():
        compiled(a, 2)
        pijit.jit(lambda x: x * 2 + 1)(a)

thread = threading.Thread(target=busy, daemon=True)
thread.start()
for turn in range(int(sys.argv[1])):
    if not (child := os.fork()):
        signal.alarm(100)
        assert compiled(a, 2) == norm(a, 2)
        check(1_000_000 + turn)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
stop.set()
thread.join()
"""


def test_fork_while_the_pool_and_the_compiler_are_busy(run, monkeypatch, is_long):
    monkeypatch.setenv("PIJIT_NUM_THREADS", "4")
    monkeypatch.setenv("PYTHONWARNINGS", "ignore::DeprecationWarning")
    count = 40 if is_long else 3
    assert run(WORK + FORK, str(count)) == ["1", "0"] * (count + 1)


FORK_IN_A_COMPILE = """
import time
from pijit.driver import pipeline

build, held, inside = pipeline.build, threading.Lock(), threading.Event()

def holding_a_lock(*arguments):
    with held:
        inside.set()
        time.sleep(0.3)
        return build(*arguments)

pipeline.build = holding_a_lock
(thread := threading.Thread(target=pijit.jit(norm), args=(np.ones(9), 2))).start()
inside.wait()
if not (child := os.fork()):
    os._exit(held.locked())
print(os.waitpid(child, 0)[1])
"""


def test_a_child_inherits_no_lock_from_a_compile(run, monkeypatch):
    monkeypatch.setenv("PYTHONWARNINGS", "ignore::DeprecationWarning")
    assert run(WORK + FORK_IN_A_COMPILE) == ["0"]


# The system kills a process that writes past its limit, which leaves half of an entry behind.
DIES_WRITING = """
sys.dont_write_bytecode = True
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
check()
"""


def test_processes_share_a_cache_though_some_die_writing(start, run, tmp_path, is_long):
    count = 6 if is_long else 1
    assert start(WORK + DIES_WRITING).wait() == -signal.SIGXFSZ
    assert [path.stat().st_size for path in (tmp_path / "cache").iterdir()] == [500]
    dying = [start(WORK + DIES_WRITING) for _ in range(count - 1)]
    living = [start(WORK + "check()") for _ in range(count + 1)]
    assert [process.wait() for process in living] == [0] * len(living)
    assert {process.wait() for process in dying} <= {0, -signal.SIGXFSZ}
    assert run(WORK + "check()") == ["0", "1"]


FULL_DISK = """
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
check(), check()
"""


def test_a_disk_that_takes_no_more_costs_only_a_compile(run, tmp_path):
    assert run(WORK + FULL_DISK) == ["1", "0"] * 2
    assert not list((tmp_path / "cache").iterdir())


LITTLE_MEMORY = """
def array(n, log):
    log.append("array")
    return np.cumsum(np.ones(n) + 1)[::-1] * 2

def items(n, log):
    log.append("items")
    found = []
    for i in range(n):
        found.append(i * 0.5)
    return sum(found)

functions = [pijit.jit(function, dynamic=True) for function in (array, items)]
for function in functions:
    function(1000, []), function(1001, [])
with open("/proc/self/statm") as sizes:
    used = int(sizes.read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (150 << 20), -1))
for function in functions:
    try:
        function(10**9, log := [])
    except MemoryError:
        print(*log, np.array_equal(function(10**6, []), function.__wrapped__(10**6, [])))
"""


def test_a_failed_allocation_is_a_memory_error(run):
    assert run(WORK + LITTLE_MEMORY) == ["array", "True", "items", "True"]


HANDLERS = """
def limit(more):
    with open("/proc/self/statm") as sizes:
        used = int(sizes.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + more if more else -1, -1))

def caught(n):
    try:
        return (np.ones(n) + 1)[:1]
    except MemoryError:
        return "caught"

def grown(n):
    rows = []
    try:
        for _ in range(n // 10**6):
            rows.append(np.zeros(10**6))
    except MemoryError:
        return "grown"
    return len(rows)

def limited_inside(n):
    limit(100 << 20 if n > 10**6 else 0)
    return caught(n)

from pijit.runtime import engine
loaded, load = [], engine.MachineCode.load
engine.MachineCode.load = lambda code: loaded.append(load(code)) or loaded[-1]

for function in (caught, grown, limited_inside):
    loaded.clear()
    compiled = pijit.jit(function, dynamic=True)
    compiled(10**6), compiled(10**6)
    assert sum(executable.runs for executable in loaded) >= 2 and not compiled.stats().side_exits
    limit(0 if function is limited_inside else 100 << 20)
    print(compiled(10**8))
    limit(0)
"""


def test_a_failed_allocation_runs_the_function_s_handlers(run):
    assert run(WORK + HANDLERS) == ["caught", "grown", "caught"]


NO_WORKSPACE = """
def singular(a):
    return np.linalg.det(a) == 0

compiled, a = pijit.jit(singular, dynamic=True), np.zeros((6000, 6000))
assert not compiled(np.eye(300))
with open("/proc/self/statm") as sizes:
    used = int(sizes.read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (100 << 20), -1))
for function in (singular, compiled):
    try:
        function(a)
        print("returned")
    except MemoryError:
        print("refused")
"""


def test_lapack_without_its_workspace_fails_as_in_numpy(run):
    plain, compiled = run(WORK + NO_WORKSPACE)
    assert compiled == plain


DEEP = """
@pijit.jit
def depth(n):
    return 0 if n == 0 else 1 + depth(n - 1)

@pijit.jit
def even(n, label):
    return label if n == 0 else odd(n - 1, str(n))

@pijit.jit
def odd(n, label):
    return None if n == 0 else even(n - 1, label)

def both():
    print(depth(25_000), even(25_000, ""))

sys.setrecursionlimit(30_000)
both()
(thread := threading.Thread(target=both)).start()
thread.join()
try:
    depth(40_000)
except RecursionError:
    print("refused")
"""


def test_recursion_as_deep_as_the_limit_allows(run):
    assert run(WORK + DEEP) == ["25000", "2", "25000", "2", "refused"]


SMALL_STACK = """
threading.stack_size(1 << 15 if sys.version_info < (3, 14) else 1 << 17)
(thread := threading.Thread(target=check)).start()
thread.join()
"""


def test_a_thread_with_the_least_stack_can_compile(run):
    assert run(WORK + "pijit.jit(norm)" + SMALL_STACK) == ["1", "0"]
