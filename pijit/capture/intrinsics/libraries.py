"""What the stand-ins for library functions ask of capture."""

from __future__ import annotations

from pijit.capture.calls.dispatch import intrinsic
from pijit.capture.collector import exact_class
from pijit.capture.prelude.libraries import support
from pijit.capture.tracer import Tracer
from pijit.capture.values.nodes import Constant, ValueNode


@intrinsic(support.scipy_class)
def _scipy_class(t: Tracer, value: ValueNode, /) -> ValueNode:
    return Constant(support.name_in_scipy(exact_class(t, value)))


@intrinsic(support.gives_ndarrays)
def _gives_ndarrays(t: Tracer, convert: ValueNode, /) -> ValueNode:
    return Constant(isinstance(convert, Constant) and support.gives_ndarrays(convert.value))
