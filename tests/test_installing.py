"""pijit installs where its extension cannot be built, and then runs programs as plain Python."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from pijit import platforms

CHECKOUT = Path(__file__).resolve().parent.parent
BUILD = "from setuptools import build_meta; build_meta.build_wheel('dist')"
PROGRAM = """
import warnings, pijit
warnings.simplefilter("always")

@pijit.jit(reassociate=True, shapes={})
def total(n):
    return sum(i for i in pijit.prange(n))

pijit.Parallel, pijit.Symbol("n")
print(total(5), pijit.jit(lambda x: x + 1)(1))
for name in ("grad", "explain"):
    try:
        getattr(pijit, name)(total, 2)
    except pijit.Error as error:
        print(type(error).__name__, error)
"""


def python(*arguments, cwd, **variables):
    environment = {**os.environ, "PIJIT_REQUIRE_EXTENSION": "", "PIJIT_STRICT": "", **variables}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    pytest.importorskip("setuptools", minversion="77")
    folder = tmp_path_factory.mktemp("sources")
    unwanted = shutil.ignore_patterns("__pycache__", "*.so", "*.pyd")
    shutil.copytree(CHECKOUT / "pijit", folder / "pijit", ignore=unwanted)
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, folder)
    # Windows brings its own compiler, so there the build fails in another way.
    (folder / "pijit/runtime/c/a.c").write_text("#error a header is missing\n")
    return folder


@pytest.fixture(scope="module")
def installed(sources, tmp_path_factory):
    done = python("-c", BUILD, cwd=sources, CC="no-such-compiler")
    assert done.returncode == 0 and "as plain Python" in done.stderr, done.stderr
    folder = tmp_path_factory.mktemp("installed")
    with zipfile.ZipFile(next((sources / "dist").iterdir())) as wheel:
        wheel.extractall(folder)
    (folder / "program.py").write_text(PROGRAM)
    return folder


def run_installed(folder, *arguments):
    """With -S, the import hook of an editable install cannot supply the extension."""
    path = os.pathsep.join([str(folder), *(p for p in sys.path if "site-packages" in p)])
    return python("-S", *arguments, cwd=folder, PYTHONPATH=path)


@pytest.mark.parametrize("launcher", [(), ("-m", "pijit", "run")])
def test_a_program_runs_plain_after_one_warning(installed, launcher):
    done = run_installed(installed, *launcher, "program.py")
    results, derivative, report = done.stdout.splitlines()
    assert results == "10 2"
    assert derivative.startswith("GradientError") and "C extension was not built" in derivative
    assert report.startswith("Error") and "C extension was not built" in report
    assert done.stderr.count("RuntimeWarning: ") == 1 and "Install a C compiler" in done.stderr


@pytest.mark.parametrize("command", ["explain", "bench"])
def test_a_command_that_needs_the_compiler_says_so_in_one_line(installed, command):
    done = run_installed(installed, "-m", "pijit", command, "program.py")
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and "C extension was not built" in line


def test_a_build_can_be_made_to_fail(sources):
    arguments = "setup.py", "build_ext"
    done = python(*arguments, cwd=sources, CC="no-such-compiler", PIJIT_REQUIRE_EXTENSION="1")
    assert done.returncode and "C extension cannot be built" in done.stderr


def test_an_unsupported_python_does_not_ask_for_llvmlite(sources):
    script = (
        "import sys; from setuptools import build_meta; sys.version += ' free-threading build';"
        "build_meta.prepare_metadata_for_build_wheel('.')"
    )
    done = python("-c", script, cwd=sources)
    assert done.returncode == 0 and "free-threaded" in done.stderr, done.stderr
    metadata = next(sources.glob("*.dist-info/METADATA")).read_text()
    assert "Requires-Dist: numpy" in metadata and "Requires-Dist: llvmlite" not in metadata


@pytest.mark.parametrize(
    ("owner", "name", "value", "word"),
    [
        (platforms, "machine", lambda: "riscv64", "riscv64"),
        (platforms, "_NEWEST_PYTHON", (3, 10), "internals of Python 3."),
        (sys, "maxsize", 2**31 - 1, "64-bit"),
    ],
)
def test_an_obstacle_is_named(monkeypatch, owner, name, value, word):
    assert platforms.obstacle() is None
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, value)
        found = platforms.obstacle()
    assert word in found
