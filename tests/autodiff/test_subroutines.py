"""A large callee is differentiated and compiled once, and called forward and backward."""

import collections
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pijit
from pijit.capture.grad import call_marks
from pijit.driver import pipeline
from pijit.ir.ops.subroutines import callee_of, subroutines_of, with_subroutines
from pijit.passes import outlining

RANDOM = np.random.default_rng(0)
X = np.linspace(0.5, 1.5, 4)


def calls_in(graph):
    """How often each of the user's subroutines is called, with an entry for each copy of it."""
    ops = (op for each in with_subroutines(graph) for op in each.ops() if op.name == "invoke")
    counts = collections.Counter(map(callee_of, ops))
    named = ((callee.graph.name.rpartition("<locals>.")[2], n) for callee, n in counts.items())
    return sorted(pair for pair in named if pair[0] != "has_no_nan")


@pytest.fixture
def built(monkeypatch):
    """The graphs for which machine code has been made."""
    graphs, generate = [], pipeline.generate
    monkeypatch.setattr(pipeline, "generate", lambda g, *a: graphs.append(g) or generate(g, *a))
    return graphs


@pytest.fixture
def eagerly(monkeypatch):
    """A function that is called twice is outlined, however small it is."""
    monkeypatch.setattr(call_marks, "FEWEST_OPS", 1)
    for name in ("FEWEST_ARRAY_OPS", "FEWEST_SPARED", "FEWEST_ELEMENTS"):
        monkeypatch.setattr(outlining, name, 0)


@pytest.fixture
def calls(graph_of):
    return lambda function, x=X: calls_in(graph_of(lambda x: pijit.grad(function)(x), x))


def assert_slopes(function, arrays, gradients):
    """Along one direction for each array, which is moved in place."""
    for array, gradient in zip(arrays, gradients, strict=True):
        step, start, values = 1e-6 * RANDOM.normal(size=array.shape), array.copy(), []
        for sign in (1, -1):
            array[...] = start + sign * step
            values.append(function())
        array[...] = start
        assert_allclose(np.vdot(gradient, step), (values[0] - values[1]) / 2, 1e-5, 1e-13)


class Block:
    def __init__(self):
        self.gain, self.w = RANDOM.normal(size=24), RANDOM.normal(size=(24, 24)) / 5

    def __call__(self, x):
        centred = x - x.mean(-1, keepdims=True)
        h = self.gain * centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)
        h = h @ self.w
        return x + 0.5 * h * (1 + np.tanh(0.8 * (h + 0.04 * h * h * h)))


def test_the_weights_of_instances_cross_calls_in_environments(built, native_runs):
    blocks, x = [Block() for _ in range(6)], RANDOM.normal(size=(24, 24))
    # The last block is tied to the first.
    blocks[-1].w = blocks[0].w
    weights = [blocks[1].w, blocks[0].w, *(block.w for block in blocks[2:-1])]
    weights += [block.gain for block in blocks]

    def loss(x):
        for block in blocks:
            x = block(x)
        return np.mean(x * x)

    value, (of_x, of_weights) = pijit.value_and_grad(loss, weights=weights)(x)
    assert_allclose(value, loss(x))
    assert_slopes(lambda: loss(x), [x, *weights], [of_x, *of_weights])
    (graph,) = built
    assert calls_in(graph) == [("Block.__call__.backward", 6), ("Block.__call__.forward", 6)]
    assert sum(op.name == "env_open" for op in graph.ops()) == 6
    assert native_runs() == 1


def make_cell():
    w, b = RANDOM.normal(size=(24, 24)) / 5, RANDOM.normal(size=24)

    def cell(h):
        return np.tanh(w @ h + b)

    return cell, [w, b]


