"""`agrees` notices a program that is compiled, and then run by CPython."""

import pytest

from pijit import library
from pijit.driver.policy import Policy
from pijit.library.protocol import WillRaise


def test_a_program_that_is_left_to_cpython(agrees, monkeypatch):
    monkeypatch.setattr(Policy, "repays", lambda *_: False)
    with pytest.raises(AssertionError, match="no call ran native code"):
        agrees(lambda x: x * 2, (1.5,), whole=False)


def test_a_rule_that_always_hands_over(agrees, monkeypatch):
    def hand_over(*args):
        raise WillRaise

    monkeypatch.setattr(library, "call", hand_over)
    with pytest.raises(AssertionError, match="no call ran native code"):
        agrees(lambda x: x * 2, (1.5,))
