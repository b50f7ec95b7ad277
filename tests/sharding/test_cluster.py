"""Sharded calls on a real cluster of two worker processes."""

import asyncio
import io
import itertools
import os
import pickle
import signal
import subprocess
import sys
import time
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pijit
from pijit import settings
from pijit.sharding import function as sharding
from pijit.sharding.graph import functionalise

cloudpickle = pytest.importorskip("cloudpickle")
dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

MEMORY_LIMIT = 400 << 20


@pytest.fixture(scope="module")
def client(tmp_path_factory, programs):
    # The workers cannot import the tests' modules.
    for module in (programs.gram.__module__, __name__):
        cloudpickle.register_pickle_by_value(sys.modules[module])
    with (
        # On a busy machine an idle worker would steal from another stage.
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=MEMORY_LIMIT,
            local_directory=str(tmp_path_factory.mktemp("dask")),
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def on(client, function, **options):
    return pijit.jit(function, parallel=pijit.Parallel(client=client, **options))


def chunked(array, rows=30):
    return da.from_array(array, chunks=(rows, *array.shape[1:])) if len(array) > rows else array


def test_programs_match_numpy_on_chunks(client, program, matches):
    function, args, plain = program
    sharded = on(client, function)
    matches(sharded(*map(chunked, args)), plain(*args))
    assert sharded.stats().side_exits == 0


@pytest.mark.parametrize("name", ["standardise", "stencil", "argmin"])
def test_a_full_batch_gives_ndarrays(client, programs, matches, name):
    function = getattr(programs, name)
    matches(on(client, function)(programs.x), function(programs.x))


def test_a_chunked_input_gives_a_lazy_chunked_result(client, programs):
    x = chunked(programs.x)
    with distributed.get_task_stream(client) as stream:
        result = on(client, programs.standardise)(x)
    assert isinstance(result, da.Array)
    assert result.chunks == x.chunks
    assert not [task for task in stream.data if x.name in str(task["key"])]


def test_one_task_for_each_shard_of_a_segment(client, programs):
    result = on(client, lambda x: np.exp(-x * x) + 1)(chunked(programs.x))
    assert sum("pijit" in str(key) for key in result.dask) == 4


def test_a_loop_runs_once_in_each_shard(client, programs, matches):
    def settle(x):
        t = 0.0
        while t < 50:
            x, t = 0.9 * x + t, t + 0.125
        return np.sort(x), t

    with distributed.get_task_stream(client) as stream:
        matches(on(client, settle)(chunked(programs.x)), settle(programs.x))
    assert sum("shard" in str(task["key"]) for task in stream.data) <= 4 * 4


def test_chunks_of_any_layout_and_size(client, programs, matches):
    x = da.from_array(np.asfortranarray(programs.x), chunks=((1, 0, 70, 49), (2, 4)))
    matches(on(client, programs.stencil)(x), programs.stencil(programs.x))


def test_dask_arrays_need_no_client(programs, matches):
    with dask.config.set(scheduler="threads"):
        sharded = pijit.jit(programs.standardise, parallel=pijit.Parallel())
        matches(sharded(chunked(programs.x)), programs.standardise(programs.x))


def test_a_client_that_is_not_the_default_computes_the_result(client, programs, matches):
    with distributed.Client(client.scheduler.address, set_as_default=False) as other:
        result = on(other, programs.standardise)(chunked(programs.x))
        assert result.__dask_scheduler__ == other.get
        matches(result, programs.standardise(programs.x))


def test_symbols_describe_one_shard(client):
    n = pijit.Symbol("n", divisor=8, remainder=2)
    parallel = pijit.Parallel(devices=8, stages=2, client=client)
    double = pijit.jit(lambda x: x * 2, shapes={"x": (n, 3)}, parallel=parallel)
    wholes = []
    double._journal.on_capture = lambda capture: wholes.extend(capture.graph.facts.values())
    plans = [sharding.plan(double, da.ones((4 * k, 3), chunks=(k, 3))) for k in (10, 18)]
    assert (wholes[0][0].divisor, wholes[0][0].remainder) == (32, 8)
    assert double.stats().compiles == 1
    assert plans[0].segments == plans[1].segments
    (segment,) = plans[0].segments
    assert {fact.rule[2:] for fact in segment.facts} == {(8, 2)}
    assert double(da.ones((40, 3), chunks=-1)).chunks == ((10,) * 4, (3,))
    with pytest.raises(pijit.ShapeError, match="'x', axis 0, has a shard of size 11"):
        double(da.ones((44, 3), chunks=(11, 3)))


def test_each_stage_has_its_own_workers(client, programs, matches):
    def layers(x):
        return np.tanh(np.tanh(x) + 1)

    # The stream would also show what earlier calls have started and not waited for.
    while any(client.processing().values()):
        time.sleep(0.05)
    with distributed.get_task_stream(client) as stream:
        result = on(client, layers, stages=2)(chunked(programs.x))
        matches(result, layers(programs.x))
    places = {}
    for task in stream.data:
        if "pijit" in str(task["key"]):
            places.setdefault(task["key"][0], []).append(task["worker"])
    assert sorted(map(len, places.values())) == [4, 4], places
    assert [len(set(workers)) for workers in places.values()] == [1, 1]
    assert len({workers[0] for workers in places.values()}) == 2


def test_stages_take_an_input_that_is_itself_computed(client, programs, matches):
    matches(on(client, lambda x: x + 1, stages=2)(chunked(programs.x) * 2), programs.x * 2 + 1)


def test_a_workers_exception_keeps_its_type(client, programs):
    def broken(block):
        raise KeyError("no such file")

    x = chunked(programs.x).map_blocks(broken, meta=programs.x[:0])
    with pytest.raises(KeyError, match="no such file"):
        on(client, programs.gram)(x)
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        on(client, programs.least_squares)(chunked(0 * programs.x), chunked(programs.x[:, 0]))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        on(client, lambda x: 1 / x)(chunked(0 * programs.x)).compute()


@pytest.mark.parametrize("most", [0, 1 << 20])
def test_a_bad_index_is_an_index_error(client, monkeypatch, most):
    monkeypatch.setattr(sharding, "_MOST_GATHERED", most)
    with pytest.raises(IndexError):
        on(client, lambda table, at: table[at])(np.ones(5), chunked(np.arange(90) << 30))


def test_what_cannot_be_sharded_is_refused(client, programs):
    def scale(x):
        x *= 2

    x = chunked(programs.x)
    with pytest.raises(pijit.ShardingError, match="writes to an argument"):
        on(client, scale)(x)
    with pytest.raises(pijit.ShardingError, match="compute_chunk_sizes"):
        on(client, programs.gram)(x[x[:, 0] > 0])
    with pytest.raises(pijit.ShardingError, match="needs 4 devices, but there are 2"):
        on(client, programs.gram, strategy={"x": (4, 1)})(x)
    liar = x.map_blocks(lambda block: block[:5], meta=programs.x[:0])
    with pytest.raises(pijit.ShardingError, match="promises"):
        on(client, programs.gram)(liar)


def test_another_version_on_a_worker_is_a_clear_error(client, programs):
    def pretend(version):
        __import__("pijit").__version__ = __import__("pijit").abi.VERSION = version

    client.run(pretend, "0.0.1")
    try:
        with pytest.raises(pijit.ShardingError, match=r"a worker has pijit 0\.0\.1"):
            on(client, programs.gram)(chunked(programs.x))
    finally:
        client.run(pretend, pijit.__version__)


def test_four_times_the_workers_memory_is_reduced_within_it(client):
    def peak():
        with open("/proc/self/status") as lines:
            return next(int(line.split()[1]) << 10 for line in lines if line.startswith("VmHWM"))

    def rows(block_info=None):
        return np.full(block_info[None]["chunk-shape"], block_info[None]["chunk-location"][0], "f8")

    count, length = 4 * 2 * MEMORY_LIMIT >> 25, 1 << 19
    x = da.map_blocks(rows, chunks=((length,) * count, (8,)), meta=np.empty((0, 0)))
    assert x.nbytes == 4 * 2 * MEMORY_LIMIT
    workers = client.run(os.getpid)
    totals = on(client, lambda x: (x * x).sum(axis=0))(x).compute()
    assert totals.tolist() == [length * sum(n * n for n in range(count))] * 8
    assert client.run(os.getpid) == workers
    assert max(client.run(peak).values()) < MEMORY_LIMIT


def test_a_worker_killed_mid_run_changes_nothing(client, programs, tmp_path):
    def dies_once(block, block_id=None):
        if block_id[0] == 7 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    sharded, x = on(client, programs.standardise), chunked(programs.x, rows=10)
    wanted = sharded(x).compute()
    got = sharded(x.map_blocks(dies_once, meta=programs.x[:0])).compute()
    assert (tmp_path / "died").exists()
    np.testing.assert_array_equal(got, wanted)


def test_chunks_that_already_have_a_name_are_returned(client):
    values = np.arange(40.0)
    sharded = pijit.jit(lambda x: (x, x.sum(keepdims=True)), parallel=pijit.Parallel(client=client))
    same, total = sharded(da.from_array(values, chunks=10))
    np.testing.assert_array_equal(same.compute(), values)
    total.compute()[:] = 0
    assert total.compute() == (total + 0).compute() == values.sum()


def smooth(x, pure=1.0, out=None):
    level = 0.0
    for i in range(len(x)):
        level = level / 2 + x[i] / pure
    if out is not None:
        out[0] = level
    return {"level": level, "rest": x - level}


def test_a_call_in_one_piece_keeps_the_rules_of_a_sharded_one(client, matches):
    sharded, x = on(client, smooth), np.arange(2000.0)
    found = sharded(chunked(x, 500), pure=4.0)
    assert all(isinstance(value, da.Array) for value in found.values())
    matches(found, smooth(x, pure=4.0))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        sharded(chunked(x + 1, 500), pure=0.0)
    with pytest.raises(pijit.ShardingError, match="writes to an argument"):
        sharded(chunked(x, 500), out=np.zeros(1))


def test_a_client_that_cannot_be_used_is_a_clear_error(client, programs):
    async def call():
        async with distributed.Client(address, asynchronous=True, set_as_default=False) as other:
            on(other, programs.gram)(programs.x)

    address = client.scheduler.address
    with pytest.raises(pijit.ShardingError, match="asynchronous"):
        asyncio.run(call())
    with distributed.Client(address, set_as_default=False) as other:
        sharded = on(other, programs.gram)
    with pytest.raises(pijit.ShardingError, match="closed"):
        sharded(programs.x)


@pytest.mark.parametrize("length", [1 << 31, 1 << 35])
def test_new_arrays_may_be_larger_than_the_callers_memory(length):
    def made(x):
        return np.zeros_like(x) + x * 2, np.ones(x.shape), np.arange(len(x))

    x = da.ones(length, chunks=(1 << 10, *[length // 4 - (1 << 8)] * 4))
    with dask.config.set(scheduler="threads"):
        results = pijit.jit(made, parallel=pijit.Parallel())(x)
        assert all(result.chunks == x.chunks for result in results)
        firsts = [result.blocks[0].compute().sum() for result in results]
    assert firsts == [2048, 1024, sum(range(1024))]


def test_chunks_need_no_address_space_in_the_caller(program, matches, monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError("Cannot allocate memory")

    monkeypatch.setattr(functionalise, "mmap", types.SimpleNamespace(mmap=refuse, MAP_PRIVATE=0))
    function, args, plain = program
    sharded = pijit.jit(function, parallel=pijit.Parallel())
    with dask.config.set(scheduler="sync"):
        matches(sharded(*map(chunked, args)), plain(*args))
    assert sharded.stats().side_exits == 0


def test_the_scheduler_needs_no_pijit(programs, matches):
    class Refusing(pickle.Unpickler):
        def find_class(self, module, name):
            assert not module.startswith("pijit"), name
            return super().find_class(module, name)

    graphs = []

    def get(graph, keys, **options):
        graph = graph.__dask_graph__() if hasattr(graph, "__dask_graph__") else graph
        graphs.append(Refusing(io.BytesIO(cloudpickle.dumps(dict(graph)))).load())
        return dask.get(graphs[-1], keys)

    x = np.arange(2000.0)
    with dask.config.set(scheduler=get):
        for function, given in ((programs.standardise, programs.x), (smooth, x)):
            sharded = pijit.jit(function, parallel=pijit.Parallel())
            matches(sharded(chunked(given, len(given) // 4)), function(given))
    assert len(graphs) >= 2


def test_an_adaptive_cluster_starts_its_first_worker(programs, matches, tmp_path):
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=0, processes=False, protocol="tcp", **local) as cluster,
        distributed.Client(cluster, set_as_default=False) as other,
    ):
        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        matches(on(other, programs.gram)(chunked(programs.x)), programs.gram(programs.x))


PLANNED = """
import numpy as np, dask.array as da, pijit
assert hasattr(da.ones(1), "expr")
x = np.arange(40.0).reshape(20, 2)
centre = pijit.jit(lambda x: (x - x.mean(axis=0), x.sum()), parallel=pijit.Parallel())
rest, total = centre(da.from_array(x, chunks=(5, 2)) * 2)
assert type(rest) is type(total) is da.Array and rest.chunks == ((5,) * 4, (2,))
assert (total + 1).compute() == 1561 and np.array_equal((rest / 2).compute(), x - x.mean(axis=0))
"""


def test_arrays_with_query_planning():
    environment = {**os.environ, "DASK_ARRAY__QUERY_PLANNING": "True"}
    subprocess.run([sys.executable, "-c", PLANNED], env=environment, check=True)


def test_calls_from_several_threads_leave_dasks_settings_alone(client, programs, monkeypatch):
    name, get = "distributed.admin.large-graph-warning-threshold", client.get
    before, pauses = dask.config.get(name), itertools.count(1)

    def slow_get(*args, **kwargs):
        time.sleep(0.1 * next(pauses))
        return get(*args, **kwargs)

    sharded = on(client, programs.gram)
    sharded(programs.x)
    monkeypatch.setattr(client, "get", slow_get)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(sharded, [programs.x] * 2))
    assert dask.config.get(name) == before


def test_an_inputs_retries_are_kept(client, programs, matches, tmp_path):
    def fails_once(block, block_id=None):
        if not (mark := tmp_path / str(block_id)).exists():
            mark.touch()
            raise OSError("try again")
        return block

    with dask.annotate(retries=3):
        x = chunked(programs.x).map_blocks(fails_once, meta=programs.x[:0])
    matches(on(client, programs.gram)(x), programs.gram(programs.x))


def test_a_worker_takes_the_one_thread_that_dask_allows(client):
    assert set(client.run(settings.thread_count).values()) == {1}
