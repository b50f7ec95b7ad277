"""A short seeded run of the derivative fuzzer, and a planted fault that it must find."""

import numpy as np
import pytest
from hypothesis import settings

from pijit.ir.ops.partials import PARTIALS

from .derivatives import CRASH, FAULT, RIGHT, run, table_of

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def test_derivatives_are_right_or_refused():
    table = table_of()
    counts = run(range(len(table) if settings().max_examples > 50 else 20), table)
    assert (counts[FAULT], counts[CRASH]) == (0, 0)
    assert counts[RIGHT] >= 3


def test_a_wrong_rule_is_found(monkeypatch, capfd):
    monkeypatch.setitem(PARTIALS, "sin", (lambda t, y, x: t * np.cos(1.01 * x),))
    assert run(range(2), ["numpy.sin"])[FAULT]
    assert "the gradient's slope is" in capfd.readouterr().out
