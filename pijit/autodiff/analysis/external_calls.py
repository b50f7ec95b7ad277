"""Recognises the calls to NumPy, SciPy and `math` that native code makes, and that have a rule."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from pijit.autodiff.analysis.calls import callee_of, sparse_use
from pijit.autodiff.rules.linear_map import LinearMap
from pijit.ir.graph import Const, Op, Value
from pijit.ir.matching import made_by, number
from pijit.ir.terms import Emitter, is_array, is_inexact
from pijit.library.registry import look_up
from pijit.records import dataclass


@dataclass(frozen=True)
class ExternalCall:
    """The value in question is the result of `op`, or else its item at `position`."""

    op: Op
    function: Any
    array: Value
    others: tuple[Value, ...]
    position: int | None

    @property
    def keywords(self) -> tuple[str, ...]:
        return tuple(self.op.attrs.get("keywords", ()))

    def arguments(self) -> dict[str, Any]:
        """The other arguments by name."""
        split = len(self.others) - len(self.keywords)
        named = dict(zip(self.keywords, self.others[split:], strict=True))
        bound = inspect.signature(self.function).bind(None, *self.others[:split], **named)
        return dict(list(bound.arguments.items())[1:])

    def option(self, name: str, default: Any) -> Any:
        """One of the other arguments, which must be a constant."""
        return _constant(given) if (given := self.arguments().get(name)) else default

    def options(self) -> dict[str, Any]:
        return {name: _constant(value) for name, value in self.arguments().items()}

    def again(self, f: Emitter, function: Any, *first: Any) -> Value:
        """Call another function, with these arguments in place of the array."""
        operands = *map(f.boxed, (function, *first)), *self.others
        why = f"this form of {self.function.__name__} has no derivative"
        return f.value("call_pure", *operands, exit=f.failure(why), keywords=self.keywords)


def _constant(value: Value) -> Any:
    if not isinstance(value, Const):
        raise NotImplementedError
    return value.value


def packed_factors(factors: Any) -> tuple[Any, ...]:
    """The factors in C order, without the singular vectors that have no value."""
    if len(factors) == 3:
        left, values, right = factors
        factors = left[..., : values.shape[-1]], values, right[..., : values.shape[-1], :]
    return tuple(map(np.ascontiguousarray, factors))


def external_call(op: Op) -> ExternalCall | None:
    """The call whose result this op unboxes, if there is a rule for it."""
    if op.name != "unbox":
        return None
    if (call := made_by(op.operands[0], "call")) and (found := sparse_use(call)):
        _, array, matrix = found
        is_linear = is_array(op.result) and is_inexact(array.type)
        return ExternalCall(call, callee_of(call)[0], array, (matrix,), None) if is_linear else None
    part = made_by(op.operands[0], "object_item")
    source, position = made_by((part or op).operands[0], "call_pure"), None
    if source and callee_of(source)[0] is packed_factors:
        source = made_by(source.operands[1], "call_pure")
    if source is None or (part and (position := number(part.operands[1])) is None):
        return None
    function, operands = callee_of(source)
    entry = look_up(function)
    if not (entry.derivative or isinstance(function, LinearMap)):
        return None
    has_positional = len(operands) > len(source.attrs.get("keywords", ()))
    box = made_by(operands[0], "box") if has_positional else None
    if box is None or not is_inexact(box.operands[0].type):
        return None
    if not (is_array(box.operands[0]) or entry.name.startswith("math.")):
        return None
    return ExternalCall(source, function, box.operands[0], operands[1:], position)
