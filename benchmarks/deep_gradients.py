"""Times the first gradient of programs that call one large function many times, and a warm one.

    python benchmarks/deep_gradients.py

Each program runs in a new process with an empty cache: once with its callees as subroutines, and
once with all of them inlined. Times are CPU times, and the first includes loading the compiler.
"""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np

import pijit

RANDOM = np.random.default_rng(0)
TOKENS, WIDTH, HEADS, DEPTH = 32, 64, 4, 12


def normal(*shape):
    return 0.1 * RANDOM.normal(size=shape)


def normalised(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


class Block:
    def __init__(self, width):
        self.gain, self.other_gain = 1 + normal(width), 1 + normal(width)
        self.qkv, self.out = normal(width, 3 * width), normal(width, width)
        self.up, self.down = normal(width, 4 * width), normal(4 * width, width)

    def __call__(self, x):
        heads = (self.gain * normalised(x) @ self.qkv).reshape(len(x), 3, HEADS, -1)
        q, k, v = heads.transpose(1, 2, 0, 3)
        scores = q @ k.transpose(0, 2, 1) / np.sqrt(q.shape[-1])
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = shares / shares.sum(-1, keepdims=True) @ v
        x = x + mixed.transpose(1, 0, 2).reshape(x.shape) @ self.out
        h = self.other_gain * normalised(x) @ self.up
        return x + 0.5 * h * (1 + np.tanh(0.79788 * (h + 0.044715 * h**3))) @ self.down


def loss_of(layers):
    def loss(x):
        for layer in layers:
            x = layer(x)
        return np.mean(x**2)

    return loss


def transformer_of_instances():
    blocks = [Block(WIDTH) for _ in range(DEPTH)]
    return loss_of(blocks), normal(TOKENS, WIDTH), [w for b in blocks for w in vars(b).values()]


def residual_network_of_closures():
    weights = []

    def make_block():
        gain, first, second = 1 + normal(WIDTH), normal(WIDTH, WIDTH), normal(WIDTH, WIDTH)
        bias = normal(WIDTH)
        weights.extend([gain, first, second, bias])
        return lambda x: x + np.tanh(np.maximum(gain * normalised(x) @ first + bias, 0) @ second)

    return loss_of([make_block() for _ in range(DEPTH)]), normal(TOKENS, WIDTH), weights


def rate(u):
    left, right, up, down = np.roll(u, 1, 0), np.roll(u, -1, 0), np.roll(u, 1, 1), np.roll(u, -1, 1)
    ux, uy = (right - left) / 2, (down - up) / 2
    viscosity = 0.1 + 0.01 * np.sqrt(ux**2 + uy**2 + 1e-3)
    return viscosity * (left + right + up + down - 4 * u) - u * (ux + uy) + np.sin(u)


def runge_kutta_stepper():
    def loss(u, dt=0.01):
        for _ in range(20):
            k1 = rate(u)
            k2 = rate(u + dt / 2 * k1)
            k3 = rate(u + dt / 2 * k2)
            k4 = rate(u + dt * k3)
            u = u + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return np.sum(u**2)

    return loss, normal(48, 48), None


PROGRAMS = {
    program.__name__: program
    for program in (transformer_of_instances, residual_network_of_closures, runge_kutta_stepper)
}


def measure(name):
    loss, x, weights = PROGRAMS[name]()
    gradient, times = pijit.value_and_grad(loss, weights=weights), []
    for _ in range(100):
        start = time.process_time()
        gradient(x)
        times.append(time.process_time() - start)
    print(f"{times[0]:5.1f} s, then {1000 * min(times):5.2f} ms", end="")


def main():
    for name in PROGRAMS:
        for label, skipped in (("subroutines", ""), ("inlined", "outlining")):
            with tempfile.TemporaryDirectory() as cache:
                settings = {"PIJIT_CACHE_DIR": cache, "PIJIT_SKIP": skipped}
                command = [sys.executable, __file__, name]
                found = subprocess.check_output(command, env=os.environ | settings, text=True)
            print(f"{name:30} {label:12} {found}")


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
