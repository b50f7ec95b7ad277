"""A loop over a real dict reads its entries in place, and an exit leaves its iterator as it was."""

import collections

import pytest

import pijit

pytestmark = pytest.mark.usefixtures("real_instances")


class Disc:
    def __init__(self, x):
        self.x = x


def holed(cls=dict):
    """Its entries are not at the positions that counting them would give."""
    table = cls({n: float(n) for n in range(60)})
    for n in range(0, 60, 3):
        del table[n]
    return table


def weighted(table):
    total = 0.0
    for key, value in table.items():
        total += key * value
    for key in table:
        total -= table[key] / 2
    return total, max(table.values()), list(table.keys())


@pytest.mark.parametrize("cls", [dict, collections.Counter])
def test_the_views_of_a_dict_from_outside(agrees, cls):
    agrees(weighted, (holed(cls),), whole=False, rounds=3)
    assert "object_entry" in pijit.explain(weighted, holed(cls)).ir


def test_a_dict_of_instances_that_is_made_here(agrees):
    def f(count):
        discs = {n: Disc(n * 0.37 % 1) for n in range(count)}
        for step in range(count):
            for disc in discs.values():
                disc.x = (disc.x + 0.3) % 1
            eaten = discs.pop(min(discs, key=lambda n: discs[n].x))
            discs[count + step] = Disc(eaten.x / 2)
        return [(n, disc.x) for n, disc in discs.items()]

    agrees(f, (40,), whole=False, rounds=3)


@pytest.mark.parametrize("change", ["none", "grows", "swaps", "overflows"])
def test_cpython_goes_on_from_the_same_entry(change, native_runs):
    def f(table, grows, swaps, factor):
        seen, total = [], 0
        try:
            for key in table:
                if key == 31:
                    total += key * factor
                    if swaps:
                        del table[1]
                    if grows or swaps:
                        table[100] = 0.0
                seen.append(key)
        except RuntimeError as error:
            return seen, str(error)
        return seen, total

    compiled = pijit.jit(f)
    given = change == "grows", change == "swaps", 2**62 if change == "overflows" else 2
    for _ in range(3):
        assert compiled(holed(), *given) == f(holed(), *given)
    assert native_runs()


def test_an_iterator_that_escapes_keeps_its_place():
    def f(table):
        items = iter(table.items())
        for key, _ in items:
            if key > 20:
                break
        return items

    compiled = pijit.jit(f, fullgraph=True)
    found, wanted = compiled(holed()), f(holed())
    assert (found.__length_hint__(), list(found)) == (wanted.__length_hint__(), list(wanted))


def test_a_key_is_found_among_others_of_its_hash(agrees):
    def f(table, keys):
        return [table[key] for key in keys]

    table = {-1: 1.0, -2: 2.0, 2**61 - 1: 3.0, 0: 4.0, 7.0: 5.0, **dict.fromkeys(range(9, 50), 0.0)}
    keys = [-1, -2, 2**61 - 1, 0, 7] * 9
    agrees(f, (table, keys), (table, [*keys, 8]), (table, keys), whole=False)


def test_points_are_found_by_their_hashes_as_cpython_finds_them(agrees):
    def f(table, members, points):
        found = []
        for x, y in points:
            found.append((table.get((x, y), -7), (y, x) in members, (x,) in members, x in members))
            table[x, y] = table.get((y, x), 0) + 1
        return found

    sizes = [0, 1, -1, -2, 7, 2**30 - 1, -(2**30), 2**61 - 1]
    points = [(x, y) for x in sizes for y in sizes]
    table = dict.fromkeys([*points[::3], (7.0, True), (1, 0, 0)], 5)
    members = {*points[::2], (-1,), (7.0,), -2, 0.0}
    agrees(f, (table, members, points), whole=False, rounds=2)


def test_a_real_set_is_walked_in_place_and_its_items_have_their_class():
    def f(discs):
        return [disc.x for disc in discs], min(discs, key=lambda disc: -disc.x)

    discs = {Disc(n / 2) for n in range(40)}
    discs -= set(list(discs)[::3])
    assert pijit.jit(f, fullgraph=True)(discs) == f(discs)
    assert "call" not in pijit.explain(f, discs).ir


@pytest.mark.parametrize("change", ["overflow", "grow", "swap"])
def test_an_exit_leaves_the_iterator_of_a_set_as_it_was(agrees, change):
    def f(numbers):
        seen = [1]
        for n in numbers:
            seen.append(seen[-1] * 2**20 if change == "overflow" else n)
            if n == 8 and change != "overflow":
                numbers.add(n + 3)
                numbers.discard(n if change == "swap" else -1)
        return seen

    agrees(f, ({0, 2, 4, 8, 16, 20},), whole=False, always_exits=True)


def test_a_default_dict_is_made_from_another_table(agrees):
    def recount(counts, n):
        copied = collections.defaultdict(int, counts)
        for i in range(n):
            copied[i % 4, 1] += counts[i % 3, 1]
        return copied

    counts = collections.defaultdict(int, {(i, 1): i for i in range(2)})
    agrees(recount, (counts, 10))
    counts.default_factory = float
    agrees(recount, (counts, 10), whole=False, rounds=3, always_exits=True)


def test_a_large_set_is_not_copied_for_each_operator():
    def overlaps(n):
        large, total = {2 * i for i in range(n)}, 0
        for i in range(n):
            total += len({i, i + 1} & large)
        return total

    assert pijit.jit(overlaps)(200_000) == 200_000  # with copies this would take many minutes
