"""Real lists, dicts and sets are sliced and changed in place, and what they drop dies on time."""

import collections
import heapq
import itertools
import math

import pytest

import pijit

pytestmark = pytest.mark.usefixtures("real_instances")

EVENTS = []
Point = collections.namedtuple("Point", "x y")


class Job:
    def __init__(self, time):
        self.time, self.comparisons = time, 0

    def __lt__(self, other):
        other.comparisons += 1
        return self.time < other.time


class Lease:
    def __init__(self, name):
        self.name = name

    def __del__(self):
        EVENTS.append(self.name)


class Noisy:
    """Equal to 3, and says when it is asked."""

    def __hash__(self):
        return 3

    def __eq__(self, other):
        print("compared")
        return other == 3


def jobs(count):
    return [Job(n * 7 % 11 / 2) for n in range(count)]


def size_then_empty(seen):
    """The order of a set of instances follows their addresses, and so cannot be compared."""
    size = len(seen)
    seen.clear()
    return size


def makes_no_call(function, *args):
    ir = pijit.explain(function, *args).ir
    return " call " not in ir and " call_pure " not in ir


def test_every_slice_is_read_and_assigned_as_in_cpython():
    def f(items, start, stop, step, new):
        taken = items[start:stop:step]
        items[start:stop:step] = new
        return taken, tuple(items)

    compiled, ends = pijit.jit(f, dynamic=True), (-50, -40, -3, 0, 5, 39, 40, 2**62)
    for start, stop, step in itertools.product(ends, ends, (1, -1, 3, -7)):
        count = len(range(40)[start:stop:step]) if step != 1 else 36
        ours, theirs, new = [*range(40)], [*range(40)], [*"abcd" * 10][:count]
        assert compiled(ours, start, stop, step, new) == f(theirs, start, stop, step, new)
    assert compiled.stats().side_exits < 10
    with pytest.raises(ValueError, match="size 36 to extended slice of size 14"):
        compiled([*range(40)], 0, 40, 3, [*"abcd" * 9])


def test_a_real_list_is_changed_without_a_call(agrees):
    def f(items, count):
        for n in range(count):
            items.insert(n * 5 - 70, items.pop())
            items[::-1] = items
            del items[n], items[-2:]
            items.extend(items[:3])
            items.reverse()
            items[0], items[n] = items[n], items[0]
        kept = items + items
        items.clear()
        return [job.time for job in kept]

    agrees(f, (jobs(40), 30))
    assert makes_no_call(f, jobs(40), 30)


def test_instances_are_sorted_by_a_key_and_made_a_heap(agrees):
    def f(items):
        items.sort(key=lambda job: abs(job.time - 2), reverse=True)
        heap = items[::2]
        heapq.heapify(heap)
        least = heapq.heapreplace(heap, items[1]), heapq.heappushpop(heap, items[3])
        return [(job.time, job.comparisons) for job in heap], least[0].time, least[1].time

    agrees(f, (jobs(40),), whole=False, rounds=3)


def test_keys_of_any_plain_sort_are_added_and_removed(agrees):
    def f(keys, table, seen):
        total = 0.0
        for n in range(len(keys)):
            key = keys[n]
            table[key] = table.get(key, 0.5) + n
            seen.add(key)
            if n % 3 == 2:
                total += table.pop(keys[n - 1], 0.25)
                seen.discard(keys[n - 2])
        del table[keys[-1]]
        seen.remove(keys[-1])
        return total, list(table.values()), size_then_empty(seen)

    numbers = [-1, -2, 2**61 - 1, 0, 5] * 8
    tuples = [(n % 3, "a", *range(n % 4)) for n in range(40)]
    for keys in (jobs(20) * 2, numbers, tuples):
        agrees(f, (keys, {}, set()), whole=False, rounds=4)


@pytest.mark.parametrize("odd", [Noisy(), (1, Noisy()), [3], math.nan])
def test_a_key_that_runs_python_or_has_no_hash_is_left_to_cpython(agrees, odd):
    def f(keys, seen):
        for key in keys:
            if (key,) in seen:
                seen.discard((key,))
            seen.add((key,))
        return size_then_empty(seen)

    keys = [*jobs(1) * 40, 3, (1, 3), odd, odd, 3, (1, 3)]
    agrees(f, (keys, set()), whole=False, rounds=2, always_exits=True)


def cleared(items, table):
    items.clear()


def cut(items, table):
    del items[-1]
    items[:2] = items[2:4]


def swapped_then_overwritten(items, table):
    items[-1], items[3] = items[3], items[-1]
    EVENTS.append("swapped")
    items[3] = None


def removed(items, table):
    del table[1]
    value = table.pop(2)
    EVENTS.append("popped")
    del value
    table.pop(next(iter(table)))


@pytest.mark.parametrize("change", [cleared, cut, swapped_then_overwritten, removed])
def test_what_is_dropped_dies_at_once(change, native_runs):
    def f(items, table, count):
        for n in range(count):
            if n == count - 1:
                change(items, table)
                EVENTS.append("changed")

    def run(function):
        items = [*[Lease("twice")] * 2, *jobs(40), Job(Lease("inside"))]
        table = {Lease("key"): None, 1: [Lease("deleted")], 2: Lease("value")}
        EVENTS.clear()
        function(items, table, 1000)
        return list(EVENTS)

    compiled = pijit.jit(f)
    assert [run(compiled) for _ in range(3)] == [run(f)] * 3
    assert native_runs()


def test_strings_are_made_without_a_call(agrees):
    def f(prefixes, numbers):
        counts = {}
        for prefix in prefixes:
            for number in numbers:
                key = f"{prefix}_{number}" + prefix + str(number // 2)
                counts[key] = counts.get(key, 0) + 1
        return counts, prefixes[0] + prefixes[-1]

    args = ["", "a", "é" * 30, "€", "\N{SNAKE}"] * 8, [0, -1, 10, 2**63 - 1, -(2**63)] * 8
    agrees(f, args, whole=False, rounds=3)
    assert "make_text" in pijit.explain(f, *args).ir


def test_dicts_lists_and_named_tuples_escape_without_a_call(agrees):
    def f(out, count):
        for n in range(count):
            shared = [n]
            out.append({"at": Point(n / 2, n), 3: [shared, shared]})
        out[0][3][0].append(5)
        return {Point(0.0, 0): 1}[out[0]["at"]]

    agrees(f, ([], 50), whole=False, rounds=3)
    assert {"make_dict", "make_named_tuple"} <= set(pijit.explain(f, [], 50).ir.split())
