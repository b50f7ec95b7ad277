"""Sharded calls on threads give what NumPy gives."""

import functools
import pickle
import statistics
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pijit
from pijit.runtime.locking import compile_lock
from pijit.sharding.calls import Call
from pijit.sharding.function import Sharded, describe, plan


def test_programs_match_numpy(program, matches):
    function, args, plain = program
    sharded = pijit.jit(function, parallel=pijit.Parallel(devices=7))
    matches(sharded(*args), plain(*args))
    assert sharded.stats().side_exits == 0


def on_threads(function, devices=4, shapes=None, **options):
    return pijit.jit(function, shapes=shapes, parallel=pijit.Parallel(devices=devices, **options))


def kinds(function, *args, **options):
    return [each.kind for each in describe(on_threads(function, **options), args)]


def test_exchanges_are_only_those_that_are_needed(programs):
    x, labels = programs.x, np.arange(120) % 6
    assert kinds(lambda x: np.exp(x) * x.sum(axis=1, keepdims=True), x) == []
    assert kinds(lambda x, at: x[np.arange(len(x)), at], x, labels) == ["combine"]  # of the check
    assert kinds(programs.standardise, x, strategy={"x": (4, 1)}) == ["combine"] * 2
    assert kinds(programs.standardise, x[:, :4], strategy={"x": (1, 4)}) == []
    assert kinds(lambda x: x + x.T, np.ones((8, 8))) == ["reshard"]


def picks(x, rows, at):
    return x[np.arange(len(x)), at] + x[rows, at]


def puts(x, rows, at):
    y = x * 2
    y[np.arange(len(x)), at] -= 1
    return y


@pytest.mark.parametrize("function", [picks, puts])
def test_a_choice_in_each_of_many_rows_moves_no_array(function):
    rows = np.arange(40_000)
    args = np.arange(160_000.0).reshape(-1, 4), rows, rows % 3
    assert set(kinds(function, *args)) == {"combine"}  # of the checks
    np.testing.assert_array_equal(on_threads(function)(*args), function(*args))


def stacked_sums(x, count):
    sums = []
    for n in range(count):
        sums.append((x * n).sum(axis=0))
    return np.array(sums)


def listed_sums(x, count):
    sums = []
    for n in range(count):
        sums.append((x * n).sum())
    sums[0] = sums.pop()
    return sums


@pytest.mark.parametrize("function", [stacked_sums, listed_sums])
def test_a_loop_may_fill_a_list(function):
    x, sharded = np.arange(64_000.0).reshape(-1, 16), on_threads(function)
    np.testing.assert_array_equal(sharded(x, 30), function(x, 30))
    assert set(kinds(function, x, 30)) == {"combine"}


def test_exchanges_have_their_bytes(programs):
    def moved(function):
        (exchange,) = describe(on_threads(function, strategy={"x": (4, 1)}), (programs.x,))
        assert f"{exchange.nbytes:,} bytes" in str(exchange)
        return exchange.kind, exchange.nbytes

    assert moved(programs.gram) == ("combine", 4 * 6 * 6 * 8)
    assert moved(programs.stencil) == ("halo", 3 * 2 * 6 * 8)
    assert moved(lambda x: np.sort(x, axis=0)) == ("gather", 90 * 6 * 8)


def test_explain_shows_a_gather(programs):
    report = pijit.explain(on_threads(lambda x: np.sort(x[:, 0])), programs.x)
    assert "gather" in str(report)
    assert [each.nbytes for each in report.exchanges] == [90 * 8]


def test_automatic_mode_chooses_the_axis_that_moves_least():
    assert kinds(lambda x: x[::-1] + x, np.ones((40, 40))) == []


def test_two_axes_are_split_at_once(programs, matches):
    for function in (programs.stencil, programs.gram):
        sharded = on_threads(function, devices=6, strategy={"x": (3, 2)})
        matches(sharded(programs.x), function(programs.x))


