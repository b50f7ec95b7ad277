"""The `pijit` command itself, and `pijit cache`."""

import subprocess
import sys

import pytest

from pijit.tools.cli import COMMANDS
from pijit.tools.units import duration, size

COMPILES = "import pijit; pijit.jit(lambda x: x * 2 + 1)(2.5)"


def pijit(*arguments):
    command = [sys.executable, "-m", "pijit", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command):
    done = pijit(command, "--help")
    assert done.returncode == 0 and done.stdout.startswith(f"usage: pijit {command}")


def test_version():
    assert pijit("--version").stdout.startswith("pijit ")


@pytest.mark.parametrize("arguments", ["", "race", "cache purge"])
def test_a_wrong_command_gets_one_line(arguments):
    done = pijit(*arguments.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)


def test_cache_is_shown_and_cleared(tmp_path, monkeypatch):
    folder = tmp_path / "cache"
    monkeypatch.setenv("PIJIT_CACHE_DIR", str(folder))
    assert pijit("cache").stdout == f"{folder}: 0 entries, 0 B\n"
    subprocess.run([sys.executable, "-c", COMPILES], check=True)
    (folder / "notes.txt").write_text("not pijit's")
    assert "2 entries" in pijit("cache").stdout
    assert pijit("cache", "clear").stdout.startswith("Removed 2 entries")
    assert "0 entries" in pijit("cache").stdout
    assert (folder / "notes.txt").exists()


def test_units():
    assert [duration(s) for s in (4.2e-8, 0.0009996, 1500)] == ["42 ns", "1 ms", "1500 s"]
    assert [size(count) for count in (0, 12_345_678)] == ["0 B", "12.3 MB"]


def test_a_cache_under_no_home_gets_one_line(monkeypatch):
    monkeypatch.setenv("PIJIT_CACHE_DIR", "~nobody-of-that-name/cache")
    done = pijit("cache")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
