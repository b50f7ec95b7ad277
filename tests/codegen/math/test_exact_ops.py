"""Ops with one right answer give NumPy's, and NumPy's kinds of error."""

import numpy as np
import pytest

from pijit.ir.ops import OPS
from pijit.ir.ops.table import Failed
from pijit.ir.types import DTYPES

ORDER = "equal not_equal less less_equal greater greater_equal maximum minimum logical_xor"
COMMON = f"{ORDER} add multiply absolute isnan isinf isfinite logical_not"
NUMBERS = f"{COMMON} subtract negative square sign reciprocal floor_divide remainder fmod fmax"
INTEGERS = f"{NUMBERS} left_shift right_shift power gcd lcm invert bitwise_count bitwise_and"
REALS = f"{NUMBERS} divide sqrt floor rint fmin copysign heaviside signbit degrees nextafter"
COMPLEXES = (
    "add subtract multiply divide square negative conjugate equal less isnan sqrt power sign"
)
CASES = [
    (name, dtype, lanes)
    for names, dtypes in (
        (COMMON, ["bool"]),
        (INTEGERS, ["int8", "uint32", "int64"]),
        ("floor_divide remainder right_shift", ["int16", "int32", "uint8", "uint64"]),
        (REALS, ["float32", "float64"]),
        (COMPLEXES, ["complex128"]),
        ("multiply divide", ["complex64"]),
    )
    for name in names.split()
    for dtype in dtypes
    for lanes in (None, 8)
]


def expected(bench, name, arrays, lanes, **attrs):
    """The evaluator's results and kinds, element by element."""
    pick = (lambda a, n: a[n].repeat(16)) if lanes else (lambda a, n: a[n])
    rows = [
        bench.watched(OPS[name].evaluate, *(pick(a, n) for a in arrays), errors="warn", **attrs)
        for n in range(arrays[0].size)
    ]
    return np.array([np.ravel(value)[0] for value, _ in rows]), [kinds for _, kinds in rows]


def agree(bench, arrays, got, wanted):
    wrong = bench.differ(got[0], wanted[0]) | np.not_equal(got[1], wanted[1])
    assert not [[column[n] for column in (*arrays, *got, *wanted)] for n in np.flatnonzero(wrong)]


@pytest.mark.parametrize(("name", "dtype", "lanes"), CASES)
def test_ufunc(bench, name, dtype, lanes):
    dtypes = [DTYPES[dtype]] * getattr(np, name).nin
    arrays = bench.grid(*dtypes)
    if name == "power" and dtypes[0].kind == "i":
        arrays = [array[arrays[1] >= 0] for array in arrays]
    if name in ("fmax", "fmin"):
        arrays = [array + 0 for array in arrays]  # the library leaves a tie to NumPy
    if dtypes[0].kind == "c" and name in ("multiply", "square") and not lanes:
        # A scalar's operator does not fuse products, as the ufunc may.
        rows = [bench.watched(lambda *z: z[0] * z[-1], *z) for z in zip(*arrays, strict=True)]
        wanted = np.array([value for value, _ in rows]), [kinds for _, kinds in rows]
    else:
        wanted = expected(bench, name, arrays, lanes)
    loop = bench.op(name, dtypes, wanted[0].dtype, lanes)
    got = loop(*arrays, chunk=1)
    if name == "less" and dtypes[0].kind == "c":
        # This loop raises a flag for NaN, so the library leaves it to NumPy.
        got = got[0], wanted[1]
    agree(bench, arrays, got, wanted)
    assert not bench.differ(loop(*arrays)[0], wanted[0]).any()


@pytest.mark.parametrize("lanes", [None, 4])
@pytest.mark.parametrize("source", ["bool", "int8", "uint64", "float32", "float64", "complex128"])
@pytest.mark.parametrize("target", ["bool", "uint8", "int32", "int64", "uint64", "float32", "c8"])
def test_cast(bench, source, target, lanes):
    arrays, attrs = bench.grid(source), {"dtype": np.dtype(target)}
    wanted = expected(bench, "cast", arrays, lanes, **attrs)
    got = bench.op("cast", [DTYPES[source]], target, lanes, attrs=attrs)(*arrays, chunk=1)
    agree(bench, arrays, got, wanted)


@pytest.mark.parametrize("name", ["less", "equal", "greater_equal"])
@pytest.mark.parametrize("names", [("int64", "uint64"), ("uint64", "int64")])
def test_comparison_across_signs(bench, name, names):
    arrays = bench.grid(*names)
    got, _ = bench.op(name, [DTYPES[n] for n in names], bool, 4)(*arrays)
    assert (got == getattr(np, name)(*arrays)).all()


