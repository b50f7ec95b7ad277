"""Each load and test of a guard program, against what Python itself says."""

import builtins
import collections
import functools
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pijit.ir.ops.objects import array_matches
from pijit.ir.types import Array
from pijit.runtime.guards import Guards


def passes(test, value, *parameters):
    guards = Guards()
    getattr(guards, test)(guards.argument(0), *parameters)
    return guards.finish().load().first_failure((value,)) is None


def loads(load, owner, *parameters, expected=None, nothing=False):
    guards = Guards()
    register = getattr(guards, load)(guards.argument(0), *parameters)
    guards.missing(register) if nothing else guards.is_(register, expected)
    return guards.finish().load().first_failure((owner,)) is None


class Slotted:
    __slots__ = ("empty", "full")


class Hostile:
    def __getattribute__(self, name):
        raise AssertionError("a guard ran Python code")

    __len__ = __getattribute__


def test_loads_find_what_is_stored():
    value, slotted, hostile = object(), Slotted(), Hostile()
    slotted.full = hostile.field = value
    assert loads("lookup", {"key": value}, "key", expected=value)
    assert loads("cell", types.CellType(value), expected=value)
    assert loads("item", [0, value], -1, expected=value)
    assert loads("item", collections.namedtuple("Pair", "a b")(0, value), 1, expected=value)
    assert loads("attribute", slotted, "full", expected=value)
    assert loads("attribute", hostile, "field", expected=value)
    assert loads("attribute", np, "sin", expected=np.sin)


@pytest.mark.parametrize(
    "owner", [None, 1, (), [], {}, Slotted(), types.CellType(), np.zeros(1), Slotted]
)
def test_loads_give_nothing_where_there_is_nothing(owner):
    assert loads("lookup", owner, "key", nothing=True)
    assert loads("cell", owner, nothing=True)
    assert loads("item", owner, 0, nothing=True)
    assert loads("attribute", owner, "absent", nothing=True)
    assert loads("field", owner, "__code__", nothing=True)
    assert loads("field", owner, "start", nothing=True)


@pytest.mark.parametrize(
    ("owner", "fields"),
    [
        (loads, "__code__ __globals__ __defaults__ __kwdefaults__ __closure__"),
        (lambda x=1: x, "__defaults__ __kwdefaults__"),
        (Guards().finish, "__func__ __self__"),
        ([].append, "__self__"),
        (functools.partial(max, 1, key=abs), "func args keywords"),
        (slice(1000, None), "start stop step"),
        (range(1000, 2000, 3), "start stop step"),
    ],
)
def test_fields(owner, fields):
    for field in fields.split():
        assert loads("field", owner, field, expected=getattr(owner, field))


def test_a_global_shadows_a_builtin_and_a_class_shadows_its_base():
    class Base:
        size = 1

    class Derived(Base):
        pass

    scope, guards = {}, Guards()
    guards.is_(guards.global_(scope, vars(builtins), "len"), len)
    guards.equals(guards.class_attribute(Derived, "size"), 1)
    program = guards.finish().load()
    assert guards.describe() == ["len is len", "Derived.size == 1"]
    assert program.first_failure(()) is None
    Derived.size = 2
    assert program.first_failure(()) == 1
    scope["len"] = max
    assert program.first_failure(()) == 0


DISTINCT = """[
    0, 1, 2**70, True, 0.0, -0.0, 1.0, float("nan"), complex(0, 0.0), complex(0, -0.0), "a b", b"a",
    None, (1, (0.0,)), (1, (-0.0,)), (True, (0.0,)), (), slice(0, 1), slice(0, 1.0), range(0),
    range(1, 1), np.float32(0), np.float32(-0.0), np.float32("nan"), np.float64(0), np.int64(1),
    np.dtype("f8"), np.dtype("f4"),
]"""


def test_equality_is_of_class_and_bits():
    for i, value in enumerate(eval(DISTINCT)):
        for j, other in enumerate(eval(DISTINCT)):
            assert passes("equals", value, other) == (i == j), (value, other)


