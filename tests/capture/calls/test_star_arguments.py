"""`f(*args, **kwargs)` is inlined where the arguments can be known, and is otherwise opaque."""

import numpy as np

X = np.linspace(0.0, 1.0, 40)


def weighted(*terms):
    return sum(n * term for n, term in enumerate(terms))


def affine(x, scale, shift):
    return x * scale + shift


def test_many_arguments_are_passed_on(agrees):
    def wrapper(*fields):
        return weighted(*fields), weighted(1.5, *fields)

    assert not agrees(wrapper, (X, *range(20))).side_exits


def test_the_callee_says_how_many_there_are(agrees):
    def rows(table):
        return [affine(*row) for row in table]

    table = [[1.0, 2.0, float(n)] for n in range(20)]
    assert not agrees(rows, (table,)).side_exits
    agrees(rows, (table,), ([*table, [1.0, 2.0]],), whole=False, rounds=4)


def test_keywords_come_from_dicts_in_a_list(agrees):
    def layers(x, blocks):
        for block in blocks:
            x = affine(x, **block)
        return x

    blocks = [{"scale": 0.5, "".join(["shi", "ft"]): X * n} for n in range(20)]
    assert not agrees(layers, (X, blocks)).side_exits
    turned, wrong = {"shift": 1.0, "scale": 2.0}, {"scale": 1.0, "other": 2.0}
    others = ([*blocks, odd] for odd in (turned, wrong, {1: 2, 3: 4}))
    agrees(layers, (X, blocks), *((X, each) for each in others), whole=False, rounds=3)


def test_an_unknown_number_is_no_graph_break(agrees):
    def widest(n):
        total, items = 0, []
        for i in range(n):
            items.append(i * 7 % 11)
            total += max(-1, *items) + len(list(zip(*[items] * (i % 3), strict=True)))
        return total

    stats = agrees(widest, (30,), whole=False, rounds=6)
    assert stats.side_exits + stats.graph_breaks < 30
