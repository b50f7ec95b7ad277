"""Ops that serve the passes: what they leave to run time, and the hints that they are given."""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.ir.ops.table import Effect, Needs, NoRule, Row, define, gives
from pijit.ir.types import BOOL, INT, is_mapped, root_array


def _multiply_modulo(a: np.int64, b: np.int64, modulus: np.int64) -> np.int64:
    product = int(a) * int(b)
    if -(2**63) <= product < 2**63:
        return np.int64(product)
    rest = abs(product) % abs(int(modulus) or 1)
    return np.int64(rest if product > 0 else -rest)


def _mirrors(a: np.ndarray[Any, Any], b: np.ndarray[Any, Any]) -> np.bool_:
    return np.bool_(is_mapped(a) and is_mapped(b) and root_array(a) is not root_array(b))


define(
    # Whether two arrays may be the same memory at different addresses, as two maps of a file are.
    Row("mirrors", gives(BOOL), _mirrors, needs=Needs.NOTHING),
    # Whether their spans of memory meet, or they are mirrors. It may be true of an empty array.
    Row(
        "overlaps",
        gives(BOOL),
        lambda a, b: _mirrors(a, b) | np.may_share_memory(a, b),
        needs=Needs.NOTHING,
    ),
    # multiply_modulo(a, b, m) is a * b if that fits, and otherwise what C leaves of it over m.
    Row("multiply_modulo", gives(INT), _multiply_modulo),
    # numpy_if(result, tag) does nothing. It says that the op which gives the result, and exits on a
    # floating-point error, may instead warn if the tag is true and ignore the error if it is not.
    Row("numpy_if", gives(), lambda result, tag: None, Effect.PINNED),
    # independent(index), in a loop's header, says that the loop is over a `prange`.
    Row("independent", gives(), lambda index: None, Effect.PINNED),
    derivative=NoRule.DISCRETE,
)
