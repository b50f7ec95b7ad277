"""NumPy's legacy stream and Python's own, draw for draw."""

import random

import numpy as np
import pytest

import pijit
from pijit.library.random import draws, streams
from pijit.tools.compare import difference

# A RandomState counts in C's `long`, which is narrower on Windows.
BITS = np.iinfo("long").bits - 2


def states():
    return np.random.get_state(), random.getstate()


def seeded(function, *args):
    np.random.seed(5)
    random.seed(5)
    # An odd number of calls of each, so that some start with a normal value in hand.
    return [function(*args) for _ in range(3)], states()


def follows(function, *args, listed=0):
    """`listed` is how many calls are left to Python."""
    compiled, ops = pijit.jit(function, fullgraph=True), []

    def watch(stage, graph):
        ops[:] = [op.name for op in graph.ops()]

    compiled._journal.on_capture = lambda capture: watch
    assert difference(seeded(function, *args), seeded(compiled, *args), 0) is None
    assert "draw" in ops or "draw_into" in ops
    assert ops.count("call") == listed


def legacy_scalars(r, n):
    drawn = []
    for k in range(1, n):
        reals = r.rand(), r.randn(), r.random(), r.random_sample(), r.standard_normal()
        shaped = r.uniform(k, 2.5), r.normal(1, 0.3), r.exponential(k), r.lognormal(0.1, 0.2)
        others = r.standard_exponential(), r.laplace(), r.logistic(), r.gumbel(1, 2), r.randn()
        counts = (
            r.poisson(k),
            r.randint(k),
            r.randint(-k, 2 ** min(k, BITS)),
            r.choice(k),
            r.randint(2 ** min(32, BITS)),
        )
        drawn += [(reals, shaped, others, counts)]
    return drawn


def legacy_arrays(r, x):
    p = x / x.sum()
    reals = r.rand(2, 3), r.randn(3), r.random((2, 2)), r.standard_exponential(3)
    shaped = r.uniform(-1, 1, 5), r.normal(x, 2), r.exponential(x), r.lognormal(size=2)
    counts = r.poisson(30.0, 4), r.randint(7, size=9), r.randint(0, 2 ** min(40, BITS), (2, 2))
    chosen = r.choice(x), r.choice(x, 5), r.choice(3, p=p), r.choice(x, (2, 2), p=p)
    return reals, shaped, counts, chosen


