"""Has NumPy run a kernel again if one of its sums may have overflowed only because of its order.

A sum of huge terms of both signs is finite in one order and not in another. The hot path has one
test, of the kernel's floating-point errors. After an overflow the evaluator looks at the sums, and
if one is not finite it repeats the kernel with NumPy's own sums and products. The scheduler sees to
it that such a kernel overwrites nothing that it reads.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pijit.codegen.emitter import Emitter
from pijit.codegen.function import FPE_DIVIDEBYZERO, FPE_INVALID, FPE_OVERFLOW, Variable
from pijit.codegen.llvm import I32
from pijit.codegen.ops.fallback import call_python, read_item
from pijit.ir.callbacks import Replay
from pijit.ir.graph import Op, Value
from pijit.ir.kernel.nest import Kernel
from pijit.ir.types import Scalar

_KINDS = FPE_DIVIDEBYZERO | FPE_OVERFLOW | FPE_INVALID


def emit_replayable(emitter: Emitter, op: Op, emit: Callable[[], Sequence[Any]]) -> list[Any]:
    """The results of a kernel whose native code `emit` writes."""
    function, builder, kernel = emitter.function, emitter.builder, op.attrs["kernel"]
    before = function.load(I32, function.call, "call")  # the errors that are pending
    emitter.values.update(zip(op.results, emit(), strict=True))
    variables = {value: Variable(function, emitter.get(value)) for value in op.results}
    after = function.load(I32, function.call, "call")
    with function.rarely(builder.is_nonzero(builder.and_(after, I32(FPE_OVERFLOW)))):
        # The call reports what is pending, and the kernel's own errors are still in doubt.
        function.store(before, function.call, "call")
        kinds = Variable(function, builder.and_(builder.not_(before), after))
        on_stack = _written_on_stack(emitter, kernel)
        names = tuple(dict.fromkeys([*op.operands, *op.results, *on_stack]))
        copies = {value: Value(value.type) for value in (*names, *kernel.temporaries)}
        replay = Replay(kernel.renamed(copies), tuple(copies[name] for name in names))
        given = call_python(emitter, replay, names)
        with builder.if_then(builder.icmp_unsigned("!=", given, function.object(None))):
            kinds.set(read_item(emitter, given, 0, Scalar(np.dtype(np.int32))))
            for value, variable in variables.items():
                variable.set(read_item(emitter, given, 1 + names.index(value), value.type))
            for root in on_stack:
                copy = read_item(emitter, given, 1 + names.index(root), root.type)
                function.copy(emitter.get(root).data, copy.data, function.byte_count(copy))
        function.note_fp(builder.and_(kinds.get(), I32(_KINDS)))
        function.give_back(Replay, given)
    return [variable.get() for variable in variables.values()]


def _written_on_stack(emitter: Emitter, kernel: Kernel) -> list[Value]:
    """Python is given copies of these."""
    targets = {sink.target for nest in kernel.nests for sink in nest.sinks}
    roots = [emitter.ownership.root(value) for value in kernel.inputs if value in targets]
    return [root for root in dict.fromkeys(roots) if root and root in emitter.placement.local]
