"""Random structured programs, in the forms that capture emits, mean the same after every pass."""

import random
import warnings

import numpy as np
import pytest

from pijit.errors import Reason
from pijit.ir.builder import Builder, constant
from pijit.ir.evaluator import Exited, evaluate
from pijit.ir.graph import Block, Edge, Exit, Graph, Snapshot, Value
from pijit.ir.text import format_graph
from pijit.ir.types import FLOAT, INT, fresh, join
from pijit.ir.verifier import verify
from pijit.passes import PASSES, vectorise

COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
VECTOR = fresh(FLOAT.dtype, [None])


class Writer:
    """Keeps variables as capture does: every merge takes all of them as parameters."""

    lengths = (None, 6)

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.graph = Graph(f"seed{seed}")
        self.b = Builder(self.graph)
        self.length = self.pick(self.lengths)
        arrays = [self.b.input(fresh(FLOAT.dtype, [self.length])) for _ in range(2)]
        self.grid = self.b.input(fresh(FLOAT.dtype, [self.length, self.length]))
        self.ints = [self.b.input(INT), self.b.input(INT), constant(0)]
        self.floats, self.arrays, self.indices = [constant(0.0), constant(1.5)], arrays, []
        self.points = 0
        self.mark()
        self.statements(3)
        self.b.emit("return", *self.variables())

    def variables(self):
        return (*self.ints, *self.floats, *self.arrays)

    def mark(self):
        self.points += 1
        self.snapshot = Snapshot((*self.variables(), *self.indices), state=self.points)

    def exit(self, reason):
        return Exit(self.snapshot, reason)

    def chance(self, p):
        return self.random.random() < p

    def exact(self, name, *operands):
        return self.b.value(name, *operands, errors="exit", exit=self.exit(Reason.OVERFLOW))

    def integer(self, depth=2):
        kind = self.random.randrange(11 if depth else 4)
        if kind == 0:
            return constant(self.pick([0, 1, 1, 2, 3, -1, 5]))
        if kind == 1 or (kind == 2 and not self.indices):
            return self.pick(self.ints)
        if kind == 2:
            return self.pick(self.indices)
        if kind == 3:
            return self.b.size(self.pick(self.arrays), 0)
        a, b = self.integer(depth - 1), self.integer(depth - 1)
        if kind <= 6:
            return self.exact(self.pick(["add", "subtract", "add", "multiply"]), a, b)
        if kind == 7:
            return self.b.value(
                self.pick(["minimum", "maximum", "bitwise_and", "bitwise_or"]), a, b
            )
        if kind == 8:
            divisor = self.pick([b, constant(2), constant(3), self.b.size(self.grid, 0)])
            name, exit = self.pick(["floor_divide", "remainder"]), self.exit(Reason.ZERO_DIVISION)
            return self.b.value(name, a, divisor, errors="exit", exit=exit)
        if kind == 9:
            return self.b.value("where", self.condition(0), a, b)
        return self.pick([self.exact("absolute", a), self.b.value("right_shift", a, constant(1))])

    def position(self, array, axis):
        index = self.integer(1)
        if self.indices and self.chance(0.85):
            index = self.pick(self.indices[-2:] + self.indices[-1:])
            if self.chance(0.3):
                offset = self.pick([constant(1), constant(-1), self.ints[0]])
                index = self.exact(self.pick(["add", "subtract"]), index, offset)
        size = self.b.size(array, axis)
        return self.b.value("bound", index, size, exit=self.exit(Reason.BOUNDS))

    def element(self):
        array = self.pick([*self.arrays, self.grid])
        return array, *(self.position(array, axis) for axis in range(array.array.ndim))

    def real(self, depth=2):
        kind = self.random.randrange(6 if depth else 3)
        if kind == 0:
            return self.pick(self.floats)
        if kind <= 2:
            return self.b.value("load", *self.element())
        if kind == 3:
            return self.b.value("cast", self.integer(1), dtype=FLOAT.dtype)
        name = self.pick(["add", "subtract", "multiply", "divide"])
        return self.b.value(name, self.real(depth - 1), self.real(depth - 1), errors="warn")

    def condition(self, depth=1):
        if depth and self.chance(0.2):
            name = self.pick(["logical_and", "logical_or"])
            return self.b.value(name, self.condition(0), self.condition(0))
        if depth and self.chance(0.3):
            return self.b.value("less", self.real(0), self.real(0))
        test = self.b.value(self.pick(COMPARISONS), self.integer(depth), self.integer(depth))
        return self.b.value("logical_not", test) if self.chance(0.1) else test

    def array(self):
        a, kind = self.pick(self.arrays), self.random.randrange(5)
        size = self.b.size(a, 0)
        if kind == 0:
            return self.b.value("full", self.pick(self.floats), size)
        if kind == 1:
            start = self.b.value(
                "minimum", self.b.value("maximum", self.integer(0), constant(0)), size
            )
            length = self.b.value("subtract", size, start)
            return self.b.value("slice", a, start, length, constant(1), axis=0)
        if kind == 2:
            return self.b.value("sqrt", a, errors="warn")
        other = self.pick(self.arrays)
        same = self.b.value("equal", size, self.b.size(other, 0))
        self.b.emit("check", same, exit=self.exit(Reason.SHAPE))
        return self.b.value("add", a, other, errors="warn")

    def statements(self, depth):
        for _ in range(self.random.randint(1, 3)):
            kind = self.random.randrange(12 if depth else 7) if depth < 3 else 9
            if kind == 0:
                slot = self.random.randrange(3)
                step = self.exact("add", self.ints[slot], constant(self.pick([1, -1, 2])))
                self.ints[slot] = self.pick([step, self.integer()])
            elif kind == 1:
                total = self.b.value("reduce", self.array(), kind="add", axes=(0,))
                self.floats[self.random.randrange(2)] = self.pick([self.real(), total])
            elif kind == 2 and self.chance(0.5):
                self.arrays[self.random.randrange(2)] = self.array()
            elif kind <= 6:
                value, (array, *indices) = self.real(), self.element()
                self.b.emit("store", array, value, *indices)
                self.mark()
            elif kind <= 8:
                self.choice(depth - 1)
            else:
                self.pick([self.loop] * 4 + [self.rotated_loop])(depth - 1)

    def merge_block(self, *first):
        types = [
            v.type if v.type in (INT, FLOAT) else join(v.type, VECTOR) for v in self.variables()
        ]
        return Block([Value(type) for type in (*first, *types)])

    def adopt(self, values):
        self.ints, self.floats, self.arrays = list(values[:3]), list(values[3:5]), list(values[5:])

    def choice(self, depth):
        condition, arms, merge = self.condition(), (Block(), Block()), self.merge_block()
        self.b.branch(condition, *map(Edge, arms))
        before, snapshot = self.variables(), self.snapshot
        for arm in arms:
            self.b.block, self.snapshot = arm, snapshot
            self.adopt(before)
            if self.chance(0.7):
                self.statements(depth)
            self.b.jump(merge, *self.variables())
        self.b.block = merge
        self.adopt(merge.parameters)
        self.mark()

    def ends(self):
        size = self.b.size(self.pick([*self.arrays, self.grid]), 0)
        low = self.pick([constant(0), constant(0), constant(1), self.integer(1)])
        high = self.pick([size, size, self.exact("subtract", size, constant(1)), self.integer(1)])
        return self.b.value("maximum", low, constant(-3)), self.b.value(
            "minimum", high, constant(7)
        )

    def rotated_loop(self, depth):
        """A `while` that is tested before the loop and after each turn."""
        start = self.b.value("minimum", self.integer(1), constant(7))
        floor, name = constant(self.pick([0, 0, 1, -2])), self.pick(["greater", "greater_equal"])
        header, before, again, after = self.merge_block(INT), Block(), Block(), self.merge_block()
        self.b.branch(self.b.value(name, start, floor), Edge(before), Edge(after, self.variables()))
        self.b.block = before
        self.b.emit("anchor", exit=self.exit(Reason.HOISTED))
        self.b.jump(header, start, *self.variables())
        self.b.block = header
        self.adopt(header.parameters[1:])
        self.indices.append(header.parameters[0])
        self.mark()
        self.statements(depth)
        index = self.exact("subtract", self.indices.pop(), constant(self.pick([1, 2])))
        self.b.branch(self.b.value(name, index, floor), Edge(again), Edge(after, self.variables()))
        self.b.block = again
        self.b.jump(header, index, *self.variables())
        self.b.block = after
        self.adopt(after.parameters)
        self.mark()

    def loop(self, depth):
        low, high = self.ends()
        step = self.pick([1, 1, 1, 1, 2, -1, -3])
        if step < 0:
            low, high = (self.exact("subtract", end, constant(1)) for end in (high, low))
        self.b.emit("anchor", exit=self.exit(Reason.HOISTED))
        header, body, after = self.merge_block(INT), Block(), self.merge_block()
        self.b.jump(header, low, *self.variables())
        self.b.block, index = header, header.parameters[0]
        self.adopt(header.parameters[1:])
        self.indices.append(index)
        self.mark()
        self.b.emit("poll", exit=self.exit(Reason.INTERRUPT))
        test = self.b.value("less" if step > 0 else "greater", index, high)
        self.b.branch(test, Edge(body), Edge(after, self.variables()))
        self.b.block = body
        if self.chance(0.1):
            self.b.branch(self.condition(), Edge(after, self.variables()), Edge(rest := Block()))
            self.b.block = rest
        self.statements(depth)
        self.b.jump(header, self.b.value("add", index, constant(step)), *self.variables())
        self.indices.pop()
        self.b.block = after
        self.adopt(after.parameters)
        self.mark()


