"""The questions that a capture asks, beyond what its guards test.

A graph depends on its inputs, which guards hold it to, and on what the profile has seen. Capture
puts each such question through this module, and keeps it with its answer. The cache asks them all
again: if the answers are the same, so would the graph be, and the profile has by then been told
what a capture would have told it.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pijit.profiling.profile import Profile, Speculation
from pijit.profiling.work import LONGEST_GUARDED, SMALL_SIZE

if TYPE_CHECKING:
    from pijit.ir.types import Shape
    from pijit.profiling.patterns import Pattern
    from pijit.profiling.schemas import Schema


_ROUND_COUNTS = (3, 30)
_SHORT_OUTER_AXIS, _SHORT_LAST_AXIS = 4, 8


class Loaded(NamedTuple):
    """An operand that a guard register holds."""

    register: int


class Sample(NamedTuple):
    """An operand that capture has found inside one of its inputs, and takes to be typical."""

    value: Any


class Question(NamedTuple):
    """`ask(profile, *operands)` gave the answer."""

    ask: Callable[..., Any]
    operands: tuple[Any, ...]
    answer: Any


# Whether to specialise on an input. That is done for the first `most` cases at each path.


def fixes_identity(profile: Profile, path: str, most: int, value: Any) -> bool:
    return profile.may_assume(path, (id(value), value), most)


def fixes_length(profile: Profile, path: str, most: int, value: Any) -> bool:
    return profile.may_assume(f"#{path}", len(value), most)


def fixes_value(profile: Profile, path: str, most: int, value: Any) -> bool:
    """Items could vary in every combination. So once one has, none of that sequence's is fixed."""
    sequence, _, index = path.rpartition("[")
    if not index[:-1].isdigit():
        return profile.may_assume(f"={path}", repr(value), most)
    is_same = profile.may_assume(f"={path}", repr(value))
    profile.may_assume(f"={sequence}[]", True)
    return profile.may_assume(f"={sequence}[]", is_same)


def fixes_keys(profile: Profile, path: str, most: int, table: dict[str, Any]) -> bool:
    return profile.may_assume(f"keys of {path}", tuple(table), most)


def fixes_aliasing(profile: Profile, path: str, first: Any, second: Any) -> bool:
    return profile.may_assume(path, first is second)


def note_shape(profile: Profile, path: str, array: Any) -> None:
    profile.note_shape(path, array.shape)


def shape_to_assume(profile: Profile, path: str, array: Any) -> Shape:
    return profile.shape_to_assume(path, array.shape)


def short_axes(profile: Profile, least_size: int, array: Any) -> dict[int, int]:
    """The axes of a few elements, with their sizes, if the array has enough elements in all."""
    longest = [_SHORT_OUTER_AXIS] * (array.ndim - 1) + [_SHORT_LAST_AXIS]
    axes = enumerate(array.shape if array.size >= least_size else ())
    return {axis: size for axis, size in axes if 1 < size <= longest[axis]}


def refute(profile: Profile, kind: Speculation, site: Hashable) -> None:
    profile.refute(kind, site)


def learned_at(profile: Profile, site: Hashable) -> tuple[Pattern, ...] | None:
    return profile.patterns.get(site)


def seen_at(profile: Profile, result: Hashable) -> tuple[Pattern, ...]:
    return profile.seen.get(result, ())


def was_passed_over(profile: Profile, code: str, index: int) -> bool:
    """Whether probes never came to this instruction, but did to a later one."""
    if (code, index, 0) in profile.seen:
        return False
    return any(isinstance(key, tuple) and key[0] == code and key[1] > index for key in profile.seen)


def is_stored(profile: Profile, name: str) -> bool:
    return name in profile.stored


def attribute_varies(profile: Profile, name: str) -> bool:
    return len(profile.forms.get(name, ())) > 1


def holds_mixed_numbers(profile: Profile, name: str) -> bool:
    return {(int, None), (float, None)} <= profile.forms.get(name, {}).keys()


def iterations_of(profile: Profile, loop: Hashable) -> int | None:
    """Only roughly, so that other data seldom gets another answer."""
    count = profile.iterations.get(loop)
    return None if count is None else next((n for n in _ROUND_COUNTS if count <= 3 * n), None)


def pattern_of_sample(profile: Profile, is_exact: bool, value: Any) -> Pattern:
    from pijit.profiling.patterns import loosened, pattern_of

    found = pattern_of(value)
    return found if is_exact and found.cls is not list else loosened(found)


def schema_of_input(profile: Profile, value: Any) -> Schema | None:
    from pijit.profiling.schemas import schema_of

    return schema_of(value)


def keys_of_sample(profile: Profile, table: dict[str, Any]) -> tuple[str, ...]:
    return tuple(table)


def parts_of_closure(profile: Profile, function: Any) -> tuple[tuple[Pattern | None, ...], ...]:
    """The patterns of what its cells hold, if anything, and of its defaults."""

    def held_by(cell: Any) -> Pattern | None:
        try:
            return pattern_of_sample(profile, False, cell.cell_contents)
        except ValueError:
            return None

    defaults = (pattern_of_sample(profile, False, each) for each in function.__defaults__ or ())
    return tuple(map(held_by, function.__closure__ or ())), tuple(defaults)


def form_of(profile: Profile, value: Any) -> Hashable:
    """What capture may look at in an input and not guard. Code that it makes for a long list or a
    strided array serves a short or a dense one too, but is not the code that it makes for those."""
    cls = type(value)
    if cls is list or cls is tuple or cls is dict:
        return len(value) <= LONGEST_GUARDED
    if cls is not np.ndarray:
        return cls is int and abs(value) <= SMALL_SIZE
    axes = sorted(range(value.ndim), key=lambda axis: abs(value.strides[axis]))
    packed = itertools.accumulate(
        (value.shape[a] for a in axes), operator.mul, initial=value.itemsize
    )
    steps = [
        (value.strides[a] == stride, min(value.shape[a], 2))
        for a, stride in zip(axes, packed, strict=False)
    ]
    return *axes, *steps, value.base is None or type(value.base) is np.ndarray


def is_subclass(profile: Profile, cls: type, wanted: tuple[type, ...]) -> bool:
    """An abstract class has the subclasses that this process has registered with it."""
    return issubclass(cls, wanted)
