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
