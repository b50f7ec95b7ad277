"""Checks derivatives against central differences of the plain function, and against each other."""

import copy
import textwrap
import types
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest

import pijit
from pijit import grad
from pijit.bytecode.start import Start
from pijit.capture.entry import capture
from pijit.driver.pipeline import optimise
from pijit.ir.evaluator import evaluate
from pijit.profiling.profile import Profile

STEP = 1e-6


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def slope(function, x, direction):
    ahead, behind = (np.asarray(function(x + sign * STEP * direction)) for sign in (1, -1))
    return (ahead - behind) / (2 * STEP)


def assert_close(found, wanted, tolerance=1e-5):
    scale = max(1.0, np.abs(wanted).max(initial=0))
    np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance * scale)


def optimised(function, *args):
    """The function's graph with its derivatives expanded, and the graph's inputs."""
    captured = capture(Start.of(function), args, Profile(), fullgraph=True)
    inputs = [captured.inputs.sources[value].example for value in captured.graph.inputs]
    optimise(captured.graph)
    return captured.graph, inputs


def evaluated(function):
    """Like `jit`, but with the evaluator in place of LLVM, for arguments of one type."""
    first = []

    def run(x):
        if not first:
            first.extend((held := copy.deepcopy(x), *optimised(function, held)))
        held, graph, inputs = first
        held[...] = x
        (result,) = evaluate(graph, *inputs)
        return copy.deepcopy(result)

    return run


@dataclass(frozen=True)
class Oracle:
    compile: Any

    def reverse(self, function, x):
        """Gives the gradient, having checked it along two directions."""
        value, gradient = self.compile(lambda x: pijit.value_and_grad(function)(x))(x.copy("K"))
        assert_close(value, function(x.copy("K")), 1e-9)
        assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype)
        for direction in normal(2, *x.shape, seed=7):
            assert_close(np.vdot(gradient, direction), slope(function, x, direction))
        return gradient

    def forward(self, function, x, gradient):
        direction = normal(*x.shape, seed=8)
        tangent = self.compile(lambda x: pijit.jvp(function, (x,), (direction,))[1])(x.copy("K"))
        assert_close(tangent, np.vdot(gradient, direction), 1e-9)

    def second_order(self, function, x):
        """Forward over reverse, and reverse over reverse, against differences of the gradient."""
        gradient, direction = grad(function), normal(*x.shape, seed=9)
        wanted = slope(self.compile(lambda x: gradient(x)), x, direction)
        pushed = self.compile(lambda x: pijit.jvp(gradient, (x,), (direction,))[1])(x.copy("K"))
        assert_close(pushed, wanted, 1e-4)
        along = grad(lambda x: np.sum(gradient(x) * direction))
        assert_close(self.compile(lambda x: along(x))(x.copy("K")), pushed, 1e-8)


@pytest.fixture(scope="session")
def oracle():
    return Oracle(evaluated)


@pytest.fixture(scope="session")
def native_oracle():
    return Oracle(pijit.jit(fullgraph=True))


@pytest.fixture(scope="session")
def differences():
    """Gives the central differences of a function by each element of its argument."""

    def of(function, x):
        units = np.eye(x.size).reshape(x.size, *x.shape)
        with np.errstate(all="ignore"):
            slopes = np.stack([slope(function, x, unit) for unit in units], -1)
        return slopes.reshape(slopes.shape[:-1] + x.shape)

    return of


@pytest.fixture(scope="session")
def installed():
    """Makes a module from source as if it were part of llvmlite, which is never inlined."""

    def make(source):
        module = types.ModuleType("llvmlite.installed")
        exec(compile(textwrap.dedent(source), "installed.py", "exec"), vars(module))
        return module

    return make


@pytest.fixture(scope="session")
def graph_of():
    return lambda function, *args: optimised(function, *args)[0]