def test_a_shard_compiles_once_for_all_sizes(programs, matches):
    n = pijit.Symbol("n", divisor=32, remainder=8)
    sharded = on_threads(programs.gram, shapes={"x": (n, 5)}, strategy={"x": (4, 1)})
    for rows in (8, 40, 104):
        x = programs.x[:rows, :5].copy()
        matches(sharded(x), programs.gram(x))
    stats = sharded.stats()
    assert (stats.compiles, stats.native_builds + stats.disk_hits) == (1, 1)
    facts = [fact.rule[2:] for each in plan(sharded, x).segments for fact in each.facts]
    assert facts == [(8, 2)]


def test_stages_cut_the_graph_by_cost(matches):
    def layers(x):
        for _ in range(4):
            x = np.tanh(x) + 1
        return x

    sharded, x = on_threads(layers, stages=2), np.linspace(0, 1, 100)
    matches(sharded(x), layers(x))
    found = plan(sharded, x)
    assert [(each.kind, each.nbytes) for each in found.exchanges] == [("stage", 800)]
    assert {each.text.count("tanh") for each in found.segments} == {2}


def test_a_loop_that_waits_for_values_repeats_its_graphs(matches):
    def settle(x):
        while x.max() > 1:
            x = x * 0.5
        return x

    sharded, x = on_threads(settle), np.linspace(0, 1e6, 100)
    matches(sharded(x), settle(x))
    assert plan(sharded, x).segments == plan(sharded, x / 1e4).segments


def test_an_unrolled_loop_is_not_a_task_for_each_turn():
    def iterate(x):
        for step in range(1000):
            x = x * 0.5 + 1
            if step * step > 90_000:
                break
        return x

    found = plan(on_threads(iterate), np.ones(100))
    assert len(found.segments) <= 2
    assert max(each.text.count("multiply") for each in found.segments) > 30


def test_arg_reductions_keep_the_first_of_equals_and_of_nans():
    sharded = on_threads(lambda x: (x.argmin(), x.argmax()))
    for values in ([1, 0, 3, 0, 3, 1, 2, 2], [1, 0, 3, np.nan, 9, -9, np.nan, 2]):
        x = np.array(values, float)
        assert sharded(x) == (x.argmin(), x.argmax())


def test_many_shards_and_few_rows(matches):
    def summary(x):
        return x.sum(), x.cumsum()

    sharded = on_threads(summary, devices=70, shapes={"x": (None,)})
    for length in (200, 3, 1, 0):
        matches(sharded(np.arange(length)), summary(np.arange(length)))


def test_writes_within_shards_reach_the_argument():
    def scale(x, factor=2.0):
        x[:, 1:] *= factor
        return x

    x = np.ones((8, 3))
    assert on_threads(scale)(x, factor=3.0) is x
    assert x.tolist() == [[1, 3, 3]] * 8


def shift(x):
    x[1:] = x[:-1]


def flip(x):
    x[:] = x[::-1]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (shift, "writes to an argument across shards"),
        (flip, "writes to an argument, and its shards read across"),
        (lambda x: print(x.sum()), "a call to print"),
        (lambda x, log=[]: log.append(x.sum()), "has a side effect"),
        (lambda x, rng=np.random.default_rng(): x + rng.normal(), "random"),  # noqa: B008
    ],
)
def test_what_cannot_be_sharded_is_refused(function, message):
    x = np.arange(8.0)
    with pytest.raises(pijit.ShardingError, match=message):
        on_threads(function)(x)
    assert x.tolist() == list(range(8))


def test_errors_are_numpys_own():
    def checked(x):
        if x.min() < 0:
            raise KeyError(f"found {x.min()}")
        return x

    with pytest.raises(KeyError, match="found -1"):
        on_threads(checked)(np.arange(-1, 7))
    with pytest.raises(IndexError, match="index 1073741824 is out of bounds"):
        on_threads(lambda table, at: table[at])(np.ones(5), np.arange(90) << 30)
    with pytest.raises(TypeError, match="missing 1 required positional argument"):
        on_threads(checked)()
    inverse = on_threads(lambda x: 1 / x)
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        inverse(np.arange(8.0))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        inverse(np.arange(8.0))
    with np.errstate(divide="ignore"), warnings.catch_warnings(action="error"):
        inverse(np.arange(8.0))


