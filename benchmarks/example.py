"""Three small workloads to start with: `pijit bench benchmarks/example.py`.

A workload returns a plain function and its arguments. Copy one to race your own code.
"""

import numpy as np


def work_wave_packet():
    """An expression over a large array, which NumPy evaluates one temporary at a time."""

    def energy(x, t):
        packet = np.exp(-((x - t) ** 2) / 8) * np.cos(5 * x - 3 * t)
        return (packet**2).sum()

    return energy, (np.linspace(-20, 20, 1_000_000), 1.5)


def work_drawdown():
    """A written loop with a branch: the worst fall of a price from its last peak."""

    def worst_fall(prices):
        peak, worst = prices[0], 0.0
        for price in prices:
            if price > peak:
                peak = price
            else:
                worst = max(worst, 1 - price / peak)
        return worst

    rng = np.random.default_rng(1)
    return worst_fall, (np.exp(rng.normal(0, 1e-3, 200_000).cumsum()),)


def gravity(position):
    return -position / np.sqrt((position**2).sum()) ** 3


def work_orbit():
    """Many steps on small arrays, through an undecorated helper."""

    def orbit(position, velocity, dt, steps):
        for _ in range(steps):
            velocity = velocity + dt * gravity(position)
            position = position + dt * velocity
        return position, velocity

    return orbit, (np.array([1.0, 0.0, 0.0]), np.array([0.0, 0.9, 0.1]), 1e-3, 5_000)
