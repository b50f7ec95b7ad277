"""Ops that draw from a random stream."""

from __future__ import annotations

import _random
from typing import TYPE_CHECKING, Any

import numpy as np

from pijit.ir.graph import Op
from pijit.ir.ops.table import Effect, Operands, Place, Row, define, gives
from pijit.ir.types import FLOAT, INT, NDArray

if TYPE_CHECKING:
    from pijit.ir.terms import Tangents, Term

# The draws that give integers.
COUNTING = (
    *("integers", "getrandbits", "poisson", "binomial", "negative_binomial", "geometric"),
    *("hypergeometric", "logseries", "zipf"),
)
# What a RandomState draws by a Generator's routines. The runtime has the rest.
SHARED = ("random", "uniform", "integers", "laplace", "logistic", "gumbel", "poisson", "triangular")


def _method(generator: Any, name: str, family: str = "") -> Any:
    if family == "python":
        return getattr(_random.Random, name).__get__(generator)
    return getattr(generator, "randint" if (family, name) == ("legacy", "integers") else name)


def _draw(generator: Any, *parameters: Any, **which: str) -> Any:
    return np.asarray(_method(generator, **which)(*parameters))[()]


def _draw_into(target: NDArray, generator: Any, *parameters: Any, **which: str) -> None:
    target[...] = _method(generator, **which)(*parameters, size=target.shape)


def _draw_tangent(f: Tangents, op: Op) -> Term | None:
    """The stream is held fixed, so a draw moves with its distribution's location and scale."""
    if op.name == "draw":
        return _moved(f, op.attrs["name"], f.wrap(op.result), op.operands[1:])
    target, _, *parameters = op.operands
    change = _moved(f, op.attrs["name"], f.wrap(target), parameters)
    f.do("assign", f.tangent_or_zero(target), change or f.number(0, target.dtype))
    return None


def _moved(f: Tangents, name: str, drawn: Term, parameters: Operands) -> Term | None:
    if not any(map(f.tangent, parameters)):
        return None
    values, tangents = [*map(f.wrap, parameters)], [*map(f.tangent_or_zero, parameters)]
    if name == "uniform":
        values[1], tangents[1] = values[1] - values[0], tangents[1] - tangents[0]
    elif name not in ("normal", "laplace", "logistic", "gumbel", "exponential", "rayleigh"):
        raise NotImplementedError
    f.check((values[-1] > 0).all(), "a random draw of scale zero has no derivative")
    if len(values) == 1:
        return tangents[0] * (drawn / values[0])
    return tangents[0] + tangents[1] * ((drawn - values[0]) / values[1])


define(
    # draw(generator, *parameters) is one value from the np.random.Generator method `name`, whose
    # parameters are valid. draw_into(target, generator, *parameters) fills a C-contiguous array,
    # and a parameter may be another of its shape.
    # With a `family`, the generator is a "legacy" RandomState or a "python" random.Random.
    Row(
        "draw",
        lambda _, attrs: (INT if attrs["name"] in COUNTING else FLOAT,),
        _draw,
        Effect.WRITES_HEAP,
        attrs=("name", "family"),
        writes=(Place.RANDOM,),
        derivative=_draw_tangent,
    ),
    Row(
        "draw_into",
        gives(),
        _draw_into,
        Effect.READS | Effect.WRITES | Effect.WRITES_HEAP,
        attrs=("name", "family"),
        writes=(Place.ELEMENTS, Place.RANDOM),
        derivative=_draw_tangent,
    ),
)
