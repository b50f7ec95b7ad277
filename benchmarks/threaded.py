"""Written loops whose outer iterations are independent, and so can use every core."""

import math

import numpy as np


def work_damped_wave():
    """A map with calls of the maths library."""

    def wave(x):
        out = np.empty_like(x)
        for i in range(len(x)):
            out[i] = math.exp(-x[i] * x[i]) * math.sin(x[i])
        return out

    return wave, (np.random.default_rng(601).random(500_000),)


def work_mandelbrot_rows():
    """Rows of very unequal cost, with a `break` in the innermost loop."""

    def escape_times(height, width, limit):
        out = np.zeros((height, width), np.int64)
        for i in range(height):
            for j in range(width):
                c, z = complex(3 * j / width - 2, 2 * i / height - 1), 0j
                for step in range(limit):
                    z = z * z + c
                    if z.real * z.real + z.imag * z.imag > 4:
                        break
                out[i, j] = step
        return out

    return escape_times, (250, 250, 100)


def work_row_recurrence():
    """Each element needs the one before it in its row."""

    def smooth(x, weight):
        out = np.empty_like(x)
        for i in range(x.shape[0]):
            out[i, 0] = x[i, 0]
            for j in range(1, x.shape[1]):
                out[i, j] = weight * out[i, j - 1] + x[i, j]
        return out

    return smooth, (np.random.default_rng(602).random((1000, 1000)), 0.5)


def work_pooling():
    """A small array expression in each iteration."""

    def pool(x):
        out = np.empty((x.shape[0], x.shape[1] // 2, x.shape[2] // 2, x.shape[3]))
        for i in range(out.shape[1]):
            for j in range(out.shape[2]):
                out[:, i, j] = np.max(x[:, 2 * i : 2 * i + 2, 2 * j : 2 * j + 2], axis=(1, 2))
        return out

    return pool, (np.random.default_rng(603).random((8, 96, 96, 32)),)


def work_all_pairs():
    """Distances, with a temporary array in each iteration."""

    def distances(x):
        out = np.empty((len(x), len(x)))
        for i in range(len(x)):
            for j in range(len(x)):
                apart = x[i] - x[j]
                out[i, j] = np.sqrt(np.sum(apart * apart))
        return out

    return distances, (np.random.default_rng(604).random((600, 20)),)


def work_path_sum():
    """A sum with one term for each simulated path."""

    def payoff(shocks):
        total = 0.0
        for path in range(shocks.shape[0]):
            price = 100.0
            for step in range(shocks.shape[1]):
                price *= math.exp(0.01 * shocks[path, step])
            if price > 100:
                total += price - 100
        return total

    return payoff, (np.random.default_rng(605).normal(size=(10_000, 100)),)
