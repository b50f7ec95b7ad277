"""What every test shares: strict mode, a private cache, and seeded Hypothesis profiles."""

import gc
import os
import signal
import sys
import tempfile
from importlib.machinery import EXTENSION_SUFFIXES, PathFinder
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

CHECKOUT = Path(__file__).resolve().parent.parent

# One example may compile a function, so neither its time nor its size says anything is wrong.
settings.register_profile(
    "quick",
    max_examples=50,
    derandomize=True,
    database=None,
    deadline=None,
    print_blob=True,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.data_too_large],
)
settings.register_profile(
    "long", settings.get_profile("quick"), max_examples=5000, derandomize=False
)
settings.load_profile("quick")


def prefer_installed_package():
    """Undo the shadowing by `python -m pytest`, unless the extension was built in place."""
    runtime = CHECKOUT / "pijit" / "runtime"
    if any((runtime / f"_native{suffix}").exists() for suffix in EXTENSION_SUFFIXES):
        return
    elsewhere = [entry for entry in sys.path if Path(entry).resolve() != CHECKOUT]
    if PathFinder.find_spec("pijit", elsewhere):
        sys.path[:] = elsewhere


def pytest_configure(config):
    prefer_installed_package()
    # A shell starts a job in the background with Ctrl-C ignored, and some tests wait for one.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    cache = tempfile.TemporaryDirectory(prefix="pijit-tests-")
    config.add_cleanup(cache.cleanup)
    os.environ.update(PIJIT_STRICT="1", PIJIT_TRUST_NUMPY="1", PIJIT_CACHE_DIR=cache.name)
    os.environ.pop("PIJIT_DISABLE", None)
    if entries := os.environ.get("PYTHONPATH"):
        os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, entries.split(os.pathsep)))


def pytest_addoption(parser):
    parser.addoption("--part", metavar="I/N", help="run every Nth test, starting with the Ith")


def pytest_collection_modifyitems(config, items):
    if part := config.getoption("--part"):
        first, step = map(int, part.split("/"))
        items[:] = items[first - 1 :: step]


def pytest_collection_finish():
    """The collector would otherwise walk every test and every library again and again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def outside_the_checkout(tmp_path_factory):
    """A child `python -c` or `-m` imports from its working folder first, so make that empty."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("cwd"))
        yield


@pytest.fixture(autouse=True)
def own_artifacts(request, monkeypatch):
    """Tests share the cache of machine code, but each sees its functions captured."""
    from pijit.driver.caching import artifacts

    monkeypatch.setattr(artifacts, "_compiler", lambda: request.node.nodeid)


@pytest.fixture
def real_instances(monkeypatch):
    """For tests of the ops on real objects, whose instances would otherwise be structs."""
    monkeypatch.setenv("PIJIT_SKIP", "structs")


@pytest.fixture
def native_runs(monkeypatch):
    """`native_runs()` counts the times that code compiled in this test has been entered.

    A compile shows nothing by itself, since the call may still be left to CPython.
    """
    from pijit.runtime import engine

    executables, load = [], engine.MachineCode.load

    def load_and_keep(*args, **kwargs):
        executables.append(executable := load(*args, **kwargs))
        return executable

    monkeypatch.setattr(engine.MachineCode, "load", load_and_keep)
    return lambda: sum(executable.runs for executable in executables)
