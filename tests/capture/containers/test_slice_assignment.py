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
    agrees(strike, (2, 6), (2, 5), (0, 1), (-1, 2), (-1, 3), whole=False)


def test_items_of_another_class_may_come_in(agrees):
    def mix(n):
        items = list(range(n))
        items[1:3] = (0.5, None, "x")
        items[:1] = []
        return items

    agrees(mix, (20,), (2,))


def test_slices_take_any_step(agrees):
    def cut(n, start, stop, step):
        items = list(range(n))
        parts = items[start:stop:step], items[start::step], items[:stop:step], items[::step]
        items[start:stop:step] = [-item for item in parts[0]]
        del items[start:stop]
        return parts, items

    calls = itertools.product((0, 5), ENDS, ENDS, (-3, -1, 1, 2))
    assert not agrees(cut, *calls).side_exits
    agrees(cut, (5, 1, 4, 1), (5, 1, 4, 0), (5, -(2**63), 2**63 - 1, -(2**63)), whole=False)


def test_the_top_of_a_stack_is_flipped(agrees):
    def flip(size, flips):
        stack = list(range(size))
        for turn in range(flips):
            top = 1 + turn % (size - 1)
            stack[: top + 1] = stack[top::-1]
        return stack

    assert not agrees(flip, (9, 100)).side_exits


def test_a_slice_is_taken_to_keep_its_length_until_it_does_not(agrees):
    def f(count, width):
        items = list(range(count))
        for n in range(count // 2):
            items[n : n + 3] = items[n + width : n : -1]
        return items

    assert agrees(f, (40, 3), whole=False).side_exits == 0
    assert agrees(f, (40, 5), whole=False, rounds=6).compiles > 1
