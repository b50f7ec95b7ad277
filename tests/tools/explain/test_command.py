"""`pijit explain script.py`."""

import subprocess
import sys

import pytest

SCRIPT = """
import sys, numpy as np, pijit

{decorator}
def norm(x):
    return np.sqrt((x * x).sum())

def half(x):
    return x / 2

print(norm(np.ones(4)), norm(np.ones(4, np.float32)), half(3), sys.argv[1:])
{ending}
"""


def explain(folder, *words, text=""):
    (folder / "script.py").write_text(text)
    command = [sys.executable, "-m", "pijit", "explain", *words]
    return subprocess.run(command, capture_output=True, text=True, cwd=folder)


def test_decorated_functions_are_reported_even_if_the_script_fails(tmp_path):
    text = SCRIPT.format(decorator="@pijit.jit", ending="sys.exit(5)")
    done = explain(tmp_path, "--guards", "--html", "page.html", "script.py", "--ir", text=text)
    assert done.returncode == 5 and done.stdout.startswith("2.0 2.0 1.5 ['--ir']\n")
    assert "norm: 1 kernel, no graph breaks, no side exits, 1 recompile" in done.stdout
    assert "no longer true: x is float64[4]" in done.stdout and "Guards" in done.stdout
    assert "half:" not in done.stdout and "--ir is passed to script.py" in done.stderr
    assert "<h1>norm</h1>" in (tmp_path / "page.html").read_text()


def test_a_script_needs_no_decorator(tmp_path):
    done = explain(tmp_path, "script.py", text=SCRIPT.format(decorator="", ending=""))
    assert done.returncode == 0 and "fused      return np.sqrt" in done.stdout
    assert "half: no kernels, no graph breaks" in done.stdout


def test_workloads_are_reported(tmp_path):
    text = "def work_one(): return (lambda n: n + 1), (1,)\ndef work_two(): return abs, (1,)"
    done = explain(tmp_path, "-k", "one", "script.py", text=text)
    assert done.returncode == 0 and done.stdout.count("no graph breaks") == 1


@pytest.mark.parametrize("words", ["missing.py", "--html no/page.html script.py", "script.py"])
def test_a_mistake_gets_one_line(tmp_path, words):
    done = explain(tmp_path, *words.split())
    assert done.returncode and (done.stdout, done.stderr.count("\n")) == ("", 1)


@pytest.mark.skipif(sys.platform != "linux", reason="writes to /dev/full")
def test_odd_text_and_a_full_disk_spoil_no_report(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    text = "\ufeffdef f(x):\r\n\treturn x * x + len('\xe9')\r\nf(1.5)\r\n"
    done = explain(tmp_path, "--html", "/dev/full", "script.py", text=text)
    assert "return x * x + len('\\xe9')\n" in done.stdout
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and "cannot write" in done.stderr


WAITING = """
import sys, time, pijit

@pijit.jit
def work(n):
    total = 0
    for i in range(n):
        total ^= i * i
    time.sleep(0.1)
    return total

open("runs", "a").write("x")
work(1000)
time.sleep(0.3)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="lines are timed only on Linux")
@pytest.mark.parametrize(("options", "runs"), [([], "x"), (["--profile"], "xx")])
def test_a_script_is_timed_and_is_run_again_only_if_asked(tmp_path, options, runs):
    done = explain(tmp_path, *options, "--html", "page.html", "script.py", text=WAITING)
    assert (tmp_path / "runs").read_text() == runs and done.stderr == ""
    overview, report = done.stdout.split("work: no kernels")
    assert "script.py:14: time.sleep(0.3)" in overview and "sleep(0.1)" not in overview
    assert "a call to sleep" in report.split("Where the time goes")[1].splitlines()[1]
    assert ("without pijit" in report) == ("without pijit" in overview) == bool(options)
    assert "time.sleep(0.3)" in (tmp_path / "page.html").read_text()
