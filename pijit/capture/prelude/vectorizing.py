"""The loop of `np.vectorize`."""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.capture.prelude.protocols import in_cpython

__pijit_prelude__ = HIDES_ITS_FRAMES = True

_NUMBERS = (int, float, complex, np.number, np.bool_)


def vectorized(owner: Any, function: Any, dtype: Any, args: Any, model: Any, columns: Any) -> Any:
    """`columns` are the arguments, broadcast to the shape of `model` and flattened."""
    if owner.cache or owner.signature is not None or len(owner.excluded):
        return in_cpython(owner, *args)
    if dtype is None:
        first = function(*[column[0] for column in columns])
        if not isinstance(first, _NUMBERS):
            return in_cpython(vectorized_after, function, first, args)
        dtype = np.asarray(first).dtype
    made = np.empty(model.shape, dtype)
    flat = made.reshape(-1)
    for index in range(len(flat)):
        result = function(*[column[index].item() for column in columns])
        try:
            flat[index] = result
            continue
        except (ArithmeticError, TypeError, ValueError):
            pass
        return in_cpython(_finish, function, made, index, result, columns)
    return made


def _finish(function: Any, made: Any, index: int, result: Any, columns: Any) -> Any:
    """After a result that does not fit. NumPy converts none until it has made every call."""
    results = np.empty(made.size, object)
    results[:index] = made.reshape(-1)[:index]
    results[index] = result
    rest = [column[index + 1 :].astype(object) for column in columns]
    results[index + 1 :] = np.frompyfunc(function, len(rest), 1)(*rest)
    return np.asarray(results, made.dtype).reshape(made.shape)


def vectorized_after(function: Any, first: Any, args: Any) -> Any:
    """The rest of the call, once the function has been tried for the types of its results."""
    results = first if isinstance(first, tuple) else (first,)
    kinds = "".join([np.asarray(result).dtype.char for result in results])
    return np.vectorize(function, otypes=kinds)(*args)