class NestWriter(Writer):
    """Nests with no checks, whose turns are often independent and sometimes nearly so."""

    lengths = (6,)
    is_branched = False

    def statements(self, depth):
        if depth == 3:
            self.loop(self.pick([0, 1]))
        elif depth == 1 and len(self.indices) == 1 and not self.is_branched:
            self.loop(0)
        else:
            for _ in range(self.random.randint(1, 2)):
                self.step()

    def step(self):
        kind = self.random.randrange(7)
        if kind == 0:
            self.ints[2] = self.exact("add", self.ints[2], constant(self.pick([1, 2, -1])))
        elif kind == 1:
            name = self.pick(["maximum", "minimum", "bitwise_xor"])
            self.ints[1] = self.b.value(name, self.ints[1], self.pick(self.indices))
        elif kind == 2:
            term, total = self.b.value("absolute", self.real(0)), self.floats[0]
            self.floats[0] = self.b.value(
                "where", self.b.value("greater", term, total), term, total
            )
        elif kind == 3 and not self.is_branched:
            self.is_branched = True
            self.choice(0)
            self.is_branched = False
        else:
            value, array = self.real(), self.grid if self.indices[1:] else self.pick(self.arrays)
            indices = self.random.sample(self.indices, len(self.indices))
            self.b.emit("store", array, value, *(self.shifted(i, 0.1) for i in indices))
            self.mark()

    def shifted(self, index, p):
        if self.chance(p):
            return self.exact("add", index, constant(self.pick([1, -1])))
        return self.exact("subtract", constant(5), index) if self.chance(p / 2) else index

    def position(self, array, axis):
        index = self.shifted(self.pick(self.indices), 0.3)
        mixed = self.b.value("bitwise_and", index, constant(3))
        return self.pick([index, index, index, index, constant(0), mixed])

    def integer(self, depth=2):
        return self.pick([*self.indices, self.ints[0], constant(3)])

    def element(self):
        array = self.pick([*self.arrays, *[self.grid] * self.chance(0.3)])
        return array, *(self.position(array, axis) for axis in range(array.array.ndim))

    def real(self, depth=2):
        total, self.floats[0] = self.floats[0], self.floats[1]
        value = super().real(depth)
        self.floats[0] = total
        return value

    def ends(self):
        high = self.pick([constant(5), self.b.value("minimum", self.ints[0], constant(5))])
        return constant(self.pick([1, 1, 2])), high


