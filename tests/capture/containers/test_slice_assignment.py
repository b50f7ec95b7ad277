"""Assignment to a slice of a list."""

import itertools

ENDS = (-9, -2, 0, 1, 4, 9)


def test_a_slice_of_any_length_is_replaced(agrees):
    def replace(given, start, stop, count):
        made = list(range(5))
        made[start:stop] = range(10, 10 + count)
        given[start:stop] = made[:count]
        made[start:] = made
        return made, len(given), given[-1:]

    bounds = itertools.product(ENDS, ENDS, (0, 1, 3, 9))
    agrees(replace, *(([1, 2, 3, 4, 5], *each) for each in bounds))


def test_a_run_is_reversed_in_a_loop(agrees):
    def scramble(n):
        tour = list(range(n))
        for i in range(n):
            tour[i // 2 : i + 1] = tour[i // 2 : i + 1][::-1]
        return tour

    assert not agrees(scramble, (30,)).side_exits


def test_an_extended_slice_needs_as_many_items(agrees):
    def strike(step, count):
        marks = [True] * 12
        marks[1::step] = [False] * count
        return marks

    agrees(strike, (2, 6), (5, 3), (2**62, 1))
    agrees(strike, (2, 6), (2, 5), (0, 1), (-1, 2), whole=False)


def test_items_of_another_class_may_come_in(agrees):
    def mix(n):
        items = list(range(n))
        items[1:3] = (0.5, None, "x")
        items[:1] = []
        return items

    agrees(mix, (20,), (2,))
