"""Ops on Python objects, calls, warnings and polls."""

import copy
import signal
import sys
import threading
import types
import warnings

import numpy as np
import pytest

from pijit.codegen.rules import RULES
from pijit.ir.evaluator import Exited
from pijit.ir.ops import OPS


@pytest.mark.parametrize("name", ["bool", "int64", "uint64", "float64", "complex128"])
def test_unbox_wants_the_exact_class_and_range(native, name):
    run = native(f"""
        b0(%o: object):
          %x = unbox %o {{type=type {name}, python=True}} else TYPE s0(%o)
          return %x
    """)
    for value in (True, False, 0, -1, 2**63, 2**64, -(2**63), 1.5, 2j, np.float64(1), "1"):
        run.agrees(value)


def test_lengths_items_and_characters(native):
    length = native("b0(%o: object):\n%n = object_length %o\nreturn %n")
    for value in ([1], (1, 2), {1: 2}, {1, 2, 3}, frozenset("ab"), "héllo", b"abcd", ""):
        length.agrees(value)
    item = native("b0(%o: object, %i: int64):\n%x = object_item %o, %i\nreturn %x")
    for value in ([1, "b"], (1, "b"), sys.float_info):
        assert item(value, 1) == (value[1],)
    character = native("b0(%o: object, %i: int64):\n%x = character %o, %i\nreturn %x")
    for text in ("ab", "é\xff", "a€", "\U0001f600a", b"\x00\xff"):
        character.agrees(text, 0)
        character.agrees(text, 1)


def test_reads_and_writes(native):
    run = native(
        """
        b0(%table: object, %items: object, %key: object):
          %has = object_contains %table, %key
          %found = object_lookup %table, %key else MISSING s0(%has)
          %is_list = has_class %found, <list>
          %pair = make_tuple %key, %found
          %row = make_list %pair, <None>
          object_append %items, %row
          object_set_item %items, 0, %pair
          object_put %table, <'new'>, %row
          %one = same %found, %items
          return %has, %is_list, %one
    """,
        list=list,
    )
    run.agrees({"k": [1]}, [0], "k")
    run.agrees({}, [0], "k")


class Plain:
    shared = 1

    def method(self):
        pass


class Slotted:
    __slots__ = ("x",)


def test_attributes_and_cells(native):
    read = native(
        "b0(%o: object, %n: object):\n%x = object_attribute %o, %n else MISSING s0()\nreturn %x"
    )
    write = native("b0(%o: object, %x: object):\nobject_set_attribute %o, <'x'>, %x\nreturn")
    for owner in (Plain(), Slotted()):
        assert isinstance(read(owner, "x"), Exited)
        write(owner, 5)
        assert read(owner, "x") == (5,)
    for owner in (Plain, Plain()):
        assert read(owner, "shared") + read(owner, "method") == (1, Plain.method)
    swap = native("""
        b0(%cell: object, %new: object):
          %old = object_cell %cell else MISSING s0()
          object_set_cell %cell, %new
          return %old
    """)
    cell = types.CellType([1])
    assert swap(cell, 2) == ([1],) and cell.cell_contents == 2
    assert isinstance(swap(types.CellType(), 2), Exited)


def test_attributes_follow_every_change_of_an_instance_or_its_class(native):
    swap = native("""
        b0(%o: object, %new: object):
          %old = object_attribute %o, <'x'> else MISSING s0()
          object_set_attribute %o, <'x'>, %new
          return %old
    """)

    class Point:
        def __init__(self, *names):
            for name in names:
                setattr(self, name, name)

    crowded = [f"a{n}" for n in range(80)]
    points = [Point("x", "y"), Point("y", "x"), Point(*crowded, "x"), Point("y", "x"), Point("x")]
    vars(points[3])[1] = "a key that is no name"
    points += [copy.deepcopy(points[1]), Point("x")]
    points[4].__dict__ = {"z": 0, "x": "x"}
    shown = vars(points[-1])
    for point in points:
        assert [swap(point, 1), swap(point, 2), point.x] == [("x",), (1,), 2]
    assert shown == {"x": 2}
    for point in points:
        del point.x
        assert isinstance(swap(point, 3), Exited)
    Point.x = "shared"
    for point in points:
        assert [swap(point, 4), swap(point, 5), Point.x] == [("shared",), (4,), "shared"]
    Point.x = vars(Slotted)["x"]
    assert isinstance(swap(points[0], 6), Exited)


