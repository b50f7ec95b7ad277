"""Rules for random draws, by NumPy's own compiled distributions or by those of the runtime.

A draw names one of the distributions of `library/random/draws.py`, and has all its parameters.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pijit import abi
from pijit.codegen.counted_loops import loop
from pijit.codegen.emitter import Emitter
from pijit.codegen.function import ArrayRef, Llvm, i64
from pijit.codegen.llvm import F64, I32, I64, PTR, VOID
from pijit.codegen.rules import rule
from pijit.ir.graph import Op
from pijit.ir.ops.draws import COUNTING, SHARED
from pijit.ir.types import FLOAT, INT, Array

_FILLED = ("random", "standard_normal", "standard_exponential")
# How many of the first parameters are integers.
_COUNTS = {"integers": 2, "binomial": 1, "hypergeometric": 3}


def _is_legacy(op: Op) -> bool:
    return op.attrs.get("family") == "legacy"


def _symbol(name: str) -> str:
    return "random_standard_uniform" if name == "random" else f"random_{name}"


def _is_drawn(op: Op) -> bool:
    """Whether the parameters have the types that the routine takes."""
    parameters = op.operands[2:] if op.name == "draw_into" else op.operands[1:]
    counts = _COUNTS.get(op.attrs["name"], 0)
    is_typed = all(
        v.dtype == (INT if n < counts else FLOAT).dtype for n, v in enumerate(parameters)
    )
    arrays = [value.type for value in parameters if isinstance(value.type, Array)]
    are_flat = all(array.is_packed_as(range(array.ndim)) for array in arrays)
    return op.attrs.get("family") == "python" or (is_typed and are_flat)


def _limits(emitter: Emitter, parameters: Sequence[Llvm]) -> tuple[Llvm, Llvm]:
    """The lowest integer that may be drawn, and how far above it the highest is."""
    low, high = parameters
    return low, emitter.builder.sub(emitter.builder.sub(high, low), i64(1))


def _mask(emitter: Emitter, span: Llvm) -> Llvm:
    """Every bit up to the highest that is set."""
    for shift in (1, 2, 4, 8, 16, 32):
        span = emitter.builder.or_(span, emitter.builder.lshr(span, i64(shift)))
    return span


def _sample(emitter: Emitter, op: Op, state: Llvm, parameters: Sequence[Llvm]) -> Llvm:
    function, builder, name = emitter.function, emitter.builder, op.attrs["name"]
    if name == "integers":
        # A Generator rejects by multiplying, where a RandomState masks.
        low, span = _limits(emitter, parameters)
        mask = _mask(emitter, span) if _is_legacy(op) else 0
        arguments = state, low, span, mask, I32(int(_is_legacy(op)))
        return function.invoke("random_bounded_uint64", I64, *arguments, region="random")
    result = I64 if name in COUNTING else F64
    if _is_legacy(op) and name == "negative_binomial":
        rate = function.invoke("pijit_legacy_gamma_rate", F64, state, *parameters, region="random")
        return function.invoke(_symbol("poisson"), result, state, rate, region="random")
    if _is_legacy(op) and name not in SHARED:
        return function.invoke(f"pijit_legacy_{name}", result, state, *parameters, region="random")
    if name == "binomial":
        setup = function.invoke("pijit_binomial_setup", PTR, region="random")
        parameters = parameters[1], parameters[0], setup
    if name == "uniform":
        low, high = parameters
        parameters = low, builder.fsub(high, low)
    return function.invoke(_symbol(name), result, state, *parameters, region="random")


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
def _draw_into(emitter: Emitter, op: Op, target: ArrayRef, generator: Llvm, *given: Any) -> None:
    function, state = emitter.function, _stream(emitter, op, generator)
    count = function.product(target.sizes)
    emitter.spend(function.multiply(count, 16))
    if (name := op.attrs["name"]) in _FILLED and (name in SHARED or not _is_legacy(op)):
        function.invoke(f"{_symbol(name)}_fill", VOID, state, count, target.data)
    elif name == "integers":
        arguments = state, *_limits(emitter, given), count, I32(int(_is_legacy(op))), target.data
        function.invoke("random_bounded_uint64_fill", VOID, *arguments)
    else:
        with loop(function, 0, count) as position:
            at = function.multiply(position, abi.WORD)
            parameters = [
                function.load_scalar(each.type.dtype, function.offset(each.data, at), each.region)
                if isinstance(each, ArrayRef)
                else each
                for each in given
            ]
            drawn = _sample(emitter, op, state, parameters)
            function.store(drawn, function.offset(target.data, at), target.region)
