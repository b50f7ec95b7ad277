"""ConstantInfo at each opcode: what is folded, what is only partly known, and what is not known."""

import gc
import math
import os

import numpy as np
import pytest

from pijit.bytecode.instructions import Opcode
from pijit.bytecode.start import Start
from pijit.capture.entry import capture
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.nodes import NONE
from pijit.profiling.profile import Profile, Speculation

X = np.ones((4, 6), dtype=np.float32)


def captured(function, *args, open_sizes=False):
    def configure(inputs):
        if open_sizes:
            inputs.shape_of = lambda source: (None,) * source.example.ndim

    (profile := Profile()).refute(Speculation.NO_OPAQUE_CALL)
    return capture(Start.of(function), args, profile, configure=configure)


def result_of(function, *args, **options):
    """What is known of the value that the function returns."""
    facts = captured(function, *args, **options).facts
    returned = max(n for n, fact in enumerate(facts) if fact.opcode is Opcode.RETURN)
    return next(fact.info for fact in reversed(facts[:returned]) if fact.info)


@pytest.mark.parametrize(
    ("function", "value"),
    [
        (lambda x, n: (n, 5, 7)[1:][1], 7),
        (lambda x, n: x.ndim < 3, True),
        (lambda x, n: x is None, False),
        (lambda x, n: n is x, False),
        (lambda x, n: x.ndim in (1, 2), True),
        (lambda x, n: x.shape[1] * 2 + x.itemsize, 16),
        (lambda x, n: (x.shape, len(x)), ((4, 6), 4)),
        (lambda x, n: slice(x.ndim, None), slice(2, None)),
        (lambda x, n: len([n, x, n]), 3),
        (lambda x, n: len({"a": n, "b": x, "a": 1}), 2),  # noqa: F601
        (lambda x, n: isinstance(x, np.ndarray) and not isinstance(n, float), True),
        (lambda x, n: x.dtype == np.float32, True),
        (lambda x, n: np.pi * 2 - math.tau, 0.0),
    ],
)
def test_folded(function, value):
    info = result_of(function, X, 3)
    assert (info.type, info.value) == (type(value), value)


@pytest.mark.parametrize(
    ("function", "cls", "length"),
    [
        (lambda n: (n, n), tuple, 2),
        (lambda n: [n, n, n], list, 3),
        (lambda n: (n, n, n)[1:], tuple, 2),
        (lambda n: [n, n, n][:1], list, 1),
        (lambda n: {"a": n}, dict, 1),
        (lambda n: {n, 3}, set, None),
        (lambda n: {n: 1, 3: 2}, dict, None),
    ],
)
def test_a_display_has_a_type_and_only_a_sure_length(function, cls, length):
    info = result_of(function, 3)
    assert (info.type, info.len, info.value) == (cls, length, UNKNOWN)


@pytest.mark.parametrize(
    ("function", "shape", "dtype"),
    [
        (lambda x, n: x.astype(np.int16), (4, 6), np.int16),
        (lambda x, n: np.array(n), (), np.int64),
        (lambda x, n: x.reshape(-1, 8), (3, 8), np.float32),
        (lambda x, n: np.asarray(x), (4, 6), np.float32),
        (lambda x, n: np.float32(n), (), np.float32),
    ],
)
def test_a_call_gives_shape_and_dtype(function, shape, dtype):
    info = result_of(function, X, 3)
    assert (info.shape, info.dtype) == (shape, dtype)


def test_an_open_shape_is_still_a_tuple_of_ints():
    shape = result_of(lambda x: x.shape, X, open_sizes=True)
    size = result_of(lambda x: x.shape[0], X, open_sizes=True)
    assert (shape.type, shape.len, shape.value) == (tuple, 2, UNKNOWN)
    assert (size.type, size.value) == (int, UNKNOWN)


def test_a_mutated_list_loses_its_old_length():
    def grown(n):
        items = [n]
        for _ in range(n):
            items.append(n)
        return len(items)

    assert result_of(grown, 3).value is UNKNOWN


def test_the_environment_is_known_but_its_contents_are_not():
    assert result_of(lambda: os.environ).value is os.environ
    assert result_of(lambda: os.environ.get("HOME")).value is UNKNOWN


def test_each_fact_from_outside_has_a_guard():
    guards = captured(lambda x: np.sqrt(x) * math.pi * len(x), X).inputs.guards.describe()
    for name in ("np", "numpy.sqrt", "math", "math.pi", "len", "x"):
        assert any(guard.startswith(f"{name} ") for guard in guards), name


def test_facts_form_a_graph_of_nodes():
    facts = captured(lambda x: (x + 1) * 2, X).facts
    added, multiplied = (fact for fact in facts if fact.opcode is Opcode.APPLY)
    assert multiplied.node.inputs[0] is added.node
    assert [node.opcode for node in added.node.inputs] == [Opcode.LOAD_LOCAL, Opcode.LOAD_CONST]


def test_a_shared_node_does_not_keep_its_capture_alive():
    gc.collect()
    facts = captured(lambda: [].append(1)).facts
    assert NONE.definition in facts
    del facts
    gc.collect()
    assert NONE.definition is None


def test_a_loop_is_one_size_whatever_its_trip_count():
    def total(x):
        result = 0.0
        for i in range(len(x)):
            result += x[i]
        return result

    sizes = {len(list(captured(total, np.ones(n)).graph.ops())) for n in (10, 1000, 100_000)}
    assert len(sizes) == 1
