"""The loops of `np.vectorize` and `np.apply_along_axis`."""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.capture.prelude.protocols import in_cpython

__pijit_prelude__ = HIDES_ITS_FRAMES = True

_NUMBERS = (int, float, complex, np.number, np.bool_)


def _items(arrays: Any, index: Any) -> Any:
    """In the loop itself a comprehension would make `index` a cell, and the loop be peeled."""
    return [array[index] for array in arrays]


def _numbers(columns: Any, index: int) -> Any:
    return [item.item() for item in _items(columns, index)]


def restartable(function: Any, dtype: Any, model: Any, columns: Any) -> Any:
    """As `vectorized`, for a function with no effects. After an exit NumPy makes the call."""
    if dtype is None:
        dtype = dtype_of(function(*_items(columns, 0)))
    made = np.empty(model.shape, dtype)
    flat = made.reshape(-1)
    for index in range(len(flat)):
        flat[index] = function(*_numbers(columns, index))
    return made


def dtype_of(result: Any) -> Any:
    if not isinstance(result, _NUMBERS):
        in_cpython(repr, None)  # an effect, so that capture takes the other loop
    return np.asarray(result).dtype


def vectorized(function: Any, dtype: Any, args: Any, model: Any, columns: Any) -> Any:
    """`columns` are the arguments, broadcast to the shape of `model` and flattened."""
    if dtype is None:
        first = function(*_items(columns, 0))
        if not isinstance(first, _NUMBERS):
            return in_cpython(vectorized_after, function, first, args)
        dtype = np.asarray(first).dtype
    made = np.empty(model.shape, dtype)
    flat = made.reshape(-1)
    for index in range(len(flat)):
        result = function(*_numbers(columns, index))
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


def position(count: int, shape: Any) -> Any:
    """The index that `np.ndindex` gives after so many others."""
    index: tuple[int, ...] = ()
    for size in shape[:0:-1]:
        count, index = count // size, (count % size, *index)
    return (count, *index)


def _results(found: Any, count: int) -> Any:
    given = len(found) if isinstance(found, tuple) else 1
    if given != count:
        raise ValueError(f"wrong number of outputs from pyfunc: expected {count}, got {given}")
    return (found,) if count == 1 else found


def _fits(result: Any, sizes: Any) -> bool:
    """Whether it is a number or a plain array of these sizes, of which None stands for any."""
    if not (isinstance(result, _NUMBERS) or type(result) is np.ndarray):
        return False
    shape = np.shape(result)
    return len(shape) == len(sizes) and all([n is None or n == m for n, m in zip(sizes, shape)])  # noqa: B905


def with_signature(
    owner: Any, function: Any, dtypes: Any, sizes: Any, model: Any, arrays: Any
) -> Any:
    """The arrays' leading axes are those of `model`. `sizes` are of each result's own axes."""
    shape, count = model.shape, len(sizes)
    first = function(*_items(arrays, (0,) * len(shape)))
    results = _results(first, count)
    if not all([_fits(results[n], sizes[n]) for n in range(count)]):
        return in_cpython(_given_first, owner, function, first, arrays)
    made = []
    for n in range(count):
        dtype = np.asarray(results[n]).dtype if dtypes is None else dtypes[n]
        made.append(np.empty(shape + np.shape(results[n]), dtype))
        made[n][(0,) * len(shape)] = results[n]
    outputs = tuple(made)
    for number in range(1, model.size):
        _fill(outputs, position(number, shape), function, arrays)
    return outputs[0] if count == 1 else outputs


def _fill(outputs: Any, index: Any, function: Any, arrays: Any) -> None:
    results = _results(function(*_items(arrays, index)), len(outputs))
    for n in range(len(outputs)):
        outputs[n][index] = results[n]


def _after(function: Any, first: Any) -> Any:
    """The function, for NumPy's own loop, whose first call has been made already."""
    waiting = [first]
    return lambda *args, **kwargs: waiting.pop() if waiting else function(*args, **kwargs)


def _given_first(owner: Any, function: Any, first: Any, arrays: Any) -> Any:
    return np.vectorize(_after(function, first), owner.otypes, signature=owner.signature)(*arrays)


def along_axis(function: Any, axis: int, array: Any, args: Any, /, **kwargs: Any) -> Any:
    rows = np.moveaxis(array, axis, -1)
    shape = rows.shape[:-1]
    first = function(rows[(0,) * len(shape)], *args, **kwargs)
    if not (isinstance(first, _NUMBERS) or type(first) is np.ndarray or _is_row(first)):
        return in_cpython(_along_after, function, first, axis, array, args, kwargs)
    head = np.asarray(first)
    made = np.zeros(shape + head.shape, head.dtype)
    made[(0,) * len(shape)] = head
    for number in range(1, rows.size // rows.shape[-1]):
        _put(made, position(number, shape), function, rows, args, kwargs)
    order = *range(axis), *range(len(shape), made.ndim), *range(axis, len(shape))
    return made.transpose(order)


def _is_row(result: Any) -> bool:
    return type(result) in (list, tuple) and all([isinstance(each, _NUMBERS) for each in result])


def _put(made: Any, index: Any, function: Any, rows: Any, args: Any, kwargs: Any) -> None:
    result = function(rows[index], *args, **kwargs)
    if isinstance(result, float) and made.dtype == np.float64:
        made[index] = result
    else:
        made[index] = np.asanyarray(result)


def _along_after(function: Any, first: Any, axis: int, array: Any, args: Any, kwargs: Any) -> Any:
    return np.apply_along_axis(_after(function, first), axis, array, *args, **kwargs)
