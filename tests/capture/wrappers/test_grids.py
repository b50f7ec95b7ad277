"""Arithmetic on xarray's arrays."""

import numpy as np
import pytest

import pijit

xr = pytest.importorskip("xarray", minversion="2025.11")


def grid(name="a", x=(1, 2, 3), **attrs):
    coords = {"x": ("x", list(x), {"units": "m"}), "depth": 3}
    made = xr.DataArray(np.arange(6.0).reshape(2, 3), coords, ("t", "x"), name, attrs)
    made.encoding["zlib"] = True
    return made


def test_results_have_xarrays_labels_and_warnings(same):
    def combine(a, b):
        return 1 / a + b, -a, np.maximum(a, b) > 2, (a * np.ones((2, 3))).values, a.to_numpy()

    same(combine, (grid(units="K", site=1), grid("b", units="C", site=1)))
    same(lambda a, x: x / a, (grid(), np.float64(2)))


def test_a_datasets_variables_need_no_opaque_call(native_runs):
    def speed(wind):
        return np.sqrt(wind.u**2 + wind["v"] ** 2)

    wind = xr.Dataset({"u": grid(units="m/s"), "v": grid(units="m/s")})
    xr.testing.assert_identical(pijit.jit(speed, fullgraph=True)(wind), speed(wind))
    assert native_runs()


def test_what_needs_alignment_is_left_to_xarray(same):
    calls = (grid(), grid()), (grid(), grid(x=(2, 3, 4))), (grid(), grid().T)
    assert same(lambda a, b: a + b, *calls, generated=False).side_exits


def test_a_result_keeps_the_labels_that_its_operand_had(same):
    def rename(a):
        result = a + 1
        a.name = "other"
        result[0, 0] = 9
        return result, a * 2

    same(rename, (grid(units="K"),), generated=False, rounds=2)
