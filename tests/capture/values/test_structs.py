"""Instances that are born in native code, and stay unboxed in containers and in each other."""

import copy
import enum
import fractions
import heapq
import sys
import tracemalloc
from dataclasses import dataclass, field

import numpy as np
import pytest

import pijit
from pijit.driver import compiler


@pytest.fixture
def graphs(monkeypatch):
    """The names of the ops in each graph that is captured."""
    found, capture = [], compiler.capture

    def noting(*order):
        captured = capture(*order)
        found.append({op.name for op in captured.graph.ops()})
        return captured

    monkeypatch.setattr(compiler, "capture", noting)
    return found


@pytest.fixture
def unboxed(agrees, graphs):
    def check(function, *calls, **options):
        stats = agrees(function, *calls, **options)
        assert "struct_new" in graphs[0]
        assert graphs[0].isdisjoint({"make_instance", "object_attribute", "call"})
        return stats

    return check


class Node:
    def __init__(self, key, parent=None):
        self.key, self.parent, self.low, self.high, self.depth = key, parent, None, None, None

    def __lt__(self, other):
        return self.key < other.key


def insert(node, key, parent):
    if node is None:
        return Node(key, parent)
    if key < node.key:
        node.low = insert(node.low, key, node)
    else:
        node.high = insert(node.high, key, node)
    return node


def test_a_tree_with_links_both_ways_and_a_number_that_may_be_none(unboxed):
    def f(count):
        root = None
        for n in range(count):
            root = insert(root, n * 7 % 11 / 2, None)
        node, depths = root, []
        while node is not None:
            node.depth = 0 if node.parent is None else node.parent.depth + 1
            depths.append((node.depth, node.low is None or node.low.depth is None))
            node = node.high
        return depths

    unboxed(f, (30,), (1,), (0,))


class State(enum.Enum):
    IDLE, BUSY = range(2)


@dataclass
class Shape:
    size: float
    state: State = State.IDLE
    label: str = "plain"
    marks: list = field(default_factory=list)

    def area(self):
        return self.size

    def __add__(self, other):
        return Shape(self.area() + other.area(), label="sum")


class Square(Shape):
    def area(self):
        return super().area() ** 2


