"""Ops on environments, in which the gradients of captured weights gather.

An environment is an object that maps the `key` of a captured value to a number, an array or another
environment. `pijit.autodiff.heap.environments` turns these ops into ones that native code has.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from pijit.ir.ops.table import Effect, NoRule, Place, Row, define, gives
from pijit.ir.types import OBJECT

Environment = dict[Hashable, Any]

_KEYED, _WRITES = ("key", "holds"), (Place.ENVIRONMENTS,)


def _set(environment: Environment, value: Any, *, key: Hashable) -> None:
    if value is not None:
        environment[key] = value


def _add(environment: Environment, value: Any, *, key: Hashable) -> None:
    environment[key] = environment[key] + value if key in environment else value


define(
    Row("env_new", gives(OBJECT), lambda: {}, Effect.FRESH),
    # env_set(environment, value) keeps the value itself. The constant None is a token that stands
    # only for an effect, and sets nothing.
    Row("env_set", gives(), _set, Effect.WRITES_HEAP, attrs=_KEYED, writes=_WRITES),
    # env_add(environment, number or array) never writes to an array that was kept.
    Row("env_add", gives(), _add, Effect.READS | Effect.WRITES_HEAP, attrs=_KEYED, writes=_WRITES),
    # env_get(environment, default)
    Row(
        "env_get",
        lambda operands, _: (operands[1].type,),
        lambda environment, default, *, key: environment.get(key, default),
        Effect.READS_HEAP,
        attrs=_KEYED,
    ),
    derivative=NoRule.FOLLOWED,
)
