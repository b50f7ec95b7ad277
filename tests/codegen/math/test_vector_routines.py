"""Vector routines stay close to NumPy over the whole range, and special values are exact."""

import math
import os

import numpy as np
import pytest
from scipy import special

from pijit.codegen.math import vector_routines

SAMPLES = int(os.environ.get("PIJIT_TEST_SAMPLES", 8000))
NAMES = sorted(vector_routines._REAL)
REALS = [np.dtype("float32"), np.dtype("float64")]
ULPS = 4


def ufunc_of(name):
    return getattr(special, name.rpartition(".")[2]) if "." in name else getattr(np, name)


def compiled(bench, name, inputs, result, lanes=16):
    if "." not in name:
        return bench.op(name, inputs, result, lanes)
    attrs = {"module": "scipy.special", "name": ufunc_of(name).__name__}
    return bench.op("ufunc", inputs, result, lanes, attrs=attrs)


def samples(dtype, seed):
    """Any bit pattern, every ordinary scale, and the neighbours of one and of quarter turns."""
    random, n = np.random.default_rng(seed), SAMPLES
    noise = random.normal(size=n) * 2.0 ** -random.integers(60, size=n)
    groups = [
        *(random.uniform(-reach, reach, n) for reach in (1, 3, 10, 110, 800)),
        noise,
        1 + noise,
        noise - 1,
        np.rint(2 ** random.uniform(0, 33, n)) * (np.pi / 2),
    ]
    anything = np.frombuffer(random.bytes(n * dtype.itemsize), dtype)
    return np.concatenate(
        [*(group.astype(dtype) for group in groups), anything[anything == anything]]
    )


def check(bench, got, wanted, arrays, limit=4):
    integers = f"i{got.itemsize}"
    distance = np.abs(got.view(integers) - wanted.view(integers))
    exact = ~np.isfinite(got) | ~np.isfinite(wanted) | ((got == 0) & (wanted == 0))
    wrong = np.where(exact, bench.differ(got, wanted), (distance > limit) | (distance < 0))
    assert not [[x[n] for x in (*arrays, got, wanted)] for n in np.flatnonzero(wrong)[:5]]


@pytest.fixture(autouse=True)
def quietly():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("dtype", REALS, ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_accuracy(bench, name, dtype):
    ufunc = ufunc_of(name)
    arrays = [samples(dtype, seed)[: 10 * SAMPLES - SAMPLES // 50] for seed in range(ufunc.nin)]
    if ufunc.nin == 2:
        mixed = np.random.default_rng(2).permutation(arrays[1])
        arrays = [np.tile(arrays[0], 2), np.append(arrays[1], mixed)]
    got, _ = compiled(bench, name, [dtype] * ufunc.nin, dtype, 64)(*arrays)
    check(bench, got, ufunc(*arrays), arrays, ULPS)


@pytest.mark.parametrize("lanes", [None, 8])
@pytest.mark.parametrize("dtype", REALS, ids=str)
@pytest.mark.parametrize("name", [*NAMES, "arctanh", "logaddexp2", "scipy.special.gammaln"])
def test_special_values_and_kinds(bench, name, dtype, lanes):
    ufunc = ufunc_of(name)
    arrays = bench.grid(*[dtype] * ufunc.nin)
    got, kinds = compiled(bench, name, [dtype] * ufunc.nin, dtype, lanes)(*arrays, chunk=1)
    rows = [
        bench.watched(ufunc, *(x.repeat(2) if lanes else x for x in operands))
        for operands in zip(*arrays, strict=True)
    ]
    wanted = np.array([np.ravel(value)[0] for value, _ in rows])
    check(bench, got, wanted, arrays, ULPS if lanes else 0)
    wrong = np.not_equal(kinds, [kinds for _, kinds in rows])
    assert not [[x[n] for x in (*arrays, kinds)] for n in np.flatnonzero(wrong)]


@pytest.mark.parametrize("dtype", REALS, ids=str)
@pytest.mark.parametrize(
    "exponent", [0, 1, 2, 3, 4, 7, 64, -1, -2, -3, -12, 0.5, -0.5, 1.5, -1.5, 2.5]
)
def test_power_of_one_exponent(bench, dtype, exponent):
    x, y = np.append(samples(dtype, 0)[::4], bench.edges(dtype)), dtype.type(exponent)
    wanted, kinds = bench.watched(np.power, x, y)
    for given in (y, [dtype]):
        got, found = bench.op("power", [dtype, given], dtype, 32)(x, np.array([y]))
        check(bench, got, wanted, [x])
        assert np.bitwise_or.reduce(found) == kinds


@pytest.mark.parametrize("dtype", REALS, ids=str)
def test_exact_results_are_exact(bench, dtype):
    def run(name, *arrays):
        arrays = [np.array(array, dtype) for array in arrays]
        return compiled(bench, name, [dtype] * len(arrays), dtype)(*arrays)[0].tolist()

    steps, top = list(range(11 if dtype.itemsize == 4 else 23)), 2 ** np.finfo(dtype).nmant
    assert run("log10", [10.0**n for n in steps]) == steps
    assert run("log2", [2**n for n in steps]) == steps
    assert run("exp2", steps) == [2**n for n in steps]
    assert run("cbrt", [n**3 for n in range(200)]) == list(range(200))
    pairs = [(b, n) for b in range(1, 400) for n in range(53) if b**n < top]
    assert run("power", *zip(*pairs, strict=True)) == [b**n for b, n in pairs]
    assert run("scipy.special.ndtr", [0, 40, -40]) == [0.5, 1, 0]
    assert run("scipy.special.erf", [0, 7, -7]) == [0, 1, -1]
    assert run("tanh", [0, 30, -30]) == [0, 1, -1]
    assert run("arccos", [1, 0, -1]) == np.array([0, math.pi / 2, math.pi], dtype).tolist()
    assert run("arcsin", [1, 0]) == np.array([math.pi / 2, 0], dtype).tolist()
    assert run("arctan", [1, math.inf]) == np.array([math.pi / 4, math.pi / 2], dtype).tolist()


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("name", ["absolute", "exp"])
def test_complex(bench, name, dtype):
    part = np.finfo(dtype).dtype
    z = np.stack([samples(part, seed)[: 9 * SAMPLES] for seed in (0, 1)], 1).view(dtype)
    z = np.append(z, bench.edges(dtype))
    wanted = getattr(np, name)(z)
    got, _ = bench.op(name, [z.dtype], wanted.dtype, 32)(z)
    check(bench, got.real.copy(), wanted.real.copy(), [z])
    check(bench, got.imag.copy(), wanted.imag.copy(), [z])
