"""Lists that the caller passes in."""

import itertools

import numpy as np
import pytest

import pijit

pytestmark = pytest.mark.usefixtures("real_instances")


def test_items_are_removed_from_a_real_list(agrees):
    def to_front(items, wanted):
        for each in wanted:
            items.remove(each)
            items.insert(0, each)
        return items.index(wanted[0])

    numbers = [n % 25 for n in range(40)]
    agrees(to_front, (numbers, (7, 24, 7)), (numbers, (3, 99, 4)))


def test_a_removed_item_dies_at_once(native_runs):
    log = []

    class Lease:
        def __init__(self, number):
            self.number = number

        def __eq__(self, other):
            return self.number == other

        def __del__(self):
            log.append(self.number)

    def drop(leases):
        for number in range(5, 40, 3):
            leases.remove(number)
            log.append(-number)

    def deaths(function):
        leases = [Lease(n) for n in range(40)]
        log.clear()
        function(leases)
        return list(log)

    compiled, runs = pijit.jit(drop), native_runs()
    assert deaths(compiled) == deaths(compiled) == deaths(drop)
    assert native_runs() > runs


def test_running_totals(agrees):
    def totals(items):
        return list(itertools.accumulate(items)), sum(itertools.accumulate(n * 2 for n in items))

    agrees(totals, ([0.5 * n for n in range(40)],), (np.arange(5),), (np.arange(0),))
