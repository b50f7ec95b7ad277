"""A derivative that starts afresh still has each side effect once, as the plain function does."""

import collections
import functools
import itertools
import queue
import random
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import pijit
from pijit.autodiff.replay import undo_log


def world():
    return SimpleNamespace(
        count=0,
        history=[],
        total=np.zeros(2),
        generator=np.random.default_rng(0),
        stream=random.Random(0),
        sent=queue.SimpleQueue(),
    )


def seen(w):
    draws = w.generator.random(), w.stream.random()
    return w.count, w.history, w.total, w.sent.qsize(), draws


def busy(x, w, width):
    w.count += 1
    print("call", w.count)
    w.total += w.generator.random(2)
    scale = w.stream.random()
    order = np.arange(3.0)
    w.generator.shuffle(order)
    w.history.append(w.generator.random())
    w.sent.put(w.count)
    with np.errstate(all="ignore"):
        return np.sum(x[:width]) * (scale + order[0] + w.total[0])


def test_learning_a_type_and_a_later_side_exit(capsys):
    ours, plain, gradient, x = world(), world(), pijit.value_and_grad(busy), np.ones(20)
    for width in (4, 5, 6, 30):
        value, found = gradient(x, ours, width)
        printed = capsys.readouterr().out
        assert value == busy(x, plain, width)
        assert printed == capsys.readouterr().out
        assert_allclose(found, (np.arange(20) < width) * value / min(width, 20))
    assert_equal(seen(ours), seen(plain))
    assert np.geterr()["divide"] == "warn"


def test_a_call_that_keeps_local_objects_is_given_the_new_ones():
    def f(x):
        parts = [x * 1, x * 2]
        for first, second in itertools.combinations(parts, 2):
            first *= second
        return parts[0].sum()

    assert_equal(pijit.value_and_grad(f)(np.arange(3.0)), (10, [0, 4, 8]))


def through_a_deque(x, older):
    recent, total = collections.deque(maxlen=3), 0.0
    for value in x:
        recent.append(value)
        recent.rotate(1)
        total += recent[0] + 2 * recent[-1]
    return total


def through_a_dict(x, older):
    table = {}
    for turn in range(12):
        table[turn % 5] = 3 * x[turn % 4]
    table.popitem()
    return sum([key * value for key, value in table.items()])


def through_an_older_deque(x, older):
    older.append(x[0] * 2)
    older.rotate(1)
    return older[0] + older[1] * x[1]


@pytest.mark.parametrize("function", [through_a_deque, through_a_dict, through_an_older_deque])
def test_values_in_containers_are_followed_after_starting_afresh(function):
    ours, plain = collections.deque([5.0]), collections.deque([5.0])
    wanted = [function(unit, plain.copy()) for unit in np.eye(4)]
    assert_equal(pijit.grad(function)(np.ones(4), ours), wanted)
    function(np.ones(4), plain)
    assert ours == plain


def test_a_call_that_outgrows_its_record_is_refused(monkeypatch):
    monkeypatch.setattr(undo_log, "USUAL_BUDGET", 1000)

    def f(x, total, width):
        total += 1
        return np.sum(x[:width])

    gradient, x, total = pijit.grad(f), np.ones(20), np.zeros(1000)
    for width in (4, 5, 6):
        gradient(x, total, width)
    with pytest.raises(pijit.GradientError):
        gradient(x, total, 30)
    assert_equal((gradient(x, total, 30), total[0]), (x, 5))


def test_a_long_loop_is_not_left_for_what_an_earlier_call_changed():
    state = SimpleNamespace(scale=3.0)
    change = functools.lru_cache(0)(lambda: setattr(state, "scale", state.scale + 1))

    def loss(x):
        scaled = x * state.scale
        change()
        limit = 0.0
        for _ in range(20_000_000):
            limit = limit * 0.5 + 1
        return scaled * limit

    assert (pijit.grad(loss)(1.0), state.scale) == (6.0, 4.0)


LIBRARY = """
    import numpy as np
    calls, kept = 0, []
    class Counter:
        made = 0
        def __init__(self, values):
            Counter.made += 1
            self.values = values
        def bump(self):
            self.values[0] += 1
            return 1.0
    def count():
        global calls
        calls += 1
        return 1.0
    def keep(value):
        kept.append(value)
        return count()
    def shift(table):
        table["deep"][0][0][0][0] += 1
        return count()
    def take(items):
        return next(items) * count()
"""


def counting_batches(w):
    w.step = 0

    def batches():
        while True:
            w.step += 1
            w.table[0] += 1
            yield np.ones(2)

    source = batches()

    def loss(x):
        rate = 1 / (1 + w.step + w.table[0] + w.library.calls + w.library.Counter.made)
        w.library.count()
        w.library.Counter([])
        return rate * np.sum(x * next(source)) * w.step

    return loss


def objects_that_python_keeps(w):
    def loss(x):
        values, later = [1.0], np.ones(2)
        counter = w.library.Counter(values)
        scale = counter.bump() + w.library.keep(later)
        later *= 3
        scale += counter.bump() + w.library.count()
        later += values[0]
        return np.sum(x * later) * scale

    return loss


def objects_that_python_changes(w):
    def loss(x):
        table, items = {"deep": [[[np.zeros(2)]]]}, iter([2.0, 3.0, 4.0])
        w.stored = stored = np.zeros(2)
        scale = w.library.shift(table) + w.library.take(items) + w.raise_stored()
        scale += w.library.take(items)
        return np.sum(x * (table["deep"][0][0][0] + stored)) * scale * next(items)

    w.raise_stored = functools.lru_cache(0)(lambda: np.add(w.stored, 1, out=w.stored)[0])
    return loss


@pytest.mark.parametrize(
    "make", [counting_batches, objects_that_python_keeps, objects_that_python_changes]
)
def test_what_python_changes_by_any_way_is_seen_once(make, installed):
    worlds = [SimpleNamespace(library=installed(LIBRARY), table=np.zeros(9999)) for _ in range(2)]
    gradient, plain = pijit.value_and_grad(make(worlds[0])), make(worlds[1])
    for _ in range(2):
        value, found = gradient(np.ones(2))
        assert_allclose([value, found.sum()], plain(np.ones(2)), rtol=1e-14)
        assert_equal(*((w.library.calls, w.library.Counter.made, w.library.kept) for w in worlds))
    assert gradient.stats().compiles > 1