def test_inheritance_operators_and_constants_in_a_list_that_starts_as_nones(unboxed):
    def f(count):
        shapes = [None] * count
        for n in range(count):
            shapes[n] = Square(n) if n % 3 else Shape(n / 2)
        for n in range(1, count):
            shapes[n] += shapes[n - 1]
            shapes[n // 2].state = State.BUSY
            shapes[n // 3].marks.append(n)
        shapes.append(copy.copy(shapes[-1]))
        return shapes, [each.state is State.BUSY for each in shapes]

    unboxed(f, (12,))


def test_heaps_and_a_dict_that_loses_entries(unboxed):
    def f(count):
        nodes, pairs, waiting, order = [], [], {}, []
        for n in range(count):
            waiting[n * 5 % 7] = node = Node(n * 3 % 8)
            heapq.heappush(nodes, node)
            heapq.heappush(pairs, (n % 2, node))
            if n % 3 == 2:
                order.append(waiting.pop(min(waiting, key=lambda key: waiting[key].key)).key)
        order += [heapq.heappop(nodes).key + heapq.heappop(pairs)[1].key for _ in range(count)]
        return order, list(waiting)

    unboxed(f, (40,))


def counter(step):
    total = 0

    def count(scale=2):
        nonlocal total
        total += step * scale
        return total

    return count


class Holder:
    def __init__(self, held):
        self.held = held


def test_closures_in_fields_share_their_cells_with_the_real_ones_that_they_become(graphs):
    def f(count):
        holders = [Holder(counter(n)) for n in range(count)]
        holders.append(Holder(holders[1].held))
        return [each.held() for each in holders], holders

    totals, holders = pijit.jit(f, fullgraph=True)(4)
    assert totals == [0, 2, 4, 6, 4]
    assert holders[1].held is holders[4].held
    assert [each.held(1) for each in holders] == [0, 5, 6, 9, 6]
    assert "struct_new" in graphs[0]
    assert "make_function" not in graphs[0]


def ring(count, factor):
    nodes = [Node(1) for _ in range(count)]
    for n, node in enumerate(nodes):
        node.high, node.low = nodes[n - 1], nodes
    for node in nodes:
        node.key = node.high.key * factor
    return nodes[0], nodes


@pytest.mark.parametrize(("factor", "exits"), [(1, 0), (2**40, 1)])
def test_a_return_and_an_exit_keep_identities_and_cycles(graphs, factor, exits):
    compiled = pijit.jit(ring)
    first, nodes = compiled(5, factor)
    assert [node.key for node in nodes] == [factor**n for n in range(1, 6)]
    assert first is nodes[0]
    assert all(node.high is nodes[n - 1] and node.low is nodes for n, node in enumerate(nodes))
    assert list(vars(first)) == ["key", "parent", "low", "high", "depth"]
    assert "struct_new" in graphs[0]
    assert compiled.stats().side_exits == exits


def test_a_long_chain_is_freed_and_boxed_without_recursion(graphs):
    def f(count, keeps):
        head = None
        for n in range(count):
            head = Node(n, head)
        return head if keeps else head.key

    compiled = pijit.jit(f, fullgraph=True)
    assert compiled(300_000, False) == 299_999
    node, length = compiled(300_000, True), 0
    while node:
        node, length = node.parent, length + 1
    assert length == 300_000
    assert all("struct_new" in each for each in graphs)


class Family:
    def __init__(self, parent, size):
        self.parent, self.children, self.values = parent, [], np.ones(size)


@pytest.mark.parametrize(("rounds", "size"), [(200_000, 1), (300, 100_000)])
def test_cycles_are_collected_while_the_call_runs(graphs, rounds, size):
    def f(rounds, size):
        kept = [Family(None, size)]
        for n in range(rounds):
            head = Family(kept[0], size)
            head.children.append(Family(head, size))
            if n % (rounds // 3) == 0:
                kept.append(head.children[0])
        return sum([each.parent.children[0].values[0] for each in kept[1:]])

    compiled = pijit.jit(f, fullgraph=True)
    assert compiled(rounds, size) == f(rounds, 1)
    tracemalloc.start()
    try:
        compiled(rounds, size)
        left, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 20e6
    assert left < 2e6
    assert "struct_new" in graphs[0]


def test_what_cycles_held_is_let_go_at_the_end(graphs):
    def f(values, count):
        nodes = [Node(values) for _ in range(count)]
        for node in nodes:
            node.parent = nodes[0]
        return nodes[-1].parent.key[0]

    compiled, values = pijit.jit(f, fullgraph=True), np.ones(3)
    compiled(values, 9)
    before = sys.getrefcount(values)
    assert compiled(values, 9) == 1
    assert sys.getrefcount(values) == before
    assert "struct_new" in graphs[0]


def test_a_field_keeps_the_identity_of_a_float_and_the_memory_of_an_array(graphs):
    def f(level, values, count):
        holders = [Holder((level, values[1:])) for _ in range(count)]
        for each in holders:
            each.held[1][0] += 1
        return holders

    level, values = float("1.5"), np.zeros(3)
    holders = pijit.jit(f, fullgraph=True)(level, values, 4)
    assert holders[3].held[0] is level
    assert values.tolist() == [0, 4, 0]
    assert np.shares_memory(holders[0].held[1], values)
    assert "struct_new" in graphs[0]


def test_attributes_that_come_late_keep_their_order(graphs):
    def f(count):
        holders = [Holder(n) for n in range(count)]
        for each in holders:
            if each.held % 2:
                each.odd = each.held / 2
            if each.held % 3:
                each.link = holders[0] if each.held > 2 else None
            each.odd = getattr(each, "odd", 0.0) + hasattr(each, "link")
        return holders

    def outline(holders):
        pairs = (vars(each).items() for each in holders)
        return [[(k, v is holders[0] or v) for k, v in each] for each in pairs]

    assert outline(pijit.jit(f, fullgraph=True)(7)) == outline(f(7))
    assert "struct_new" in graphs[0]


def test_an_attribute_that_has_not_come_yet_raises(agrees, graphs):
    def f(count, position):
        holders = [Holder(n) for n in range(count)]
        for each in holders[::2]:
            each.extra = 5
        return holders[position].extra

    agrees(f, (6, 2), (6, 3), whole=False)
    assert "struct_new" in graphs[0]


def test_keys_of_dicts_and_members_of_sets(unboxed):
    def f(count):
        nodes, costs, met = [Node(n) for n in range(count)], {}, set()
        for n in range(3 * count):
            node = nodes[n * n % count]
            costs[node] = costs.get(node, 0) + n
            costs[Node(-n)] = 0
            if n % 4 == 3 and node not in met:
                met.add(node)
                del costs[node]
        return [(node.key, cost, node in met) for node, cost in costs.items()]

    unboxed(f, (11,))


def test_keys_become_the_same_objects_as_the_items_of_a_list(graphs):
    def f(count):
        nodes = [Node(n) for n in range(count)]
        return nodes, {each: each.key for each in nodes[::2]}, {each for each in nodes[1::2]}

    nodes, table, members = pijit.jit(f, fullgraph=True)(6)
    assert table == {each: each.key for each in nodes[::2]}
    assert members == set(nodes[1::2])
    assert "struct_new" in graphs[0]


def test_a_field_holds_an_argument_and_a_random_generator(graphs):
    def f(world, count):
        random = np.random.default_rng(3)
        nodes = [Node(random, world) for _ in range(count)]
        for node in nodes:
            node.parent.held += node.key.random()
        return nodes

    expected, world = Holder(0.0), Holder(0.0)
    f(expected, 20)
    nodes = pijit.jit(f)(world, 20)
    assert world.held == expected.held
    assert all(node.parent is world and node.key is nodes[0].key for node in nodes)
    assert "struct_new" in graphs[0]


def shown(nodes, seen):
    seen.append(nodes[-1])


def stripped(nodes, seen):
    del nodes[-1].low


def given_what_python_made(nodes, seen):
    nodes[-1].low = fractions.Fraction(str(len(nodes)))


def walked_as_a_set(nodes, seen):
    seen.append(sum([each.key for each in set(nodes)]))


@pytest.mark.parametrize("action", [shown, stripped, given_what_python_made, walked_as_a_set])
def test_instances_are_real_if_one_needs_to_be(agrees, graphs, action):
    def f(count, seen):
        nodes = [Node(n) for n in range(count)]
        action(nodes, seen)
        nodes[-1].key += 5
        return nodes

    agrees(f, (6, []), whole=False, rounds=2)
    assert all("struct_new" not in each for each in graphs)
