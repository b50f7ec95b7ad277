"""Ops that serve the passes: what they leave to run time, and a hint that they are given."""

from __future__ import annotations

import numpy as np

from pijit.ir.ops.table import Effect, NoRule, Row, define, gives
from pijit.ir.types import BOOL, INT


def _multiply_modulo(a: np.int64, b: np.int64, modulus: np.int64) -> np.int64:
    product = int(a) * int(b)
    if -(2**63) <= product < 2**63:
        return np.int64(product)
    rest = abs(product) % abs(int(modulus) or 1)
    return np.int64(rest if product > 0 else -rest)


define(
    # Whether the spans of memory of two arrays meet. It may be true of an empty array.
    Row("overlaps", gives(BOOL), lambda a, b: np.bool_(np.may_share_memory(a, b))),
    # multiply_modulo(a, b, m) is a * b if that fits, and otherwise what C leaves of it over m.
    Row("multiply_modulo", gives(INT), _multiply_modulo),
    # numpy_if(result, tag) does nothing. It says that the op which gives the result, and exits on a
    # floating-point error, may instead warn if the tag is true and ignore the error if it is not.
    Row("numpy_if", gives(), lambda result, tag: None, Effect.PINNED),
    derivative=NoRule.DISCRETE,
)
