"""Structured arrays, recarrays and mapped files, whose fields and views are plain arrays."""

import tempfile

import numpy as np
import pytest

import pijit

# Packed, so that every field after the first is misaligned.
RECORD = np.dtype(
    [
        ("id", "i1"),
        ("x", "f8"),
        ("pos", "f8", 3),
        ("inner", [("u", "i4"), ("w", "f4")]),
        ("when", "M8[s]"),
        ("swapped", ">i4"),
        ("name", "U3"),
        ("matrix", "f8", (7, 7)),
    ]
)


def records(shape=5):
    a = np.zeros(shape, RECORD)
    for name in ("id", "x", "when", "swapped"):
        a[name] = np.arange(a.size).reshape(a.shape) + 1
    a["pos"] = np.arange(3) + a["x"][..., None]
    a["inner"]["u"], a["name"], a["matrix"] = 7, "ab", 4 * np.eye(7)
    return a


def mapped(dtype="f8", shape=(6,)):
    with tempfile.TemporaryFile() as file:
        array = np.memmap(file, dtype, "w+", shape=shape)
    array[...] = np.arange(array.size).reshape(shape)
    return array


def test_fields_and_records_are_read(same):
    def read(a, b, i):
        fields = a["x"], a[i]["x"], a[i]["pos"], a[i]["inner"]["u"], a[i]["when"], a[i]["swapped"]
        return fields, a[i], a["inner"], a[::-1]["id"], b[1, i]["x"], b[1][i]["pos"][2], b.shape

    same(read, (records(), records((2, 3)), 2))


def test_a_record_is_a_view(same):
    def move(a):
        energy = 0.0
        for p in a:
            p["pos"][0] += 0.5 * p["x"]
            if p["pos"][0] > 4:
                p["inner"]["w"], p["swapped"] = p["x"], -77
            energy += p["id"] * p["x"] ** 2
        a["x"] += 2.0 * a["id"]
        return energy, p

    same(move, (records(),), (records(0),), generated=False)
    same(move, (records(),))


def test_a_recarray_has_attributes(same):
    def update(r, i):
        r[i].x = 5
        r.id = 3
        r[0].inner.w += 1
        return r.x, r[i].inner.u, r.inner, r[i].inner, r[i], r[1:].pos, r.size

    same(update, lambda: (records().view(np.recarray), 2))


def test_misaligned_fields_reach_blas_and_lapack_as_copies(same):
    def solve(a):
        matrix = a[1]["matrix"]
        return np.linalg.solve(matrix, a["x"]), matrix @ a[2]["matrix"], a["x"] @ a["x"]

    same(solve, (records(7),))


def test_errors_are_numpys(same):
    def store(a, i, value):
        a[0]["x"] = 9
        a[i]["id"] = value

    def read_only():
        (a := records()).flags.writeable = False
        return a, 1, 1

    calls = (records(), 1, 1), (records(), 7, 1), (records(), 1, 300), read_only
    assert same(store, *calls, generated=False).side_exits == 3


def test_each_record_type_has_its_own_variant(same):
    layouts = [("x", "f8"), ("y", "i4")], [("y", "f8"), ("x", "i4")], [("x", "f4"), ("y", "i4")]
    calls = [(np.array([(1, 2), (3, 4)], layout), 1) for layout in layouts]
    assert same(lambda a, i: a[i]["x"] + a[0]["y"], *calls, rounds=2).compiles == 3


def test_an_exit_rebuilds_a_record_and_its_iterator(same):
    def product(a):
        total = 1
        for p in a:
            total *= 2**40 + int(p["id"])
            p["x"] = 0.5
        return total, p

    assert same(product, (records(),), generated=False).side_exits


def test_a_derivative_reads_fields_as_constants(native_runs):
    def loss(w, first, a):
        return w * w * first["x"] + w * a["x"].sum()

    slope = pijit.jit(lambda w, a: pijit.grad(loss)(w, a[1], a))
    assert slope(3.0, records()) == 2 * 3.0 * 2 + 15
    assert native_runs()


def test_other_uses_get_the_real_object(same):
    def use(a, m, i):
        kept = [a[i], a[1:]]
        kept[0]["name"] = "xyz"
        a[0] = a[i]
        return a[i]["name"], len(a[i]), np.sort(a[1:], order="x"), hasattr(m[1:], "mode"), m[3:3]

    same(use, lambda: (records(), mapped(), 2), generated=False)


@pytest.mark.parametrize(
    "program",
    [
        lambda m, grid, x: (m[2], m[1:4], m[1:4].sum(), m * x, m[x > 2], np.asarray(m), max(m)),
        lambda m, grid, x: (grid[1], grid[1, 2], grid.sum(axis=0), -grid, len(grid)),
    ],
)
def test_a_memmap_is_read(program, same):
    same(program, lambda: (mapped(), mapped("i4", (3, 4)), np.arange(6.0)))


def test_a_memmap_is_written(same):
    def write(m, table):
        m[2] = 4
        m += 1
        table[1]["y"] = 7
        return m, table["x"]

    same(write, lambda: (mapped(), mapped([("x", "f8"), ("y", "i2")])))


def test_float16_is_rounded_as_in_numpy(same):
    def compute(h, wide):
        h[0] = wide[1]
        h[1] += 0.1
        results = np.sqrt(abs(h)) * h[1] - 0.3, -h / 3, h[2] * h[2]
        h[:] = wide
        return results

    ties = [2.0**-25, 3 * 2.0**-25, 1 + 2.0**-11, 1 + 3 * 2.0**-11, 2.0**-14 - 2.0**-26, 2047.9]
    wide = np.array([*ties, -1e-30, 65519.9, -np.inf, np.nan])
    same(compute, (np.linspace(-3, 3, 10).astype("f2"), wide))
    same(lambda h: h * h, (np.float16([1, 2]),), (np.float16([1, 300]),), generated=False)


def test_a_whole_record_is_copied(same):
    def keep(events, out, at):
        for event in events:
            if event["x"] > 0:
                out[at], at = event, at + 1
        events[0] = events[-1]

    events = np.array(
        [(1, 2.5, 3), (0, 1, 2), (2, np.nan, 9)], [("x", "i2"), ("y", "f8"), ("t", "m8[s]")]
    )
    same(keep, (events, np.zeros_like(events), -2))
    wider = np.zeros(3, [("x", "f4"), ("y", "f8"), ("t", "m8[s]")])
    same(keep, (events, np.zeros_like(events), 2), (events, wider, 0), generated=False)
