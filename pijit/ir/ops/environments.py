"""Ops on environments, in which the gradients of captured weights gather.

An environment maps the `key` of a weight to an array. `pijit.autodiff.heap.environments` replaces
all these ops but `env_open`, by which native code takes the gradients that have crossed a call.
"""

from __future__ import annotations

from typing import Any

from pijit.ir.ops.derivatives import unexpanded
from pijit.ir.ops.table import Attrs, Effect, NoRule, Operands, Place, Row, define, gives
from pijit.ir.types import OBJECT, List, Type


def _fields(operands: Operands, attrs: Attrs) -> tuple[Type, ...]:
    handle = operands[0].type
    assert isinstance(handle, List)
    return handle.item.fields


def _open(environment: Any) -> Any:
    fields = environment.items.pop()
    return fields[0] if len(fields) == 1 else fields


define(
    Row("env_new", gives(OBJECT), unexpanded, Effect.FRESH),
    # env_add(environment, array) never writes to an array that was kept.
    Row(
        "env_add",
        gives(),
        unexpanded,
        Effect.READS | Effect.WRITES_HEAP,
        attrs=("key",),
        writes=(Place.ENVIRONMENTS,),
    ),
    # env_get(environment, default)
    Row(
        "env_get",
        lambda operands, _: (operands[1].type,),
        unexpanded,
        Effect.READS_HEAP,
        attrs=("key",),
    ),
    # env_open(handle) moves all the arrays out. Nothing else refers to them, so they count as new.
    Row("env_open", _fields, _open, Effect.READS | Effect.FRESH | Effect.PINNED),
    derivative=NoRule.FOLLOWED,
)
