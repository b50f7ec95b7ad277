"""The public interface: JAX's conventions, composition, captured weights and clear errors."""

import dataclasses
import functools
import itertools
import logging
import math
import queue
import sys
import warnings
from typing import NamedTuple

import numpy as np
import pytest
import scipy.optimize
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import pijit

X = np.array([0.3, -1.2, 2.0])


@dataclasses.dataclass(frozen=True)
class Line:
    slope: float
    offsets: np.ndarray
    power: int = 2


class Pair(NamedTuple):
    first: float
    second: float


def line_of(function, text):
    """The pattern of an error that names the function's line on which the text stands."""
    with open(__file__) as file:
        lines = file.read().splitlines()
    start = function.__code__.co_firstlineno
    number = next(n for n, line in enumerate(lines, 1) if n >= start and text in line)
    return rf"test_gradients.py:{number}\b"


def test_floats_and_argnums():
    def f(a, b, scale=1.0):
        return scale * a * math.sin(b)

    assert pijit.grad(f)(2.0, 1.0) == math.sin(1.0)
    value, (by_b, by_a) = pijit.value_and_grad(f, argnums=(1, 0))(2.0, 1.0, scale=3.0)
    assert_allclose([value, by_a, by_b], [f(2.0, 1.0, 3.0), 3 * math.sin(1.0), 6 * math.cos(1.0)])


def test_dtype_and_layout_follow_the_argument():
    x = np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3))
    gradient = pijit.grad(lambda x: np.sum(x * x * np.float64(2)))(x)
    assert gradient.dtype == np.float32
    assert_array_equal(gradient, 4 * x)


def test_containers_keep_their_structure():
    def f(p):
        line, pair = p["line"], p["rest"][0]
        return np.sum((line.slope + line.offsets) ** line.power) + pair.first * p["rest"][1]

    found = pijit.grad(f)({"line": Line(1.0, X), "rest": [Pair(2.0, 3.0), 4.0], "none": None})
    assert found["rest"] == [Pair(4.0, 0.0), 2.0]
    assert type(found["rest"][0]) is Pair
    assert (type(found["line"]), found["line"].power, found["none"]) == (Line, 2, None)
    assert_allclose(found["line"].offsets, 2 * (1 + X))
    assert_allclose(found["line"].slope, np.sum(2 * (1 + X)))


def test_a_long_list_of_floats():
    values = [float(n) for n in range(40)]
    assert pijit.grad(lambda v: sum(x * x for x in v))(values) == [2 * v for v in values]


def test_has_aux():
    def f(x):
        return np.sum(x**2), {"top": x.max(), "note": "fine"}

    (value, aux), gradient = pijit.value_and_grad(f, has_aux=True)(X)
    assert (value, aux) == f(X)
    assert_allclose(gradient, 2 * X)
    assert pijit.grad(f, has_aux=True)(X)[1] == aux


def test_sizes_may_change_and_code_is_shared():
    def f(x):
        total = 0.0
        for i in range(1, len(x)):
            total += np.sum(x[:i] * x[i])
        return total

    for size in (3, 5, 9, 1, 0):
        x = np.arange(float(size))
        assert_allclose(pijit.grad(f)(x), x.sum() - x)
    assert pijit.grad(f).stats().compiles == 2


def test_slices_that_the_end_cuts_short():
    def f(x):
        total = 0.0
        for i in range(len(x)):
            total += np.sum(x[i : i + 3])
        return total

    assert_array_equal(pijit.grad(f)(np.ones(20)), np.minimum(np.arange(1, 21), 3))


def test_jvp_and_vjp():
    def f(x, scale):
        return {"wave": np.sin(x) * scale, "total": x.sum()}

    value, tangent = pijit.jvp(f, (X, 2.0), (np.ones(3), 1.0))
    assert_allclose(tangent["wave"], 2 * np.cos(X) + np.sin(X))
    assert (value["total"], tangent["total"]) == (X.sum(), 3.0)
    x = X.copy()
    value, pullback = pijit.vjp(f, x, 2.0)
    x[:] = value["wave"][:] = 0
    for weight in (1.0, 2.0):
        by_x, by_scale = pullback({"wave": np.full(3, weight), "total": 1.0})
        assert_allclose(by_x, 2 * weight * np.cos(X) + 1)
        assert_allclose(by_scale, weight * np.sin(X).sum())
    with pytest.raises(pijit.GradientError, match="shape"):
        pullback({"wave": np.ones(2), "total": 1.0})


