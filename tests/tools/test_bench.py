"""`pijit bench`, as a user meets it."""

import contextlib
import json
from pathlib import Path

import pytest

from pijit.tools.bench import engines, measure, report, results, workloads
from pijit.tools.bench.results import Failure, Results, Row, Timing
from pijit.tools.cli import main

BENCHMARKS = Path(__file__).resolve().parents[2] / "benchmarks"
QUICK = "--seconds", "0.01"

DOUBLE = """
import numpy as np
print("noise that must not reach the report")

def work_double():
    return (lambda x: x * 2), (np.arange(5.0),)
"""

FAULTY = """
import os, time

def work_raises():
    return (lambda: 1 // 0), ()

def work_exits():
    return os._exit, (3,)

def work_unseeded():
    return time.perf_counter_ns, ()

def work_malformed():
    return len
"""


@pytest.fixture(autouse=True)
def scripts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("double.py").write_text(DOUBLE)


@pytest.fixture
def bench(capfd):
    def run(*arguments):
        try:
            status = main(["bench", *map(str, arguments)])
        except SystemExit as stop:
            status = stop.code
        return status, *capfd.readouterr()

    return run


def timing(seconds):
    return Timing(seconds, seconds, seconds, 4, 1.0, 10**8)


def test_races_pijit_against_plain_numpy(bench):
    status, out, err = bench("double.py", "--engines", "pijit", *QUICK)
    assert status == 0, out
    assert "1 of 1 right" in out and "log scale" in out
    assert "[1/1] double" in err


def test_json_is_all_that_is_printed_and_can_be_compared_with(bench):
    status, out, _ = bench("double.py", "--engines", "numpy", "--json", "--save", "a.json", *QUICK)
    assert status == 0
    assert json.loads(out)["format_version"] == results.FORMAT_VERSION
    assert json.loads(out) == json.loads(Path("a.json").read_text())
    assert results.read(Path("a.json")).rows[0].timing("numpy").runs >= measure.FEWEST_RUNS
    status, out, _ = bench("double.py", "--engines", "numpy", "--compare", "a.json", *QUICK)
    assert status == 0 and "vs saved" in out and "new" not in out.split()


def test_reads_a_windows_script_that_imports_its_neighbour(bench):
    Path("my file.py").write_bytes(b"\xef\xbb\xbf# \xc3\xa9\r\nfrom double import work_double\r\n")
    assert bench("my file.py", "--engines", "numpy", *QUICK)[0] == 0


def test_a_faulty_workload_costs_only_its_row(bench):
    Path("faulty.py").write_text(FAULTY)
    status, out, _ = bench("faulty.py", "double.py", "--engines", "numpy", *QUICK)
    assert status == 1
    assert "raises: ZeroDivisionError" in out and "(line 5)" in out
    assert "exits: the process ended: exit status 3" in out
    assert "unseeded: two plain calls disagree" in out
    assert "work_malformed must return (function, args)" in out
    assert "1.00x" in out


def test_a_hang_is_cut_short(bench):
    Path("slow.py").write_text("import time\ndef work_sleep(): return time.sleep, (1000,)")
    status, out, _ = bench("slow.py", "--engines", "numpy", "--timeout", "0.2")
    assert status == 1 and "no answer in 0.2 s" in out


MISTAKES = {
    "missing.py": "missing.py: no such file",
    ".": "not a file",
    "broken.py": "cannot load broken.py: SyntaxError",
    "empty.py": "no workloads",
    "double.py -k triple": "no workload has 'triple'",
    "double.py --engines pyjit": "unknown engine 'pyjit'",
    "double.py --seconds nan": "not a positive number",
    "double.py --fast": "unrecognized arguments: --fast",
    "double.py --compare missing.json": "cannot read missing.json",
    "double.py --compare double.py": "was not written by",
    "double.py --compare future.json": "has format 99",
    "double.py --save nowhere/a.json": "cannot write",
    "double.py --save double.py": "not the script",
}


@pytest.mark.parametrize(("arguments", "message"), MISTAKES.items(), ids=list(MISTAKES))
def test_a_mistake_gets_one_line(bench, arguments, message):
    Path("broken.py").write_text("def (")
    Path("empty.py").touch()
    Path("future.json").write_text('{"format_version": 99}')
    status, out, err = bench(*arguments.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def halves_the_result(function):
    return lambda x: function(x) / 2


def spoils_the_argument(function):
    return lambda x: (function(x), x.fill(0))[0]


@pytest.mark.parametrize(
    ("decorator", "place"), [(halves_the_result, "result"), (spoils_the_argument, "arguments[0]")]
)
def test_a_wrong_engine_gets_no_time(monkeypatch, decorator, place):
    monkeypatch.setattr(engines.Engine, "load", lambda self: decorator)
    score = measure.measure(Path("double.py"), "double", "pijit", 0.001)
    assert score.failure == "wrong" and score.detail.startswith(place)


def test_report_shows_changes_and_scores_a_failure_as_one(capsys):
    def race(folder, seconds):
        refused = Failure("raised", "[bold]no[/bold]")
        fast = Row(f"{folder}/f.py", "fast", {"numpy": timing(8.0), "pijit": timing(seconds)})
        return Results({}, [fast, Row("f.py", "odd", {"numpy": timing(1.0), "pijit": refused})])

    report.show(race("here", 2.0), ["numpy", "pijit"], saved=race("there", 1.0))
    out = capsys.readouterr().out
    assert "2.00x slower" in out and "same" in out
    assert "pijit: 2.00x NumPy (geomean), 1 of 2 right" in out
    assert "[bold]no[/bold]" in out


@pytest.mark.parametrize(
    "path",
    sorted(set(BENCHMARKS.rglob("*.py")) - set(BENCHMARKS.glob("peers/*"))),
    ids=lambda path: path.stem,
)
def test_our_workloads_build(path, monkeypatch):
    monkeypatch.syspath_prepend(path.parent)
    if path.stem == "sharding":
        pytest.importorskip("distributed")
    for name in workloads.load(path):
        workloads.build(path, name)


def test_results_are_saved_though_the_table_cannot_be_printed(monkeypatch):
    def closed(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(report, "show", closed)
    with contextlib.suppress(KeyboardInterrupt):
        main(["bench", "double.py", "--engines", "numpy", "--save", "a.json", *QUICK])
    assert [row.name for row in results.read(Path("a.json")).rows] == ["double"]


def test_results_that_a_release_saved_open_whole():
    path = Path(__file__).with_name("bench_results_v1.json")
    assert json.loads(results.to_json(results.read(path))) == json.loads(path.read_text())
