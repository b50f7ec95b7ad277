"""Range analysis, motion, hoisting and polls, as IR text in and out."""

import numpy as np
import pytest

from pijit.ir.parser import parse_graph
from pijit.passes import PASSES
from pijit.passes.range_analysis.symbolic_shapes import infer
from pijit.symbolic.integers import IntSymbol

VECTOR = np.arange(1.0, 7.0)


def loop(body, start="0", limit="%size", step=1):
    """A running sum of the `%term` of each turn, which keeps the loop from being vectorised."""
    return f"""
    b0(%a: float64[?], %b: float64[?], %n: int64):
      %size = size %a {{axis=0}}
      %other = size %b {{axis=0}}
      anchor else HOISTED before(%n)
      jump loop({start}, 0.0)
    loop(%i: int64, %total: float64):
      poll else INTERRUPT s(%i, %total)
      %more = {"less" if step > 0 else "greater"} %i, {limit}
      branch %more, body(), done()
    body():
      {body}
      %sum = add %total, %term
      %next = add %i, {step}
      jump loop(%next, %sum)
    done():
      return %total
    """


def read(index, array="%a", size="%size"):
    return f"%k = {index}\n%at = bound %k, {size} else BOUNDS s\n%term = load {array}, %at"


def inside(lines):
    """The names of the ops from the loop's header on."""
    first = next(n for n, line in enumerate(lines) if line.startswith("b1("))
    return {line.split(" = ")[-1].split()[0] for line in lines[first:]}


CALLS = [[VECTOR, VECTOR, 2], [VECTOR[:0], VECTOR[:0], 0], [VECTOR[:1], VECTOR[:1], 0]]


@pytest.mark.parametrize(
    ("text", "wraps"),
    [
        (loop(read("add %i, 0")), False),
        (loop(read("subtract %i, 1 {errors='exit'} else OVERFLOW s"), start="1"), False),
        (loop(read("subtract %i, 1 {errors='exit'} else OVERFLOW s")), True),
        (loop(read("subtract %size, %i {errors='exit'} else OVERFLOW s"), start="1"), False),
        (loop(read("subtract %i, 1"), start="%size", limit="0", step=-2), False),
        (loop(read("floor_divide %i, 2 {errors='exit'} else ZERO_DIVISION s")), False),
        (loop(read("remainder %n, %size {errors='exit'} else ZERO_DIVISION s")), False),
    ],
)
def test_ranges_remove_checks_without_speculating(rewritten, text, wraps):
    lines = rewritten(PASSES, text, *CALLS, speculative=False)
    assert not any(" else " in line for line in lines)
    assert ("where" in inside(lines)) == wraps


def test_a_remainder_of_a_near_value_is_a_select(rewritten):
    body = "%j = add %i, 1\n" + read("remainder %j, %size {errors='exit'} else ZERO_DIVISION s")
    assert not inside(rewritten(PASSES, loop(body), *CALLS)) & {"remainder", "bound"}


@pytest.mark.parametrize(
    "text",
    [
        loop(read("add %i, 0", "%b", "%other")),
        loop(read("add %i, 0"), limit="%n"),
        loop(read("subtract %i, 1"), limit="%n"),
        loop(read("multiply %i, %n {errors='exit'} else OVERFLOW s"), limit="%n"),
        loop(read("add %n, 0"), limit="%n"),
        loop(read("add %i, 1"), limit="%n", step=3),
    ],
)
def test_checks_hoist_and_pass_for_loops_that_wrap_or_never_run(rewritten, text):
    lines = rewritten(PASSES, text, *CALLS)
    assert not inside(lines) & {"bound", "check"}
    assert any("HOISTED" in line for line in lines)
    assert "bound" in inside(rewritten(PASSES, text, [VECTOR, VECTOR[1:], 9], speculative=False))


def test_a_check_that_some_turns_skip_stays(rewritten):
    body = f"""
    %early = less %i, %n
    branch %early, reading(), rest(0.0)
    reading():
    {read("add %i, 0", "%b", "%other").replace("%term", "%item")}
    jump rest(%item)
    rest(%term: float64):
    """
    assert "bound" in inside(rewritten(PASSES, loop(body), [VECTOR, VECTOR[:2], 2]))


@pytest.mark.parametrize(
    ("body", "limit", "name", "moves"),
    [
        ("%term = cast %n {dtype=float64}", "%n", "cast", True),
        ("%term = reduce %a {kind='add', axes=(0), errors='warn'}", "3", "reduce", True),
        ("%term = reduce %a {kind='add', axes=(0), errors='warn'}", "%n", "reduce", False),
        ("%term = load %a, 0", "%size", "load", False),
        (read("add 0, 0"), "3", "load", True),
        (read("add 0, 0") + "\nstore %b, 0.0, 0", "3", "load", False),
        ("%t = sqrt %a\n%term = load %t, %i", "3", "sqrt", True),
        ("%t = sqrt %a\n%term = load %t, 0\nstore %t, 0.0, 0", "3", "sqrt", False),
    ],
)
def test_an_invariant_moves_only_where_that_is_safe(rewritten, body, limit, name, moves):
    lines = rewritten(PASSES, loop(body, limit=limit), [VECTOR, VECTOR, 2])
    assert (name not in inside(lines)) == moves


