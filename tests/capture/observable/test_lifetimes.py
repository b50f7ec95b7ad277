"""No object dies sooner than in CPython, and one whose death can be seen dies when it would."""

import collections
import ctypes
import functools
import gc
import mmap
import weakref

import numpy as np
import pytest

import pijit

hidden = functools.lru_cache(maxsize=0)
EVENTS = []


class Lease:
    def __init__(self, name, counts=None):
        self.name, self.counts = name, counts

    def __del__(self):
        EVENTS.append(f"{self.name} dies")
        if self.counts is not None:
            self.counts[0] += 1


class Box:
    def __init__(self, held=None):
        self.held = held


@pytest.fixture(autouse=True)
def no_collections():
    gc.disable()
    yield
    gc.enable()


def same_events(function, arguments=tuple, rounds=4, **options):
    """Each call has arguments of its own. Gives the result, which plain Python agrees with."""

    def run(callee):
        EVENTS.clear()
        result = callee(*(given := arguments()))
        EVENTS.append("returned")
        del given
        return result, list(EVENTS)

    compiled, wanted = pijit.jit(function, **options), run(function)
    for _ in range(rounds):
        assert run(compiled) == wanted
    assert compiled.stats().native_builds + compiled.stats().disk_hits
    return wanted[0]


def spin(n):
    total = 0.0
    for i in range(n):
        total += i * 0.5
    return total


def test_a_weakly_held_parent_outlives_the_loop():
    def f():
        parent = Box()
        child = Box(weakref.ref(parent))
        return spin(100), child.held() is not None

    assert same_events(f) == (2475.0, True)


@pytest.mark.parametrize("wrap", ["[{}]", "({}, 1)", "{{'k': {}}}", "Box([{}])", "lambda x={}: x"])
def test_a_container_that_is_never_read_keeps_its_items(wrap):
    source = f"lambda: (kept := {wrap.format('Lease(1)')}, 0)[1] + spin(9) + len(EVENTS)"
    assert same_events(eval(source)) == 18.0


def test_a_list_keeps_the_arrays_whose_addresses_are_taken():
    def f(n):
        kept, addresses = [], []
        for i in range(n):
            kept.append(np.full(600, float(i)))
            addresses.append(kept[-1].ctypes.data)
        for i in range(n):
            spin(np.full(600, -1).cumsum().size + i)
        return [ctypes.c_double.from_address(address).value for address in addresses]

    assert same_events(f, lambda: (12,)) == list(range(12))


def test_an_array_that_a_loop_carries_keeps_its_address_valid():
    def f(x, n):
        for _ in range(n):
            x = x + 1
        probe = weakref.ref(alias := x)
        del alias
        return spin(n), probe() is not None

    assert same_events(f, lambda: (np.ones(900), 5)) == (5.0, True)


def test_a_variable_assigned_in_a_loop_holds_its_last_value():
    def f(n):
        for i in range(n):
            if i % 3 == 0:
                unread = Lease(i)  # noqa: F841
            EVENTS.append(spin(i))

    same_events(f, lambda: (8,))


def test_locals_die_in_order_when_a_helper_and_then_the_function_return():
    def helper(first):
        second, third = Lease("second"), Lease("third")  # noqa: F841
        return spin(9)

    def f():
        outer, other = Lease("outer"), Lease("other")  # noqa: F841
        EVENTS.append(helper(Lease("first")))
        return spin(50)

    same_events(f)


@pytest.mark.parametrize(
    "statement",
    [
        *("box.held = None", "items[0] = 0", "table['k'] = 0", "items.clear()", "del items[0]"),
        *("items[:] = []", "del table['k']", "table.clear()", "items.pop()", "table.pop('k')"),
    ],
)
def test_a_finaliser_runs_where_its_object_is_overwritten(statement):
    scope = {}
    lines = "before = counts[0]", statement, "return int(before), int(counts[0])"
    exec("def f(counts, box, items, table):\n    " + "\n    ".join(lines), scope)

    def arguments():
        counts = np.zeros(1, int)
        return counts, Box(Lease(1, counts)), [Lease(2, counts)], {"k": Lease(3, counts)}

    assert same_events(scope["f"], arguments) == (0, 1)


def test_a_local_keeps_what_an_attribute_has_let_go():
    def f(box):
        held = box.held  # noqa: F841
        total = spin(9)
        box.held = None
        EVENTS.append(total + spin(9))

    same_events(f, lambda: (Box(Lease(1)),))


def mapped_box():
    box = Box()
    box.map = mmap.mmap(-1, 64)
    box.held = np.frombuffer(box.map, np.uint8)
    return (box,)


@hidden
def close(box):
    box.held = None
    box.map.close()


def test_an_attribute_that_is_cleared_lets_its_map_close():
    def by_itself(box):
        total = int(box.held.sum()) + spin(99)
        box.held = None
        box.map.close()
        return total

    def by_a_library(box):
        total = int(box.held.sum()) + spin(99)
        close(box)
        return total

    assert same_events(by_itself, mapped_box) == same_events(by_a_library, mapped_box) == 2425.5


