"""`pijit bench`, as a user meets it."""

import contextlib
import json
import re
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from pijit.tools.bench import engines, measure, race, report, results, workloads
from pijit.tools.bench.results import Failure, Job, Results, Row, Timing
from pijit.tools.cli import main

BENCHMARKS = Path(__file__).resolve().parents[2] / "benchmarks"
RELEASED = Path(__file__).with_name("bench_results_v1.json")
QUICK = "--seconds", "0.01", "--job", "0.01"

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

# Each process notes how many calls it made, and whether another had used its cache before.
COUNTED = """
import atexit, os, pathlib

def work_counted():
    cache = pathlib.Path(os.environ["PIJIT_CACHE_DIR"], "seen")
    was_seen, calls = cache.exists(), []
    cache.touch()

    @atexit.register
    def note():
        with open("notes.txt", "a") as notes:
            print(was_seen, len(calls), file=notes)

    return (lambda: calls.append(1)), ()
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


def timing(warm, cold=1.0, second_run=1.0, calls=1):
    return Timing(warm, warm, warm, 4, 1.0, 10**8, Job(calls, cold, second_run))


def words(text):
    return re.sub(" +", " ", text)


def test_races_pijit_against_plain_numpy(bench):
    status, out, err = bench("double.py", "--engines", "pijit", "--save", "a.json", *QUICK)
    assert status == 0, out
    assert "1 of 1 right" in out and "log scale" in out
    saved = json.loads(Path("a.json").read_text())
    plain, ours = (saved["rows"][0]["scores"][engine]["job"] for engine in ("numpy", "pijit"))
    cold, second_run, warm = saved["geomeans"]["pijit"].values()
    assert ours["calls"] == plain["calls"]
    assert cold == pytest.approx(plain["cold"] / ours["cold"])
    assert second_run == pytest.approx(plain["second_run"] / ours["second_run"])
    assert (
        f"pijit: cold job {cold:.2f}x, second run {second_run:.2f}x, warm call {warm:.2f}x" in out
    )
    assert json.loads(results.to_json(results.read(Path("a.json")))) == saved
    assert "[1/1] double" in err


def test_json_is_all_that_is_printed_and_can_be_compared_with(bench):
    status, out, _ = bench("double.py", "--engines", "numpy", "--json", "--save", "a.json", *QUICK)
    assert status == 0
    assert json.loads(out)["format_version"] == results.FORMAT_VERSION
    assert json.loads(out) == json.loads(Path("a.json").read_text())
    assert results.read(Path("a.json")).rows[0].timing("numpy").runs >= measure.FEWEST_RUNS
    status, out, _ = bench("double.py", "--engines", "numpy", "--compare", "a.json", *QUICK)
    assert status == 0 and "vs saved" in out and "new" not in out.split()


def test_the_second_run_repeats_the_job_with_the_cache_of_the_first():
    Path("counted.py").write_text(COUNTED)
    score = race._score(Row("counted.py", "counted", {}), "numpy", 7, 1e-9, 60)
    assert score.job.calls == 7
    assert Path("notes.txt").read_text().splitlines() == ["False 7", f"True {7 + score.runs}"]


def test_a_failure_says_that_it_came_in_the_second_run():
    Path("once.py").write_text(COUNTED.replace("touch()", "touch(exist_ok=False)"))
    score = race._score(Row("once.py", "counted", {}), "numpy", 1, 1e-9, 60)
    assert score.detail.startswith("in the second run: FileExistsError")


@pytest.mark.parametrize(("copying", "calls", "job"), [(0, 4, 13), (10, 2, 7)])
def test_a_job_counts_setup_and_calls_but_not_copying(monkeypatch, copying, calls, job):
    clock = SimpleNamespace(now=0, perf_counter=lambda: clock.now)

    def spend(seconds, result=None):
        clock.now += seconds
        return result

    workload = workloads.Workload(lambda: spend(3), ())
    monkeypatch.setattr(measure, "time", clock)
    monkeypatch.setattr(measure, "copy", SimpleNamespace(deepcopy=partial(spend, copying)))
    monkeypatch.setattr(measure, "build", lambda path, name: workload)
    monkeypatch.setattr(engines.Engine, "load", lambda self: partial(spend, 1))
    run = measure.measure(Path(), "", "numpy", job_seconds=12)
    assert (run.calls, run.job, run.first_call, run.warm_calls) == (calls, job, 3, [])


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
    status, out, _ = bench("slow.py", "--engines", "numpy", "--timeout", "0.2", *QUICK)
    assert status == 1 and "no answer in 0.2 s" in out


MISTAKES = {
    "missing.py": "missing.py: no such file",
    ".": "not a file",
    "broken.py": "cannot load broken.py: SyntaxError",
    "empty.py": "no workloads",
    "double.py -k triple": "no workload has 'triple'",
    "double.py --engines pyjit": "unknown engine 'pyjit'",
    "double.py --seconds nan": "not a positive number",
    "double.py --job 0": "not a positive number",
    "double.py --fast": "unrecognized arguments: --fast",
    "double.py --compare missing.json": "cannot read missing.json",
    "double.py --compare double.py": "was not written by",
    "double.py --compare instant.json": "was not written by",
    "double.py --compare future.json": "has format 99",
    "double.py --save nowhere/a.json": "cannot write",
    "double.py --save double.py": "not the script",
}


@pytest.mark.parametrize(("arguments", "message"), MISTAKES.items(), ids=list(MISTAKES))
def test_a_mistake_gets_one_line(bench, arguments, message):
    Path("broken.py").write_text("def (")
    Path("empty.py").touch()
    instant = Results({}, [Row("f.py", "f", {"numpy": timing(1.0, cold=0.0)})], 3.0)
    Path("instant.json").write_text(results.to_json(instant))
    Path("future.json").write_text('{"format_version": 99}')
    status, out, err = bench(*arguments.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def halves_the_result(function):
    return lambda x: function(x) / 2


def spoils_the_argument(function):
    return lambda x: (function(x), x.fill(0))[0]


def goes_wrong_later(function):
    errors = iter(range(100))
    return lambda x: function(x) + next(errors)


@pytest.mark.parametrize(
    ("decorator", "place"),
    [
        (halves_the_result, "result"),
        (spoils_the_argument, "arguments[0]"),
        (goes_wrong_later, "result"),
    ],
)
def test_a_wrong_engine_gets_no_time(monkeypatch, decorator, place):
    monkeypatch.setattr(engines.Engine, "load", lambda self: decorator)
    score = measure.measure(Path("double.py"), "double", "pijit", calls=2)
    assert score.failure == "wrong" and score.detail.startswith(place)


def raced(folder, ours, job_seconds=3.0):
    plain, refused = timing(8.0, 36.0, 36.0), Failure("raised", "[bold]no[/bold]")
    fast = Row(f"{folder}/f.py", "fast", {"numpy": plain, "pijit": ours})
    odd = Row(f"{folder}/f.py", "odd", {"numpy": plain, "pijit": refused})
    return Results(
        {}, [fast, odd, Row("g.py", "even", {"numpy": plain, "pijit": plain})], job_seconds
    )


def test_report_has_means_by_file_and_scores_a_failure_as_one(capsys):
    report.show(raced("here", timing(0.125, 36.0 / 64, 36.0 / 729)), saved=None)
    out = words(capsys.readouterr().out)
    assert "pijit 64.00x 729.00x 64.00x 125 ms" in out
    assert "f.py geomean pijit 8.00x 27.00x 8.00x" in out
    assert "g.py geomean pijit 1.00x 1.00x 1.00x" in out
    assert "cold job 4.00x, second run 9.00x, warm call 4.00x (geomeans), 2 of 3 right" in out
    assert "[bold]no[/bold]" in out


def test_report_shows_changes(capsys):
    report.show(raced("here", timing(2.0, 3.0, 4.1)), raced("there", timing(1.0, 9.0, 4.0)))
    out = words(capsys.readouterr().out)
    assert "\n pijit 3.00x faster same 2.00x slower" in out
    assert "\n pijit failed failed failed" in out
    assert "f.py geomean pijit 3.00x faster same 2.00x slower" in out


def test_jobs_of_another_length_are_not_compared(capsys):
    report.show(raced("here", timing(2.0, 3.0)), raced("there", timing(1.0, 9.0), job_seconds=1.0))
    out = words(capsys.readouterr().out)
    assert "f.py geomean pijit 2.00x slower" in out and "faster" not in out
    assert "The saved results had jobs of 1 s." in out


@pytest.mark.parametrize(
    "path",
    sorted(set(BENCHMARKS.rglob("*.py")) - set(BENCHMARKS.glob("peers/*"))),
    ids=lambda path: path.stem,
)
def test_our_workloads_build(path, monkeypatch):
    monkeypatch.syspath_prepend(path.parent)
    if path.stem == "sharding":
        pytest.importorskip("distributed")
    if path.stem in ("cliffs", "libraries"):
        pytest.importorskip("pandas")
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
    assert json.loads(results.to_json(results.read(RELEASED))) == json.loads(RELEASED.read_text())


def test_results_without_jobs_are_compared_by_their_warm_calls(capsys):
    saved = results.read(RELEASED)
    scores = {"numpy": timing(1.0), "pijit": timing(saved.rows[0].timing("pijit").best / 2)}
    report.show(Results({}, [Row("example.py", "drawdown", scores)], 3.0), saved)
    out = words(capsys.readouterr().out)
    assert "pijit 2.00x faster" in out and "The saved results had no jobs." in out