def test_a_pullback_keeps_its_tape():
    def f(x):
        kept = []
        for _ in range(20):
            x = np.sin(x)
            kept.append(x[0])
        return x * sum(kept)

    x = X.copy()
    _, pullback = pijit.vjp(f, x)
    x[:] = 0
    assert_allclose([pullback(row)[0] for row in np.eye(3)], pijit.jacobian(f)(X))


def test_jacobian_and_hessian():
    jacobian = pijit.jacobian(lambda x, s: (np.outer(x, x[:2]), s * x.sum()), argnums=(0, 1))
    (by_x, by_s), (total_by_x, total_by_s) = jacobian(X, 2.0)
    assert (by_x.shape, by_s.shape) == ((3, 2, 3), (3, 2))
    assert_allclose(by_x[2, 1], [0, X[2], X[1]])
    assert_allclose([*total_by_x, total_by_s], [2, 2, 2, X.sum()])

    def rosenbrock(x):
        return sum(100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2 for i in range(len(x) - 1))

    x = np.linspace(-1, 1, 20)
    assert_allclose(pijit.hessian(rosenbrock)(x), scipy.optimize.rosen_hess(x), atol=1e-9)
    found = scipy.optimize.minimize(pijit.value_and_grad(rosenbrock), np.zeros(20), jac=True)
    assert_allclose(found.x, 1, atol=1e-4)


def test_derivatives_of_derivatives():
    assert_allclose(pijit.grad(pijit.grad(pijit.grad(np.sin)))(0.5), -math.cos(0.5))
    # The inner derivative must not be confused with the outer one.
    assert pijit.grad(lambda x: x * pijit.grad(lambda y: x + y)(x))(1.0) == 1.0
    assert pijit.grad(lambda x: pijit.jvp(lambda y: x * y * y, (x,), (1.0,))[1])(3.0) == 12.0


def test_complex_arguments_follow_jax():
    assert_allclose(pijit.grad(lambda z: abs(z) ** 2)(3 + 4j), 6 - 8j)


def test_composes_with_jit():
    @pijit.jit
    def loss(x):
        return np.sum((x - 1) ** 2)

    @pijit.jit(fullgraph=True)
    def descend(x):
        for _ in range(100):
            x -= 0.1 * pijit.grad(loss)(x)
        return x, pijit.vjp(np.sin, x)[1](x)[0]

    x, pulled = descend(X.copy())
    assert_allclose([x, pulled], [np.ones(3), np.full(3, math.cos(1))], rtol=1e-8)
    assert descend.stats().compiles == 1
    assert_allclose(pijit.jit(pijit.grad(loss))(X), 2 * (X - 1))


def windows(x):
    return sum(np.sum(x[i : i + 3] ** 2) for i in range(len(x)))


@pytest.mark.parametrize("writes", [False, True])
def test_a_side_exit_inside_another_decorated_function(writes):
    def f(x, calls):
        if writes:
            calls += 1
        return windows(x)

    def descend(x, calls):
        for _ in range(20):
            x -= 0.01 * pijit.grad(f)(x, calls)
        return x

    calls, counts = np.zeros(1), np.minimum(np.arange(1, 21), 3)
    found = pijit.jit(descend, fullgraph=not writes)(np.ones(20), calls)
    assert_allclose(found, (1 - 0.02 * counts) ** 20)
    assert calls[0] == 20 * writes


def test_weights():
    first, second, unused = X + 1, X * 2, np.ones((2, 2))
    holder = Line(0.0, first)

    def f(x):
        return np.sum(x * first * holder.offsets + second)

    gradient = pijit.grad(f, weights=(first, second, unused))
    by_x, (by_first, by_second, by_unused) = gradient(X)
    assert_allclose([by_x, by_first, by_second], [first**2, 2 * X * first, np.ones(3)])
    assert_array_equal(by_unused, np.zeros((2, 2)))
    holder = Line(0.0, second)
    assert_allclose(gradient(X)[1][:2], [X * second, X * first + 1])


def test_weights_found_at_run_time():
    layers = [Line(0.0, np.full(3, 1 + k / 100)) for k in range(30)]

    def f(x):
        for layer in layers:
            x = x * layer.offsets
        return x.sum()

    chosen = [layer.offsets for layer in layers[::4]]
    by_x, by_weights = pijit.grad(f, weights=chosen)(X)
    assert_allclose(by_weights, [by_x * X / weight for weight in chosen])


TOTALS = {"loss": 0.0}


