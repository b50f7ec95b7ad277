"""Which random streams native code may draw from.

Neither `RandomState` nor `random.Random` exports its routines, so the runtime has its own, which
work on the objects' memory. Each is tried once here, and its calls stay in Python if that fails.
"""

from __future__ import annotations

import _random
import ctypes
import functools
import math
import struct
from typing import Any

from pijit.ir.builder import constant_object
from pijit.ir.graph import Value
from pijit.library.coercion import only_if
from pijit.library.operand_types import Boxed, class_of
from pijit.library.unpatched_numpy import np

_TRIALS = 64
# A `bitgen_t`, its own address, whether a normal value is kept, and that value.
_LEGACY_STATE = struct.Struct("5PPid")
# How many words have been used, and the words.
_TWISTER_STATE = struct.Struct("i624I")


def _memory_of(owner: Any) -> bytes:
    return ctypes.string_at(id(owner), type(owner).__basicsize__)


def _polar_pair(stream: Any) -> list[float]:
    while True:
        x, y = 2 * stream.random() - 1, 2 * stream.random() - 1
        if 0 < (square := x * x + y * y) < 1:
            scale = math.sqrt(-2 * math.log(square) / square)
            return [scale * y, scale * x]


@functools.cache
def legacy_rounds_alike() -> bool:
    """It does not where NumPy was compiled with fused multiply-adds."""
    ours, theirs = np.random.RandomState(0), np.random.RandomState(0)
    waits = [-math.log(1 - ours.random()) for _ in range(_TRIALS)]
    normals = [0.3 + 0.7 * x for _ in range(_TRIALS) for x in _polar_pair(ours)]
    if waits != theirs.standard_exponential(_TRIALS).tolist():
        return False
    return bool(normals == theirs.normal(0.3, 0.7, len(normals)).tolist())


@functools.cache
def legacy_is_known() -> bool:
    """It is not where NumPy lays the object out otherwise."""
    theirs = np.random.RandomState(0)
    theirs.standard_normal()
    spare = theirs.get_state(legacy=False)["gauss"]
    memory = _memory_of(theirs)
    for at in range(object.__basicsize__, len(memory) - _LEGACY_STATE.size + 1, 8):
        *_, address, has_spare, kept = _LEGACY_STATE.unpack_from(memory, at)
        if address == id(theirs) + at:
            return bool((has_spare, kept) == (1, spare))
    return False


@functools.cache
def twister_is_known() -> bool:
    stream = _random.Random(0)
    stream.random()
    *words, used = stream.getstate()
    return _memory_of(stream).startswith(_TWISTER_STATE.pack(used, *words), object.__basicsize__)


def object_of(generator: Any) -> Value:
    return generator.value if isinstance(generator, Boxed) else constant_object(generator)


def is_legacy(generator: Any) -> bool:
    """Whether a stream of NumPy's is a RandomState, and not a Generator."""
    if class_of(generator) is np.random.Generator:
        return False
    only_if(class_of(generator) is np.random.RandomState, "a subclass of a random stream")
    only_if(legacy_is_known(), "this NumPy's RandomState")
    return True
