"""The rule that calls NumPy's own Fourier transforms."""

from __future__ import annotations

from pijit import abi
from pijit.codegen.context import ArrayRef, Llvm, i64
from pijit.codegen.emitter import Emitter
from pijit.codegen.llvm import I32
from pijit.codegen.rules import Gives, rule
from pijit.ir.graph import Op
from pijit.ir.ops.fourier import routine
from pijit.ir.types import OBJECT


@rule("fourier", gives=Gives.ALLOCATED, yields=True)
def _fourier(emitter: Emitter, op: Op, vector: ArrayRef, factor: Llvm, length: Llvm) -> ArrayRef:
    function, ufunc = emitter.function, routine(op.attrs["name"])
    output = emitter.allocate(op.result, [length])
    loop = ufunc.types.index(f"{vector.type.dtype.char}d->{op.result.dtype.char}")
    scale = function.alloca(factor.type)
    emitter.builder.store(factor, scale)
    data = [vector.data, scale, output.data]
    sizes = [1, *vector.sizes, *output.sizes]
    steps = [0, 0, 0, *vector.strides, *output.strides]
    staged = emitter.stage([(OBJECT, i64(word)) for word in (*data, *sizes, *steps)])
    tables = (function.offset(staged, abi.WORD * at) for at in (0, 3, 6))
    kinds = function.invoke("pijit_linalg", I32, function.object(ufunc), loop, *tables)
    emitter.check_status(kinds)
    if op.attrs.get("errors") == "warn":
        function.note_fp(kinds)
    emitter.spend(function.multiply(length, 16))
    return output