def shaped_draws(r, n):
    drawn = []
    for k in range(1, n):
        a = k / 8
        gammas = r.standard_gamma(a), r.gamma(a, 2), r.chisquare(a), r.standard_t(a), r.f(a, 3)
        powers = r.weibull(a), r.pareto(a), r.power(a), r.rayleigh(a), r.beta(a, 1.5)
        others = r.standard_cauchy(), r.triangular(0, a, n), r.binomial(k // 2, k / n)
        counts = r.geometric(k / n), r.negative_binomial(a, k / n)
        shifted = r.wald(a, 2), r.noncentral_chisquare(1 + a, a), r.noncentral_f(2, 3, a)
        drawn += [(gammas, powers, others, counts, shifted)]
    return drawn, r.binomial(9, 0.7, 5), r.binomial(3, 0), r.binomial(3, 1), r.gamma(2.5, size=4)


def test_legacy_draws_with_a_shape():
    follows(lambda n: shaped_draws(np.random, n), 100)


def test_a_generator_s_counts():
    def counts(seed, n):
        r, drawn = np.random.default_rng(seed), []
        for k in range(1, n):
            p = k / n
            trials = r.binomial(9 * k, p), r.binomial(400, 0.3), r.negative_binomial(2.5, p)
            waits = r.geometric(p), r.logseries(p), r.zipf(1 + k), r.hypergeometric(k, n, k)
            reals = r.f(k, 2), r.noncentral_chisquare(p, k), r.noncentral_f(k, 3, p)
            drawn += [(trials, waits, reals, r.triangular(0, p, 1))]
        return drawn, r.binomial(5, 0.5, (2, 3)), r.geometric(0.2, 4)

    follows(counts, 3, 60)


def test_parameters_that_are_arrays():
    def draws(seed, x):
        rates, counts = x * 1.0, (x * 9).astype(np.int32)
        r, old, drawn = np.random.default_rng(seed), np.random, []
        for _ in range(3):
            new = r.poisson(rates), r.binomial(counts.T, 0.3), r.gamma(rates[0], rates, (2, 2, 3))
            rates[0] += 1
            drawn += [(*new, old.poisson(rates[:, ::2]), old.beta(2, rates))]
        return drawn

    follows(draws, 3, np.arange(1.0, 7).reshape(2, 3))


def test_legacy_functions():
    follows(lambda n: legacy_scalars(np.random, n), 40)
    follows(lambda x: legacy_arrays(np.random, x), np.array([1.0, 2.0, 4.0]))


def test_a_bound_beyond_a_long_raises():
    draw = pijit.jit(lambda high: np.random.randint(high, size=2))
    assert draw(5).dtype == np.random.randint(5, size=2).dtype
    with pytest.raises(ValueError, match="out of bounds"):
        draw(2 ** (BITS + 2))


def test_a_random_state_shares_its_bits_with_a_generator():
    def mixed(old, new, n):
        return [(old.randn(), new.random(), old.randint(9)) for _ in range(n)]

    def run(function):
        bits = np.random.PCG64(1)
        old = np.random.RandomState(bits)
        return function(old, np.random.Generator(bits), 21), old.get_state(legacy=False)

    assert run(pijit.jit(mixed, fullgraph=True)) == run(mixed)


def test_seeding_drops_the_normal_value_in_hand():
    def reseeds(seed):
        before = np.random.randn(), random.gauss(0, 1)
        np.random.seed(seed)
        random.seed(seed)
        return before, np.random.randn(), random.gauss(0, 1), random.Random(seed).random()

    follows(reseeds, 3, listed=3)


def test_an_unknown_layout_leaves_the_call_to_numpy(monkeypatch):
    monkeypatch.setattr(streams, "legacy_is_known", lambda: False)
    with pytest.raises(AssertionError, match="'draw' in"):
        follows(lambda: np.random.randn())


def test_a_numpy_that_rounds_otherwise_keeps_the_draws_that_are_its_own(monkeypatch):
    monkeypatch.setattr(draws, "legacy_rounds_alike", lambda: False)
    follows(lambda: (np.random.rand(), np.random.randint(9, size=3), np.random.poisson(2.5, 4)))
    with pytest.raises(AssertionError, match="'draw' in"):
        follows(lambda: np.random.randn())


def test_python_s_stream():
    def reals(n):
        r, drawn = random, []
        for k in range(n):
            bits = r.getrandbits(k % 63 + 1)
            drawn += [(r.random(), r.uniform(1, k), r.gauss(0, 2), r.expovariate(2.0), bits)]
        return drawn

    def counts(n):
        order = list(range(n))
        random.shuffle(order)
        ranged = [(random.randint(-2, k), random.randrange(k + 1)) for k in range(n)]
        return order, ranged, random.randrange(3, 90, 7), random.choice(order)

    follows(reals, 201)
    follows(counts, 70)


@pytest.mark.parametrize("size", [6, 200])  # `sample` has an algorithm for each
def test_samples_and_weighted_choices(size):
    def picks(x):
        first, second = random.sample(range(len(x)), 2)
        even = random.choices((0.5, 1.5, 2.5), k=4)
        weighted = random.choices(range(len(x)), x, k=first)
        return first, second, even, weighted, random.choices((1, 2), cum_weights=(0.2, 1.0))

    def many(items, count):
        return random.sample(items, count), random.choices(items, weights=items, k=count)

    follows(picks, np.arange(float(size)))
    compiled, items = pijit.jit(many), [0.5 * n for n in range(size)]
    for count in (3, 6, 0):
        assert difference(seeded(many, items, count), seeded(compiled, items, count), 0) is None
    assert compiled.stats().compiles


@pytest.mark.parametrize(
    "draw",
    [
        lambda k: np.random.randint(k),
        lambda k: np.random.normal(0, k - 1),
        lambda k: np.random.binomial(k - 1, 0.1),
        lambda k: random.randrange(k),
        lambda k: random.sample(range(k), 2),
        lambda k: random.choices((1, 2), (k, k)),
        lambda k: random.getrandbits(k - 1),
    ],
)
def test_bad_parameters_raise_and_draw_nothing(draw):
    def attempts(function):
        function(2)
        with pytest.raises(ValueError) as caught:
            function(0)
        return str(caught.value), function(200)

    compiled = pijit.jit(draw)
    assert difference(seeded(attempts, draw), seeded(attempts, compiled), 0) is None


def test_a_gradient_that_starts_afresh_draws_once():
    def noisy(x):
        scale = np.random.randn() + random.random() + random.gauss(0, 1)
        # The class of this result is learned by running, after which the gradient starts again.
        width = np.linalg.eigvals(np.eye(2) * scale).real.max()
        return x * width * (np.random.randn() + random.random())

    wanted, got = seeded(noisy, 1.0), seeded(pijit.grad(noisy), 1.0)
    assert difference(wanted[1], got[1], 0) is None
    assert np.allclose(wanted[0], got[0])


def test_a_draw_moves_with_an_array_of_scales():
    def total(x):
        return np.random.default_rng(1).laplace(0.0, x).sum()

    x = np.array([0.5, 2.0])
    assert np.allclose(pijit.grad(total)(x), np.random.default_rng(1).laplace(0.0, 1.0, 2))
