"""Where code is installed says nothing about whether it is compiled."""

import colorsys
import copy
import importlib
import logging
import random
import re
import statistics
import sys
import sysconfig
import threading
import types
from importlib.machinery import EXTENSION_SUFFIXES

import numpy as np
import pytest

import pijit
from pijit.profiling.eligibility import is_compilable

SOURCE = """
def energy(x, k): return spring(x, k).sum()
def spring(x, k): return 0.5 * k * x * x
"""


def module_at(name, path):
    module = types.ModuleType(name)
    exec(compile(SOURCE, str(path), "exec"), vars(module))
    return module


@pytest.mark.parametrize(
    "function", [colorsys.rgb_to_hsv, statistics.NormalDist.cdf, random.Random.shuffle]
)
def test_the_standard_librarys_arithmetic_is_compiled(function):
    assert is_compilable(function)


@pytest.mark.parametrize(
    "function",
    [
        logging.Logger.info,
        copy.deepcopy,
        re.match,
        threading.Event.wait,
        importlib.import_module,
        statistics.mean,
        np.linspace.__wrapped__,
        pijit.explain,
    ],
)
def test_machinery_is_called(function):
    assert not is_compilable(function)


def test_a_module_may_have_the_name_of_a_standard_one(tmp_path):
    assert is_compilable(module_at("wave", tmp_path / "wave.py").energy)


def test_only_arithmetic_is_compiled_in_another_package_with_extensions(tmp_path, monkeypatch):
    (tmp_path / "core").mkdir()
    (tmp_path / "__init__.py").touch()
    (tmp_path / "core" / f"fast{EXTENSION_SUFFIXES[0]}").touch()
    package = module_at("mixed", tmp_path / "__init__.py")
    package.__path__ = [str(tmp_path)]
    monkeypatch.setitem(sys.modules, "mixed", package)
    assert is_compilable(package.spring)
    assert not is_compilable(package.energy)
    assert is_compilable(package.energy, home={"__name__": "mixed.models"})


def test_an_installed_package_is_compiled_and_differentiated(native_runs):
    springs = module_at("springs", sysconfig.get_path("purelib") + "/springs.py")
    x = np.arange(5.0)
    assert pijit.jit(lambda x: springs.energy(x, 3.0), fullgraph=True)(x) == springs.energy(x, 3.0)
    assert native_runs()
    assert (pijit.grad(lambda x: springs.energy(x, 3.0))(x) == 3 * x).all()


def test_the_standard_library_is_compiled_and_differentiated(native_runs):
    normal = statistics.NormalDist(0.25, 2.0)

    def score(pixels):
        return sum(normal.cdf(colorsys.rgb_to_hsv(r, g, b)[1]) for r, g, b in pixels)

    pixels = np.random.default_rng(0).random((50, 3))
    assert pijit.jit(score, fullgraph=True)(pixels) == score(pixels)
    assert native_runs()
    assert pijit.grad(lambda x: normal.cdf(x))(0.5) == pytest.approx(normal.pdf(0.5))
