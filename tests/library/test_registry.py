"""The registry finds every decomposition and derivative under the function that it names."""

import importlib
import subprocess
import sys

import numpy as np
import pytest

import pijit.autodiff.expansion  # noqa: F401
from pijit.library.external.pure_builtins import Builtin
from pijit.library.registry import DECOMPOSITIONS, DERIVATIVES, RULES, look_up


@pytest.mark.parametrize("name", sorted({*DECOMPOSITIONS, *DERIVATIVES}))
def test_a_name_leads_to_its_entry(name):
    home, _, member = name.rpartition(".")
    owner = getattr(np, home, None) or importlib.import_module(home)
    if name == "scipy.special.softplus" and not hasattr(owner, member):
        pytest.skip("this SciPy is older")
    entry = look_up(getattr(owner, member))
    assert entry.name == name and (entry.decomposition or entry.derivative)


def test_one_entry_holds_every_form():
    entry = look_up(np.linalg.slogdet)
    assert not entry.purity.writes and entry.decomposition and entry.derivative
    assert look_up(np.convolve).rule and not look_up(print).purity


def test_scipy_is_not_imported():
    script = (
        "import pijit, sys; pijit.grad(lambda x: x * x)(1.0); assert 'scipy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_registry_knows_pure_builtins():
    assert look_up(sorted).builtin == Builtin.PURE | Builtin.SEEKS
    assert look_up(str.upper).builtin == Builtin.PURE
    assert not any(look_up(function).builtin for function in (print, list.sort, np.sort, lambda: 0))


@pytest.mark.parametrize("name", [key for key in RULES if type(key) is str])
def test_a_rule_is_found_by_its_name(name):
    home, _, member = name.rpartition(".")
    owners = {**vars(np.random), **vars(importlib.import_module("scipy.stats"))}
    function = getattr(owners.get(home) or importlib.import_module(home), member)
    assert look_up(function).rule is RULES[name][1]
