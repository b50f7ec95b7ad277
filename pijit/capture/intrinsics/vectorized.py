"""Calls to an `np.vectorize` object, as a loop in which its function is inlined."""

from __future__ import annotations

import numpy as np

from pijit.capture.calls.dispatch import intrinsic
from pijit.capture.calls.inlining import Result, function_of, invoke_prelude
from pijit.capture.calls.to_library import to_operand
from pijit.capture.guards.variable_reads import as_constant
from pijit.capture.intrinsics.attributes import load
from pijit.capture.prelude import vectorizing
from pijit.capture.tracer import Tracer
from pijit.capture.values.nodes import ArrayNode, Constant, ValueNode, tuple_node
from pijit.errors import Reason
from pijit.library.coercion import PYTHON_NUMBERS, as_array, as_dtype, expect, only_if
from pijit.library.numpy.broadcasting import common_shape, extents, stretched
from pijit.library.numpy.layouts import result_order
from pijit.library.numpy.views import c_copy, merged
from pijit.library.operand_types import Tensor
from pijit.library.protocol import Unsupported
from pijit.library.versions import may_generate_functions


def _setting(t: Tracer, owner: ValueNode, name: str) -> ValueNode:
    found = load(t, owner, Constant(name))
    if not isinstance(found, ValueNode):
        raise Unsupported("a setting that is computed")
    return as_constant(t, found)


def _given_dtype(t: Tracer, owner: ValueNode) -> Constant:
    kinds = to_operand(t, _setting(t, owner, "otypes"))
    only_if(kinds is None or (type(kinds) in (str, list) and len(kinds) == 1), "several results")
    return Constant(None if kinds is None else as_dtype(kinds[0]))


@intrinsic(np.vectorize.__call__, on=[np.vectorize])
def _call(t: Tracer, owner: ValueNode, /, *args: ValueNode) -> Result:
    only_if(may_generate_functions(t), "a function of an untested NumPy")
    # A trap would hand the loop to CPython, whose own arithmetic reports nothing.
    only_if(not t.graph.error_mode or t.is_differentiating, "floating-point errors that may raise")
    function_of(t, function := _setting(t, owner, "pyfunc"))
    for node in args:
        # A NumPy scalar would reach the function as it is, unlike the elements of an array.
        t.require(node, np.ndarray, *PYTHON_NUMBERS)
    arrays = [as_array(t, to_operand(t, node)) for node in args]
    only_if(any(array.ndim for array in arrays), "no array with axes")
    values = [array.value for array in arrays]
    shape = common_shape(t, [extents(value) for value in values])
    only_if(result_order(t, values, len(shape)) == tuple(range(len(shape))), "this memory order")
    for array in (array for array in arrays if array.dtype.kind == "c"):
        # NumPy warns of the status flags that Python's own arithmetic leaves behind.
        expect(t, np.isfinite(array))
    # The function may write to its arguments' arrays, and NumPy too has copied them by then.
    whole = [c_copy(t, stretched(t, value, shape)) for value in values]
    expect(t, Tensor(t, whole[0]).size > 0, Reason.SHAPE)
    columns = tuple_node([ArrayNode(merged(t, value)) for value in whole])
    given = owner, function, _given_dtype(t, owner), tuple_node(args), ArrayNode(whole[0]), columns
    return invoke_prelude(t, vectorizing.vectorized, *given)