def test_closures_in_a_loop_give_factors_and_leak_nothing(eagerly, built, native_runs):
    (first, some), (second, others), x = make_cell(), make_cell(), RANDOM.normal(size=24)

    def loss(h):
        for _ in range(20):
            h = h + second(first(h)) - first(-h)
        return h @ h

    gradient = pijit.grad(loss, weights=some + others)
    of_x, of_weights = gradient(x)
    assert_slopes(lambda: loss(x), [x, *some, *others], [of_x, *of_weights])
    assert calls_in(built[0]) == [("cell.backward", 3), ("cell.forward", 3)]
    opened = [v for op in built[0].ops() if op.name == "env_open" for v in op.results]
    assert [value.array.shape for value in opened] == [(24,)] * 3
    counts = [*map(sys.getrefcount, (x, *some))]
    tracemalloc.start()
    for _ in range(100):
        gradient(x)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 50_000 and counts == [*map(sys.getrefcount, (x, *some))]
    assert native_runs() == 101


def picked(x, i):
    return np.sin(x) * x[i]


def test_a_failure_in_a_callee_is_raised_by_its_own_frame(eagerly, built):
    gradient = pijit.grad(lambda x, i, j: picked(picked(x, i), j).sum())
    assert_slopes(
        lambda: picked(picked(X, 1), 2).sum(), [X], [gradient(X, np.int64(1), np.int64(2))]
    )
    assert calls_in(built[0]) == [("picked.backward", 2), ("picked.forward", 2)]
    with pytest.raises(IndexError, match="index 7") as caught:
        gradient(X, np.int64(1), np.int64(7))
    assert caught.traceback[-1].name == "picked"


def test_a_callee_warns_at_its_own_line(eagerly, built):
    def logged(x):
        return np.log(x)

    with pytest.warns(RuntimeWarning, match="divide by zero") as caught:
        pijit.grad(lambda x: (logged(x) + logged(x - 0.5))[1:].sum())(X)
    assert caught[0].lineno == logged.__code__.co_firstlineno + 1
    assert calls_in(built[0]) == [("logged.backward", 2), ("logged.forward", 2)]


def test_a_library_that_gives_another_type_has_its_caller_inlined(eagerly, built):
    def shifted(x, m):
        return x * np.abs(np.linalg.eigvals(m)).sum()

    gradient = pijit.grad(lambda x, m: shifted(shifted(x, m), 2 * m).sum())
    # The eigenvalues of the first are real, and those of the second complex.
    for m in (np.array([[2.0, 1], [1, 2]]), np.array([[0.0, 2], [-2, 0]])):
        assert_allclose(gradient(X, m), 32)
    assert any(map(calls_in, built)) and not calls_in(built[-1])


def wave(x):
    return np.sin(x) * x


def looped(x):
    y = x * 1.0
    for i in range(1, 4):
        y[i] = np.sin(y[i - 1]) * y[i] if y[i] > 0.8 else y[i] * y[i]
    return y


def test_a_callee_with_tapes_serves_a_later_pullback(eagerly, built, differences):
    def twice(x):
        return looped(looped(x))

    value, pullback = pijit.vjp(twice, x := X.copy())
    value[:] = x[:] = 0
    assert_allclose(pullback(X)[0], X @ differences(twice, X), 1e-6)
    assert [*map(calls_in, built)] == [[("looped.forward", 2)], [("looped.backward", 2)]]


def with_views(x):
    y = np.exp(x).reshape(2, 2)
    return y.T, y[0], x[::-1], np.floor(x)


def overwriting(x):
    y = wave(x)
    z = wave(y)
    y[:2] = 0
    z *= y + 1
    return wave(z).sum()


def spinning(z):
    return z * np.exp(1j * z)


def stacked(x):
    return wave(wave(x) + 1) * x


def repeated(x):
    for _ in range(3):
        x = wave(x) + wave(x[::-1].copy())
    return x.sum()


def mixed(a, b, rate):
    return np.sin(a) * b * rate


def filtered(x):
    return np.sin(np.fft.ifft(np.fft.fft(x) * X).real)