class SerialWriter(NestWriter):
    """An outer loop that is often independent, around inner ones that carry a float."""

    def statements(self, depth):
        if not self.indices:
            self.loop(0)
            return
        is_outer = len(self.indices) == 1 and not self.is_branched
        if is_outer:
            self.floats[1] = self.real(0)
        for _ in range(self.random.randint(1, 3)):
            kind = self.random.randrange(6)
            if kind <= 1 and len(self.indices) < 3 and not self.is_branched:
                self.loop(0)
            elif kind == 2 and not self.is_branched:
                self.is_branched = True
                self.choice(0)
                self.is_branched = False
            elif kind <= 3:
                self.floats[1] = self.real(1)
            else:
                index = self.indices[0] if self.chance(0.95) else self.indices[-1]
                row = self.pick([constant(2), *self.indices[1:]])
                array, *indices = self.pick([(self.arrays[0], index), (self.grid, row, index)])
                self.b.emit("store", array, self.real(1), *indices)
                self.mark()
        if is_outer:
            self.floats[1] = constant(1.5)

    def element(self):
        if self.chance(0.3):
            return self.arrays[0], self.indices[0]
        if self.chance(0.5):
            return self.arrays[1], self.position(self.arrays[1], 0)
        return self.grid, self.pick([constant(2), *self.indices[1:]]), self.indices[0]


