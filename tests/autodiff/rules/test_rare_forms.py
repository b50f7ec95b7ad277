"""Forms of the rules that ordinary objectives seldom reach, against central differences."""

import types

import numpy as np
import pytest
import scipy.fft
import scipy.special as sp

import pijit

RNG = np.random.default_rng(3)
STACK, WEIGHTS = RNG.normal(size=(2, 4, 4)), RNG.normal(size=(2, 4))


def overlapping_copy(x):
    y = x * x
    y[::2] = y[1::2]
    return (y * WEIGHTS[0]).sum()


def lists_that_merge(x):
    first, second = [x * 2], [x * x]
    for _ in range(int(x[0] * 0) + 3):
        first.append(first[-1] * x)
        second.append(second[-1] + x)
        first, second = second, first
    return (first[-1] * second[-2]).sum()


def older_view(x, buffer=np.zeros(6)):  # noqa: B008
    part = buffer[1:5]
    part[:] = x * x
    return (buffer[:4] * x).sum()


def namespace(x):
    held = types.SimpleNamespace(value=x[0] * x[1], rest=x * x)
    return held.value * held.rest.sum()


FORMS = {
    "stack times vector": lambda x: ((STACK @ x) * WEIGHTS).sum(),
    "vector times stack": lambda x: ((x @ STACK) * WEIGHTS).sum(),
    "constant times stack": lambda x: ((WEIGHTS[0] @ (STACK * x)) * WEIGHTS).sum(),
    "stack times constant": lambda x: (((STACK * x) @ WEIGHTS[0]) * WEIGHTS).sum(),
    "sum of a broadcast": lambda x: np.broadcast_to(x, (3, 4)).sum() ** 2,
    "unwrap": lambda x: (np.unwrap(x * 9) ** 2).sum(),
    "padded transform": lambda x: (np.abs(scipy.fft.fft(x, 7)) ** 3).sum(),
    "cut transform": lambda x: (np.abs(scipy.fft.fft(x, 3)) ** 3).sum(),
    "inverse transform": lambda x: (np.abs(np.fft.ifft2(STACK[0] * x)) ** 3).sum(),
    "complex sign": lambda x: (np.sign(x + 1j * x[::-1] ** 2).real * WEIGHTS[0]).sum(),
    "copysign": lambda x: (np.copysign(x * x, x - 0.5) * WEIGHTS[0]).sum(),
    "powers of zero and one": lambda x: (x**0 * x**1 * x).sum(),
    "root as a power": lambda x: np.cos(np.power(x, 0.5) / np.sqrt(x + 1)).sum(),
    "over a root": lambda x: (x[::-1] / np.sqrt(x)).sum(),
    "cube root": lambda x: (np.cbrt(x) * x[::-1]).sum(),
    "incomplete beta": lambda x: sp.betainc(2.0, 3.0, x).sum(),
    "power of Box and Cox": lambda x: sp.boxcox(x + 1, x[::-1] - 0.4).sum(),
    "truncated inverse": lambda x: np.linalg.pinv(STACK[0] * x, 0.3).sum(),
    "overlapping copy": overlapping_copy,
    "lists that merge": lists_that_merge,
    "older view": older_view,
    "namespace": namespace,
}


@pytest.mark.parametrize("name", FORMS)
def test_both_modes_agree_with_differences(name, differences):
    function, x = FORMS[name], np.array([0.3, 0.8, 0.45, 0.6])
    wanted = differences(function, x)
    np.testing.assert_allclose(pijit.grad(function)(x), wanted, rtol=1e-5, atol=1e-7)
    _, tangent = pijit.jvp(function, (x,), (WEIGHTS[1],))
    np.testing.assert_allclose(tangent, wanted @ WEIGHTS[1], rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, x: rng.normal(x[0], x[1]),
        lambda rng, x: rng.uniform(x[0], x[1]),
        lambda rng, x: rng.exponential(x[0]) * x[1],
        lambda rng, x: rng.uniform(x[0], x[1], 3).prod(),
    ],
)
def test_a_draw_moves_with_its_location_and_scale(draw, differences):
    x = np.array([0.3, 0.8])
    wanted = differences(lambda x: draw(np.random.default_rng(0), x), x)
    found = pijit.grad(lambda x, rng: draw(rng, x))(x, np.random.default_rng(0))
    np.testing.assert_allclose(found, wanted, rtol=1e-5)


def test_the_digamma_of_a_complex_number_is_refused():
    with pytest.raises(pijit.GradientError, match="psi has no derivative"):
        pijit.grad(lambda x: sp.digamma(x + 1j).real.sum())(np.ones(2))