def test_state_in_older_objects():
    class Cell:
        def __init__(self):
            self.weight, self.state = np.cos(X), np.zeros(3)

        def step(self, x):
            self.state = np.tanh(self.weight * self.state + x)

    cell, scale = Cell(), 1.0

    def f(x):
        nonlocal scale
        cell.state, TOTALS["loss"], scale = np.zeros(3), 0.0, 1.0
        for _ in range(20):
            cell.step(x)
            scale = scale * 0.9 + 0.1 * x[0]
            TOTALS["loss"] += cell.state.sum() * scale
        return TOTALS["loss"]

    assert_allclose(pijit.grad(f)(X), scipy.optimize.approx_fprime(X, f), rtol=1e-4)
    wanted = scipy.optimize.approx_fprime(X, pijit.grad(f))
    assert_allclose(pijit.hessian(f)(X), wanted, atol=1e-3)


def test_a_view_of_a_weight_is_refused():
    weight = np.ones(6)
    half = weight[:3]
    with pytest.raises(pijit.GradientError, match="view of a weight"):
        pijit.grad(lambda x: x @ half, weights=[weight])(X)


def test_side_effects_happen_once(capsys, caplog):
    seen, generator = [], np.random.default_rng(0)

    def f(x, out):
        loss = np.sum(x**2) * generator.random()
        print(f"loss {loss:.1f}", x)
        logging.getLogger("fit").warning("at %s", x)
        seen.append(float(loss))
        out += 1
        return loss

    out, draws = np.zeros(2), np.random.default_rng(0).random(3)
    assert_allclose(pijit.grad(f)(X, out), 2 * X * draws[0])
    assert_allclose(pijit.hessian(f)(X, out), 2 * np.eye(3) * draws[1])
    assert (len(seen), len(caplog.records), capsys.readouterr().out.count("loss")) == (2, 2, 2)
    assert (out[0], generator.random()) == (2, draws[2])


def test_opaque_calls_on_constants_are_fine():
    def f(x, data):
        return np.sum(x * scipy.stats.logistic.pdf(data))

    assert_allclose(pijit.grad(f)(X, X + 1), scipy.stats.logistic.pdf(X + 1))
    outer = pijit.jit(lambda x: 2 * pijit.grad(f)(x, x + 1))
    assert_allclose(outer(X), 2 * scipy.stats.logistic.pdf(X + 1))


def test_a_run_made_to_learn_a_type_is_taken_back():
    count, seen, generator = 0, [], np.random.default_rng(0)

    def f(x):
        nonlocal count
        count += 1
        seen.append(count)
        x *= 2
        return np.sum(x * generator.random() * scipy.stats.cosine.cdf(count))

    x, draw = X.copy(), np.random.default_rng(0).random()
    assert_allclose(pijit.grad(f)(x), 2 * draw * scipy.stats.cosine.cdf(1))
    assert (count, seen, list(x)) == (1, [1], list(2 * X))


def through_opaque_call(x):
    y = x * 2
    return scipy.stats.kstwo.pdf(y, 3).sum()


def through_function_with_no_rule(x):
    return scipy.special.struve(1.0, x).sum()


def through_listed_call(x):
    return np.abs(np.linalg.eigvals(np.outer(x, x))).sum()


def through_text(x):
    return x[0] * float(f"{x[1]}")


def through_write_by_call(x):
    y = x.copy()
    np.random.default_rng(3).shuffle(y)
    return y[0]


def through_generator(x):
    return sum(scipy.stats.kstwo.pdf(x[k], 3) for k in range(3))


def through_queue(x):
    waiting = queue.SimpleQueue()
    waiting.put(x[0])
    return waiting.get()


LIBRARY = {"__name__": "llvmlite.installed"}  # so never inlined
SOURCE = "def keep(value):\n global kept\n kept = value\ndef fetch():\n return kept"
exec(compile(SOURCE, "installed.py", "exec"), LIBRARY)
keep, fetch = LIBRARY["keep"], LIBRARY["fetch"]


def through_globals_of_a_library(x):
    keep(x[0])
    return fetch()


def through_items_of_an_array(x):
    return x[0] + next(itertools.cycle(x))


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (through_opaque_call, "pdf"),
        (through_function_with_no_rule, "struve"),
        (through_listed_call, "eigvals"),
        (through_text, "float"),
        (through_write_by_call, "shuffle"),
        (through_generator, "pdf"),
        (through_globals_of_a_library, "fetch"),
        (through_queue, "waiting"),
        (through_items_of_an_array, "cycle"),
    ],
)
def test_never_a_silent_zero(function, text):
    with pytest.raises(pijit.GradientError, match=line_of(function, text)):
        pijit.grad(function)(X)


