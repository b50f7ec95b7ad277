"""Checks, in CPython, that a solver's callback may be called again without anyone noticing.

Its derivative is taken from further calls, and SciPy runs a copy of its variables. So it must leave
all that it can reach as it was, and give one result for the same arguments. Output leaves no such
trace, and is refused where the callback is inlined (`capture/calls/python_calls.py`).
"""

from __future__ import annotations

import contextlib
import copy
import gc
import operator
import random
import traceback
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from pijit.errors import GradientError
from pijit.runtime.reachability import (
    Reach,
    Walker,
    hidden_in,
    is_trusted_table,
    package_of,
)


def _refusal(fault: str) -> GradientError:
    callers = (
        pair for pair in traceback.walk_stack(None) if not is_trusted_table(pair[0].f_globals)
    )
    where = next((f"{frame.f_code.co_filename}:{line}: " for frame, line in callers), "")
    return GradientError(f"{where}a solver's derivative calls its callback again, which {fault}")


def _contents(value: Any) -> Any:
    """What would differ if the object were changed."""
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject:
            return [*map(id, hidden_in(value))]
        return value.shape, zlib.crc32(np.asarray(value).tobytes())
    if isinstance(value, np.random.BitGenerator):
        return value.__getstate__()
    if isinstance(value, np.random.RandomState):
        return value.get_state(legacy=False)
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return value.getstate()
    if package_of(type(value)) == "pandas" and hasattr(type(value), "blocks"):
        return [*map(id, value.blocks)]
    if hasattr(type(value), "__next__"):
        return repr(value), operator.length_hint(value)
    with contextlib.suppress(TypeError, ValueError, BufferError), memoryview(value) as view:
        return zlib.crc32(view.tobytes())
    return None


def _are_equal(first: Any, second: Any) -> bool:
    if isinstance(first, dict):
        first, second = [*first.values()], [*second.values()]
    if isinstance(first, list | tuple) and first and not isinstance(first[0], int):
        return len(first) == len(second) and all(map(_are_equal, first, second))
    if isinstance(first, np.ndarray):
        return bool(np.array_equal(first, second))
    return isinstance(first, np.random.SeedSequence) or bool(first == second)


def _holders(reach: Reach) -> list[Any]:
    """The objects, apart from pandas' own and their tables, which fill caches as they are read."""
    skipped = [value for value in reach.objects.values() if package_of(type(value)) == "pandas"]
    for _ in range(2):
        skipped += [part for part in gc.get_referents(*skipped) if type(part) in (dict, list)]
    identities = {*map(id, skipped)}
    return [value for key, value in reach.objects.items() if key not in identities]


@contextlib.contextmanager
def unchanged(*roots: Any) -> Iterator[None]:
    """The block may call the functions among the roots, and must not change what they reach."""
    reaches = Walker()(roots)
    objects = [value for reach in reaches for value in reach.objects.values()]
    holders = [value for reach in reaches for value in _holders(reach)]

    def held() -> list[Any]:
        named = (table.get(name) for reach in reaches for table, name in reach.names)
        return [*gc.get_referents(*holders), *named]

    contents, before = [*map(_contents, objects)], held()
    yield
    is_same = [*map(id, before)] == [*map(id, held())]
    if not (is_same and all(map(_are_equal, contents, map(_contents, objects)))):
        raise _refusal("has side effects or draws random numbers")


def solved(solver: Any, callback: Any, /, *args: Any, **options: Any) -> Any:
    """The solver's result. The callback's first call is then repeated."""
    first: list[Any] = []

    def recorded(*given: Any) -> Any:
        if first:
            return callback(*given)
        kept = [copy.copy(each) if type(each) is np.ndarray else each for each in given]
        first[:] = kept, np.array(result := callback(*given))
        return result

    with unchanged(callback, args, options):
        found = solver(recorded, *args, **options)
        with np.errstate(all="ignore"):
            if first and np.array(callback(*first[0])).tobytes() != first[1].tobytes():
                raise _refusal("gives different results for the same arguments")
    return found
