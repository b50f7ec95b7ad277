"""Rules for random draws, by NumPy's own compiled distributions or by those of the runtime."""

from __future__ import annotations

from collections.abc import Sequence

from pijit import abi
from pijit.codegen.counted_loops import loop
from pijit.codegen.emitter import Emitter
from pijit.codegen.function import ArrayRef, Llvm, i64
from pijit.codegen.llvm import F64, I32, I64, PTR, VOID
from pijit.codegen.rules import rule
from pijit.ir.graph import Op
from pijit.ir.types import FLOAT, INT, Scalar

# The parameters of each Generator method, as their defaults or None.
DISTRIBUTIONS: dict[str, tuple[float | None, ...]] = {
    **dict.fromkeys(("random", "standard_normal", "standard_exponential", "standard_cauchy"), ()),
    **dict.fromkeys(
        ("normal", "uniform", "lognormal", "laplace", "logistic", "gumbel"), (0.0, 1.0)
    ),
    **dict.fromkeys(("exponential", "rayleigh", "poisson"), (1.0,)),
    **dict.fromkeys(("standard_gamma", "chisquare", "standard_t", "weibull"), (None,)),
    **dict.fromkeys(("pareto", "power", "geometric"), (None,)),
    **dict.fromkeys(("beta", "f", "vonmises", "wald"), (None, None)),
    "gamma": (None, 1.0),
    "triangular": (None, None, None),
}
_COUNTS = ("integers", "poisson", "geometric")
_FILLED = ("random", "standard_normal", "standard_exponential")
# What a RandomState draws in a way of its own, from which standard draw.
_LEGACY = {
    **dict.fromkeys(("standard_normal", "normal"), "pijit_legacy_normal"),
    **dict.fromkeys(("standard_exponential", "exponential"), "pijit_legacy_exponential"),
    "lognormal": "pijit_legacy_lognormal",
}
_SHARED = ("random", "uniform", "integers", "poisson", "laplace", "logistic", "gumbel")


def _is_legacy(op: Op) -> bool:
    return op.attrs.get("family") == "legacy"


def _symbol(name: str) -> str:
    return "random_standard_uniform" if name == "random" else f"random_{name}"


def _is_drawn(op: Op) -> bool:
    name, fills = op.attrs["name"], op.name == "draw_into"
    if op.attrs.get("family") == "python":
        return not fills
    if _is_legacy(op) and name not in (*_LEGACY, *_SHARED):
        return False
    given = [value.type for value in op.operands[2 if fills else 1 :]]
    drawn = Scalar((op.operands[0] if fills else op.result).dtype)
    if drawn != (INT if name in _COUNTS else FLOAT):
        return False
    if name == "integers":
        return given in ([INT], [INT, INT])
    wanted = DISTRIBUTIONS.get(name)
    if wanted is None or len(given) > len(wanted) or None in wanted[len(given) :]:
        return False
    return all(type in (INT, FLOAT) for type in given)


def _limits(emitter: Emitter, parameters: Sequence[Llvm]) -> tuple[Llvm, Llvm]:
    """The lowest integer that may be drawn, and how far above it the highest is."""
    low, high = (i64(0), *parameters)[-2:]
    return low, emitter.builder.sub(emitter.builder.sub(high, low), i64(1))


def _mask(emitter: Emitter, span: Llvm) -> Llvm:
    """Every bit up to the highest that is set."""
    for shift in (1, 2, 4, 8, 16, 32):
        span = emitter.builder.or_(span, emitter.builder.lshr(span, i64(shift)))
    return span


def _legacy_sample(emitter: Emitter, name: str, state: Llvm, given: Sequence[Llvm]) -> Llvm:
    function, builder = emitter.function, emitter.builder
    if name == "lognormal" or not given:
        return function.invoke(_LEGACY[name], F64, state, *given, region="random")
    scaled = builder.fmul(given[-1], function.invoke(_LEGACY[name], F64, state, region="random"))
    return builder.fadd(given[0], scaled) if name == "normal" else scaled


def _sample(emitter: Emitter, op: Op, state: Llvm, parameters: Sequence[Llvm]) -> Llvm:
    function, builder, name = emitter.function, emitter.builder, op.attrs["name"]
    if name == "integers":
        # A Generator rejects by multiplying, where a RandomState masks.
        low, span = _limits(emitter, parameters)
        mask = _mask(emitter, span) if _is_legacy(op) else 0
        arguments = state, low, span, mask, I32(int(_is_legacy(op)))
        return function.invoke("random_bounded_uint64", I64, *arguments, region="random")
    given = [builder.sitofp(value, F64) if value.type == I64 else value for value in parameters]
    given += [F64(default or 0.0) for default in DISTRIBUTIONS[name][len(given) :]]
    if _is_legacy(op) and name in _LEGACY:
        return _legacy_sample(emitter, name, state, given)
    if name == "uniform":
        given[1] = builder.fsub(given[1], given[0])
    result = I64 if name in _COUNTS else F64
    return function.invoke(_symbol(name), result, state, *given, region="random")


def _stream(emitter: Emitter, op: Op, generator: Llvm) -> Llvm:
    """The state of a generator, whose lock is then held."""
    function, builder = emitter.function, emitter.builder
    fields = (function.offset(function.call, at) for at in (abi.CALL_GENERATOR, abi.CALL_STREAM))
    held, state = (function.load(PTR, field, "call.stream") for field in fields)
    arguments = function.call, generator, int(_is_legacy(op))
    return function.unless(
        builder.icmp_unsigned("!=", held, generator),
        state,
        lambda: emitter.checked(function.invoke("pijit_stream", PTR, *arguments, region="shared")),
    )


@rule("draw", accepts=_is_drawn)
def _draw(emitter: Emitter, op: Op, generator: Llvm, *parameters: Llvm) -> Llvm:
    if op.attrs.get("family") == "python":
        routine = f"pijit_python_{op.attrs['name']}"
        result = I64 if op.result.type == INT else F64
        return emitter.function.invoke(routine, result, generator, *parameters, region="random")
    return _sample(emitter, op, _stream(emitter, op, generator), parameters)


@rule("draw_into", accepts=_is_drawn)
def _draw_into(emitter: Emitter, op: Op, target: ArrayRef, generator: Llvm, *given: Llvm) -> None:
    function, state = emitter.function, _stream(emitter, op, generator)
    count = function.product(target.sizes)
    emitter.spend(function.multiply(count, 16))
    if (name := op.attrs["name"]) in _FILLED and not (_is_legacy(op) and name in _LEGACY):
        function.invoke(f"{_symbol(name)}_fill", VOID, state, count, target.data)
    elif name == "integers":
        arguments = state, *_limits(emitter, given), count, I32(int(_is_legacy(op))), target.data
        function.invoke("random_bounded_uint64_fill", VOID, *arguments)
    else:
        with loop(function, 0, count) as position:
            place = function.offset(target.data, function.multiply(position, abi.WORD))
            function.store(_sample(emitter, op, state, given), place, target.region)
