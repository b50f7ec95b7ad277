"""`array.array` and `bytearray`, read and written in place."""

import array

import numpy as np
import pytest

import pijit
from pijit.ir.ops.objects import BUFFER_DTYPES, BYTEARRAY


def buffer_of(code, items):
    return bytearray(items) if code == BYTEARRAY else array.array(code, items)


def contents(items):
    return getattr(items, "typecode", None), bytes(items)


@pytest.mark.parametrize("code", BUFFER_DTYPES)
def test_items_are_converted_and_refused_as_in_cpython(agrees, code):
    def swap(items, index, value):
        before, items[index] = items[index], value
        return before, items[index], len(items)

    compiled, dtype = pijit.jit(swap), BUFFER_DTYPES[code]
    if dtype.kind == "f":
        values = [0.1, 1e300, -1e-300, float("nan"), 2**53 + 1]
    else:
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = [least, most, least - 1, most + 1, 0.5]

    def outcome(function, index, value):
        items = buffer_of(code, range(3))
        try:
            return repr(function(items, index, value)), contents(items)
        except (OverflowError, ValueError, TypeError, IndexError) as error:
            return repr(error), contents(items)

    agrees(swap, (buffer_of(code, range(3)), -1, values[0]))
    for index, value in [*((-3, each) for each in values), (3, values[0]), (-4, values[0])]:
        assert outcome(compiled, index, value) == outcome(swap, index, value)


def test_a_loop_over_items_makes_no_call(agrees):
    def running(items):
        for i in range(1, len(items)):
            items[i] = (items[i - 1] + items[i]) % 7
        return items[-1]

    agrees(running, (array.array("d", range(30)),), (bytearray(range(30)),))
    ir = pijit.explain(running, array.array("h", range(30))).ir
    assert "buffer_set_item" in ir and "call" not in ir


def test_another_typecode_is_not_misread(agrees):
    def doubled(rows):
        for row in rows:
            row[1] = row[0] * 2
        return [list(row) for row in rows]

    rows = [[array.array(code, [3, 0]) for code in codes] for codes in ("ddd", "dqf", "Bdl")]
    agrees(doubled, *((each,) for each in rows), whole=False, rounds=2)


def test_a_buffer_can_be_resized_between_accesses(agrees):
    def sieve(n):
        marks, primes = bytearray([1]) * n, array.array("i")
        for i in range(2, n):
            if marks[i]:
                primes.append(i)
                for multiple in range(i * i, n, primes[-1]):
                    marks[multiple] = 0
        return list(primes), bytes(marks)

    def consume(queue):
        total = 0
        while len(queue) > 1:
            total += queue[0] * queue[-1]
            del queue[0]  # a bytearray's items then start further on
            queue[0] += 1
        return total

    agrees(sieve, (300,), whole=False, rounds=2)
    agrees(consume, (bytearray(range(40)),), whole=False, rounds=3)


def test_an_ndarray_over_the_same_memory_sees_each_write(agrees):
    def interleave(items, view):
        total = 0.0
        for i in range(len(items)):
            before = view * 2.0
            first = view[0]
            items[0] += 1.0
            total += before.sum() + first + view[0] + items[i]
            view += 0.5
            total += items[i] * items[0]
        return total

    def run(function):
        items = array.array("d", range(40))
        return function(items, np.frombuffer(items)), items

    agrees(interleave, (array.array("d", range(40)), np.zeros(40)))
    compiled = pijit.jit(interleave, fullgraph=True)
    assert run(compiled) == run(interleave)
    assert compiled.stats().compiles == 1 and compiled.stats().side_exits == 0


def test_a_loop_over_a_buffer_sees_it_change(agrees):
    def total(items):
        found = 0.0
        for item in items:
            found += item
            if len(items) < 20:
                items.append(item + 1)
        return found

    agrees(total, (array.array("f", [0.5]),), (bytearray(2),), whole=False, rounds=3)


def test_a_derivative_reads_a_buffer_but_loses_nothing_in_one():
    weights = array.array("d", [1.0, 2.0, 4.0])

    def weighted(x):
        total = 0.0
        for weight in weights:
            total += x * x * weight
        return total / len(weights)

    def parked(x):
        kept = array.array("d", [0.0])
        kept[0] = x * x
        return sum(kept)

    assert pijit.grad(weighted)(3.0) == pytest.approx(14.0)
    with pytest.raises(pijit.GradientError):
        pijit.grad(parked)(3.0)