@pytest.mark.parametrize(
    ("test", "parameters", "good", "bad"),
    [
        ("has_class", (int,), 1, True),
        ("length", (2,), [1, 2], (1,)),
        ("length", (2,), "ab", 2),
        ("length", (0,), {}, Hostile),
        ("keys", (("a", "b"),), {"a": 1, "b": 2}, {"b": 2, "a": 1}),
        ("fits_int64", (), -(2**63), 2**63),
        ("not_int64", (), 2**63, 2**63 - 1),
        ("size_rule", (1, 2, None, 4, 1), np.zeros((1, 9)), np.zeros((9, 1))),
        ("size_rule", (0, 0, 5, 1, 0), np.zeros(5), np.zeros(6)),
        ("size_rule", (1, 0, None, 1, 0), np.zeros((0, 0)), np.zeros(6)),
        ("foreign_array", (np.dtype("f8"),), np.zeros(1, ">f8"), np.zeros(1)),
        ("foreign_array", (np.dtype("U1"),), np.array(["abc"]), np.zeros(1, "f2")),
    ],
)
def test_simple_tests(test, parameters, good, bad):
    assert passes(test, good, *parameters)
    assert not passes(test, bad, *parameters)


def test_tests_of_two_registers():
    guards = Guards()
    first, second = guards.argument(0), guards.argument(1)
    guards.same(first, second, False)
    guards.same_size(first, 0, second, 1)
    program, square = guards.finish().load(), np.zeros((2, 2))
    assert program.first_failure((np.zeros(2), square)) is None
    assert program.first_failure((square, square)) == 0
    assert program.first_failure((np.zeros(3), square)) == 1


@given(st.data(), st.lists(st.integers(0, 3), max_size=3))
def test_the_array_test_agrees_with_the_evaluator(data, shape):
    axes = range(len(shape))
    steps = [slice(None, None, data.draw(st.sampled_from([1, 1, 2, -1]))) for _ in axes]
    array = np.zeros(shape)[(*steps, ...)].transpose(data.draw(st.permutations(axes)))
    sizes = tuple(data.draw(st.sampled_from([None, size, size, 2])) for size in array.shape)
    for order in {tuple(axes), tuple(data.draw(st.permutations(axes)))}:
        for dense in range(len(shape) + 1):
            expected = array_matches(array, Array(array.dtype, sizes, order, dense))
            assert passes("array", array, array.dtype, sizes, order, dense, True) == expected


@pytest.mark.parametrize(
    "value",
    [
        [0.0],
        np.zeros(1, "f4"),
        np.zeros(1, ">f8"),
        np.ma.zeros(1),
        np.broadcast_to(0.0, 1),
    ],
)
def test_the_array_test_refuses_near_misses(value):
    assert not passes("array", value, np.dtype("f8"), (1,), (0,), 1, True)


def test_repeats_are_made_once_and_an_input_must_be_there():
    guards = Guards()
    for _ in range(2):
        guards.has_class(guards.argument(0, name="table"), dict)
    guards.input(guards.lookup(guards.argument(0), "key"))
    assert guards.describe() == ["table is of class dict", "table['key'] is defined"]
    assert guards.finish().load().first_failure(({},)) == 1
    with pytest.raises(TypeError):
        guards.finish().load().first_failure(())


def test_a_change_to_a_class_is_seen_after_its_tests_have_passed():
    class Base:
        def method(self):
            pass

    class Derived(Base):
        pass

    guards = Guards()
    guards.has_class(guards.argument(0), int)
    guards.is_(guards.class_attribute(Derived, "method"), Base.method)
    guards.missing(guards.class_attribute(Derived, "other"))
    first_failure = guards.finish().load().first_failure
    assert [first_failure((each,)) for each in (1, 1, "", 1)] == [None, None, 0, None]
    Base.other = 1
    assert [first_failure((1,)) for _ in range(2)] == [2, 2]
    del Base.other
    assert first_failure((1,)) is None
    Derived.method = None
    assert first_failure((1,)) == 1
