"""Vector code touches nothing beyond an array: these ones lie against pages that cannot be read."""

import ctypes
import mmap

import numpy as np
import pytest
from hypothesis import settings

import pijit
from pijit.tools.compare import difference

PAGE = mmap.PAGESIZE
FORBIDDEN = 0


def fenced(values, at_end):
    """A copy with a forbidden page just after its last byte, or just before its first."""
    room = -(-max(values.nbytes, 1) // PAGE) * PAGE
    memory = mmap.mmap(-1, room + 2 * PAGE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for fence in (address, address + PAGE + room):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence), PAGE, FORBIDDEN) == 0
    offset = PAGE + (room - values.nbytes) * at_end
    array = np.ndarray(values.shape, values.dtype, memory, offset)
    array[...] = values
    return array


def maps(a, b, m):
    b[:] = np.where(a > 3, a + b, a)
    b[::2] += a[::-2]
    return np.exp(a * 0.5), a[1:] * a[:-1], np.roll(a, 1) + b[::-1]


def folds(a, b, m):
    return a.sum(), (a * b).max(), b.argmin(), (a > 4).any(), a[::2].sum(), np.cumsum(b)


def selections(a, b, m):
    b[a > 2] = 1
    return a[a > b], a[b.astype(int) % len(a)], np.concatenate((a, b)) + 1, np.diff(a)


def matrices(a, b, m):
    m[1:] += m[:-1] * a
    return m.sum(axis=0), m.max(axis=1), m @ b, m.T + 1, m[:, ::-1] * b


def loops(a, b, m):
    for i in range(len(a)):
        b[i] = a[i] + b[i]
    count = 0
    for i in range(1, len(a) - 1):
        m[2, i] = a[i - 1] + a[i + 1]
        count += a[i] > 3
    for i in range(len(a) + 5):
        if i < len(a):
            m[0, i] = b[i]
    return count


@pytest.mark.parametrize("function", [maps, folds, selections, matrices, loops])
def test_tails_stay_inside_their_arrays(function):
    is_long = settings.default.max_examples > settings.get_profile("quick").max_examples
    dtypes = ["float64", "float32", "uint8", "int32", "complex128"] if is_long else ["float32"]
    dynamic = pijit.jit(function, dynamic=True)
    for dtype in dtypes[: None if function is maps else 4]:
        static = [(pijit.jit(function), n) for n in ((3, 13, 37, 131) if is_long else (13,))]
        for compiled, n in [*static, *((dynamic, n) for n in (*range(2, 70), 1027, 200_003))]:
            line = (np.arange(n) * 7 % 5 + 1).astype(dtype)
            for at_end in (True, False):
                plain = line.copy(), line[::-1].copy(), np.stack([line] * 3)
                guarded = tuple(fenced(values, at_end) for values in plain)
                assert not difference((function(*plain), plain), (compiled(*guarded), guarded))
    assert dynamic.stats().graph_breaks == 0
