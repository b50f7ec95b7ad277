"""Products, LAPACK and random draws, through NumPy's own routines."""

import threading

import numpy as np
import pytest

from pijit.ir.ops.draws import COUNTING
from pijit.ir.text import format_type
from pijit.ir.types import type_of_array
from pijit.library.random.draws import DISTRIBUTIONS


def on(native, op, *arrays):
    names = [f"%{n}" for n in range(len(arrays))]
    typed = (f"{n}: {format_type(type_of_array(a))}" for n, a in zip(names, arrays, strict=True))
    name, _, rest = op.partition(" ")
    run = native(f"b0({', '.join(typed)}):\n%r = {name} {', '.join(names)} {rest}\nreturn %r")
    assert not run.calls("pijit_call")
    return run


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128", "int64", "bool"])
@pytest.mark.parametrize(
    "shapes",
    [
        *[((5,), (5,)), ((40, 30), (30,)), ((30,), (30, 40)), ((2, 3, 9, 20), (2, 3, 20, 8))],
        *[
            ((2, 3, 4), (4, 2)),
            ((2, 2, 9, 20), (20, 8)),
            ((3, 30, 20), (20,)),
            ((3, 0), (0, 2)),
            ((0, 3), (3, 2)),
        ],
    ],
)
def test_matmul(native, dtype, shapes):
    generator = np.random.default_rng(0)
    left, right = (generator.integers(-3, 4, (*s[:-1], 2 * s[-1])).astype(dtype) for s in shapes)
    left, right = left[..., ::2].copy(), right[..., ::-2]
    (found,) = on(native, "matmul", left, right)(left, right)
    assert type(found) is type(left @ right)
    np.testing.assert_array_equal(found, left @ right, strict=True)


def test_matmul_warns(native):
    big = np.full((3, 3), 1e200)
    on(native, "matmul {errors='warn'}", big, big).agrees(big, big)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("name", ["inv", "det", "cholesky", "solve", "solve columns"])
def test_linalg(native, dtype, name):
    matrix = np.array([[4, 1, 0], [2, 5, 1], [0, 3, 6]], dtype).T
    more = {"solve": [matrix[:, 0].copy()], "solve columns": [matrix[:, :2].copy()]}.get(name, [])
    run = on(native, f"linalg {{name='{name.split()[0]}'}} else DOMAIN s0()", matrix, *more)
    run.agrees(matrix, *more)
    run.agrees(np.zeros_like(matrix), *more)


SPECIAL = {"binomial": "40, 0.25", "hypergeometric": "5, 7, 4", "negative_binomial": "1.5, 0.25"}
SPECIAL |= {"geometric": "0.25", "logseries": "0.25"}
DRAWS = [
    *(
        (name, SPECIAL.get(name, ", ".join(["1.5", "2.25", "3.0"][: len(distribution.parameters)])))
        for name, distribution in DISTRIBUTIONS.items()
    ),
    *(("integers", limits) for limits in ("0, 1", "0, 7", "-5, 4294967291", "-9, 9000000000000")),
]


def test_draws_follow_the_generator_s_own_stream(native):
    lines = ["b0(%g: object, %h: object):"]
    for n, (name, parameters) in enumerate(DRAWS):
        dtype = "int64" if name in COUNTING else "float64"
        rest = f"{', ' * bool(parameters)}{parameters} {{name='{name}'}}"
        lines += [f"%x{n}: {dtype} = draw %{'gh'[n % 2]}{rest}"]
        lines += [f"%a{n} = empty 3 {{dtype={dtype}}}", f"draw_into %a{n}, %g{rest}"]
    lines += ["return " + ", ".join(f"%x{n}, %a{n}" for n in range(len(DRAWS)))]
    run = native("\n".join(lines))
    assert not run.calls("pijit_call")
    bits = np.random.MT19937(2)
    run.agrees(np.random.default_rng(1), np.random.Generator(np.random.Philox(3)))
    run.agrees(np.random.Generator(bits), np.random.Generator(bits))


def test_a_draw_waits_for_the_lock_and_gives_it_back(native):
    run = native("b0(%g: object):\n%x = draw %g {name='random'}\nreturn %x")
    generator, drawn = np.random.default_rng(0), []
    thread = threading.Thread(target=lambda: drawn.extend(run(generator)))
    with generator.bit_generator.lock:
        thread.start()
        first = np.random.default_rng(0).random()
        thread.join(0.05)
        assert not drawn
    thread.join()
    assert drawn == [first] and generator.bit_generator.lock.acquire(blocking=False)
