"""Random array programs, with views, writes and reductions, mean the same once they are fused."""

import random

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pijit.ir.evaluator import Exited

SIZES = [1, 2, 3, 3, 4, 6, 9, 17, 20, 40]
LARGE = [150, 260]


class Program:
    """Draws steps while it runs them on real arrays, so that each is valid. A step is a function
    of the list of arrays so far, to which its result is added."""

    def __init__(self, rng, arguments):
        self.rng, self.steps = rng, []
        self.arrays = [argument.copy() for argument in arguments]

    def pick(self):
        last = len(self.arrays) - 1
        return max(self.rng.randint(0, last), self.rng.randint(0, last))

    def cut(self, size, length):
        step = self.rng.choice([s for s in (1, 1, 1, -1, 2, 3) if abs(s) * (length - 1) < size])
        start = self.rng.randrange(size - abs(step) * (length - 1))
        stop = start + abs(step) * (length - 1)
        return (
            slice(start, stop + 1, step)
            if step > 0
            else slice(stop, start - 1 if start else None, -1)
        )

    def like(self, shape):
        """A view, of some array, that broadcasts to a shape."""
        for _ in range(8):
            n = self.pick()
            flip = self.rng.random() < 0.2
            theirs = self.arrays[n].shape[:: -1 if flip else 1]
            if len(theirs) <= len(shape):
                pairs = list(zip(theirs, shape[len(shape) - len(theirs) :], strict=True))
                key = tuple(self.cut(m, k if m >= k else 1) for m, k in pairs)
                if self.arrays[n].shape == shape and self.rng.random() < 0.6:
                    return lambda a: a[n]
                return lambda a: (a[n].T if flip else a[n])[key]
        return lambda a: 3

    def view(self, n, shape):
        key = tuple(self.cut(m, self.rng.choice([m, max(m - 1, 1), (m + 1) // 2])) for m in shape)
        return lambda a: a[n][key]

    def row(self, n, shape):
        axis = self.rng.randrange(len(shape))
        key = (slice(None),) * axis + (self.rng.randrange(shape[axis]) if len(shape) > 1 else None,)
        return lambda a: a[n][key]

    def binary(self, n, shape):
        function, other = self.rng.choice([np.add, np.subtract, np.maximum]), self.like(shape)
        return lambda a: function(a[n], other(a))

    def costly(self, n, shape):
        other = self.like(shape)
        return lambda a: np.where(a[n] > 0, a[n] // (other(a) % 5), a[n] * 3 % 7)

    def outer(self, n, shape):
        other = self.like(shape[-1:])
        return (lambda a: a[n][..., None] - other(a)) if len(shape) < 3 else self.binary(n, shape)

    def reduce(self, n, shape):
        function = self.rng.choice([np.sum, np.sum, np.max, np.argmax])
        axis = self.rng.choice([None, -1, *range(len(shape))])
        if axis is None:
            return lambda a: a[n] - function(a[n])
        keeps = len(shape) == 1 or self.rng.random() < 0.5
        return lambda a: function(a[n], axis, keepdims=keeps)

    def rearrange(self, n, shape):
        axis, shift = self.rng.randrange(len(shape)), self.rng.randint(-2, 2)
        return self.rng.choice(
            [
                lambda a: np.roll(a[n], shift, axis),
                lambda a: np.concatenate([a[n], -a[n]], axis),
                lambda a: np.cumsum(a[n], axis),
                lambda a: a[n][np.abs(a[n][(..., *[0] * (len(shape) - 1))]).astype(int) % shape[0]],
                lambda a: a[n].T,
                lambda a: a[n].copy().reshape(-1),
            ]
        )

    def product(self, n, shape):
        other = self.like(shape[-1:])
        return lambda a: np.atleast_1d(
            a[n] % 9 @ (a[n][(0,) * (len(shape) - 1)] % 3 + other(a) % 3)
        )

    def write(self, n, shape):
        target = self.rng.choice([self.view, self.row, lambda *_: lambda a: a[n]])(n, shape)
        source, adds = self.like(target(self.arrays).shape), self.rng.random() < 0.6

        def step(a):
            target(a)[...] = target(a) + source(a) if adds else source(a)
            return a[n]

        return step

    def grow(self):
        kinds = "view row binary binary binary costly costly outer reduce reduce rearrange product"
        n = self.pick()
        step = getattr(self, self.rng.choice([*kinds.split(), "write", "write"]))(
            n, self.arrays[n].shape
        )
        with np.errstate(all="ignore"):
            self.arrays.append(step(self.arrays))
        self.steps.append(step)
        return self.arrays[-1].size < 400_000 and self.arrays[-1].ndim < 4


def draw(seed):
    rng = random.Random(seed)
    sizes = [rng.choice(SIZES + LARGE * 3 * (seed % 3 == 0)) for _ in range(2)]
    memory = np.random.default_rng(seed).integers(-9, 10, (3, *sizes))
    arguments = [memory[0], memory[rng.choice([0, 1, 1])][::-1], memory[2, 0]]
    program = Program(rng, arguments)
    for _ in range(rng.randint(2, 9)):
        if not program.grow():
            break
    returned = sorted({len(program.arrays) - 1, program.pick(), program.pick()})

    def function(*arrays):
        arrays = list(arrays)
        for step in program.steps:
            arrays.append(step(arrays))
        return tuple(arrays[n] for n in returned)

    return function, arguments


@settings(max_examples=settings().max_examples // 3)
@given(seed=st.integers(0, 1 << 30), dynamic=st.booleans())
def test_fusion_keeps_the_meaning(fuse, seed, dynamic):
    function, arguments = draw(seed)
    fused = fuse(function, *arguments, dynamic=dynamic)
    # An unknown size that turns out to be 1 may be meant to broadcast, which is a side exit.
    with np.errstate(all="ignore"):
        assume(not dynamic or not isinstance(fused(*(x.copy() for x in arguments)), Exited))
    fused.check(*arguments)
