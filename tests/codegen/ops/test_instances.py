"""Instances are read, written and made in place, whatever their layout and however it changes."""

import copy
import gc
import sys
import weakref

import numpy as np
import pytest

import pijit
from pijit.ir.evaluator import Exited

pytestmark = pytest.mark.usefixtures("real_instances")

# Each runs its op twice in a loop: once to fill the site, and once inline.
TWICE = """
    b0(%o: object, %x: {type}):
      jump b1(0)
    b1(%i: int64):
      {op}
      %j = add %i, 1
      %more = less %j, 2
      branch %more, b1(%j), b2()
    b2():
      return {result}
"""


def reader(native, attrs=""):
    op = f"%v = object_attribute %o, <'x'> {attrs} else MISSING s0()"
    return native(TWICE.format(type="object", op=op, result="%v"))


def classes():
    class Plain:
        def __init__(self, *names):
            for name in names:
                setattr(self, name, float(len(name)))

    class Slotted:
        __slots__ = ("y", "x")  # noqa: RUF023
        __init__ = Plain.__init__

    return Plain, Slotted


def layouts():
    plain, slotted = classes()
    crowded = [f"a{n}" for n in range(80)]
    owners = [plain("x", "y"), plain("y", "x"), slotted("x"), classes()[0]("y", "z", "x")]
    owners += [copy.deepcopy(owners[0]), plain("x"), plain("x"), plain("x"), plain(*crowded, "x")]
    vars(owners[5])
    vars(owners[6])[1] = "a key that is no name"
    owners[7].__dict__ = {"z": 0, "x": float(len("x"))}
    return owners


@pytest.mark.parametrize("home", ["", "{home='slot'}", "{home='class'}"])
def test_one_site_reads_any_layout_whatever_it_expects(native, home):
    read, owners = reader(native, home), layouts()
    for owner in owners * 2:
        assert read(owner, None)[0] is owner.x
    for owner in owners:
        del owner.x
        assert isinstance(read(owner, None), Exited)


def test_what_the_class_holds_is_read_until_it_changes_or_is_hidden(native):
    read, (plain, _) = reader(native, "{home='class'}"), classes()
    first, second = plain("y"), plain("y")
    for plain.x in ("old", "new"):
        assert read(first, None) == read(second, None) == (plain.x,)
    second.x = "own"
    assert [read(each, None) for each in (first, second, first)] == [("new",), ("own",), ("new",)]


@pytest.mark.parametrize(
    ("type_", "form", "values"),
    [
        ("float64", "p", [2.5, -0.5]),
        ("float64", "n", [np.float64(2.5), np.float64(-0.5)]),
        ("int64", "p", [5000, 6000, 3, -7000, 2**40, 7000]),
        ("int64", "n", [np.int64(5000), np.int64(-3)]),
    ],
)
def test_a_number_is_overwritten_only_if_nothing_else_holds_it(native, type_, form, values):
    op = f"object_set_attribute %o, <'x'>, %x {{form='{form}'}}"
    write = native(TWICE.format(type=type_, op=op, result="%x"))
    for owner in layouts():
        held = []
        for value in values:
            write(owner, value)
            assert (type(owner.x), owner.x) == (type(value), value)
        for value in values:
            write(owner, value)
            held.append(owner.x)
        assert held == values


def test_integers_are_unboxed_in_a_loop(native):
    op = "%v = unbox %o {type=type int64, python=True} else TYPE s0()"
    unbox = native(TWICE.format(type="object", op=op, result="%v"))
    edges = (sign * 2**bits + step for sign in (1, -1) for bits in (30, 60, 63) for step in (-1, 0))
    for value in (0, 1, -1, *edges, 2**90, True):
        unbox.agrees(value, None)


class Body:
    def __init__(self, x):
        self.x, self.last, self.steps, self.next = x, x, 5000, None

    def move(self):
        self.x += 0.5
        self.steps += 1


class Dot:
    __slots__ = ("last", "next", "steps", "x")
    __init__, move = Body.__init__, Body.move


def state(body):
    return body.x, body.last, body.steps