def inputs(seed, length):
    rng = np.random.default_rng(seed)
    n = length or int(rng.choice([0, 1, 5, 6, 6, 7]))
    pool = rng.integers(-2, 6, 2 * n + 9).astype(float)
    m = n if length or rng.random() < 0.8 else n + 1
    offset = rng.choice([0, 1, n + 1, n + 1, n + 1])
    numbers = rng.choice(
        [0, 0, 1, 1, 2, 3, -1, 6, 2**63 - 1, -(2**63)], 2, p=[0.12] * 8 + [0.02] * 2
    )
    return pool[:n], pool[offset : offset + m], rng.integers(0, 4, (n, n)).astype(float), *numbers


def observe(graph, arguments):
    """The outcome, the memory, which arrays are one, and whether anything warned."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        outcome = evaluate(graph, *arguments)
    exit = outcome.exit if isinstance(outcome, Exited) else None
    values = outcome.values if exit else outcome
    arrays = [value for value in (*values, *arguments) if isinstance(value, np.ndarray)]
    return {
        "exit": exit and (exit.reason, exit.snapshot.state),
        "values": [repr((np.asarray(value) + 0).tolist()) for value in (*values, *arguments)],
        "sharing": [np.shares_memory(a, b) for a in arrays for b in arrays],
        "warnings": None if exit else {str(w.message).split(" encountered")[0] for w in caught},
    }


def check_program(seed, kind=Writer):
    writer = kind(seed)
    verify(original := writer.graph)
    for speculative in (False, True):
        graph = kind(seed).graph
        graph.speculative = speculative
        for run in PASSES:
            run(graph)
            verify(graph)
        for trial in range(5):
            expected = observe(original, inputs((seed, trial), writer.length))
            arguments = inputs((seed, trial), writer.length)
            got = observe(graph, arguments)
            if got["exit"] and got["exit"][0] is Reason.HOISTED:
                assert speculative
                is_extreme = max(abs(int(number)) for number in arguments[3:]) > 100
                overlaps = "overlaps" in format_graph(graph)
                assert expected["exit"] or is_extreme or overlaps, format_graph(graph)
            else:
                assert got == expected, f"{format_graph(original)}\n{format_graph(graph)}\n{trial}"
    return graph


@pytest.mark.parametrize("seed", range(25))
def test_the_passes_keep_a_program_s_meaning(seed):
    check_program(seed)


@pytest.mark.parametrize("kind", [NestWriter, SerialWriter])
def test_vectorising_keeps_a_nest_s_meaning(monkeypatch, kind):
    monkeypatch.setattr(vectorise, "_FEWEST_TRIPS", 1)
    monkeypatch.setattr(vectorise, "_FEWEST_INNER_TRIPS", 1)
    graphs = [check_program(seed, kind) for seed in range(25)]
    assert sum("assign" in format_graph(graph) for graph in graphs) >= 5
