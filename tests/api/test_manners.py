"""A decorated function among other tools: importers, type checkers, pools, solvers, debuggers."""

import functools
import inspect
import logging
import os
import pickle
import subprocess
import sys
import textwrap
import typing
from pathlib import Path

import numpy as np
import pytest

import pijit


def python(text, *, cwd=None, typed="", **variables):
    """Runs the lines of a program, or else takes the one line for the interpreter's arguments."""
    environment = {**os.environ, **variables}
    command = [sys.executable, *(["-c", textwrap.dedent(text)] if "\n" in text else text.split())]
    done = subprocess.run(
        command, input=typed, capture_output=True, text=True, env=environment, cwd=cwd
    )
    assert done.returncode == 0, done.stderr
    return done


def energy(x: np.ndarray, scale: float = 2.0) -> float:
    """Twice the sum of squares."""
    return (scale * x * x).sum()


def test_importing_loads_nothing_heavy():
    loaded = python("import sys, pijit\nprint(*sys.modules)").stdout.split()
    heavy = {"llvmlite", "bytecode", "rich", "scipy", "dask", "logging", "pijit.driver.function"}
    assert not heavy.intersection(loaded)


@pytest.mark.parametrize(
    ("damage", "word"),
    [
        ("del np._core.umath._extobj_contextvar", "_extobj_contextvar"),
        ("sys.modules['numpy.lib._arraypad_impl'] = None", "_arraypad_impl"),
        ("sys.modules['llvmlite.binding'] = None", "llvmlite.binding"),
    ],
)
def test_without_a_compiler_functions_run_plain_after_one_warning(tmp_path, damage, word):
    text = f"""
        import sys, warnings, numpy as np
        {damage}
        import pijit
        warnings.simplefilter("always")
        cube = pijit.custom_vjp(lambda x: x**3)
        print(pijit.jit(lambda x: x * 2)(2), pijit.jit(dynamic=True)(lambda x: x + 1)(2), cube(2))
        try:
            pijit.grad(lambda x: x * x)(2.0)
        except pijit.GradientError as error:
            print(error)
    """
    done = python(text, PIJIT_STRICT="", PIJIT_CACHE_DIR=str(tmp_path))
    results, refusal = done.stdout.splitlines()
    assert results == "4 3 8" and word in refusal
    assert done.stderr.count("RuntimeWarning: pijit cannot load") == 1 and word in done.stderr


def test_a_fork_waits_for_another_user_of_llvm(tmp_path):
    text = """
        import os, signal, threading, time, pijit
        from llvmlite.binding import ffi

        def compile_elsewhere():
            with ffi.lib._lock:
                began.set(), time.sleep(0.3)

        began = threading.Event()
        threading.Thread(target=compile_elsewhere).start()
        began.wait()
        if not os.fork():
            signal.alarm(60)
            print((double := pijit.jit(lambda x: x * 2))(4), double.stats().native_builds)
        else:
            os.wait()
    """
    assert python(text, PIJIT_CACHE_DIR=str(tmp_path)).stdout == "8 1\n"


def test_the_function_still_describes_itself():
    fast = pijit.jit(energy)
    assert inspect.signature(fast) == inspect.signature(energy)
    assert inspect.getsource(fast) == inspect.getsource(energy)
    assert typing.get_type_hints(fast) == typing.get_type_hints(energy)
    assert (fast.__name__, fast.__doc__) == ("energy", "Twice the sum of squares.")
    assert (Path(pijit.__file__).parent / "py.typed").exists()


@pytest.fixture
@pijit.jit
def decorated_fixture():
    return np.arange(3.0) * 2


@pytest.mark.parametrize("offset", [1.0])
@pijit.jit
def test_pytest_takes_decorated_tests_and_fixtures(decorated_fixture, offset):
    assert (decorated_fixture + offset).sum() == 9


