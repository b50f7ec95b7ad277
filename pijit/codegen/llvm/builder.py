"""Appends instructions to the blocks of one function."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pijit.codegen.llvm import I1, I8, PTR, VOID, Type, Value, struct, vector
from pijit.codegen.llvm.module import Block, Function, Instruction, Module

_RELATIONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


def _arithmetic(opcode: str) -> Callable[[Builder, Value, Value], Any]:
    def emit(self: Builder, a: Value, b: Value) -> Any:
        assert a.type is b.type, (a, b)
        return self._value(a.type, opcode, f"{a.type.text} {a.name}, {b.name}", (a, b))

    return emit


def _conversion(opcode: str) -> Callable[[Builder, Value, Type], Any]:
    def emit(self: Builder, value: Value, type: Type) -> Any:
        if value.type is type:
            return value
        return self._value(type, opcode, f"{value.type.text} {value.name} to {type.text}", (value,))

    return emit


def _comparison(opcode: str, prefix: str) -> Callable[[Builder, str, Value, Value], Any]:
    """The relation is written as in Python, or for floats may be "ord" or "uno"."""
    predicates = {sign: prefix + name for sign, name in _RELATIONS.items()}
    predicates |= {"==": "eq", "!=": "ne"} if opcode == "icmp" else {"ord": "ord", "uno": "uno"}

    def emit(self: Builder, relation: str, a: Value, b: Value) -> Any:
        assert a.type is b.type, (a, b)
        type = vector(I1, a.type.count) if a.type.count else I1
        rest = f"{predicates[relation]} {a.type.text} {a.name}, {b.name}"
        return self._value(type, opcode, rest, (a, b))

    return emit


class Builder:
    """Each method is named after its instruction, and adds it to `block`."""

    def __init__(self, module: Module, function: Function, block: Block) -> None:
        self.module, self.function, self.block = module, function, block

    def _value(self, type: Type, opcode: str, rest: str, operands: Sequence[Value] = ()) -> Any:
        name = "" if type is VOID else f"%v{next(self.function.numbers)}"
        made = Instruction(type, name, opcode, rest, self.block, operands)
        self.block.instructions.append(made)
        return made

    def _end(self, opcode: str, rest: str) -> Instruction:
        assert self.block.terminator is None
        self.block.terminator = Instruction(VOID, "", opcode, rest, self.block, ())
        return self.block.terminator

    add, sub, mul = _arithmetic("add"), _arithmetic("sub"), _arithmetic("mul")
    add_nsw, mul_nsw = _arithmetic("add nsw"), _arithmetic("mul nsw")
    sdiv, udiv = _arithmetic("sdiv"), _arithmetic("udiv")
    srem, urem = _arithmetic("srem"), _arithmetic("urem")
    and_, or_, xor = _arithmetic("and"), _arithmetic("or"), _arithmetic("xor")
    shl, lshr, ashr = _arithmetic("shl"), _arithmetic("lshr"), _arithmetic("ashr")
    fadd, fsub = _arithmetic("fadd"), _arithmetic("fsub")
    fmul, fdiv, frem = _arithmetic("fmul"), _arithmetic("fdiv"), _arithmetic("frem")

    trunc, zext, sext = _conversion("trunc"), _conversion("zext"), _conversion("sext")
    fptrunc, fpext = _conversion("fptrunc"), _conversion("fpext")
    fptosi, fptoui = _conversion("fptosi"), _conversion("fptoui")
    sitofp, uitofp = _conversion("sitofp"), _conversion("uitofp")
    ptrtoint, inttoptr = _conversion("ptrtoint"), _conversion("inttoptr")
    bitcast = _conversion("bitcast")

    icmp_signed, icmp_unsigned = _comparison("icmp", "s"), _comparison("icmp", "u")
    fcmp_ordered, fcmp_unordered = _comparison("fcmp", "o"), _comparison("fcmp", "u")

    def not_(self, value: Value) -> Any:
        return self.xor(value, value.type(-1))

    def is_nonzero(self, integer: Value) -> Any:
        return self.icmp_unsigned("!=", integer, integer.type(0))

    def is_nan(self, real: Value) -> Any:
        return self.fcmp_unordered("uno", real, real)

    def fneg(self, value: Value) -> Any:
        return self._value(value.type, "fneg", str(value), (value,))

    def freeze(self, value: Value) -> Any:
        return self._value(value.type, "freeze", str(value))

    def select(self, condition: Value, chosen: Value, other: Value) -> Any:
        assert chosen.type is other.type, (chosen, other)
        operands = condition, chosen, other
        return self._value(chosen.type, "select", f"{condition}, {chosen}, {other}", operands)

    # Vectors and structs

    def extract_element(self, source: Value, lane: int) -> Any:
        return self._value(source.type.element, "extractelement", f"{source}, i32 {lane}")

    def insert_element(self, target: Value, element: Value, lane: int) -> Any:
        return self._value(target.type, "insertelement", f"{target}, {element}, i32 {lane}")

    def shuffle(self, first: Value, second: Value, picks: Sequence[int]) -> Any:
        lanes = f"<{len(picks)} x i32> <{', '.join([f'i32 {pick}' for pick in picks])}>"
        type = vector(first.type.element, len(picks))
        return self._value(type, "shufflevector", f"{first}, {second}, {lanes}")

    def unpack(self, source: Value) -> tuple[Any, ...]:
        """The fields of a struct."""
        fields = enumerate(source.type.fields)
        return tuple(self._value(t, "extractvalue", f"{source}, {n}", (source,)) for n, t in fields)

    def pack(self, *fields: Value) -> Any:
        made = struct(*(field.type for field in fields)).poison
        for position, field in enumerate(fields):
            made = self._value(made.type, "insertvalue", f"{made}, {field}, {position}")
        return made

    def with_overflow(self, operation: str, a: Value, b: Value) -> tuple[Any, ...]:
        """The wrapped result of an operation such as "sadd", and whether it overflowed."""
        name = f"llvm.{operation}.with.overflow.{a.type.tag}"
        return self.unpack(self.invoke(name, struct(a.type, I1), [a, b]))

    # Memory

    def alloca(self, type: Type, align: int | None = None) -> Any:
        return self._value(PTR, "alloca", type.text + _aligned(align))

    def define_first(self, value: Value, opcode: str, rest: object) -> None:
        """Define a value that is in use already, at the start of the block."""
        made = Instruction(value.type, value.name, opcode, str(rest), self.block, ())
        self.block.instructions.insert(0, made)

    def load(self, type: Type, pointer: Value, align: int | None = None) -> Any:
        return self._value(type, "load", f"{type.text}, ptr {pointer.name}{_aligned(align)}")

    def store(self, value: Value, pointer: Value, align: int | None = None) -> Any:
        return self._value(VOID, "store", f"{value}, ptr {pointer.name}{_aligned(align)}")

    def store_volatile(self, value: Value, pointer: Value) -> Any:
        return self._value(VOID, "store", f"volatile {value}, ptr {pointer.name}")

    def gep(self, pointer: Value, nbytes: Value, inbounds: bool = False) -> Any:
        """A vector of offsets gives a vector of pointers."""
        type = vector(PTR, nbytes.type.count) if nbytes.type.count else PTR
        rest = f"{'inbounds ' if inbounds else ''}{I8.text}, ptr {pointer.name}, {nbytes}"
        return self._value(type, "getelementptr", rest)

    # Calls

    def call(self, callee: Function, arguments: Sequence[Value], attribute: str = "") -> Any:
        listed = ", ".join([f"{value.type.text} {value.name}" for value in arguments])
        rest = f"{callee.signature} {callee.name}({listed}) {attribute}".rstrip()
        return self._value(callee.result, "call", rest, (callee, *arguments))

    def call_address(self, address: Value, result: Type, arguments: Sequence[Value]) -> Any:
        """Call the C function that an integer points to."""
        callee = Function("", result, [])
        callee.name = self._value(PTR, "inttoptr", f"{address} to ptr").name
        return self.call(callee, arguments)

    def invoke(
        self,
        name: str,
        result: Type,
        arguments: Sequence[Value],
        attributes: Sequence[str] = (),
        fixed: int | None = None,
    ) -> Any:
        """Call an intrinsic or a C function, declared by its first use. Any arguments after the
        `fixed` ones are variadic. The attribute "noalias" is one of the result."""
        if (callee := self.module.functions.get(name)) is None:
            parameters = [value.type for value in arguments[:fixed]]
            callee = Function(name, result, parameters, fixed is not None)
            self.module.functions[name] = callee
        for attribute in attributes:
            if attribute == "noalias":
                callee.prefix = "noalias "
            else:
                callee.attributes.add(attribute)
        return self.call(callee, arguments)

    # Control

    def branch(self, target: Block) -> Instruction:
        return self._end("br", f"label %{target.name}")

    def cbranch(self, condition: Value, if_true: Block, if_false: Block) -> Instruction:
        return self._end("br", f"{condition}, label %{if_true.name}, label %{if_false.name}")

    def pass_to(self, target: Block, *arguments: Value) -> list[Any]:
        """Say what the edge from this block gives the target's parameters, and return those. The
        first edge makes them, so it must come before the target's instructions."""
        if arguments and not target.parameters:
            assert not target.instructions
            with self.inside(target):
                target.parameters = [self._value(a.type, "phi", a.type.text) for a in arguments]
        for phi, argument in zip(target.parameters, arguments, strict=True):
            assert argument.type is phi.type, (argument, phi)
            separator = "," if phi.text.endswith("]") else ""
            phi.text += f"{separator} [{argument.name}, %{self.block.name}]"
        return target.parameters

    def jump(self, target: Block, *arguments: Value) -> None:
        self.pass_to(target, *arguments)
        self.branch(target)

    def enter(self, target: Block, *arguments: Value) -> list[Any]:
        """Jump to a block, go on there, and return its parameters."""
        self.jump(target, *arguments)
        self.block = target
        return target.parameters

    def ret(self, value: Value | None = None) -> Instruction:
        return self._end("ret", str(value or VOID))

    def weigh(self, branch: Instruction, taken: int, passed: int) -> None:
        weights = f'!{{!"branch_weights", i32 {taken}, i32 {passed}}}'
        branch.annotate("prof", self.module.metadata(weights))

    @contextmanager
    def inside(self, block: Block, then: Block | None = None) -> Iterator[None]:
        """The body goes in another block, and unless it ends otherwise, on to `then` if given."""
        before, self.block = self.block, block
        yield
        if then and not self.block.terminator:
            self.branch(then)
        self.block = before

    @contextmanager
    def if_then(self, condition: Value, likely: bool = True) -> Iterator[None]:
        """One that is not `likely` is taken once in a hundred times."""
        body, rest = self.function.block(), self.function.block()
        branch = self.cbranch(condition, body, rest)
        if not likely:
            self.weigh(branch, 1, 99)
        self.block = rest
        with self.inside(body, rest):
            yield


def _aligned(align: int | None) -> str:
    return f", align {align}" if align else ""
