"""Which splits the symbols allow, and the errors for those that they do not."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pijit
from pijit.sharding.graph.splits import even_cuts, shard_symbol, usable_divisor, whole_symbol

SYMBOLS = st.builds(
    lambda divisor, rest: pijit.Symbol(divisor=divisor, remainder=rest % divisor),
    st.integers(1, 40),
    st.integers(0, 39),
)


def test_usable_divisors():
    assert usable_divisor(12) == 12
    assert usable_divisor(pijit.Symbol(divisor=8)) == 8
    assert usable_divisor(pijit.Symbol(divisor=8, remainder=2)) == 2
    whole = whole_symbol(pijit.Symbol(divisor=8, remainder=2), 4)
    assert (whole.divisor, whole.remainder, usable_divisor(whole)) == (32, 8, 8)


@given(SYMBOLS, st.integers(1, 9), st.integers(1, 9))
def test_symbols_hold_for_wholes_and_shards(symbol, count, n):
    size = symbol.divisor * n + symbol.remainder
    assert whole_symbol(symbol, count).violation(size * count) is None
    for length in np.diff(even_cuts(size, count)).tolist():
        assert shard_symbol(symbol, count).violation(length) is None


def call(strategy, shapes=None, shape=(26, 6), **options):
    parallel = pijit.Parallel(strategy, **{"devices": 8, **options})
    return pijit.jit(lambda x, k=2: x * k, shapes=shapes, parallel=parallel)(np.ones(shape))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"strategy": {"x": (4, 1)}, "shapes": {"x": (pijit.Symbol("n", 1, None, 8, 2), 6)}},
            r"'x', axis 0, .* 4 ways: the symbol n = 8N\+2 .* divisor 2; .* work: 1, 2$",
        ),
        ({"strategy": {"x": (1, 4)}}, "'x', axis 1, .* size 6 .* work: 1, 2, 3, 6$"),
        ({"strategy": {"x": (2,)}}, "'x' has 2 axes, but its strategy"),
        ({"strategy": {"x": (13, 1)}}, "needs 13 devices, but there are 8"),
        ({"strategy": {"x": (2, 3)}, "stages": 2}, "there are 4 in each of 2 stages"),
        ({"strategy": {"y": (2,)}}, "'y', which is not a parameter"),
        ({"strategy": {"k": (2,)}}, "'k' has a strategy, but is .* int"),
        ({"strategy": None, "stages": 9}, "9 stages need"),
    ],
)
def test_bad_strategies(arguments, message):
    with pytest.raises(pijit.ShardingError, match=message):
        call(**arguments)


def test_a_numpy_argument_is_declared_whole():
    with pytest.raises(pijit.ShapeError, match="axis 0, has size 26"):
        call({"x": (2, 1)}, {"x": (pijit.Symbol(divisor=4), 6)})


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"strategy": [(2, 1)]}, TypeError),
        ({"strategy": {"x": 2}}, TypeError),
        ({"strategy": {"x": (0, 1)}}, ValueError),
        ({"devices": 1.5}, TypeError),
        ({"stages": 0}, ValueError),
        ({"client": "a name"}, TypeError),
    ],
)
def test_bad_options(options, error):
    with pytest.raises(error):
        pijit.Parallel(**options)


def test_parallel_must_be_a_parallel():
    with pytest.raises(TypeError, match=r"pijit\.Parallel"):
        pijit.jit(lambda x: x, parallel=True)
