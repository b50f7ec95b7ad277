"""A campaign reports each program that goes wrong, however it does, and goes on to the next."""

import os
import signal

import pytest

from . import campaign
from .judge import tally
from .programs import program


def misbehave(source, mode):
    seed = next(seed for seed in range(6) if program(seed) == source)
    tally[mode]["programs that ran compiled code"] += 1
    if seed == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    while seed == 2:
        pass
    return {3: "a difference"}.get(seed) if seed != 4 else 1 / 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("jobs", [1, 2])
def test_crashes_hangs_faults_and_differences_are_all_reported(monkeypatch, capsys, jobs):
    monkeypatch.setattr(campaign, "judge", misbehave)
    assert not campaign.Campaign("native", seconds=0.5).run(range(6), jobs)
    output = capsys.readouterr().out
    for words in ("1: crash, status -9", "2: over 0.5 s", "3: a difference", "ZeroDivisionError"):
        assert words in output
    assert "6 judged, 4 failed" in output and program(1) in output
    assert campaign.Campaign("native", seconds=0.5).run(range(1), jobs)
