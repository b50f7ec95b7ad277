"""The fixtures that the other tests rely on notice a rule that always declines."""

import numpy as np
import pytest

from pijit.library.protocol import Unsupported
from pijit.library.registry import RULES


@pytest.fixture
def planted(monkeypatch):
    def decline(*args, **kwargs):
        raise Unsupported

    monkeypatch.setitem(RULES, id(np.ravel), (np.ravel, decline))


def test_one_call(agrees, declines, planted):
    with pytest.raises(AssertionError, match="not generated"):
        agrees(np.ravel, np.ones(3))
    with pytest.raises(AssertionError):
        declines(np.copy, np.ones(3))


def test_many_calls_among_those_of_other_rules(may_decline, planted):
    for size in range(30):
        may_decline(np.ravel, np.ones(size), modes=("inputs",))
        may_decline(np.copy, np.ones(size), modes=("inputs",))
    with pytest.raises(AssertionError):
        may_decline.finish()
