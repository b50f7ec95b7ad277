"""Where a floating-point error could raise or call back, native code leaves it to NumPy."""

import contextlib
import copy
import traceback
import warnings

import numpy as np
import pytest
import scipy.special

import pijit
from pijit.driver import pipeline
from pijit.tools.compare import difference


class Log(list):
    write = list.append


@contextlib.contextmanager
def filtered(**which):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", **which)
        yield


STATES = {
    "warnings as errors": lambda log: filtered(),
    "an unrelated filter": lambda log: filtered(message="something else"),
    "raise": lambda log: np.errstate(all="raise"),
    "call": lambda log: np.errstate(all="call", call=lambda kind, _: log.append(kind)),
    "log": lambda log: np.errstate(all="log", call=log),
}


def outcome(function, state, arguments):
    arguments, log = copy.deepcopy(arguments), Log()
    with state(log):
        try:
            result = function(*arguments)
        except (FloatingPointError, RuntimeWarning) as error:
            result = repr(error), traceback.extract_tb(error.__traceback__)[-1].lineno
    return result, arguments, [*log]


def assert_obeys(function, state, good, *bad, native_runs):
    compiled = pijit.jit(function, fullgraph=True)
    for arguments in (good, *bad, good):
        runs, exits = native_runs(), compiled.stats().side_exits
        found = outcome(compiled, state, arguments)
        assert difference(outcome(function, state, arguments), found) is None
        assert native_runs() > runs
        assert (compiled.stats().side_exits > exits) == (arguments is not good)


def relax(u, v, steps):
    for _ in range(steps):
        u[0] += 1
        v[1:] -= u[1:] / v[:-1]
        u[1:] = np.sqrt(u[1:] + 1)
    return u.sum()


def written_loop(x, y, z):
    for i in range(len(x)):
        y[i] = x[i] + 1
        z[i] = 1 / x[i]


def recurrence(x, y, z):
    total = 0.0
    for i in range(len(x)):
        y[i] = total
        total = 0.5 * total + np.log(x[i])
    return total


def through_a_mask(x, y, z):
    y += 1
    z[y > 0] = 1 / x[y > 0]


def with_calls(x, y, z):
    inverse = 1 / x
    y[:] = np.sort(inverse)
    z += np.linalg.norm(x, 3)


def with_zero(size):
    return np.where(np.arange(size) == size - 7, 0.0, 2.0)


@pytest.mark.parametrize("state", STATES)
def test_an_error_is_numpy_s_and_comes_after_the_same_writes(state, native_runs):
    good, bad = ((np.ones(50), 100 * v, 3) for v in (np.ones(50), with_zero(50)))
    assert_obeys(relax, STATES[state], good, bad, native_runs=native_runs)


@pytest.mark.parametrize("function", [written_loop, recurrence, through_a_mask, with_calls])
@pytest.mark.parametrize("state", ["warnings as errors", "call"])
def test_loops_masks_and_calls(function, state, native_runs):
    good, bad = ((x, np.zeros(100), np.zeros(100)) for x in (np.ones(100), with_zero(100)))
    assert_obeys(function, STATES[state], good, bad, native_runs=native_runs)


@pytest.mark.parametrize(
    ("function", "tiny"),
    [
        (lambda x: x * x + 1, 1e-200),
        (lambda x: x * 0.3, 5e-324),
        (lambda x: 1 + np.exp(-x), 1000),
        (lambda x: x[9] / 1e300, 1e-100),
        (lambda x: x[9] ** 3.0, 1e-200),
        (lambda x: x.astype(np.float32), 1e-60),
        (lambda x: (x * 1j) * (x * 2j), 1e-200),
        (lambda x: np.logaddexp(x, 1), 1000),
    ],
)
def test_underflow_is_found_and_zeros_are_not_taken_for_it(function, tiny, native_runs):
    good = np.arange(40.0)
    bad = np.where(good == 9, tiny, good)
    assert_obeys(function, STATES["raise"], (good,), (bad,), native_runs=native_runs)


def test_an_op_that_the_evaluator_runs(native_runs):
    good, bad = np.full(9, 1j), np.full(9, 1e200 + 1j)
    assert_obeys(lambda z: z.cumprod(), STATES["raise"], (good,), (bad,), native_runs=native_runs)


def test_scattered_updates_are_made_by_numpy():
    def add_at(x, places):
        np.add.at(x, places, x[:2] * 1.0)

    arguments = np.full(3, 1e308), np.array([1, 2])
    functions = add_at, pijit.jit(add_at)
    assert difference(*(outcome(f, STATES["raise"], arguments) for f in functions)) is None


def test_the_function_may_set_the_state_itself(native_runs):
    def guarded(x):
        with np.errstate(divide="ignore"):
            logs = np.log(x * 0)
        try:
            with np.errstate(divide="raise"):
                return 1 / x
        except FloatingPointError:
            return logs

    for state in (contextlib.nullcontext, STATES["warnings as errors"]):
        assert_obeys(guarded, state, (np.ones(20),), (with_zero(20),), native_runs=native_runs)


def test_a_state_that_a_callee_sets_is_learned_once():
    def strictly(x):
        before = np.seterr(divide="raise")
        try:
            return (1 / x).sum()
        finally:
            np.seterr(**before)

    compiled = pijit.jit(strictly)
    for _ in range(6):
        assert compiled(np.ones(100_000)) == 100_000
    before = compiled.stats()
    assert compiled(np.ones(100_000)) == 100_000
    after = compiled.stats()
    assert (after.compiles, after.side_exits) == (before.compiles, 1)
    with pytest.raises(FloatingPointError):
        compiled(with_zero(100_000))


def test_each_mode_has_a_variant_and_only_the_others_have_traps(monkeypatch):
    def work(x, y):
        for i in range(len(x)):
            y[i] = x[i] * x[i] + 2 / x[i]
        return (np.exp(y) * x - y / x).sum()

    names, build = [], pipeline.build

    def build_and_note(graph, *rest):
        built = build(graph, *rest)
        names.append([op.name for op in graph.ops()])
        return built

    monkeypatch.setattr(pipeline, "build", build_and_note)
    compiled = pijit.jit(work, fullgraph=True)
    for state in [STATES["warnings as errors"], contextlib.nullcontext] * 3:
        with state(None):
            assert compiled(np.ones(100), np.ones(100)) == pytest.approx(100 * (np.exp(3) - 3))
    assert (compiled.stats().compiles, compiled.stats().side_exits) == (2, 0)
    counts = [(each.count("trap"), each.count("kernel"), each.count("load")) for each in names]
    assert counts == [(2, 3, 0), (0, 2, 0)]


def test_an_inlined_derivative_obeys_too():
    def slope(x):
        return 2 * pijit.grad(lambda x: np.log(x).sum())(x)

    compiled = pijit.jit(slope)
    with np.errstate(all="raise"):
        assert compiled(np.ones(20)).tolist() == [2] * 20
        assert compiled.stats().side_exits == 0
        with pytest.raises(FloatingPointError, match="in log"):
            compiled(with_zero(20))


def test_a_setting_that_keeps_a_call_in_cpython_is_told():
    def gammas(x):
        return scipy.special.gamma(x).sum()

    x = np.ones(1000)
    with scipy.special.errstate(all="raise"):
        assert "scipy.special.errstate" in str(pijit.explain(gammas, x))
        with pytest.raises(pijit.GraphBreakError, match=r"scipy\.special\.errstate"):
            pijit.jit(gammas, fullgraph=True)(x)
