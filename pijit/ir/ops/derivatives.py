"""Ops that mark what is to be differentiated. `pijit.autodiff` replaces them all with other ops.

%r = derive                       opens a region
%x = watch %x0, %r [, %tangent]   an input of the region
%t... = push %r, %output...       closes it, and gives the outputs' tangents
%e = derived %r, %output...       closes it, for any number of the next three ops
%g..., %env = pull %e, %x..., %cotangent...      gives the cotangents of `count` inputs
%block... = jacobian %e, %x..., %output...       for each output, its derivative by each input
%pullback = suspend %e, %x...     an object that does the same after the graph has returned
"""

from __future__ import annotations

from typing import Any, NoReturn

from pijit.errors import CompilerError, GradientError, Location, Reason
from pijit.ir.graph import Op, Value
from pijit.ir.ops.table import Attrs, Effect, NoRule, Operands, Row, Size, define, gives, sizes_of
from pijit.ir.types import INT, OBJECT, Array, Type, fresh

# A graph that has none of these has no derivative to expand.
MARKS = ("derive", "stop_gradient", "derived_as", "custom")


def raise_if_underivable(
    reason: Reason, where: Location | None, detail: str, error: BaseException | None
) -> None:
    """CPython cannot take over from an op that was made for a derivative."""
    if reason is Reason.DERIVATIVE:
        raise error or GradientError(f"{where}: {detail}")


def packed(type: Type) -> Type:
    """The type of a new value that has this one's dtype, sizes and order."""
    return fresh(type.dtype, type.shape, type.order) if isinstance(type, Array) else type


def custom_parts(op: Op) -> tuple[Operands, Operands, Operands]:
    """The results, the arguments and the kept numbers among the operands of a `custom`."""
    first, second = 2 + op.attrs["count"], len(op.operands) - op.attrs["kept"]
    return op.operands[2:first], op.operands[first:second], op.operands[second:]


def moved_by(op: Op, opening: Op) -> Value:
    """The operand of a `derived_as` whose derivative it has, in the region that this op opens."""
    value, surrogate = op.operands
    return surrogate if op.attrs.get("level") in (None, opening.attrs.get("level")) else value


def unexpanded(*operands: Any, **attrs: Any) -> NoReturn:
    raise CompilerError("a derivative was not expanded")


def _first_sizes(operands: Operands, attrs: Attrs) -> list[Size]:
    return sizes_of(operands[0])


def _copy_of_first(operands: Operands, attrs: Attrs) -> tuple[Type]:
    return (packed(operands[0].type),)


def _pulled(operands: Operands, attrs: Attrs) -> tuple[Type, ...]:
    return (*(packed(value.type) for value in operands[1 : 1 + attrs["count"]]), OBJECT)


def _blocks(operands: Operands, attrs: Attrs) -> tuple[Type, ...]:
    split = 1 + attrs["count"]
    return tuple(_block(y.type, x) for y in operands[split:] for x in operands[1:split])


def _block(output: Type, input: Value) -> Type:
    arrays = [type for type in (output, input.type) if isinstance(type, Array)]
    return (
        fresh(input.dtype, [n for array in arrays for n in array.shape]) if arrays else input.type
    )


def _pushed(operands: Operands, attrs: Attrs) -> tuple[Type, ...]:
    return tuple(packed(value.type) for value in operands[1:])


_COPIES = Effect.READS | Effect.FRESH
_MARKS = _COPIES | Effect.PINNED

define(
    Row("derive", gives(INT), unexpanded, Effect.PINNED, attrs=("level",)),
    Row(
        "watch",
        lambda v, _: (v[0].type,),
        unexpanded,
        Effect.VIEW | Effect.PINNED,
        _first_sizes,
        attrs=("key",),
    ),
    # weight(region, array) says that a value is the captured array named `key`. With no key, it is
    # an object that holds some.
    Row("weight", gives(), unexpanded, Effect.PINNED, attrs=("key",)),
    Row("push", _pushed, unexpanded, _MARKS),
    Row("derived", gives(INT), unexpanded, _MARKS),
    Row("pull", _pulled, unexpanded, _MARKS, attrs=("count",)),
    Row("jacobian", _blocks, unexpanded, _MARKS, attrs=("count",)),
    Row("suspend", gives(OBJECT), unexpanded, _MARKS, attrs=("count",)),
    # A copy, through which no derivative flows.
    Row("stop_gradient", _copy_of_first, unexpanded, _COPIES, _first_sizes),
    # derived_as(value, surrogate) is a copy of the value, with the surrogate's derivative. With a
    # `level`, that is so only for the region that is nested so deep.
    Row(
        "derived_as",
        _copy_of_first,
        unexpanded,
        _COPIES,
        _first_sizes,
        derivative=lambda f, op: f.tangent(moved_by(op, f.region.opening)),
        attrs=("level",),
    ),
    # linear(array, like) applies the `map`, a Python function that has an adjoint.
    Row(
        "linear",
        lambda operands, _: (packed(operands[1].type),),
        unexpanded,
        _COPIES,
        lambda operands, _: sizes_of(operands[1]),
        attrs=("map",),
    ),
    # custom(rule, residuals, *results, *arguments, *numbers) copies `count` results. Their
    # cotangents go to the arguments as the Python call `adapt(rule, residuals, cotangents, shapes)`
    # says. The `kept` numbers are those in the residuals, which a second derivative needs.
    Row(
        "custom",
        lambda operands, attrs: tuple(packed(v.type) for v in operands[2 : 2 + attrs["count"]]),
        unexpanded,
        _MARKS,
        attrs=("count", "kept", "adapt"),
    ),
    derivative=NoRule.FOLLOWED,
)
