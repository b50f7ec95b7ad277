"""Generated programs with loops, branches, aliases and writes, against finite differences."""

import itertools

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

ARRAYS, NUMBERS = st.sampled_from("abc"), st.sampled_from("st")
POSITIONS = st.sampled_from(["0", "3", "-1", "k % 4", "(k * 3 + 1) % 4"])
HALVES = st.sampled_from(["[:2]", "[2:]", "[1:3]", "[::2]", "[[3, 3]]", "[[0, 2]]"])


def text(template, *parts):
    return st.tuples(*parts).map(lambda chosen: template.format(*chosen))


def expressions(leaves):
    return st.recursive(
        leaves,
        lambda inner: st.one_of(
            text("np.sin({})", inner),
            text("({} + {})", inner, inner),
            text("({} - {})", inner, inner),
            text("np.tanh({} * {})", inner, inner),
            text("({} / (2 + np.cos({})))", inner, inner),
        ),
        max_leaves=3,
    )


numbers = expressions(
    st.one_of(NUMBERS, text("{}[{}]", ARRAYS, POSITIONS), text("{}.mean()", ARRAYS))
)
arrays = expressions(
    st.one_of(
        ARRAYS,
        text("{}[::-1]", ARRAYS),
        text("m[{}]", POSITIONS),
        text("m[:, {}]", POSITIONS),
        text("np.tanh(m @ {})", ARRAYS),
        text("np.cos({} * {})", ARRAYS, numbers),
        text("np.sin(np.cumsum({}))", ARRAYS),
        text("kept[k % len(kept)]"),
    )
)
simple = st.one_of(
    text("{} = {}", NUMBERS, numbers),
    text("{} = {}", ARRAYS, arrays),
    text("{0}, {1} = {1}, {0}", ARRAYS, ARRAYS),
    text("{}[{}] = {}", ARRAYS, POSITIONS, numbers),
    text("{}[:] = {}", ARRAYS, arrays),
    text("{}{} += 0.3 * np.sin({}){}", ARRAYS, HALVES, arrays, HALVES),
    text("{} *= np.cos({})", ARRAYS, arrays),
    text("m[{}] = {}", POSITIONS, arrays),
    text("kept.append(np.sin({}))", arrays),
    text("kept[-1] = {}.copy()", ARRAYS),
).map(lambda line: [line])


def indented(head, *bodies):
    return [head, *(f"    {line}" for body in bodies for line in body)]


def compounds(inner):
    body = st.lists(inner, min_size=1, max_size=3).map(lambda parts: [*itertools.chain(*parts)])
    test = text("{} > 0.123", numbers)
    leave = st.one_of(st.just([]), test.map(lambda t: [f"if {t}: break"]))
    skip = st.one_of(st.just([]), test.map(lambda t: [f"if {t}: continue"]))
    return st.one_of(
        st.builds(lambda t, a, b: indented(f"if {t}:", a) + indented("else:", b), test, body, body),
        st.builds(
            lambda *parts: indented("for _ in range(turns):", ["k += 1"], *parts), skip, body, leave
        ),
    )


statements = st.lists(st.recursive(simple, compounds, max_leaves=6), min_size=2, max_size=5)

_START = [
    "a, b, c = x[0].copy(), np.sin(x[1]), np.ones(4)",
    "m, s, t, k, kept = x * 0.5, x[2, 0], 0.25, 0, [x[3] * 1.0]",
    "turns = 2 + int(x[0, 0] > 0)",
]
_END = ["return np.sum(np.sin(a + 2 * b) * c + m @ kept[-1]) + s * t"]


@settings(max_examples=settings().max_examples // 10)
@given(statements, st.integers(0, 1000))
def test_derivatives_agree_to_second_order(oracle, body, seed):
    namespace = {"np": np, "__name__": "generated"}
    exec("\n".join(indented("def f(x):", _START, *body, _END)), namespace)
    function, x = namespace["f"], np.random.default_rng(seed).normal(size=(4, 4))
    # Near a branch's threshold, or where the program is chaotic, differences say nothing.
    nearby = [function(x + step * np.cos(7 * x)) for step in (-2e-5, -1e-5, 0, 1e-5, 2e-5)]
    assume(np.abs(np.diff(nearby, 2)).max() < 1e-7)
    oracle.forward(function, x, oracle.reverse(function, x))
    oracle.second_order(function, x)