def test_pickling_keeps_the_options():
    fast = pijit.jit(functools.partial(np.multiply, 2.0), dynamic=True)
    assert pickle.loads(pickle.dumps(fast))(np.ones(2)).tolist() == [2, 2]


def test_pools_of_processes_and_joblib(tmp_path):
    pytest.importorskip("joblib")
    script = """
        import multiprocessing, pickle, joblib, numpy as np, pijit

        @pijit.jit(fullgraph=True)
        def total(n):
            return np.sqrt(np.arange(n) * 1.0).sum()

        @pijit.jit
        def factorial(n, one=1):
            return n * factorial(n - 1) if n else one

        if __name__ == "__main__":
            assert pickle.loads(pickle.dumps(total)) is total
            wanted = [total(10**6)]
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    assert pool.map(total, [10**6]) == wanted
            tasks = [joblib.delayed(total)(10**6), joblib.delayed(factorial)(5)]
            assert joblib.Parallel(2)(tasks) == [*wanted, 120]
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    python("script.py", cwd=tmp_path)


def test_scipy_calls_it_back(native_runs):
    optimize, integrate = map(pytest.importorskip, ("scipy.optimize", "scipy.integrate"))
    bowl = pijit.jit(lambda x: ((x - 1) ** 2).sum(), fullgraph=True)
    spring = pijit.jit(lambda t, y, k: np.array([y[1], -k * y[0]]), fullgraph=True)
    fit = optimize.minimize(bowl, np.zeros(3))
    assert fit.x == pytest.approx(1, abs=1e-5)
    solve = functools.partial(integrate.solve_ivp, t_span=(0, 5), y0=[1.0, 0], args=(4.0,))
    path = solve(spring)
    assert np.array_equal(path.y, solve(spring.__wrapped__).y)
    assert native_runs() == fit.nfev + path.nfev
    assert all(each.stats().compiles <= 4 for each in (bowl, spring))


@pytest.mark.parametrize("strict", ["", "1"])
def test_a_tracer_sees_every_line_unless_strict(monkeypatch, strict):
    monkeypatch.setenv("PIJIT_STRICT", strict)
    fast, lines, before = pijit.jit(energy), [], sys.gettrace()
    fast(np.ones(3))

    def trace(frame, event, argument):
        lines.extend([frame.f_lineno] * (event == "line" and frame.f_code is energy.__code__))
        return trace

    sys.settrace(trace)
    try:
        assert fast(np.ones(3)) == 6
    finally:
        sys.settrace(before)
    assert len(lines) == (0 if strict else 1)


def test_it_can_be_switched_off(monkeypatch):
    monkeypatch.setenv("PIJIT_DISABLE", "1")
    fast = pijit.jit(energy, fullgraph=True)
    assert fast(np.ones(3)) == 6 and fast.stats().compiles == 0
    assert "PIJIT_DISABLE is set" in str(pijit.explain(fast, np.ones(3)))


def test_records_go_through_logging(caplog, capsys):
    with caplog.at_level(logging.INFO, "pijit"):
        pijit.jit(lambda n: n * n)(2**40)
    assert "outgrew 64 bits" in caplog.text and capsys.readouterr() == ("", "")


def test_the_log_setting(monkeypatch):
    text = "import pijit\npijit.jit(lambda n: n * n)(2**40)"
    assert python(text, PIJIT_LOG="1").stderr.startswith("pijit: <string>:2: an integer outgrew")
    monkeypatch.setenv("PIJIT_LOG", "loud")
    with pytest.raises(pijit.Error, match="PIJIT_LOG must be"):
        pijit.jit(energy)


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_threads_obey_affinity_and_threadpoolctl():
    pytest.importorskip("threadpoolctl")
    text = """
        import os, numpy as np, pijit, threadpoolctl
        total, x = pijit.jit(lambda x: np.exp(x).sum()), np.zeros(10**6)

        def threads_started():
            before = len(os.listdir("/proc/self/task"))
            assert total(x) == 10**6
            return len(os.listdir("/proc/self/task")) - before

        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(threads_started())
        os.environ["PIJIT_NUM_THREADS"] = "4"
        with threadpoolctl.threadpool_limits(2):
            print(threads_started())
        with threadpoolctl.threadpool_limits(-1, "pijit"):
            print(threads_started())
    """
    assert python(text, PIJIT_NUM_THREADS="").stdout.split() == ["0", "1", "2"]


BRANCHES = """\
import numpy as np, pijit

