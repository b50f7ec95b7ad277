"""Sizes that are left open need one compile, and a short axis is still unrolled."""

import numpy as np
import pytest

import pijit

RANDOM = np.random.default_rng(0)


def pulled(x, centre, at):
    for _ in range(3):
        x += (centre - x) / np.sqrt((x * x).sum(axis=1, keepdims=True))
    return x, x[at, 1]


def kernels_of(function, *arguments):
    report = pijit.explain(pijit.jit(function, dynamic=True), *arguments)
    return [kernel.text for kernel in report.kernels]


def test_one_compile_serves_the_first_short_size_and_any_other():
    compiled = pijit.jit(pulled, dynamic=True, fullgraph=True)
    for shape in [(700, 3), (5, 3), (700, 4), (3, 50)]:
        x, centre = RANDOM.random(shape), RANDOM.random(shape[1])
        wanted, found = pulled(x.copy(), centre, 2), compiled(x, centre, 2)
        assert found[0] is x
        np.testing.assert_allclose(x, wanted[0], rtol=1e-12)
        np.testing.assert_allclose(found[1], wanted[1], rtol=1e-12)
    assert (compiled.stats().compiles, compiled.stats().side_exits) == (1, 0)
    x, centre = RANDOM.random((700, 3)), RANDOM.random(3)
    ours, theirs = x.copy(), x.copy()
    for function, array in ((compiled, ours), (pulled, theirs)):
        with pytest.raises(IndexError, match="700"):
            function(array, centre, 700)
    np.testing.assert_array_equal(ours, theirs)


def test_only_a_large_array_gets_a_second_copy(monkeypatch):
    def norms(x):
        return (x * x).sum(axis=1)

    assert [("fold" in text) for text in kernels_of(norms, np.ones((700, 3)))] == [False, True]
    assert len(kernels_of(norms, np.ones((7, 3)))) == 1
    monkeypatch.setenv("PIJIT_SKIP", "short_axis_versioning")
    assert len(kernels_of(norms, np.ones((700, 3)))) == 1


def test_a_declared_size_may_cut_a_slice_short():
    def ends(x):
        return x[-20:-3] * 2, x[:9].sum(), x[6:].copy()

    compiled = pijit.jit(ends, shapes={"x": (pijit.Symbol("n"),)}, fullgraph=True)
    for size in (50, *range(1, 25)):
        np.testing.assert_equal(compiled(np.arange(size)), ends(np.arange(size)))
    assert (compiled.stats().compiles, compiled.stats().side_exits) == (1, 0)


def test_a_derivative_and_a_sharded_call_take_open_sizes_too():
    def energy(x):
        return np.sqrt((x * x).sum(axis=1)).sum()

    slope = pijit.jit(pijit.grad(energy), dynamic=True)
    sharded = pijit.jit(energy, dynamic=True, parallel=pijit.Parallel(devices=2))
    for x in (RANDOM.random((700, 3)), RANDOM.random((600, 5))):
        np.testing.assert_allclose(slope(x), x / np.linalg.norm(x, axis=1, keepdims=True))
        np.testing.assert_allclose(sharded(x), energy(x))
