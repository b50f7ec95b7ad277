"""Rules for calls of the C functions that ctypes or cffi has loaded."""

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


@rule("cdata_address")
def _cdata_address(emitter: Emitter, op: Op, callee: Llvm, name: Llvm) -> Llvm:
    address = emitter.function.invoke("pijit_cdata_address", I64, callee, name)
    emitter.exit_if(emitter.builder.not_(emitter.builder.is_nonzero(address)), op)
    return address


@rule("foreign_call", yields=True)
def _call(emitter: Emitter, op: Op, address: Llvm, *arguments: Llvm) -> Llvm | None:
    function, dtype = emitter.function, op.attrs["dtype"]
    emitter.check_status(function.invoke("pijit_prepare_to_yield", I32, function.call))
    state = function.invoke("PyEval_SaveThread", PTR)
    kind = VOID if dtype is None else register_type(dtype)
    if is_cffi := op.attrs.get("is_cffi"):
        function.invoke("pijit_restore_cffi_errno", VOID)
    result: Llvm = emitter.builder.call_address(address, kind, arguments)
    if is_cffi:
        function.invoke("pijit_save_cffi_errno", VOID)
    function.invoke("PyEval_RestoreThread", VOID, state)
    emitter.spend()
    return None if dtype is None else result