def test_overlapping_arguments_are_refused_if_written():
    def f(x, out):
        out[:] = 2 * x
        return np.sum(x * out)

    x = X.copy()
    assert_allclose(pijit.grad(f)(x, np.empty(3)), 4 * X)
    with pytest.raises(pijit.GradientError, match="overlaps"):
        pijit.grad(f)(x, x)


def test_stop_gradient():
    def f(x):
        return np.sum(x * scipy.stats.logistic.pdf(pijit.stop_gradient(x)))

    assert_allclose(pijit.grad(f)(X), scipy.stats.logistic.pdf(X))
    assert pijit.grad(pijit.grad(lambda x: x * x * pijit.stop_gradient(x)))(3.0) == 6.0
    assert pijit.jit(pijit.stop_gradient)((1.0, "a")) == pijit.stop_gradient((1.0, "a"))


def test_custom_vjp():
    @pijit.custom_vjp
    def cdf(x, shift):
        return scipy.stats.logistic.cdf(x + shift)

    cdf.defvjp(
        lambda x, shift: (cdf(x, shift), x + shift),
        lambda at, g: (g * scipy.stats.logistic.pdf(at), None),
    )

    def f(x):
        for shift in range(20):
            x = x + cdf(x, shift / 20)
        return x.sum()

    assert_allclose(pijit.grad(f)(X), scipy.optimize.approx_fprime(X, f), rtol=1e-4)
    with pytest.raises(pijit.GradientError, match="forward-mode"):
        pijit.jvp(f, (X,), (X,))


def test_a_custom_rule_has_a_derivative_of_its_own():
    @pijit.custom_vjp
    def sigmoid(x, power):
        return scipy.stats.logistic.cdf(x)

    def forward(x, power):
        y = sigmoid(x, power)
        return y, (y, power)

    sigmoid.defvjp(forward, lambda kept, g: (g * kept[0] * (1 - kept[0]) ** kept[1], None))
    wanted = pijit.hessian(lambda x: np.sum(scipy.special.expit(2 * x)) ** 2)(X)
    assert_allclose(pijit.hessian(lambda x: np.sum(sigmoid(2 * x, 1)) ** 2)(X), wanted)


def test_a_custom_rule_replaces_the_true_one():
    clipped = pijit.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -1, 1),))
    assert_allclose(pijit.grad(lambda x: np.sum(clipped(x) ** 2))(X), np.clip(2 * X, -1, 1))
    clipped.defvjp(lambda x: (x, None), lambda _, g: (g[:2],))
    with pytest.raises(pijit.GradientError, match="shape"):
        pijit.grad(lambda x: np.sum(clipped(x)))(X)


@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [
        (lambda n: n * 2.0, 3, "of type int"),
        (np.sum, np.arange(3), "dtype int64"),
        (lambda x: x * 2, X, r"real scalar.*shape \(3,\)"),
        (lambda x: (x, x), 1.0, "real scalar.*tuple"),
        (lambda x: None, 1.0, "real scalar"),
    ],
)
def test_wrong_kinds_are_clear_errors(function, argument, message):
    with pytest.raises(pijit.GradientError, match=message):
        pijit.grad(function)(argument)


def test_the_functions_own_exception_is_raised():
    calls = []

    def f(x, index):
        calls.append(index)
        return math.sqrt(x[index])

    assert_allclose(pijit.grad(f)(X, 2), [0, 0, 0.5 / math.sqrt(2)])
    with pytest.raises(IndexError):
        pijit.grad(f)(X, 3)
    with pytest.raises(ValueError, match=r"domain|nonnegative"):
        pijit.grad(f)(X, 1)
    assert calls == [2, 3, 1]


def test_a_side_exit_is_an_error_that_names_its_line():
    def f(x):
        try:
            return math.log(x)
        except ValueError:
            return x

    assert pijit.grad(f)(2.0) == 0.5
    with pytest.raises(pijit.GradientError, match=line_of(f, "math.log")):
        pijit.grad(f)(-1.0)


def test_unused_elements_have_no_derivative():
    with np.errstate(all="ignore"):
        gradient = pijit.grad(lambda x: np.where(x > 0, x * np.log(x), 0).sum())(X)
    assert_allclose(gradient, [math.log(0.3) + 1, 0, math.log(2) + 1])


def test_runs_where_jit_would_not():
    gradient = pijit.grad(functools.partial(np.dot, X))
    previous = sys.gettrace()
    with warnings.catch_warnings(), np.errstate(all="raise"):
        warnings.simplefilter("error")
        sys.settrace(lambda *_: None)
        try:
            assert_allclose(gradient(X), X)
        finally:
            sys.settrace(previous)
