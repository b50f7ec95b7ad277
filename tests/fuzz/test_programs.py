"""Generated programs behave as in plain Python. `-s` shows how much of them was compiled."""

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from .generators import GENERATORS
from .judge import judge, shrunk_finding, tally
from .programs import program

# How many of the profile's examples each mode runs.
SHARES = {
    "native": 0.12,
    "magnified": 0.06,
    "trapping": 0.08,
    "cached": 0.14,
    "tiered": 0.12,
    "evaluated": 0.3,
    "forced": 0.16,
}


@pytest.mark.parametrize("mode", SHARES)
def test_programs_agree_with_plain_python(mode):
    count = round(settings.default.max_examples * SHARES[mode])

    # A program of generators takes seconds, so only a long run has any.
    costly = GENERATORS if settings.default.max_examples < 500 else ()

    # A smaller seed is no smaller a program, so `shrunk` does the shrinking.
    @settings(max_examples=count, phases=[Phase.reuse, Phase.generate])
    @given(st.integers(0, 2**48))
    def agrees(seed):
        source = program(f"{mode} {seed}", mode=mode, without=costly)
        if found := shrunk_finding(source, lambda text: judge(text, mode)):
            pytest.fail(found, pytrace=False)

    tally.pop(mode, None)
    agrees()
    counts = tally[mode]
    print(f"\n{mode}:", ", ".join(f"{count} {name}" for name, count in counts.items()))
    least = 0.3 if mode == "tiered" else 0.8
    assert counts["calls that began in compiled code"] >= least * counts["calls"]
    # Where errors raise, most of these calls end in one.
    assert counts["calls that never left it"] >= (mode != "trapping") * least / 3 * counts["calls"]
