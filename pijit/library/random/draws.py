"""Draws from the random streams of NumPy and Python, which end up exactly where they would have."""

from __future__ import annotations

import _random
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pijit.ir.ops.draws import COUNTING, SHARED
from pijit.ir.types import FLOAT, INT
from pijit.library.coercion import (
    as_number,
    as_shape,
    as_tuple,
    emit,
    expect,
    is_number,
    only_if,
    python_number,
    quietly,
    static_bool,
)
from pijit.library.composite.shared import (
    cast,
    common_size,
    indices_in,
    integer,
    is_real,
    laid_out,
    of_rank,
    stretched,
    with_axes,
)
from pijit.library.operand_types import Tensor, class_of
from pijit.library.protocol import Context, Unsupported
from pijit.library.random.streams import is_legacy, legacy_rounds_alike, object_of, twister_is_known
from pijit.library.registry import Rule, apply, invoke, rule
from pijit.library.unpatched_numpy import np
from pijit.records import dataclass

# Well inside NumPy's own limits, so that anything doubtful is left to it.
_LARGEST_RATE = 1e18
_LARGEST_URN = 10**9
_PROBABILITY_SLACK = 1e-8
# Above this mean a RandomState draws a binomial by another method.
_LARGEST_INVERTED = 30
# With a smaller chance, a RandomState's count might not fit in 32 bits.
_RAREST = 1e-7
# It has 32 bits on Windows.
_LONG, _LARGEST_LONG = np.dtype("long"), 2 * 10**9


@dataclass(frozen=True)
class Distribution:
    """A method's parameters with their defaults, None where there is none, and when it is valid.

    The parameters that are `counts` are integers, and the others floats.
    """

    parameters: dict[str, float | None]
    valid: Callable[..., Any] = lambda *parameters: True
    counts: tuple[str, ...] = ()


def _unsigned(*parameters: Any) -> Any:
    """Whether the last one, a scale, has no sign. NumPy takes -0.0 for negative."""
    return ~np.signbit(parameters[-1])


def _positive(*parameters: Any) -> Any:
    return functools.reduce(np.logical_and, [parameter > 0 for parameter in parameters])


def _is_binomial(n: Any, p: Any) -> Any:
    return (n >= 0) & (p >= 0) & (p <= 1)


def _is_negative_binomial(n: Any, p: Any) -> Any:
    return (n > 0) & (p > 0) & (p <= 1) & ((1 - p) / p * (n + 10 * np.sqrt(n)) < _LARGEST_RATE)


def _is_urn(good: Any, bad: Any, taken: Any) -> Any:
    fits = (good >= 0) & (bad >= 0) & (good < _LARGEST_URN) & (bad < _LARGEST_URN)
    return fits & (taken >= 0) & (taken <= good + bad)


_LOCATED = Distribution({"loc": 0.0, "scale": 1.0}, _unsigned)
_SCALED = Distribution({"scale": 1.0}, _unsigned)

DISTRIBUTIONS = {
    **dict.fromkeys(("random", "standard_normal", "standard_exponential"), Distribution({})),
    **dict.fromkeys(("normal", "laplace", "logistic", "gumbel"), _LOCATED),
    **dict.fromkeys(("exponential", "rayleigh"), _SCALED),
    **dict.fromkeys(("weibull", "pareto", "power"), Distribution({"a": None}, _positive)),
    **dict.fromkeys(("chisquare", "standard_t"), Distribution({"df": None}, _positive)),
    "standard_cauchy": Distribution({}),
    "lognormal": Distribution({"mean": 0.0, "sigma": 1.0}, _unsigned),
    "uniform": Distribution(
        {"low": 0.0, "high": 1.0}, lambda low, high: _unsigned(high - low) & np.isfinite(high - low)
    ),
    "poisson": Distribution({"lam": 1.0}, lambda lam: (lam >= 0) & (lam < _LARGEST_RATE)),
    "standard_gamma": Distribution({"shape": None}, _positive),
    "gamma": Distribution({"shape": None, "scale": 1.0}, _positive),
    "beta": Distribution({"a": None, "b": None}, _positive),
    "wald": Distribution({"mean": None, "scale": None}, _positive),
    "vonmises": Distribution({"mu": None, "kappa": None}, _unsigned),
    "f": Distribution({"dfnum": None, "dfden": None}, _positive),
    "noncentral_chisquare": Distribution({"df": None, "nonc": None}, _positive),
    "noncentral_f": Distribution({"dfnum": None, "dfden": None, "nonc": None}, _positive),
    "triangular": Distribution(
        {"left": None, "mode": None, "right": None},
        lambda left, mode, right: (left <= mode) & (mode <= right) & (left < right),
    ),
    "binomial": Distribution({"n": None, "p": None}, _is_binomial, ("n",)),
    "negative_binomial": Distribution({"n": None, "p": None}, _is_negative_binomial),
    "geometric": Distribution({"p": None}, lambda p: (p > 0) & (p <= 1)),
    "logseries": Distribution({"p": None}, lambda p: (p > 0) & (p < 1)),
    "zipf": Distribution({"a": None}, lambda a: a > 1),
    "hypergeometric": Distribution(
        {"ngood": None, "nbad": None, "nsample": None}, _is_urn, ("ngood", "nbad", "nsample")
    ),
}

