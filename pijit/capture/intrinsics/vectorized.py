"""`np.vectorize` objects and `np.apply_along_axis`, as loops in which the function is inlined."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from pijit.capture.calls.dispatch import apply_now, intrinsic
from pijit.capture.calls.inlining import Invoke, Result, function_of, invoke_prelude
from pijit.capture.calls.to_library import to_operand
from pijit.capture.guards.variable_reads import as_constant
from pijit.capture.intrinsics.attributes import load
from pijit.capture.prelude import vectorizing
from pijit.capture.tracer import Tracer
from pijit.capture.values.nodes import NONE, ArrayNode, Constant, ValueNode, number_node, tuple_node
from pijit.errors import Reason
from pijit.ir.graph import Value
from pijit.library.coercion import (
    PYTHON_NUMBERS,
    as_array,
    as_axis,
    as_dtype,
    expect,
    only_if,
    python_number,
    same_size,
)
from pijit.library.numpy.broadcasting import Extent, common_shape, extents, read, stretched
from pijit.library.numpy.layouts import result_order
from pijit.library.numpy.views import c_copy, is_c_packed, merged
from pijit.library.operand_types import Tensor
from pijit.library.protocol import Unsupported
from pijit.library.registry import apply
from pijit.library.versions import may_generate_functions


def _setting(t: Tracer, owner: ValueNode, name: str) -> ValueNode:
    found = load(t, owner, Constant(name))
    if not isinstance(found, ValueNode):
        raise Unsupported("a setting that is computed")
    return as_constant(t, found)


def _given_dtypes(t: Tracer, owner: ValueNode, count: int) -> list[ValueNode] | None:
    kinds = to_operand(t, _setting(t, owner, "otypes"))
    only_if(kinds is None or (type(kinds) in (str, list) and len(kinds) == count), "these otypes")
    return None if kinds is None else [Constant(as_dtype(kind)) for kind in kinds]


def _core_axes(side: str) -> list[list[str]]:
    """The names of each operand's own axes, from one side of a signature."""
    return [re.findall(r"\w+", each) for each in re.findall(r"\((.*?)\)", side)]


def _with_signature(
    t: Tracer, owner: ValueNode, function: ValueNode, signature: str, arrays: Sequence[Tensor]
) -> Result:
    inputs, outputs = map(_core_axes, signature.split("->"))
    only_if(len(inputs) == len(arrays), "another number of arguments")
    sizes, leading = dict[str, Value](), list[list[Extent]]()
    for array, names in zip(arrays, inputs, strict=True):
        only_if(array.ndim >= len(names), "too few axes")
        leading.append(extents(array.value)[: array.ndim - len(names)])
        for name, size in zip(names, array.shape[len(leading[-1]) :], strict=True):
            sizes[name] = same_size(t, size, sizes.get(name, size))
    new = [name for names in outputs for name in names if name not in sizes]
    only_if(len(set(new)) == len(new), "a new size that must agree with another")
    only_if(shape := common_shape(t, leading), "no axis to loop over")
    outer = [python_number(t, read(t, size)) for size in shape]
    model = apply(t, np.broadcast_to, 0, tuple(outer))
    expect(t, model.size > 0, Reason.SHAPE)
    views = [
        apply(t, np.broadcast_to, array, (*outer, *array.shape[len(own) :]))
        for array, own in zip(arrays, leading, strict=True)
    ]
    dtypes = _given_dtypes(t, owner, len(outputs))
    wanted = (
        tuple_node(number_node(sizes[name]) if name in sizes else NONE for name in names)
        for names in outputs
    )
    given = tuple_node(dtypes) if dtypes else NONE, tuple_node(wanted), ArrayNode(model.value)
    operands = tuple_node(ArrayNode(view.value) for view in views)
    return invoke_prelude(t, vectorizing.with_signature, owner, function, *given, operands)


def _require_usual_settings(t: Tracer, owner: ValueNode) -> None:
    only_if(_setting(t, owner, "cache").info.value is False, "a cache")
    excluded = to_operand(t, apply_now(t, len, _setting(t, owner, "excluded")))
    expect(t, excluded == 0, Reason.SHAPE)


@intrinsic(np.vectorize.__call__, on=[np.vectorize])
def _call(t: Tracer, owner: ValueNode, /, *args: ValueNode) -> Result:
    only_if(may_generate_functions(t), "a function of an untested NumPy")
    function_of(t, function := _setting(t, owner, "pyfunc"))
    _require_usual_settings(t, owner)
    signature = _setting(t, owner, "signature").info.value
    only_if(signature is None or type(signature) is str, "a signature that varies")
    for node in () if signature else args:
        # A NumPy scalar would reach the function as it is, unlike the elements of an array.
        t.require(node, np.ndarray, *PYTHON_NUMBERS)
    arrays = [as_array(t, to_operand(t, node)) for node in args]
    if signature:
        return _with_signature(t, owner, function, signature, arrays)
    restart = t.offer_restart()
    # A trap would hand the loop to CPython, whose own arithmetic reports nothing.
    is_quiet = not t.graph.error_mode or t.is_differentiating
    only_if(restart or is_quiet, "floating-point errors that may raise")
    only_if(any(array.ndim for array in arrays), "no array with axes")
    values = [array.value for array in arrays]
    shape = common_shape(t, [extents(value) for value in values])
    only_if(result_order(t, values, len(shape)) == tuple(range(len(shape))), "this memory order")
    for array in (array for array in arrays if array.dtype.kind == "c"):
        # NumPy warns of the status flags that Python's own arithmetic leaves behind.
        expect(t, np.isfinite(array))
    whole = [stretched(t, value, shape) for value in values]
    # The function may write to its arguments' arrays, and NumPy too has copied them by then.
    whole = [v if restart and is_c_packed(v) else c_copy(t, v) for v in whole]
    expect(t, Tensor(t, whole[0]).size > 0, Reason.SHAPE)
    columns = ArrayNode(whole[0]), tuple_node([ArrayNode(merged(t, value)) for value in whole])
    (dtype,) = _given_dtypes(t, owner, 1) or [NONE]
    if not restart:
        given = function, dtype, tuple_node(args), *columns
        return invoke_prelude(t, vectorizing.vectorized, *given)
    running = invoke_prelude(t, vectorizing.restartable, function, dtype, *columns)
    assert isinstance(running, Invoke)
    running.frame.restart = restart
    return running


@intrinsic(np.apply_along_axis)
def _along_axis(
    t: Tracer,
    func1d: ValueNode,
    axis: ValueNode,
    arr: ValueNode,
    *args: ValueNode,
    **kwargs: ValueNode,
) -> Result:
    only_if(may_generate_functions(t), "a function of an untested NumPy")
    t.require(arr, np.ndarray)
    array = to_operand(t, arr)
    only_if(isinstance(array, Tensor) and array.ndim > 1, "no axis to loop over")
    place = as_axis(t, to_operand(t, axis), array.ndim)
    expect(t, array.size > 0, Reason.SHAPE)
    given = func1d, Constant(place), arr, tuple_node(args)
    return invoke_prelude(t, vectorizing.along_axis, *given, **kwargs)