def test_a_loop_over_elements_runs_in_one_piece():
    def smooth(x):
        level = 0.0
        for i in range(len(x)):
            level = 0.5 * level + x[i]
        return level

    sharded, x = on_threads(smooth), np.linspace(0, 1, 5000)
    assert sharded(x) == smooth(x)
    assert "one piece" in str(describe(sharded, (x,))[0])


def test_methods_and_pickles(programs, matches):
    class Model:
        def __init__(self):
            self.data = programs.x

        @pijit.jit(parallel=pijit.Parallel(devices=3))
        def gram(self):
            return self.data.T @ self.data

    matches(Model().gram(), programs.gram(programs.x))
    copy = pickle.loads(pickle.dumps(on_threads(statistics.fmean)))
    assert isinstance(copy, Sharded)


def test_nothing_is_imported_without_the_option():
    code = "import sys, pijit; pijit.jit(lambda x: x)(1); print(*sys.modules)"
    names = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not [n for n in names if n.startswith(("pijit.sharding.plan", "pijit.sharding", "dask"))]


def test_a_wrapper_goes_by_its_own_parameters(programs, matches):
    @functools.wraps(programs.kmeans)
    def first_step(points):
        return programs.kmeans(points, points[:3].copy())

    sharded = on_threads(first_step, strategy={"points": (4, 1)})
    matches(sharded(programs.x), first_step(programs.x))
    assert (sharded.stats().compiles, sharded.stats().side_exits) == (1, 0)
    assert on_threads(max)(1.5, 2.5) == 2.5


def test_a_capture_keeps_other_compiles_and_forks_waiting(programs):
    def is_free():
        if is_taken := compile_lock().acquire(blocking=False):
            compile_lock().release()
        return is_taken

    sharded, seen = on_threads(programs.gram), []
    with ThreadPoolExecutor(1) as other:
        sharded._journal.on_capture = lambda capture: seen.append(other.submit(is_free).result())
        sharded(programs.x)
        assert [*seen, other.submit(is_free).result()] == [False, True]


def by_mask(a, mask):
    a[mask] = 1


def by_two_masks(a, mask):
    np.copyto(a, 5, where=mask & (a == 0))
    np.add(a, 1, out=a, where=mask)


def by_column(a, mask):
    a[:, 0] = mask[:, 0]


@pytest.mark.parametrize("write", [by_mask, by_two_masks, by_column])
def test_elements_that_are_not_written_are_left_to_others(write, monkeypatch):
    mask = np.tile([True, False], (40, 1))
    wanted, found, resolve = np.zeros((40, 2)), np.zeros((40, 2)), Call.resolve

    def resolve_then_write(call, nodes, is_last=False):
        resolve(call, nodes, is_last)
        found[:, 1] += is_last  # as another process might, before the results are copied back

    monkeypatch.setattr(Call, "resolve", resolve_then_write)
    on_threads(write)(found, mask)
    write(wanted, mask)
    np.testing.assert_array_equal(found, wanted + [0, 1])  # noqa: RUF005


def test_a_scatter_writes_back_only_its_elements():
    def tally(x, counts, places):
        counts[places] = x.sum()

    counts = np.arange(6.0)
    on_threads(tally)(np.ones(40), counts, np.array([1, 4]))
    assert counts.tolist() == [0, 40, 2, 3, 40, 5]


def test_two_maps_of_one_file_overlap(tmp_path):
    def write_then_sum(target, source):
        target[:] = 1
        return source.sum()

    target = np.asarray(np.memmap(tmp_path / "data", float, "w+", shape=40))
    source = np.asarray(np.memmap(tmp_path / "data", float, "r"))
    assert on_threads(write_then_sum)(target, source) == 40


class Summary:
    def __init__(self, scaled, total):
        self.scaled, self.total = scaled, total


def test_an_instance_is_returned(programs, matches):
    def summarise(x):
        return Summary(2 * x + 1, (x * x).sum())

    sharded, wanted = on_threads(summarise), summarise(programs.x)
    matches(list(vars(sharded(programs.x)).values()), [wanted.scaled, wanted.total])
    assert "one piece" not in str(describe(sharded, (programs.x,))[0])