@pytest.mark.parametrize("name", ["floor_divide", "remainder"])
@pytest.mark.parametrize("dtype", ["int16", "int32", "int64", "uint64"])
def test_division_by_one_number(bench, name, dtype):
    dtype, random = DTYPES[dtype], np.random.default_rng(0)
    limits = np.iinfo(dtype)
    numbers = np.append(bench.edges(dtype), random.integers(limits.min, limits.max, 200, dtype))
    loops = [bench.op(name, [dtype, [dtype]], dtype, lanes, "ignore") for lanes in (None, 8)]
    with np.errstate(all="ignore"):
        for divisor in numbers:
            for loop in loops:
                got, _ = loop(numbers, np.array([divisor]))
                assert (got == getattr(np, name)(numbers, divisor)).all()
        for divisor in np.array([0, 1, -1, 7, -7, 8, limits.max // 2]).astype(dtype):
            for lanes in (None, 8):
                got, _ = bench.op(name, [dtype, divisor], dtype, lanes, "ignore")(numbers, numbers)
                assert (got == getattr(np, name)(numbers, divisor)).all()


@pytest.mark.parametrize("name", ["floor_divide", "remainder"])
@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_scalar_division_by_a_changing_number(bench, name, dtype):
    dtype = DTYPES[dtype]

    def body(emit, a, b):
        # A divisor that comes from a later block is not taken to be fixed.
        zero = emit("remainder", b, b), dtype
        return emit(name, a, (emit("bitwise_or", b, zero), dtype))

    a, b = bench.grid(dtype, dtype)
    got, _ = bench.Loop(body, [dtype, dtype], dtype, errors="ignore")(a, b)
    with np.errstate(all="ignore"):
        assert (got == getattr(np, name)(a, b)).all()


@pytest.mark.parametrize("name", ["floor_divide", "remainder", "fmod"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_real_division_near_multiples(bench, name, dtype):
    random = np.random.default_rng(1)
    b = (random.normal(size=20000) * 10.0 ** random.integers(-9, 9, 20000)).astype(dtype)
    a = (b * np.rint(random.normal(size=b.size) * 10.0 ** random.integers(17, size=b.size))).astype(
        dtype
    )
    got, _ = bench.op(name, [a.dtype, b.dtype], dtype, 16)(a, b)
    assert not bench.differ(got, getattr(np, name)(a, b)).any()


EXACT = (
    "add subtract multiply negative absolute floor_divide remainder left_shift right_shift power"
)
CHECKED = [
    *((name, "int64", {}) for name in EXACT.split()),
    *((name, "float64", {}) for name in ("multiply", "divide", "sqrt", "remainder", "log", "exp")),
    *(("libm", "float64", {"name": name}) for name in ("log", "exp", "pow", "sin")),
    *(("cast", "float64", {"dtype": DTYPES[name]}) for name in ("int64", "uint8", "float32")),
    *(("cast", "int64", {"dtype": DTYPES[name]}) for name in ("int8", "uint64")),
    ("cast", "uint64", {"dtype": DTYPES["int64"]}),
]


@pytest.mark.parametrize(("name", "dtype", "attrs"), CHECKED)
def test_exit(bench, name, dtype, attrs):
    count = getattr(getattr(np, name, None), "nin", 1 + (attrs.get("name") == "pow"))
    dtypes = [DTYPES[dtype]] * count
    arrays = bench.grid(*dtypes)
    got = bench.op(name, dtypes, attrs.get("dtype", dtype), None, "exit", attrs)(*arrays)
    for value, failed, *operands in zip(*got, *arrays, strict=True):
        try:
            wanted = OPS[name].evaluate(*operands, errors="exit", **attrs)
        except Failed:
            assert failed == bench.FAILED, operands
        else:
            assert not failed and not bench.differ(value, wanted), operands


@pytest.mark.parametrize("lanes", [None, 1, 8])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_kinds_of_an_expression(bench, dtype, lanes):
    dtype = DTYPES[dtype]

    def formula(op, a, b, c):
        hidden = op("maximum", op("divide", a, op("multiply", b, c)), a)
        return op("subtract", op("sqrt", op("negative", op("add", a, c))), op("divide", hidden, b))

    def body(emit, *operands):
        return formula(lambda name, *xs: (emit(name, *xs), dtype), *operands)[0]

    arrays = [array[::5].copy() for array in bench.grid(dtype, dtype, dtype)]
    _, kinds = bench.Loop(body, [dtype] * 3, dtype, lanes)(*arrays, chunk=1)
    for found, *operands in zip(kinds, *arrays, strict=True):
        _, wanted = bench.watched(formula, lambda name, *xs: getattr(np, name)(*xs), *operands)
        assert found == wanted, operands


@pytest.mark.parametrize("lanes", [None, 8])
def test_a_constant_that_changes_sign_in_a_cast_is_known_by_its_new_value(bench, lanes):
    def body(emit, x, large):
        negative = emit("cast", large, attrs={"dtype": x[1]})
        return emit("floor_divide", x, (negative, x[1]))

    x = np.arange(-8, 8)
    found, _ = bench.Loop(body, [x.dtype, np.uint64(2**64 - 4)], x.dtype, lanes)(x, x)
    assert found.tolist() == (x // -4).tolist()
