"""How many threads a process takes when it shares its machine."""

import multiprocessing
import os
import warnings

import pytest

from pijit import settings


@pytest.fixture(autouse=True)
def eight_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    for name in ("PIJIT_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)


V1 = "cpu,cpuacct/cpu.cfs_"


@pytest.mark.parametrize(
    ("groups", "files", "wanted"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "1600000 100000"}, 8),
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "400000 100000"}, 1),
        ("3:pids:/\n2:cpu,cpuacct:/box", {V1 + "quota_us": "2000", V1 + "period_us": "1000"}, 2),
        ("2:cpu,cpuacct:/", {V1 + "quota_us": "-1", V1 + "period_us": "1000"}, 8),
        ("nonsense", {"cpu.max": "1 0"}, 8),
    ],
)
def test_a_quota_lowers_the_count(tmp_path, monkeypatch, groups, files, wanted):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    quotas = settings.cpu_quotas(str(tmp_path))
    monkeypatch.setattr(settings, "cpu_quotas", lambda: quotas)
    assert settings.thread_count() == wanted


@pytest.mark.parametrize(
    ("name", "wanted"), [("UNRELATED", 1), ("OMP_NUM_THREADS", 3), ("PIJIT_NUM_THREADS", 3)]
)
def test_a_worker_has_one_thread_unless_it_is_given_more(monkeypatch, name, wanted):
    monkeypatch.setattr(settings, "cpu_quotas", tuple)
    monkeypatch.setenv(name, "3")
    quiet = warnings.catch_warnings(action="ignore", category=DeprecationWarning)
    with quiet, multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(settings.thread_count) == wanted
