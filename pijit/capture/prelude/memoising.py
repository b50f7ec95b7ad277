"""What the wrapper that `functools.cache` makes does with a call."""

from __future__ import annotations

import ctypes
from typing import Any

from pijit.abi import CACHE_HITS, CACHE_MISSES

__pijit_prelude__ = HIDES_ITS_FRAMES = True


def word(wrapper: Any, offset: int) -> ctypes.c_ssize_t:
    return ctypes.c_ssize_t.from_address(id(wrapper) + offset)


def count_hit(wrapper: Any) -> None:
    word(wrapper, CACHE_HITS).value += 1


def count_miss(wrapper: Any) -> None:
    word(wrapper, CACHE_MISSES).value += 1


def memoised(wrapper: Any, table: Any, key: Any, function: Any, *args: Any) -> Any:
    if key in table:
        result = table[key]
        count_hit(wrapper)
        return result
    count_miss(wrapper)
    result = function(*args)
    table[key] = result
    return result