_ALIKE = """random standard_normal standard_exponential normal laplace logistic gumbel exponential
    lognormal poisson triangular standard_gamma gamma chisquare standard_t f standard_cauchy weibull
    pareto power rayleigh wald"""
LEGACY_DISTRIBUTIONS = {
    **{name: DISTRIBUTIONS[name] for name in _ALIKE.split()},
    "uniform": replace(DISTRIBUTIONS["uniform"], valid=lambda low, high: np.isfinite(high - low)),
    "beta": replace(
        DISTRIBUTIONS["beta"], valid=lambda a, b: _positive(a, b) & ((a > 1) | (b > 1))
    ),
    "geometric": replace(DISTRIBUTIONS["geometric"], valid=lambda p: (p > _RAREST) & (p <= 1)),
    "negative_binomial": replace(
        DISTRIBUTIONS["negative_binomial"],
        valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1) & ((n + 1) * _RAREST < p),
    ),
    **{
        name: replace(DISTRIBUTIONS[name], valid=lambda df, *rest: (df > 1) & _positive(*rest))
        for name in ("noncentral_chisquare", "noncentral_f")
    },
    "binomial": replace(
        DISTRIBUTIONS["binomial"],
        valid=lambda n, p: _is_binomial(n, p) & (np.minimum(p, 1 - p) * n <= _LARGEST_INVERTED),
    ),
}

# With arrays for parameters, these are a standard draw that is then scaled and shifted. They use
# bare ops, since no check may follow a draw.
_RESCALED: dict[str, tuple[str, Callable[..., Any]]] = {
    "normal": (
        "standard_normal",
        lambda op, x, loc, scale: op("add", loc, op("multiply", scale, x)),
    ),
    "uniform": (
        "random",
        lambda op, x, low, high: op("add", low, op("multiply", op("subtract", high, low), x)),
    ),
    "exponential": ("standard_exponential", lambda op, x, scale: op("multiply", scale, x)),
}


@functools.cache
def _rescaling_is_exact() -> bool:
    """It is not where NumPy was compiled with fused multiply-adds."""
    ours = 0.3 + 0.7 * np.random.default_rng(0).standard_normal(64)
    return bool((ours == np.random.default_rng(0).normal(0.3, 0.7, 64)).all())


def _expect_long(context: Context, name: str, parameters: Sequence[Any]) -> None:
    """A RandomState counts in C's `long`. Near the ends of a narrow one, NumPy raises."""
    if name in COUNTING and INT.dtype != _LONG:
        for parameter in parameters:
            expect(context, (parameter >= -_LARGEST_LONG) & (parameter <= _LARGEST_LONG))


def _draw(context: Context, generator: Any, name: str, size: Any, *parameters: Any) -> Any:
    """One NumPy scalar, or an array of this size."""
    stream, family = object_of(generator), {"family": "legacy"} if is_legacy(generator) else {}
    if family:
        only_if(name in SHARED or legacy_rounds_alike(), "this NumPy's rounding")
        _expect_long(context, name, parameters)
    if size is None:
        return emit(context, "draw", stream, *parameters, name=name, **family)
    sizes = as_shape(context, size)
    only_if(sizes, "an array with no axes")
    dtype = (INT if name in COUNTING else FLOAT).dtype
    result = emit(context, "empty", *sizes, dtype=dtype)
    emit(context, "draw_into", result, stream, *parameters, name=name, **family)
    return cast(result, _LONG) if family and name in COUNTING else result


def _as_python(context: Context, drawn: Any) -> Any:
    return drawn if isinstance(drawn, Tensor) else python_number(context, drawn.value)


def _parameter(context: Context, operand: Any) -> Any:
    if is_number(operand):
        only_if(is_real(as_number(context, operand)), "a complex parameter")
        return apply(context, np.float64, operand)
    array = with_axes(context, operand)
    only_if(is_real(array), "a complex parameter")
    return cast(array, FLOAT.dtype)


def _count(context: Context, operand: Any) -> Any:
    if is_number(operand):
        return apply(context, np.int64, integer(context, operand))
    return indices_in(context, with_axes(context, operand))


def _broadcast(
    context: Context, generator: Any, name: str, size: Any, parameters: list[Any]
) -> Any:
    """A draw for each element of parameters that are arrays."""
    shapes = [parameter.shape for parameter in parameters if isinstance(parameter, Tensor)]
    size = max(shapes, key=len) if size is None else [integer(context, n) for n in as_tuple(size)]
    # Every check must come before the draw, so the parameters are stretched first.
    parameters = [
        stretched(context, parameter, size) if isinstance(parameter, Tensor) else parameter
        for parameter in parameters
    ]
    if name not in _RESCALED:
        return _draw(context, generator, name, size, *map(laid_out, parameters))
    only_if(_rescaling_is_exact(), "parameters that are arrays")
    standard, rescale = _RESCALED[name]
    draws = _draw(context, generator, standard, size)
    return laid_out(rescale(functools.partial(emit, context), draws, *parameters))