def test_a_loop_that_was_handed_back_lets_go_of_its_variables():
    def f(n):
        lease = Lease("outer")
        if n > 0:
            perhaps = Lease("perhaps")  # noqa: F841
        total = 2**62
        for i in range(n):
            total = total * 2 % 7 + i  # the first turn overflows
            if i == n - 5:
                lease = None
            if i == n - 2:
                EVENTS.append(lease)
        return total

    same_events(f, lambda: (200_000,), rounds=2)


def test_objects_that_die_unseen_cost_no_exit():
    def f(box, n):
        for i in range(n):
            box.held = [Box(np.ones(3) * i)]
        return float(box.held[0].held[0])

    compiled = pijit.jit(f, fullgraph=True)
    assert [compiled(Box(), 50) for _ in range(3)] == [49] * 3
    learning = compiled.stats().side_exits
    assert compiled(Box(), 50) == 49 and compiled.stats().side_exits == learning


def test_a_generator_keeps_the_argument_that_it_never_reads():
    def steps(lease, n):
        for i in range(n):
            yield i * 0.5

    def f(n):
        for step in steps(Lease(1), n):
            EVENTS.append(step + len(EVENTS))

    same_events(f, lambda: (30,))


def test_a_loop_closes_the_generator_that_it_is_done_with():
    def steps(n):
        try:
            yield from range(n)
        finally:
            EVENTS.append("closed")

    def f(events, n):
        total = next(steps(n))
        for _, step in zip(range(n // 2), steps(n)):  # noqa: B905
            total += step
        events.append("next")
        return total

    same_events(f, lambda: (EVENTS, 3000), rounds=5)


@pytest.mark.parametrize("wraps", [False, True])
def test_a_guard_does_not_keep_the_owner_of_a_method(wraps):
    def method():
        append = [Lease("held")].append
        return functools.wraps(append)(lambda item: append(item)) if wraps else append

    def f(put, n):
        put(sum(i * 0.5 for i in range(n)))

    compiled = pijit.jit(f)
    for _ in range(3):
        EVENTS.clear()
        compiled(method(), 500)
        assert EVENTS == ["held dies"]


def test_an_array_that_is_updated_in_its_attribute_is_not_tested_for_death():
    def f(box, step):
        for _ in range(50):
            box.held += step
            box.other = box.held * 2

    box = Box(np.zeros(3))
    box.other = np.zeros(3)
    assert pijit.explain(f, box, np.ones(3)).ir.count("LIFETIME") == 1
    assert box.held.tolist() == [50.0] * 3 and box.other.tolist() == [100.0] * 3


def appended_to_a_dead_list(n):
    spin(n)
    first, rest = Lease("first"), []
    rest.append(Lease("second"))
    first = None
    return n, first


def hand_over(giver, taker, n):
    spin(n)
    taker.held, giver.held = giver.held, None


def stored_by_a_method(n):
    giver, taker = Box(Lease("held")), Box()
    hand_over(giver, taker, n)
    EVENTS.append("handed over")


def stored_through_an_alias(n):
    lease = Lease("held")
    _box = alias = Box()
    spin(n)
    for _ in range(n):
        n += 1
    alias.held = lease
    del alias, lease
    EVENTS.append("deleted")


@pytest.mark.parametrize(
    "function", [appended_to_a_dead_list, stored_by_a_method, stored_through_an_alias]
)
def test_a_dead_variable_holds_what_is_put_in_its_object_later(function):
    same_events(function, lambda: (2000,))


def rebound_alias_is_filled_after_the_loop(leases, counts, n):
    for _ in range(n):
        _box = alias = Box()
    alias.held = leases.pop()
    del alias
    return counts[0]


def rebound_holder_is_filled_in_the_loop(leases, counts, n):
    seen, alias = 0, Box()
    for i in range(n):
        if i == n - 2:
            alias.held = Lease("late", counts)
        alias = Box()
        seen += counts[0]
        _pair = alias, i
    return seen


@pytest.mark.parametrize(
    "function", [rebound_alias_is_filled_after_the_loop, rebound_holder_is_filled_in_the_loop]
)
def test_so_does_one_that_a_loop_rebinds(function):
    same_events(function, lambda: ([Lease("popped", counts := [0])], counts, 2000))


@pytest.mark.parametrize("holds_a_lease", [False, True])
def test_an_array_of_objects_is_looked_into(holds_a_lease):
    def f(box, n):
        total = spin(n)
        box.held = None
        EVENTS.append("dropped")
        return total

    def arguments():
        return Box(np.array([[None, Lease("item") if holds_a_lease else "text"]]).T), 2000

    same_events(f, arguments)
    compiled = pijit.jit(f)
    compiled(*arguments())
    assert compiled.stats().side_exits == holds_a_lease


@pytest.mark.parametrize("wrap", [Box, lambda array: array], ids=["struct", "list"])
@pytest.mark.parametrize("drop", [list.pop, list.clear])
def test_a_watched_array_dies_when_the_last_native_container_drops_it(wrap, drop):
    def f(arrays, n):
        holders = [wrap(arrays[0]) for _ in range(n)]
        drop(arrays)
        while holders:
            holders.pop()
            EVENTS.append(len(holders))

    compiled = pijit.jit(f)
    compiled([np.zeros(3)], 3)
    weakref.finalize((arrays := [np.zeros(3)])[0], EVENTS.append, "dies")
    EVENTS.clear()
    compiled(arrays, 3)
    assert EVENTS == [2, 1, "dies", 0]


@pytest.mark.parametrize("make", [list, collections.deque])
def test_a_watched_array_that_is_popped_lives_as_long_as_its_variable(make):
    def f(arrays, n):
        taken = arrays.pop()
        EVENTS.append(spin(n) + taken[0])
        EVENTS.append("used")
        taken = None
        EVENTS.append("dropped")

    def arguments():
        weakref.finalize(array := np.zeros(3), EVENTS.append, "dies")
        return make([array]), 2000

    same_events(f, arguments)


@pytest.mark.parametrize("wrap", [Box, lambda array: array], ids=["struct", "list"])
def test_a_watched_array_that_is_picked_as_the_call_runs_dies_on_time(wrap):
    def f(arrays, n):
        holders = [wrap(arrays[i % 2]) for i in range(n)]
        arrays[0] = arrays[1]
        while holders:
            holders.pop()
            EVENTS.append(len(holders))

    compiled = pijit.jit(f)
    compiled([np.zeros(3), np.ones(3)], 3)
    for _ in range(20):
        weakref.finalize((arrays := [np.zeros(3), np.ones(3)])[0], EVENTS.append, "dies")
        EVENTS.clear()
        compiled(arrays, 3)
        assert EVENTS == [2, 1, "dies", 0]


def test_an_object_in_a_field_dies_on_time_though_it_was_not_watched_at_first():
    def f(owner, n):
        holders = [Box(owner.held) for _ in range(n)]
        weakref.finalize(owner.held, EVENTS.append, "dies")
        owner.held = None
        while holders:
            holders.pop()
            EVENTS.append(len(holders))

    compiled, owner = pijit.jit(f), Box(None)
    for _ in range(3):
        owner.held = Box(1)
        EVENTS.clear()
        compiled(owner, 3)
        assert EVENTS == [2, 1, "dies", 0]


def cut_slot(outer):
    outer.held.held = None


def cut_owner(outer):
    outer.held = None


def cut_item(outer):
    outer.items.pop()


@pytest.mark.parametrize(
    ("is_followed", "is_wrapped"),
    [(False, False), (False, True), (True, True)],
    ids=["stores", "wrapped", "pops"],
)
@pytest.mark.parametrize(
    ("read", "cut"),
    [
        (lambda outer: outer.held.held, cut_slot),
        (lambda outer: outer.held.held, hidden(cut_slot)),
        (lambda outer: outer.held.held, cut_owner),
        (lambda outer: outer.held.held if outer.is_on else None, cut_slot),
        (lambda outer: outer.items[0], cut_item),
    ],
    ids=["slot", "opaque", "owner", "merged", "item"],
)
def test_an_object_that_has_left_its_slot_dies_with_its_variable(
    read, cut, is_followed, is_wrapped
):
    """The lease has a second holder until then, so that no store is its last chance."""

    def f(outers):
        outer = outers[0]
        spin(outer.steps)
        if is_followed:
            outer.queue.pop()
        taken = read(outer)
        cut(outer)
        outer.spare = None
        before = outer.counts[0]
        taken = None
        return before, outer.counts[0], taken

    def arguments():
        outer = Box(Box())
        outer.counts, outer.is_on, outer.queue, outer.steps = [0], True, [Box()], 2000
        outer.spare = Lease("it", outer.counts)
        if is_wrapped:
            outer.spare = Box(outer.spare)
        if cut is cut_item:
            outer.items = [Box(outer.spare)]
        else:
            outer.held.held = Box(outer.spare)
        return ([outer] * 20,)

    assert same_events(f, arguments) == (0, 1, None)


def test_an_object_that_stays_in_its_slot_is_not_asked_about():
    def f(boxes):
        total = 0.0
        for box in boxes:
            box.total = box.held.held * 2.0
            total += box.held.held
        return total

    boxes = [Box(Box(0.5)) for _ in range(50)]
    assert f(boxes) == 25.0 == pijit.jit(f)(boxes)
    (graph,) = pijit.explain(f, boxes).graphs
    assert "object_attribute" in (text := graph.stages[-1].text)
    assert text.count("release") <= 2  # of `box`, at the next iteration and at the return