@pytest.mark.parametrize("cls", [Body, Dot])
def test_a_value_that_was_read_outlives_the_store_over_it(cls, native_runs):
    def f(bodies, xs):
        for _ in range(20):
            for body in bodies:
                before, first = body.x, xs[0]
                body.move()
                xs[0] += 1.0
                body.last, xs[1] = before, first
                body.next = body.x = body.x * 1.5
        return [(*state(body), body.next is body.x) for body in bodies], xs

    def arguments():
        return [cls(n / 3) for n in range(40)], [n / 7 for n in range(40)]

    compiled = pijit.jit(f)
    for _ in range(2):
        assert compiled(*arguments()) == f(*arguments())
    assert native_runs()


def test_an_object_outlives_the_store_that_unlinks_it(native_runs):
    def f(head):
        total = 0.0
        while head.next is not None:
            second = head.next
            x, rest = second.x, second.next
            head.next = rest
            head.last = Body(x + 1.0)
            total += second.steps + head.last.x
        return total

    def chain():
        head = Body(0.0)
        for n in range(200):
            head, head.next = Body(n / 3), head
        return head

    compiled = pijit.jit(f)
    assert [compiled(chain()) for _ in range(4)] == [f(chain())] * 4
    assert native_runs()


@pytest.mark.parametrize("cls", [Body, Dot])
def test_updates_in_a_loop_keep_their_objects(cls):
    @pijit.jit(fullgraph=True)
    def f(bodies):
        for body in bodies:
            body.move()

    bodies = [cls(n / 3) for n in range(50)]
    f(bodies)
    before = [(id(body.x), id(body.steps)) for body in bodies]
    f(bodies)
    assert [(id(body.x), id(body.steps)) for body in bodies][10:] == before[10:]
    assert state(bodies[9]) == (4.0, 3.0, 5002)


class Either:
    def __init__(self, n):
        if n % 2:
            self.a, self.b = n, np.float64(n)
        else:
            self.b, self.a = n / 2, [n]


def test_new_instances_have_their_attributes_in_order():
    def f(count):
        return [(Either(n), Dot(n / 2)) for n in range(count)]

    def shown(made):
        return repr([(vars(either), state(dot)) for either, dot in made])

    compiled = pijit.jit(f, fullgraph=True)
    assert shown(compiled(50)) == shown(f(50))
    assert "make_instance" in pijit.explain(f, 50).ir
    counts = [sys.getrefcount(each(50)[7][1].last) for each in (compiled, f)]
    assert counts[0] == counts[1]


def test_cycles_that_a_loop_leaves_behind_are_collected():
    @pijit.jit(fullgraph=True)
    def f(holder, count):
        for n in range(count):
            holder.next = body = Body(n / 2)
            body.next = body

    def note(phase, info):
        collected.append(info["collected"] if phase == "stop" else 0)

    f(Body(0.0), 10), f(Body(0.0), 11)
    gc.collect()
    collected = []
    gc.callbacks.append(note)
    try:
        f(Body(0.0), 100_000)
    finally:
        gc.callbacks.remove(note)
    assert sum(collected) > 50_000 and max(collected) < 40_000


class Vector:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def turned(self):
        return type(self)(self.y * 0.5, self.x + 1.0)


class SlottedVector:
    __slots__ = ("__weakref__", "extra", "x", "y")
    __init__, turned = Vector.__init__, Vector.turned


class Pair:
    __slots__ = ("x", "y")
    __init__, turned = Vector.__init__, Vector.turned


def turn(bodies):
    for body in bodies:
        body.next = body.next.turned()


def turning(cls):
    bodies = [Body(0.0) for _ in range(40)]
    for n, body in enumerate(bodies):
        body.next = cls(n / 3, n / 7)
    return bodies


@pytest.mark.parametrize("cls", [Vector, Pair])
def test_an_instance_that_nothing_else_holds_is_refilled(cls):
    compiled, bodies, wanted = pijit.jit(turn, fullgraph=True), turning(cls), turning(cls)
    compiled(bodies)
    before = [id(body.next) for body in bodies]
    compiled(bodies), turn(wanted), turn(wanted)
    assert [id(body.next) for body in bodies] == before
    assert [(b.next.x, b.next.y) for b in bodies] == [(b.next.x, b.next.y) for b in wanted]


