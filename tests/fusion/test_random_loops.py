"""Random loops of slice assignments, with the thresholds for tiles lowered to suit tiny arrays."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pijit
from pijit.target import Target

SIDE = 11
NAMES = "abc"
# Keys in one group select equally many elements.
KEYS = [
    [":, k", ":, k - 1", ":, k + 1", ":, 0", "k, :", "k - 1, :", "::-1, k"],
    ["1:, k", ":-1, k", "1:, k - 1", "k, 1:"],
    [":, :", ":, :", "::-1", ":, ::-1"],
    [":, 1:", ":, :-1"],
]
SCALARS = ["0.5", "k", "a[0, 0]", "s[k]", "s[k] * s[0]"]


@st.composite
def statements(draw):
    keys, name = draw(st.sampled_from(KEYS)), st.sampled_from(NAMES)
    rebinds = keys is KEYS[2] and draw(st.booleans())
    part = name if rebinds else st.builds("{}[{}]".format, name, st.sampled_from(keys))
    target, first, second = draw(part), draw(part), draw(part | st.sampled_from(SCALARS))
    if rebinds and draw(st.booleans()):
        second = f"{draw(name)}.max(axis=1, keepdims=True)"
    sign = draw(st.sampled_from(["=", "+="]))
    return f"{target} {sign} {first} * 0.25 {draw(st.sampled_from('+-*'))} {second}"


@pytest.fixture(scope="module", autouse=True)
def small_tiles():
    target = replace(
        Target.host(),
        tiled_work=0,
        time_tiled_elements=0,
        time_tiled_strided_elements=0,
        time_tile_work=0,
        time_tile_iterations=4,
        time_tile_bits=2,
        strided_time_tile_bits=2,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Target, "host", lambda: target)
        yield


def outcome(function, sharing):
    rng = np.random.default_rng(0)
    arrays = [*rng.random((3, SIDE, SIDE)).copy(), rng.random(SIDE)]
    arrays[1] = {"apart": arrays[1], "same": arrays[0], "transposed": arrays[0].T}[sharing]
    with warnings.catch_warnings(record=True, action="always") as caught:
        results = function(*arrays)
    return results, arrays, bool(caught)


@settings(max_examples=settings().max_examples // 3)
@given(
    st.lists(statements(), min_size=1, max_size=3),
    st.sampled_from(["range(1, 10)", "range(9, 0, -1)"]),
    st.sampled_from(["", "b = b.copy()", "a, b, c = a.copy(), b.copy(), c.copy()"]),
    st.sampled_from(["apart", "apart", "same", "transposed"]),
    st.booleans(),
)
def test_loops_agree_with_numpy(body, iterations, start, sharing, dynamic):
    lines = [start, f"for k in {iterations}:", *(f"    {line}" for line in body), "return a, b, c"]
    names = {"__name__": "generated"}
    exec("def loop(a, b, c, s):\n" + "".join(f"    {line}\n" for line in lines), names)
    compiled = pijit.jit(names["loop"], fullgraph=True, dynamic=dynamic)
    np.testing.assert_equal(outcome(compiled, sharing), outcome(names["loop"], sharing))
