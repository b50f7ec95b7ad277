"""The clean-up passes, as IR text in and out."""

from types import SimpleNamespace

import numpy as np
import pytest

from pijit.passes.scalar.modular_ints import wrap_masked_integers
from pijit.passes.simplify import simplify

VECTOR = np.arange(4.0)


@pytest.fixture
def simplified(rewritten):
    return lambda text, *calls: rewritten([simplify], text, *calls)


def count(lines, name):
    return sum(name in line.split() for line in lines)


def test_constants_flow_through_a_pruned_branch(simplified):
    text = """
    b0(%a: float64[4]):
      %n = size %a {axis=0}
      %big = greater %n, 3
      branch %big, yes(), no()
    yes():
      store %a, 1.0, 0
      jump merge(%n)
    no():
      store %a, 2.0, 0
      jump merge(0)
    merge(%k: int64):
      %twice = multiply %k, 2 {errors='exit'} else OVERFLOW s()
      store %a, 3.0, 1
      return %twice
    """
    assert simplified(text, [VECTOR]) == ["store %0, 1.0, 0", "store %0, 3.0, 1", "return 8"]


def test_what_would_overflow_or_warn_is_not_folded_or_dropped(simplified):
    text = """
    b0():
      %a = divide 1.0, 0.0 {errors='warn'}
      %b = multiply 4611686018427387904, 2 {errors='exit'} else OVERFLOW s()
      %c = add %a, 1.0
      return
    """
    lines = simplified(text, [])
    assert [count(lines, name) for name in ("divide", "multiply", "add")] == [1, 1, 0]


def test_a_check_that_must_fail_ends_its_block(simplified):
    text = "b0(%a: float64[4]):\n%i = bound 4, 4 else BOUNDS s(%a)\n%x = load %a, %i\nreturn %x"
    assert simplified(text, [VECTOR]) == ["leave else BOUNDS s0(%0)"]


@pytest.mark.parametrize(
    ("ops", "expected"),
    [
        ("%r = add 0, %i", ["return %0"]),
        ("%r = subtract %i, %i", ["return 0"]),
        ("%k = add %i, 3\n%r = subtract %k, 3", ["return %0"]),
        ("%c = less %i, %j\n%r = where %c, %j, %i", ["%3 = maximum %1, %0", "return %3"]),
        ("%c = less %i, %j\n%r = logical_not %c", ["%3 = greater_equal %0, %1", "return %3"]),
        ("%r = add %x, 0.0", ["%3 = add %2, 0.0", "return %3"]),
        ("%r = equal %x, %x", ["%3 = equal %2, %2", "return %3"]),
        ("%p = add %i, %j\n%q = add %j, %i\n%r = equal %p, %q", ["return True"]),
    ],
)
def test_algebraic_rules(simplified, ops, expected):
    text = f"b0(%i: int64, %j: int64, %x: float64):\n{ops}\nreturn %r"
    assert simplified(text, [3, 5, -0.0], [2**63 - 1, -1, np.nan]) == expected


def test_a_loop_keeps_only_parameters_that_change_and_learns_their_sizes(simplified):
    text = """
    b0(%a: float64[4], %n: int64):
      jump loop(0, %a, %n, 0.0)
    loop(%i: int64, %x: float64[?], %limit: int64, %unused: float64):
      %more = less %i, %limit
      branch %more, body(), done()
    body():
      %y = negative %x
      %next = add %i, 1
      %still = add %unused, 1.0
      jump loop(%next, %y, %limit, %still)
    done():
      %size = size %x {axis=0}
      return %x, %size
    """
    lines = simplified(text, [VECTOR, 3])
    assert (lines[1], lines[-1]) == ("b1(%2: int64, %3: float64[4]):", "return %3, 4")


def test_a_small_diamond_becomes_a_select(simplified):
    text = """
    b0(%c: bool, %x: float64):
      branch %c, yes(), merge(%x)
    yes():
      %y = negative %x
      jump merge(%y)
    merge(%r: float64):
      return %r
    """
    expected = ["%2 = negative %1", "%3 = where %0, %2, %1", "return %3"]
    assert simplified(text, [True, 1.0], [False, 1.0]) == expected
    assert count(simplified(text.replace("negative %x", "sqrt %x {errors='warn'}")), "branch") == 1