OUTLINED = {
    "a library": (lambda x: filtered(filtered(x)).sum(), 2),
    "other arguments": (lambda x: mixed(mixed(x, x, 0.5), np.cos(x), 2.0).sum(), 2),
    "views": (
        lambda x: sum(
            np.sum(a * b) for a, b in zip(with_views(x), with_views(x * 1.1), strict=True)
        ),
        2,
    ),
    "overwritten": (overwriting, 3),
    "complex": (lambda x: spinning(spinning(x + 0.3j)).imag.sum(), 2),
    "nested": (lambda x: stacked(stacked(x)).sum(), 2),
    "in a loop": (repeated, 2),
    "tapes": (lambda x: looped(looped(x)).sum(), 2),
}


@pytest.mark.parametrize("name", OUTLINED)
def test_calls_agree_to_second_order(name, eagerly, oracle, calls):
    function, count = OUTLINED[name]
    oracle.forward(function, X, oracle.reverse(function, X))
    oracle.second_order(function, X)
    found = calls(function)
    assert found and len(dict(found)) == len(found) and {n for _, n in found} == {count}


def test_a_tape_keeps_its_own_copy_of_a_constant_result(eagerly, oracle, calls):
    def scaled(x, start):
        y, factor = x * 1.0, np.cos(start)
        for _ in range(3):
            factor = np.exp(-factor)
            y = y * factor
        return y, factor

    def overwrites(x):
        y, factor = scaled(x, X)
        factor[:] = 0
        return scaled(y, factor + 1)[0].sum()

    oracle.reverse(overwrites, X)
    assert calls(overwrites) == [("scaled.backward", 2), ("scaled.forward", 2)]


def test_forward_mode_and_hessians_call_natively(eagerly, built, differences):
    def f(x):
        return wave(wave(x)).sum()

    assert_allclose(pijit.jvp(f, (X,), (X,))[1], differences(f, X) @ X, 1e-6)
    assert calls_in(built[0]) == [("wave.jvp", 2)]
    assert_allclose(pijit.hessian(f)(X), differences(pijit.grad(f), X), 1e-5, 1e-8)
    assert {"wave.forward.forward", "wave.backward.backward"} <= dict(calls_in(built[1])).keys()


def scaling(x):
    x *= np.cos(x)
    return x + 1


def perhaps(x):
    return x if x[0] > 1 else np.sin(x)


def chosen(x):
    y = np.sin(x)
    if x[0] > 1:
        y = x
    return y


def appending(x, kept):
    kept.append(np.sin(x))


def filling(x):
    kept = [x]
    for _ in range(9):
        appending(kept[-1], kept)
        appending(kept[-2], kept)
    return kept[-1].sum()


def tapes_in_a_loop(x):
    for _ in range(3):
        x = looped(looped(x) + 0.5) + 0.5
    return x.sum()


def much_in_common(x):
    def scaled(a, b):
        return a * np.tanh(np.exp(np.sin(b)))

    y = scaled(x, x) + scaled(x * 2, x)
    return scaled(x, y).sum()


INLINED = {
    "work in common": much_in_common,
    "writes its argument": lambda x: scaling(scaling(x + 1)).sum(),
    "returns twice": lambda x: perhaps(perhaps(x)).sum(),
    "may give its argument": lambda x: chosen(chosen(x)).sum(),
    "takes a container": filling,
    "tapes in a loop": tapes_in_a_loop,
}


@pytest.mark.parametrize("name", INLINED)
def test_what_cannot_be_kept_apart_is_inlined(name, eagerly, oracle, calls):
    oracle.reverse(INLINED[name], X)
    assert not calls(INLINED[name])


def test_small_callees_stay_inlined_and_the_switch_keeps_all(calls, monkeypatch):
    block, x = Block(), np.ones((24, 24))

    def deep(x):
        return block(block(block(block(block(x))))).sum()

    assert not calls(lambda x: wave(wave(wave(wave(wave(x))))).sum(), x)
    assert calls(deep, x)
    monkeypatch.setenv("PIJIT_SKIP", "outlining")
    assert not calls(deep, x)


