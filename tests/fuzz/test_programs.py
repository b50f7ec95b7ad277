"""Generated programs behave as in plain Python. `-s` shows how much of them was compiled."""

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from .judge import judge, tally
from .programs import program, shrunk

# How many of the profile's examples each mode runs.
SHARES = {"native": 0.16, "evaluated": 0.3, "forced": 0.16}


def _topic(found):
    return found and found.replace("[", ":").split(":")[0]


@pytest.mark.parametrize("mode", SHARES)
def test_programs_agree_with_plain_python(mode):
    count = round(settings.default.max_examples * SHARES[mode])

    # A smaller seed is no smaller a program, so `shrunk` does the shrinking.
    @settings(max_examples=count, phases=[Phase.reuse, Phase.generate])
    @given(st.integers(0, 2**48))
    def agrees(seed):
        source = program(f"{mode} {seed}")
        if found := judge(source, mode):
            source = shrunk(source, lambda smaller: _topic(judge(smaller, mode)) == _topic(found))
            pytest.fail(f"{judge(source, mode)}\n\n{source}", pytrace=False)

    tally.pop(mode, None)
    agrees()
    counts = tally[mode]
    print(f"\n{mode}:", ", ".join(f"{count} {name}" for name, count in counts.items()))
    assert counts["calls that began in compiled code"] >= 0.8 * counts["calls"]
    assert counts["calls that never left it"] >= 0.3 * counts["calls"]
