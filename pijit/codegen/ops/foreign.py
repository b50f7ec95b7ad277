"""Rules for calls of the C functions that ctypes has loaded."""

from __future__ import annotations

from pijit.codegen.emitter import Emitter
from pijit.codegen.function import Llvm
from pijit.codegen.llvm import I32, I64, PTR, VOID
from pijit.codegen.math.simd import register_type
from pijit.codegen.rules import rule
from pijit.ir.graph import Op


@rule("foreign_address")
def _address(emitter: Emitter, op: Op, callee: Llvm, *classes: Llvm) -> Llvm:
    given = callee, op.attrs["at"], emitter.stage(classes), len(classes) - 1
    address = emitter.function.invoke("pijit_foreign_address", I64, *given)
    emitter.exit_if(emitter.builder.not_(emitter.builder.is_nonzero(address)), op)
    return address


@rule("foreign_call", yields=True)
def _call(emitter: Emitter, op: Op, address: Llvm, *arguments: Llvm) -> Llvm | None:
    function, dtype = emitter.function, op.attrs["dtype"]
    emitter.check_status(function.invoke("pijit_prepare_to_yield", I32, function.call))
    state = function.invoke("PyEval_SaveThread", PTR)
    kind = VOID if dtype is None else register_type(dtype)
    result: Llvm = emitter.builder.call_address(address, kind, arguments)
    function.invoke("PyEval_RestoreThread", VOID, state)
    emitter.spend()
    return None if dtype is None else result
