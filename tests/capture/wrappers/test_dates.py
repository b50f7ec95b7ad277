"""Dates and durations, float16 and the other byte order."""

import math

import numpy as np
import pytest

TIMES = np.array([5, -70, "NaT", 100000, 9], "M8[s]")
DAYS = np.array([1, -2, 3, "NaT", 5], "M8[D]")
HOURS = np.array([7, -7, 1, 3, "NaT"], "m8[h]")
STEP = np.timedelta64(90, "m")


@pytest.mark.parametrize(
    "program",
    [
        lambda t, d, h, step: (t - d, d + h, h - step, -h, np.diff(t), np.isnat(t), t[1:], t[2]),
        lambda t, d, h, step: (t < d, t != t, t[2] == t[2], np.maximum(t, d), max(t[0], t[1])),
        lambda t, d, h, step: (h / step, h[4] / step, 3 * h, h * 2.5, h / -2, h[1] / 1.5),
        lambda t, d, h, step: (h[1] // step, h[:2] // step, h[1] % step, h[1] // step < 0),
        lambda t, d, h, step: (t.astype("M8[D]"), d[0].astype("M8[ms]"), t.view("i8"), t[[0, 3]]),
        lambda t, d, h, step: np.datetime64("2020-03") + np.timedelta64(len(t), "Y"),
    ],
    ids=["sums", "order", "products", "whole division", "casts", "constructors"],
)
def test_arithmetic_with_units_and_nat(program, same):
    same(program, (TIMES, DAYS, HOURS, STEP))


def test_a_loop_over_dates(same):
    def gaps(times, days, width):
        counts, last = np.zeros(30), times[0]
        for i, time in enumerate(times):
            if time > last:
                counts[(time - last) // width] += 1
                days[i], last = time, time
        return counts, last

    same(gaps, (TIMES, DAYS, STEP))


def test_each_unit_has_its_own_variant(same):
    calls = [(TIMES.astype(f"M8[{a}]"), np.timedelta64(2, b)) for a, b in ("sh", "mh", "sD")]
    assert same(lambda t, step: t[0] + step, *calls, rounds=2).compiles == 3


def test_what_numpy_warns_of_or_refuses_is_left_to_it(same):
    def divide(a, b):
        return a[0] // b[0], a[0] * 4, a[0] / b[0]

    values = (7, 2), (7, 0), ("NaT", 2), (2**62, 1)
    calls = [tuple(np.array([each], "m8[s]") for each in pair) for pair in values]
    assert same(divide, *calls, generated=False).side_exits == 3
    same(lambda t, d: (t[0] - d[0], t.astype("M8[M]"), t + d), (TIMES, DAYS), generated=False)


def test_an_exit_rebuilds_dates(same):
    def late(times, n):
        first, gaps = times[0], times - times[0]
        gaps[1] = STEP
        return n * n, first, gaps, f"{first}"

    assert same(late, (TIMES, 3), (TIMES, 2**40), generated=False).side_exits == 1


def test_a_computed_array_can_be_reshaped_in_place(same):
    def reshape(times):
        gaps = times[:4] - times[0]
        gaps.shape = 2, 2
        return gaps[1]

    same(reshape, (TIMES,), generated=False)


def test_every_float16_is_decoded(same):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    same(lambda x: (x.astype(np.float32).view(np.uint32), np.isnan(x)), (halves,), generated=False)


def test_a_python_number_is_rounded_to_float16_before_it_is_compared(same):
    ties = [1 + 2.0**-11, 1 + 3 * 2.0**-11, 2.0**-25, 3 * 2.0**-25, -0.1, 65504.0, 6.2e-5]
    halves = np.array(ties, np.float16)
    same(lambda x, level: (x == level, x[4] < level), *[(halves, level) for level in ties])


def test_float16_meets_wider_numbers(same):
    def use(x, out):
        out[0] = x[1]
        x[2] = x[0]
        return x[0], x[1:], x * out, float(x[1]), math.sqrt(x[0]), x[0] * out[1]

    same(use, (np.array([1.5, -0.1, 6e-8, np.inf], np.float16), np.ones(4, np.float32)))
    same(lambda x: (x[0] * 2.0, x + 1, x > 1e6), (np.ones(2, np.float16),), generated=False)


@pytest.mark.parametrize("dtype", [">f8", ">i2", ">u4"])
def test_the_other_byte_order(dtype, same):
    def use(x):
        x[0] = 77
        x[1] += 1
        return x[2], x[1:], x * 2, x.max()

    same(use, (np.array([1, 2, 300, 4], dtype),))