@pytest.mark.parametrize("op", ["call", "call_pure"])
def test_calls(native, op):
    run = native(
        f"""
        b0(%text: object):
          %n = {op} <int>, %text, <16> {{keywords=('base')}} else RAISE s0(%text)
          return %n
        """,
        int=int,
    )
    run.agrees("ff")
    run.agrees("no")


def test_warnings_come_before_the_next_call_and_at_an_exit(native):
    run = native(
        """
        b0(%x: float64, %look: object):
          %y = divide 1.0, %x {errors='warn'}
          %seen = call %look else RAISE s0()
          %z = subtract %y, %y {errors='warn'}
          leave else RAISE s1(%seen)
        """
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert run(0.0, caught.__len__).values == (1,)
    assert [str(warning.message).split()[0] for warning in caught] == ["divide", "invalid"]


def test_recheck_sees_a_changed_array(native):
    run = native("""
        b0(%a: float64[?], %change: object):
          %half = slice %a, 2, 2, 1 {axis=0}
          %done = call %change else RAISE s0()
          recheck %a, %half else CHANGED s1(%a)
          return
    """)
    assert run(np.zeros(4), int) == ()
    array = np.zeros(4)
    assert isinstance(run(array, lambda: array.resize(1, refcheck=False)), Exited)
    array = np.zeros(4)
    assert isinstance(run(array, lambda: array.setflags(write=False)), Exited)


SPIN = """
    b0(%flag: int64[1]):
      jump b1(0)
    b1(%turns: int64):
      poll else INTERRUPT s0(%turns)
      %seen = load %flag, 0
      %waits = equal %seen, 0
      %next = add %turns, 1
      branch %waits, b1(%next), b2()
    b2():
      return %seen
"""


def test_a_loop_lets_other_threads_run(native):
    run, flag = native(SPIN), np.zeros(1, int)
    threading.Timer(0.02, flag.fill, [5]).start()
    assert run(flag) == (5,)


def test_an_inner_loop_without_a_poll_counts_towards_the_outer_one_s(native):
    run = native("""
        b0(%flag: int64[1], %n: int64):
          jump b1(0, 1)
        b1(%turns: int64, %seed: int64):
          poll else INTERRUPT s0()
          %seen = load %flag, 0
          %waits = equal %seen, 0
          %next = add %turns, 1
          branch %waits, b2(0, %seed), b3()
        b2(%i: int64, %x: int64):
          %square = multiply %x, %x
          %y = add %square, %i
          %j = add %i, 1
          %more = less %j, %n
          branch %more, b2(%j, %y), b1(%next, %y)
        b3():
          return %turns, %seed
    """)
    flag = np.zeros(1, int)
    threading.Timer(0.02, flag.fill, [1]).start()
    assert run(flag, 1 << 20)[0] < 10_000


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer's signal")
def test_a_signal_handler_s_exception_is_handed_to_the_exit(native):
    def interrupt(*_):
        raise KeyboardInterrupt

    run, previous = native(SPIN), signal.signal(signal.SIGVTALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        result = run(np.zeros(1, int))
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert isinstance(result.error, KeyboardInterrupt) and result.values[0] > 0


def test_no_op_on_objects_is_left_to_the_evaluator():
    """It would give the same results there, only many times slower than CPython."""
    names = {name for name in OPS if name.startswith(("object_", "deque_", "make_"))}
    assert names | {"frames_left"} <= RULES.keys()


def test_equality_and_truth_of_data_and_an_exit_for_anything_else(native):
    equal = native("""
        b0(%a: object, %b: object):
          %e = object_equal %a, %b else DOMAIN s0()
          return %e
    """)
    truth = native("b0(%a: object):\n%e = object_truth %a else DOMAIN s0()\nreturn %e")
    nan, cycle = float("nan"), []
    cycle.append(cycle)
    data = [None, True, 0, 1, 1.0, nan, 2**70, "", "a", (), (1,), (1.0, nan), [], [1], [("a", nan)]]
    for a in data:
        assert truth(a) == (bool(a),)
        assert [equal(a, b) for b in data] == [(a == b,) for b in data]
    for other in ({}, {1}, b"a", np.float64(1), len, [np.ones(2)], (1, {})):
        truth.agrees(other)
        equal.agrees(other, [1])
        equal.agrees((1,), other)
    twin = []
    twin.append(twin)
    assert isinstance(equal(cycle, twin), Exited)
