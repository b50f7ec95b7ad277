"""A recursion over a tree is compiled once, whatever the tree."""

import functools
import math
import weakref
from fractions import Fraction

import numpy as np
import pytest

import pijit
from pijit.capture import entry

POINTS = np.random.default_rng(0).random(60)


def grow(depth):
    return None if depth == 0 else (grow(depth - 1), grow(depth - 1))


def count(tree):
    return 0 if tree is None else 1 + count(tree[0]) + count(tree[1])


def census(depth):
    return count(tree := grow(depth)), tree


class Cell:
    def __init__(self, x):
        self.x, self.low, self.high = x, None, None


def insert(node, x):
    if node is None:
        return Cell(x)
    if x < node.x:
        node.low = insert(node.low, x)
    else:
        node.high = insert(node.high, x)
    return node


def nearest(node, x, best):
    if node is None:
        return best
    near, far = (node.low, node.high) if x < node.x else (node.high, node.low)
    best = nearest(near, x, min(best, abs(node.x - x)))
    return nearest(far, x, best) if abs(node.x - x) < best else best


def distances(points):
    root = None
    for x in points:
        root = insert(root, x)
    return [nearest(root, 1 - x, math.inf) for x in points]


def evaluate(term):
    if isinstance(term, tuple):
        name, left, right = term
        a, b = evaluate(left), evaluate(right)
        return a + b if name == "+" else a * b
    return term


def formula(depth):
    return ("+*"[depth % 2], formula(depth - 1), formula(depth - 1)) if depth else 0.75


def test_a_tree_of_tuples_is_built_and_counted(agrees):
    assert agrees(census, (0,), (3,), (7,)).compiles == 1


def test_a_tree_of_objects_is_built_and_searched(agrees):
    stats = agrees(distances, (POINTS,), (POINTS[::-1].copy(),))
    assert (stats.compiles, stats.side_exits) == (1, 0)


def test_a_formula_is_evaluated(agrees):
    agrees(lambda term: evaluate(term), (formula(6),), (formula(5),), rounds=4)


def test_the_graph_does_not_grow_with_the_tree():
    def size(depth):
        captured = entry.capture(entry.Start.of(count), (grow(depth),), entry.Profile())
        return len(captured.facts), len(list(captured.graph.ops()))

    assert size(6) == size(14)


def test_a_long_chain_of_tuples_is_no_deep_pattern(agrees):
    def length(holder):
        total = 0
        for chain in holder:
            while chain is not None:
                total, chain = total + chain[0], chain[1]
        return total

    chain = None
    for number in range(5000):
        chain = number, chain
    compiled = pijit.jit(length)
    assert [compiled([chain] * 20) for _ in range(3)] == [length([chain] * 20)] * 3
    assert compiled.stats().compiles


@pytest.mark.parametrize("leaf", [3, "ab", (None,)])
def test_an_odd_node_raises_as_in_python(agrees, leaf):
    odd = (grow(6), (grow(2), leaf))
    agrees(lambda tree: count(tree), (grow(7),), (odd,), (grow(7),), whole=False, rounds=3)


def test_a_subtree_that_is_replaced_dies_at_once():
    def prune(node, depth, log):
        if node is None or depth == 0:
            return None
        node.low = prune(node.low, depth - 1, log)
        log.append(depth)
        return node

    def run(function):
        log, nodes = [], [Cell(0.0) for _ in range(8)]
        for n, node in enumerate(nodes[:-1]):
            node.low = nodes[n + 1]
        weakref.finalize(nodes[6], log.append, "dead")
        root = nodes[0]
        del nodes, node
        function(root, 4, log)
        return log

    compiled = pijit.jit(prune)
    assert [run(compiled) for _ in range(3)] == [run(prune)] * 3
    assert compiled.stats().compiles


def test_a_recursion_that_calls_unknown_code_stops_leaving(agrees):
    weight = functools.lru_cache(maxsize=0)(lambda depth: 0.5 * depth)

    def total(depth):
        if depth == 0:
            return float(sum(k * k for k in range(50)))
        return weight(depth) + total(depth - 1) + total(depth - 1)

    agrees(lambda depth: total(depth), (4,), whole=False, rounds=12)


def test_a_shared_grid_that_a_path_no_longer_holds(agrees):
    def walk(maze, i, j, last, free):
        if i == last and j == last:
            free[i][j] = 0
            return True
        is_inside = i < len(maze) and j < len(maze)
        if is_inside and (_ := free[i][j] and not maze[i][j]):
            free[i][j] = 0
            if walk(maze, i + 1, j, last, free) or walk(maze, i, j + 1, last, free):
                return True
        return False

    def solve(maze, start, last):
        free = [[1 for _ in range(len(maze))] for _ in range(len(maze))]
        if walk(maze, start, start, last, free):
            return free
        raise ValueError

    agrees(solve, ([[0, 0], [1, 0]], 0, 1), ([[0, 1], [1, 0]], 0, 1), whole=False)


def test_a_recursion_that_sorts_by_keys_of_any_class(native_runs):
    def total(table, depth):
        found = 0
        for _, (share, _) in sorted(table.items(), key=lambda item: item[1][0]):
            found = 2 * found + share + (depth and total(table, depth - 1))
        return found

    compiled, table = pijit.jit(total), {"a": [Fraction(2), None], "b": [Fraction(1), None]}
    assert [compiled(table, 3) for _ in range(3)] == [total(table, 3)] * 3 and native_runs()