def test_a_derivative_over_its_budget_gives_up_calls_that_differ(oracle, calls, monkeypatch):
    monkeypatch.setattr(outlining, "MOST_ARRAY_OPS", 35)
    monkeypatch.setattr(outlining, "FEWEST_IF_ALONE", 10)
    block, x = Block(), RANDOM.normal(size=(24, 24))

    def narrowing(x):
        return block(block(block(x)[:22])[:20]).sum()

    oracle.reverse(narrowing, x)
    names = ["Block.__call__.backward"] * 2 + ["Block.__call__.forward"] * 2
    assert calls(narrowing, x) == [(name, 1) for name in names]


def test_a_long_loop_in_a_callee_keeps_its_checkpoints(eagerly, calls):
    def long(x):
        x = x + 1
        for _ in range(100_000):
            x = np.sin(x)
        return x + 1

    assert not calls(lambda x: long(long(x)).sum(), np.ones(1000))


def test_work_that_every_call_repeats_is_done_once(eagerly, graph_of):
    rates = RANDOM.normal(size=4)

    def decayed(x):
        return np.sin(x) * np.exp(rates)

    graph = graph_of(lambda x: pijit.grad(lambda x: decayed(decayed(x)).sum())(x), X)
    assert sum(op.name == "exp" for op in graph.ops()) == 1
    inner = {op.name for callee in subroutines_of(graph) for op in callee.graph.ops()}
    assert "sin" in inner and "exp" not in inner


def inverse(x):
    return 1 / x


def root(x):
    return np.sqrt(x)


def damped(x):
    return x * np.array([0.0, 1, 1, 1])


def safe_log(x):
    return np.log(x)


@pytest.mark.filterwarnings("ignore")
def test_singularities_are_seen_across_calls(eagerly, oracle, calls):
    def gradient(function, x=X - 0.5):
        return oracle.compile(lambda x: pijit.grad(function)(x))(x.copy())

    def unused(x):
        return np.where(x > 0, safe_log(x) + safe_log(2 * x), 0).sum()

    def unmoved(x):
        return np.sqrt(damped(x) + damped(2 * x)).sum()

    def undone(x):
        return inverse(inverse(x)).sum()

    assert gradient(unused)[0] == gradient(unmoved)[0] == 0
    assert_allclose(gradient(lambda x: (root(x) ** 2 + root(2 * x) ** 2).sum()), 3)
    with pytest.raises(pijit.GradientError, match="NaN"):
        pijit.grad(undone)(X - 0.5)
    assert calls(unused) and calls(unmoved) and calls(undone)


SCRIPT = """
import sys, numpy as np, pijit

def rate(u):
    left, right = u[:-2] - u[1:-1], u[2:] - u[1:-1]
    change = np.zeros_like(u)
    change[1:-1] = (left + right) * (1 + left * right) + u[1:-1] * (1 - u[1:-1]) * (u[1:-1] - 0.3)
    return change

def loss(u):
    return (u + rate(u + rate(u + rate(u + rate(u + rate(u)))))).sum()

print(pijit.grad(loss)(np.linspace(0, 1, 50) ** 2).tobytes().hex())
print("pijit.autodiff.subroutines" in sys.modules)
"""


def test_a_second_process_loads_the_subroutines_with_their_caller(tmp_path, monkeypatch, calls):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    exec(SCRIPT.partition("print")[0], names := {"__name__": "script"})
    assert calls(names["loss"], np.ones(50)) == [("rate.backward", 5), ("rate.forward", 5)]
    monkeypatch.setenv("PIJIT_CACHE_DIR", str(tmp_path / "cache"))
    first, second = (subprocess.check_output([sys.executable, script]).split() for _ in range(2))
    assert first[0] == second[0] and (first[1], second[1]) == (b"True", b"False")
