"""What varies from one use to the next costs no chain of compiles."""

import itertools

import numpy as np

import pijit
from pijit.capture import entry


def test_a_resumed_range_may_have_any_step():
    def strides(x, stride):
        total = 0.0
        for i in range(0, len(x), stride):
            total += len(locals()) if i == 0 else x[i] * x[i]
        return total

    x, compiled = np.linspace(0.0, 1.0, 200_000), pijit.jit(strides)
    counts = []
    for stride in range(1, 9):
        assert compiled(x, stride) == strides(x, stride)
        counts.append(compiled.stats().compiles)
    assert 1 < counts[3] == counts[-1]


class Table:
    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return float(ord(name))


def test_each_attribute_from_getattr_costs_no_compile(agrees):
    make = np.frompyfunc(lambda _: Table(), 1, 1)

    def report(x):
        rows = make(0)
        return np.sin(x) * (rows.a + rows.b + rows.c + rows.d + rows.e + rows.f)

    assert agrees(report, (np.ones(5000),), whole=False, rounds=20).compiles <= 4


def test_a_long_literal_of_mostly_constants_is_compiled(agrees):
    def term(row, column):
        return f"y[{row}] * y[{column}]" if row == column + 1 else repr(row * column % 3 / 2)

    rows = ", ".join(f"[{', '.join(term(r, c) for c in range(36))}]" for r in range(36))
    jacobian = eval(f"lambda y: np.array([{rows}])", {"np": np})
    y = np.linspace(1.0, 2.0, 36)
    agrees(jacobian, (y,))
    captured = entry.capture(entry.Start.of(jacobian), (y,), entry.Profile())
    assert "call_pure" not in {op.name for op in captured.graph.ops()}


def test_items_that_vary_cost_no_compile_for_each_combination(agrees):
    def turns(modes):
        heading = 0.0
        for mode in modes:
            heading = heading * 0.5 + {"L": 1, "S": 0, "R": -1}[mode]
        return heading

    words = [([*word],) for word in itertools.product("LSR", repeat=3)]
    assert agrees(turns, *words, whole=False).compiles <= 4


MOVES = ((1, 2), (2, 1), (-1, 2), (-2, 1), (1, -2), (2, -1), (-1, -2), (-2, -1))


def reach(x, y):
    return [(x + dx, y + dy) for dx, dy in MOVES], MOVES


def test_a_global_table_has_one_guard_until_it_is_replaced(monkeypatch):
    compiled = pijit.jit(reach, fullgraph=True)
    assert compiled(3, 4) == reach(3, 4) and compiled(3, 4)[1] is MOVES
    (graph,) = pijit.explain(reach, 3, 4).graphs
    assert sum("MOVES" in guard for guard in graph.guards) == 1
    for step in range(6):
        monkeypatch.setitem(globals(), "MOVES", tuple((dx, dy + step) for dx, dy in MOVES))
        assert compiled(3, 4) == reach(3, 4) and compiled(3, 4)[1] is MOVES
    assert compiled.stats().compiles == 2
