"""The table of ops that have generated code. Any other op runs in the evaluator."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, TypeVar

from pijit.ir.graph import Op
from pijit.records import dataclass


def always(op: Op) -> bool:
    return True


def never(op: Op) -> bool:
    return False


class Gives(enum.Enum):
    """How a rule's results that refer to memory are held."""

    NEW = enum.auto()  # a new reference
    ALLOCATED = enum.auto()  # an array from `Emitter.allocate`
    VIEW = enum.auto()  # the first operand's owner
    LENT = enum.auto()  # borrowed from the first operand, for as long as that holds it


@dataclass(frozen=True)
class Rule:
    """`emit(emitter, op, *operands)` gives the op's one result, or a list of its results.

    An op that `keeps` its operands may hold on to them, so they cannot be on the stack. One that
    `yields` may let other Python code run. One that `has_fast_path` calls C, unless it is among
    the emitter's `inlined` ops.
    """

    emit: Callable[..., Any]
    gives: Gives = Gives.NEW
    keeps: bool = False
    yields: bool = False
    accepts: Callable[[Op], bool] | None = None
    has_fast_path: Callable[[Op], bool] = never


RULES: dict[str, Rule] = {}

_Emit = TypeVar("_Emit", bound=Callable[..., Any])


def rule(*names: str, **traits: Any) -> Callable[[_Emit], _Emit]:
    def define(emit: _Emit) -> _Emit:
        RULES.update(dict.fromkeys(names, Rule(emit, **traits)))
        return emit

    return define
