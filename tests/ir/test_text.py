"""The text form prints and parses, and the verifier refuses what is ill formed."""

import collections

import pytest

from pijit.errors import CompilerError
from pijit.ir.evaluator import evaluate
from pijit.ir.parser import parse_graph
from pijit.ir.text import format_graph
from pijit.ir.verifier import verify

EVERYTHING = """\
graph sample
b0(%0: float32[8, ?; order=1 0; dense=1; readonly], %1: int64, %2: object, %3: complex128[]):
  %4: int64 = size %0 {axis=1}
  %5: int64 = bound %1, %4 {wraps=False} else BOUNDS s0(%0, %1, -inf, <None>)
  %6: float32 = load %0, 7, %5
  %7: float32 = multiply %6, float32(1.5) {errors='warn'}
  %8: complex128[] = add %3, complex128(1e-07, -2.0)
  %9: object = object_attribute %2, <'a > b'> else MISSING s0
  %10: int64[?] = unbox %9 {type=type int64[?]} else TYPE s0
  %11: list['(pa)'(int64, int64[?])] = list_new {type=type list['(pa)'(int64, int64[?])]}
  %12: int64, %13: int64[?] = list_get %11, 0
  %14: bool[?] = cast %13 {dtype=bool}
  %15: bool = reduce %14 {axes=(0), kind='logical_or'}
  branch %15, b1(%12), b2()
b1(%16: int64):
  return %16, True
b2():
  leave else RAISE s1()
"""


def test_printing_a_parsed_graph_gives_its_text():
    verify(graph := parse_graph(EVERYTHING))
    assert format_graph(graph) == EVERYTHING


def test_names_are_free_and_types_are_inferred():
    graph = parse_graph(
        """
        start(%x: int64):  # a comment
          %boxed = box %x {python=True}
          %result = call_pure <twice>, %boxed else RAISE here()
          return %result
        """,
        {"twice": lambda n: 2 * n},
    )
    assert evaluate(graph, 21) == (42,)


@pytest.mark.parametrize(
    "line", ["%y = add %x, %z", "%y = nothing %x", "%x = negative %x", "jump b9()", "return %x %x"]
)
def test_bad_text_is_a_compiler_error(line):
    with pytest.raises(CompilerError):
        parse_graph(f"b0(%x: int64):\n{line}\n")


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("%y = negative %x", "terminator comes last"),
        ("return\nreturn", "terminator comes last"),
        ("jump b0(%x, %c, %a)", "leads to the entry"),
        ("jump b1()\nb1(%p: int64):\nreturn", "0 arguments for 1"),
        ("jump b1(%a)\nb1(%p: float64[3]):\nreturn", r"float64\[\?\] is passed for"),
        ("branch %x, b1(), b1()\nb1():\nreturn", "wrong types"),
        ("branch %c, b1()\nb1():\nreturn", "has 1 edges"),
        ("%y = bound %x, 3\nreturn", "has no exit"),
        ("%y = add %x, 1 {errors='exit'}\nreturn", "has no exit"),
        ("%y: float64 = negative %x\nreturn", "gives int64"),
        ("store %a, %x, 0\nreturn", "wrong types"),
        ("%y = load %a, 0, 0\nreturn", "wrong types"),
        ("branch %c, b1(), b2()\nb1():\n%y = negative %x\njump b2()\nb2():\nreturn %y", "dominate"),
        (
            "branch %c, b1(), b2()\nb1():\n%y = negative %x\nleave else RAISE s(%y)\n"
            "b2():\nleave else RAISE s",
            "snapshot value 0",
        ),
    ],
)
def test_the_verifier_names_the_fault(body, fault):
    graph = parse_graph(f"b0(%x: int64, %c: bool, %a: float64[?]):\n{body}")
    with pytest.raises(CompilerError, match=fault):
        verify(graph)


def test_the_objects_in_a_calls_site_are_not_printed():
    class Loud:
        def __repr__(self):
            raise AssertionError("the user's code ran")

    graph = parse_graph("b(%f: object):\n%r = call %f else OPAQUE s()\nreturn")
    graph.entry.ops[0].attrs["site"] = collections.namedtuple("Site", "globals")({"x": Loud()})
    assert "{site=<Site object>}" in format_graph(graph)
