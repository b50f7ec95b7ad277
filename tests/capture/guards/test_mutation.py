"""Changes that reach a class, a namespace or an array by an unusual way are noticed."""

import collections
import functools
import types

import numpy as np
import pytest

import pijit

hidden = functools.lru_cache(maxsize=0)


def test_a_class_whose_bases_are_replaced():
    class Left:
        def value(self):
            return 1

    class Right:
        def value(self):
            return 2

    class Child(Left):
        def value(self):
            return super().value()

    compiled = pijit.jit(lambda child: (isinstance(child, Left), child.value()), fullgraph=True)
    assert compiled(Child()) == (True, 1)
    Child.__bases__ = (Right,)
    assert compiled(Child()) == (False, 2)


def test_a_named_tuple_that_is_given_a_special_method():
    Pair = collections.namedtuple("Pair", "x y")
    compiled = pijit.jit(lambda pair, n: pair[0] * n + Pair(n, 2)[1])
    assert compiled(Pair(3, 4), 2) == 8
    Pair.__getitem__ = lambda self, at: 100
    assert compiled(Pair(3, 4), 2) == 300


def test_a_module_that_is_given_a_class():
    module = types.ModuleType("settings")
    module.scale = 2
    compiled = pijit.jit(lambda n: n * module.scale, fullgraph=False)
    assert compiled(3) == 6
    module.__class__ = type("Scaled", (types.ModuleType,), {"scale": property(lambda _: 5)})
    assert compiled(3) == 15


def test_opaque_python_that_replaces_the_class_of_a_new_object():
    class Before:
        def value(self):
            return 1

    class After:
        def value(self):
            return 10

    become = hidden(lambda thing: setattr(thing, "__class__", After))

    def f(n):
        total = 0
        for _ in range(n):
            thing = Before()
            become(thing)
            total += thing.value()
        return total

    compiled = pijit.jit(f)
    assert [compiled(5) for _ in range(3)] == [50] * 3


@pytest.mark.parametrize("held", ["a[1:]", "rows[n - 1]", "a * 2"])
@pytest.mark.parametrize("change", ["x.setflags(write=False)", "x.resize((1, x.size))"])
def test_opaque_python_that_locks_or_reshapes_an_array(held, change):
    scope = {"np": np, "change": hidden(eval(f"lambda x: {change}"))}
    source = f"""def f(a, n):
    rows = [a * i for i in range(n)]
    x = {held}
    view = x[:2]
    change(x)
    view[0] = 7
    try:
        x[0] = 5
    except ValueError:
        return "locked", view.tolist(), rows[-1].flags.writeable
    return x.tolist(), rows[-1].shape"""
    exec(source, scope)
    compiled = pijit.jit(scope["f"])
    assert [compiled(np.ones(4), 9) for _ in range(3)] == [scope["f"](np.ones(4), 9)] * 3


@pytest.mark.parametrize("question", ["table.get(7)", "7 in keys", "table.pop(n + 2, 0)"])
def test_a_key_that_compares_in_python(question):
    class Nosy:
        def __hash__(self):
            return 7

        def __eq__(self, other):
            counts[0] += 1
            raise LookupError

    counts, scope = np.zeros(1, int), {}
    source = f"""def f(table, keys, counts, n):
    seen = 0
    for _ in range(n):
        try:
            {question}
        except LookupError:
            seen += counts[0]
    return seen"""
    exec(source, scope)
    compiled = pijit.jit(scope["f"])
    assert compiled({1: 2}, {1}, counts, 5) == 0
    for _ in range(3):
        counts[0] = 0
        assert compiled({Nosy(): 1}, {Nosy()}, counts, 5) == 15


def test_a_namespace_written_under_a_computed_key():
    class Settings:
        scale = 1

    def f(settings, table, names):
        total = 0
        for name in names:
            table[name] = total + 2
            total += settings.scale
        return total

    compiled, names = pijit.jit(f), ["other", "scale"] * 10
    assert compiled(Settings(), {}, names) == 20
    for _ in range(5):
        plain, settings = Settings(), Settings()
        assert compiled(settings, vars(settings), names) == f(plain, vars(plain), names)


class Cell:
    level = 0


def test_an_entry_and_the_attribute_of_its_name_are_one_place():
    def f(cells, tables, name):
        total = 0
        for cell, table in zip(cells, tables, strict=True):
            total = total % 1000 + cell.level + table["count"] + len(table)
            table["level"] = total
            total += cell.level + len(table)
            cell.count = total
            total += table["count"]
            table[name] = 1
            total += cell.count + table["count"]
        return total

    def arguments():
        cells = [Cell() for _ in range(20)]
        for cell in cells:
            cell.count = 1
        return cells, [vars(cell) for cell in cells], "count"

    compiled = pijit.jit(f, fullgraph=True)
    assert [compiled(*arguments()) for _ in range(3)] == [f(*arguments())] * 3
    assert not compiled.stats().side_exits


@pytest.mark.parametrize(
    ("name", "member"), [("__getattribute__", lambda *_: 7), ("size", property(lambda _: 7))]
)
def test_a_metaclass_that_comes_to_answer_for_its_class(name, member):
    class Kind(type):
        pass

    class Box(metaclass=Kind):
        size = 1

    compiled = pijit.jit(lambda n: sum(Box.size for _ in range(n)))
    assert compiled(100) == 100
    setattr(Kind, name, member)
    found = compiled(100)
    delattr(Kind, name)
    assert found == 700