def test_a_jump_is_threaded_past_a_branch_that_it_decides(simplified):
    text = """
    b0(%c: bool, %a: float64[4]):
      branch %c, first(), test(False)
    first():
      store %a, 1.0, 0
      jump test(True)
    test(%flag: bool):
      branch %flag, yes(), no()
    yes():
      return 1
    no():
      return 2
    """
    assert count(simplified(text, [True, VECTOR], [False, VECTOR]), "branch") == 1


@pytest.mark.parametrize(
    ("between", "loads"),
    [
        ("", 1),
        ("store %a, 5.0, %i", 1),
        ("%j = add %i, 1\nstore %a, 5.0, %j", 1),
        ("%new = full 0.0, 4\nstore %new, 5.0, %i", 1),
        ("store %a, 5.0, 1", 2),
        ("store %b, 5.0, %i", 2),
    ],
)
def test_a_load_is_repeated_only_after_a_write_that_may_reach_it(simplified, between, loads):
    text = f"""
    b0(%a: float64[4], %b: float64[4], %i: int64):
      %first = load %a, %i
      {between}
      %second = load %a, %i
      return %first, %second
    """
    assert count(simplified(text, [VECTOR, VECTOR, 1]), "load") == loads


@pytest.mark.parametrize("name", ["x", "y"])
def test_an_attribute_is_read_once_whichever_one_is_set(simplified, name):
    text = f"""
    b0(%o: object):
      %first = object_attribute %o, <'x'> else MISSING s()
      object_set_attribute %o, <'{name}'>, <7>
      %second = object_attribute %o, <'x'> else MISSING s
      return %first, %second
    """
    assert count(simplified(text, [SimpleNamespace(x=1)]), "object_attribute") == 1


@pytest.mark.parametrize(
    ("after", "roots"),
    [
        ("%r = add %p, %q\nreturn %r", 1),
        ("%r = add %p, %q\nreturn %r, %q", 1),
        ("return %p, %q", 2),
        ("store %q, 9.0, 0\n%r = add %p, %q\nreturn %r", 2),
        ("%o = box %q\n%r = negative %p\nreturn %o, %r", 2),
    ],
)
def test_equal_arrays_merge_only_if_nothing_could_tell(simplified, after, roots):
    text = f"b0(%a: float64[4]):\n%p = sqrt %a\n%q = sqrt %a\n{after}"
    assert count(simplified(text, [VECTOR]), "sqrt") == roots


def test_a_check_makes_two_sizes_one(simplified):
    text = """
    b0(%a: float64[?], %b: float64[?]):
      %m = size %a {axis=0}
      %n = size %b {axis=0}
      %same = equal %m, %n
      check %same else SHAPE s()
      %sum = add %b, %a
      %k = size %sum {axis=0}
      %again = equal %k, %m
      check %again else SHAPE s
      return %sum
    """
    assert count(simplified(text, [VECTOR, VECTOR], [VECTOR, VECTOR[1:]]), "check") == 1


def test_a_shape_survives_a_trip_through_an_array(simplified):
    text = """
    b0(%n: int64):
      %shape = pack %n, 3 {shape=(2)}
      %doubled = multiply %shape, 2
      %columns = load %doubled, 1
      %total = reduce %shape {kind='multiply', axes=(0)}
      return %columns, %total
    """
    assert simplified(text, [5]) == ["%1 = multiply %0, 3", "return 6, %1"]


@pytest.mark.parametrize(
    ("tail", "exits"),
    [
        ("%r = bitwise_and %x, 255\nreturn %r", 0),
        ("%r = bitwise_and %x, 255\nreturn %r, %product", 1),
        ("%r = bitwise_and %x, -256\nreturn %r", 2),
        ("%h = right_shift %x, 1\n%r = bitwise_and %h, 255\nreturn %r", 2),
    ],
)
def test_arithmetic_wraps_if_it_is_only_masked(rewritten, tail, exits):
    text = f"""
    b0(%h0: int64):
      %product = multiply %h0, 31 {{errors='exit'}} else OVERFLOW s(%h0)
      %sum = add %product, 7 {{errors='exit'}} else OVERFLOW s
      %x = bitwise_xor %sum, %h0
      {tail}
    """
    assert count(rewritten([wrap_masked_integers], text, [12345], [-9]), "OVERFLOW") == exits
