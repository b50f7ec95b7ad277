"""Ops on environments, in which the gradients of captured weights gather.

An environment is an object that maps the `key` of a captured value to a number or an array.
Environment conversion, in `pijit.autodiff`, replaces these ops before any pass runs.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from pijit.ir.ops.table import Effect, NoRule, Place, Row, define, gives
from pijit.ir.types import OBJECT

Environment = dict[Hashable, Any]


def _add(environment: Environment, value: Any, *, key: Hashable) -> None:
    environment[key] = environment[key] + value if key in environment else value


define(
    Row("env_new", gives(OBJECT), lambda: {}, Effect.FRESH),
    # env_add(environment, number or array) never writes to an array that was kept.
    Row(
        "env_add",
        gives(),
        _add,
        Effect.READS | Effect.WRITES_HEAP,
        attrs=("key",),
        writes=(Place.ENVIRONMENTS,),
    ),
    # env_get(environment, default)
    Row(
        "env_get",
        lambda operands, _: (operands[1].type,),
        lambda environment, default, *, key: environment.get(key, default),
        Effect.READS_HEAP,
        attrs=("key",),
    ),
    derivative=NoRule.FOLLOWED,
)