@pijit.jit
def fold(x):
    half = x / 2
    if half.sum() < 0:
        return -half
    return half

print(fold(np.ones(2)), fold.stats().compiles)
"""


@pytest.mark.parametrize("core", ["ctrace", "sysmon"][: 1 + hasattr(sys, "monitoring")])
def test_coverage_sees_the_lines_that_ran(tmp_path, core):
    coverage = pytest.importorskip("coverage")
    (script := tmp_path / "script.py").write_text(BRANCHES)
    done = python("-m coverage run script.py", cwd=tmp_path, PIJIT_STRICT="", COVERAGE_CORE=core)
    assert done.stdout == "[0.5 0.5] 0\n"
    (data := coverage.CoverageData(tmp_path / ".coverage")).read()
    assert set(data.lines(str(script.resolve()))) & {5, 6, 7, 8} == {5, 6, 8}


def test_pdb_stops_inside_a_decorated_function(tmp_path):
    (tmp_path / "script.py").write_text(BRANCHES)
    typed = "break 6\ncontinue\nhalf *= -4\ncontinue\nquit\n"
    done = python("-m pdb script.py", cwd=tmp_path, typed=typed, PIJIT_STRICT="")
    assert "script.py(6)fold()" in done.stdout and "[2. 2.] 0" in done.stdout


CELLS = (
    """
import numpy as np, pijit
scale = 2.0

@pijit.jit(fullgraph=True)
def pick(x, i):
    return (np.sqrt(x) * scale)[i]

print(pick(np.full(3, 4.0), 1), sum(v.executable.runs for v in pick._dispatcher.variants))
""",
    "scale = 3.0\nprint(pick(np.full(3, 4.0), 1))",
    "pijit.explain(pick, np.ones(3), 1)",
    "pick(np.ones(3), 7)",
)


def test_a_jupyter_kernel(tmp_path, monkeypatch):
    pytest.importorskip("ipykernel")
    from jupyter_client import KernelManager

    monkeypatch.setenv("PIJIT_STRICT", "")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    manager, seen = KernelManager(connection_file=str(tmp_path / "kernel.json")), {}

    def note(message):
        seen.setdefault(message["msg_type"], []).append(message["content"])

    manager.start_kernel()
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=120)
        for cell in CELLS:
            client.execute_interactive(cell, output_hook=note, timeout=120)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert "".join(each["text"] for each in seen["stream"]) == "4.0 1\n6.0\n"
    [shown], [error] = (each["data"] for each in seen["execute_result"]), seen["error"]
    for form in ("text/html", "text/plain"):
        assert "np.sqrt(x) * scale" in shown[form] and "fused" in shown[form]
    assert error["evalue"] == "index 7 is out of bounds for axis 0 with size 3"
    assert "pick" in error["traceback"][-2] and "sqrt" in error["traceback"][-2]


def test_settings_may_come_from_a_file_with_crlf(monkeypatch, tmp_path, native_runs):
    values = {"DISABLE": 0, "LOG": 0, "NUM_THREADS": 3, "CACHE_DIR": tmp_path}
    for name, value in values.items():
        monkeypatch.setenv(f"PIJIT_{name}", f"{value}\r")
    fast, x = pijit.jit(energy), np.ones(10**6)
    assert (fast(x), native_runs()) == (energy(x), 1)
    assert list(tmp_path.iterdir())
