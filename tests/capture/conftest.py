"""Plain Python is the oracle for captured programs."""

import contextlib
import copy
import io

import pytest

import pijit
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
def agrees():
    """Calls a function plain and compiled on each tuple of arguments, and gives its stats."""

    def check(function, *calls, whole=True, rounds=1):
        compiled = pijit.jit(function, fullgraph=whole)
        for args in [*calls] * rounds:
            assert difference(observe(function, args), observe(compiled, args)) is None
        assert compiled.stats().compiles
        return compiled.stats()

    return check
