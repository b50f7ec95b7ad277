"""The decorator changes nothing that a program can see.

A case is `def case_NAME(jit)` in a file under cases/: it decorates functions with `jit`, calls them
and returns what it saw. Its results, printed text and kinds of warning must be the same with and
without the compiler. A case named `case_whole_NAME` must also compile with `fullgraph=True`.
"""

import contextlib
import io
import warnings
from dataclasses import dataclass
from pathlib import Path

import pytest

from pijit.tools.bench.engines import ENGINES
from pijit.tools.bench.workloads import load
from pijit.tools.compare import difference

CASES = [
    pytest.param(path, name, id=f"{path.stem.removesuffix('_cases')}-{name}")
    for path in sorted(Path(__file__).with_name("cases").glob("*_cases.py"))
    for name in load(path, "case_")
]
WHOLE_CASES = [case for case in CASES if case.values[1].startswith("whole_")]


@dataclass(frozen=True)
class Seen:
    returned: object
    printed: str
    warned: set[str]


def observe(path, name, engine):
    """Run a case in a fresh copy of its module; give what it saw and what it decorated."""
    case, decorate = load(path, "case_")[name], ENGINES[engine].load()
    printed, decorated = io.StringIO(), []

    def jit(function):
        decorated.append(decorate(function))
        return decorated[-1]

    with warnings.catch_warnings(record=True) as caught, contextlib.redirect_stdout(printed):
        warnings.simplefilter("always")
        returned = case(jit)
    # The contract lets a floating-point warning name another operation.
    texts = (f"{warning.category.__name__}: {warning.message}" for warning in caught)
    warned = {text.partition(" encountered in ")[0] for text in texts}
    return Seen(returned, printed.getvalue(), warned), decorated


@pytest.mark.parametrize(("path", "name"), CASES)
def test_behaves_as_plain_python(path, name):
    want, _ = observe(path, name, "numpy")
    got, _ = observe(path, name, "pijit")
    assert difference(want, got) is None


@pytest.mark.parametrize(("path", "name"), WHOLE_CASES)
def test_compiles_whole(path, name, native_runs):
    want, _ = observe(path, name, "numpy")
    got, decorated = observe(path, name, "pijit-whole")
    assert difference(want, got) is None
    assert native_runs() > sum(function.stats().side_exits for function in decorated)
