"""The shapes that the compiler infers, against NumPy on every size that the symbols may have."""

import itertools

import numpy as np
import pytest

import pijit

SIZES = range(26)
DECLARATIONS = [
    ({"min": 2, "divisor": 4, "remainder": 2}, {"min": 3, "max": 15, "divisor": 6, "remainder": 3}),
    ({"min": 2, "max": 9}, {"min": 2, "divisor": 2}),
]

CASES = {
    "broadcast": lambda x, y: x[:, None] < y,
    "reshape": lambda x, y: np.outer(x, y).reshape(-1),
    "reshape to a known size": lambda x, y: np.outer(x, y).reshape(2, -1),
    "slices": lambda x, y: np.outer(x[1::3], y[-2::-2]),
    "clamped slices": lambda x, y: np.outer(x[3:7], y[-5:]),
    "slice by a size": lambda x, y: x[len(y) // 2 :: 2],
    "concatenate": lambda x, y: np.concatenate([x, y, x[1:]]),
    "stack": lambda x, y: np.stack([x, x + 1], -1),
    "tile": lambda x, y: np.tile(x, (len(y), 3)),
    "repeat": lambda x, y: np.repeat(y, 2),
    "pad": lambda x, y: np.pad(x, (len(y), 1)),
    "reduce": lambda x, y: np.outer(x, y).sum(-1, keepdims=True),
    "matmul": lambda x, y: np.outer(x, y) @ np.outer(y, x[1:]),
    "gather": lambda x, y: np.outer(x, x)[y.astype(int) % 2],
    "mask": lambda x, y: np.outer(x, y)[x % 3 < 2],
    "arithmetic": lambda x, y: np.zeros((len(x) // len(y), len(x) % len(y), min(len(x), len(y)))),
    "a shape in an array": lambda x, y: np.zeros(tuple(np.array([len(x), len(y)]) * 2)),
}


def holds(size, number):
    if isinstance(size, int):
        return number == size
    is_inside = size.min <= number and (size.max is None or number <= size.max)
    return is_inside and number % size.divisor == size.remainder


@pytest.mark.parametrize("declared", DECLARATIONS, ids=["divisors", "ranges"])
@pytest.mark.parametrize("case", CASES)
def test_an_inferred_shape_holds_for_every_size(case, declared):
    function = CASES[case]
    m, n = (pijit.Symbol(name, **rules) for name, rules in zip("mn", declared, strict=True))
    allowed = [[size for size in SIZES if holds(symbol, size)] for symbol in (m, n)]
    calls = [[*map(np.arange, map(float, sizes))] for sizes in itertools.product(*allowed)]
    compiled = pijit.jit(function, fullgraph=True, shapes={"x": (m,), "y": (n,)})
    # The smallest sizes teach the compiler which slices can be cut short.
    (inferred,) = pijit.explain(compiled, *calls[0]).output_shapes
    for arguments in calls:
        pairs = zip(inferred, function(*arguments).shape, strict=True)
        assert all(holds(*pair) for pair in pairs), (inferred, [*map(len, arguments)])