@pytest.mark.parametrize("cls", [Vector, SlottedVector])
def test_an_instance_that_could_be_told_from_a_new_one_is_replaced(cls, native_runs):
    def run(function):
        bodies = turning(cls)
        held, x, watch = bodies[20].next, bodies[21].next.x, weakref.ref(bodies[22].next)
        bodies[23].next.extra = 1.0
        del bodies[24].next.x
        bodies[24].next.x = 2.0
        table = getattr(bodies[25].next, "__dict__", None)
        function(bodies)
        return held.x, x, watch(), table, repr([body.next.__getstate__() for body in bodies])

    assert run(pijit.jit(turn, fullgraph=True)) == run(turn)
    assert native_runs()


def test_a_call_site_inlines_the_method_of_each_of_five_classes():
    def shape(sides):
        return type("Shape", (), {"area": lambda self: self.size * sides, "size": 0.5})

    def total(shapes):
        found = 0.0
        for each in shapes:
            found += each.area()
        return found

    kinds = [shape(sides) for sides in range(5)]
    shapes = [kinds[n // 10 % 5]() for n in range(97)]
    compiled = pijit.jit(total, fullgraph=True)
    assert compiled(shapes) == total(shapes) and not compiled.stats().side_exits
    shapes[50].area = lambda: 100.0
    assert pijit.jit(total)(copy.deepcopy(shapes)) == pijit.jit(total)(shapes) == total(shapes)


def test_an_attribute_that_changes_class_in_a_loop_is_compiled_once():
    def f(amounts):
        bodies = [Body(0.0) for _ in range(50)]
        for n, amount in enumerate(amounts):
            bodies[n % 50].x += amount
        return [body.x for body in bodies]

    compiled, amounts = pijit.jit(f), np.arange(200.0)
    assert repr(compiled(amounts)) == repr(f(amounts))
    assert (compiled.stats().compiles, compiled.stats().side_exits) == (1, 0)


class Link:
    def __init__(self, value, rest):
        self.value, self.rest = value, rest


class SlottedLink:
    __slots__ = ("__weakref__", "rest", "value")
    __init__ = Link.__init__


@pytest.mark.parametrize("cls", [Link, SlottedLink])
def test_dead_instances_are_made_anew_and_none_is_kept(cls):
    def f(holder, rounds, length):
        for turn in range(rounds):
            holder.rest = None
            for n in range(length):
                holder.rest = cls(n * 2**40 - turn, holder.rest)
                if cls is Link and turn == 0:
                    holder.rest.extra = [n / 2]
        return holder.rest.value

    compiled, holder = pijit.jit(f, fullgraph=True), cls(0, None)
    for length in (30, 40, 50):
        assert compiled(holder, 3, length) == f(holder, 3, length)
        holder.rest = None
    gc.collect()
    before = sys.getrefcount(cls), sys.getallocatedblocks()
    assert compiled(holder, 3, 100_000) == 99_999 * 2**40 - 2
    assert gc.is_tracked(holder.rest) and holder.rest.rest.value == 99_998 * 2**40 - 2
    assert list(getattr(holder.rest, "__dict__", ["value", "rest"])) == ["value", "rest"]
    holder.rest = None
    after = sys.getrefcount(cls), sys.getallocatedblocks()
    assert after[0] == before[0] and after[1] < before[1] + 500


def test_no_collection_runs_while_no_cycle_can_have_been_made():
    def f(out, count):
        for n in range(count):
            out.append(Link(n / 2, None))
        return len(started)

    def note(phase, info):
        started.append(phase)

    started, compiled = [], pijit.jit(f)
    compiled([], 50_000)
    gc.callbacks.append(note)
    try:
        assert compiled([], 50_000) <= 4
    finally:
        gc.callbacks.remove(note)


def test_a_store_in_place_is_seen_through_the_dict_of_the_instance():
    class Owner:
        pass

    owner = Owner()
    table = vars(owner)
    table.update({f"a{n}": [] for n in range(40)}, x=1.5)
    read = pijit.jit(lambda: table["x"] * 2, fullgraph=True)

    @pijit.jit(fullgraph=True)
    def write(owner, value):
        owner.x = value

    for value in (2.5, 3.5):
        before = read()
        write(owner, value)
        assert (before, read()) == (2 * value - 2, 2 * value)
