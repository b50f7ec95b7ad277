"""ConstantInfo: the abstract domain of capture, which says what is known of a value.

Each field is a flat lattice: one known answer, or unknown. A fact holds on every run that the
guards admit. The rules that work out a result's facts are in `capture/collector.py`.
"""

from __future__ import annotations

import builtins
import functools
import reprlib
from typing import Any

from pijit.ir.graph import Value
from pijit.ir.types import DType
from pijit.library.operand_types import PYTHON_CLASSES
from pijit.records import dataclass


class _Unknown:
    def __repr__(self) -> str:
        return "UNKNOWN"


UNKNOWN: Any = _Unknown()


@dataclass(frozen=True, eq=False)
class ConstantInfo:
    """`type` is exact, never a base class. In a `shape`, a size of None is not known.

    A `value` that is mutable, such as `os.environ`, is known by identity and says nothing of its
    contents. A number with a `tag` has one of two types: it is NumPy's scalar of this `dtype` on
    the runs where the tag is true, and Python's on the others.
    """

    type: builtins.type | None = None
    value: Any = UNKNOWN
    len: int | None = None
    shape: tuple[int | None, ...] | None = None
    dtype: DType | None = None
    tag: Value | None = None

    @property
    def classes(self) -> tuple[builtins.type, ...]:
        """Every class that the value may have, or none if that is not known."""
        if self.tag and self.dtype is not None:
            return PYTHON_CLASSES[self.dtype.kind], self.dtype.type
        return (self.type,) if self.type else ()

    def __str__(self) -> str:
        names = "|".join(cls.__name__ for cls in self.classes)
        known = {"type": names or None, "len": self.len, "shape": self.shape, "dtype": self.dtype}
        if self.value is not UNKNOWN:
            # The repr of any other class could run the user's code.
            plain = self.type in (bool, int, float, complex, str, bytes, tuple, type(None))
            known["value"] = reprlib.repr(self.value) if plain else "known"
        return " ".join(f"{name}={fact}" for name, fact in known.items() if fact is not None)


NO_INFO = ConstantInfo()


def info_of_value(value: Any) -> ConstantInfo:
    is_sized = type(value) in (str, bytes, tuple, frozenset)
    return ConstantInfo(type(value), value, len(value) if is_sized else None)


@functools.cache
def info_of_scalar(dtype: DType, is_numpy: bool) -> ConstantInfo:
    if is_numpy:
        return ConstantInfo(dtype.type, shape=(), dtype=dtype)
    return ConstantInfo(PYTHON_CLASSES[dtype.kind])
