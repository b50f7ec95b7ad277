"""The text that the builder writes is what LLVM reads."""

import struct

import pytest

from pijit.codegen.llvm import F64, I1, I8, I32, I64, PTR
from pijit.codegen.llvm.builder import Builder
from pijit.codegen.llvm.module import Module
from pijit.runtime import engine


def folded(result, body):
    """What LLVM makes of the value that a function with no parameters returns."""
    module = Module()
    function = module.define("f", result, [])
    builder = Builder(module, function, function.block())
    builder.ret(body(builder))
    return engine.optimised(str(module)).partition("ret ")[2].splitlines()[0]


@pytest.mark.parametrize(
    ("kind", "number", "wanted"),
    [
        (I8, 200, "i8 -56"),
        (I64, 2**64 - 1, "i64 -1"),
        (I1, 1, "i1 true"),
        (F64, -0.0, "double -0.0"),
    ],
)
def test_constants(kind, number, wanted):
    assert folded(kind, lambda _: kind(number)).startswith(wanted)


def test_a_table_may_hold_any_byte():
    content = b'\x00"\\\xff'
    found = folded(I32, lambda builder: builder.load(I32, builder.module.table(content)))
    assert found == f"i32 {struct.unpack('i', content)[0]}"


def test_a_block_takes_instructions_after_its_terminator():
    def body(builder):
        first, slot = builder.block, builder.alloca(I64)
        builder.branch(second := builder.function.block())
        builder.block = second
        with builder.inside(first):
            builder.store(I64(7), slot)
        with builder.if_then(builder.icmp_unsigned("<", I64(-1), I64(0))):
            builder.store(I64(8), slot)
        return builder.load(I64, slot)

    assert folded(I64, body) == "i64 7"


def test_functions_of_one_name_are_numbered():
    module = Module()
    assert len({module.define("kernel", PTR, []).name for _ in range(3)}) == 3
