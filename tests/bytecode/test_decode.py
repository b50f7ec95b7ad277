"""Decodes and reassembles real code, and checks the loops and the liveness found in small cases."""

import argparse
import asyncio.tasks
import contextlib
import dataclasses
import inspect
import operator
import types

import pytest

from pijit.bytecode.cfg import Region, flow, successors
from pijit.bytecode.decode import DecodeError, decode
from pijit.bytecode.definite_assignment import Presence, propagate
from pijit.bytecode.instructions import Opcode
from pijit.deopt.resume_code import Point, continuation


def functions_in(code):
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            if constant.co_flags & inspect.CO_OPTIMIZED:
                yield constant
            yield from functions_in(constant)


def blocks_in_order(region):
    for part in region.parts:
        yield from blocks_in_order(part) if isinstance(part, Region) else [part]


def indices(function, opcode):
    instructions = decode(function.__code__).instructions
    return [index for index, each in enumerate(instructions) if each.opcode is opcode]


@pytest.mark.parametrize("module", [argparse, asyncio.tasks, contextlib, dataclasses])
def test_the_standard_library_decodes_and_reassembles(module):
    for code in functions_in(compile(inspect.getsource(module), module.__name__, "exec")):
        decoded = decode(code)
        graph = flow(decoded)
        # Raises unless the stack has one depth wherever paths meet.
        states, _ = propagate(decoded, {0: Presence((), frozenset(), frozenset())})
        assert max(len(state.stack) for state in states.values()) <= code.co_stacksize + 2

        order = list(blocks_in_order(graph.body))
        assert sorted(order) == sorted(graph.starts)
        loops = {loop.header: loop.blocks for loop in graph.body.loops()}
        for index, block in graph.block_of.items():
            for successor in graph.starts.intersection(successors(decoded.instructions, index)):
                is_forward = order.index(successor) > order.index(block)
                assert is_forward or block in loops[successor]
            instruction = decoded.instructions[index]
            if instruction.opcode is Opcode.UNSUPPORTED and not decoded.suspends:
                assert instruction.arg.startswith("DELETE_")

        point = Point(decoded, 0, (*decoded.parameters, *decoded.free), ())
        rebuilt = continuation(point, {}, lambda *where: print).__code__
        assert rebuilt.co_qualname == code.co_qualname
        assert {line for *_, line in rebuilt.co_lines()} <= {line for *_, line in code.co_lines()}


def test_equal_code_from_two_files_is_kept_apart():
    first, second = (next(functions_in(compile("lambda: 1", name, "eval"))) for name in "ab")
    assert decode(first) is decode(first)
    assert decode(second).code is second


def test_a_module_body_is_refused():
    with pytest.raises(DecodeError, match="body of a module"):
        decode(compile("x = 1", "module.py", "exec"))


def test_parameters_come_in_frame_order():
    def function(a, /, b, *rest, c, **named):
        pass

    assert decode(function.__code__).parameters == ("a", "b", "c", "rest", "named")


@pytest.mark.parametrize(
    "symbol", ["+", "-", "*", "/", "//", "%", "**", "<<", ">>", "&", "|", "^", "@"]
)
def test_each_operator_names_its_function(symbol):
    class Spy:
        pass

    for name in dir(operator):
        if name.startswith("__") and callable(getattr(operator, name)):
            setattr(Spy, name, lambda self, other, name=name: name)
    for body in (f"a = a {symbol} a", f"a {symbol}= a"):
        exec(f"def f(a):\n    {body}\n    return a", scope := {})
        (index,) = indices(scope["f"], Opcode.APPLY)
        function, _ = decode(scope["f"].__code__).instructions[index].arg
        assert function(Spy(), Spy()) == scope["f"](Spy())


def test_only_the_users_handlers_count():
    def generator(items):
        yield [item + 1 for item in items]
        with items:
            yield [item - 1 for item in items]

    instructions = decode(generator.__code__).instructions
    assert [instructions[i].handled for i in indices(generator, Opcode.YIELD)] == [False, True]
    assert all(
        i.handled == (i.arg[0] is operator.sub) for i in instructions if i.opcode is Opcode.APPLY
    )


def test_loops_nest_and_know_what_they_store():
    def function(n):
        first = 0
        for i in range(n):
            while i:
                inner = i = i - 1
            outer = 1
        return first, inner, outer

    body = flow(decode(function.__code__)).body
    outer, inner = body.loops()
    assert outer in body.parts and inner in outer.parts
    assert (outer.stored, inner.stored) == ({"i", "inner", "outer"}, {"i", "inner"})


def test_a_handler_keeps_a_local_live():
    def function(used, rescued, unused):
        try:
            return used + 1
        except TypeError:
            return rescued

    graph = flow(decode(function.__code__))
    assert graph.live(indices(function, Opcode.APPLY)[0]) == {"rescued"}
    assert not graph.looks_at_frame


def test_a_comprehension_does_not_keep_the_local_that_it_shadows_live():
    def function(i, j, items):
        return [i + j for i, j in items], j

    assert flow(decode(function.__code__)).live(0) == {"j", "items"}


def test_every_local_is_live_in_code_that_looks_at_its_frame():
    graph = flow(decode((lambda unused: locals()).__code__))
    assert graph.looks_at_frame
    assert graph.live(0) == {"unused"}
