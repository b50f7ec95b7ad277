"""Guesses how long CPython takes over one iteration of a loop, from the values that it has.

Whether a loop runs in native code can change the last bits of its sums. So that choice rests on
counts and sizes, which are the same on every run, and never on a clock.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np

# Sizes up to this are taken to be part of the program, and larger ones to depend on its data.
SMALL_SIZE = 8
# The longest tuple, list or dict whose items the guards read one by one.
LONGEST_GUARDED = 16
# The nanoseconds of a call that goes through many frames of Python, by the function's id.
COPIES = {id(copy.copy): 1500, id(copy.deepcopy): 30_000}
_ITERATION_SECONDS, _ARRAY_SECONDS, _ELEMENT_SECONDS = 2e-6, 2e-5, 4e-9


def estimated_seconds(values: Iterable[Any]) -> float:
    sizes = [value.size for value in values if type(value) is np.ndarray]
    return _ITERATION_SECONDS + _ARRAY_SECONDS * len(sizes) + _ELEMENT_SECONDS * sum(sizes)
