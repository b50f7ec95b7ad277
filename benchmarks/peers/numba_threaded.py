"""The loops of `threaded.py` for Numba, with `prange` and no temporaries."""

import math

import numpy as np
from numba import njit, prange

threaded = njit(parallel=True)


@threaded
def damped_wave(x):
    out = np.empty_like(x)
    for i in prange(len(x)):
        out[i] = math.exp(-x[i] * x[i]) * math.sin(x[i])
    return out


@threaded
def mandelbrot_rows(height, width, limit):
    out = np.zeros((height, width), np.int64)
    for i in prange(height):
        for j in range(width):
            c, z = complex(3 * j / width - 2, 2 * i / height - 1), 0j
            for step in range(limit):
                z = z * z + c
                if z.real * z.real + z.imag * z.imag > 4:
                    break
            out[i, j] = step
    return out


@threaded
def row_recurrence(x, weight):
    out = np.empty_like(x)
    for i in prange(x.shape[0]):
        out[i, 0] = last = x[i, 0]
        for j in range(1, x.shape[1]):
            out[i, j] = last = weight * last + x[i, j]
    return out


@threaded
def pooling(x):
    out = np.empty((x.shape[0], x.shape[1] // 2, x.shape[2] // 2, x.shape[3]))
    for i in prange(out.shape[1]):
        for j in range(out.shape[2]):
            for n in range(x.shape[0]):
                for k in range(x.shape[3]):
                    upper = max(x[n, 2 * i, 2 * j, k], x[n, 2 * i, 2 * j + 1, k])
                    lower = max(x[n, 2 * i + 1, 2 * j, k], x[n, 2 * i + 1, 2 * j + 1, k])
                    out[n, i, j, k] = max(upper, lower)
    return out


@threaded
def all_pairs(x):
    out = np.empty((len(x), len(x)))
    for i in prange(len(x)):
        for j in range(len(x)):
            total = 0.0
            for k in range(x.shape[1]):
                total += (x[i, k] - x[j, k]) ** 2
            out[i, j] = math.sqrt(total)
    return out


@threaded
def path_sum(shocks):
    total = 0.0
    for path in prange(shocks.shape[0]):
        price = 100.0
        for step in range(shocks.shape[1]):
            price *= math.exp(0.01 * shocks[path, step])
        total += max(price - 100, 0.0)
    return total
