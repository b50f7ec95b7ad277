"""Heavy checks are scaled down, except under `--hypothesis-profile=long`."""

import subprocess
import sys
import textwrap

import pytest
from hypothesis import settings


@pytest.fixture
def is_long():
    return settings.default.max_examples > settings.get_profile("quick").max_examples


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts a script in a new Python, with a cache that only this test's processes share."""
    monkeypatch.setenv("PIJIT_CACHE_DIR", str(tmp_path / "cache"))
    started = []

    def start(script, *arguments):
        command = [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(script), *arguments]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.stdout.close()
        process.wait()


@pytest.fixture
def run(start):
    def run(script, *arguments):
        process = start(script, *arguments)
        output, _ = process.communicate(timeout=240)
        assert process.returncode == 0
        return output.split()

    return run
