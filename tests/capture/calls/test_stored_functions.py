"""Functions that are kept in real objects are inlined, or compiled, where they are called."""

import math

import numpy as np
import pytest

import pijit


def ramp(x):
    return x if x > 0 else 0.1 * x


def cube(x):
    return x * x * x


class Stage:
    def __init__(self, function, weight):
        self.function, self.weight = function, weight


def through(stages, x):
    for _ in range(20):
        for stage in stages:
            x = stage.function(stage.weight * x) + 0.1
    return x


def stages_of(*functions):
    return [Stage(function, 0.5) for _ in range(20) for function in functions]


@pytest.mark.parametrize(
    "functions", [(ramp, cube), (np.tanh, np.sin), (math.sin, ramp, math.atan), (np.sum, np.max)]
)
def test_each_stage_has_its_own_function(agrees, functions):
    assert not agrees(lambda x: through(stages_of(*functions), x), (0.3,), (-0.2,)).graph_breaks
    assert not agrees(through, (stages_of(*functions), 0.3), rounds=2).graph_breaks


def test_another_function_is_noticed(native_runs):
    compiled = pijit.jit(through)
    for other in (cube, math.cos, np.cos, lambda x: x / 2, math.tanh, np.exp2, abs):
        stages = stages_of(ramp, cube)
        stages[-3].function = other
        assert compiled(stages, 0.3) == pytest.approx(through(stages, 0.3))
    assert native_runs()


def test_a_function_whose_code_is_replaced_is_compiled_again(native_runs, monkeypatch):
    compiled, stages = pijit.jit(through), stages_of(ramp, cube)
    assert compiled(stages, 0.3) == through(stages, 0.3)
    monkeypatch.setattr(cube, "__code__", (lambda x: x / 3).__code__)
    assert compiled(stages, 0.3) == through(stages, 0.3) and native_runs() >= 2


def test_a_column_that_starts_as_none_is_an_index(agrees):
    def split(x, tries):
        best, column, cut = np.inf, None, None
        for tried in tries:
            if (spread := x[:, tried].std()) < best:
                best, column, cut = spread, tried, x[:, tried].mean()
        return x[x[:, column] < cut].sum()

    x = np.random.default_rng(0).random((30, 3))
    agrees(split, (x, np.array([2, 0, 1])), (x, np.array([1, 1])))
    agrees(split, (x, np.array([2, 0])), (x, np.array([], int)), whole=False)