@pytest.mark.parametrize(("index", "moves"), [("add %i, 0", True), ("multiply %i, %i", False)])
def test_an_invariant_that_may_warn_never_passes_a_check(rewritten, index, moves):
    body = f"""{read(index).replace("%term", "%item")}
      %whole = reduce %b {{kind='add', axes=(0), errors='warn'}}
      %term = add %item, %whole"""
    lines = rewritten(PASSES, loop(body, limit="3"), [VECTOR, VECTOR, 2])
    names = [line.split(" = ")[-1].split()[0] for line in lines]
    assert ("reduce" not in inside(lines)) == moves
    assert names.index("check" if moves else "bound") < names.index("reduce")


def test_a_loop_that_may_be_waiting_looks_at_memory_again(rewritten):
    text = """
    b0(%flag: bool[1]):
      %first = load %flag, 0
      anchor else HOISTED s()
      jump loop()
    loop():
      poll else INTERRUPT s
      %set = load %flag, 0
      branch %set, done(), loop()
    done():
      return %first
    """
    assert {"poll", "load"} <= inside(rewritten(PASSES, text, [np.ones(1, bool)]))


@pytest.mark.parametrize(("limit", "polls"), [("%size", False), ("100", False), ("%n", True)])
def test_only_a_loop_that_may_be_long_polls(rewritten, limit, polls):
    lines = rewritten(PASSES, loop("%term = cast %i {dtype=float64}", limit=limit), *CALLS)
    assert ("poll" in inside(lines)) == polls


def test_a_divisor_decides_a_branch(rewritten):
    text = """
    b0(%a: float64[?]):
      %n = size %a {axis=0}
      %rest = remainder %n, 4
      %is_whole = equal %rest, 0
      branch %is_whole, yes(), no()
    yes():
      store %a, 0.0, 0
      return 0
    no():
      return %rest
    """
    facts = [(IntSymbol(2, None, 8, 2),)]
    assert rewritten(PASSES, text, [np.ones(10)], facts=facts) == ["return 2"]


@pytest.mark.parametrize(
    ("source", "checks"),
    [
        ("%k = iota 6", 0),
        ("%j = iota 6\n%k = subtract %j, 1", 0),
        ("%j = maximum %keys, 0\n%k = minimum %j, 5", 0),
        ("%k = remainder %keys, 6", 0),
        ("%j = iota 6\n%k = add %j, 1", 1),
        ("%k = minimum %keys, 5", 1),
        ("%k = iota 6\nstore %k, 9, 2", 1),
    ],
)
def test_an_index_array_that_is_known_to_be_in_range_is_not_checked(rewritten, source, checks):
    text = f"""
    b0(%a: float64[6], %keys: int64[6]):
      {source}
      %negative = less %k, 0
      %from_end = add %k, 6
      %at = where %negative, %from_end, %k
      %low = greater_equal %at, 0
      %high = less %at, 6
      %both = logical_and %low, %high
      %all = reduce %both {{kind='logical_and', axes=(0)}}
      check %all else BOUNDS s()
      %items = gather %a, %at
      return %items
    """
    lines = rewritten(PASSES, text, [VECTOR, np.array([-9, -1, 0, 3, 6, 40])])
    assert sum("check" in line for line in lines) == checks


def test_shapes_are_related_to_declared_symbols_and_joined_at_merges():
    graph = parse_graph(
        """
        b0(%a: float64[?], %c: bool):
          %n = size %a {axis=0}
          %more = multiply %n, 3 {errors='exit'} else OVERFLOW s()
          %tiled = empty %more {dtype=float64}
          %fixed = empty 54 {dtype=float64}
          branch %c, merge(%tiled), merge(%fixed)
        merge(%either: float64[?]):
          return %a, %tiled, %either
        """
    )
    rows = IntSymbol(10, None, 8, 2, name="n")
    graph.facts = {graph.inputs[0]: (rows,)}
    (same,), (tiled,), (either,) = map(
        infer(graph).shape_of, graph.blocks()[-1].terminator.operands
    )
    assert same is rows
    assert repr(tiled).endswith("<[30,inf]|24N+6|=n*3>")
    assert (either.min, either.max, either.divisor, either.remainder) == (30, None, 24, 6)