def _distribution_rule(name: str, distribution: Distribution) -> Rule:
    kind, missing = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    defaults = {key: missing if x is None else x for key, x in distribution.parameters.items()}
    signature = inspect.Signature(
        [inspect.Parameter(key, kind, default=x) for key, x in {**defaults, "size": None}.items()]
    )

    def draw(context: Context, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError:
            raise Unsupported("these arguments have no generated form") from None
        bound.apply_defaults()
        size = bound.arguments.pop("size")
        parameters = [
            (_count if key in distribution.counts else _parameter)(context, operand)
            for key, operand in bound.arguments.items()
        ]
        with quietly(context):
            expect(context, distribution.valid(*parameters))
        if any(isinstance(parameter, Tensor) for parameter in parameters):
            return _broadcast(context, generator, name, size, parameters)
        return _as_python(context, _draw(context, generator, name, size, *parameters))

    return draw


def integers(
    context: Context,
    generator: Any,
    low: Any,
    high: Any = None,
    size: Any = None,
    *,
    endpoint: Any = False,
) -> Any:
    low, high = (integer(context, bound) for bound in ((0, low) if high is None else (low, high)))
    high = high + 1 if static_bool(context, endpoint) else high
    only_if(as_number(context, high).dtype == INT.dtype, "a bound past int64")
    expect(context, low < high)
    return _draw(context, generator, "integers", size, low, high)


def randint(context: Context, generator: Any, low: Any, high: Any = None, size: Any = None) -> Any:
    return _as_python(context, integers(context, generator, low, high, size))


def _by_sizes(name: str, context: Context, generator: Any, /, *sizes: Any) -> Any:
    return _as_python(context, _draw(context, generator, name, sizes or None))


def _weighted(context: Context, generator: Any, count: Any, size: Any, p: Any) -> Any:
    """Positions drawn with these probabilities, by inverting their running total."""
    chances = of_rank(context, p, 1)
    only_if(chances.dtype == FLOAT.dtype, "probabilities in single precision")
    common_size(context, chances.shape[0], count)
    with quietly(context):
        expect(context, (chances >= 0).all() & (abs(chances.sum() - 1) < _PROBABILITY_SLACK))
        running = chances.cumsum()
        running = running / running[count - 1]
    uniform = _draw(context, generator, "random", size)
    return emit(context, "searchsorted", running, uniform, side="right")


def choice(
    context: Context, generator: Any, a: Any, size: Any = None, replace: Any = True, p: Any = None
) -> Any:
    only_if(static_bool(context, replace), "a choice without replacement")
    population = None if is_number(a) else with_axes(context, a)
    count = integer(context, a) if population is None else population.shape[0]
    only_if(population is None or population.ndim == 1 or size is not None, "one row as a view")
    only_if(population is None or population.ndim == 1 or not is_legacy(generator), "many axes")
    expect(context, count > 0)
    if p is None:
        chosen = _draw(context, generator, "integers", size, 0, count)
    else:
        chosen = _weighted(context, generator, count, size, p)
    if population is None:
        is_narrowed = isinstance(chosen, Tensor) and is_legacy(generator)
        return _as_python(context, cast(chosen, _LONG) if is_narrowed else chosen)
    return emit(context, "load" if size is None else "gather", population, chosen)


def _of_class(
    owner: str, body: Rule, context: Context, generator: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """The two kinds of stream share rules, but neither takes the other's methods."""
    only_if(class_of(generator) is getattr(np.random, owner), "a stream of another class")
    return invoke(body, context, (generator, *args), kwargs)


def _register(owner: str, distributions: dict[str, Distribution], **others: Rule) -> None:
    bodies = {name: _distribution_rule(name, each) for name, each in distributions.items()}
    for name, body in (bodies | others).items():
        rule(f"{owner}.{name}")(functools.partial(_of_class, owner, body))


_register("Generator", DISTRIBUTIONS, integers=integers, choice=choice)
_register(
    "RandomState",
    LEGACY_DISTRIBUTIONS,
    randint=randint,
    choice=choice,
    random_sample=_distribution_rule("random", DISTRIBUTIONS["random"]),
    rand=functools.partial(_by_sizes, "random"),
    randn=functools.partial(_by_sizes, "standard_normal"),
)


def _python_draw(context: Context, generator: Any, name: str, *parameters: Any) -> Any:
    only_if(issubclass(class_of(generator) or object, _random.Random), "a stream of another class")
    only_if(twister_is_known(), "this Python's Random")
    drawn = emit(context, "draw", object_of(generator), *parameters, name=name, family="python")
    return _as_python(context, drawn)


@rule(_random.Random.random)
def _python_random(context: Context, generator: Any, /) -> Any:
    return _python_draw(context, generator, "random")


@rule(_random.Random.getrandbits)
def _python_bits(context: Context, generator: Any, k: Any, /) -> Any:
    bits = integer(context, k)
    expect(context, (bits > 0) & (bits < 64))
    return _python_draw(context, generator, "getrandbits", bits)
