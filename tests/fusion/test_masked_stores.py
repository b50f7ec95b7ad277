"""No element is stored that NumPy would not store, since someone else may be writing it."""

import ctypes
import mmap
import multiprocessing

import numpy as np
import pytest

import pijit

PAGE = mmap.PAGESIZE
FREE, LOCKED = 77, 54


def half_locked(values):
    """A copy in which all but the first FREE elements are on a page that cannot be written."""
    memory = mmap.mmap(-1, 2 * PAGE)
    array = np.ndarray(values.shape, values.dtype, memory, PAGE - FREE * values.itemsize)
    array[...] = values
    second = ctypes.c_void_p(array[FREE:].ctypes.data)
    assert ctypes.CDLL(None).mprotect(second, PAGE, mmap.PROT_READ) == 0
    return array


def masked_calls(a, mask):
    a[mask] = 3
    np.copyto(a, a + 1, where=mask)
    np.putmask(a, mask & (a.real > 3), 2)
    a[mask] += 1


def masked_views(a, mask):
    a[::-1][mask[::-1]] = 5
    a[1::2][mask[1::2]] = 4
    a[FREE - 2 : FREE + 2][mask[FREE - 2 : FREE + 2]] = 3
    a[1:][mask[1:] & (a[:-1] != 4)] = 2
    a[:-1].reshape(-1, 2)[mask[1::2]] = 1


def masked_ufunc(a, mask):
    np.multiply(a, 3, out=a, where=mask)


def conditional_loop(a, mask):
    for i in range(len(a)):
        if mask[i]:
            if a[i] > 2:
                a[i] = 1
            elif a[i] > 0:
                a[i] = 7


def skipping_loop(a, mask):
    for i in range(len(a)):
        if not mask[i]:
            continue
        a[i] = a[i] * a[i]


@pytest.mark.parametrize(
    ("function", "dtype", "dynamic"),
    [
        *((masked_calls, dtype, True) for dtype in ("uint8", "int16", "float32", "complex128")),
        (masked_calls, "int8", False),
        (masked_views, "int16", False),
        (masked_views, "float64", False),
        (masked_ufunc, "float64", True),
        (conditional_loop, "uint8", True),
        (conditional_loop, "float64", False),
        (skipping_loop, "int16", False),
    ],
)
def test_elements_outside_the_mask_are_not_stored(function, dtype, dynamic):
    values = (np.arange(FREE + LOCKED) % 5).astype(dtype)
    mask = (np.arange(len(values)) < FREE) & (np.arange(len(values)) % 41 != 35)
    function(wanted := values.copy(), mask)
    compiled = pijit.jit(function, fullgraph=True, dynamic=dynamic)

    def run():
        compiled(array := half_locked(values), mask)
        assert (array == wanted).all()
        assert compiled.stats().side_exits == 0

    # A store to the locked page ends the process.
    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    child.join()
    assert child.exitcode == 0


def guards(fused):
    return [sink.guard for k in fused.kernels for s in k.nests for sink in s.sinks if sink.target]


def test_writes_through_two_masks_are_one_store(checked):
    def clamp(x):
        x[x < 2] = 2
        x[x > 5] = 5

    (guard,) = guards(checked(clamp, np.arange(100.0) % 9))
    assert guard is not None


def test_a_new_array_is_stored_whole(checked):
    def rectified(x):
        y = x - 4
        y[y < 0] = 0
        return y

    assert guards(checked(rectified, np.arange(100.0) % 9)) == [None]
