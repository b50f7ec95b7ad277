"""Random array programs under random splits, with NumPy as the oracle."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pijit
from pijit.sharding.graph import trace
from pijit.sharding.plan import placement
from pijit.sharding.run import worker

# `a` and `b` are matrices that earlier lines made. Each line makes the next, `v`.
LINES = """
v = a * 2 - a[0]
v = a - a.sum(axis=0)
v = a + a.max(axis=1, keepdims=True)
v = np.where(a > b.min(), a, b[-1, 0])
v = a.T
v = a[1:]
v = a[:, :-1]
v = a[::2]
v = a[1::3, ::2]
v = a[::-1]
v = a[1:] - a[:-1]
v = a[:, 2:] + a[:, :-2]
v = a + b
v = a + b.T
v = a @ b.T % 7
v = a.T @ b % 7
v = (a @ b[0])[:, None] * a[1] % 7
v = a.cumsum(axis=0)
v = a.cumsum(axis=1)
v = np.minimum.accumulate(a, axis=0)
v = a.cumsum().reshape(a.shape)
v = a.reshape(-1, 2)
v = a.reshape(2, -1)
v = a.ravel()[1:-1].reshape(-1, 1)
v = a.reshape(len(a), -1, 2).sum(axis=2)
v = a + a.argmin()
v = a + a.argmax(axis=0)
v = a * a.argmin(axis=1)[:, None]
v = a + np.arange(len(a))[:, None]
v = np.concatenate([a, b])
v = np.concatenate([a, b], axis=1)
v = np.stack([a[:, 0], a[:, -1]], axis=1)
v = np.roll(a, 2, axis=0)
v = np.pad(a, 1)
v = a[a[:, 0] > 0]
v = a + a[a > 0].sum()
v = a[a[:, 0].astype(int) % len(a)]
v = a[0][a.astype(int) % a.shape[1]]
v = a + a[np.arange(len(a)), a.argmax(axis=1)][:, None]
v = a.copy(); v[np.arange(len(a)), a.argmax(axis=1)] -= 1
v = np.sort(a, axis=0)
v = np.sort(a, axis=1)
v = a + np.searchsorted(np.arange(5), a)
v = a + np.bincount(a.astype(int).ravel() % 3, minlength=3)[1]
v = a.copy(); v[1:-1] = a[2:] + a[:-2]
v = a.copy(); v[0] = 5; v[:, -1] += 1
v = a.copy(); v[::2] *= 3; v[1, 1] = 9
v = a.copy(); v[v < 0] = 0
v = a.copy(); v.T[1:] -= v.T[:-1]
v = np.zeros_like(a); v[2:, 1:] = a[:-2, :-1]
v = a.copy(); np.fill_diagonal(v, 4)
v = a * 1; v.reshape(-1)[3:7] = 1
v = a + 1 if a.sum() > 0 else a - 1
v = a + np.trace(a) + (a > 0).any() + np.count_nonzero(a)
v = np.stack([a.sum(axis=0) * k for k in range(3)])
""".strip().splitlines()


# Whether sizes are symbols, and the bytes up to which the caller computes with an array itself.
SETTINGS = st.tuples(st.booleans(), st.sampled_from([0, 100, 10_000]))


@st.composite
def cases(draw):
    shape = draw(st.sampled_from([(12, 6), (12, 12), (6, 24), (30, 4)]))
    values = np.random.default_rng(draw(st.integers(0, 9))).integers(-5, 6, shape)
    x = values.astype(draw(st.sampled_from(["f8", "i8"])), order=draw(st.sampled_from("CF")))
    made, body = [x], []
    for line in draw(st.lists(st.sampled_from(LINES), min_size=1, max_size=7)):
        a, b = max(len(made) - draw(st.integers(1, 2)), 0), draw(st.integers(0, len(made) - 1))
        names = {"np": np, "a": made[a], "b": made[b]}
        try:
            exec(line, names)
        except (ValueError, IndexError):
            continue
        if 0 < names["v"].size < 2000:
            body.append(f"a, b = v{a}, v{b}; {line}; v{len(made)} = v")
            made.append(names["v"])
    body.append(f"return v{len(made) - 1}, v{len(made) // 2}")
    splits = draw(st.sampled_from([None, (2, 1), (3, 1), (1, 2), (3, 2), (6, 2)]))
    options = {"strategy": splits and {"v0": splits}, "stages": draw(st.integers(1, 2))}
    options["devices"] = options["stages"] * (12 if splits else draw(st.integers(1, 7)))
    return "def f(v0):\n    " + "\n    ".join(body), x, options, *draw(SETTINGS)


def check(source, x, options, dynamic, small):
    exec(source, names := {"np": np})
    sharded = pijit.jit(names["f"], dynamic=dynamic, parallel=pijit.Parallel(**options))
    before = x.copy()
    with pytest.MonkeyPatch.context() as patch:
        for module in (placement, trace):
            patch.setattr(module, "SMALL", small)
        got, wanted = sharded(x), names["f"](x)
    np.testing.assert_array_equal(x, before)
    for mine, theirs in zip(got, wanted, strict=True):
        np.testing.assert_array_equal(mine, theirs, strict=True)
        assert np.shares_memory(mine, x) == np.shares_memory(theirs, x)
    assert np.shares_memory(*got) == np.shares_memory(*wanted)
    return sharded


@given(cases())
def test_evaluated_segments(case):
    caller = worker._caller

    def evaluating(segment, journal):
        return caller(dataclasses.replace(segment, is_native=False), journal)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(worker, "_caller", evaluating)
        check(*case)


@settings(max_examples=max(settings().max_examples // 10, 1))
@given(cases())
def test_compiled_segments(case):
    check(*case)
