"""A CPython or NumPy whose multiply-adds are fused, as on an Arm Mac, is seen and followed."""

from fractions import Fraction

import numpy as np
import pytest

import pijit
from pijit.driver.caching import artifacts
from pijit.ir import contraction


def fma(a, b, c):
    return float(Fraction(a) * Fraction(b) + Fraction(c))


class Fused(complex):
    """Multiplies as Clang compiles `a*c - b*d` and `a*d + b*c`."""

    def __mul__(self, other):
        (a, b), (c, d) = (self.real, self.imag), (other.real, other.imag)
        return complex(fma(a, c, -(b * d)), fma(a, d, b * c))


def test_the_probes_tell_the_roundings_apart():
    assert contraction.product_is_fused(Fused) and not contraction.product_is_plain(Fused)
    assert not contraction.arange_is_plain(
        lambda start, stop, step: np.array([fma(k, step, start) for k in range(99)])
    )
    assert not contraction.interp_is_plain(
        lambda x, xp, fp: np.array([fma((fp[1] - fp[0]) / xp[1], each, fp[0]) for each in x])
    )


@pytest.mark.parametrize("kind", [complex, np.complex128])
def test_a_fused_product_is_generated_as_one(monkeypatch, native_runs, kind):
    monkeypatch.setattr(contraction, "product_is_plain", lambda kind: False)
    monkeypatch.setattr(contraction, "product_is_fused", lambda kind: True)
    product = pijit.jit(lambda a, b: a * b, fullgraph=True)
    pairs = np.random.default_rng(0).random((20, 4)).view(complex).tolist()
    assert [product(kind(a), kind(b)) for a, b in pairs] == [Fused(a) * b for a, b in pairs]
    assert native_runs() == len(pairs)


@pytest.mark.parametrize(
    ("probe", "function"),
    [
        ("arange_is_plain", lambda x: np.arange(0.1, x.real, 0.1)),
        ("interp_is_plain", lambda x: np.interp(x.real, [0, 9], [0.3, 0.7])),
        ("quotient_is_plain", lambda x: x / (x + 0.3)),
    ],
)
def test_other_contracted_routines_are_called(monkeypatch, capsys, probe, function):
    for is_plain in (True, False):
        monkeypatch.setattr(contraction, probe, lambda _, is_plain=is_plain: is_plain)
        monkeypatch.setattr(artifacts, "_compiler", lambda is_plain=is_plain: f"{probe}{is_plain}")
        pijit.explain(function, 3.7 + 1j).show(ir=True)
        assert ("call_pure" in capsys.readouterr().out) != is_plain
    assert np.array_equal(pijit.jit(function)(3.7 + 1j), function(3.7 + 1j))
