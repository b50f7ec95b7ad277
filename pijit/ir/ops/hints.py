"""Ops that serve the passes: a question that they cannot answer, and a hint that they are given."""

from __future__ import annotations

import numpy as np

from pijit.ir.ops.table import Effect, NoRule, Row, define, gives
from pijit.ir.types import BOOL

define(
    # Whether the spans of memory of two arrays meet. It may be true of an empty array.
    Row("overlaps", gives(BOOL), lambda a, b: np.bool_(np.may_share_memory(a, b))),
    # numpy_if(result, tag) does nothing. It says that the op which gives the result, and exits on a
    # floating-point error, may instead warn if the tag is true and ignore the error if it is not.
    Row("numpy_if", gives(), lambda result, tag: None, Effect.PINNED),
    derivative=NoRule.DISCRETE,
)
