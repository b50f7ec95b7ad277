"""Each optional pass changes the IR of a program that it suits, and not the program's result."""

import copy

import numpy as np
import pytest

import pijit
from pijit.driver import pipeline
from pijit.ir.text import format_graph
from pijit.settings import Optimisation

VECTOR, MATRIX = np.arange(100.0), np.arange(6400.0).reshape(80, 80) % 7


def total(x):
    found = 0.0
    for i in range(len(x)):
        found += x[i]
    return found


def first(x, n):
    found = 0.0
    for i in range(n):
        found += x[i]
    return found


def weighted(x):
    found = 0.0
    for rank, item in enumerate(x, 1):
        found += rank * item
    return found


def scaled(x, a):
    found = 0.0
    for i in range(len(x)):
        found += x[i] * x[a]
    return found


def doubled(x):
    for i in range(len(x)):
        x[i] *= 2.0
    return x


def products(a, rows):
    found = np.zeros(len(a))
    for i in range(len(rows)):
        found += a @ rows[i]
    return found


class Holder:
    pass


def overwritten(holder, x):
    holder.value = x + 1.0
    holder.value = x + 2.0
    return x


PROGRAMS = {
    Optimisation.CHECK_ELIMINATION: (lambda x, n: x[n % 100], VECTOR, np.int64(5)),
    Optimisation.INDUCTION_MERGING: (weighted, VECTOR),
    Optimisation.LICM: (scaled, VECTOR, np.int64(3)),
    Optimisation.LOOP_PREDICATION: (first, VECTOR, np.int64(50)),
    Optimisation.MATVEC_BATCHING: (products, MATRIX, MATRIX + 1),
    Optimisation.MODULAR_INTS: (lambda x: int(x[0]) * 2654435761 & 255, np.array([7])),
    Optimisation.MODULAR_PRODUCTS: (lambda x: int(x[0]) * int(x[1]) % 1009, np.array([7, 9])),
    Optimisation.RELEASE_ELIMINATION: (overwritten, Holder(), 3.0),
    Optimisation.SAFEPOINT_ELIMINATION: (total, VECTOR),
    Optimisation.STORE_FUSION: (lambda box, x: setattr(box, "value", x + 1.0), Holder(), 3.0),
    Optimisation.VECTORISER: (doubled, VECTOR),
}


@pytest.mark.parametrize("switch", PROGRAMS, ids=lambda switch: switch.name.lower())
def test_a_switch_changes_the_graph_and_not_the_result(switch, monkeypatch):
    function, *arguments = PROGRAMS[switch]
    texts, schedule = [], pipeline.schedule

    def keep_and_schedule(graph, *rest):
        texts.append(format_graph(graph))
        return schedule(graph, *rest)

    monkeypatch.setattr(pipeline, "schedule", keep_and_schedule)
    wanted, optimised = function(*copy.deepcopy(arguments)), {}
    for skipped in ("", switch.name.lower()):
        monkeypatch.setenv("PIJIT_SKIP", skipped)
        compiled = pijit.jit(function, fullgraph=True)
        np.testing.assert_array_equal(compiled(*copy.deepcopy(arguments)), wanted)
        optimised[skipped] = texts[-1]
    assert len(set(optimised.values())) == 2
