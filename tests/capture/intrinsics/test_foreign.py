"""Functions that ctypes has loaded are called directly, for as long as their declarations stand."""

import ctypes
import errno
from ctypes import c_double, c_float, c_int, c_long, c_uint

import numpy as np
import pytest

import pijit


def declared(name, result, *arguments):
    function = ctypes.CDLL(None)[name]
    function.restype, function.argtypes = result, list(arguments)
    return function


def test_numbers_of_each_kind(agrees):
    scaled, sine = declared("ldexp", c_double, c_double, c_int), declared("sinf", c_float, c_float)
    size, seed = declared("labs", c_long, c_long), declared("srand", None, c_uint)
    draw = declared("rand", c_int)
    cosine = ctypes.CFUNCTYPE(c_double, c_double)(("cos", ctypes.CDLL(None)))

    def calls(x, n):
        return scaled(x, n + 2**32), sine(x), size(-n), seed(n), draw(), cosine(n)

    assert agrees(calls, (0.3, 4), (np.float64(1e300), 7)).side_exits == 0


def test_a_declaration_that_changes():
    size = declared("labs", c_long, c_long)
    compiled = pijit.jit(lambda n: size(n))
    assert compiled(-(2**40) - 5) == 2**40 + 5
    size.restype = c_int
    assert compiled(-(2**40) - 5) == 5
    size.errcheck = lambda result, *_: -result
    assert compiled(-3) == -3
    with pytest.raises(ctypes.ArgumentError):
        compiled(1.5)


def test_what_a_callback_changes_is_seen(native_runs):
    seen, scale = np.zeros(1), 1.0

    @ctypes.CFUNCTYPE(None, c_double)
    def callback(x):
        nonlocal scale
        seen[0], scale = x, scale + 1

    as_c = ctypes.CFUNCTYPE(None, c_double)(ctypes.cast(callback, ctypes.c_void_p).value)

    def total(n):
        found = 0.0
        for k in range(n):
            as_c(k)
            found += seen[0] * scale
        return found

    assert pijit.jit(total, fullgraph=True)(4) == 0 * 2 + 1 * 3 + 2 * 4 + 3 * 5
    assert native_runs()


def test_cffi(agrees):
    ffi = pytest.importorskip("cffi").FFI()
    ffi.cdef("double ldexp(double, int); float sinf(float); void srand(unsigned); int close(int);")
    library = ffi.dlopen(None)
    assert library.ldexp and library.sinf and library.srand and library.close

    def calls(x, n):
        return library.ldexp(x, n), library.sinf(x), library.srand(n), library.close(-1)

    ffi.errno = 0
    pijit.jit(calls, fullgraph=True)(0.3, 4)
    assert ffi.errno == errno.EBADF
    assert agrees(calls, (0.3, 4), (np.float64(1e300), np.int8(7))).side_exits == 0
    agrees(calls, (0.3, 4), (0.3, -1), (0.3, 2**31), (0.3, 1.0), whole=False)
