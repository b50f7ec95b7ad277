"""Stacks, queues and heaps of real objects are changed in place, with no call through Python."""

import collections
import heapq
import itertools
import math

import pytest

import pijit

pytestmark = pytest.mark.usefixtures("real_instances")

EVENTS = []


class Job:
    def __init__(self, time, number):
        self.time, self.number = time, number

    def __lt__(self, other):
        other.number += 1  # so the result depends on just which comparisons are made
        return self.time < other.time


class Lease:
    def __del__(self):
        EVENTS.append("dies")


def test_a_heap_of_instances_compares_as_cpythons_does(agrees):
    def f(count):
        heap, popped = [], []
        for n in range(count):
            heapq.heappush(heap, Job(n * 7 % 10 / 2, 0))
            if n % 3 == 2:
                popped.append(heapq.heappop(heap))
        return [(job.time, job.number) for job in popped + heap]

    agrees(f, (100,))


def drain(items):
    heap = []
    for item in items:
        heapq.heappush(heap, (*item, Job(1.0, 0)))
    popped = [heapq.heappop(heap) for _ in range(len(items))]
    return [(first, second, job.number) for first, second, job in popped]


def test_a_heap_of_tuples_is_ordered_in_place_until_an_instance_must_decide(agrees):
    distinct = [(n * 7 % 5 / 2, n) for n in range(40)]
    tied = [(first, n % 2) for first, n in distinct]
    agrees(drain, (distinct,), (tied,), whole=False, rounds=2)
    assert "object_less" in pijit.explain(drain, distinct).ir


def test_a_heap_from_outside_may_hold_anything(agrees):
    def f(heap, count):
        for _ in range(count):
            heapq.heappush(heap, heapq.heappop(heap))
        return heapq.heappop(heap)

    numbers = [2**70, 1.5, 3, math.nan, -1, 2**53 + 1, float(2**53)] * 6
    texts, nested = (
        list("hello, world" * 4),
        [((n % 3,), "ab"[n % 2], *[0] * (n % 4)) for n in range(40)],
    )
    heaps = numbers, texts, nested, [*numbers, "text"], []
    agrees(f, *((heap, 30) for heap in heaps), whole=False)


def test_a_stack_and_a_queue_of_instances(agrees):
    def f(count):
        stack, queue, total = [Job(0.5, 0)], collections.deque([Job(1.5, 0)]), 0.0
        for n in range(count):
            stack.append(Job(n / 2, n))
            queue.append(stack[-1])
            queue.append(stack[0])
            total += queue.popleft().time + len(queue)
        while len(stack) > 1:
            total += stack.pop(len(stack) // 2).time - stack.pop().number * queue.pop().time
        return total, len(stack), len(queue)

    agrees(f, (300,), (301,))


@pytest.mark.parametrize("most", [None, 3])
def test_a_deque_from_outside(agrees, most):
    def f(queue, count):
        for n in range(count):
            queue.append(n / 2)
        return [queue.popleft() for _ in range(3)], queue.pop()

    agrees(f, (collections.deque(maxlen=most), 9), whole=False, rounds=5, always_exits=True)


@pytest.mark.parametrize("cls", [list, collections.deque])
def test_what_is_popped_dies_when_it_is_let_go(cls, native_runs):
    def f(items, count):
        for n in range(count):
            if n % 500 == 499:
                last = items.pop()
                EVENTS.append("popped")
                del last
                EVENTS.append(len(items))
                items.pop()

    def run(function):
        EVENTS.clear()
        function(cls(Lease() for _ in range(4)), 1000)
        return list(EVENTS)

    compiled = pijit.jit(f)
    assert [run(compiled) for _ in range(3)] == [run(f)] * 3
    assert native_runs()


def test_a_real_counter_is_advanced_in_place():
    def f(counter, count):
        return [next(counter) for _ in range(count)]

    compiled = pijit.jit(f)
    for arguments in ((-3,), (2**63 - 20,), (0, 2), (0.5,)):
        ours, theirs = itertools.count(*arguments), itertools.count(*arguments)
        assert (compiled(ours, 40), next(ours)) == (f(theirs, 40), next(theirs))
    assert "counter_next" in pijit.explain(f, itertools.count(), 40).ir


def test_a_tie_between_tuples_goes_to_their_instances_with_no_exit(agrees):
    def order(jobs):
        heap = []
        for job in jobs:
            heapq.heappush(heap, (job.time % 3, job))
        return [heapq.heappop(heap)[1].time for _ in jobs]

    assert not agrees(order, ([Job(n * 7 % 20, 0) for n in range(20)],)).side_exits
