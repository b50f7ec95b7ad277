"""Plain Python is the oracle for captured programs."""

import contextlib
import copy
import io

import pytest

import pijit
from pijit.driver.policy import Policy
from pijit.tools.compare import difference


def observe(function, args):
    args, printed = copy.deepcopy(args), io.StringIO()
    with contextlib.redirect_stdout(printed):
        try:
            result = function(*args)
        except pijit.Error:
            raise
        except Exception as error:
            result = error
    return result, [arg for arg in args if not callable(arg)], printed.getvalue()


@pytest.fixture
def agrees(native_runs, monkeypatch):
    """Calls a function plain and compiled on each tuple of arguments, and gives its stats.

    Some call must run native code and take no side exit, or if it `always_exits`, run native code.
    """
    # These programs are so small that many would be left to CPython.
    monkeypatch.setattr(Policy, "repays", lambda *_: True)

    def check(function, *calls, whole=True, rounds=1, always_exits=False):
        compiled, has_run = pijit.jit(function, fullgraph=whole), False
        for args in [*calls] * rounds:
            wanted = observe(function, args)
            runs, exits = native_runs(), compiled.stats().side_exits
            assert difference(wanted, observe(compiled, args)) is None
            has_stayed = compiled.stats().side_exits == exits
            has_run |= native_runs() > runs and (has_stayed or always_exits)
        assert has_run, "no call ran native code without a side exit"
        return compiled.stats()

    return check
